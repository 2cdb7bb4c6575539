"""A wave passes through two slits and interferes with itself, by finite differences.

Usage: waves.py [CELLS ALONG A SIDE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np


def simulate(n):
    x, y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n))
    slits = np.abs(np.abs(y - 0.5) - 0.08) < 0.015
    is_open = ((np.abs(x - 0.2) > 0.01) | slits)[1:-1, 1:-1]
    courant = 0.5  # cells that the wave crosses in a step
    dt, wavelength = courant / (n - 1), 0.05

    old, u = np.zeros((n, n)), np.zeros((n, n))
    for step in range(round(1 / dt)):
        u[:, 0] = np.sin(2 * np.pi * step * dt / wavelength)
        inner = u[1:-1, 1:-1]
        curvature = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner
        old[1:-1, 1:-1] = (2 * inner - old[1:-1, 1:-1] + courant**2 * curvature) * is_open
        old, u = u, old
    return u


n = int(sys.argv[1]) if len(sys.argv) > 1 else 800
u = simulate(n)
np.save("waves.npy", u)
print(f"mean square behind the slits: {(u[:, n // 4 :] ** 2).mean():.6f}")
print(f"asymmetry: {np.abs(u - u[::-1]).max():.6f}")

plt.figure(figsize=(4, 3), layout="constrained")
plt.imshow(u, cmap="RdBu", vmin=-0.5, vmax=0.5, extent=(0, 1, 0, 1))
plt.title("Displacement")
plt.savefig("waves.png")
