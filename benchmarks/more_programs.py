"""Further programs of other kinds, so that tuning does not fit the ten workloads alone."""

from __future__ import annotations

import numpy as np
from programs import Array, Workload


def conjugate_gradient(a: Array, b: Array) -> Array:
    """Twenty-five steps on a dense system."""
    x, r, p = np.zeros(b.shape), b, b
    norm = r @ r
    for _ in range(25):
        ap = a @ p
        alpha = norm / (p @ ap)
        x = x + alpha * p
        r = r - alpha * ap
        norm, previous = r @ r, norm
        p = r + (norm / previous) * p
    return x


def softmax_loss(logits: Array, target: Array) -> tuple[Array, Array]:
    """Cross-entropy of each row, and its gradient."""
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    weights = np.exp(shifted)
    total = np.sum(weights, axis=1, keepdims=True)
    return np.sum(target * (np.log(total) - shifted), axis=1), weights / total - target


def attention(q: Array, k: Array, v: Array) -> Array:
    """One head of scaled dot-product attention."""
    scores = q @ k.T / 8.0
    weights = np.exp(scores - np.max(scores, axis=1, keepdims=True))
    return (weights / np.sum(weights, axis=1, keepdims=True)) @ v


def gray_scott(u: Array, v: Array) -> tuple[Array, Array]:
    """Twenty steps of reaction and diffusion on a torus."""

    def laplacian(z: Array) -> Array:
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    for _ in range(20):
        reaction = u * v * v
        u, v = (
            u + 0.16 * laplacian(u) - reaction + 0.035 * (1.0 - u),
            v + 0.08 * laplacian(v) + reaction - 0.1 * v,
        )
    return u, v


def kernel_density(points: Array, samples: Array) -> Array:
    """Gaussian density estimate in the plane."""
    distance2 = np.sum((points[:, None, :] - samples[None, :, :]) ** 2, axis=2)
    return np.mean(np.exp(-2.0 * distance2), axis=1)


def factor_updates(x: Array, w: Array, h: Array) -> tuple[Array, Array]:
    """Five multiplicative updates of a non-negative factorisation, by divergence."""
    for _ in range(5):
        h = h * (w.T @ (x / (w @ h))) / np.sum(w, axis=0)[:, None]
        w = w * ((x / (w @ h)) @ h.T) / np.sum(h, axis=1)
    return w, h


def _dense_system(rng: np.random.Generator, n: int) -> tuple[Array, ...]:
    noise = rng.standard_normal((n, n)) / np.sqrt(n)
    return np.eye(n) + 0.3 * (noise + noise.T), rng.standard_normal(n)


MORE_WORKLOADS = {
    "conjugate_gradient": Workload(conjugate_gradient, _dense_system, 4000),
    "softmax_loss": Workload(softmax_loss, lambda g, n: tuple(g.random((2, n, 500))), 20_000),
    "attention": Workload(attention, lambda g, n: tuple(g.standard_normal((3, n, 64))), 5000),
    "gray_scott": Workload(gray_scott, lambda g, n: tuple(0.5 * g.random((2, n, n))), 1500),
    "kernel_density": Workload(
        kernel_density, lambda g, n: tuple(g.standard_normal((2, n, 2))), 5000
    ),
    "factor_updates": Workload(
        factor_updates,
        lambda g, n: (g.random((n, 1000)), g.random((n, 16)), g.random((16, 1000))),
        10_000,
    ),
}
