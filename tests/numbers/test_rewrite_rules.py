"""Each rewrite rule and reduction, on values that cancel, tie, overflow and underflow."""

import numpy as np
import partita
import pytest

KINDS = ["cancel", "tie", "overflow", "underflow"]
DTYPES = ["f4", "f8"]


@pytest.fixture(autouse=True)
def _no_warnings():
    with np.errstate(all="ignore"):
        yield


def values(kind, shape, dtype, seed=0, degree=2):
    """With "overflow" and "underflow", products of `degree` elements lie around the type's end."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    signs = rng.choice([-1, 1], shape)
    if kind == "cancel":
        return (signs * (1 + rng.integers(3, size=shape) * info.eps) / 3).astype(dtype)
    if kind == "tie":
        return (signs * rng.choice([0, 0.5, 1, 1.5, 2], shape)).astype(dtype)
    edge = float(info.max if kind == "overflow" else info.smallest_subnormal) ** (1 / degree)
    return (signs * edge * 4 ** rng.uniform(-1, 1, shape)).astype(dtype)


def assert_rounds_alike(got, expected, scale, roundings):
    """A finite result stays finite, and within some roundings of the `scale` of its terms."""
    info, finite = np.finfo(expected.dtype), np.isfinite(expected) & np.isfinite(scale)
    allowed = roundings * (info.eps * scale + info.smallest_subnormal)
    assert got.dtype == expected.dtype
    assert (abs(got - expected) <= allowed)[finite].all()


def written_and_read(x, y):
    z = x.copy()
    z[:4, 1] = y[:4, 0] * x[:4, 2]
    y = y.copy()
    y[...] = z
    return y + z[:4, 1].sum()


def rolled(x, y):
    for _ in range(3):
        x = np.roll(x, 1, 0) * y - np.roll(x, -1, 0)
    return x


EXACT_RULES = {
    "views": lambda x, y: x[::-1].T[1:, ::2].T * y[::2, 1:],
    "empty work": lambda x, y: x[:0].sum(0) + x[:, :0] @ y[:0] + y[:0].prod(),
    "reshapes": lambda x, y: x.reshape(-1).reshape(3, -1)[None] * y.reshape(1, 3, -1),
    "updates": written_and_read,
    "same cast": lambda x, y: x.astype(x.dtype) * y,
    "constants": lambda x, y: x * (np.full(3, 0.1, x.dtype) * 3 - 0.3) + np.ones(3, x.dtype) / 3,
    "broadcasts": lambda x, y: np.broadcast_to(x[0], x.shape) ** 2 - y * y,
    "reciprocals": lambda x, y: np.stack([x / 2.0**90, x / 2.0**-90, x / -0.25, x * y / 49]),
    "shifts": lambda x, y: np.stack([(x * 9).astype(int) // 4, (y * 9).astype(int) % 8]),
    "rolls": rolled,
    "short reduced axis": lambda x, y: np.stack([(x * y).sum(1, "f8"), x.prod(1), x.max(1)]),
    "short kept axis": lambda x, y: np.stack([(x * y).prod(0), (x * y).min(0)]),
    "outer product": lambda x, y: x[:, :1] @ y[:1] + 0,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", EXACT_RULES)
def test_rules_that_keep_numpys_values(rule, kind, dtype):
    args = [values(kind, (6000, 3), dtype, seed) for seed in range(2)]
    got = partita.compile(EXACT_RULES[rule], *args)(*args)
    np.testing.assert_array_equal(got, EXACT_RULES[rule](*args), strict=True)


def last_to(holds, start, end):
    """The float between two positive ones past which `holds` no longer does."""
    low, high = np.array([start, end]).view(f"i{start.itemsize}").tolist()
    while abs(high - low) > 1:
        middle = np.array([(low + high) // 2], f"i{start.itemsize}")
        low, high = (
            (middle.item(), high) if holds(middle.view(start.dtype)) else (low, middle.item())
        )
    return (low + np.arange(-8, 9)).astype(f"i{start.itemsize}").view(start.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("power", [-8, -7, -6, -5, -4, -3, -2, 3, 4, 5, 6, 7, 8])
def test_whole_powers(power, dtype):
    info, one = np.finfo(dtype), np.ones((), dtype)[()]
    small, large = (info.smallest_subnormal, info.max)[:: np.sign(power)]
    ends = [
        last_to(lambda x: np.isfinite(x**power), one, large),
        last_to(lambda x: x**power > 0, one, small),
    ]
    x = np.concatenate([*ends, *(values(kind, 500, dtype, degree=power) for kind in KINDS)])
    got, expected = partita.compile(lambda x: x**power, x)(x), x**power
    assert_rounds_alike(got, expected, abs(expected), abs(power))
    assert got[expected != 0].all()


PRODUCTS = {
    "inner product": (lambda a, b: a @ b, [5000, 5000]),
    "tiny products": (lambda a, b: a @ b, [(2000, 3, 3), (2000, 3, 2)]),
    "symmetric product": (lambda a: a.T @ a, [(100, 110)]),
    "chain": (lambda a, b, v: a @ b @ v, [(30, 30), (30, 30), 30]),
    "long chain": (lambda v, a, b, c: v @ (a @ (b @ c)), [30, (30, 30), (30, 30), (30, 30)]),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", PRODUCTS)
def test_rules_for_products(rule, kind, dtype):
    function, shapes = PRODUCTS[rule]
    degree = max(len(shapes), 2)
    for shrink in [1, 100]:
        args = [values(kind, s, dtype, seed, degree) / shrink for seed, s in enumerate(shapes)]
        got, scale = partita.compile(function, *args)(*args), function(*map(abs, args))
        assert_rounds_alike(got, function(*args), scale, 100)


SOLVES = {
    "inverse on the left": lambda a, b: np.linalg.inv(a) @ b,
    "inverse on the right": lambda a, b: b.T @ np.linalg.inv(a),
    "shared factors": lambda a, b: np.linalg.solve(a, b) - np.linalg.solve(a, b[::-1]),
    "cholesky factor": lambda a, b: np.linalg.solve(np.linalg.cholesky(a), b),
    "qr factor": lambda a, b: np.linalg.solve(np.linalg.qr(a)[1], b),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rule", SOLVES)
def test_rules_for_solves(rule, kind, dtype):
    root = values("cancel", (20, 20), dtype)
    a, b = root @ root.T + np.eye(20, dtype=dtype), values(kind, (20, 2), dtype, degree=1.02)
    got, expected = partita.compile(SOLVES[rule], a, b)(a, b), SOLVES[rule](a, b)
    assert np.isfinite(expected).all()
    assert_rounds_alike(got, expected, abs(expected).max(), 100)


EXACT_REDUCTIONS = [np.prod, np.min, np.max, np.fmin.reduce, np.fmax.reduce, np.any, np.all]
EXACT_REDUCTIONS += [np.argmin, np.argmax, np.cumsum, np.cumprod]


@pytest.mark.parametrize("tile", [None, 45])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_reductions(kind, dtype, tile):
    x = values(kind, (150, 170), dtype, degree=1.02)
    x[3, 5] = np.nan
    for axis in [0, 1, None]:

        def reduced(x, axis=axis):
            return [reduce(x, axis=axis) for reduce in [*EXACT_REDUCTIONS, np.sum, np.mean]]

        got, expected = partita.compile(reduced, x, tile=tile)(x), reduced(x)
        for at, reduce in enumerate(EXACT_REDUCTIONS):
            np.testing.assert_array_equal(got[at], expected[at], err_msg=str(reduce), strict=True)
        for at, scale in [(-2, abs(x).sum(axis)), (-1, abs(x).mean(axis))]:
            assert_rounds_alike(got[at], expected[at], scale, 20)
            assert np.isnan(got[at])[np.isnan(x).any(axis)].all()
