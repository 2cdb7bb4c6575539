"""Resident arrays and loops. Each scenario takes a cluster: a simulated one, or the MPI job's."""

import sys
import time

import numpy as np
import partita
import pytest
from call_support import assert_same, conjugate_gradient

rank = partita.world().rank


def grid(rows=512, columns=384):
    return np.random.default_rng(3).random((rows, columns))


def heat_step(u):
    u = u.copy()
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def heated(u, steps):
    for _ in range(steps):
        u = heat_step(u)
    return u


def halo_bytes(u, cluster):
    """One row each way across every border."""
    return 2 * (cluster.ranks - 1) * u[0].nbytes


def calls_on_handles_send_only_halos(cluster):
    u = grid(1024)
    step = partita.jit(heat_step, cluster=cluster, outputs="resident")
    handle = partita.put(u, cluster=cluster)
    plan = step.plan(handle)
    for _ in range(4):
        handle = step(handle)
        assert step.plan(handle) is plan
        assert plan.last_run.bytes_sent <= halo_bytes(u, cluster)
    assert max(plan.peak_memory) < 2.5 * u.nbytes / cluster.ranks
    assert_same(np.asarray(handle), heated(u, 4))


def a_loop_sends_only_halos(cluster):
    u = grid(1024)
    handle = partita.put(u, cluster=cluster)
    function = lambda u: partita.repeat(20, heat_step, u)  # noqa: E731
    plan = partita.compile(function, handle, cluster=cluster, outputs="resident")
    assert_same(np.asarray(plan(handle)), heated(u, 20))
    count = 8 * (cluster.ranks - 1)  # One rank tells the others the number of rounds.
    assert plan.last_run.bytes_sent == 20 * halo_bytes(u, cluster) + count
    assert plan.last_run.peak_memory == plan.peak_memory
    assert_same(np.asarray(handle), u)


def any_placement_takes_and_gives_pieces(cluster):
    def function(x, y):
        z = x.copy()
        z[1:] += z[:-1]
        z[5:9, ::2] = y.T[5:9, ::2]
        return z, x.T @ x + y[:, :90] @ x[:90], y[::-1], x.sum(axis=0), np.cumsum(x, axis=0)

    x, y = grid(130, 100), grid(100, 130)
    handles = [partita.put(array, cluster=cluster) for array in (x, y)]
    for scheduler, tile in [("auto", None), ("round-robin", 37), ("random:1", 50), ("heft", 64)]:
        options = {"cluster": cluster, "scheduler": scheduler, "tile": tile}
        found = partita.jit(function, outputs="resident", **options)(*handles)
        assert_same(tuple(map(np.asarray, found)), function(x, y))
        assert_same(partita.jit(function, **options)(handles[0], y), function(x, y))


def loops_nest_and_close_over_arrays(cluster):
    def function(repeat, u, scale):
        weights = np.cos(u)

        def outer(state):
            shift = state["u"].mean()
            u = repeat(3, lambda u: heat_step(u) * scale + weights * shift, state["u"])
            return {"count": state["count"] + 1, "u": u[::-1]}

        last = repeat(2, outer, {"u": u, "count": 0})
        return last["u"] - weights, last["count"] * 1.5

    def plainly(n, body, state):
        for _ in range(n):
            state = body(state)
        return state

    u = grid(150, 120)
    expected = function(plainly, u, 0.5)
    for options in [{}, {"scheduler": "round-robin", "tile": 41}, {"inputs": "root"}]:
        jitted = partita.jit(
            lambda *args: function(partita.repeat, *args), cluster=cluster, **options
        )
        assert_same(jitted(u, 0.5), (expected[0], np.float64(expected[1])))


