"""Plans that are made rank by rank: they run, equal NumPy, and send and hold what textbooks say."""

import math
import re

import numpy as np
import partita
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scalable import programs

PROGRAMS = programs(1088, 104)
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
RANKS = [4, 16, 64]


def cluster_of(ranks):
    return partita.Cluster.simulated(ranks, cores=256 // ranks)


def run(function, args, ranks):
    cluster = cluster_of(ranks)
    handles = [partita.put(it, cluster=cluster) for it in args]
    plan = partita.compile(function, *handles, cluster=cluster, outputs="resident")
    return plan(*handles), plan


def textbook_bytes(name, args, ranks):
    """For arrays that begin and end in bands of rows."""
    size, away, side = args[0].nbytes, 1 - 1 / ranks, math.isqrt(ranks)
    return {
        # On a square grid, after each factor has moved onto it, and before the result leaves it.
        "matmul": size * (2 * (side - 1) + 3 * (1 - 1 / side)),
        "solve": size * (away + min(ranks, 17) / 2),
        "fft2": 2 * (2 * size) * away,
        # To the buckets, and from there to even pieces.
        "sort": 2 * size * away,
        "cumsum": 2 * 8 * 256,
        "stencil": 2 * (ranks - 1) * args[0][0].nbytes,
    }[name]


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_plan_equals_numpy_and_sends_little(name, ranks):
    function, shapes = PROGRAMS[name]
    args = [np.random.default_rng(seed).normal(size=it) for seed, it in enumerate(shapes)]
    found, plan = run(function, args, ranks)
    expected = function(*args)
    assert_allclose(np.asarray(found), expected, atol=1e-9 * np.abs(expected).max())
    sent = plan.last_run.bytes_sent
    planned, unit = re.search(r"Traffic +([\d.]+) (\w+)", plan.explain()).groups()
    assert sent == pytest.approx(float(planned) * UNITS[unit], rel=0.005)
    assert sent <= 1.5 * textbook_bytes(name, args, ranks)


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_rank_holds_much_more_than_its_share(name, ranks):
    """On arrays beside which the kernels' own memory is small."""
    function, shapes = programs(2**14, 640)[name]
    plan = planned_for(ranks, function, *shapes, cores=256 // ranks)
    given = 8 * sum(map(math.prod, shapes)) / ranks
    made = 8 * math.prod(shapes[-1]) * (2 if name == "fft2" else 1) / ranks
    assert given + max(plan.peak_memory) <= 6 * (given + made)


OTHERS = {
    "sum": lambda a: (a * a).sum(),
    "sums of columns": lambda a: a.sum(axis=0),
    "a step and its change": lambda a: (b := a[1:] - a[:-1], np.abs(b).max()),
    "product of all": lambda a: (1 + 1e-6 * a).prod(),
    "transposed": lambda a: (b := np.exp(a)) + b.T,
    "gram": lambda a: a[:, :40].T @ a[:, :40],
    "symmetric": lambda a: a @ a.T,
    "vector product": lambda a: a @ a[0] + a[1] @ a,
    "histogram": lambda a: np.bincount((np.abs(a) * 9).astype(int).ravel() % 50, minlength=50),
    "argsort": lambda a: np.argsort(a.ravel().round(1), kind="stable"),
    "sort of rows": lambda a: np.sort(a, axis=0),
    "running maximum": lambda a: np.maximum.accumulate(a.ravel()),
    "cholesky": lambda a: np.linalg.solve(np.linalg.cholesky(a @ a.T + np.eye(len(a))), a[0]),
    "many sides": lambda a: np.linalg.solve(a, a[:, ::2]),
    "many sides of a transposed factor": lambda a: np.linalg.solve(
        np.linalg.cholesky(a @ a.T + np.eye(len(a))).T, a
    ),
    "stack": lambda a: np.linalg.inv(a.reshape(-1, 8, 8) + 9 * np.eye(8)),
    "tall": lambda a: np.linalg.qr(a.reshape(-1, 17)),
    "long transform": lambda a: np.fft.ifft(np.fft.fft(a.ravel()) ** 2),
    "in place": lambda a: np.add(b := a.copy(), 1, out=b, where=b > 0),
}


@pytest.mark.parametrize("ranks", [4, 32])
@pytest.mark.parametrize("name", OTHERS)
def test_other_programs_equal_numpy(name, ranks):
    a = np.random.default_rng(1).normal(size=(1088, 1088))
    function = OTHERS[name]
    expected, (found, _) = function(a), run(function, [a], ranks)
    for pair in (
        zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    ):
        assert_allclose(np.asarray(pair[0]), pair[1], atol=1e-8 * np.abs(pair[1]).max())


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u8"])
def test_a_sort_over_ranks_keeps_every_value_with_its_bits(dtype):
    rng = np.random.default_rng(2)
    x = rng.integers(0, 9, 200_003).astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(len(x)) < 0.1] = np.nan
        x[rng.random(len(x)) < 0.1] = np.inf
        x *= rng.choice([-1, 1], len(x))
    else:
        x[::7] = np.iinfo(dtype).max
    found = np.asarray(run(lambda x: np.sort(x), [x], 16)[0])
    assert_array_equal(found, np.sort(x), strict=True)
    bits = f"u{x.itemsize}"
    assert_array_equal(np.sort(found.view(bits)), np.sort(x.view(bits)))


@pytest.mark.parametrize("ranks", [4, 32])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1", "?"])
def test_an_argsort_over_ranks_is_stable(dtype, ranks):
    rng = np.random.default_rng(4)
    x = rng.integers(-3, 4, 400_003).astype(dtype)
    if x.dtype.kind == "f":
        x[::11], x[::13] = np.nan, np.inf
        x *= rng.choice([-1, 1], len(x))
    elif x.dtype.kind != "b":
        x[::7], x[::9] = np.iinfo(dtype).max, np.iinfo(dtype).max - 1
    found, plan = run(lambda x: np.argsort(x, kind="stable"), [x], ranks)
    assert_array_equal(np.asarray(found), np.argsort(x, kind="stable"), strict=True)
    assert {it.rank for it in plan.schedule} == set(range(ranks))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("kind", ["random", "permuted", "graded", "zero column", "nan"])
def test_pivots_that_cores_choose_together_are_as_good_as_lapacks(kind, dtype):
    rng, order = np.random.default_rng(5), 1301
    a = rng.normal(size=(order, order, 2)).view("c16")[..., 0]
    a = a.real.copy() if dtype == "f8" else a
    if kind == "permuted":
        a = rng.permutation(np.diag(np.diag(a)))
    elif kind == "graded":
        a *= rng.permutation(np.logspace(-9, 9, order))[:, None]
    elif kind != "random":
        a[:, 21] = 0 if kind == "zero column" else np.nan
    found, _ = run(lambda a: tuple(np.linalg.slogdet(a)), [a], 4)
    found, expected = [np.asarray(it) for it in found], list(np.linalg.slogdet(a))
    if kind == "nan":  # Which rows are swapped is then anyone's choice.
        found[0], expected[0] = abs(found[0]), abs(expected[0])
    assert_allclose(found, expected, rtol=1e-9)
    if kind in ("random", "permuted", "graded"):
        b = a @ np.ones(order)
        x = np.asarray(run(lambda a, b: np.linalg.solve(a, b), [a, b], 4)[0])
        assert np.abs(x - 1).max() <= 1e-15 + 30 * np.abs(np.linalg.solve(a, b) - 1).max()


def test_a_solve_on_one_rank_of_many_cores_equals_numpy():
    a, b = np.split(np.random.default_rng(6).normal(size=(2300, 2301)), [2300], axis=1)
    plan = partita.compile(
        PROGRAMS["solve"][0], a, b, cluster=partita.Cluster.simulated(1, cores=32)
    )
    assert_allclose(a @ plan(a, b), b, atol=1e-9)


@pytest.mark.parametrize("ranks", [4, 16, 64])
def test_a_large_product_keeps_the_cores_of_each_rank_busy(ranks, tmp_path):
    """On a cluster file, since simulated ranks have the speed of this machine's kind of core."""
    function, shapes = programs(2**16, 1)["matmul"]
    specs, file = [partita.spec(it, resident=True) for it in shapes], tmp_path / "cluster.toml"

    def seconds(nodes, cores):
        file.write_text(
            f'[[nodes]]\ncount = {nodes}\ncores = {cores}\nmemory = "1 TiB"\n'
            '[links.network]\nlatency = "2 us"\nbandwidth = "100 Gbit/s"\n'
        )
        cluster = partita.Cluster.from_file(file)
        return partita.compile(function, *specs, cluster=cluster, outputs="resident").makespan

    assert seconds(1, 1) / seconds(ranks, 64) > 0.6 * ranks * 64


def planned_for(nodes, function, *shapes, cores=64, memory="1 TiB"):
    cluster = partita.Cluster.simulated(nodes, cores=cores)
    specs = [partita.spec(shape, resident=True) for shape in shapes]
    return partita.compile(function, *specs, cluster=cluster, outputs="resident", memory=memory)


@pytest.mark.parametrize("nodes", [61, 94, 128])
def test_a_product_of_any_shape_on_any_number_of_ranks_holds_little(nodes):
    plan = planned_for(nodes, lambda a, b: a @ b, (50_000, 70_000), (70_000, 30_000))
    given, made = 8 * (35 + 21) * 10**8 / nodes, 8 * 15 * 10**8 / nodes
    assert given + max(plan.peak_memory) <= 6 * (given + made)


def test_boxes_that_many_ranks_read_are_put_together_once():
    cluster = partita.Cluster.simulated(347)
    a, b = np.random.default_rng(7).normal(size=(2, 2800, 2800))
    handles = [partita.put(it, cluster=cluster) for it in (a, b)]
    plan = partita.compile(lambda a, b: a @ b, *handles, cluster=cluster, outputs="resident")
    assert_allclose(np.asarray(plan(*handles)), a @ b, atol=1e-10)
    assert int(plan.explain().split(" messages")[0].split()[-1]) < 347**2 / 2


def test_few_indices_do_not_bring_an_array_to_one_of_many_ranks():
    plan = planned_for(700, lambda x, at: x[at.astype(int)], (2**32,), (2**20,))
    assert max(plan.peak_memory) < 2**35 / 700


def test_a_vast_array_is_planned_rank_by_rank_on_a_few_nodes_too():
    assert len(planned_for(2, PROGRAMS["fft2"][0], (2**16,) * 2).schedule) < 64


def test_a_budget_that_cannot_be_met_on_many_ranks_is_refused():
    with pytest.raises(partita.InfeasibleError, match="no plan fits in the memory budget"):
        planned_for(64, PROGRAMS["fft2"][0], (2**16,) * 2, memory=2**31)


def test_a_stable_sort_over_ranks_keeps_the_order_of_zeros():
    x = np.random.default_rng(8).choice([0.0, -0.0, 1.0, -1.0], 200_003)
    found, _ = run(lambda x: np.sort(x, kind="stable"), [x], 16)
    assert np.asarray(found).tobytes() == np.sort(x, kind="stable").tobytes()


SHIFTED = {
    "products of neighbours": lambda a: np.einsum("ij,ij->j", a[1:], a[:-1]),
    "turned": lambda a: (a[:-1].T.sum(axis=1), np.diff(a.T, axis=1).max(axis=1)),
    "reversed": lambda a: a[:0:-1, 2:].min(axis=0),
    "running product": lambda a: (
        (1 + (a[1:] - a[:-1]) / 99).prod(axis=0),
        (1 + a[2:] / 999).prod(),
    ),
}


@pytest.mark.parametrize(("ranks", "cores"), [(4, 64), (13, 32), (7, 3)])
@pytest.mark.parametrize("name", SHIFTED)
def test_totals_of_shifted_views_lose_no_terms(name, ranks, cores):
    a = np.random.default_rng(14).normal(size=(601, 610))
    cluster = partita.Cluster.simulated(ranks, cores=cores)
    handle = partita.put(a, cluster=cluster)
    found = partita.compile(SHIFTED[name], handle, cluster=cluster)(handle)
    expected = SHIFTED[name](a)
    assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-10, atol=1e-10)


