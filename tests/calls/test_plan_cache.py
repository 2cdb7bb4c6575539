"""Plans that are kept on disk between processes."""

import numpy as np
import partita
import pytest
from partita import Cluster

SHAPE = (60, 60)


def sweeps(u, steps=900):
    for _ in [None] * steps:  # A loop over a range would stay rolled, and be quick to plan.
        u = np.sin(u) + np.roll(u, 1, axis=0) / 2
    return u


def plan(function=sweeps, shape=SHAPE, ranks=3, **options):
    """One that takes long enough to make to be kept."""
    options = {"cluster": Cluster.simulated(ranks, 1), "tile": 15, **options}
    return partita.compile(function, partita.spec(shape), **options)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Gives each entry of an empty cache with its inode, which changes if it is written again."""
    monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))
    return lambda: {path: path.stat().st_ino for path in (tmp_path / "plans").glob("*")}


def assert_right(plan):
    u = np.random.default_rng(0).random(SHAPE)
    np.testing.assert_allclose(plan(u), sweeps(u), 1e-9)


def test_a_plan_is_read_in_place_of_being_made_again(entries, tmp_path):
    first, before = plan(), entries()
    second = plan()
    assert len(before) == 1
    assert entries() == before
    assert (second.explain(), second.programs) == (first.explain(), first.programs)
    assert_right(second)
    assert (tmp_path / "plans").stat().st_mode & 0o077 == 0


def test_all_that_shapes_a_plan_is_in_its_key(entries):
    changes = [
        {},
        {"function": lambda u: sweeps(u, 901)},
        {"shape": (60, 61)},
        {"ranks": 2},
        {"tile": 16},
        {"memory": "1 GiB"},
        {"rewrites": "exact"},
        {"outputs": "root"},
        {"inputs": "root"},
        {"scheduler": "heft"},
    ]
    for change in changes:
        plan(**change)
    assert len(entries()) == len(changes)
    with pytest.raises(partita.InfeasibleError):
        plan(max_makespan=1e-9)


def test_a_plan_that_follows_the_users_functions_is_not_kept(entries):
    plan(comptime=lambda task, machine: 1.0)
    assert entries() == {}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
    ],
)
def test_a_damaged_entry_is_made_again(entries, damage):
    plan()
    (path,) = entries()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert_right(plan())
    assert path.read_bytes() == whole


def test_the_size_is_bounded(entries, monkeypatch):
    plan()
    (first,) = entries()
    monkeypatch.setenv("PARTITA_CACHE_SIZE", str(first.stat().st_size * 3 // 2))
    plan(scheduler="heft")
    assert len(entries()) == 1
    assert not first.exists()
    monkeypatch.setenv("PARTITA_CACHE_SIZE", "0")
    plan()
    assert not first.exists()
    monkeypatch.setenv("PARTITA_CACHE_SIZE", "lots")
    with pytest.raises(ValueError, match="PARTITA_CACHE_SIZE must be 0 or an amount"):
        plan()


def test_a_folder_that_cannot_be_made_only_costs_time(entries, tmp_path):
    (tmp_path / "plans").write_text("in the way")
    assert_right(plan())


def test_ranks_share_a_folder_and_a_later_job_reads_it(launch, entries):
    script = """
        import numpy as np, partita
        def sweeps(u):
            for _ in [None] * 900:
                u = np.sin(u) + np.roll(u, 1, axis=0) / 2
            return u
        u = np.ones((60, 60))
        np.testing.assert_allclose(partita.compile(sweeps, u, tile=15)(u), sweeps(u), 1e-9)
    """
    launch(script, 3)
    before = entries()
    launch(script, 3)
    assert len(before) == 1
    assert entries() == before
