"""Numbers at the ends of their ranges give the values and errors of Python and NumPy."""

import math

import numpy as np
import pytest
from parity_support import check
from partita.errors import UnsupportedOperationError
from trace_support import Whole, assert_same


@pytest.mark.parametrize("function", [math.sin, math.sqrt, math.log, math.exp, math.atan])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_math_refuses_the_infinities_that_python_does(function, value):
    check(lambda x: function(x[0]), lambda: [np.array([value])])


PYTHON_NUMBERS = [round, math.floor, math.exp, math.log, math.lgamma, math.atanh, math.degrees]
PYTHON_NUMBERS += [
    lambda x: int(x),
    lambda x: math.pow(x, -2),
    lambda x: math.pow(x, 2),
    lambda x: 1 / float(x),
]


@pytest.mark.parametrize("function", PYTHON_NUMBERS)
def test_python_numbers_raise_what_python_does(function):
    for value in (np.nan, np.inf, -np.inf, 0.0, 1.0, -2.0, 1e4):
        check(lambda x: function(x[0]), lambda value=value: [np.array([value])], ["one rank"])


@pytest.mark.parametrize("key", [0, slice(None), [0]], ids=str)
@pytest.mark.parametrize("dtype", ["i1", "i8", "u1"])
def test_a_scalar_that_does_not_fit_raises_where_numpy_does(dtype, key):
    def store(a, x):
        a[key] = x[0]

    jitted = Whole(store)
    for value in [np.nan, np.inf, -np.inf, 1e30, 300.0, -1.5, 127.9, 300]:
        ours, theirs, x = np.zeros(2, dtype), np.zeros(2, dtype), np.array([value])
        try:
            with np.errstate(all="ignore"):
                store(theirs, x)
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error), match=r"NaN to integer|out of bounds for"):
                jitted(ours, x)
            assert not ours.any()
        else:
            jitted(ours, x)
            # C leaves the cast of a float that does not fit undefined.
            assert not abs(value) < 128 or ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("power", [-2, -3, -8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_negative_powers_reach_subnormal_numbers(dtype, power):
    tiny = float(np.finfo(dtype).smallest_normal)
    x = np.array([tiny ** (1 / power) * f ** (1 / power) for f in (1e-3, 1e-2, 0.1, 4)], dtype)
    np.testing.assert_allclose(Whole(lambda x: x**power)(x), x**power, rtol=1e-3, atol=0)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_reciprocals_of_integers(dtype):
    x = np.array([0, 1, 2, -1]).astype(dtype)
    lowest = np.iinfo(dtype).min if dtype in ("i4", "i8") else 0
    expected = np.array([lowest, *np.reciprocal(x[1:])], dtype)
    assert_same(Whole(lambda x: np.reciprocal(x))(x), expected)


@pytest.mark.parametrize("pick", [max, min])
def test_min_and_max_refuse_a_type_that_the_data_would_decide(pick):
    args = np.array([7]), np.array([0.5]), np.array([0.5], "f4")
    for function in (
        lambda n, x, y: pick(n[0], x[0]),
        lambda n, x, y: pick(n[0], 0.5),
        lambda n, x, y: pick(x[0], y[0]),
        lambda n, x, y: pick(y[0], 0.1),
        lambda n, x, y: pick(x[0], 2**53 + 1),
    ):
        with pytest.raises(UnsupportedOperationError, match=r"limits.py:\d+: the type of this"):
            Whole(function)(*args)

    def exact(n, x, y):
        return pick(n[0], 0), pick(0, 1.5, x[0]), pick(y[0], 0.25), pick(float(x[0]), x[0], 1)

    assert Whole(exact)(*args) == exact(*args)
