"""What a job checks of `Pool` and `MPIWhirlPool`."""

import contextlib
import functools
import io
import itertools
import os
import threading
import time
from pathlib import Path

import numpy as np
import partita
from partita import Pool
from partita.compat import MPIWhirlPool
from pytest import raises

RANK, SIZE = partita.world().rank, partita.world().size
LAST = SIZE - 1
WORKERS = set(range(1, SIZE)) or {0}
same = functools.partial(np.testing.assert_array_equal, strict=True)


class Heavy:
    """Counts how often a process has received one."""

    arrivals = 0

    def __init__(self):
        self.table = np.arange(500_000.0)

    def __setstate__(self, state):
        self.__dict__ = state
        Heavy.arrivals += 1

    def __call__(self, index):
        return self.table[index], Heavy.arrivals


class Unsendable(Exception):
    def __init__(self):
        super().__init__("it holds a lock")
        self.lock = threading.Lock()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def maps_keep_order(pool):
    offset, seen = 3, []
    for count in (0, 1, 3, 10, 20_000):
        assert pool.map(lambda x: x + offset, range(count)) == list(range(3, count + 3))
    offset = 4
    assert pool.map(lambda x: x + offset, iter([1, 2]), callback=seen.append) == [5, 6]
    assert sorted(seen) == [5, 6]
    assert pool.starmap(pow, [(2, 3), [3, 2]]) == [8, 9]
    assert sorted(pool.imap_unordered(abs, range(-99, 0))) == list(range(1, 100))
    assert set(pool.map(lambda _: Pool.current().rank, range(SIZE))) == WORKERS
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        pool.map(abs, range(7), progress=True)
    assert "7/7 tasks" in shown.getvalue()


def slow_tasks_in_a_batch_are_handed_back(pool):
    def task(index):
        time.sleep(0.025 if 3000 <= index < 3004 else 0)
        return index

    assert pool.map(task, range(6000)) == list(range(6000))


def arrays_travel_intact(pool):
    grid = np.arange(60_000.0).reshape(200, 300)
    arrays = [grid, grid.T, grid[::2], grid.astype(">f4"), grid[:0], np.array([2]), grid[:2, :3].T]
    for got, array in zip(pool.map(lambda a: (a, a * 2), arrays), arrays, strict=True):
        np.testing.assert_array_equal(got, (array, array * 2))
        assert got[1].flags.writeable


def a_callable_travels_once(pool):
    heavy = Heavy()
    for _ in range(2):
        assert pool.map(heavy, range(1000)) == [(i, int(SIZE > 1)) for i in range(1000)]
    heavy.table[0] = -1
    assert pool.map(heavy, [0])[0][0] == -1


def tasks_are_drawn_as_needed(pool):
    endless = itertools.count()
    results = pool.imap_unordered(lambda x: time.sleep(0.003), endless)
    next(results)
    assert next(endless) <= 2 * SIZE
    assert pool.map(abs, [-1]) == [1], "while another map is open"
    next(results)
    nested = pool.imap_unordered(abs, pool.imap_unordered(lambda x: -x, range(200)))
    assert sorted(nested) == list(range(200))


def a_stuck_worker_holds_up_nothing_else(pool, folder):
    flag, seen = Path(folder) / "rest-done", []

    def note(result):
        seen.append(result)
        if len(seen) == 499:
            flag.touch()

    if pool.size > 1:
        pool.map(lambda i: i or wait_for(flag.exists), range(500), callback=note)


def errors_reach_the_master(pool):
    def invert(x):
        return 1 / x

    with raises(ZeroDivisionError) as caught:
        pool.map(invert, range(-300, 300))
    assert pool.map(invert, [1, 2]) == [1, 0.5]
    with raises(RuntimeError, match="StopIteration") as stopped:
        pool.map(lambda count: next(iter(range(count))), [1, 1, 0, 1])
    assert isinstance(stopped.value.__cause__, StopIteration)
    with raises(KeyError):
        pool.map(abs, ({}[key] for key in "a"))
    with raises(RuntimeError, match="cannot direct the pool"):
        pool.map(lambda _: Pool.current().close(), [0])
    with raises(TypeError, match="function to call"):
        pool.map(3, [0])
    with raises(RuntimeError, match="only inside a task"):
        Pool.current()
    if pool.size:
        note = caught.value.__notes__[0]
        assert "on rank" in note and "return 1 / x" in note

        def unsendable(_):
            raise Unsendable

        with raises(partita.RemoteError, match="it holds a lock"):
            pool.map(unsendable, [0])
        for task, item in ((lambda _: threading.Lock(), 0), (id, threading.Lock())):
            with raises(TypeError, match="pickle"):
                pool.map(task, [item])
    assert pool.map(abs, range(50)) == list(range(50))


