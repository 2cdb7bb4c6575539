"""The functions and arguments from which the bundles in `tests/fixtures` were saved."""

import numpy as np
import partita

WEIGHTS = np.arange(1.0, 7.0)
X = np.sin(np.arange(48.0)).reshape(8, 6)
A = X.T @ X + np.eye(6)


def plain(x, a):
    solution = np.linalg.solve(a, (x * WEIGHTS).sum(axis=0))
    return {"solution": solution, "sorted": np.sort(x, axis=1)[::2], "peak": np.exp(x).max()}


def loops(x, repeat=partita.repeat, while_loop=partita.while_loop):
    def smooth(u):
        new = u.copy()
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        return new

    return while_loop(lambda u: abs(u).max() > 0.01, lambda u: u / 2, repeat(5, smooth, x))


def files(source, target):
    x = partita.load(source, "float64", X.shape)
    partita.save(target, x - x.mean(axis=0))


def ranks(x, a):
    return {"steps": np.diff(x @ a, axis=0), "total": x.sum()}


def device(x):
    return np.tanh(x) * 2 + 1
