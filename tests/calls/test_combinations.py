"""Every pair of features works together, on one rank and on three."""

import combinations
import pytest
from partita import Cluster


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("pair", combinations.PAIRS, ids="+".join)
def test_a_pair_of_features(pair, ranks, tmp_path):
    Cluster.simulated(ranks, 1).run(lambda: combinations.check(pair, tmp_path))


def test_every_pair_under_mpi(launch, tmp_path):
    script = f"""
        import combinations
        for pair in combinations.PAIRS:
            combinations.check(pair, {str(tmp_path)!r})
    """
    launch(script, 3)
    assert len(list(tmp_path.glob("*+*"))) == len(combinations.PAIRS)
