"""Times calls that mostly move data, beside NumPy with MPI's own collectives.

With no launcher it runs on 2 ranks of each MPI family. The last column has single messages in
place of each collective, as plans do, so it shows what MPI's own would gain.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import partita
from one_sided import launch_under_each_mpi
from timing import check_equal, print_heading, print_row, seconds_of, shown


def races(side: int) -> dict[str, list[Callable[[], object]]]:
    """On a square that is spread in rows."""
    from mpi4py import MPI

    comm, whole = MPI.COMM_WORLD, np.arange(side * side, dtype=float).reshape(side, side)
    ranks, rank, rows = comm.size, comm.rank, side // comm.size
    own, handle = whole[rank * rows :][:rows].copy(), partita.put(whole)
    packed, arrived = np.empty((2, ranks, rows, rows))
    gathered, turned, totals = np.empty((ranks, rows, side)), np.empty_like(own), whole[:ranks] * 0

    def swap(given, taken):
        others = [(rank + distance) % ranks for distance in range(1, ranks)]
        requests = [comm.Irecv(taken[it], it) for it in others]
        MPI.Request.Waitall(requests + [comm.Isend(given[it], it) for it in others])

    def gather(by_mpi):
        band = np.add(own, 1, out=gathered[rank])
        comm.Allgather(MPI.IN_PLACE, gathered) if by_mpi else swap([band] * ranks, gathered)
        return gathered.reshape(side, side)

    def turn(by_mpi):
        packed[...] = own.reshape(rows, ranks, rows).swapaxes(0, 1)
        if by_mpi:
            comm.Alltoall(packed, arrived)
        else:
            arrived[rank] = packed[rank]
            swap(packed, arrived)
        turned.reshape(rows, ranks, rows)[...] = arrived.transpose(2, 0, 1)
        return turned

    def add(by_mpi):
        total = own.sum(axis=0, out=totals[rank])
        comm.Allreduce(MPI.IN_PLACE, total) if by_mpi else swap([total] * ranks, totals)
        return total if by_mpi else totals.sum(axis=0)

    cases = {
        "Allgather": (lambda a: a + 1, "all", gather),
        "Alltoall": (lambda a: a.T.copy(), "resident", turn),
        "Allreduce": (lambda a: a.sum(axis=0), "all", add),
    }
    found = {}
    for name, (function, outputs, peer) in cases.items():
        call = partial(partita.compile(function, handle, outputs=outputs), handle)
        ours = np.asarray(call())[rank * rows :][:rows] if outputs == "resident" else call()
        for by_mpi in (True, False):
            check_equal(name, ours, peer(by_mpi))
        found[name] = [call, partial(peer, True), partial(peer, False)]
    return found


def measure(sides: list[int], repeats: int) -> None:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    if comm.rank == 0:
        print_heading(["Collective", "Array", "Partita", "With MPI's own", "With single messages"])
    for side in (it // comm.size * comm.size for it in sides):
        for name, race in races(side).items():
            best = [math.inf] * 3
            for at in [0, 1, 2] * repeats:
                comm.Barrier()
                best[at] = min(best[at], comm.allreduce(seconds_of(race[at], 3), MPI.MAX))
            if comm.rank == 0:
                print_row([f"`{name}`", f"{8 * side**2 / 2**20:.0f} MiB", *map(shown, best)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[512, 1400, 4000])
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if partita.world().size > 1:
        measure(options.sides, options.repeats)
    else:
        launch_under_each_mpi()


if __name__ == "__main__":
    main()
