"""Collective calls on real ranks of both MPI families."""

import re

import pytest

CALL = "partita.jit(lambda x: x + 1)(numpy.ones(3))"


def finished_ranks(done):
    return sorted(map(int, re.findall(r"<(\d+)>", done.stdout)))


def job(leaving, staying, start="partita.world()"):
    """A script in which rank 1 does one thing and the others another."""
    return f"""
        import os, sys, time, numpy, partita
        {start}
        if os.environ.get("OMPI_COMM_WORLD_RANK", os.environ.get("PMI_RANK")) == "1":
            {leaving}
        else:
            {staying}
    """


@pytest.mark.parametrize("ranks", [2, 3])
def test_collective_calls(launch, ranks):
    done = launch("from mpi_scenarios import ALL, run; run(*ALL)", ranks)
    assert finished_ranks(done) == list(range(ranks))


def test_mpi4py_imported_first(launch, mpi4py_first):
    script = """
        from mpi4py import MPI
        from mpi_scenarios import *
        run(beside_mpi4py)
    """
    assert finished_ranks(launch(script, 3, env=mpi4py_first)) == [0, 1, 2]


def test_mpi4py_starts_mpi_without_threads(launch):
    script = """
        import partita, mpi4py
        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
        from mpi_scenarios import *
        run(workloads, beside_mpi4py, a_rank_that_never_arrives_is_named)
    """
    done = launch(script, check=False)
    assert (done.returncode, finished_ranks(done)) == (0, [0, 1]), done.stderr
    assert "PerformanceWarning: MPI was started without MPI_THREAD_MULTIPLE" in done.stderr
    assert "warning: rank 0 has waited" in done.stderr


@pytest.mark.parametrize(
    ("leaving", "staying", "said"),
    [
        ("raise KeyError('lost')", "time.sleep(600)", ["rank 1 raised", "KeyError: 'lost'"]),
        ("sys.exit(3)", "time.sleep(600)", ["rank 1 exited with status 3"]),
        ("pass", CALL, ["CommunicationError: rank 1 has exited"]),
    ],
    ids=["raises", "exits", "ends early"],
)
def test_one_rank_that_leaves_ends_the_job(launch, leaving, staying, said):
    done = launch(job(leaving, staying), check=False)
    assert done.returncode != 0
    assert all(words in done.stderr for words in said), done.stderr


@pytest.mark.parametrize("leaving", ["raise KeyError('lost')", "sys.exit(3)", "pass"])
def test_one_rank_that_leaves_before_mpi_has_started_ends_the_job(launch, leaving):
    # Only time can tell a rank that has ended well from one that is slow to start.
    patience = {"PARTITA_ARRIVAL_TIMEOUT": "0.5"} if leaving == "pass" else None
    assert launch(job(leaving, CALL, start=""), check=False, env=patience).returncode != 0
