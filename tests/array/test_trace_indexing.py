"""Indexing by arrays of integers, traced integers and masks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from partita import errors
from trace_support import Interpreted, check

ENTRIES = {
    "int": lambda: -1,
    "slice": lambda: slice(1, None),
    "all": lambda: slice(None),
    "new": lambda: None,
    "dots": lambda: ...,
    "vector": lambda: np.array([2, -3, 1], "i2"),
    "column": lambda: np.array([[0], [1]], "u1"),
    "list": lambda: [1, 0, 1],
    "empty": list,
    "far": lambda: np.array([0, 1, 7]),
    "scalar": lambda: np.array(2),
}


def block():
    return np.arange(60.0).reshape(3, 4, 5) % 11 - 4


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.lists(st.sampled_from(list(ENTRIES)), min_size=1, max_size=4), st.booleans())
def test_reads_and_writes_by_arrays(names, as_scalars):
    def function(a, key):
        key = tuple(
            k[()] if as_scalars and np.ndim(k) == 0 and hasattr(k, "dtype") else k for k in key
        )
        picked = a[key]
        before = picked * 1
        picked += 100  # Reaches `a` only if NumPy gives a view.
        after = a.copy()
        a[key] = -before
        return before, after

    def make():
        key = [ENTRIES[name]() for name in names]
        return block(), key

    if not ("empty" in names and "far" in names):
        check(function, make)


def assign(a, key, value):
    a[key] = value
    return a


def eliminate(a):
    a = a[0, :, :4] + 5 * np.eye(4)[::-1]
    for k in range(3):
        p = k + np.argmax(abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        pivot = a[p]
        a[k + 1 :] -= a[k + 1 :, k, None] / a[k, k] * a[k]
        pivot[k] *= 2
    return a


def bounce(a):
    position, velocity = a[0], a[1]
    outside = position[:, 0] > 0
    velocity[outside, 1] *= -1
    position[outside] += 0.5 * velocity[outside] / np.abs(position[outside, 0])[:, None]
    position[~outside, 2:] = np.arange(3)


def count_up(a):
    counts = np.zeros(3, int)
    np.add.at(counts, (a.ravel() % 3).astype(int), 1)
    np.maximum.at(a, ([0, 0, 1], slice(None), 2), a[:, :, 0] * 3)
    np.subtract.at(a[2], [1, 1], 2)
    return counts


@pytest.mark.parametrize(
    "function",
    [
        eliminate,
        bounce,
        count_up,
        lambda a: assign(a, a > 0, 0),
        lambda a: assign(a, a > 0, np.sqrt(a[a > 0]) + a.T.T[a > 0]),
        lambda a: assign(a, (slice(None), a[0] < 1), a[:, a[0] < 1] * a[:, :1, 0]),
        lambda a: assign(a, (1, slice(None), a[0, 0] < 0), np.arange(4)),
        lambda a: assign(a, a[:, 0, 0] > 0, a[1]),
        lambda a: assign(a, a == 6, np.arange(5)),
        lambda a: assign(a, a == 6, np.arange(4)),
        lambda a: assign(a, a > 9, np.zeros(0)),
        lambda a: assign(a, a[0, 0, 0] < 0, 1),
        lambda a: assign(a, a > 0, np.where(a[a > 0] > 2, 1.0, a[a > 0].clip(0, 1.5))),
        lambda a: assign(a, a >= 0, 2 ** a.astype(int)[a >= 0]),
        lambda a: assign(a, a[0] > 0, 1),
        lambda a: a.astype(int)[a > 0].__iadd__(0.5),
        lambda a: [
            f(a[a > 1]) for f in (np.sum, np.mean, np.std, np.min, np.max, np.count_nonzero)
        ],
        lambda a: (a[a > 1].prod(), (a[a > 1] > 2).all(), a[a > 1].size, a[a > 1].shape[0]),
        lambda a: (a[a[:, :, 0] > 0].mean(axis=0), a[:, a[0] > 0].max(1, keepdims=True)),
        lambda a: a[a[:, :, 0] > 0].sum(axis=1).max(),
        lambda a: a[a > 99].sum(),
        lambda a: a[a > 99].min(),
        lambda a: (a[np.arange(3) != 1], a[[True, False, True], [1, 2]], a[True], a[0, False]),
        lambda a: (
            len(a[np.arange(3) != 1]),
            a[np.arange(3) != 1][0],
            np.flip(a[:, np.eye(4, 5) > 0]),
        ),
        lambda a: (np.take(a, [[1], [0]], axis=1), a.take(7), a.take([70, -1], mode="wrap")),
        lambda a: np.take_along_axis(a, a.argmax(1, keepdims=True), 1),
        lambda a: np.put_along_axis(a, a.argmax(2, keepdims=True), 0, 2),
        lambda a: a[np.array([0.5])],
        lambda a: a[[0, 1], [0, 1, 2]],
        lambda a: a[a[0, 0, 1].astype(int) * 9],
    ],
)
def test_programs(function):
    check(function, lambda: (block(),))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a[a > 0],
        lambda a: len(a[a > 0]),
        lambda a: a[a > 0][0],
        lambda a: (a[a > 0] + a[a < 0]).sum(),
        lambda a: (a[a > 0] + a.ravel()).sum(),
        lambda a: assign(a, a > 0, a[a > 1]),
        lambda a: a[a[:, 0, 0] > 0, [0, 1]],
    ],
)
def test_a_selection_of_unknown_length_is_refused(function):
    with pytest.raises(errors.DataDependentShapeError):
        Interpreted(function)(block())


def test_a_captured_mask_fixes_the_trace_only_where_it_decides_a_shape():
    mask, x = np.array([True, False, True]), np.arange(3.0)
    total, picked = Interpreted(lambda x: x[mask].sum()), Interpreted(lambda x: x[mask])
    for _ in range(2):
        assert total(x) == x[mask].sum()
        np.testing.assert_array_equal(picked(x), x[mask])
        mask[1] = True
    assert (len(total.traces), len(picked.traces)) == (1, 2)
