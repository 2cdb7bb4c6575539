"""Draws that wait have NumPy's bits, and leave their generator where NumPy would."""

import copy
import pickle
import random
import threading
import tracemalloc

import numpy as np
import partita
import pytest
from partita._random import pcg64, samplers, streams
from recording_support import MODES, is_planned, recorded

SITE = __file__, 1, 0, False


def assert_same_bits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert (ours.strides, ours.tobytes()) == (theirs.strides, theirs.tobytes())


def state_of(rng):
    is_legacy = isinstance(rng, np.random.RandomState)
    return pickle.dumps(rng.get_state(legacy=False) if is_legacy else rng.bit_generator.state)


def check(function, mode="planned", rng=None, **options):
    """Gives whether a plan ran."""
    ours = rng or np.random.default_rng(7)
    theirs, jitted = copy.deepcopy(ours), recorded(function, mode, **options)
    for _ in range(2):
        assert_same_bits(jitted(ours), function(theirs))
        np.testing.assert_equal(pickle.loads(state_of(ours)), pickle.loads(state_of(theirs)))
    return is_planned(jitted)


def mixed(rng):
    singles = rng.random(1001, np.float32)
    doubles = rng.random((7, 301))
    between = rng.integers(10, dtype=np.int32), rng.normal(), rng.random(dtype="f4")
    return (
        *(singles, doubles, *between),
        rng.random(size=[3, 5, 67], dtype="float32"),
        rng.uniform(-0.1, 0.7, np.int64(999)),
        rng.uniform(high=[1, 2.5, 1e9], size=(200, 3)),
        rng.uniform(np.float32(0.1), np.arange(1, 6)[:, None], (5, 40)),
    )


@pytest.mark.parametrize("mode", MODES)
def test_draws_among_others(mode):
    assert check(mixed, mode) or "planned" not in mode


@pytest.mark.parametrize("seed", range(12))
def test_any_part_of_any_shape_on_any_cluster(seed):
    pick = random.Random(seed)
    shape = [pick.choice([2, 3, 17]) for _ in range(pick.randrange(3))] + [pick.randrange(32, 3000)]
    pick.shuffle(shape)
    part = tuple(slice(pick.randrange(n), None, pick.choice([1, 1, 2, -1])) for n in shape)

    def parts(rng):
        draws = [rng.random(shape, dtype) for dtype in ("f4", "f8", "f4", "f4")]
        return draws[0][part] * 2, draws[1][part] * 2, draws[2].T.copy(), draws[3].max(0)

    cluster = partita.Cluster.simulated(pick.randint(1, 3), pick.randint(1, 2))
    assert check(parts, cluster=cluster, tile=pick.choice([None, 200]))


@pytest.mark.parametrize("mode", ["planned", "deferred"])
def test_draws_into_arrays(mode):
    def fill(rng):
        real, pending = np.array([[0.0] * 31] * 9, order="F"), np.zeros(501, np.float32)
        before = real + 1
        is_same = rng.random(out=real) is real
        rng.random(500, np.float32, out=pending[1:])
        rng.random(None, float, real[:, 3:8])
        return before, real, pending, is_same

    assert check(fill, mode) == (mode == "planned")


