"""Products with sparse matrices, and iterative solves, give what SciPy gives."""

import warnings

import numpy as np
import partita
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import scipy_cases
from numpy.testing import assert_allclose, assert_array_equal
from partita import errors
from recording_support import defined, is_planned, recorded

FORMATS = ("csr", "csc", "coo", "dia")
ONE, THREE = partita.Cluster.local(1), partita.Cluster.simulated(3, seed=1)


def banded(rng, shape, format, dtype=float, kind="array", entries=3000, reach=20):
    """Unsorted, with duplicates, stored zeros and empty rows."""
    rows = np.sort(rng.integers(0, shape[0], entries) // 3 * 3 % (shape[0] - 1))
    columns = (rows * shape[1] // shape[0] + rng.integers(-reach, reach, entries)) % shape[1]
    values = rng.integers(-4, 5, entries) * (1 + 2j if np.dtype(dtype).kind == "c" else 1)
    index = rng.choice([np.int32, np.int64])
    starts = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(index)
    matrix = sp.csr_array((values.astype(dtype), columns.astype(index), starts), shape=shape)
    with warnings.catch_warnings(action="ignore", category=sp.SparseEfficiencyWarning):
        return getattr(sp, f"{format}_{kind}")(matrix)


def grid(side=12, drift=0.0, dtype=float):
    line = sp.diags_array([-1 - drift, 2.5, -1 + drift], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line, line, format="csr").astype(dtype)


def assert_identical(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)
        assert ours.squeeze().strides == theirs.squeeze().strides


def products(a, x, y):
    return a @ x, a.dot(x), (a.T @ y + 1) * 2, y.T @ a, (y * (a @ -x)).sum(axis=0)


@pytest.mark.parametrize("seed", range(24))
def test_random_products(seed):
    rng, format = np.random.default_rng(seed), FORMATS[seed % 4]
    shape, width = rng.integers(40, 120 if format == "dia" else 900, 2), [(), (1,), (3,)][seed % 3]
    of_matrix, of_vector = rng.choice(list("ddfDFli"), 2)
    a = banded(rng, tuple(map(int, shape)), format, of_matrix, rng.choice(["array", "matrix"]))
    x, y = (rng.integers(-9, 9, (n, *width)).astype(of_vector) for n in shape[::-1])
    options = {"cluster": [ONE, THREE][seed // 4 % 2], "tile": int(rng.integers(30, 300))}
    expected = products(a, x, y)
    jitted = recorded(products, **options)
    assert_identical(jitted(a, x, y), expected)
    assert is_planned(jitted)
    assert_identical(partita.compile(products, a, x, y, **options)(a, x, y), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_sums_have_scipys_bits_and_stored_zeros_meet_infinity(format):
    rng = np.random.default_rng(1)
    a, x = banded(rng, (200, 200), format), rng.normal(size=400)[::-2]
    x[[5, 90]] = np.inf, np.nan
    plan = partita.compile(lambda a, x: a @ x, a, x, tile=50)
    assert_allclose(plan(a, x), a @ x, rtol=1e-12)
    finite = np.sin(np.arange(400.0))[::-2]
    assert_allclose(plan(a, finite), a @ finite, rtol=0, atol=1e-13)


def test_a_star_multiplies_only_the_matrix_classes():
    def star(a, x):
        return a * x, x * a

    matrix, x = sp.csr_matrix(grid()), np.arange(144.0)
    for ours in recorded(star), partita.compile(star, matrix, x):
        assert_identical(ours(matrix, x), star(matrix, x))
    for found, expected in zip(recorded(star)(grid(), x), star(grid(), x), strict=True):
        assert_array_equal(found.toarray(), expected.toarray())
    with pytest.raises(errors.UnsupportedOperationError, match="in a product or a solve"):
        partita.compile(star, grid(), x)


def test_odd_operands_are_scipys():
    def product(a, x):
        return a @ (x + 1)

    short = sp.dia_array((np.ones((2, 5)), [0, -30]), shape=(40, 40))
    for a in (
        short,
        sp.csr_array((40, 40)),
        sp.eye_array(40, format="lil"),
        sp.coo_array(np.ones(40)),
    ):
        for x in np.arange(40.0), np.ones((40, 0)), np.ones(40, np.int8):
            assert_array_equal(recorded(product)(a, x), product(a, x), strict=True)
    for ours in product, recorded(product):
        with pytest.raises(ValueError, match="dimension mismatch"):
            ours(grid(), np.ones(7))


def test_values_may_change_between_products():
    def twice(a, x):
        before = a @ x
        a.data *= 2
        a.data[::2] = 1
        return before, a @ x, a.T @ x

    x = np.arange(144.0)
    for ours in recorded(twice), partita.compile(twice, grid(drift=0.5), x):
        mine, theirs = grid(drift=0.5), grid(drift=0.5)
        for _ in range(2):
            assert_identical([*ours(mine, x), mine.data], [*twice(theirs, x), theirs.data])


@pytest.mark.parametrize("format", FORMATS)
def test_the_transpose_of_values_that_are_still_to_be_computed(format):
    def transposing(a, x):
        a.data = np.sin(a.data)
        return (b := a.T) @ x, b

    made = [banded(np.random.default_rng(0), (60, 70), format, kind="matrix") for _ in range(2)]
    (found, ours), (expected, theirs) = (
        call(a, np.ones(60))
        for call, a in zip([recorded(transposing), transposing], made, strict=True)
    )
    assert_allclose(found, expected, atol=1e-12)
    assert type(ours) is type(theirs) and not getattr(ours, "has_canonical_format", False)
    assert_allclose(ours.tocsr().toarray(), theirs.toarray(), atol=1e-12)


def indices_of(a):
    return a.coords[0] if a.format == "coo" else a.indices


@pytest.mark.parametrize("format", FORMATS[:3])
def test_one_index_may_change_unseen(format):
    def product(a, x):
        return a @ x

    def moving(a, x):
        before = a @ x
        indices_of(a)[1] += 500
        return before, a @ x

    a, x = grid(40).asformat(format), np.arange(1600.0)
    whole, flushed = partita.jit(product, tile=200), recorded(product, tile=200)
    plan = partita.compile(product, a, x, tile=200)
    for place, ours in enumerate([whole, flushed], 1):
        ours(a, x)
        indices_of(a)[place * 1001] = 1599
        for _ in range(3):
            assert_array_equal(ours(a, x), a @ x)
        assert is_planned(ours)
    with pytest.raises(errors.ArgumentError, match="the pattern of a"):
        plan(a, x)
    assert_identical(recorded(moving, tile=200)(a.copy(), x), moving(a, x))


def test_a_matrix_with_no_entry_may_gain_some_unseen():
    starts = np.append(np.zeros(901, int), 50)
    a, x = sp.csr_array((np.ones(50), np.arange(50), starts), shape=(901, 901)), np.ones(901)
    jitted = recorded(lambda a, x: a @ x)
    for end in 0, 50:
        a.indptr[-1] = end
        assert_array_equal(jitted(a, x), a @ x)


@pytest.mark.parametrize("wrong", [-1, 1600, 2**31 - 1])
@pytest.mark.parametrize("format", FORMATS[:3])
def test_a_corrupt_index_is_an_error(format, wrong):
    def product(a, x):
        return a @ x

    for ours in recorded(product), partita.jit(product, tile=500):
        a, x = grid(40).asformat(format), np.ones(1600)
        ours(a, x)
        indices_of(a)[1] = wrong
        with pytest.raises(ValueError, match="outside an axis"):
            ours(a, x)
    if format != "coo":
        a = grid(40).asformat(format)
        a.indptr[1] = wrong
        with pytest.raises(ValueError, match="must ascend"):
            partita.compile(product, a, x)


def sent_by_rounds(a):
    def iterate(a, x, rounds):
        return partita.repeat(rounds, lambda x: a @ x / 4, x)

    x, sent = np.ones(a.shape[0]), []
    plan = partita.compile(iterate, a, x, np.array(1), cluster=partita.Cluster.simulated(4))
    for rounds in 1, 2:
        found = plan(a, x, np.array(rounds))
        sent.append(plan.last_run.bytes_sent)
    assert_allclose(found, a @ (a @ x) / 16)
    return sent[1] - sent[0]


@pytest.mark.parametrize("format", FORMATS)
def test_ranks_exchange_little_more_than_halos(format):
    a = grid(500).asformat(format)
    assert 0 < sent_by_rounds(a) < a.shape[0] * 8 / 8


def periodic(side):
    ring = sp.diags_array(
        [0.5, 1, 2, 3, 4], offsets=[1 - side, -1, 0, 1, side - 1], shape=(side,) * 2
    )
    return sp.kronsum(ring, ring, format="csr")


def test_a_periodic_grid_exchanges_only_its_borders():
    a = periodic(500)
    assert 0 < sent_by_rounds(a) < a.shape[0] * 8 / 8


@pytest.mark.parametrize("seed", range(8))
def test_rows_whose_entries_lie_far_apart(seed, tmp_path):
    rng = np.random.default_rng(seed)
    blocks = rng.integers(0, 3, (seed + 1, 6))
    blocks[0, [0, -1]] = 1
    a = sp.kron(blocks, periodic(20), format="csr")
    a.eliminate_zeros()
    x = rng.integers(-9, 9, (*[(), (3,)][seed % 2], a.shape[1])).astype(float)

    def product(x):
        return a @ (x * 2).T

    plan = partita.compile(product, x, cluster=THREE, tile=int(rng.integers(50, 300)))
    assert_array_equal(plan(x), product(x))
    plan.save(tmp_path / "plan")
    assert "windows" in (tmp_path / "plan/program.json").read_text()
    assert_array_equal(partita.load_plan(tmp_path / "plan")(x), product(x))


def test_an_index_may_move_between_the_windows_unseen():
    a, x = periodic(100), np.arange(10_000.0)
    jitted = recorded(lambda a, x: a @ x, cluster=THREE, tile=500)
    for column in 2, 5000:
        a.indices[1] = column
        assert_array_equal(jitted(a, x), a @ x)


def test_rows_are_shared_out_by_their_entries():
    counts = np.where(np.arange(100_000) < 10_000, 100, 1)
    starts, rows = np.append(0, np.cumsum(counts)), np.repeat(np.arange(100_000), counts)
    a = sp.csr_array((np.ones(len(rows)), rows, starts))
    # Even shares of the rows would move most of the matrix in each round.
    assert 0 < sent_by_rounds(a) < a.data.nbytes / 4


def solving(case):
    source = f"import scipy.sparse.linalg\ndef call(a, b, m):\n    return {case}\n"
    return defined(source, f"case_{abs(hash(case))}")["call"]


def check_solve(found, expected, tolerance=1e-9):
    assert type(found[1]) is int and found[1] == expected[1]
    assert_allclose(found[0], expected[0], rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("dtype", [float, np.float32, complex])
@pytest.mark.parametrize("case", scipy_cases.ITERATIVE)
def test_solvers_stop_where_scipys_do(case, dtype):
    function, rng = solving(case), np.random.default_rng(2)
    drift = 0 if ".cg(" in case else 0.3j if dtype is complex else 0.3
    a = grid(drift=drift, dtype=dtype)
    b = (rng.normal(size=144) * (np.exp(1j * np.arange(144)) if dtype is complex else 1)).astype(
        dtype
    )
    m = sp.diags_array(rng.uniform(0.5, 1, 144).astype(b.real.dtype))
    jitted, tolerance = recorded(function, cluster=ONE), 1e-4 if dtype is np.float32 else 1e-9
    check_solve(jitted(a, b, m), function(a, b, m), tolerance)
    assert is_planned(jitted)
    if dtype is float:
        plan = partita.compile(function, a.tocsc(), b, m, cluster=THREE, tile=50)
        for right in b, 0 * b:
            check_solve(plan(a.tocsc(), right, m), function(a, right, m))
        check_solve(recorded(function, "deferred")(a, b, m), function(a, b, m))


@pytest.mark.parametrize("solver", [sla.cg, sla.bicgstab, sla.gmres])
def test_solvers_at_their_corners(solver):
    def solve(a, b):
        return solver(a, b, maxiter=9)

    jitted, b = recorded(solve, cluster=ONE), np.arange(80.0)
    swap = sp.kron(sp.eye_array(40), [[0, 1.0], [-1, 0]], format="csr")
    for a in sp.eye_array(80, format="csr"), swap, 0 * swap:
        for right in b, b * np.nan, b * 1e-20:
            with np.errstate(all="ignore"):
                check_solve(jitted(a, right), solve(a, right))
            assert is_planned(jitted)
    zero = np.zeros(80)
    assert np.shares_memory(jitted(swap, zero)[0], zero) == np.shares_memory(
        solve(swap, zero)[0], zero
    )


@pytest.mark.parametrize("format", ["csc", "coo"])
def test_a_scattered_matrix(format):
    def solve(a, b):
        return sla.cg(a, b)

    order, b = np.random.default_rng(3).permutation(2500), np.sin(np.arange(2500.0))
    a = grid(50)[order][:, order].tocsc().asformat(format)
    jitted = recorded(solve)
    check_solve(jitted(a, b), solve(a, b))
    assert is_planned(jitted)
    assert_allclose(partita.compile(lambda a, b: a @ b, a, b, tile=900)(a, b), a @ b, atol=1e-13)


def test_what_only_scipy_can_do_goes_to_it():
    def solve(a, b):
        seen, scale = [], sla.LinearOperator(a.shape, lambda r: r / 5)
        watched = sla.cg(a, b + 1, callback=lambda x: seen.append(x.sum()))
        others = sla.cg(a, b, M=scale), sla.cg(a, b, "Mb"), sla.gmres(a, b, restart=140)
        return watched[0], np.array(seen), *(x for x, _ in others), sla.spsolve(a, b)

    b = np.arange(144.0)
    assert_identical(recorded(solve)(grid(), b), solve(grid(), b))
    for wrong in {"b": b[1:]}, {"b": b, "atol": -1}, {"b": b, "tol": 1}:
        raised = []
        for call in lambda **it: sla.cg(grid(), **it), recorded(lambda **it: sla.cg(grid(), **it)):
            with pytest.raises((ValueError, TypeError)) as caught:
                call(**wrong)
            raised.append(repr(caught.value))
        assert raised[0] == raised[1]


def by_hand(a, b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    while (square := r @ r) > 1e-20:
        q = a @ p
        x += square / (p @ q) * p
        r -= square / (p @ q) * q
        p = r + (r @ r) / square * p
    return x


def test_a_loop_by_hand_is_one_plan_which_can_be_saved(tmp_path):
    a, b = grid(), np.arange(144.0)
    assert_allclose(partita.compile(by_hand, a, b, cluster=THREE, tile=50)(a, b), sla.spsolve(a, b))
    partita.compile(lambda b: by_hand(a, b), b).save(tmp_path / "solver")
    assert_allclose(partita.load_plan(tmp_path / "solver")(b), sla.spsolve(a, b))


SCRIPT = """
import numpy as np, scipy.sparse as sp
from scipy.sparse.linalg import cg
line = sp.diags_array([-1.0, 2.2, -1.0], offsets=[-1, 0, 1], shape=(500, 500))
a, u = sp.kronsum(line, line, format="csr"), np.sin(np.arange(250_000) / 99)
b = a + a.T
first = b.data[:3]
for step in range(30):
    u = u - 0.1 * (a @ u) + 0.01 * (u @ b)
    if step % 10 == 9:
        a.data *= 0.9
        first += 1
        x, info = cg(a, u, rtol=1e-9)
        print(info, f"{abs(x).sum():.3f} {abs(a.T @ x).sum():.3f}", a[3, 4])
"""


def test_a_script_on_ranks(launch, run_script):
    done = launch(SCRIPT, 2, through=("-m", "partita", "run", "--explain"), check=False)
    assert (done.returncode, done.stdout) == (0, run_script(SCRIPT).stdout), done.stderr
    assert "by a plan" in done.stderr


LOOKALIKES = """
import numpy as np, scipy.sparse as sp
n = 400_000
def made(column):
    a = sp.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")
    a.indices[7] = column
    return a
u = np.arange(float(n))
for column in 3, n - 5, 4:
    a = made(column)
    for k in range(3):
        v = a @ (u + k)
    print(v.sum(), v[2])
a.indices[7] = n - 9
print((a @ u).sum())
"""


def test_a_wrong_guess_about_a_matrix_that_is_large_for_a_rank(launch, run_script):
    through = "-m", "partita", "run", "--memory", "64MiB"
    done = launch(LOOKALIKES, 2, through=through, check=False)
    assert (done.returncode, done.stdout) == (0, run_script(LOOKALIKES).stdout), done.stderr