def exchanges_in(plan):
    return len(re.findall(r": exchange ", str(plan.programs[1])))


@pytest.mark.parametrize("shape", [(640, 640), (701, 523), (4003, 97), (67, 70, 71)])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_ranks_exchange_bands_of_any_length(shape, dtype):
    a = np.random.default_rng(3).integers(-99, 99, shape).astype(dtype)
    found, plan = run(lambda a: (np.sort(a, axis=0), a.T + 1), [a], 32)
    assert_array_equal(np.asarray(found[0]), np.sort(a, axis=0), strict=True)
    assert_array_equal(np.asarray(found[1]), a.T + 1, strict=True)
    assert exchanges_in(plan)


def test_ranks_first_fetch_bands_that_lie_elsewhere_if_they_are_very_many():
    a, cluster = np.random.default_rng(3).normal(size=(700, 700)), partita.Cluster.simulated(330)
    handle = partita.put(a, cluster=cluster)
    plan = partita.compile(lambda a: a[:3:-1].T + 1, handle, cluster=cluster, outputs="resident")
    assert_array_equal(np.asarray(plan(handle)), a[:3:-1].T + 1)
    assert exchanges_in(plan) == 1


@pytest.mark.parametrize("name", ["fft2", "sort"])
def test_the_program_of_a_rank_does_not_grow_with_those_that_it_exchanges_with(name):
    function, shapes = programs(2**16, 1)[name]
    plan = planned_for(1024, function, *shapes, cores=128)
    assert exchanges_in(plan) == 2
    assert len(str(plan.programs[1]).splitlines()) < 1024 / 4


