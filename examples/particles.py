"""Two discs of stars pass each other and draw out tails. Every star pulls on every other.

Usage: particles.py [STARS]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

SOFTENING = 0.1


def galaxy(stars, place, drift, rng):
    """A heavy centre, and light stars on circular orbits around it."""
    radius, angle = rng.uniform(0.2, 1, stars), rng.uniform(0, 2 * np.pi, stars)
    mass = np.full(stars, 0.05 / stars)
    radius[0], mass[0] = 0, 1
    speed = radius / (radius**2 + SOFTENING**2) ** 0.75
    position = radius * np.array([np.cos(angle), np.sin(angle)]) + np.c_[place]
    velocity = speed * np.array([-np.sin(angle), np.cos(angle)]) + np.c_[drift]
    return mass, position, velocity


def pairs(position):
    dx, dy = position[0] - position[0][:, None], position[1] - position[1][:, None]
    return dx, dy, 1 / np.sqrt(dx * dx + dy * dy + SOFTENING**2)


def acceleration(mass, position):
    dx, dy, inverse = pairs(position)
    pull = mass * inverse * inverse * inverse
    return np.stack([(pull * dx).sum(axis=1), (pull * dy).sum(axis=1)])


def energy(mass, position, velocity):
    potential = mass @ pairs(position)[2] @ mass - mass @ mass / SOFTENING
    return 0.5 * (mass * velocity**2).sum() - 0.5 * potential


stars = (int(sys.argv[1]) if len(sys.argv) > 1 else 1200) // 2
rng = np.random.default_rng(0)
discs = galaxy(stars, [-2, -1.1], [0.55, 0], rng), galaxy(stars, [2, 1.1], [-0.55, 0], rng)
mass, position, velocity = (np.hstack(both) for both in zip(*discs, strict=True))

before, dt = energy(mass, position, velocity), 0.02
for _ in range(300):
    position += 0.5 * dt * velocity
    velocity += dt * acceleration(mass, position)
    position += 0.5 * dt * velocity
print(f"energy over that at the start: {energy(mass, position, velocity) / before:.4f}")

plt.figure(figsize=(4, 3), layout="constrained")
plt.plot(*position[:, :stars], ".", *position[:, stars:], ".", markersize=2)
plt.axis("equal")
plt.title("After the encounter")
plt.savefig("particles.png")
