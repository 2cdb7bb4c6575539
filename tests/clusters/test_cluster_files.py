"""Clusters that a file describes."""

import pickle
import re
from pathlib import Path

import numpy as np
import partita
import pytest

DOCS = Path(__file__).parents[2] / "docs" / "reference" / "cluster-file.md"


@pytest.fixture
def describe(tmp_path):
    def cluster(text, name="cluster.toml"):
        (tmp_path / name).write_text(text)
        return partita.Cluster.from_file(tmp_path / name)

    return cluster


def product(a, b):
    return a @ b


def plan_product(cluster, n=2000, **options):
    a = partita.spec((n, n), "float64")
    return partita.compile(product, a, a, cluster=cluster, **options)


def test_the_file_in_the_docs_is_planned_for_but_not_run_here(describe):
    cluster = describe(re.search(r"```toml\n(.*?)```", DOCS.read_text(), re.DOTALL)[1])
    assert cluster.cores == pickle.loads(pickle.dumps(cluster)).cores == (16,) * 16
    plan = plan_product(cluster, 40)
    assert plan.ranks == 16
    with pytest.raises(ValueError, match="for 16 ranks, but this process is alone"):
        plan(np.eye(40), np.eye(40))


def test_a_plan_for_one_rank_runs_here_at_the_file_s_speed(describe):
    usual, slow = (describe(f"[[nodes]]\ncores = 2\nspeed = {speed}") for speed in (1, 0.25))
    assert plan_product(slow).makespan == pytest.approx(4 * plan_product(usual).makespan, rel=0.02)
    a = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(plan_product(slow, 3)(a, a), a @ a)


def test_the_file_s_memory_is_the_budget(describe):
    with pytest.raises(partita.InfeasibleError):
        plan_product(describe('[[nodes]]\ncores = 1\nmemory = "1 MiB"'))
    assert plan_product(describe("[[nodes]]\ncount = 2\ncores = 1"), 300_000).makespan > 1000


def test_a_slow_link_keeps_the_work_on_one_rank(describe):
    def ranks_used(rate):
        cluster = describe(
            f'[[nodes]]\ncount = 2\ncores = 1\n[links.network]\nbandwidth = "{rate}"'
        )
        return {task.rank for task in plan_product(cluster, outputs="root").schedule}

    assert (ranks_used("100 Gbit/s"), ranks_used("100 Mbit/s")) == ({0, 1}, {0})


def test_mistakes_name_the_file_and_the_line(describe, tmp_path):
    with pytest.raises(ValueError, match=r"cluster.toml, line 3: .*did you mean `memory`"):
        describe('[[nodes]]\ncores = 2\nmemroy = "1 GiB"')
    with pytest.raises(ValueError, match="hosts, line 2: "):
        describe("a slots=2\nb slots=none", "hosts")
    with pytest.raises(FileNotFoundError, match="absent"):
        partita.Cluster.from_file(tmp_path / "absent")


def test_slurm(monkeypatch):
    monkeypatch.delenv("SLURM_NTASKS", raising=False)
    monkeypatch.setenv("SLURM_JOB_NODELIST", "n[1-3]")
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "8(x2),4")
    assert partita.Cluster.from_slurm().cores == (8, 8, 4)


@pytest.mark.parametrize("function", [product, lambda a, b: np.tanh(a) * np.exp(b)])
def test_a_rank_of_half_the_speed_gets_half_the_work(function, describe):
    def plan(*speeds):
        nodes = "".join(f"[[nodes]]\ncores = 1\nspeed = {speed}\n" for speed in speeds)
        cluster = describe(f'{nodes}[links.network]\nbandwidth = "1 TB/s"')
        a = partita.spec((3000, 3000), "float64")
        return partita.compile(function, a, a, cluster=cluster, outputs="root")

    uneven = plan(1, 0.5)
    ranks = [task.rank for task in uneven.schedule]
    assert ranks.count(0) == 2 * ranks.count(1)
    # An even split would take as long as two slow ranks do.
    assert uneven.makespan < 0.72 * plan(0.5, 0.5).makespan
