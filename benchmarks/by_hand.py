"""Heat and logistic as an MPI programmer writes them with mpi4py: by rows, the result on rank 0."""

from __future__ import annotations

import numpy as np
from mpi4py import MPI
from programs import Array

COMM = MPI.COMM_WORLD


def _rows(count: int, rank: int) -> slice:
    return slice(count * rank // COMM.size, count * (rank + 1) // COMM.size)


def heat(u: Array) -> Array:
    rank, mine = COMM.rank, _rows(len(u), COMM.rank)
    above = rank - 1 if rank > 0 else MPI.PROC_NULL
    below = rank + 1 if rank + 1 < COMM.size else MPI.PROC_NULL
    first = max(mine.start - 1, 0)
    part = u[first : mine.stop + 1].copy()
    for _ in range(50):
        part[1:-1, 1:-1] = 0.25 * (
            part[:-2, 1:-1] + part[2:, 1:-1] + part[1:-1, :-2] + part[1:-1, 2:]
        )
        COMM.Sendrecv(part[1], above, recvbuf=part[-1], source=below)
        COMM.Sendrecv(part[-2], below, recvbuf=part[0], source=above)
    result = np.empty_like(u) if rank == 0 else None
    counts = [u[_rows(len(u), other)].size for other in range(COMM.size)]
    COMM.Gatherv(part[mine.start - first : mine.stop - first], (result, counts))
    return result


def logistic(x: Array, y: Array) -> Array:
    count, mine = len(x), _rows(len(x), COMM.rank)
    x, y, w = x[mine], y[mine], np.zeros(x.shape[1])
    for _ in range(20):
        gradient = x.T @ (1.0 / (1.0 + np.exp(-(x @ w))) - y)
        COMM.Allreduce(MPI.IN_PLACE, gradient)
        w = w - 0.5 * gradient / count
    return w


BY_HAND = {"heat": heat, "logistic": logistic}
