"""`sbatch` and `srun` for one machine. Run it with the command's name as its first argument.

A job runs at once, with the variables that Slurm would set. Its tasks are started by Open MPI.
Flags that these two do not know are refused, as Slurm would refuse misspelt ones.
"""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path


def sbatch(script, *arguments):
    parser = argparse.ArgumentParser("sbatch", allow_abbrev=False)
    for flag in ("--nodes", "--ntasks-per-node", "--cpus-per-task"):
        parser.add_argument(flag, type=int, default=1)
    for flag in ("--job-name", "--time", "--mem"):
        parser.add_argument(flag)
    directives = re.findall(r"^#SBATCH (.*)$", Path(script).read_text(), re.MULTILINE)
    job = parser.parse_args(shlex.split(" ".join(directives), comments=True))
    variables = {
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NODELIST": f"node[1-{job.nodes}]",
        "SLURM_JOB_CPUS_PER_NODE": f"{job.ntasks_per_node * job.cpus_per_task}(x{job.nodes})",
        "SLURM_NTASKS": str(job.nodes * job.ntasks_per_node),
        "SLURM_TASKS_PER_NODE": f"{job.ntasks_per_node}(x{job.nodes})",
    }
    os.execvpe("bash", ["bash", "-e", script, *arguments], os.environ | variables)


def srun(*words):
    parser = argparse.ArgumentParser("srun", allow_abbrev=False)
    parser.add_argument("--version", action="version", version="slurm 23.02.7")
    for flag in ("-n", "--ntasks-per-node", "--cpus-per-task", "--kill-on-bad-exit"):
        parser.add_argument(flag, type=int)
    for flag in ("--cpu-bind", "--export", "--nodelist"):
        parser.add_argument(flag)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    step = parser.parse_args(words)
    if step.n > int(os.environ["SLURM_NTASKS"]):
        sys.exit("srun: more tasks than the job has")
    # Open MPI would otherwise try to reach the job's nodes.
    local = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    os.execvpe("mpiexec", ["mpiexec", "-n", str(step.n), *step.command], local)


if __name__ == "__main__":
    {"sbatch": sbatch, "srun": srun}[sys.argv[1]](*sys.argv[2:])