def frozen():
    return np.frombuffer(bytes(800))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda rng: rng.random(-100),
        lambda rng: rng.random((-10, -10)),
        lambda rng: rng.random(100.0),
        lambda rng: rng.random(100, int),
        lambda rng: rng.random(100, ">f8"),
        lambda rng: rng.random(100, size=100),
        lambda rng: rng.random(100, shape=100),
        lambda rng: rng.random(1 << 50),
        lambda rng: rng.random(99, out=np.zeros(100)),
        lambda rng: rng.random(out=np.zeros(100, np.float32)),
        lambda rng: rng.random(out=np.zeros(200)[::2]),
        lambda rng: rng.random(out=frozen()),
        lambda rng: rng.uniform(1, 0, 100),
        lambda rng: rng.uniform(0.0, -0.0, 100),
        lambda rng: rng.uniform(0, np.inf, 100),
        lambda rng: rng.uniform(-1e308, 1e308, 100),
        lambda rng: rng.uniform([0, np.nan], 1, (50, 2)),
        lambda rng: rng.uniform([0, 0, 0], 1, (50, 2)),
        lambda rng: rng.uniform(np.zeros((2, 1)), 1, 100),
        lambda rng: rng.uniform(1j, 2, 100),
        lambda rng: rng.uniform(size=100, out=np.zeros(100)),
    ],
)
def test_mistakes_are_numpys_and_draw_nothing(mistake):
    errors = []
    for call in mistake, recorded(mistake):
        rng = np.random.default_rng(1)
        with pytest.raises(Exception) as raised:
            call(rng)
        errors.append((repr(raised.value), rng.random()))
    assert errors[0] == errors[1]


def test_bounds_are_those_at_the_call():
    def draw(rng):
        high = np.ones(40)
        high += 1
        drawn = rng.uniform(0, high, (9, 40))
        high[:] = 9
        return drawn, high

    assert check(draw)


class Doubling(np.random.Generator):
    def uniform(self, size):
        return 2 * super().uniform(size=size)


@pytest.mark.parametrize(
    "rng",
    [np.random.Generator(np.random.PCG64DXSM(1)), np.random.RandomState(np.random.PCG64(1))],
)
def test_other_generators_draw_for_themselves(rng):
    assert not check(lambda rng: (rng.random(500), rng.uniform(size=500)), rng=rng)


def test_a_subclass_draws_for_itself():
    def draw(rng):
        return rng.random(500), rng.uniform(size=500)

    assert_same_bits(*(it(Doubling(np.random.PCG64(1))) for it in (recorded(draw), draw)))


def test_a_loop_of_draws_has_one_plan_and_stores_no_sample():
    def hits(rng, n):
        total = 0
        for _ in range(6):
            total += int((rng.random(n) ** 2 + rng.uniform(-1, 1, n) ** 2 < 1).sum())
        return total

    jitted, n = partita.jit(hits, memory="16 MiB"), 4_000_000
    assert jitted(np.random.default_rng(2), n) == hits(np.random.default_rng(2), n)
    assert jitted._last.plans == 1


def test_a_compiled_loop_does_not_take_large_draws_back_to_numpy():
    def walk(rng):
        x = np.zeros(140_000)
        for _ in range(60):
            x += np.where(rng.random(len(x)) < 0.5, -1.0, 1.0)
        return x

    jitted = partita.jit(walk, cluster=partita.Cluster.local(1))
    for seed in range(6):
        assert_same_bits([jitted(np.random.default_rng(seed))], [walk(np.random.default_rng(seed))])
    assert is_planned(jitted) and "machine code" not in jitted.explain()


def test_threads_that_share_a_generator_get_whole_draws():
    rng, found = np.random.default_rng(3), []
    calls = [recorded(lambda: rng.random(5000), "deferred"), lambda: rng.random(5000)]

    def work(call):
        found.extend(call().tobytes() for _ in range(50))

    threads = [threading.Thread(target=work, args=[it]) for it in 2 * calls]
    [it.start() for it in threads], [it.join() for it in threads]
    expected = np.random.default_rng(3).random((200, 5000))
    assert sorted(found) == sorted(it.tobytes() for it in expected)


def test_ranks_that_all_run_python_may_have_seeds_of_their_own():
    def main():
        check(lambda rng: (rng.random(900),), rng=np.random.default_rng(partita.world().rank))
        return check(lambda rng: (rng.random(900) * 2,))

    assert partita.Cluster.simulated(2).run(main) == [True, True]


