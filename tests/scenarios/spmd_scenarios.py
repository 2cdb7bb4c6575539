"""Hand-placed messages. Every rank runs each of these, as an MPI process or a simulated thread."""

import itertools
import random
import sys

import numpy as np
import partita
import pytest
from partita import MessageError, irecv, isend, order, recv, send, spmd


def place():
    world = partita.world()
    return world.rank, world.size


def line_of(function, offset=1):
    return f"spmd_scenarios.py:{function.__code__.co_firstlineno + offset})"


def idle(x):
    return x


def call(functions, *args, **options):
    """Rank `i` runs function `i`, and any further ranks do nothing."""
    rank, _ = place()
    return spmd(functions[rank] if rank < len(functions) else idle, **options)(*args)


def refusal(*functions):
    with pytest.raises(MessageError) as caught:
        call(functions, np.ones(4))
    return str(caught.value)


def there_and_back():
    def ask(x):
        return send(x + 1, 1, 11), recv(x.shape, x.dtype, 1, 12)

    def answer(x):
        send(2 * recv(x.shape, x.dtype, 0, 11), 0, 12)

    rank, _ = place()
    function = spmd([ask, answer, idle][min(rank, 2)])
    for x in (np.arange(6.0).reshape(2, 3), np.ones((2, 3)), np.arange(5, dtype="int8")):
        result = function(x)
        if rank == 0:
            assert result[0] is np.True_
            np.testing.assert_array_equal(result[1], (x + 1) * 2, strict=True)


def ring():
    rank, size = place()

    @spmd
    def total(x):
        passing = result = x
        for _ in range(size - 1):
            send(passing, (rank + 1) % size, 0)
            passing = recv(x.shape, x.dtype, (rank - 1) % size, 0)
            result = result + passing
        return result

    assert total(np.full(3, 2**rank)).tolist() == [2**size - 1] * 3


def all_send_and_then_receive():
    rank, size = place()

    def shift(x):
        y = x + 1
        send(y, (rank + 1) % size, 5)
        y[:1] = -1
        return y, recv(x.shape, x.dtype, (rank - 1) % size, 5)

    for shape in [(0, 3), (1,), (700, 1000)]:
        kept, got = spmd(shift)(np.full(shape, float(rank)))
        np.testing.assert_array_equal(got, np.full(shape, (rank - 1) % size + 1.0), strict=True)
        assert (kept[:1] == -1).all()


