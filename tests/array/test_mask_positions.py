"""The positions of a mask, and products of masks, select what they do in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from parity_support import check
from partita import errors
from trace_support import Interpreted

X = np.array([1.0, -2.0, 3.0])


def by_positions(a, v):
    at = np.where(a > 0)
    rows, columns = np.nonzero(a < -1)
    a[at] = np.sqrt(a[at]) + 1
    a[rows, columns] *= 2
    v[np.flatnonzero(v[1:] > v[:-1])] = 0
    a[1:, np.where(v > 0)[0]] -= 1
    a[..., v.nonzero()[0]] += 3
    return a[at].sum(), rows.sum(), at[1].size


def products(a, v):
    rows, m = a[:, 0] > 0, v > 0
    a[~rows], v[~m] = np.nan, np.inf
    kept = a[rows]
    return (
        (v[m] @ v[m], np.dot(v[m], v[m] + 1), v[m].dot(v[m]), np.linalg.norm(v[m])),
        (kept.T @ kept, a[rows, 1] @ kept, (kept @ np.ones(7)).sum(), np.matmul(m[m], m[m])),
    )


def smoothed_twice(a, v):
    windows = sliding_window_view(v, 3)
    for _ in range(2):
        v[1:-1] = windows.mean(-1)
    return windows * 1, sliding_window_view(a, (2, 6)).max((2, 3))


@pytest.mark.parametrize("function", [by_positions, products, smoothed_twice])
def test_positions_products_and_windows(function):
    def arguments():
        rng = np.random.default_rng(5)
        return rng.standard_normal((5, 7)), rng.standard_normal(7)

    assert check(function, arguments)


def shifted_positions(x):
    (at,) = np.where(x < 0)
    at += 1
    return x[at].sum()


@pytest.mark.parametrize(
    "function",
    [
        shifted_positions,
        lambda x: x[x > 0] @ x[x > 1],
        lambda x: np.outer(x, x)[np.where(np.outer(x, x[::-1]) > 0)[::-1]].sum(),
        lambda x: x[:2][np.where(x < 0)].sum(),
    ],
)
def test_positions_and_products_that_are_not_one_mask_are_refused(function):
    with pytest.raises(errors.DataDependentShapeError):
        Interpreted(function)(X)
