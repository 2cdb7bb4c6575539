"""`partita run --devices`: large arrays stay on the card from flush to flush."""

import re

import pytest

#: Whole numbers, so that rounding plays no part. `u` takes 1.1 MiB.
START = """\
import os
import numpy as np
u = np.arange(384.0 * 384).reshape(384, 384) % 7
def advance():
    for _ in range(4):
        u[1:-1] = np.minimum(np.abs(u[:-2] + u[2:] - 2 * u[1:-1] - 1), 5.0)
"""

#: Many cores would beat a card on so small an array.
ON_TWO_CORES = """\
import os, runpy
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
runpy.run_module("partita", run_name="__main__")
"""


@pytest.fixture
def explained(device, run_script):
    """`explained(source)` checks a script's output against Python's, and gives its explanation."""

    def explained(source):
        command = ["-c", ON_TWO_CORES, "run", "--devices", "all", "--explain"]
        done = run_script(START + source, through=command, check=False)
        assert (done.returncode, done.stdout) == (0, run_script(START + source).stdout), done.stderr
        return done.stderr

    return explained


def test_a_time_loop_brings_back_only_its_sums_and_probes(device, explained):
    loop = "for step in range(12):\n    advance()\n    print(u.sum(), u[7, step])\n"
    text = explained(loop)
    ran = re.search(r"(\d+) tasks, for which (\S+) MiB went up and (\S+) MiB down", text)
    # A driver for CPUs is too slow to be given anything.
    assert ran or device == "opencl", text
    if ran:
        assert int(ran[1]) >= 8 and (ran[2], ran[3]) == ("1.1", "0.0"), text
        # The host copies the array once, when it gives it up.
        assert 1.1 <= sum(map(float, re.findall(r"(\S+) MiB in all", text))) <= 1.2, text


def test_views_libraries_files_and_forks_see_the_values(device, explained, tmp_path):
    text = explained(f"""
row, older = u[5], u.copy()
for step in range(12):
    advance()
    print(u.max(), row[:3], u[::200, ::200])
    if step % 6 == 5:
        print(np.median(u), (u - older).sum())
        row[step] = 100
        older = u + 1
np.save({str(tmp_path / "u")!r}, u)
for step in range(4):
    advance()
    print(u.sum(), np.load({str(tmp_path / "u.npy")!r}).sum(), flush=True)
if not (child := os.fork()):
    print(u.tolist()[9][:9], flush=True)
    os._exit(0)
print(os.waitpid(child, 0)[1])
""")
    assert "Run on devices" in text or device == "opencl"


def test_arrays_that_are_used_step_by_step_do_not_need_a_plan_for_each_step(device, explained):
    text = explained("""
history = u[:40] + np.zeros((24, 1, 1))
forcing = history % 2
print(np.abs(history - forcing).sum())
for step in range(24):
    advance()
    u[:40] += forcing[step]
    history[step] = u[40:80]
    print(u.sum())
print(history.sum(axis=(1, 2)))
""")
    assert int(re.search(r"Making (\d+) plans", text)[1]) <= 8, text
