"""Times a call with next to no work beside mpi4py's `Allreduce`, on 2 ranks of each MPI family."""

from __future__ import annotations

import argparse
import math

import numpy as np
import partita
from one_sided import launch_under_each_mpi
from timing import check_equal, print_heading, print_row, seconds_of, shown

CALLS = 100


def tiny(x):
    return 2 * x + 1


def measure(repeats: int) -> None:
    from mpi4py import MPI

    comm, x, total = MPI.COMM_WORLD, np.ones(8), np.empty(8)
    shared, alone = partita.jit(tiny), partita.compile(tiny, x, cluster=partita.Cluster.local(1))
    resident, handle = partita.jit(tiny, outputs="resident"), partita.put(x)
    check_equal("tiny", shared(x), tiny(x))
    barrier = partita.world().barrier
    calls = {
        "`Allreduce`": lambda: comm.Allreduce(x, total),
        "A barrier": barrier,
        "A plan on one rank": lambda: alone(x),
        "A call on all ranks": lambda: shared(x),
        "The same on a resident array": lambda: resident(handle),
    }
    best = dict.fromkeys(calls, math.inf)
    for _ in range(repeats):
        for name, call in calls.items():
            barrier()
            best[name] = min(best[name], comm.allreduce(seconds_of(call, CALLS), MPI.MAX))
    if comm.rank == 0:
        print_heading(["Case", "Time", "Over `Allreduce`"])
        for name, seconds in best.items():
            print_row([name, shown(seconds), f"{seconds / best['`Allreduce`']:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    if partita.world().size > 1:
        measure(options.repeats)
    else:
        launch_under_each_mpi()


if __name__ == "__main__":
    main()
