"""Hand-placed messages in and around loops and branches."""

import numpy as np
import partita
import pytest
from partita import Cluster, MessageError, cond, recv, repeat, send, spmd
from partita._calls.switches import switches


def on_ranks(ranks, function, *args):
    """Each rank's result or error for `function(rank, *args)`, after which a call still works."""

    def each():
        rank = partita.world().rank
        try:
            result = spmd(function)(rank, *args)
        except Exception as error:
            result = error
        assert partita.jit(np.sum).plan(np.ones(3))(np.ones(3)) == 3
        return result

    return Cluster.simulated(ranks, 1, 1).run(each)


def pass_on(rank, ranks, x):
    send(x, (rank + 1) % ranks)
    return recv(x.shape, x.dtype, (rank - 1) % ranks)


def test_a_loop_of_messages():
    def function(rank, x):
        return repeat(7, lambda u: pass_on(rank, 3, u) + 10, x + rank)

    assert [u[0] for u in on_ranks(3, function, np.zeros(50_000))] == [72, 70, 71]


def test_ranks_loop_alone_for_as_long_as_they_like_between_messages():
    def function(rank, x):
        if rank == 0:
            for worker in (1, 2):
                send(x, worker)
            return recv((), float, 1) + recv((), float, 2)
        start = recv((), float, 0)
        return send(repeat(5 * rank, lambda u: 2 * u, start), 0)

    assert on_ranks(3, function, np.array(1.0))[0] == 2**5 + 2**10


def test_two_ranks_share_a_loop_while_a_third_waits_for_its_end():
    def function(rank, x):
        if rank == 2:
            return recv((), float, 0)
        u = repeat(4, lambda u: pass_on(rank, 2, u) * (rank + 2), x)
        return send(u, 2) if rank == 0 else u

    assert on_ranks(3, function, np.array(1.0))[2] == 36


def test_ranks_that_disagree_on_a_shared_loop_or_branch_all_get_an_error():
    def loop(rank, x):
        return repeat(3 + rank, lambda u: pass_on(rank, 2, u), x)

    def branch(rank, x):
        return cond(x > rank, lambda: pass_on(rank, 2, x), lambda: x)

    for function, words in [(loop, "ends the loop at"), (branch, "finds the condition at")]:
        for error in on_ranks(2, function, np.array(0.5)):
            assert isinstance(error, MessageError)
            assert words in str(error)


def test_a_message_cannot_leave_its_loop():
    def function(rank, x):
        return repeat(1, lambda u: pass_on(0, 2, u), x) if rank == 0 else pass_on(1, 2, x)

    for error in on_ranks(2, function, np.ones(2)):
        assert isinstance(error, MessageError)
        assert "must both have it" in str(error)


def test_a_wait_that_a_later_round_would_need_is_refused_before_any_runs():
    def function(rank, x):
        def swap(u, peer):
            send(u, peer)
            return recv((), float, peer)

        if rank == 0:
            return repeat(2, lambda u: swap(u, 1) + swap(u, 2), x)
        if rank == 1:
            return send(repeat(2, lambda u: swap(u, 0), x), 2)
        return repeat(2, lambda u: swap(u, 0), recv((), float, 1))

    for error in on_ranks(3, function, np.array(1.0)):
        assert isinstance(error, MessageError)
        assert "cycle" in str(error)


def test_an_error_between_messages_reaches_the_ranks_that_wait():
    def function(rank, table):
        def step(state):
            u, i = state
            return pass_on(rank, 3, u) + table[i if rank == 1 else 0], i + 1

        return repeat(9, step, (np.zeros(50_000), 0))

    assert [type(error) for error in on_ranks(3, function, np.ones(4))] == [IndexError] * 3


def test_verifying_finds_a_wrong_message_in_a_loop():
    ticks = iter(range(99))
    tick = partita.op(lambda: float(next(ticks)), partita.spec(()))

    def function(rank, x):
        return repeat(2, lambda u: pass_on(rank, 2, u + tick()), x)

    def each():
        switches.verifying = True
        with pytest.raises(partita.VerificationError, match=r"the message to rank . with tag 0"):
            spmd(function)(partita.world().rank, np.zeros(3))

    Cluster.simulated(2, 1).run(each)


def test_a_float_starts_on_its_rank_too():
    function = spmd(lambda k: np.ones(2) * k, starts={"k": 1})
    found = Cluster.simulated(2, 1).run(lambda: function(partita.world().rank + 0.5).tolist())
    assert found == [[1.5, 1.5]] * 2
