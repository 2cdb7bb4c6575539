"""Every ufunc has NumPy's values, result types and errors, on every dtype."""

import itertools
import operator

import numpy as np
import pytest
import scipy.special
from partita import errors
from trace_support import check

DTYPES = "?bhilBHILfdFD"
REDUCTIONS = ["sum", "prod", "min", "max", "mean", "var", "std", "any", "all"]
REDUCTIONS += ["argmin", "argmax", "cumsum", "cumprod"]
NOT_ELEMENTWISE = ("matmul", "matvec", "vecmat", "vecdot", "isnat")
UFUNCS = {u for u in vars(np).values() if isinstance(u, np.ufunc)}
UFUNCS = sorted((u for u in UFUNCS if u.__name__ not in NOT_ELEMENTWISE), key=str)
UNARY = [u for u in UFUNCS if u.nin == 1]
UNARY += [getattr(scipy.special, name) for name in ("erf", "erfc", "expit", "gammaln", "cbrt")]
BINARY = [u for u in UFUNCS if u.nin == 2]


def sample(code):
    kind = np.dtype(code).kind
    if kind == "c":
        return np.array([0.5 + 1j, -2 + 0.25j, 3 - 1j, 1.5 + 2j], code)
    return np.array([0, 1, -2.5, 0.75, 3, np.inf, np.nan] if kind == "f" else [0, 1, 3, -2]).astype(
        code
    )


def check_unless_missing_type(function, *args):
    """Only float16 results and SciPy's complex loops may be refused."""
    try:
        check(function, lambda: args)
    except errors.UnsupportedOperationError:
        with np.errstate(all="ignore"):
            result = function(*args)
        first = result[0] if isinstance(result, tuple) else result
        if first.dtype != np.float16 and not (
            function is scipy.special.erf or function is scipy.special.erfc
        ):
            raise
    except AssertionError as error:
        error.add_note(f"{function} on {args}")
        raise


@pytest.mark.parametrize("ufunc", UNARY, ids=lambda u: u.__name__)
def test_unary(ufunc):
    for code in DTYPES:
        # NumPy leaves the reciprocal of an integer zero undefined.
        check_unless_missing_type(ufunc, sample(code)[int(ufunc is np.reciprocal) :])


@pytest.mark.parametrize("ufunc", BINARY, ids=lambda u: u.__name__)
def test_binary(ufunc):
    mixed = ["?b", "bB", "hH", "lL", "Ll", "iI", "hf", "if", "fl", "fd", "dF", "Bh"]
    for left, right in [*zip(DTYPES, DTYPES, strict=True), *mixed]:
        a, b = sample(left), sample(right)
        if "c" in (a.dtype.kind, b.dtype.kind):
            a, b = a[1:4], b[1:4]
        check_unless_missing_type(ufunc.outer, a, b)


def test_every_pair_of_types_promotes_as_in_numpy():
    for left, right in itertools.product(DTYPES, repeat=2):
        check(
            lambda a, b: (a + b, np.where(True, a, b)),
            lambda a=left, b=right: (np.ones(2, a), np.ones(2, b)),
        )


@pytest.mark.parametrize("name", ["add", "truediv", "pow", "lt", "eq", "and_", "floordiv"])
def test_python_numbers_are_weak(name):
    apply = getattr(operator, name)
    for code, number in itertools.product(DTYPES, [True, 2, -1, 300, 2**63, 10**40, 0.5, 1j]):
        if name == "pow" and abs(number) > 2:
            continue
        x = sample(code)[1:3]
        check_unless_missing_type(lambda x, n=number: apply(x, n), x)
        check_unless_missing_type(lambda x, n: apply(n, x), x, number)


