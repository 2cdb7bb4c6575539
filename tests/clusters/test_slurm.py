"""Jobs, steps and interactive shells of a real Slurm."""

import re
import shlex
import sys

import pytest
from conftest import _run
from launch_support import PARTITA

#: Prints each process's place in its job, after a plan that all of them must run.
PLACE = """
import os, subprocess, sys, numpy as np, partita
world = partita.world()
plan = partita.compile(np.sum, np.arange(9.0), scheduler="round-robin", tile=2)
assert plan(np.arange(9.0)) == 36 and partita.Cluster.mpi().ranks == world.size
kind = "mpi" if "libmpi" in open("/proc/self/maps").read() else "alone"
os.write(1, f"<{world.rank} of {world.size} {kind}>\\n".encode())
if sys.argv[1:] == ["parent"]:
    subprocess.run([sys.executable, __file__], check=True)
"""
ALONE, TWO = "0 of 1 alone", ["0 of 2 mpi", "1 of 2 mpi"]
LAUNCH = shlex.join([*PARTITA, "launch"])


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    (tmp_path / "place.py").write_text(PLACE)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(slurm):
    def run(command, **variables):
        words = shlex.split(command.replace("PYTHON", sys.executable))
        return _run(words, slurm.environment | variables)

    return run


def places(text):
    return sorted(re.findall(r"<(\d+ of \d+ \w+)>", text))


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return places(done.stdout)


@pytest.mark.parametrize("protocol", ["pmix", "pmi2"])
def test_tasks_are_ranks_and_their_children_are_not(run, protocol):
    done = run(f"srun -n2 --mpi={protocol} PYTHON place.py parent")
    assert succeeded(done) == [ALONE, ALONE, *TWO]


def test_at_a_shell_a_script_runs_alone_and_launch_starts_ranks(slurm):
    shown = slurm.type_at_shell("-n2", f"{sys.executable} place.py; {LAUNCH} -n 2 place.py")
    assert places(shown) == [ALONE, *TWO]


def test_a_shell_of_one_task_runs_any_number_of_scripts(slurm):
    shown = slurm.type_at_shell("-n1", f"for i in a parent; do {sys.executable} place.py $i; done")
    assert places(shown) == [ALONE] * 3


def test_a_shell_s_variables_do_not_follow_a_batch_job_that_it_submits(slurm, tmp_path):
    steps = f"{sys.executable} place.py && {LAUNCH} place.py"
    slurm.type_at_shell("-n2", f"sbatch -n2 --output=log --wrap='{steps}'")
    outcome, log = slurm.last_outcome(), (tmp_path / "log").read_text()
    assert (outcome, places(log)) == ("COMPLETED", [ALONE, *TWO]), log


def test_a_step_speaks_its_own_protocol_and_not_that_of_its_shell(slurm):
    step = f"srun --overlap --overcommit -n2 --mpi=pmix {sys.executable} place.py"
    assert places(slurm.type_at_shell("-n1 --mpi=pmi2", step)) == TWO


@pytest.mark.parametrize("name", ["openmpi", "mpich"])
def test_at_a_shell_launch_lets_an_mpiexec_reach_the_other_nodes(slurm, installed, name):
    line = f"{LAUNCH} --launcher {installed(name).mpiexec} -n 2 place.py </dev/null"
    assert places(slurm.type_at_shell("-N2 -n2", line)) == TWO


def test_a_lone_task_needs_no_mpi_and_keeps_to_its_cpus(run):
    without = {"PARTITA_MPI_LIBRARY": "/nowhere/libmpi.so"}
    assert succeeded(run("srun -n1 PYTHON place.py", **without)) == [ALONE]
    cores = "PYTHON -c 'import partita; print(partita.Cluster.local().cores)'"
    assert run(f"srun -n1 env SLURM_CPUS_ON_NODE=1 {cores}").stdout == "(1,)\n"


def test_a_protocol_that_the_library_does_not_speak_is_an_error(run):
    done = run("srun -n2 --mpi=cray_shasta PYTHON place.py")
    assert done.returncode != 0 and places(done.stdout) == []
    assert "Slurm's srun started 2 ranks, but the MPI library" in done.stderr


@pytest.mark.parametrize(
    ("job", "ranks", "expected"),
    [
        ("-n1 -c10", 3, ["n1 10"] * 3),
        ("-N2 --ntasks-per-node=1 -c6", 4, ["n1 6", "n1 6", "n2 6", "n2 6"]),
        ("-N2 --ntasks-per-node=2 -c2", None, ["n1 4", "n1 4", "n2 4", "n2 4"]),
    ],
)
def test_launch_gives_the_ranks_all_the_job_s_cpus(run, job, ranks, expected):
    # Versions of Slurm differ in which of these they pass from a job to its steps.
    inherited = "env SRUN_CPUS_PER_TASK=10 SLURM_TRES_PER_TASK=cpu=10"
    count, where = f"-n {ranks}" if ranks else "", "echo $SLURMD_NODENAME $SLURM_CPUS_ON_NODE"
    done = run(f"salloc --quiet {job} {inherited} {LAUNCH} {count} sh -c '{where}'")
    lines = sorted(done.stdout.splitlines())
    assert done.returncode == 0 and "warning" not in done.stderr.lower(), done.stderr
    assert lines == expected or lines == [line.replace("n1", "n2") for line in expected]


@pytest.mark.parametrize(("name", "protocol"), [("openmpi5", "pmix"), ("mpich5", "pmi2")])
def test_an_mpi_in_python_s_environment_is_the_one_used(run, environment_with, name, protocol):
    python = environment_with(name)
    source = (
        "import partita; assert partita.world().size == 2; print(open('/proc/self/maps').read())"
    )
    done = run(f'srun -n2 --mpi={protocol} {python} -c "{source}"')
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"/(\w+)/lib/libmpi", done.stdout)) == {name}


def test_a_rank_that_exits_on_another_node_before_its_first_call_ends_the_job(run):
    source = "import os, partita; os.environ['SLURM_PROCID'] == '0' and partita.world()"
    done = run(f'srun -N2 -n2 PYTHON -c "{source}"')
    assert done.returncode != 0 and "rank 1 has exited before its first call" in done.stderr