def views_scalars_and_equal_tags():
    def give(x):
        for part in (x.T, x[::-2], x.sum(), 7, x, x, np.zeros(2, "complex64")):
            isend(part, 1, 3)

    def take(x):
        like = [x.T, x[::-2], x.sum(), np.asarray(7), x, x, np.zeros(2, "complex64")]
        requests = [irecv(part.shape, part.dtype, 0, 3) for part in like]
        assert (requests[0].peer, requests[0].tag, requests[0].shape) == (0, 3, (4, 3))
        # The fifth is never awaited, and yet takes its message.
        return [requests[i].wait() for i in (6, 5, 3, 2, 1, 0)]

    x = np.arange(12.0).reshape(3, 4)
    result = call([give, take], x)
    if place()[0] == 1:
        expected = [np.zeros(2, "complex64"), x, 7, x.sum(), x[::-2], x.T]
        for found, wanted in zip(result, expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def halo_exchange():
    rank, size = place()
    up, down = (rank - 1) % size, (rank + 1) % size

    def steps(u):
        for _ in range(3):
            send(u[1], up, 0)
            send(u[-2], down, 1)
            u[0], u[-1] = recv(u.shape[1], u.dtype, up, 1), recv(u.shape[1], u.dtype, down, 0)
            u[1:-1] = (u[:-2] + u[1:-1] + u[2:]) / 3

    whole = np.random.default_rng(0).random((6 * size, 5))
    for options in ({}, {"tile": 2}):
        expected, u = whole, np.pad(whole[6 * rank : 6 * rank + 6], ((1, 1), (0, 0)))
        for _ in range(3):
            expected = (np.roll(expected, 1, 0) + expected + np.roll(expected, -1, 0)) / 3
        spmd(steps, **options)(u)
        np.testing.assert_allclose(u[1:-1], expected[6 * rank : 6 * rank + 6], rtol=1e-12)


def random_script(rng, size):
    """Steps of all ranks, in an order that has no cycle."""
    counts, steps = [1] * size, []
    for _ in range(12 * size):
        rank, kind = rng.randrange(size), rng.choice(["add", "mix", "write", "send", "send"])
        a, b, peer = rng.randrange(counts[rank]), rng.randrange(counts[rank]), rng.randrange(size)
        steps.append((kind, rank, a, b, peer, rng.randrange(3)))
        counts[peer if kind == "send" else rank] += kind != "write"
    return steps


def play(steps, values, transfer):
    """Runs the steps of the ranks that have `values`."""
    for index, (kind, rank, a, b, peer, tag) in enumerate(steps):
        own = values.get(rank)
        if kind == "send":
            got = transfer(index, own and own[a], rank, peer, tag)
            values.get(peer, []).append(got)
        elif own and kind == "write":
            own[a][:2] = own[b][2:4] + 1
        elif own:
            own.append(own[a] + index if kind == "add" else own[a] * 3 - own[b][::-1])


def random_programs(seeds=range(12)):
    """Receives come first in each rank's text, so only the data says what must wait."""
    rank, size = place()
    for seed in seeds:
        rng = random.Random(seed)
        steps = random_script(rng, size)
        start = {other: np.arange(6) + 10 * other for other in range(size)}
        expected = {other: [start[other].copy()] for other in start}
        play(steps, expected, lambda index, value, *_: value.copy())
        kept = sorted(rng.sample(range(len(expected[rank])), (len(expected[rank]) + 1) // 2))

        def program(x, steps=steps, kept=kept):
            incoming = {
                index: recv(6, x.dtype, source, tag)
                for index, (kind, source, _, _, peer, tag) in enumerate(steps)
                if kind == "send" and peer == rank
            }

            def transfer(index, value, source, peer, tag):
                if source == rank:
                    send(value, peer, tag)
                return incoming.get(index)

            values = {rank: [x.copy()]}
            play(steps, values, transfer)
            return [values[rank][index] for index in kept]

        orders = [[], [str], [lambda step: -step.position], [lambda step: hash(str(step))]]
        options = {"tile": [None, 2, 4][seed % 3], "order": orders[seed % 4]}
        found = spmd(program, **options)(start[rank])
        np.testing.assert_array_equal(found, [expected[rank][index] for index in kept], f"{seed=}")


def refusals():
    def sends(x):
        send(x, 1, 1)

    def other_tag(x):
        return recv(4, "float64", 0, 2)

    def other_shape(x):
        return recv((2, 2), "float64", 0, 1)

    def other_dtype(x):
        return recv(4, "int64", 0, 1)

    def twice(x):
        return recv(4, "float64", 0, 1), recv(4, "float64", 0, 1)

    for other, words in [
        (other_tag, "has no partner"),
        (twice, "has no partner"),
        (other_shape, "another shape or dtype"),
        (other_dtype, "another shape or dtype"),
    ]:
        text = refusal(sends, other)
        assert all(part in text for part in (words, line_of(sends), line_of(other))), text
    assert "rank 1 receives nothing from rank 0" in refusal(sends)
    assert "rank 0 sends nothing to rank 1" in refusal(idle, other_tag)
    assert "rank that does not exist" in refusal(idle, lambda x: send(x, 99, 0))
    assert "tags go from 0 to 32767" in refusal(lambda x: send(x, 1, 32768))
    assert "cannot use tag -1" in refusal(idle, lambda x: recv(4, "float64", 0, -1))
    assert "cannot use rank -2" in refusal(lambda x: send(x, -2, 0))
    assert "byte order" in refusal(sends, lambda x: recv(4, x.dtype.newbyteorder(), 0, 1))
    with pytest.raises(TypeError, match=r"scenarios.py:\d+: send needs an integer rank, not None"):
        call([lambda x: send(x, None)], np.ones(1))

    def first(x):
        send(recv(4, "float64", 1, 0) + x, 1, 0)

    def second(x):
        send(recv(4, "float64", 0, 0) + x, 0, 0)

    text = refusal(first, second)
    assert all(part in text for part in ("cycle", line_of(first), line_of(second))), text
    there_and_back()


def failures_reach_every_rank():
    def solves(x):
        send(np.linalg.solve(x, x), 1, 0)

    def takes(x):
        return recv((2, 2), "float64", 0, 0)

    with pytest.raises(np.linalg.LinAlgError, match="on rank 0"):
        call([solves, takes], np.zeros((2, 2)))
    with pytest.raises(ZeroDivisionError):
        call([solves, lambda x: 1 // 0], np.eye(2))
    with pytest.raises(partita.DisagreementError):
        (spmd if place()[0] else partita.jit)(idle)(np.eye(2))
    there_and_back()


def a_new_plan_on_one_rank_is_checked_again():
    rank, _ = place()
    functions = [lambda x: send(x, 1, 0), lambda x: recv(2, "float64", 0, 0), idle]
    function = spmd(functions[min(rank, 2)])
    function(np.ones(2))
    with pytest.raises(MessageError, match="another shape"):
        function(np.ones(3 if rank == 0 else 2))


def external_peers_on_both_sides():
    rank, _ = place()
    if rank == 0:
        for length in (3, 4, 2):
            spmd(lambda x: send(x, 1, 9), peers="external")(np.ones(length))
    elif rank == 1:
        take = spmd(lambda: recv(3, "float64", 0, 9), peers="external")
        assert take().tolist() == [1, 1, 1]
        for sent in (32, 16):
            with pytest.raises(MessageError, match=f"scenarios.py.* sent {sent} bytes"):
                take()
    with pytest.raises(MessageError, match="does not exist"):
        spmd(lambda x: send(x, 99, 0), peers="external")(np.ones(1))
    partita.world().barrier()


def ordered_shared_plans():
    def function(a, b):
        return (a @ b + 1).T @ a

    a, b = np.random.default_rng(0).random((2, 6, 6))
    for rule in (str, lambda step: -step.position):
        found = partita.jit(function, order=[rule], tile=2, scheduler="round-robin")(a, b)
        np.testing.assert_allclose(found, function(a, b))


def instructions_are_listed_by_the_rules():
    rank, size = place()

    def shift(x):
        alone = np.sin(x) @ x
        send(x + rank, (rank + 1) % size, 7)
        return alone + recv(x.shape, x.dtype, (rank - 1) % size, 7)

    def listed(*rules):
        x = np.random.default_rng(0).random((8, 8))
        plan = spmd(shift, order=rules, tile=4).plan(x)
        np.testing.assert_allclose(plan(x), np.sin(x) @ x + x + (rank - 1) % size)
        return plan.instructions[0]

    for first, second in itertools.pairwise(listed(order.key_to_comparator(str))):
        assert str(first) <= str(second) or order.depends(second, first)
    kinds = ["product" if "matmul" in step.operations else step.kind for step in listed()]
    runs = [kind for kind, _ in itertools.groupby(kind for kind in kinds if kind != "compute")]
    assert runs == ["start", "product", "wait"]


ALL = [
    there_and_back,
    ring,
    all_send_and_then_receive,
    views_scalars_and_equal_tags,
    halo_exchange,
    random_programs,
    refusals,
    failures_reach_every_rank,
    a_new_plan_on_one_rank_is_checked_again,
    external_peers_on_both_sides,
    ordered_shared_plans,
    instructions_are_listed_by_the_rules,
]


def run(*scenarios):
    for scenario in scenarios:
        scenario()
    sys.stdout.write(f"<{partita.world().rank}>")
