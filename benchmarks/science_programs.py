"""Programs that lean on indexing, sorting, FFTs, complex numbers and small matrices."""

from __future__ import annotations

import numpy as np
from programs import Array, Workload


def particle_in_cell(x: Array, v: Array) -> tuple[Array, Array]:
    """Three steps of an electrostatic plasma on a ring of 1,024 cells."""
    cells = 1024
    k = 2 * np.pi * np.fft.rfftfreq(cells)
    for _ in range(3):
        left = np.floor(x).astype(np.int64) % cells
        right, share = (left + 1) % cells, x - np.floor(x)
        charge = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        field = np.fft.irfft(-1j * k * np.fft.rfft(charge / x.size) / (k * k + 1e-2))
        v = v + 0.1 * (field[left] * (1 - share) + field[right] * share)
        x = x + 0.1 * v
    return x, v


def vorticity(w: Array) -> Array:
    """Three pseudo-spectral steps of a flow in the plane."""
    kx, ky = np.fft.fftfreq(w.shape[0])[:, None], np.fft.rfftfreq(w.shape[1])[None, :]
    k2 = kx * kx + ky * ky
    spectrum = np.fft.rfft2(w)
    for _ in range(3):
        stream = spectrum / (k2 + 1e-3)
        u, v = np.fft.irfft2(1j * ky * stream), np.fft.irfft2(-1j * kx * stream)
        wx, wy = np.fft.irfft2(1j * kx * spectrum), np.fft.irfft2(1j * ky * spectrum)
        spectrum = (spectrum - 0.01 * np.fft.rfft2(u * wx + v * wy)) * np.exp(-0.1 * k2)
    return np.fft.irfft2(spectrum)


def split_step(psi: Array) -> Array:
    """Five steps of the nonlinear Schrödinger equation, on each row."""
    kinetic = np.exp(-0.5j * np.fft.fftfreq(psi.shape[1]) ** 2)
    for _ in range(5):
        psi = psi * np.exp(0.1j * np.abs(psi) ** 2)
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
    return psi


def wave_3d(u: Array, before: Array) -> Array:
    """Ten leapfrog steps of the wave equation in a box."""
    for _ in range(10):
        inner = u[1:-1, 1:-1, 1:-1]
        around = (
            (u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2])
        )
        after = np.zeros_like(u)
        after[1:-1, 1:-1, 1:-1] = 2 * inner - before[1:-1, 1:-1, 1:-1] + 0.1 * (around - 6 * inner)
        before, u = u, after
    return u


def many_trackers(state: Array, covariance: Array, seen: Array) -> tuple[Array, Array]:
    """One update of many Kalman filters with six states each."""
    gain = np.linalg.solve(covariance + np.eye(6), covariance).transpose(0, 2, 1)
    return state + np.einsum("nij,nj->ni", gain, seen - state), covariance - gain @ covariance


def rigid_fit(points: Array, target: Array, rotation: Array) -> tuple[Array, Array, Array]:
    """Rotates a cloud of points, and finds its torque and its covariance with a target."""
    moved = (points - points.mean(axis=0)) @ rotation.T
    return moved, np.cross(moved, target - moved).sum(axis=0), moved.T @ target


def orbital_transform(integrals: Array, c: Array) -> Array:
    """A change of basis of a four-index tensor, and a contraction of the result with itself."""
    new = np.einsum("pqrs,pi,qj,rk,sl->ijkl", integrals, c, c, c, c, optimize=True)
    return np.einsum("ijab,kjba->ik", new, new, optimize=True)


def random_walks(steps: Array) -> tuple[Array, Array, Array]:
    """Drawdowns of walks, the histogram of all their positions, and bands of quantiles."""
    paths = np.cumsum(steps, axis=1)
    drawdown = np.max(np.maximum.accumulate(paths, axis=1) - paths, axis=1)
    counts = np.histogram(paths, bins=200, range=(-60.0, 60.0))[0]
    return drawdown, counts, np.quantile(paths[:, ::10], [0.05, 0.5, 0.95], axis=0)


def rank_correlation(x: Array, y: Array) -> Array:
    """Spearman's coefficient."""
    ranks = [np.argsort(np.argsort(values)) - (x.size - 1) / 2 for values in (x, y)]
    return (ranks[0] @ ranks[1]) / (ranks[0] @ ranks[0])


