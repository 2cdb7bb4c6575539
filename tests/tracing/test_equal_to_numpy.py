"""What a trace cannot do exactly as Python and NumPy do, it refuses."""

import functools
import operator
import warnings

import numpy as np
import partita
import pytest
from partita import errors
from partita._recording.tracing import BareSession
from trace_support import Interpreted, Whole, assert_same, check


class Cached:
    def __get__(self, owner, kind):
        owner.start = owner.u.copy()
        return owner.start


class Model:
    def __init__(self):
        self.u = np.ones(3)

    @functools.cached_property
    def start(self):
        return self.u.copy()


class OwnModel(Model):
    start = Cached()


@pytest.mark.parametrize("kind", [Model, OwnModel])
def test_a_cached_attribute_is_computed_once_and_at_its_line(kind):
    def step(model):
        model.u += 1
        return model.u - model.start

    traced, ours, theirs = Interpreted(step), kind(), kind()
    for at in range(6):
        if at == 3:
            del ours.start, theirs.start
        assert_same(traced(ours), step(theirs))


OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt eq"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_pythons_bools_count(name):
    apply = getattr(operator, name)

    def function(x):
        a = float(x.sum())
        return apply(a > 0, a > 1), apply(True, a > 0), apply(a > 1, 2), apply(x[0] > 0, 1)

    for value in (0.5, 2.0):
        check(function, lambda value=value: [np.array([value])])


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: [f(x[0].item() > 1) for f in (operator.inv, operator.neg, operator.pos, abs)],
        lambda x: (round(float(x[0]) > 1), round(int(x[0]), 1), round(float(x[0]) + 0.5, 0)),
        lambda x: (int(x[0]) == 2.0, float(x[0]) < 2**60 + 1, -int(x[0]) // -2, abs(-int(x[0]))),
        lambda x: 1 << -int(x[0]),
        lambda x: float(x[0]) ** 5000,
        lambda x: (float(x[0]) - 2) ** -1,
        lambda x: complex(x[0]) < 1,
        lambda x: float(complex(x[0])),
    ],
)
def test_python_numbers_are_pythons(function):
    check(function, lambda: [np.array([2.0])])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: round(float(x[0]) + 1.675, 2),
        lambda x: 2**53 + int(x[0]) == float(2**53),
        lambda x: float(x[0]) * 2**53 < 2**53 + 1,
        lambda x: abs(-(2**63) + 1 - int(x[0])),
        lambda x: (-(2**63) + 1 - int(x[0])) // -1,
        lambda x: int(x.astype("u8")[0] << 63),
        lambda x: np.frombuffer(bytearray(8)) + x,
        lambda x: np.ndarray(1, float, buffer=bytearray(8)) + x,
        lambda x: np.asarray(bytearray(8)) + x,
        lambda x: np.frombuffer(memoryview(bytearray(8))) + x,
    ],
)
def test_a_whole_plan_refuses_what_only_python_gets_right(function):
    x = np.ones(1)
    with pytest.raises((errors.UnsupportedOperationError, OverflowError)):
        Whole(function)(x)
    assert_same(partita.jit(function, tile=64)(x), function(x))


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as seen, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        return function(*args), {(it.category, str(it.message)) for it in seen}


def assigns(x):
    y = x.copy()
    y[:] = x * 1j
    return y


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.linalg.eigh(x[1:, 1:] + np.diag(np.arange(69)))[1],
        lambda x: np.linalg.svd(x[1:, 1:])[0],
        lambda x: np.argsort(x.ravel() * 2),
        lambda x: np.nanmax(x * 2, axis=0),
        lambda x: np.nanmean(x * 2, axis=0),
        lambda x: np.nanstd(x * 2, axis=1, ddof=69),
        lambda x: x[x > 9].mean(),
        lambda x: x[:0].mean(axis=0),
        lambda x: x.var(axis=0, ddof=70),
        lambda x: (x * 1j).astype(float),
        assigns,
    ],
)
def test_jit_has_numpys_choices_and_warnings(function, is_whole):
    def branching(x):
        return function(x) if x[0, 1] < 9 else None

    x = np.random.default_rng(0).integers(0, 5, (70, 70)).astype(float)
    x[:, 0] = np.nan
    found, warned = outcome(partita.jit(function if is_whole else branching, tile=4096), x)
    expected, expected_warnings = outcome(function, x)
    assert_same(found, expected)
    assert warned == expected_warnings


def test_a_plan_gives_nan_for_an_all_nan_slice():
    jitted, x = partita.jit(lambda x: np.nanmax(x) + np.nanmean(x), tile=2), np.ones(3)
    assert jitted(x) == 2
    assert np.isnan(outcome(jitted.plan(x), x * np.nan)[0])


def test_single_calls_must_equal_numpy():
    assert BareSession.must_equal_numpy


@pytest.mark.parametrize(
    "function",
    [
        lambda h: np.dot(2.0, h),
        lambda h: np.dot(h.astype(int), 2),
        lambda h: np.linalg.cross(h, h * h),
        lambda h: np.cross(h, h * h, axis=0),
        lambda h: np.linalg.matrix_power(h, 0),
        lambda h: np.linalg.qr(h, "r"),
        lambda h: np.linalg.qr(np.asfortranarray(h + np.ones((2, 1, 1)))).R,
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_layouts_are_numpys(function, order):
    h = np.random.default_rng(0).random((3, 3)).copy(order)
    found, expected = Whole(function)(h), function(h)
    assert_same(found, expected)
    assert found.strides == expected.strides


@pytest.mark.parametrize("bounds", [(0.0, 1), (-1, -0.0), (0.0, None), (np.zeros(2), 1)])
def test_clip_gives_zeros_numpys_sign(bounds):
    check(lambda x: np.signbit(np.clip(x, *bounds)), lambda: [np.array([-0.0, 0.0])])


def test_functions_that_change_nothing_give_their_argument():
    check(lambda h: (np.linalg.matrix_power(h, 1) is h, h.squeeze() is h), lambda: [np.eye(2)])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_product_starts_from_initial(axis):
    check(lambda x: np.prod(x, axis, initial=1e-300), lambda: [np.full((2, 2), 1e155)])
    check(lambda x: np.prod(x, axis, initial=3), lambda: [np.full((2, 3), 1.5, "f4")])
