"""Our dense routines beside faer's and OpenBLAS's, in double precision on one core.

A lead is the other's time over ours. Each library gets the layout that it prefers, and a routine
that works in place is timed with the copy of its operand.
"""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from timing import geometric_mean, print_heading, print_row, seconds_of, shown

#: An operation on `a[m, k]`, and on `b[k, n]` if it takes two.
CASES = [
    *(("product", n, n, n) for n in (16, 64, 256, 1000, 2000)),
    ("product", 2000, 64, 2000),
    ("product", 20_000, 256, 8),
    ("product", 8, 256, 20_000),
    ("product", 100_000, 16, 16),
    ("product", 2000, 2000, 1),
    ("transposed-product", 1000, 1000, 1000),
    ("transposed-product", 32, 100_000, 32),
    *((name, n, n, n) for name in ("solve", "lu", "cholesky") for n in (32, 256, 2000)),
    ("lu", 10_000, 64, 64),
    *(("qr", n, n, n) for n in (32, 256, 1000)),
    ("qr", 4000, 8, 8),
]


def built(profile: str) -> str:
    """The program that times ours and faer's."""
    command = ["cargo", "build", "--locked", "--profile", profile, "-p", "partita-dense"]
    command += ["--bench", "beside_faer", "--message-format", "json-render-diagnostics"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return next(path for line in lines if (path := json.loads(line).get("executable")))


def with_openblas(operation: str, m: int, k: int, n: int) -> Callable[[], Any]:
    rng = np.random.default_rng(0)
    a, b, c = (np.asfortranarray(rng.random(it) - 0.5) for it in ((m, k), (k, n), (m, n)))
    if operation in ("solve", "cholesky"):
        a[np.diag_indices(m)] += m
    if operation == "transposed-product":
        a = np.ascontiguousarray(a)

    def copied(x: np.ndarray) -> np.ndarray:
        c[...] = x
        return c

    def qr() -> Any:
        packed, taus, *_ = lapack.dgeqrf(copied(a), lwork=64 * n, overwrite_a=True)
        return lapack.dorgqr(packed, taus, lwork=64 * n, overwrite_a=True)

    return {
        "solve": lambda: blas.dtrsm(1.0, a, copied(b), lower=True, overwrite_b=True),
        "lu": lambda: lapack.dgetrf(copied(a), overwrite_a=True),
        "cholesky": lambda: lapack.dpotrf(copied(a), lower=True, overwrite_a=True),
        "qr": qr,
    }.get(operation, lambda: np.matmul(a, b, out=c))


def best_of(call: Callable[[], Any]) -> float:
    """As the other two are timed, but with about a microsecond of Python in each call."""
    times = [seconds_of(call), seconds_of(call)]
    spent = sum(times)
    while spent < 0.1:
        times.append(seconds_of(call))
        spent += times[-1]
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="the operations to time; by default all")
    parser.add_argument("--profile", default="release", help="cargo's; dev optimises these too")
    options = parser.parse_args()
    program, leads = built(options.profile), []
    print_heading(["operation", "m, k, n", "ours", "lead over faer", "lead over OpenBLAS"])
    for operation, *sides in CASES:
        if options.words and operation not in options.words:
            continue
        line = " ".join(map(str, [operation, *sides]))
        done = subprocess.run([program], input=line, stdout=subprocess.PIPE, text=True, check=True)
        ours, faers = map(float, done.stdout.split())
        call = with_openblas(operation, *sides)
        leads.append((faers / ours, best_of(call) / ours))
        shape = ", ".join(map(str, sides))
        print_row([operation, shape, shown(ours), *(f"{it:.2f}" for it in leads[-1])])
    means = (f"{geometric_mean(it):.2f}" for it in zip(*leads, strict=True))
    print_row(["geometric mean", "", "", *means])


if __name__ == "__main__":
    main()