def test_a_draw_of_its_own_does_not_spoil_the_flush_that_a_rank_shares():
    def beside(rng):
        return np.arange(900.0) * 2, rng.random(900)

    def main():
        own = check(beside, rng=np.random.default_rng(partita.world().rank))
        return own, check(beside)

    assert partita.Cluster.simulated(2).run(main) == [(False, True)] * 2


def test_a_leap_past_what_any_test_could_draw():
    def ends(rng):
        return (rng.random(1 << 40)[-300:] * 1,)

    ours, theirs = np.random.default_rng(4), np.random.default_rng(4)
    theirs.bit_generator.advance((1 << 40) - 300)
    assert_same_bits(recorded(ends)(ours), [theirs.random(300)])
    assert ours.random() == theirs.random()


def test_a_numpy_that_fuses_the_product_keeps_uniform(monkeypatch):
    monkeypatch.setattr(pcg64, "_rounds_twice", lambda: False)
    assert not check(lambda rng: (rng.uniform(1, 2, 500),))


PARAMETERS = {
    **dict.fromkeys(["geometric", "logseries"], (0.3,)),
    **dict.fromkeys(["binomial", "negative_binomial"], (400, 0.3)),
    **dict.fromkeys(["integers", "randint"], (3, 1000)),
    "hypergeometric": (30, 40, 20),
}


def assert_pieces_are_the_whole(ours, name, *args, **kwargs):
    theirs = copy.deepcopy(ours)
    draw = samplers.Draw.of(getattr(ours, name), args, kwargs, SITE)
    reader = streams.drawn_in_pieces(draw, 1000)
    assert np.less(reader.chunk, reader.shape).any()
    assert_same_bits([reader.read_all()], [getattr(theirs, name)(*args, **kwargs)])
    np.testing.assert_equal(pickle.loads(state_of(ours)), pickle.loads(state_of(theirs)))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_every_sampler_may_be_cut(make):
    rng = make(5)
    for name, count in samplers.SIZE_POSITIONS.items():
        if hasattr(rng, name):
            size = (5, 5001) if name in ("rand", "randn") else [(5, 5001)]
            assert_pieces_are_the_whole(
                rng, name, *PARAMETERS.get(name, (1.5, 2, 7)[:count]), *size
            )


@pytest.mark.parametrize("bits", streams._BIT_GENERATORS)
def test_kept_halves_cross_from_piece_to_piece(bits):
    rng = np.random.Generator(getattr(np.random, bits)(6))
    assert_pieces_are_the_whole(rng, "standard_normal", (7, 9001), np.float32)
    assert_pieces_are_the_whole(rng, "integers", 3 << 29, size=(7, 9001), dtype=np.int32)
    assert_pieces_are_the_whole(rng, "integers", 0, 1 << 62, (7, 9001), np.uint64, True)


def test_short_integers_and_mistakes_are_not_cut():
    rng = np.random.default_rng(6)
    for args in (0, 5, 90_000, np.int8), (5, 0, 90_000), ([0], 5, 90_000):
        assert streams.drawn_in_pieces(samplers.Draw.of(rng.integers, args, {}, SITE), 1000) is None
    assert rng.random() == np.random.default_rng(6).random()


def test_a_host_that_draws_other_numbers_says_so():
    draw = samplers.Draw.of(np.random.default_rng(6).normal, (0, 1, 90_000), {}, SITE)
    reader = streams.drawn_in_pieces(draw, 1000)
    reader.source.chunks._draw = draw._replace(args=(0, 1 + 1e-15))
    with pytest.raises(ValueError, match="other numbers on this host"):
        reader.read_all()


def test_a_vast_normal_draw_keeps_to_the_budget():
    def extremes(rng):
        x = rng.normal(2, 3, (2000, 3000))
        return x.max(0), x[::7, 5] * 1

    jitted, expected = partita.jit(extremes, memory="24 MiB"), extremes(np.random.default_rng(8))
    tracemalloc.start()
    try:
        found = jitted(np.random.default_rng(8))
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()
    assert_same_bits(found, expected)
