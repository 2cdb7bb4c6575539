import pytest
from uneven_programs import check


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_programs_on_uneven_pieces_equal_numpy(first):
    for seed in range(first, first + 20):
        check(seed)