@pytest.mark.parametrize("fold", [np.sum, np.max])
def test_ranks_each_combine_one_band_of_a_large_total(fold):
    a = np.random.default_rng(9).integers(-99, 99, (512, 3, 4099)).astype(float)
    found, plan = run(lambda a: fold(a, axis=0), [a], 16)
    assert_array_equal(np.asarray(found), fold(a, axis=0))
    assert exchanges_in(plan) == 1


def nearest_means(x, means):
    nearest = ((x[:, None] - means) ** 2).sum(axis=-1).argmin(axis=1)
    return (nearest[:, None] == np.arange(len(means))).astype(float).T @ x


FOLDS = {
    "means": (nearest_means, [(2**28, 16), (64, 16)]),
    "histogram": (lambda x: np.histogram(x, 1000, (0, 1))[0], [(2**32,)]),
    "argmax": (lambda x: x.argmax(), [(2**32,)]),
    "cholesky": (lambda a: np.linalg.cholesky(a), [(2**15, 2**15)]),
    "inverse": (lambda a: np.linalg.inv(a), [(2**15, 2**15)]),
}


@pytest.mark.parametrize("name", FOLDS)
def test_the_cores_of_each_rank_share_its_part(name):
    function, shapes = FOLDS[name]
    many, one = (planned_for(n, function, *shapes, cores=c).makespan for n, c in [(16, 64), (1, 1)])
    assert one / many > 8 * 16


