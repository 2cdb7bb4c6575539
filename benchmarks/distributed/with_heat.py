"""The programs of `plain.py` in Heat, split by rows. Stencils use its halos, as its manual does."""

import sys
import time
from typing import Any

import heat as ht
import numpy as np


def _outer(column: Any, row: Any) -> Any:
    return ht.array(column[:, None], split=0) * ht.array(row[None, :])


def _neighbours(u: Any) -> tuple[Any, Any]:
    """The sum of each inner element's neighbours, and the index of those elements on this rank."""
    u.get_halo(1)
    v = u.array_with_halos
    first, last = u.comm.rank == 0, u.comm.rank == u.comm.size - 1
    inner = slice(int(first), -1 if last else None), slice(1, -1)
    return v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:], inner


def stencil(n: int = 3000, steps: int = 200) -> float:
    wave = np.sin(np.arange(n) * 0.01)
    u = 2 + _outer(wave, wave)
    for _ in range(steps):
        around, inner = _neighbours(u)
        u.larray[inner] = 0.25 * around
    return float((u * u).sum())


def conjugate_gradients(n: int = 2000, steps: int = 200) -> float:
    wave = np.sin(np.arange(n) * 0.01)
    wave[[0, -1]] = 0
    r = _outer(wave, wave)
    x, p, q = ht.zeros_like(r), r.copy(), ht.zeros_like(r)
    norm = float((r * r).sum())
    for _ in range(steps):
        around, inner = _neighbours(p)
        q.larray[inner] = 4 * p.larray[inner] - around
        alpha = norm / float((p * q).sum())
        x += p * ht.array(alpha, ht.float64)
        r -= q * ht.array(alpha, ht.float64)
        before, norm = norm, float((r * r).sum())
        p = r + p * ht.array(norm / before, ht.float64)
    return float((x * x).sum())


def k_means(n: int = 500_000, axes: int = 16, k: int = 8, steps: int = 60) -> float:
    points = ht.sin(_outer(np.arange(float(n)), 0.37 + np.arange(axes) * 0.11))
    centres = ht.resplit(points[:k], None)
    for _ in range(steps):
        distances = (centres * centres).sum(axis=1) - 2 * (points @ centres.T)
        members = (distances.argmin(axis=1).expand_dims(1) == ht.arange(k)).astype(ht.float64)
        centres = ht.resplit(members.T @ points, None) / members.sum(axis=0).expand_dims(1)
    return float((centres * centres).sum())


def spectral(n: int = 1024, steps: int = 60) -> float:
    x, k = (np.arange(n) - n / 2) * (20 / n), np.fft.fftfreq(n, 1 / n) * (2 * np.pi / 20)
    psi = _outer(np.exp(-(x**2)) + 0j, np.exp(-(x**2)) + 0j)
    drift = _outer(np.exp(-0.005j * k**2), np.exp(-0.005j * k**2))
    for _ in range(steps):
        psi.larray *= (-0.01j * psi.larray.abs() ** 2).exp()
        psi = ht.fft.ifft2(drift * ht.fft.fft2(psi))
    return float(psi.comm.allreduce(float(psi.larray.abs().sum())))


if __name__ == "__main__":
    ht.MPI_WORLD.Barrier()
    started = time.perf_counter()
    result = globals()[sys.argv[1]]()
    if ht.MPI_WORLD.rank == 0:
        print(time.perf_counter() - started, result)
