"""Results on cores and on simulated ranks, and what a plan reports."""

import numpy as np
import partita
import pytest
from call_support import SIZES, SOLVE_LINE, SPREAD, assert_same, solve, system, workload
from partita import Cluster


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.parametrize("cores", [None, 1, 3])
@pytest.mark.parametrize("options", [{}, SPREAD, {"scheduler": "heft", "tile": 9}], ids=str)
def test_workloads_on_cores(name, cores, options):
    function, arguments = workload(name)
    jitted = partita.jit(function, cluster=Cluster.local(cores), **options)
    assert_same(jitted(*arguments), function(*arguments))
    assert jitted.plan(*arguments).last_run.bytes_sent == 0


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_workloads_on_simulated_ranks(name, ranks):
    function, arguments = workload(name)
    expected = function(*arguments)
    plan = partita.compile(function, *arguments, cluster=Cluster.simulated(ranks))
    assert_same(plan(*arguments), expected)
    for more in [{}, {"inputs": "root", "outputs": "root"}, {"rewrites": "none"}]:
        cluster = Cluster.simulated(ranks, cores=2, seed=ranks)
        plan = partita.compile(function, *arguments, cluster=cluster, **SPREAD, **more)
        assert_same(plan(*arguments), expected)
        assert (plan.last_run.bytes_sent > 0) == (ranks > 1)


@pytest.mark.parametrize("length", [0, 1, 3, 10])
@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_fewer_elements_than_ranks(length, ranks):
    def function(x):
        return 2 * x + 1, x.sum(axis=0)

    x = np.arange(length * 3.0).reshape(length, 3)
    options = {"cluster": Cluster.simulated(ranks), "scheduler": "round-robin", "tile": 2}
    assert_same(partita.jit(function, **options)(x), function(x))


def test_one_plan_gives_the_same_bits_in_any_order():
    function, arguments = workload("correlation")
    clusters = [Cluster.simulated(3, cores=2, seed=seed) for seed in range(4)]
    results = [partita.jit(function, cluster=c, **SPREAD)(*arguments) for c in clusters]
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("cluster", [Cluster.local(2), Cluster.simulated(3)], ids=repr)
def test_a_singular_matrix_names_its_line_and_the_next_call_is_right(cluster):
    a, b = system()
    jitted = partita.jit(solve, cluster=cluster, **SPREAD)
    with pytest.raises(np.linalg.LinAlgError, match=f"Singular matrix .*{SOLVE_LINE}") as caught:
        jitted(0 * a, b)
    assert ("on rank" in caught.value.__notes__[0]) == (cluster.ranks > 1)
    assert_same(jitted(a, b), solve(a, b))


def test_a_failed_plan_changes_no_argument_and_jit_does_what_comes_before():
    @partita.jit(cluster=Cluster.simulated(2), **SPREAD)
    def factor(x, a):
        x += 1
        return np.linalg.cholesky(a)

    x = np.arange(20.0)
    with pytest.raises(np.linalg.LinAlgError, match=r"not positive definite.*test_clusters\.py"):
        factor.plan(x, np.eye(9))(x, -np.eye(9))
    assert_same(x, np.arange(20.0))
    with pytest.raises(np.linalg.LinAlgError, match=r"not positive definite.*test_clusters\.py"):
        factor(x, -np.eye(9))
    assert_same(x, np.arange(20.0) + 1)


def test_a_plan_describes_itself():
    function, arguments = workload("kalman")
    plan = partita.compile(function, *arguments, cluster=Cluster.simulated(3, cores=2), **SPREAD)
    assert 0 < plan.lower_bound <= plan.makespan
    assert plan.ranks == len(plan.peak_memory) == len(plan.programs) == 3
    assert {task.rank for task in plan.schedule} == {0, 1, 2}
    assert all(0 <= task.start <= task.end <= plan.makespan for task in plan.schedule)
    assert any("matmul" in t.operations and "programs.py" in t.line for t in plan.schedule)
    assert all("send" in program for program in plan.programs)
    assert "rank" in plan.explain()
    assert plan.last_run is None
    plan(*arguments)
    assert plan.last_run.seconds > 0
    assert all(np.less_equal(plan.last_run.peak_memory, plan.peak_memory))


def test_planning_needs_no_data_and_no_machines():
    large = partita.spec((40_000, 40_000), "float64")
    plan = partita.compile(lambda a, b: a @ b, large, large, cluster=Cluster.simulated(4, cores=8))
    assert plan.peak_memory[0] >= 8 * 40_000**2
    with pytest.raises(partita.ArgumentError, match="spec"):
        plan(large, large)


def test_without_a_launcher_the_world_is_this_process():
    world = partita.world()
    world.barrier()
    assert (world.rank, world.size, world.uses_mpi) == (0, 1, False)


@pytest.mark.parametrize(
    ("make", "error", "reason"),
    [
        (lambda: Cluster.local(0), ValueError, "cores must be at least 1"),
        (lambda: Cluster.local(1.5), TypeError, "cores must be an integer"),
        (lambda: Cluster.simulated(-1), ValueError, "ranks must be at least 1"),
        (lambda: Cluster.simulated(10**6, 10**6), ValueError, "cores in all"),
        (lambda: Cluster.mpi("world"), TypeError, "mpi4py intracommunicator"),
        (Cluster, TypeError, "use Cluster.local"),
        (lambda: partita.jit(solve, tiles=3), TypeError, "no option 'tiles'"),
        (lambda: partita.jit(solve, tile=0), ValueError, "tile must be at least 1"),
        (lambda: partita.jit(solve, cluster=2), TypeError, "must be a partita.Cluster"),
        (lambda: partita.jit(solve, scheduler="best"), ValueError, "scheduler must be one of"),
        (lambda: partita.jit(solve, rewrites="all"), ValueError, "rewrites must be one of"),
        (lambda: partita.jit(solve, inputs="mine"), ValueError, "inputs must be one of"),
        (lambda: partita.jit(solve, outputs="mine"), ValueError, "outputs must be one of"),
        (lambda: partita.jit(solve, static="c"), ValueError, "not a parameter"),
        (lambda: partita.jit(3), TypeError, "needs a function"),
    ],
)
def test_bad_settings_are_refused_at_once(make, error, reason):
    with pytest.raises(error, match=reason):
        make()
