"""A magnet loses its order as it warms: the Ising model, flipped one spin at a time.

Usage: monte_carlo.py [SPINS ALONG A SIDE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np


def magnetisation(n, temperature, rng, sweeps=200):
    spins, total = np.ones((n, n), int), 0.0
    for sweep in range(sweeps):
        chance = rng.random((n, n))
        for i in range(n):
            for j in range(n):
                around = spins[i - 1, j] + spins[(i + 1) % n, j]
                around += spins[i, j - 1] + spins[i, (j + 1) % n]
                if chance[i, j] < np.exp(-2 * spins[i, j] * around / temperature):
                    spins[i, j] *= -1
        if sweep >= sweeps // 2:
            total += abs(spins.mean())
    return total / (sweeps // 2)


def onsager(temperature):
    """The exact result for an endless lattice."""
    return np.maximum(1 - np.sinh(2 / temperature) ** -4, 0) ** 0.125


n = int(sys.argv[1]) if len(sys.argv) > 1 else 48
rng = np.random.default_rng(0)
temperatures = np.linspace(1.6, 3, 8)
found = [magnetisation(n, temperature, rng) for temperature in temperatures]
print(f"magnetisation at T = 1.6: {found[0]:.4f}")
print(f"exact: {onsager(1.6):.4f}")

plt.figure(figsize=(4, 3), layout="constrained")
fine = np.linspace(1.6, 3, 500)
plt.plot(fine, onsager(fine), label="exact")
plt.plot(temperatures, found, "o", label=f"{n} by {n} spins")
plt.xlabel("Temperature")
plt.title("Magnetisation")
plt.legend()
plt.savefig("monte_carlo.png")
