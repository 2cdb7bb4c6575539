"""Results have the layout, the class and the right to write that NumPy gives them."""

import functools
import itertools

import numpy as np
import pytest
import scipy.interpolate
import scipy.stats
from parity_support import check
from partita._tracing import trace
from trace_support import Interpreted, Whole, assert_same

X = np.array([1.0, -2.0, 3.0])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("pick", [np.take, np.repeat])
def test_takes_and_repeats_are_in_c_order_so_that_ravel_is_a_view(pick, axis, order):
    def function(x):
        picked = pick(x, [2, 0, 1], axis)
        picked.ravel()[::2] = -1
        return picked

    check(function, lambda: [np.arange(27.0).reshape(3, 3, 3).copy(order)])


REARRANGED = {
    "delete a list": lambda x, axis: np.delete(x, [0, 2], axis),
    "delete by a mask": lambda x, axis: np.delete(x, [False, True, False, False], axis),
    "delete one": lambda x, axis: np.delete(x, [1], axis),
    "delete a slice": lambda x, axis: np.delete(x, slice(1, 3), axis),
    "insert": lambda x, axis: np.insert(x, 1, 0, axis),
    "block": lambda x, axis: np.block([[x, x]]),
    "select": lambda x, axis: np.select([x > 5], [x]),
    "interp": lambda x, axis: np.interp(x, [0, 99], [0, 99]),
    "searchsorted": lambda x, axis: np.searchsorted(np.arange(64), x),
}


@pytest.mark.parametrize("name", REARRANGED)
def test_layouts_are_numpys_since_they_decide_whether_a_reshape_is_a_view(name):
    def in_memory_order(x):
        return [REARRANGED[name](x, axis).ravel("K") for axis in range(3)]

    for axes in itertools.permutations(range(3)):
        x = np.arange(64.0).reshape(4, 4, 4).transpose(axes)
        assert_same(Interpreted(in_memory_order)(x), in_memory_order(x))


def test_results_are_read_only_where_numpys_are():
    def results(x):
        table = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
        outer = np.outer(x, x)
        return x.imag, outer.diagonal(), np.broadcast_to(x + 1, (2, 3)), -x, np.atleast_2d(table.x)

    for function in (results, Whole(results)):
        assert [x.flags.writeable for x in function(X)] == [False, False, False, True, True]


def test_match_and_singledispatch_see_the_class_that_numpy_gives():
    gains = [2.0]

    @functools.singledispatch
    def scaled(x):
        return 0.0

    scaled.register(np.ndarray, lambda x: x * gains[0])

    def kind(value):
        match value:
            case np.ndarray():
                return 1
            case float():
                return 2
        return 0

    def function(x, dt):
        return (
            scaled(x),
            [kind(v) for v in (x, x[0], x[x > 0], dt, x.argmax())],
            x.__class__.__name__,
        )

    jitted = Interpreted(function)
    for gains[0] in (2.0, 3.0):
        assert_same(jitted(X, 0.5), function(X, 0.5))


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_results_lie_in_memory_as_numpys_do(axes):
    def function(a):
        b = a + 1
        return a * 2, a.T * 2, a.sum(0), b, b[1:], a[1:], np.ascontiguousarray(-a)

    a = np.arange(24.0).reshape(2, 3, 4).transpose(axes)
    found, expected = Interpreted(function, numpy_order=True)(a), function(a)
    assert_same(found, expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.squeeze().strides == theirs.squeeze().strides


def test_a_trace_like_another_keeps_its_graph_and_still_gives_numpys_order():
    a = np.arange(6.0).reshape(2, 3)
    first = trace(np.negative, (a,), {}, keep_views=True, numpy_order=True)
    found = Interpreted(np.negative, keep_layouts=False, numpy_order=first)(a.copy("F"))
    assert_same(found, -a)
    assert found.flags.f_contiguous