@pytest.mark.parametrize(
    "ufunc", [u for u in BINARY if u.nout == 1 and u is not np.ldexp], ids=lambda u: u.__name__
)
def test_reduce(ufunc):
    values = np.arange(15).reshape(3, 5) % 3 + 1
    for code, options in itertools.product(
        "?hd", [{}, {"axis": 1, "keepdims": True}, {"axis": None}]
    ):
        # NumPy's vector loops for these two go wrong when they reduce along rows.
        if ufunc not in (np.power, np.arctan2) or not options:
            check_unless_missing_type(
                lambda x, o=options: ufunc.reduce(x, **o), values.astype(code)
            )
    check(ufunc.reduce, lambda: (np.ones((0, 2)),))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_reductions(name):
    axes = [{}, {"axis": -1}, {"axis": 0, "keepdims": True}, {"axis": (0, 2)}, {"keepdims": True}]
    for code, shape, options in itertools.product("?bIfD", [(2, 3, 2), (2, 0, 2), ()], axes):
        x = np.resize(sample(code)[:4], shape)
        if shape or "axis" not in options:
            check(lambda x, o=options: getattr(np, name)(x, **o), lambda x=x: (x,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.add(x, 1, dtype="f4"),
        lambda x: np.add(x, 1, dtype="i4"),
        lambda x: np.add(x, 1.5, dtype="i4", casting="unsafe"),
        lambda x: np.divmod(x, 2, out=(np.empty((2, 3)), np.empty((2, 3)))),
        lambda x: np.divide(1, x, out=np.zeros_like(x), where=x != 0),
        lambda x: np.maximum.accumulate(x, axis=1),
        lambda x: x.sum(axis=0, dtype="f4", where=x > 1, initial=3),
        lambda x: x.max(axis=1, where=x < 2, initial=-1),
        lambda x: x[:0].min(axis=0, initial=4),
        lambda x: x.max(where=x > 1),
        lambda x: x.mean(axis=1, where=x != 1),
        lambda x: x.std(axis=1, ddof=1, where=x != 1),
        lambda x: np.sum(x, axis=0, out=np.empty(3)),
        lambda x: (x.clip(1, 3.5), np.clip(x.astype("u1"), -1, 3), np.clip(x, None, x[0])),
        lambda x: (np.round(x / 3, 2), (x * 7).astype(int).round(-1), round(x[1, 1] / 3)),
        lambda x: ((x * 1j).conj().imag, x.real, x.imag, abs(x + 1j)),
        lambda x: (x == None, x != "text"),  # noqa: E711
        lambda x: x + None,
    ],
)
def test_keywords_and_related_functions(function):
    check(function, lambda: (np.arange(6.0).reshape(2, 3),))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.zeros(2, int), np.ones((2, 0), "f4"), np.full((2, 3), x), np.full(2, 7)),
        lambda x: (np.empty((2, 3)).shape, np.ndarray((2,), dtype="i2").dtype == "i2"),
        lambda x: (np.zeros_like(x, bool), np.ones_like(x, shape=2), np.full_like(x, x[1])),
        lambda x: (np.eye(3), np.eye(2, 4, 1, int), np.eye(3, k=-5), np.identity(2, "f4")),
        lambda x: (np.arange(4), np.arange(5, 0, -2), np.arange(0.5, 2, 0.1), np.arange(3, 1)),
        lambda x: (np.arange(3, dtype="f4"), np.arange(np.float32(3)), np.arange(1, 9, 3, "u1")),
        lambda x: (
            np.linspace(0, 1, 5),
            np.linspace(x[0], 4, 3, False, True),
            np.linspace(0, 1, 0),
        ),
        lambda x: (
            np.linspace(0, x, 4, axis=1),
            np.linspace(-3, 3, 5, dtype=int),
            np.linspace(2, 3, 1),
        ),
        lambda x: (
            np.array([x[0], 1, 2.0]),
            np.array([[x[1], 0], [1, x[2]]], "f4"),
            np.array([x, x]),
        ),
        lambda x: (np.asarray(x) is x, np.array(x) is x, np.array(x[0]), np.array(x, ndmin=3)),
        lambda x: np.array([1, 2, 3.0]).__iadd__(x),
        lambda x: np.mgrid[0:1:3j].__iadd__(x),
        lambda x: np.fromfunction(lambda i: i + np.ones(3), (3,)).__iadd__(x),
        lambda x: (x.tolist(), x.item(1), np.diag(x, -1), np.concatenate([x, [1], x > 1])),
        lambda x: np.zeros(-1),
        lambda x: np.zeros(2.5),
        lambda x: np.zeros((2**40, 2**40)),
        lambda x: np.array([x, x[0]]),
        lambda x: np.full(2, 300, "u1"),
    ],
)
def test_creation(function):
    check(function, lambda: (np.arange(3.0),))
