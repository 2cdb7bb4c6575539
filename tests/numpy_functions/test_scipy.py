"""SciPy's functions give SciPy's values, dtypes, layouts, errors and warnings."""

import ast
import functools
import warnings

import numpy as np
import partita
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial.distance
import scipy_cases as cases
from parity_support import PLACES
from partita._recording import inference
from partita._recording.lowering import WholePlan
from partita._scipy import linalg
from partita._tracing.containers import leaves
from recording_support import defined, is_planned, recorded
from trace_support import assert_same

ONE_CORE = partita.Cluster.local(1)
PLANNED = cases.ANY_VALUES + cases.FINITE_VALUES + cases.TRANSFORMS + cases.SOLVES


@pytest.fixture(autouse=True)
def small_systems_are_planned(monkeypatch):
    monkeypatch.setattr(linalg, "_LEAST_WORK", dict.fromkeys(linalg._LEAST_WORK, 0))


def arguments(dtype=float, spoilers=()):
    rng = np.random.default_rng(5)
    shapes = {"a": (8, 9), "t": (4, 5, 6), "k": (3, 4), "w": (5,), "g": (8, 8)}
    made = {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    made["g"] += 9 * np.eye(8, dtype=dtype)
    made["z"], made["i"] = made["a"] + 1j * made["a"][::-1], rng.integers(-9, 10, (8, 9))
    for name in "atz":
        made[name].flat[[20, 31, 60][: len(spoilers)]] = spoilers
    return made


@functools.cache
def function_of(case):
    used = {node.id for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    names = sorted(used & set(arguments()))
    heading = f"import numpy as np, scipy\nMODES = {cases.MODES}\n"
    source = f"{heading}def call({', '.join(names)}):\n    return {case}\n"
    return defined(source, f"case_{abs(hash(case))}")["call"], names


def outcome(call, names, **options):
    """The result or the error, and the kinds of warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*map(arguments(**options).get, names))
        except Exception as error:
            result = error
    return result, {it.category for it in caught}


def check_jit(case, **options):
    """Gives whether a plan ran."""
    function, names = function_of(case)
    jitted = recorded(function, cluster=ONE_CORE)
    (found, warned), (expected, should_warn) = (
        outcome(it, names, **options) for it in (jitted, function)
    )
    assert warned == should_warn
    if isinstance(expected, Exception):
        assert repr(found) == repr(expected)
    else:
        assert_same(found, expected)
        assert [it.strides for it in leaves(found)] == [it.strides for it in leaves(expected)]
    return is_planned(jitted)


def check_compile(case, place="three ranks", **options):
    function, names = function_of(case)
    args = [*map(arguments(**options).get, names)]
    with np.errstate(all="ignore"):
        assert_same(partita.compile(function, *args, **PLACES[place])(*args), function(*args))


@pytest.mark.parametrize("case", PLANNED + cases.INTEGERS)
def test_plans_of_jit(case):
    assert check_jit(case)


@pytest.mark.parametrize("case", cases.ALL + cases.INTEGERS)
def test_whole_plans_in_single_precision(case):
    check_compile(case, "one rank", dtype=np.float32)


@pytest.mark.parametrize("case", cases.ONLY_COMPILED + cases.FINITE_VALUES + cases.SOLVES)
def test_whole_plans_on_ranks(case):
    check_compile(case)


@pytest.mark.parametrize("case", cases.ANY_VALUES)
def test_nan_and_infinities_spread_as_in_scipy(case):
    check_compile(case, spoilers=[np.inf, np.nan, -np.inf])


@pytest.mark.parametrize("case", cases.FINITE_VALUES + cases.SOLVES)
def test_jit_leaves_nan_to_scipy_where_a_plan_would_differ(case):
    check_jit(case, spoilers=[np.nan, np.inf])


def test_a_whole_plan_says_that_it_cannot_rank_nan():
    with pytest.raises(ValueError, match="rank filters make of NaN"):
        check_compile("scipy.ndimage.median_filter(a, 3)", spoilers=[np.nan])


@pytest.mark.parametrize("case", cases.NOT_COVERED)
def test_what_is_not_covered_runs_in_scipy(case):
    check_jit(case)
    with pytest.raises(partita.errors.UnsupportedOperationError):
        check_compile(case)


@pytest.mark.parametrize("case", cases.MISTAKES)
def test_mistakes(case):
    check_jit(case)
    function, names = function_of(case)
    with pytest.raises(type(outcome(function, names)[0])) as raised:
        partita.compile(function, *(args := [*map(arguments().get, names)]))(*args)
    assert not isinstance(raised.value, partita.errors.TraceError)


@pytest.mark.parametrize(
    "case",
    [
        "scipy.linalg.solve(g * np.logspace(0, -18, 8), a)",
        "scipy.linalg.solve(np.triu(g), a)",
        "scipy.linalg.lu_factor(g * 0)",
        "scipy.linalg.lu_solve((np.triu(g, 1), np.arange(8)), a)",
        "scipy.linalg.lu_solve((g, np.arange(8) // 2), a)",
        "scipy.linalg.solve_banded((1, 1), g[:3] * 0, a)",
        "scipy.ndimage.convolve(i * 2**50 + 1, i[:3, :3])",
        "scipy.ndimage.convolve(i.astype(np.int8), 9 * i[:3, :3])",
        "scipy.ndimage.maximum_filter(i + 2**60, 3)",
    ],
)
def test_values_that_only_scipy_handles(case):
    check_jit(case)


def test_a_flush_that_keeps_failing_is_tried_ever_less_often(monkeypatch):
    runs, run = [], WholePlan.run
    monkeypatch.setattr(WholePlan, "run", lambda *args: runs.append(1) or run(*args))
    function, x = function_of("scipy.ndimage.maximum_filter(a, 9)")[0], np.ones((400, 400))
    x[7, 7], jitted = np.nan, recorded(function, "deferred")
    for _ in range(20):
        assert_same(jitted(x), function(x))
    assert 1 <= len(runs) <= 3


@pytest.mark.parametrize("length", [1 << 14, 20_002])
def test_long_real_rows(length):
    def transforms(x):
        half = scipy.fft.rfft(x)
        return half, scipy.fft.irfft(half * 1j), scipy.fft.dct(x), scipy.fft.idst(x)

    x = np.random.default_rng(1).normal(size=length)
    assert_same(partita.compile(transforms, x)(x), transforms(x))


@pytest.mark.parametrize("seed", range(8))
def test_banded_systems_that_need_their_pivots(seed):
    rng = np.random.default_rng(seed)
    below, above = [(1, 1), (2, 2), (1, 1), rng.integers(1, 6, 2).tolist()][seed % 4]
    side, sides = int(rng.integers(2, 60)), (200,) * (seed % 4 > 1)
    ab, b = rng.normal(size=(below + above + 1, side)), rng.normal(size=(side, *sides))
    ab[above, ::3] = 0
    # These lie outside the matrix.
    ab[0, 0] = ab[-1, -1] = np.nan

    def solve(ab, b):
        return scipy.linalg.solve_banded((below, above), ab, b, check_finite=False)

    found, expected = partita.compile(solve, ab, b, **PLACES["three ranks"])(ab, b), solve(ab, b)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9 * abs(expected).max())


@pytest.mark.parametrize("length", [66, 67, 68])
def test_cosines_and_sines_of_rows_too_long_for_a_matrix(length):
    def transforms(x):
        kinds = (1, 2, 3, 4)
        return [(scipy.fft.dct(x, it), scipy.fft.idst(x, it, norm="ortho")) for it in kinds]

    x = np.random.default_rng(1).normal(size=(3, length))
    assert_same(partita.compile(transforms, x)(x), transforms(x))


def test_a_transform_of_integers_has_the_layout_of_scipys_copy():
    def transforms(x):
        return scipy.fft.dct(x), scipy.fft.dctn(x.T), scipy.fft.idst(x, n=5), scipy.fft.dst(x, n=12)

    x = np.arange(63).reshape(7, 9)
    for found, expected in zip(recorded(transforms)(x), transforms(x), strict=True):
        assert_same(found, expected)
        assert found.strides == expected.strides


@pytest.mark.parametrize("dtypes", ["fh", "Bf", "hh", "f?"])
def test_a_banded_solve_takes_short_integers_as_doubles(dtypes):
    def solve(ab, b):
        return scipy.linalg.solve_banded((1, 1), ab, b)

    ab, b = np.repeat([[1], [5], [2]], 9, 1).astype(dtypes[0]), np.arange(9).astype(dtypes[1])
    found = partita.compile(solve, ab, b)(ab, b)
    np.testing.assert_allclose(found, solve(ab, b), rtol=0, atol=1e-14, strict=True)


def test_jit_makes_one_plan_of_filters_and_what_surrounds_them():
    def step(u, width):
        smooth = scipy.ndimage.gaussian_filter(u, width) + 0.1 * scipy.ndimage.laplace(u**2)
        return scipy.fft.fft2(smooth + 0j)

    jitted, u = partita.jit(step), np.random.default_rng(1).normal(size=(300, 300))
    for width in (0.5, 0.5, 0.5):
        assert_same(jitted(u, width), step(u, width))
    assert "ran as one plan" in jitted.explain()
    assert_same(jitted(u, 0.7), step(u, 0.7))


def test_distances_of_few_points_are_large_enough_to_record():
    jitted = partita.jit(lambda x: print(end="") or scipy.spatial.distance.cdist(x, x))
    x = np.random.default_rng(1).normal(size=(1000, 3))
    for _ in range(3):
        assert_same(jitted(x), scipy.spatial.distance.cdist(x, x))
    assert is_planned(jitted)


@pytest.mark.parametrize(
    "case",
    [
        "(scipy.linalg.solve(g, w := a[:, 0].copy(), overwrite_b=True), w)",
        "(scipy.linalg.solve(g.T, a, overwrite_a=True), g)",
        "(scipy.linalg.lu_factor(g.T, overwrite_a=True), g)",
        "(scipy.linalg.solve_banded((1, 1), g[:3], g[5], True, True), g)",
        "(scipy.fft.fft2(z, overwrite_x=True) * 1, z)",
    ],
)
def test_jit_overwrites_what_scipy_does(case):
    check_jit(case)


def test_a_width_in_single_precision_is_squared_as_such():
    def smooth(x):
        return scipy.ndimage.gaussian_filter(x, np.float32(1.3))

    x = arguments()["a"]
    np.testing.assert_allclose(partita.compile(smooth, x)(x), smooth(x), rtol=0, atol=1e-14)


def test_a_whole_plan_does_not_transform_what_scipy_sums_directly():
    def convolve(x, kernel):
        return scipy.signal.convolve(x, kernel)

    x, kernel = np.ones((40, 40), int), np.ones((12, 12))
    compiled = partita.compile(convolve, x, kernel)
    assert_same(compiled(x, kernel), convolve(x, kernel))
    x[0, 0] = 2**62
    with pytest.raises(ValueError, match="choice of method"):
        compiled(x, kernel)


def test_nan_spoils_both_parts_of_a_complex_convolution():
    def imaginary(z, k):
        return scipy.signal.fftconvolve(z, k).imag

    z, k = map(arguments(spoilers=[np.nan]).get, "zk")
    assert_same(partita.compile(imaginary, z, k)(z, k), imaginary(z, k))


class Ones:
    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method, args, kwargs):
        return np.ones(args[0].shape, complex)


@pytest.mark.parametrize("wrap", [partita.jit, recorded])
def test_another_backend_does_the_transforms(wrap):
    jitted, z = wrap(lambda z: scipy.fft.fft2(2 * z)), np.ones((300, 300), complex)
    for _ in range(2):
        assert_same(jitted(z), scipy.fft.fft2(2 * z))
        assert is_planned(jitted)
        with scipy.fft.set_backend(Ones):
            assert_same(jitted(z), z)


def test_a_filter_whose_width_keeps_changing_is_seldom_traced(monkeypatch):
    traces, infer = [], inference.infer
    monkeypatch.setattr(inference, "infer", lambda *args: traces.append(1) or infer(*args))
    jitted = partita.jit(lambda x, width: scipy.ndimage.gaussian_filter(x, width))
    x = np.random.default_rng(1).normal(size=(70, 70))
    for width in np.linspace(2, 3, 100).tolist():
        assert_same(jitted(x, width), scipy.ndimage.gaussian_filter(x, width))
    assert 1 <= len(traces) <= 15