def test_blocks_take_turns_at_totals_that_are_too_large_for_one_each():
    at = np.random.default_rng(10).integers(0, 2**17, 2**23)
    found, _ = run(lambda at: np.bincount(at * 3 % 2**17, minlength=2**17), [at], 4)
    assert_array_equal(np.asarray(found), np.bincount(at * 3 % 2**17, minlength=2**17))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?"])
def test_a_search_of_a_long_row_finds_the_first(dtype):
    x = np.random.default_rng(11).integers(-2, 3, 300_007).astype(dtype)
    search = partita.jit(lambda x: (x.argmax(), x.argmin()), cluster=cluster_of(4))
    x[:200_000] = 0
    assert search(x) == (x.argmax(), x.argmin())
    if x.dtype.kind == "f":
        x[[250_001, 299_000]] = np.nan
        assert search(x) == (250_001, 250_001)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(("kind", "dtype"), [("random", "c16"), ("permuted", "f8"), ("zero", "f8")])
def test_a_grid_of_ranks_factors_as_well_as_lapack(kind, dtype):
    rng, order = np.random.default_rng(12), 1075
    a = rng.normal(size=(order, order, 2)).view("c16")[..., 0]
    a = a.real.copy() if dtype == "f8" else a
    if kind == "permuted":
        a = rng.permutation(np.diag(np.diag(a)))
    elif kind == "zero":
        a[:, 321] = 0
        found, _ = run(lambda a: tuple(np.linalg.slogdet(a)), [a], 128)
        assert [np.asarray(it) for it in found] == [0, -np.inf]
        return
    b = a @ np.ones(order)
    (x, sign), _ = run(lambda a, b: (np.linalg.solve(a, b), np.linalg.slogdet(a)[0]), [a, b], 128)
    assert np.abs(np.asarray(x) - 1).max() <= 1e-15 + 30 * np.abs(np.linalg.solve(a, b) - 1).max()
    assert_allclose(np.asarray(sign), np.linalg.slogdet(a)[0], rtol=1e-9)


