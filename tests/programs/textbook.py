"""Textbook algorithms, written in the imperative style of a first course. None knows of Partita."""

import numpy as np


def cavity_flow(u, v, p, dt, nu, steps):
    """A lid-driven cavity: Navier-Stokes with a pressure Poisson equation."""
    h = 2 / (len(u) - 1)
    inner = slice(1, -1), slice(1, -1)

    def d_dx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)

    def d_dy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

    def neighbours(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    source = np.zeros(u.shape)
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        source[inner] = (d_dx(u) + d_dy(v)) / dt - d_dx(u) ** 2 - d_dy(v) ** 2
        source[inner] -= 2 * d_dy(u) * d_dx(v)
        for _ in range(3):
            p[inner] = (neighbours(p) - h**2 * source[inner]) / 4
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0, :], p[-1, :] = p[1, :], 0
        for new, old, push in ((u, un, d_dx(p)), (v, vn, d_dy(p))):
            carried = un[inner] * d_dx(old) + vn[inner] * d_dy(old)
            new[inner] += dt * (nu * (neighbours(old) - 4 * old[inner]) / h**2 - carried - push)
            new[0, :] = new[-1, :] = new[:, 0] = new[:, -1] = 0
        u[-1, :] = 1


def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def floyd_warshall(distance):
    np.fill_diagonal(distance, 0)
    for k in range(len(distance)):
        np.minimum(distance, np.add.outer(distance[:, k], distance[k, :]), out=distance)
    return distance


def n_body(position, velocity, mass, dt):
    """Leapfrog steps in a box whose walls reflect."""

    def acceleration():
        apart = position[None, :, :] - position[:, None, :]
        weight = (apart**2).sum(axis=-1)
        weight[weight > 0] = weight[weight > 0] ** -1.5
        return np.einsum("ijk,ij,j->ik", apart, weight, mass)

    for _ in range(2):
        velocity += acceleration() * dt / 2
        position += velocity * dt
        velocity[np.abs(position) > 1] *= -1
        velocity += acceleration() * dt / 2
    return 0.5 * np.sum(mass[:, None] * velocity**2)


def convolution(images, weights):
    """A layer of a neural network, one output pixel at a time."""
    side = weights.shape[0]
    rows, columns = images.shape[1] - side + 1, images.shape[2] - side + 1
    out = np.empty((len(images), rows, columns, weights.shape[3]), dtype=images.dtype)
    for i in range(rows):
        for j in range(columns):
            patch = images[:, i : i + side, j : j + side, :, np.newaxis]
            out[:, i, j, :] = np.sum(patch * weights[np.newaxis], axis=(1, 2, 3))
    return np.maximum(out, 0)


def mandelbrot(left, right, width, height, rounds):
    c = np.linspace(left, right, width) + 1j * np.linspace(-1.2, 1.2, height)[:, None]
    z, counts = np.zeros(c.shape, dtype=complex), np.zeros(c.shape, dtype=int)
    for n in range(rounds):
        bounded = np.abs(z) < 2
        counts[bounded] = n
        z[bounded] = z[bounded] ** 2 + c[bounded]
    return z, counts


def fft_by_hand(x):
    """Radix 2, in place after the bit reversal."""
    bits = len(x).bit_length() - 1
    order = [int(f"{i:0{bits}b}"[::-1], 2) for i in range(len(x))]
    y = x[order].astype(complex)
    for half in (2**stage for stage in range(bits)):
        pairs = y.reshape(-1, 2, half)
        twisted = pairs[:, 1] * np.exp(-1j * np.pi * np.arange(half) / half)
        pairs[:, 1] = pairs[:, 0] - twisted
        pairs[:, 0] += twisted
    return y


def gaussian_elimination(a, b):
    """With partial pivoting, so the rows to swap depend on the data."""
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        b[k], b[pivot] = b[pivot], b[k]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    x = np.zeros(n)
    for k in reversed(range(n)):
        x[k] = (b[k] - a[k, k + 1 :] @ x[k + 1 :]) / a[k, k]
    return x


def tridiagonal_solve(lower, diagonal, upper, right):
    """The Thomas algorithm, one element at a time."""
    c, d = upper.copy(), right.copy()
    c[0] /= diagonal[0]
    d[0] /= diagonal[0]
    for i in range(1, len(d)):
        scale = diagonal[i] - lower[i] * c[i - 1]
        c[i] /= scale
        d[i] = (d[i] - lower[i] * d[i - 1]) / scale
    for i in range(len(d) - 2, -1, -1):
        d[i] -= c[i] * d[i + 1]
    return d


def conjugate_gradients(a, b):
    x = np.zeros_like(b)
    residual = b - a @ x
    direction = residual.copy()
    for _ in range(4):
        image, before = a.dot(direction), residual.dot(residual)
        step = before / direction.dot(image)
        x += step * direction
        residual -= step * image
        direction = residual + residual.dot(residual) / before * direction
    return x, np.linalg.norm(residual)


def game_of_life(board, generations):
    for _ in range(generations):
        around = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board[(around < 2) | (around > 3)] = 0
        board[around == 3] = 1
    return board.sum()


def lattice_boltzmann(f, solid, relaxation):
    """D2Q9 flow past an obstacle."""
    cx, cy = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1]), np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
    weights = np.array([16, 4, 1, 4, 1, 4, 1, 4, 1]) / 36
    for _ in range(2):
        for i, (x, y) in enumerate(zip(cx, cy, strict=True)):
            f[:, :, i] = np.roll(np.roll(f[:, :, i], x, axis=1), y, axis=0)
        bounced = f[:, :, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        density = f.sum(2)
        ux, uy = np.sum(f * cx, 2) / density, np.sum(f * cy, 2) / density
        for i, (x, y, weight) in enumerate(zip(cx, cy, weights, strict=True)):
            along = x * ux + y * uy
            balance = density * weight * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
            f[:, :, i] += (balance - f[:, :, i]) / relaxation
        f[solid] = bounced[solid]
    return ux, uy


def split_step_schroedinger(psi, dt):
    """A wave packet in a harmonic well, by the spectral method."""
    x, dx = np.linspace(-5, 5, len(psi), endpoint=False, retstep=True)
    k = 2 * np.pi * np.fft.fftfreq(len(psi), dx)
    for _ in range(3):
        psi *= np.exp(-0.5j * dt * x**2)
        psi[:] = np.fft.ifft(np.exp(-0.5j * dt * k**2) * np.fft.fft(psi))
    return np.trapezoid(x * np.abs(psi) ** 2, x)


def particles_in_cells(position, velocity, cells, dt):
    """An electrostatic plasma: charge goes to a grid, and the field comes back from it."""
    cell = np.floor(position * cells).astype(int)
    share = position * cells - cell
    charge = np.bincount(cell, weights=1 - share, minlength=cells)
    np.add.at(charge, (cell + 1) % cells, share)
    field = np.cumsum(charge - charge.mean()) / cells
    velocity -= dt * ((1 - share) * field[cell] + share * field[(cell + 1) % cells])
    position += velocity * dt
    position %= 1
    return np.histogram(velocity, bins=6, range=(-3, 3))[0]


def edit_distance(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1), dtype=np.int32)
    table[:, 0], table[0, :] = np.arange(len(first) + 1), np.arange(len(second) + 1)
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            table[i + 1, j + 1] = min(
                table[i, j + 1] + 1, table[i + 1, j] + 1, table[i, j] + (a != b)
            )
    return table[-1, -1]
