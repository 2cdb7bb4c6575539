"""Random loops and branches give NumPy's values as whole plans, or are refused."""

import pytest
from control_programs import compare


@pytest.mark.parametrize(("seeds", "in_engine"), [(range(60), False), (range(60, 75), True)])
def test_random_programs_agree_with_numpy(seeds, in_engine):
    refusals = [refusal for seed in seeds if (refusal := compare(seed, in_engine))]
    assert len(refusals) <= len(seeds) // 5, refusals