def network_step(x: Array, y: Array, w1: Array, w2: Array) -> tuple[Array, Array]:
    """One gradient step of a two-layer network, in single precision."""
    hidden = np.tanh(x @ w1)
    error = (hidden @ w2 - y) / x.shape[0]
    back = (error @ w2.T) * (1 - hidden * hidden)
    return w1 - 0.1 * (x.T @ back), w2 - 0.1 * (hidden.T @ error)


def julia_set(z: Array) -> Array:
    """How many of twenty iterations each point stays near the origin."""
    count = np.zeros(z.shape, dtype=np.int64)
    for _ in range(20):
        inside = np.abs(z) < 2
        z = np.where(inside, z * z + (-0.8 + 0.156j), z)
        count += inside
    return count


def page_rank(sources: Array, targets: Array) -> Array:
    """Five power iterations on a graph with ten edges for each node."""
    nodes = sources.size // 10
    degree = np.maximum(np.bincount(sources, minlength=nodes), 1)
    rank = np.full(nodes, 1 / nodes)
    for _ in range(5):
        rank = 0.15 / nodes + 0.85 * np.bincount(targets, (rank / degree)[sources], nodes)
    return rank


def game_of_life(alive: Array) -> Array:
    """Ten generations on a torus."""
    for _ in range(10):
        cells = alive.astype(np.uint8)
        rows = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
        around = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - cells
        alive = (around == 3) | (alive & (around == 2))
    return alive


def table_lookup(x: Array, grid: Array, values: Array) -> Array:
    """Linear interpolation in a table."""
    return np.interp(x, grid, values)


def _complex(rng: np.random.Generator, *shape: int) -> Array:
    return rng.uniform(-1, 1, shape) + 1j * rng.uniform(-1, 1, shape)


def _tracker_inputs(rng: np.random.Generator, n: int) -> tuple[Array, ...]:
    root = rng.standard_normal((n, 6, 6))
    return rng.standard_normal((n, 6)), root @ root.mT, rng.standard_normal((n, 6))


def _network_inputs(rng: np.random.Generator, n: int) -> tuple[Array, ...]:
    shapes = [(n, 256), (n, 10), (256, 512), (512, 10)]
    return tuple(0.1 * rng.standard_normal(shape, dtype=np.float32) for shape in shapes)


SCIENCE_WORKLOADS = {
    "particle_in_cell": Workload(
        particle_in_cell, lambda g, n: (g.uniform(0, 1024, n), g.standard_normal(n)), 1_000_000
    ),
    "vorticity": Workload(vorticity, lambda g, n: (g.standard_normal((n, n)),), 768),
    "split_step": Workload(split_step, lambda g, n: (_complex(g, n, 1024),), 500),
    "wave_3d": Workload(wave_3d, lambda g, n: tuple(g.random((2, n, n, n))), 128),
    "many_trackers": Workload(many_trackers, _tracker_inputs, 50_000),
    "rigid_fit": Workload(
        rigid_fit, lambda g, n: (*g.random((2, n, 3)), g.random((3, 3))), 1_000_000
    ),
    "orbital_transform": Workload(
        orbital_transform, lambda g, n: (g.random((n, n, n, n)), g.standard_normal((n, n))), 48
    ),
    "random_walks": Workload(random_walks, lambda g, n: (g.standard_normal((n, 500)),), 10_000),
    "rank_correlation": Workload(rank_correlation, lambda g, n: tuple(g.random((2, n))), 500_000),
    "network_step": Workload(network_step, _network_inputs, 10_000),
    "julia_set": Workload(julia_set, lambda g, n: (_complex(g, n, 1000),), 500),
    "page_rank": Workload(page_rank, lambda g, n: tuple(g.integers(0, n // 10, (2, n))), 2_000_000),
    "game_of_life": Workload(game_of_life, lambda g, n: (g.random((n, n)) < 0.3,), 3000),
    "table_lookup": Workload(
        table_lookup, lambda g, n: (g.random(n), np.sort(g.random(1000)), g.random(1000)), 1_000_000
    ),
}
