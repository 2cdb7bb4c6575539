"""A transfer beside independent compute, over a 1 Gbit/s link between two network namespaces.

It needs root, iproute2 and MPI. The peer is the same program with mpi4py's Isend and Irecv.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import partita
from timing import check_equal, print_heading, print_row, seconds_of, shown

#: The most that both together may take, as a multiple of the longer one.
TARGET = 1.3
ORDER = 400


def compute(a: Any, products: int) -> Any:
    result = a
    for _ in range(products):
        result = np.tanh(result @ a)
    return result


def measure(megabytes: float, milliseconds: float, repeats: int) -> None:
    """Runs on both ranks. Rank 0 sends and computes, and prints the times."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    x = np.arange(megabytes * 1e6 // 8)
    a = np.random.default_rng(0).random((ORDER, ORDER)) / ORDER * 4

    @partita.spmd
    def ours(x: Any, a: Any, products: int, transfers: bool) -> Any:
        if comm.rank == 1:
            return partita.recv(x.shape, x.dtype, 0) if transfers else None
        if transfers:
            partita.send(x, 1)
        return compute(a, products)

    def theirs(x: Any, a: Any, products: int, transfers: bool) -> None:
        start = comm.Irecv if comm.rank == 1 else comm.Isend
        request = start(x, 1 - comm.rank) if transfers else MPI.REQUEST_NULL
        if comm.rank == 0:
            compute(a, products)
        request.Wait()

    def best(function: Callable[..., Any], products: int, transfers: bool) -> float:
        fastest = math.inf
        for _ in range(repeats + 1):
            comm.Barrier()
            seconds = seconds_of(lambda: function(x, a, products, transfers))
            fastest = min(fastest, comm.allreduce(seconds, MPI.MAX))
        return fastest

    check_equal("overlap", ours(x, a, 3, True), x if comm.rank == 1 else compute(a, 3))
    rows = {}
    for name, function in (("Partita", ours), ("mpi4py", theirs)):
        products = max(1, round(milliseconds / 1e3 / (best(function, 10, False) / 10)))
        cases = (0, True), (products, False), (products, True)
        rows[name] = [best(function, *case) for case in cases]
    if comm.rank == 0:
        print(json.dumps(rows), flush=True)


def times_from(command: list[str]) -> dict[str, list[float]]:
    """The times that the job prints."""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    limited = ["timeout", "-k", "5", "120", *command]
    job = subprocess.run(limited, env=environment, text=True, stdout=subprocess.PIPE, check=False)
    if job.returncode != 0:
        sys.exit(f"the job ended with status {job.returncode}")
    return dict(json.loads(next(line for line in job.stdout.splitlines() if line.startswith("{"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=16)
    parser.add_argument("--milliseconds", type=float, default=200, help="of compute")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return measure(options.megabytes, options.milliseconds, options.repeats)

    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from netns import Unavailable, two_hosts

    families = [name for name in ("openmpi", "mpich") if shutil.which(f"mpiexec.{name}")]
    if not families:
        sys.exit("neither mpiexec.openmpi nor mpiexec.mpich is installed")
    script = [sys.executable, __file__, "--as-rank", *sys.argv[1:]]
    print_heading(["MPI", "Program", "Transfer", "Compute", "Both", f"Both / longer ({TARGET})"])
    try:
        with two_hosts("1gbit") as hosts:
            for family in families:
                before = hosts.bytes_sent()[0]
                rows = times_from([*hosts.launcher(family, 2), *script])
                if hosts.bytes_sent()[0] - before < 4 * options.repeats * options.megabytes * 1e6:
                    sys.exit(f"{family} did not use the shaped link")
                for name, times in rows.items():
                    ratio = times[2] / max(times[:2])
                    print_row([family, name, *map(shown, times), f"{ratio:.2f}"])
    except Unavailable as reason:
        sys.exit(str(reason))


if __name__ == "__main__":
    main()
