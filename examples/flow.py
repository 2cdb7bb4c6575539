"""Two layers of fluid slide past each other and roll up, by the lattice Boltzmann method.

Usage: flow.py [CELLS ALONG A SIDE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

# The nine velocities of the lattice, each with its weight.
LATTICE = [(x, y, (4 / 9, 1 / 9, 1 / 36)[x * x + y * y]) for x in (-1, 0, 1) for y in (-1, 0, 1)]
SPEED = 0.1


def equilibrium(density, u, v):
    rest = 1 - 1.5 * (u * u + v * v)
    populations = []
    for x, y, weight in LATTICE:
        along = x * u + y * v
        populations.append(weight * density * (rest + 3 * along + 4.5 * along * along))
    return populations


def moments(populations):
    density = u = v = 0
    for (x, y, _), f in zip(LATTICE, populations, strict=True):
        density, u, v = density + f, u + x * f, v + y * f
    return density, u / density, v / density


def simulate(n):
    x, y = np.meshgrid(np.arange(n) / n, np.arange(n) / n)
    u = SPEED * np.tanh(40 * (0.25 - np.abs(y - 0.5)))
    v = 0.05 * SPEED * np.sin(2 * np.pi * x)
    relaxation = 1 / (0.5 + 3 * 0.003)  # for a viscosity of 0.003
    populations = equilibrium(np.ones((n, n)), u, v)
    for _ in range(round(n / SPEED)):
        balanced = equilibrium(*moments(populations))
        for k, (dx, dy, _) in enumerate(LATTICE):
            collided = populations[k] + relaxation * (balanced[k] - populations[k])
            populations[k] = np.roll(collided, (dy, dx), axis=(0, 1))
    return moments(populations)


density, u, v = simulate(int(sys.argv[1]) if len(sys.argv) > 1 else 256)
print(f"mean density: {density.mean():.6f}")
print(f"kinetic energy: {0.5 * (density * (u * u + v * v)).mean():.6f}")

vorticity = np.gradient(v, axis=1) - np.gradient(u, axis=0)
plt.figure(figsize=(4, 3), layout="constrained")
plt.imshow(vorticity, cmap="RdBu", origin="lower", extent=(0, 1, 0, 1))
plt.title("Vorticity")
plt.savefig("flow.png")
