"""Collective calls. Every rank of one launch runs all of these, in order."""

import os
import sys
import warnings

import numpy as np
import partita
import pytest
from call_support import SIZES, SOLVE_LINE, SPREAD, assert_same, solve, system, workload

rank, size = partita.world().rank, partita.world().size
a, b = system()


def workloads():
    for name in SIZES:
        function, arguments = workload(name)
        assert_same(partita.jit(function)(*arguments), function(*arguments))
        plan = partita.compile(function, *arguments, **SPREAD)
        for _ in range(2):
            assert_same(plan(*arguments), function(*arguments))
        assert plan.ranks == size
        assert plan.last_run.bytes_sent > 0


def large_messages():
    x = np.random.default_rng(0).random((1500, 700))
    assert_same(partita.jit(lambda x: x.T + 1, scheduler="round-robin", tile=600)(x), x.T + 1)


def the_call_after_a_failure_or_a_miss_is_right():
    jitted = partita.jit(solve, **SPREAD)

    def check():
        assert_same(jitted(a, b), solve(a, b))

    with pytest.raises(np.linalg.LinAlgError, match=f"{SOLVE_LINE}, on rank"):
        jitted(0 * a, b)
    check()

    for forgetful in range(size):
        if rank == forgetful:
            jitted.clear_cache()
        check()
        check()

    with pytest.raises(ValueError) as caught:
        jitted(a, b[1:] if rank == 1 else b)
    assert rank == 1 or "on rank 1" in caught.value.__notes__[-1]
    check()

    with pytest.raises(partita.DisagreementError, match="made different calls"):
        jitted(a, b[:, rank:].copy())
    check()

    if rank == 1:
        jitted.plan(a, b[:, :3].copy()).explain()
    check()


def whose_inputs_count():
    expected, shard = solve(a, b), b + rank
    with pytest.raises(partita.DisagreementError, match="different values for `b`") as caught:
        partita.jit(solve)(a, shard)
    assert all(way in str(caught.value) for way in ["Cluster.local()", "spmd", 'inputs="root"'])

    assert_same(partita.jit(solve, inputs="root", **SPREAD)(a, shard), expected)
    assert_same(partita.jit(solve, inputs="replicated", **SPREAD)(a, b), expected)
    assert_same(partita.jit(solve, cluster=partita.Cluster.local())(a, shard), solve(a, shard))

    jitted, stand_in = partita.jit(solve, **SPREAD), partita.spec(b.shape, b.dtype)
    for lacking in [(), (1, 2), (size - 1,), ()]:
        assert_same(jitted(a, stand_in if rank in lacking else b), expected)
    with pytest.raises(partita.ArgumentError, match="`b` is a spec"):
        jitted(a, stand_in if rank == 0 else b)


def inputs_start_and_outputs_end_on_named_ranks():
    last, stand_in = size - 1, partita.spec(b.shape, b.dtype)

    def both(a, b):
        return solve(a, b), b, a * 2

    for options in [{}, SPREAD]:
        jitted = partita.jit(both, starts={"b": last}, ends=[1, None], **options)
        for other in [stand_in, b + 1, stand_in]:
            solved, *rest = jitted(a, b if rank == last else other)
            assert_same(tuple(rest), (b, a * 2))
            if rank == 1:
                assert_same(solved, solve(a, b))
            else:
                assert solved is None
        with pytest.raises(partita.ArgumentError, match=f"`b` is a spec.* other than {last}"):
            jitted(a, stand_in if rank == last else b)
    with pytest.raises(partita.DisagreementError, match="different options"):
        partita.jit(solve, ends=rank)(a, b)
    with pytest.raises(ValueError, match=f"ends names rank {size}"):
        partita.jit(solve, ends=size)(a, b)


def a_returned_argument_holds_the_values_that_counted():
    table = np.arange(3.0)

    def echo(x, t):
        return x, x[0] * 2, t + 1, table

    expected = echo(b, 1.0)
    assert_same(partita.jit(echo, inputs="root")(b + rank, 1.0 + rank), expected)
    assert_same(partita.jit(lambda: table, inputs="root")(), table)
    jitted = partita.jit(echo)
    assert_same(jitted(partita.spec(b.shape) if rank else np.asfortranarray(b), 1.0), expected)
    result = jitted(b, 1.0)
    assert_same(result, expected)
    assert result[0] is b
    assert result[3] is table
    assert jitted.plan(b, 1.0).last_run.bytes_sent < b.nbytes


def results_for_the_root_alone_still_change_every_ranks_arguments():
    @partita.jit(outputs="root", **SPREAD)
    def bump(x):
        x += 1
        return x.sum(axis=0), 2 * x

    x = b.copy()
    result = bump(partita.spec(x.shape, x.dtype) if rank == 2 else x)
    assert_same(x, b if rank == 2 else b + 1)
    if rank == 0:
        assert_same(result, (x.sum(axis=0), 2 * x))
    else:
        assert result == (None, None)


def a_forked_process_works_alone():
    on_the_job = partita.jit(solve, cluster=partita.Cluster.mpi())
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        status = 1
        try:
            assert_same(partita.jit(lambda x: x + 1)(b + rank), b + rank + 1)
            with pytest.raises(partita.CommunicationError, match="forked process"):
                on_the_job(a, b)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def beside_mpi4py():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert (world.rank, world.size) == (rank, size)
    pending = world.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
    assert_same(partita.jit(solve, **SPREAD)(a, b), solve(a, b))
    world.send(rank, dest=(rank + 1) % size)
    assert pending.wait() == (rank - 1) % size

    half = world.Split(rank % 2)
    cluster = partita.Cluster.mpi(half)
    assert cluster.ranks == half.size
    own = b + rank % 2
    assert_same(partita.jit(solve, cluster=cluster, **SPREAD)(a, own), solve(a, own))
    with pytest.raises(TypeError, match="intracommunicator"):
        partita.Cluster.mpi(MPI.COMM_NULL)
    assert world.allreduce(1) == size


def a_rank_that_never_arrives_is_named():
    from mpi4py import MPI

    os.environ["PARTITA_ARRIVAL_TIMEOUT"] = "0.4"
    jitted = partita.jit(solve, cluster=partita.Cluster.mpi(MPI.COMM_WORLD))
    if rank == 0:
        with pytest.raises(partita.CommunicationError, match="rank 1, which has not arrived"):
            jitted(a, b)
    partita.world().barrier()


ALL = [
    workloads,
    large_messages,
    the_call_after_a_failure_or_a_miss_is_right,
    whose_inputs_count,
    inputs_start_and_outputs_end_on_named_ranks,
    a_returned_argument_holds_the_values_that_counted,
    results_for_the_root_alone_still_change_every_ranks_arguments,
    a_forked_process_works_alone,
    beside_mpi4py,
]


def run(*scenarios):
    assert partita.world().uses_mpi
    for scenario in scenarios:
        scenario()
    sys.stdout.write(f"<{rank}>")
