"""Six programs that a large cluster must plan well, with the shapes of their arguments."""

import numpy as np


def stencil(u):
    new, inside = u.copy(), slice(1, -1)
    new[inside, inside, inside] = 0.4 * u[inside, inside, inside] + 0.1 * (
        (u[:-2, inside, inside] + u[2:, inside, inside])
        + (u[inside, :-2, inside] + u[inside, 2:, inside])
        + (u[inside, inside, :-2] + u[inside, inside, 2:])
    )
    return new


def programs(side, edge):
    """By name. Each large array has `side**2` elements, but the stencil's has `edge**3`."""
    square, row = (side, side), (side * side,)
    return {
        "matmul": (lambda a, b: a @ b, [square, square]),
        "solve": (lambda a, b: np.linalg.solve(a, b), [square, (side,)]),
        "fft2": (lambda a: np.fft.fft2(a), [square]),
        "sort": (lambda x: np.sort(x), [row]),
        "cumsum": (lambda x: np.cumsum(x), [row]),
        "stencil": (stencil, [(edge,) * 3]),
    }