def a_solve_converges(cluster):
    rng = np.random.default_rng(0)
    m = rng.standard_normal((300, 300))
    a, b = m @ m.T / 300 + np.eye(300), rng.standard_normal(300)
    solve = partita.jit(conjugate_gradient, cluster=cluster)
    for matrix in (a, partita.put(a, cluster=cluster)):
        x, rounds = solve(matrix, b)
        assert_same(x, np.linalg.solve(a, b))
        assert 10 < rounds < 100
    assert solve(a, 0 * b)[1] == 0


def a_failure_in_a_late_round_reaches_every_rank(cluster):
    def step(state):
        u, at = state
        return heat_step(u) + np.arange(5.0)[at], at + 1

    u = grid()
    with pytest.raises(IndexError, match=r"resident_scenarios\.py"):
        partita.repeat(10**9, step, (u, 0), cluster=cluster, outputs="resident")
    found, at = partita.repeat(3, step, (u, 0), cluster=cluster, outputs="resident")
    assert int(at) == 3
    assert_same(np.asarray(found), heat_step(heat_step(heat_step(u)) + 1) + 2)


def slices_equal_numpys(cluster):
    for array in (grid(), grid(2, 40_000), grid(60, 3000).reshape(60, 50, 60), grid(3, 4)):
        handle = partita.put(array, cluster=cluster)
        keys = [(), -1, np.s_[1:], np.s_[:, 2], np.s_[::-3, 1:300:7], np.s_[..., None, -2:]]
        for key in [*keys, np.s_[1, 1], np.s_[5:2], np.s_[[1, 0]], np.s_[-1:0:-1, ...]]:
            assert_same(handle[key], array[key])


def one_rank_reads_alone(cluster):
    u = grid(1024)
    handle, total = partita.jit(lambda u: (u + 1, u.sum()), outputs="resident")(u)
    if rank == 1:
        time.sleep(0.1)  # The others have let go by now.
        assert_same(np.asarray(handle), u + 1)
        assert float(total) == pytest.approx(u.sum())
    del handle, total
    partita.world().barrier()


def only_the_root_needs_the_values(cluster):
    u = grid()
    given = u if rank == 0 else partita.spec(u.shape)
    assert_same(np.asarray(partita.put(given)), u)

    def sent(rounds):
        function = lambda u: partita.repeat(rounds, lambda x: x + u, np.zeros(u.shape))  # noqa: E731
        plan = partita.compile(function, given, outputs="resident")
        assert_same(np.asarray(plan(given)), rounds * u)
        return plan.last_run.bytes_sent

    assert sent(2) == sent(9) < u.nbytes


def ranks_must_pass_the_same_handle(cluster):
    u = grid()
    first, second = partita.put(u), partita.put(u + 1)
    double = partita.jit(lambda u: 2 * u)
    for other in (second, u):
        with pytest.raises(partita.DisagreementError, match="the same resident array for `u`"):
            double(other if rank == 1 else first)
    assert_same(double(first), 2 * u)


def memory_is_freed_once_every_rank_has_let_go(cluster):
    def held():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    step = partita.jit(lambda u: u + 1, outputs="resident")
    handle = step(partita.put(np.zeros((1000, 1000))))
    before = held()
    for _ in range(60):
        handle = step(handle)
    assert held() - before < 6 * handle.nbytes
    assert handle[999, 999] == 61


ANYWHERE = [
    calls_on_handles_send_only_halos,
    a_loop_sends_only_halos,
    any_placement_takes_and_gives_pieces,
    loops_nest_and_close_over_arrays,
    a_solve_converges,
    a_failure_in_a_late_round_reaches_every_rank,
    slices_equal_numpys,
]
UNDER_MPI = [
    one_rank_reads_alone,
    only_the_root_needs_the_values,
    ranks_must_pass_the_same_handle,
    memory_is_freed_once_every_rank_has_let_go,
]


def run():
    assert partita.world().uses_mpi
    for scenario in ANYWHERE + UNDER_MPI:
        scenario(partita.Cluster.mpi())
    sys.stdout.write(f"<{rank}>")
