"""No reordering turns a finite result into NaN, infinity or zero."""

import numpy as np
import partita
import pytest

LEVELS = ["fast", "exact", "none"]
CUTS = [{}, {"tile": 7}, {"tile": 33, "cluster": partita.Cluster.simulated(3, cores=2)}]


@pytest.fixture(autouse=True)
def _no_warnings():
    with np.errstate(all="ignore"):
        yield


def run(function, *args, **options):
    return partita.compile(function, *args, **options)(*args)


@pytest.mark.parametrize("cut", CUTS, ids=str)
@pytest.mark.parametrize("level", LEVELS)
def test_a_product_keeps_its_order(level, cut):
    for x in [np.arange(1000.0), np.array([10, 0.1] * 50, "f4"), np.array([1e300, 1e-300] * 99)]:
        assert run(np.prod, x, rewrites=level, **cut) == np.prod(x)


@pytest.mark.parametrize("seed", range(40))
def test_products_over_any_axes_have_numpys_bits(seed):
    rng = np.random.default_rng(seed)
    dtype, reach = [("f4", 12), ("f8", 90)][rng.integers(2)]
    shape = rng.permutation([3, 20, [2, 31, 400][seed % 3]])
    x = (10 ** rng.uniform(-reach, reach, shape)).astype(dtype).transpose(rng.permutation(3))
    axes = tuple(rng.permutation(3)[: rng.integers(1, 4)].tolist())
    options = {"rewrites": rng.choice(LEVELS), **CUTS[rng.integers(3)]}
    got = run(lambda x: (x * 2).prod(axes), x, **options)
    np.testing.assert_array_equal(got, (x * 2).prod(axes), strict=True)


def test_a_long_product_streams_within_a_budget(tmp_path):
    x = np.array([1e200, 1e-200] * 500_000)
    np.save(tmp_path / "x.npy", x)
    assert run(np.prod, partita.load(tmp_path / "x.npy"), memory="2 MB") == np.prod(x)


def test_multiply_at_keeps_its_order():
    def products(x, at):
        table = np.ones(2)
        np.multiply.at(table, at, x)
        return table

    x, at = np.array([1e-300, 1e300, 1e300, 1e-300] * 50), np.zeros(200, int)
    np.testing.assert_array_equal(run(products, x, at, tile=3), products(x, at))


def chain(a, b, v):
    return a @ b @ v


def scaled_chain(powers, dtype="f8"):
    rng = np.random.default_rng(0)
    shapes = (40, 40), (40, 40), 40
    return [(rng.random(s) * 10.0**p).astype(dtype) for s, p in zip(shapes, powers, strict=True)]


@pytest.mark.parametrize("cut", CUTS, ids=str)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("dtype", "power"), [("f8", 200), ("f4", 25), ("c16", 200)])
def test_a_chain_falls_back_to_the_written_order(dtype, power, sign, cut):
    extreme = scaled_chain(np.array([-1, 1, 1]) * sign * power, dtype)
    plan = partita.compile(chain, *extreme, **cut)
    for args in [extreme, scaled_chain([0, 0, 0], dtype), extreme]:
        np.testing.assert_allclose(plan(*args), chain(*args), rtol=1e-5)


def test_falling_back_saves_files_and_reports(tmp_path):
    args, path = scaled_chain([-200, 200, 200]), tmp_path / "result.npy"
    plan = partita.compile(lambda *args: partita.save(path, chain(*args)), *args)
    plan(*args)
    np.testing.assert_allclose(np.load(path), chain(*args))
    plan.report(tmp_path / "plan.html")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["plan.html", "result.npy"]


def looped_chain(a, b, v):
    return partita.repeat(2, lambda _: chain(a, b, v), v)


@pytest.mark.parametrize("function", [chain, looped_chain])
def test_a_bundle_has_the_written_order(function, tmp_path):
    args = scaled_chain([-200, 200, 200])
    plan = partita.compile(function, *args)
    np.testing.assert_allclose(plan(*args), chain(*args))
    plan.save(tmp_path / "bundle")
    np.testing.assert_allclose(partita.load_plan(tmp_path / "bundle")(*args), chain(*args))


def test_an_op_is_never_run_twice():
    calls = []

    @partita.op(result=lambda x: x)
    def noted(x):
        calls.append(x)
        return x

    args = scaled_chain([-200, 200, 200])
    plan = partita.compile(lambda a, b, v: a @ b @ noted(v), *args)
    calls.clear()
    np.testing.assert_allclose(plan(*args), chain(*args))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([[4, 0], [-4, 4]], [1e308, 1e308]),
        ([[1, 0], [1e-200, 1e-300]], [1e-200, 0]),
        ([[2, 1], [1, 2]], [np.nan, 1]),
    ],
)
def test_a_product_with_an_inverse_stays_in_range(a, b):
    a, b = np.array(a, float), np.array(b)
    np.testing.assert_allclose(run(lambda a, b: np.linalg.inv(a) @ b, a, b), np.linalg.inv(a) @ b)


def test_a_real_failure_is_still_raised():
    with pytest.raises(np.linalg.LinAlgError):
        run(lambda a: np.linalg.inv(a) @ a, np.ones((3, 3)))
