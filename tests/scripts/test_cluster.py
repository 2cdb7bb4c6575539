"""`partita run` on several ranks: rank 0 runs the script, and its large arrays stay spread."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

RUN = ("-m", "partita", "run")
HEAT = """
import numpy as np
def start(n):
    u = np.zeros((n, n))
    u += np.sin(np.arange(n) / 50.0)[:, None] * np.cos(np.arange(n) / 70.0)
    return u
def step(u):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
"""


def heat(source):
    return HEAT + textwrap.dedent(source)


def moved_mib(explanation):
    return sum(map(float, re.findall(r"([\d.]+) MiB in all", explanation)))


def test_random_programs_with_every_array_spread(launch):
    first = 60 * (launch.family == "mpich")
    launch(f"import spread_programs\nspread_programs.main({first}, 60)", 2)


def test_python_runs_once_and_only_what_it_prints_moves(launch, run_script):
    source = heat("""
        u = start(1500)
        for i in range(40):
            step(u)
            if i % 10 == 0:
                print(i, f"{u.sum():.6f}", u[700, -3], u.shape, len(u), type(u))
        print(u[::300, ::300], f"{u[5, :3]}", (u[::-400, 7] * 2).tolist())
    """)
    done = launch(source, 3, through=(*RUN, "--explain"), check=False)
    assert (done.returncode, done.stdout) == (0, run_script(source).stdout), done.stderr
    # At most the array's first values go to the ranks.
    assert "by a plan" in done.stderr and moved_mib(done.stderr) < 18


def test_libraries_views_threads_and_children_see_the_values(launch, run_script):
    source = heat("""
        import atexit, copy, dataclasses, multiprocessing, pickle, threading
        @dataclasses.dataclass
        class State:
            u: np.ndarray
        def advance():
            for _ in range(12):
                step(u)
        def look(name):
            print(name, isinstance(u, np.ndarray), float(u[3:9].sum()), row[5], flush=True)
        u = start(1000)
        row, state = u[500], State(u)
        advance()
        print(pickle.loads(pickle.dumps(state)).u[400, 400], np.shares_memory(row, u))
        advance()
        np.random.default_rng(0).shuffle(row)
        advance()
        thread = threading.Thread(target=look, args=["thread"])
        thread.start(), thread.join()
        advance()
        child = multiprocessing.get_context("fork").Process(target=look, args=["child"])
        child.start(), child.join()
        buffer = memoryview(u)
        advance()
        print(buffer[500, 500], copy.copy(u)[500, 500])
        del buffer
        advance()
        atexit.register(look, "exit")
    """)
    assert launch(source, 2, through=RUN).stdout == run_script(source).stdout


def test_odd_views_references_and_byte_orders(launch, run_script):
    source = heat("""
        import subprocess, sys, weakref
        def advance():
            for _ in range(12):
                step(u)
        u = np.random.default_rng(0).random((1000, 1000))
        pairs, bits, reference = u.view(complex), u.view(np.int64), weakref.ref(u)
        advance()
        del reference
        for view in (pairs[::500, ::250], bits[::500, ::500], u.reshape(625, 1600)[::300, ::700]):
            advance()
            print(view)
        advance()
        print(u[True, 3].shape, (u * 2).astype(">f4").tobytes()[:8], np.ones(10**6, ">i8").dtype)
        child = "import numpy, partita; print(partita.jit(numpy.sum)(numpy.ones(3)))"
        print(subprocess.check_output([sys.executable, "-c", child]))
    """)
    assert launch(source, 2, through=RUN).stdout == run_script(source).stdout


def test_handlers_and_threads_that_look_lose_no_write(launch):
    source = """
        import signal, threading, numpy as np
        def watch():
            while not done.wait(0.01):
                u.max()
        u = v = np.zeros((700, 700))
        signal.signal(signal.SIGALRM, lambda *_: v.max())
        for is_thread in (False, True):
            done = threading.Event()
            thread = threading.Thread(target=watch if is_thread else done.wait)
            thread.start()
            signal.setitimer(signal.ITIMER_REAL, 0.02 * (not is_thread), 0.02)
            for _ in range(60):
                u += 1
                v = u * 2
                np.sin(v).sum()
            done.set(), thread.join()
        print(np.unique(u))
    """
    assert launch(source, 2, through=RUN).stdout == "[120.]\n"


def test_an_array_too_large_for_rank_0_is_saved_at_exit_and_never_stale(launch, tmp_path):
    source = f"""
        import atexit, collections, numpy as np
        u = np.zeros((2000, 2000)) + 5
        try:
            collections.deque().extend(tuple(u[0, :2]))
            kept = collections.deque()
            kept.append(u[0])
        except MemoryError as error:
            print("pass a .copy()" in str(error), max(u[1]))
        u += 1
        atexit.register(np.save, file={str(tmp_path / "u")!r}, arr=u)
    """
    assert launch(source, 3, through=(*RUN, "--memory", "28 MiB")).stdout == "True 5.0\n"
    assert np.unique(np.load(tmp_path / "u.npy")).tolist() == [6]


def test_arrays_of_three_budgets_on_eight_ranks(launch, tmp_path):
    source = heat(f"""
        u = start(2500)
        for _ in range(3):
            step(u)
        np.save({str(tmp_path / "u")!r}, u)
        v = np.load({str(tmp_path / "u.npy")!r})
        print(float(abs(u - v).max()), u[1200, 1200], np.array_str(v[::1250, 9]))
        try:
            np.savetxt("never.txt", u)
        except MemoryError as error:
            print(error)
        print(v[1200, 1200])
    """)
    lines = launch(source, 8, through=(*RUN, "--memory", "15 MiB")).stdout.splitlines()
    variables = {}
    exec(HEAT + "u = start(2500)\nstep(u), step(u), step(u)", variables)
    u = variables["u"]
    np.testing.assert_allclose(np.load(tmp_path / "u.npy"), u, atol=1e-14)
    u = np.load(tmp_path / "u.npy")
    assert lines[0] == f"0.0 {u[1200, 1200]} {np.array_str(u[::1250, 9])}"
    assert re.match(r"script.py:\d+: .* 47\.7 MiB .* room for 15\.0 MiB\. Use a part", lines[1])
    assert lines[2:] == [str(u[1200, 1200])]


def test_files_keep_numpys_meaning(launch, run_script, tmp_path):
    source = heat(f"""
        import hashlib, os
        os.chdir({str(tmp_path)!r})
        def digest(path):
            with open(path, "rb") as file:
                return hashlib.sha256(file.read()).hexdigest()
        u = np.floor(start(1600) * 100)
        for name, array in [("c", u), ("f.npy", u.T), ("part", u[::-1, 1:])]:
            for _ in range(12):
                u += u[::-1] % 3
            np.save(name, array)
            print(digest(name.removesuffix(".npy") + ".npy"))
        old = np.load("f.npy")
        np.save("f.npy", np.zeros(3))
        print(old.sum(), old.strides, np.load("f.npy"))
        os.link("c.npy", "link.npy")
        np.save("c.npy", old * 2)
        print(digest("link.npy"))
        os.remove("link.npy")
        mapped = np.load("c.npy", mmap_mode="r")
        np.save("c.npy", old * 3)
        print(mapped[5, 7])
        np.save("swapped.npy", old.astype(">f8"))
        print(np.load("swapped.npy").dtype.str)
        for action in (lambda: np.load("absent.npy"), lambda: np.save("absent/u", u + 1)):
            try:
                action()
            except OSError as error:
                print(error)
    """)
    expected = run_script(source).stdout
    assert launch(source, 2, through=RUN).stdout == expected
    assert run_script(source, through=RUN).stdout == expected


@pytest.mark.parametrize("line", ["from mpi4py import MPI", "import partita; partita.world()"])
def test_a_script_for_every_rank_is_pointed_to_launch(launch, line):
    done = launch(line, 2, through=RUN, check=False)
    assert done.returncode != 0
    assert done.stderr.count("Start it with `partita launch`") == 1


def test_jitted_and_compiled_functions_work_inside(launch):
    source = """
        import numpy as np, partita
        x = np.arange(1e6) * 2
        print(partita.jit(np.sum)(x + 1), partita.compile(lambda y: y.max(), x)(x))
    """
    assert launch(source, 2, through=RUN).stdout == "1000000000000.0 1999998.0\n"


def test_an_error_in_a_plan_is_the_scripts_own(launch):
    source = heat("""
        u = start(1000)
        for _ in range(12):
            step(u)
        try:
            u[np.arange(1000) + 1] * 2
        finally:
            print(u.shape, u.max() < 1)
    """)
    done = launch(source, 2, through=RUN, check=False)
    assert (done.returncode, done.stdout) == (1, "(1000, 1000) True\n")
    assert done.stderr.count("IndexError: index 1000 is out of bounds") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_rank_lets_the_script_save(launch, tmp_path, number):
    (tmp_path / "script.py").write_text(
        heat("""
        u = np.zeros((2000, 2000))
        try:
            for i in range(10**9):
                u += 1
                if i == 300:
                    print(u.min(), flush=True)
        finally:
            np.save("state", u)
            print(i)
    """)
    )
    ranks = 'echo $$ >> ranks; exec "$@"'
    words = [sys.executable, *RUN, "--memory", "28 MiB", "script.py"]
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    with subprocess.Popen(
        [*launch.launcher(3), "sh", "-c", ranks, "sh", *words],
        cwd=tmp_path,
        env=os.environ | allowed,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            assert job.stdout.readline() == "301.0\n"
            time.sleep(0.2)
            for process in (tmp_path / "ranks").read_text().split():
                os.kill(int(process), number)
            rounds = int(job.communicate(timeout=60)[0].split()[0])
        finally:
            job.terminate()
    assert job.returncode != 0
    assert np.unique(np.load(tmp_path / "state.npy")).tolist() in ([rounds], [rounds + 1])


def test_a_stencil_sends_little_more_than_its_halos(launch_apart, two_hosts):
    def sent(steps):
        before = sum(two_hosts.bytes_sent())
        source = heat(f"u = start(1500)\nfor _ in range({steps}):\n    step(u)\nprint(u.sum())")
        launch_apart(source, 2, through=RUN)
        return sum(two_hosts.bytes_sent()) - before

    assert (sent(330) - sent(30)) / 300 < 1.5 * 2 * 1500 * 8


def test_draws_that_rank_0_could_not_hold(launch, run_script):
    source = """
        import numpy as np
        rng, shape = np.random.default_rng(1), (2000, 2001)
        np.random.seed(2)
        def show(x):
            print(x.dtype, x.max(), x.argmin(), x[1234, 567], x[-1, -3:])
            print(rng.random(), np.random.randn())
        show(rng.uniform(-1, 1, shape))
        show(rng.normal(size=shape))
        show(rng.integers(0, 10**9, shape))
        show(np.random.randn(*shape))
    """
    done = launch(source, 3, through=(*RUN, "--explain", "--memory", "28 MiB"), check=False)
    assert (done.returncode, done.stdout) == (0, run_script(source).stdout), done.stderr
    assert moved_mib(done.stderr) < 1
