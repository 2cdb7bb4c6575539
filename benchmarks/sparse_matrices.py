"""Sparse products and solvers beside SciPy, and conjugate gradients on two ranks beside PETSc.

The arguments `products` and `solvers` time `jit`. Further words pick the cases by name.
`ranks [COMMAND...]` times an unedited script under `partita run`. The command starts two ranks of a
Python that has petsc4py, such as `mpiexec -n 2 python`.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab, cg, gmres

SIDE, ROUNDS = 1000, 200
WARMING_CALLS = 9


def poisson() -> Any:
    """The five-point Laplacian, with a million unknowns."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    return sp.kronsum(line, line, format="csr")


def source() -> Any:
    return np.sin(0.01 * np.arange(SIDE**2))


def scattered(counts: Any) -> Any:
    """With so many entries in each row, in random columns."""
    rng, starts = np.random.default_rng(0), np.append(0, np.cumsum(counts)).astype(np.int32)
    columns = rng.integers(0, len(counts), starts[-1], np.int32)
    return sp.csr_array((rng.random(starts[-1]), columns, starts), shape=(len(counts),) * 2)


def by_hand(matrix: Any, b: Any) -> Any:
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    square = r @ r
    for _ in range(ROUNDS):
        q = matrix @ p
        alpha = square / (p @ q)
        x += alpha * p
        r -= alpha * q
        before, square = square, r @ r
        p = r + square / before * p
    return x


def products() -> dict[str, tuple[Any, ...]]:
    grid, x, product = poisson(), source(), lambda a, x: a @ x
    random, columns = scattered(np.full(SIDE**2, 5)), np.tile(x[:, None], 8)
    return {
        **{f"{it}, grid": (product, grid.asformat(it), x) for it in ("csr", "csc", "coo", "dia")},
        **{f"{it}, random": (product, random.asformat(it), x) for it in ("csr", "csc", "coo")},
        "csr, uneven rows": (product, scattered(np.where(np.arange(SIDE**2) < 1e5, 40, 1)), x),
        "csr, float32": (product, grid.astype("f"), x.astype("f")),
        "csr, complex": (product, grid.astype("D"), x.astype("D")),
        "csr, 8 columns": (product, grid, columns),
        "csr, 8 rows from the left": (lambda a, x: x @ a, grid, columns.T.copy()),
        "csr, transposed": (lambda a, x: a.T @ x, grid, x),
        "csr, residual's norm": (lambda a, x: np.linalg.norm(x - 0.1 * (a @ x)), grid, x),
    }


def solvers() -> dict[str, tuple[Any, ...]]:
    grid, b = poisson(), source()
    scale = sp.diags_array(1 / grid.diagonal())
    return {
        "cg": (lambda a, b: cg(a, b, maxiter=ROUNDS)[0], grid, b),
        "cg, Jacobi": (lambda a, b: cg(a, b, maxiter=ROUNDS, M=scale)[0], grid, b),
        "cg by hand": (by_hand, grid, b),
        "bicgstab": (lambda a, b: bicgstab(a, b, maxiter=20)[0], grid, b),
        "gmres": (lambda a, b: gmres(a, b, maxiter=2)[0], grid, b),
    }


def compare(cases: dict[str, tuple[Any, ...]], words: list[str], warming: int) -> None:
    import partita
    from timing import beside_jitted, print_heading, print_row

    print_heading(["case", "SciPy", "Partita", "ratio", "slowest call"])
    for name, (function, *args) in cases.items():
        if words and not any(word in name for word in words):
            continue
        jitted = partita.jit(function)
        times = beside_jitted((function, jitted), args, warming, 2 if warming > 2 else 1)
        found, expected = jitted(*args), function(*args)
        assert np.linalg.norm(found - expected) <= 1e-6 * np.linalg.norm(expected), name
        print_row([name, *times])


def script() -> None:
    """Prints the seconds of the best of three solves, and the solution's norm."""
    matrix, b, times = poisson(), source(), []
    for _ in range(3):
        started = time.perf_counter()
        x, _ = cg(matrix, b, maxiter=ROUNDS)
        times.append(time.perf_counter() - started)
    print(min(times), np.linalg.norm(x))


def petsc() -> None:
    """As `script`, with no preconditioner either."""
    from petsc4py import PETSc

    right = PETSc.Vec().createMPI(SIDE**2)
    own, times = slice(*right.getOwnershipRange()), []
    rows, right.array = poisson()[own], source()[own]
    matrix = PETSc.Mat().createAIJ(SIDE**2, csr=(rows.indptr, rows.indices, rows.data))
    solver, x = PETSc.KSP().create(), right.duplicate()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("none")
    solver.setTolerances(max_it=ROUNDS)
    for _ in range(3):
        started = time.perf_counter()
        solver.solve(right, x)
        times.append(time.perf_counter() - started)
    PETSc.Sys.Print(min(times), x.norm())


def ranks(with_petsc: list[str]) -> None:
    from timing import print_heading, print_row, shown

    partita = [sys.executable, "-m", "partita"]
    commands = {
        "SciPy": [sys.executable, __file__, "script"],
        "`partita run`": [*partita, "run", __file__, "script"],
        "`partita run`, two ranks": [*partita, "run", "-n", "2", __file__, "script"],
        **({"PETSc, two ranks": [*with_petsc, __file__, "petsc"]} if with_petsc else {}),
    }
    print_heading([f"{ROUNDS} rounds of cg", "time", "speed over SciPy's"])
    results = []
    for name, command in commands.items():
        env = os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if "ranks" in name else {})
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=env)
        results.append([*map(float, done.stdout.split())])
        np.testing.assert_allclose(results[-1][1], results[0][1], rtol=1e-6, err_msg=name)
        print_row([name, shown(results[-1][0]), f"{results[0][0] / results[-1][0]:.2f}"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["products", *words]:
            compare(products(), words, WARMING_CALLS)
        case ["solvers", *words]:
            compare(solvers(), words, 2)
        case ["ranks", *command]:
            ranks(command)
        case ["script"]:
            script()
        case ["petsc"]:
            petsc()
        case _:
            sys.exit(__doc__)
