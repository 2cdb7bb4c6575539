"""Written arguments that are overlapping slices of one array plan as small as any slices."""

import numpy as np
import partita
import pytest


def update(a, b):
    a += b
    b *= 2
    return a - b


def assert_like_numpy(shape, cut, **options):
    ours = np.random.default_rng(0).random(shape)
    theirs = ours.copy()
    plan = partita.compile(update, *cut(ours), **options)
    np.testing.assert_array_equal(plan(*cut(ours)), update(*cut(theirs)))
    np.testing.assert_array_equal(ours, theirs)
    return plan


@pytest.mark.parametrize(("shift", "tile"), [(1, 25), (0, 13), (1, None)])
def test_cubes_of_a_larger_array(shift, tile):
    def cut(big):
        return big[:50, :50, :50], big[shift:, shift:, shift:][:50, :50, :50]

    plan = assert_like_numpy((100, 100, 100), cut, tile=tile)
    assert len(plan.schedule) < 1000
    assert max(plan.peak_memory) < 8 * 100**3


@pytest.mark.parametrize("seed", range(80))
def test_random_slices(seed):
    rng = np.random.default_rng(seed)
    side, keys = rng.integers(2, 6), []
    for _ in range(2):
        steps = rng.choice([1, 1, 1, 1, -1, -1, 2], 3)
        starts = [rng.integers(9 - (side - 1) * abs(step)) for step in steps]
        keys.append((starts, steps, rng.permutation(3)))

    def cut(big):
        for starts, steps, order in keys:
            part = big[
                tuple(slice(at, None, abs(by)) for at, by in zip(starts, steps, strict=True))
            ]
            yield np.flip(part[:side, :side, :side], np.flatnonzero(steps < 0)).transpose(order)

    assert_like_numpy((9, 9, 9), cut, tile=[None, 3][seed % 2])
