"""Random loops and branches give NumPy's values as whole plans, or are refused."""

from control_programs import compare


def test_random_programs_agree_with_numpy():
    refusals = [refusal for seed in range(20) if (refusal := compare(seed))]
    assert len(refusals) <= 3, refusals
