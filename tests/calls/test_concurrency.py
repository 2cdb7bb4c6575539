"""Threads, nested calls, forks and Ctrl-C."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import partita
import pytest
from call_support import SPREAD, assert_same, solve, system
from partita import Cluster


@pytest.fixture
def eager_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("cluster", [None, Cluster.local(2), Cluster.simulated(2)], ids=repr)
def test_threads_trace_plan_and_call_the_same_and_different_functions(cluster, eager_switches):
    def fill(x, n):
        out = np.zeros((n, len(x)))
        for i in range(n):
            out[i] = x * i
        x += 1
        return out

    functions = [fill, lambda x, n: np.sort(x)[::-1] * n, lambda x, n: x[x > n].sum()]
    shared = [partita.jit(function, cluster=cluster, **SPREAD) for function in functions]
    singular = partita.jit(solve, cluster=cluster, **SPREAD)
    start = threading.Barrier(6)

    def work(seed):
        rng = np.random.default_rng(seed)
        start.wait()
        for _ in range(30):
            which, n, x = rng.integers(3), int(rng.integers(1, 4)), rng.uniform(0, 5, 20)
            ours, theirs = x.copy(), x.copy()
            assert_same((shared[which](ours, n), ours), (functions[which](theirs, n), theirs))
        with pytest.raises(np.linalg.LinAlgError):
            singular(np.zeros((20, 20)), system()[1])
        assert_same(singular(*system()), solve(*system()))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_a_thread_calls_while_another_is_tracing():
    x, meeting = np.arange(3.0), threading.Barrier(2, timeout=60)

    def paused(x):
        y = x + np.ones(3)
        meeting.wait(), meeting.wait()
        return -y

    with ThreadPoolExecutor(1) as threads:
        later = threads.submit(partita.jit(paused), x)
        meeting.wait()
        assert_same(partita.jit(lambda x: x * np.full(3, 2))(x), 2 * x)
        meeting.wait()
        assert_same(later.result(), -x - 1)


def test_nested_functions_write_recurse_and_run_in_ops():
    @partita.jit(cluster=Cluster.simulated(2))
    def halve(x, times):
        x /= 2
        return halve(x, times - 1) if times > 1 else x[1:]

    alone = partita.op(lambda x: partita.jit(solve)(x, x), lambda x: x)

    @partita.jit
    def outer(x, a):
        tail = halve(x, 3)
        tail += partita.jit(lambda y: y.sum())(x)
        return alone(a)

    x, a = np.array([8.0, 16.0]), system()[0]
    assert_same((outer(x, a), x), (solve(a, a), np.array([1.0, 5.0])))
    assert_same(halve(x, 1), np.array([2.5]))


def test_forked_workers_call_old_and_new_functions(run_script):
    run_script("""
        import multiprocessing, warnings, partita
        from call_support import *

        warnings.simplefilter("ignore", DeprecationWarning)
        a, b = system()
        used = [partita.jit(solve, cluster=c, **SPREAD) for c in (None, partita.Cluster.local(3))]
        kept = partita.put(a)

        def work(shift):
            new = partita.jit(lambda a, b: solve(a, b[:, shift:]), **SPREAD)
            return *(old(a, b + shift) for old in used), new(kept, b)

        work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for shift, found in enumerate(pool.map(work, range(6))):
                assert_same(found, (*[solve(a, b + shift)] * 2, solve(a, b[:, shift:])))
        assert_same(work(1)[0], solve(a, b + 1))
    """)


INTERRUPTS = """
        import os, signal, threading, time, pytest, partita
        from call_support import *

        signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def test_ctrl_c_while_tracing(run_script):
    run_script(f"""{INTERRUPTS}
        def count(x, rounds):
            while rounds != 0:
                x[1:] += np.sum(x[x > 0]) * 0 + [1, 1][rounds % 2]  # The list unrolls it.
                rounds -= 1

        import gc
        gc.disable()  # Python drops an interrupt that lands in a callback of the collector.
        x = np.zeros(3)
        for attempt in range(20):
            with pytest.raises(KeyboardInterrupt):
                delay = 0.01 + attempt / 1000
                threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
                partita.compile(count, x, -1)
        partita.compile(count, x, 2)(x, 2)
        assert x.tolist() == [0, 2, 2]
    """)


def test_ctrl_c_while_planning_does_not_wait_for_the_plan(run_script):
    run_script(f"""{INTERRUPTS}
        def is_planning():
            for task in os.listdir("/proc/self/task"):
                try:
                    if open(f"/proc/self/task/{{task}}/comm").read() == "partita-planner\\n":
                        return True
                except OSError:
                    pass
            return False

        def interrupt():
            while not is_planning():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        def cube(x):
            return x @ x @ x

        jitted = partita.jit(cube, cluster=partita.Cluster.simulated(4), tile=8)
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            jitted(np.eye(256))
        assert is_planning()
        assert_same(jitted(2 * np.eye(9)), 8 * np.eye(9))
    """)
