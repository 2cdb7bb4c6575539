"""The programs of `plain.py` as an MPI programmer writes them: by rows, which divide evenly."""

import sys
import time
from typing import Any

import numpy as np
from mpi4py import MPI

COMM = MPI.COMM_WORLD
ABOVE = COMM.rank - 1 if COMM.rank > 0 else MPI.PROC_NULL
BELOW = COMM.rank + 1 if COMM.rank + 1 < COMM.size else MPI.PROC_NULL


def _rows(n: int) -> slice:
    return slice(n * COMM.rank // COMM.size, n * (COMM.rank + 1) // COMM.size)


def _with_halo(n: int) -> tuple[slice, slice]:
    """This rank's rows with their neighbours, and its own among those."""
    own = _rows(n)
    first = max(own.start - 1, 0)
    return slice(first, own.stop + 1), slice(own.start - first, own.stop - first)


def _exchange(u: Any) -> None:
    COMM.Sendrecv(u[1], ABOVE, recvbuf=u[-1], source=BELOW)
    COMM.Sendrecv(u[-2], BELOW, recvbuf=u[0], source=ABOVE)


def _total(a: Any, b: Any) -> float:
    return float(COMM.allreduce(np.vdot(a, b)))


def stencil(n: int = 3000, steps: int = 200) -> float:
    (rows, own), wave = _with_halo(n), np.sin(np.arange(n) * 0.01)
    u = 2 + wave[rows, None] * wave[None, :]
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        _exchange(u)
    return _total(u[own], u[own])


def conjugate_gradients(n: int = 2000, steps: int = 200) -> float:
    (rows, own), wave = _with_halo(n), np.sin(np.arange(n) * 0.01)
    wave[[0, -1]] = 0
    r = wave[rows, None] * wave[None, :]
    x, p, q = np.zeros_like(r), r.copy(), np.zeros_like(r)
    norm = _total(r[own], r[own])
    for _ in range(steps):
        _exchange(p)
        q[1:-1, 1:-1] = 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]
        alpha = norm / _total(p[own], q[own])
        x += alpha * p
        r -= alpha * q
        before, norm = norm, _total(r[own], r[own])
        p = r + norm / before * p
    return _total(x[own], x[own])


def k_means(n: int = 500_000, axes: int = 16, k: int = 8, steps: int = 60) -> float:
    points = np.sin(np.arange(n)[_rows(n), None] * (0.37 + np.arange(axes) * 0.11))
    centres = COMM.bcast(points[:k].copy())
    for _ in range(steps):
        distances = (centres * centres).sum(axis=1) - 2 * (points @ centres.T)
        members = (distances.argmin(axis=1)[:, None] == np.arange(k)).astype(np.float64)
        centres = COMM.allreduce(members.T @ points) / COMM.allreduce(members.sum(axis=0))[:, None]
    return float((centres * centres).sum())


def _transposed(slab: Any) -> Any:
    rows = len(slab)
    blocks = np.ascontiguousarray(slab.reshape(rows, COMM.size, rows).transpose(1, 0, 2))
    COMM.Alltoall(MPI.IN_PLACE, blocks)
    return np.ascontiguousarray(blocks.reshape(-1, rows).T)


def spectral(n: int = 1024, steps: int = 60) -> float:
    x, rows = (np.arange(n) - n / 2) * (20 / n), _rows(n)
    k = np.fft.fftfreq(n, 1 / n) * (2 * np.pi / 20)
    psi = np.exp(-(x[rows, None] ** 2) - x**2) * (1 + 0j)
    drift = np.exp(-0.005j * (k[rows, None] ** 2 + k**2))
    for _ in range(steps):
        waves = np.fft.fft(_transposed(np.fft.fft(psi * np.exp(-0.01j * np.abs(psi) ** 2))))
        psi = np.fft.ifft(_transposed(np.fft.ifft(drift * waves)))
    return float(COMM.allreduce(np.abs(psi).sum()))


if __name__ == "__main__":
    COMM.Barrier()
    started = time.perf_counter()
    result = globals()[sys.argv[1]]()
    if COMM.rank == 0:
        print(time.perf_counter() - started, result)
