"""An ensemble Kalman filter tracks Lorenz's chaotic ring of weather, of which it sees half.

Usage: ensemble_filter.py [MEMBERS]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

SITES, NOISE = 40, 1.0


def tendency(x):
    return (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + 8


def forecast(x, steps, dt=0.025):
    for _ in range(steps):
        k1 = tendency(x)
        k2 = tendency(x + dt / 2 * k1)
        k3 = tendency(x + dt / 2 * k2)
        k4 = tendency(x + dt * k3)
        x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


def assimilate(ensemble, observed, rng):
    members = ensemble.shape[1]
    spread = ensemble - ensemble.mean(axis=1, keepdims=True)
    covariance = spread @ spread[::2].T / (members - 1)
    gain = covariance @ np.linalg.inv(covariance[::2] + NOISE**2 * np.eye(len(observed)))
    perturbed = observed[:, None] + NOISE * rng.standard_normal((len(observed), members))
    return ensemble + 0.02 * spread + gain @ (perturbed - ensemble[::2])


members = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
rng = np.random.default_rng(0)
truth = forecast(rng.standard_normal(SITES), 200)
ensemble = truth[:, None] + rng.standard_normal((SITES, 1)) + rng.standard_normal((SITES, members))
history = []
for _ in range(100):
    truth, ensemble = forecast(truth, 4), forecast(ensemble, 4)
    ensemble = assimilate(ensemble, truth[::2] + NOISE * rng.standard_normal(SITES // 2), rng)
    history.append((truth, ensemble.mean(axis=1)))

truths, estimates = np.array(history).swapaxes(0, 1)
print(f"error of the estimates: {np.sqrt(((estimates - truths)[50:] ** 2).mean()):.4f}")
print(f"error of the observations: {NOISE:.4f}")

plt.figure(figsize=(4, 3), layout="constrained")
plt.plot(truths[:, 1], label="truth")
plt.plot(estimates[:, 1], ".", label="estimate")
plt.xlabel("Cycle")
plt.title("A site that is never observed")
plt.legend()
plt.savefig("ensemble_filter.png")
