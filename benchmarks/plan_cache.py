"""Times a plan in the process that makes it, and in a later one that finds it on disk."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import partita
from programs import Array
from timing import print_heading, print_row, seconds_of, shown


def heat(u: Array) -> Array:
    u = u.copy()
    for _ in range(20):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def cholesky(a: Array) -> Array:
    return np.linalg.cholesky(a)


#: A function of one matrix, its order, and the ranks and the cores of each.
CASES: dict[str, tuple[Callable[[Array], Any], int, int, int]] = {
    "20 heat steps": (heat, 20_000, 8, 16),
    "Cholesky": (cholesky, 30_000, 8, 16),
}


def plan(name: str) -> float:
    function, order, ranks, cores = CASES[name]
    cluster = partita.Cluster.simulated(ranks, cores)
    return seconds_of(
        partial(partita.compile, function, partita.spec((order, order)), cluster=cluster)
    )


def main() -> None:
    print_heading(["plan", "ranks × cores", "first process", "second process", "ratio"])  # noqa: RUF001
    for name, (_, order, ranks, cores) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            env = {**os.environ, "PARTITA_CACHE_DIR": folder, "PARTITA_CACHE_SIZE": "1 GiB"}
            command = [sys.executable, __file__, "--one", name]
            first, second = (float(subprocess.check_output(command, env=env)) for _ in range(2))
        cells = [shown(first), shown(second), f"{second / first:.3f}"]
        print_row([f"{name}, {order:,}²", f"{ranks} × {cores}", *cells])  # noqa: RUF001


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(plan(sys.argv[2]))
    else:
        main()
