"""Whole scripts on two ranks of one core: `partita run` beside mpi4py and Heat.

Each time is from a program's first line to its result, so planning counts, and start-up does not.
Heat is large. `--heat FOLDER` names a virtual environment that has it.
"""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
from pathlib import Path

from timing import print_heading, print_row

FOLDER = Path(__file__).parent / "distributed"
PROGRAMS = ("stencil", "conjugate_gradients", "k_means", "spectral")
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def measure(command: list[str | Path], program: str) -> tuple[float, float]:
    done = subprocess.run(
        [*command, program],
        env=os.environ | ONE_THREAD,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed on {program}:\n{done.stderr[-2000:]}")
    seconds, result = done.stdout.splitlines()[-1].split()
    return float(seconds), float(result)


def contestants(launcher: str, heat: Path | None) -> dict[str, list[str | Path]]:
    plain, ranks = FOLDER / "plain.py", [launcher, "-n", "2"]
    run: list[str | Path] = [sys.executable, "-m", "partita", "run", plain]
    commands: dict[str, list[str | Path]] = {
        "NumPy, 1 core": [sys.executable, plain],
        "Partita, 2 threads": run,
        "Partita, 2 ranks": [*ranks, *run],
        "mpi4py": [*ranks, sys.executable, FOLDER / "with_mpi4py.py"],
    }
    if heat is not None:
        commands["Heat"] = [*ranks, heat / "bin/python", FOLDER / "with_heat.py"]
    return commands


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=PROGRAMS)
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--heat", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    version = subprocess.check_output([options.launcher, "--version"], text=True)
    os.environ["MPI4PY_MPIABI"] = "openmpi" if "Open" in version else "mpich"
    commands = contestants(options.launcher, options.heat)
    print_heading(["Program", *commands])
    for program in options.programs:
        rounds = [
            [measure(it, program) for it in commands.values()] for _ in range(options.repeats)
        ]
        for name, (_, result) in zip(commands, rounds[0], strict=True):
            assert math.isclose(result, rounds[0][0][1], rel_tol=1e-6), (name, program, result)
        print_row([program, *(f"{min(times)[0]:.2f} s" for times in zip(*rounds, strict=True))])


if __name__ == "__main__":
    main()
