"""Errors, warnings, signals and threads meet a compiled loop as they meet Python's."""

import subprocess
import sys
import threading
import traceback
import warnings

import numpy as np
import partita
import pytest
from loop_support import eagerly, like_python, run_eagerly
from recording_support import defined


def inner(a, i):
    return 1 + a[i * 2]


def outer(a):
    for i in range(len(a)):
        a[i] = 3 * inner(a, i)


def test_a_traceback_has_each_frame_with_its_line_and_columns():
    def places(function):
        with pytest.raises(IndexError) as caught:
            function(np.zeros(9))
        frames = traceback.extract_tb(caught.tb)[-2:]
        return [(it.name, it.line, it.colno, it.end_colno) for it in frames]

    with eagerly():
        assert places(partita.jit(outer)) == places(outer)


def warned(function, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*args)
    return {(it.lineno, str(it.message)) for it in caught}


@pytest.mark.parametrize(
    "statement",
    [
        "x = a[i] * 1e308 * 10",
        "x = 1 / np.exp(a[i] * 900)",
        "x = a[i] / a[0] > 1",
        "x = np.sqrt(2 - a[i])",
        "x = np.int8(120) + np.int8(i)",
        "x = 1 / a",
        "a[:] = np.log(a)",
        "x = float(a[i]) * 1e308 * 10",
        "x = a[i] + np.inf",
    ],
)
def test_numpys_warnings_come_from_their_line_and_python_gives_none(statement):
    source = f"import numpy as np\ndef program(a):\n    for i in range(9):\n        {statement}\n"
    program = defined(source, f"warns {statement}")["program"]
    expected = warned(program, np.arange(9.0))
    assert warned(run_eagerly, program, np.arange(9.0)) == expected
    with warnings.catch_warnings(action="error"):
        like_python(program, np.arange(9.0))
    with np.errstate(all="ignore"):
        assert not warned(run_eagerly, program, np.arange(9.0))


def test_another_thread_can_end_a_loop():
    source = "def program():\n    global n\n    n = 0\n    while not is_over:\n        n += 1\n"
    variables = defined(f"is_over = False\nn = 0\n{source}", "waits")
    ended = threading.Event()

    def end_it():
        while variables["n"] < 1000 and not ended.wait(0.001):
            pass
        variables["is_over"] = True

    thread = threading.Thread(target=end_it)
    thread.start()
    try:
        assert "machine code" in run_eagerly(variables["program"])[1]
    finally:
        ended.set()
        thread.join()


ENDLESS = """
import signal
import numpy as np

def stop(*_):
    print("consistent:", counts[0] == step > 5000)
    raise KeyboardInterrupt

counts, step = np.zeros(1), 0
signal.signal(signal.SIGALRM, stop)
signal.setitimer(signal.ITIMER_REAL, 1.0)
try:
    while True:
        for _ in range({}):
            {}
            counts[0] += 1
            step += 1
except KeyboardInterrupt:
    print("consistent:", counts[0] == step > 5000)
"""


@pytest.mark.parametrize(
    ("rounds", "work"), [("10**15", "pass"), ("3", "x = counts * 2"), ("99", "np.sort(counts)")]
)
def test_a_signal_ends_an_endless_loop_and_its_handler_sees_the_variables(tmp_path, rounds, work):
    (tmp_path / "endless.py").write_text(ENDLESS.format(rounds, work))
    command = [sys.executable, "-m", "partita", "run", "--explain", "endless.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.split("\n")[:2] == ["consistent: True"] * 2, done.stderr
    assert "machine code" in done.stderr
