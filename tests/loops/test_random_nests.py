"""Random loop nests behave under `jit` as they do in Python."""

import os

import numpy as np
import pytest
from loop_nests import check, is_same

COUNT = int(os.environ.get("PARTITA_TEST_NESTS", "300"))
BATCH = 50


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_values_errors_and_arrays_left_behind(first):
    are_compiled = [check(seed)[2] for seed in range(first, min(first + BATCH, COUNT))]
    assert np.mean(are_compiled) > 0.85


def test_the_comparison_sees_types_last_bits_and_signs_of_zero():
    unlike = [(1, True), (1.0, np.float64(1)), (0.0, -0.0), (1.0, 1 + 2**-52), (0j, -0j)]
    unlike += [(np.zeros(2), np.zeros(2, int)), (np.zeros(2), np.zeros((1, 2)))]
    assert not any(is_same(x, y, 0) for x, y in unlike)
    assert is_same(np.nan, -np.nan, 0)
    assert is_same(1.0, 1 + 2**-52, 1e-9)
    assert not is_same(1.0, np.nan, 1e-9)


def test_lost_writes_are_noticed():
    def on_copies(function):
        return lambda *args: function(*(x.copy() if type(x) is np.ndarray else x for x in args))

    with pytest.raises(AssertionError, match="argument"):
        for seed in range(BATCH):
            check(seed, on_copies)
