"""Four programs in plain NumPy. `python plain.py NAME` prints one's seconds and its result."""

import sys
import time

import numpy as np


def stencil(n: int = 3000, steps: int = 200) -> float:
    wave = np.sin(np.arange(n) * 0.01)
    u = 2 + wave[:, None] * wave[None, :]
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return float((u * u).sum())


def conjugate_gradients(n: int = 2000, steps: int = 200) -> float:
    wave = np.sin(np.arange(n) * 0.01)
    r = np.zeros((n, n))
    r[1:-1, 1:-1] = (wave[:, None] * wave[None, :])[1:-1, 1:-1]
    x, p, q = np.zeros((n, n)), r.copy(), np.zeros((n, n))
    norm = float((r * r).sum())
    for _ in range(steps):
        q[1:-1, 1:-1] = 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]
        alpha = norm / float((p * q).sum())
        x += alpha * p
        r -= alpha * q
        before, norm = norm, float((r * r).sum())
        p = r + norm / before * p
    return float((x * x).sum())


def k_means(n: int = 500_000, axes: int = 16, k: int = 8, steps: int = 60) -> float:
    points = np.sin(np.arange(n)[:, None] * (0.37 + np.arange(axes) * 0.11)[None, :])
    centres = points[:k].copy()
    for _ in range(steps):
        distances = (centres * centres).sum(axis=1)[None, :] - 2 * (points @ centres.T)
        members = (distances.argmin(axis=1)[:, None] == np.arange(k)[None, :]).astype(np.float64)
        centres = (members.T @ points) / members.sum(axis=0)[:, None]
    return float((centres * centres).sum())


def spectral(n: int = 1024, steps: int = 60) -> float:
    """The nonlinear Schrödinger equation, by split steps."""
    x = (np.arange(n) - n / 2) * (20 / n)
    k = ((np.arange(n) + n // 2) % n - n // 2) * (2 * np.pi / 20)
    psi = np.exp(-(x[:, None] ** 2) - x[None, :] ** 2) * (1 + 0j)
    drift = np.exp(-0.005j * (k[:, None] ** 2 + k[None, :] ** 2))
    for _ in range(steps):
        psi = np.fft.ifft2(drift * np.fft.fft2(psi * np.exp(-0.01j * np.abs(psi) ** 2)))
    return float(np.abs(psi).sum())


if __name__ == "__main__":
    started = time.perf_counter()
    result = globals()[sys.argv[1]]()
    print(time.perf_counter() - started, result)