def test_a_grid_of_ranks_sends_and_holds_little():
    plan = planned_for(128, PROGRAMS["solve"][0], (2**14,) * 2, (2**14,), cores=2)
    amount, unit = re.search(r"Traffic +([\d.]+) (\w+)", plan.explain()).groups()
    # Each panel goes along a row of a square grid, and each block row twice along a column.
    assert float(amount) * UNITS[unit] <= 1.5 * 2**31 * (1 + 1.5 * math.sqrt(128))
    assert max(plan.peak_memory) <= 5 * 2**31 / 128


def test_no_rank_holds_the_whole_factor_for_many_right_hand_sides():
    assert max(planned_for(32, FOLDS["inverse"][0], (2**14,) * 2, cores=8).peak_memory) < 2**31 / 3


def smoothed(a, at):
    for _ in range(90):
        a = a + np.roll(a, 1, axis=0)[:, ::-1]
        a = a / a.max()
    return a[at]


def test_ranks_that_are_sent_only_their_part_run_fail_and_report_as_rank_0_does():
    a, cluster = np.random.default_rng(13).random((600, 600)), partita.Cluster.simulated(5)

    def on_each_rank():
        function = partita.jit(smoothed, scheduler="round-robin", tile=300)
        found = function(a, np.array([5, 599]))
        with pytest.raises(IndexError, match="600"):
            function(a, np.array([5, 600]))
        return found, function.plan(a, np.array([5, 599]))

    results = cluster.run(on_each_rank)
    for found, plan in results:
        assert_allclose(found, smoothed(a, [5, 599]))
        assert list(map(str, plan.programs)) == list(map(str, results[0][1].programs))
    assert sum(len(re.findall(r"(?m)^i\d", str(it))) for it in plan.programs) > 2000


def test_a_plan_that_would_be_too_large_is_refused():
    cluster, a = (
        partita.Cluster.simulated(1024, cores=64),
        partita.spec((2**16,) * 2, resident=True),
    )
    with pytest.raises(partita.InfeasibleError, match="the plan would have more than"):
        partita.compile(lambda a: a @ a, a, cluster=cluster, outputs="resident", scheduler="heft")


def test_such_plans_run_over_mpi(launch, tmp_path):
    (file := tmp_path / "cluster.toml").write_text("[[nodes]]\ncount = 16\ncores = 16\n")
    done = launch(f"from large_cluster_scenarios import run; run({str(file)!r})", 16)
    assert sorted(map(int, re.findall(r"<(\d+)>", done.stdout))) == list(range(16))