def jitted_functions_run_on_their_worker(pool):
    task = partita.jit(lambda x: np.sum(x * x))
    assert pool.map(task, [np.full(3, float(i)) for i in range(5)]) == [0, 3, 12, 27, 48]
    cores = pool.map(lambda _: task.plan(np.ones(3))._cluster.cores, range(SIZE))
    assert max(cores) <= (-(-len(os.sched_getaffinity(0)) // SIZE),)


def the_master_alone_drives_a_window(pool):
    def count(value):
        Pool.current().memory[value % 3] += 1

    with raises(TypeError, match="NumPy array"):
        pool.open_window([0, 0, 0])
    with raises(RuntimeError, match="no window is open"):
        pool.accumulate()
    counts = np.zeros(3, int)
    pool.open_window(counts, "RMA")
    pool.map(count, range(300))
    assert sum(pool.get(rank).sum() for rank in range(SIZE)) == 300
    with raises(ValueError, match="rank must be"):
        pool.get(SIZE)
    if pool.size:
        with raises(TypeError, match="cannot be pickled"):
            pool.accumulate(lambda a, b, lock=threading.Lock(): a)  # noqa: B008
    pool.accumulate(lambda a, b: a + b)
    same(counts, np.full(3, 100))
    pool.close_window()
    assert pool.map(lambda _: Pool.current().memory, range(SIZE)) == [None] * SIZE


def part(rank, shape, dtype):
    return np.random.default_rng(rank).integers(0, 4, shape).astype(dtype)


def every_rank_drives_a_window(pool, window_type):
    ops = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    ops |= {"land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor}
    ops |= {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
    cases = [((5, 7), "i2", op, function) for op, function in ops.items()]
    cases += [(shape, "f8", "sum", np.add) for shape in ((), (0, 3), (400, 401))]
    cases += [((3, 2), ">c16", "prod", np.multiply), ((4,), "?", "lor", np.logical_or)]
    # The larger one is long enough to go through shared memory within a host.
    first_positive = [lambda a, b: np.where(a > 0, a, b)] * 2
    cases += [(shape, "f8", *first_positive) for shape in ((300, 301), (700, 701))]
    cases += [((600, 501), "c16", "sum", np.add)]
    for index, (shape, dtype, op, function) in enumerate(cases):
        array = np.zeros(shape, dtype, order="CF"[(index + RANK) % 2])
        pool.open_window(array, window_type)
        array[...] = part(RANK, shape, dtype)
        assert pool.memory is array
        same(pool.get(LAST), np.zeros_like(array) if RANK else part(LAST, shape, dtype))
        pool.accumulate(op)
        parts = [part(rank, shape, dtype) for rank in range(SIZE)]
        same(array, parts[RANK] if RANK else np.array(functools.reduce(function, parts), dtype))
        pool.close_window()


def a_slow_worker_is_accumulated(pool):
    """From 4 ranks up, rank 2 keeps the master waiting, which then changes over to messages."""

    def add(left, right):
        time.sleep(0.005 if RANK else 0)
        return left + right

    array = np.arange(800_001.0)
    pool.open_window(array)
    pool.accumulate(add)
    same(array, np.arange(800_001.0) * (1 if RANK else SIZE))
    pool.close_window()


def window_mistakes_raise_on_every_rank(pool):
    if SIZE > 1:
        for array in (np.zeros(3 + (RANK == LAST)), np.zeros(3, "f4" if RANK else "f8")):
            with raises(partita.DisagreementError, match=r"open_window\(\) on float64"):
                pool.open_window(array)
    with raises(TypeError, match="NumPy array"):
        pool.open_window(None if RANK == LAST else np.zeros(3))
    with raises(ValueError, match="window_type"):
        pool.open_window(np.zeros(3), "pigeon")
    array = np.ones(200_000)
    pool.open_window(array)
    for op, error in (("band", TypeError), ("mean", ValueError), (np.sqrt, ValueError)):
        with raises(error):
            pool.accumulate(op)
    if SIZE > 1:
        with raises(ValueError, match="element by element"):
            pool.accumulate(np.dot)
        with raises(partita.DisagreementError, match="accumulate"):
            pool.get(0) if RANK else pool.accumulate()
    pool.accumulate()
    same(array, np.full(200_000, 1.0 if RANK else float(SIZE)))
    pool.close_window()


def the_adapter_keeps_its_callers_rules():
    from mpi4py import MPI

    def add(left, right, _):
        np.frombuffer(right)[...] += np.frombuffer(left)

    with MPIWhirlPool(comm=MPI.COMM_WORLD, debug=True) as pool:
        assert (pool.comm, pool.size) == (MPI.COMM_WORLD, LAST)
        with raises(NotImplementedError):
            pool.openWindow(np.zeros(1), window_type="pigeon")
        with raises(TypeError):
            pool.openWindow([0.0])
        total = SIZE * (SIZE + 1) / 2
        for op, expected in ((MPI.SUM, total), (MPI.MAX, SIZE), (MPI.Op.Create(add), total)):
            pool.openWindow(np.full(2, RANK + 1.0), window_type="RMA")
            same(pool.get(process=LAST), np.full(2, 0.0 if RANK else float(SIZE)))
            pool.accumulate(op=op)
            same(pool.memory, np.full(2, float(RANK + 1 if RANK else expected)))
            pool.closeWindow()


def run_all(folder):
    shared = partita.ArrayDict.from_dict({RANK: np.array(RANK)})
    with Pool() as pool:
        assert (pool.rank, pool.size, pool.is_master()) == (RANK, LAST, RANK == 0)
        every_rank_drives_a_window(pool, "sendrecv" if SIZE % 2 else "RMA")
        a_slow_worker_is_accumulated(pool)
        window_mistakes_raise_on_every_rank(pool)
        if pool.is_master():
            maps_keep_order(pool)
            slow_tasks_in_a_batch_are_handed_back(pool)
            arrays_travel_intact(pool)
            a_callable_travels_once(pool)
            a_stuck_worker_holds_up_nothing_else(pool, folder)
            tasks_are_drawn_as_needed(pool)
            errors_reach_the_master(pool)
            jitted_functions_run_on_their_worker(pool)
            the_master_alone_drives_a_window(pool)
            assert pool.map(lambda key: shared[key], range(SIZE)) == list(range(SIZE))
    pool.close()
    if pool.is_master():
        with raises(RuntimeError, match="closed"):
            pool.map(abs, [1])
    if partita.world().uses_mpi:
        assert pool.comm.size == SIZE
        the_adapter_keeps_its_callers_rules()
