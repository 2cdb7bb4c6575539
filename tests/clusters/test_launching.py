"""`partita launch`, `measure` and `doctor`, and jobs that lose a host."""

import os
import shlex
import subprocess
import sys
import time
import tomllib

import partita
import pytest
from launch_support import PARTITA, command


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("mpiexec (OpenRTE) 4.1.4", "--bind-to none --oversubscribe --host a:2,b:2 -x OMP_NUM"),
        ("HYDRA build details:", "-bind-to none -hosts a:2,b:2"),
        ("slurm 23.02.7", "--cpus-per-task=4 --ntasks-per-node=2 --nodelist=a,b"),
    ],
)
def test_a_dry_run_prints_the_launcher_s_own_flags(version, expected, tmp_path):
    launcher, cluster = tmp_path / "launcher", tmp_path / "cluster.toml"
    launcher.write_text(f"#!/bin/sh\necho '{version}'")
    launcher.chmod(0o755)
    cluster.write_text('[[nodes]]\nhosts = "a,b"\ncores = 8\nranks = 2')
    words = ["launch", "--launcher", launcher, "--cluster", cluster, "--dry-run"]
    printed = command(*words, "my job.py", "-n", "7").stdout
    assert printed.startswith("OMP_NUM_THREADS=4 ") and f"{launcher} -n 4 " in printed
    assert expected in printed
    assert shlex.split(printed)[-4:] == [sys.executable, "my job.py", "-n", "7"]
    assert "describes 4 ranks" in command(*words, "-n", "3", "job.py").stderr


def test_launch_runs_a_plan_for_the_file_s_ranks(launch, tmp_path):
    cluster, script = tmp_path / "cluster.toml", tmp_path / "job.py"
    cluster.write_text('[[nodes]]\nhosts = "localhost"\ncores = 2\nranks = 2')
    script.write_text(
        "import os, sys, numpy as np, partita\n"
        "cluster = partita.Cluster.from_file(sys.argv[1])\n"
        "x = np.arange(9.0)\n"
        "plan = partita.compile(np.sum, x, cluster=cluster, scheduler='round-robin', tile=2)\n"
        "assert plan(x) == 36 and plan.last_run.bytes_sent > 0\n"
        "assert os.environ['OMP_NUM_THREADS'] == '1'\n"
        "print('done')\n"
    )
    program = launch.launcher(2)[0]
    done = command("launch", "--launcher", program, "--cluster", cluster, script, cluster)
    assert (done.returncode, done.stdout.count("done")) == (0, 2), done.stderr


def test_doctor_says_what_to_mend():
    done = command("doctor", PATH="")
    assert done.returncode == 0 and "SIMD" in done.stdout and "put mpiexec" in done.stdout
    done = command("doctor", PARTITA_FAULT_TIMEOUT="soon")
    assert done.returncode == 1 and "PARTITA_FAULT_TIMEOUT must be" in done.stdout


@pytest.mark.parametrize("launch", ["openmpi"], indirect=True)
def test_measure_describes_the_ranks_that_it_ran_on(launch, tmp_path):
    file = tmp_path / "measured.toml"
    program = launch.launcher(2)[0]
    done = command("launch", "--launcher", program, "-n", "2", *PARTITA, "measure", "-o", file)
    assert done.returncode == 0, done.stderr
    assert partita.Cluster.from_file(file).ranks == 2
    local, network = file.read_text().split("[links.local]")[1].split("[links.network]")
    assert '"5 GB/s"' not in local and '"1.25 GB/s"' in network


@pytest.mark.parametrize("launch", ["openmpi"], indirect=True)
def test_measure_times_the_link_between_named_groups(launch, two_hosts, tmp_path):
    site, file = tmp_path / "site.toml", tmp_path / "measured.toml"
    site.write_text('nodes = [{name = "rack", cores = 1}, {name = "annex", cores = 1}]')
    words = [*PARTITA, "measure", "--cluster", site, "--output", file]
    subprocess.run([*two_hosts.launcher(launch.family, 2), *words], check=True, timeout=300)
    links = tomllib.loads(file.read_text())["links"]
    (between,) = links["between"]
    assert between["groups"] == ["rack", "annex"]
    assert between["bandwidth"] != links["network"]["bandwidth"] == "1.25 GB/s"
    assert partita.Cluster.from_file(file).ranks == 2
    assert "is for 2 ranks" in command("measure", "--cluster", site).stderr


ENDLESS = """
import os, pathlib, sys, numpy as np, partita
step = partita.jit(lambda x: x[::-1] * 1.0 + x.sum(), scheduler="round-robin", tile=50_000)
x = np.zeros(200_000)
step(x)
pathlib.Path(sys.argv[1], f"rank{partita.world().rank}").write_text(str(os.getpid()))
while True:
    step(x)
"""


def holds_within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("fault", ["kill", "cut"])
def test_a_fault_on_one_host_ends_the_whole_job(fault, launch, two_hosts, tmp_path):
    (tmp_path / "job.py").write_text(ENDLESS)
    launcher, timeout = two_hosts.launcher(launch.family, 2), {"PARTITA_FAULT_TIMEOUT": "2"}
    if launch.family == "openmpi":
        timeout = {"PARTITA_FAULT_TIMEOUT": "6"}
        words = ["launch", "--launcher", "mpiexec.openmpi", "-n", "2", "--dry-run", "true"]
        printed = command(*words, **timeout).stdout.split()
        launcher += printed[printed.index("--mca") : -1]
    words, env = [*launcher, sys.executable, tmp_path / "job.py", tmp_path], os.environ | timeout
    markers = [tmp_path / "rank0", tmp_path / "rank1"]
    with (tmp_path / "log").open("w") as log:
        job = subprocess.Popen(words, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        assert holds_within(60, lambda: all(path.exists() and path.read_text() for path in markers))
        if fault == "kill":
            os.kill(int(markers[1].read_text()), 9)
        else:
            assert not holds_within(3, lambda: job.poll() is not None)
            two_hosts.cut()
        assert job.wait(60) != 0
        assert holds_within(30, lambda: not two_hosts.processes())
        if (fault, launch.family) == ("cut", "mpich"):
            assert "has heard nothing from rank" in (tmp_path / "log").read_text()
    finally:
        for process in two_hosts.processes():
            os.kill(process, 9)
        job.wait()
