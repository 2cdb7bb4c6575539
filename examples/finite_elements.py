"""Heat flows through a plate with a badly conducting core, by linear triangles and a sparse matrix.

Usage: finite_elements.py [NODES ALONG A SIDE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse


def mesh(n):
    x, y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n))
    corner = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([corner + np.array([0, 1, n]), corner + np.array([n + 1, n, 1])])
    return x.ravel(), y.ravel(), triangles


def stiffness(x, y, triangles):
    x, y = x[triangles], y[triangles]
    in_core = np.hypot(x.mean(axis=1) - 0.5, y.mean(axis=1) - 0.5) < 0.25
    b, c = np.roll(y, -1, 1) - np.roll(y, 1, 1), np.roll(x, 1, 1) - np.roll(x, -1, 1)
    scale = np.where(in_core, 0.1, 1) / (2 * (x * b).sum(axis=1))
    local = scale[:, None, None] * (b[:, :, None] * b[:, None] + c[:, :, None] * c[:, None])
    rows, columns = np.repeat(triangles, 3, axis=1), np.tile(triangles, 3)
    return scipy.sparse.csr_array((local.ravel(), (rows.ravel(), columns.ravel())))


def solve(matrix, u, is_free):
    """Conjugate gradients, scaled by the diagonal. Only the free nodes change."""
    scale = is_free / matrix.diagonal()
    residual = -(matrix @ u)
    direction = scale * residual
    error = residual @ direction
    while error > 1e-18:
        change = matrix @ direction
        length = error / (direction @ change)
        u = u + length * direction
        residual = residual - length * change
        before, error = error, residual @ (scale * residual)
        direction = scale * residual + error / before * direction
    return u


n = int(sys.argv[1]) if len(sys.argv) > 1 else 300
x, y, triangles = mesh(n)
matrix = stiffness(x, y, triangles)
temperature = solve(matrix, 1 - x, (x > 0) & (x < 1))
heat = matrix @ temperature
print(f"heat in: {heat[x == 0].sum():.4f}")
print(f"heat out: {-heat[x == 1].sum():.4f}")

plt.figure(figsize=(4, 3), layout="constrained")
plt.contourf(temperature.reshape(n, n), 20, cmap="inferno", extent=(0, 1, 0, 1))
plt.colorbar()
plt.title("Temperature")
plt.savefig("finite_elements.png")
