"""Ordinary ways to write a program cost a trace, and its graph, no more than they must."""

import time

import numpy as np
from partita._tracing import trace
from partita._tracing.overlaps import Neighbours
from trace_support import Interpreted, Whole, assert_same

INDICES = np.arange(9)


def filling(indices):
    def fill(f):
        for step, (i, j) in enumerate(zip(indices, indices[::-1], strict=True)):
            f[:, :, i] = np.roll(f[:, :, j], i, 0) + step
        return f.sum()

    return fill


def test_a_loop_over_captured_integers_is_one_over_a_range():
    f, indices = np.arange(81.0).reshape(3, 3, 9), INDICES.copy()
    plans = [Whole(filling(them)).plan(f) for them in (range(9), indices)]
    assert [task.operations for task in plans[0].schedule] == [
        task.operations for task in plans[1].schedule
    ]
    jitted = Interpreted(filling(indices))
    for indices[0] in (0, 5):
        assert_same(jitted(f.copy()), filling(indices)(f.copy()))


def growth(work, size):
    """How much longer eight times the size takes."""

    def seconds(size):
        start = time.thread_time()
        work(size)
        return time.thread_time() - start

    return min(seconds(8 * size) for _ in range(2)) / min(seconds(size) for _ in range(2))


def bump(arrays):
    for array in arrays:
        array += 1
    return [array[1:] for array in arrays]


def test_many_arrays_trace_in_linear_time():
    assert growth(lambda n: trace(bump, (list(np.ones((n, 4))),), {}, keep_views=True), 1000) < 25


def test_many_columns_trace_in_linear_time():
    assert growth(lambda n: trace(sum, (list(np.ones((4, n)).T),), {}), 500) < 25


def test_no_overlap_is_missed():
    rng, base = np.random.default_rng(0), np.zeros((8, 9))
    for _ in range(50):
        neighbours, views = Neighbours(), []
        for index in range(12):
            starts, lengths, steps = (
                rng.integers(0, 7, 2),
                rng.integers(1, 4, 2),
                rng.choice([1, 2], 2),
            )
            view = base[starts[0] :: steps[0], starts[1] :: steps[1]][: lengths[0], : lengths[1]]
            view = [view, view.T, view[::-1]][index % 3]
            met = {at for at, other in enumerate(views) if np.shares_memory(view, other)}
            assert met <= set(neighbours.add(index, view))
            views.append(view)


def relax(rounds):
    u = np.zeros((41, 41))
    u[0] = 1
    for _ in range(rounds):
        v = u.copy()
        v[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        if abs(v - u).max() < 1e-12:
            break
        u = v
    return u


def test_a_branch_on_constants_in_a_loop_takes_linear_time():
    assert growth(lambda rounds: trace(relax, (rounds,), {}), 16) < 25
    assert_same(Interpreted(relax)(20), relax(20))
