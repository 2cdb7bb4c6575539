"""Random programs behave under `jit` as they do in Python."""

import os

import pytest
from python_programs import check
from recording_support import MODES

COUNT = int(os.environ.get("PARTITA_TEST_PROGRAMS", "60"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", [*MODES, "default"])
def test_values_aliases_and_side_effects(mode):
    first = 1000 * [*MODES, "default"].index(mode)
    for seed in range(first, first + COUNT):
        check(seed, mode)
