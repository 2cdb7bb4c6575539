"""Draws from NumPy's generators under `jit`, on one core and on all, beside the original call.

Words on the command line pick the cases whose names hold one of them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import partita
from numpy.random import Generator, default_rng
from timing import best_seconds, check_equal, print_heading, print_row, seconds_of, shown

#: After calls that take so long, `jit` has made any plan that it will make.
WARMING_SECONDS = 0.2
BUFFER = np.zeros(10**7)


def quarter_circle(rng: Generator, n: int) -> Any:
    x, y = rng.random(n), rng.random(n)
    return 4 * (x * x + y * y < 1).mean()


def ball(rng: Generator, n: int) -> Any:
    points = rng.uniform(-1, 1, (n, 3))
    return 8 * ((points**2).sum(axis=1) < 1).mean()


def integral(rng: Generator, n: int) -> Any:
    return np.exp(-(rng.uniform(0, 2, n) ** 2)).mean()


def walkers(rng: Generator, n: int) -> Any:
    x = np.zeros(n)
    for _ in range(50):
        x += np.where(rng.random(n) < 0.5, -1.0, 1.0)
    return (x * x).mean()


CASES: dict[str, Callable[[Generator], Any]] = {
    "random, 10⁴": lambda rng: rng.random(10**4),
    "random, 1.4·10⁵": lambda rng: rng.random(140_000),
    "random, 10⁶": lambda rng: rng.random(10**6),
    "random, 10⁷": lambda rng: rng.random(10**7),
    "random, float32, 10⁷": lambda rng: rng.random(10**7, np.float32),
    "random, out=, 10⁷": lambda rng: rng.random(out=BUFFER).max(),
    "uniform, 3000²": lambda rng: rng.uniform(-1, 1, (3000, 3000)),
    "π from 10⁷ points": lambda rng: quarter_circle(rng, 10**7),
    "a ball's volume, 3·10⁶ by 3": lambda rng: ball(rng, 3 * 10**6),
    "an integral, 10⁷": lambda rng: integral(rng, 10**7),
    "50 steps of 2·10⁵ walkers": lambda rng: walkers(rng, 200_000),
    "normal, 10⁶": lambda rng: rng.normal(size=10**6),
}


def main(words: list[str]) -> None:
    print_heading(["case", "NumPy", "one core", "ratio", "all cores", "ratio"])
    for name, function in CASES.items():
        if words and not any(word in name for word in words):
            continue
        rivals = {
            "NumPy": function,
            "one core": partita.jit(function, cluster=partita.Cluster.local(1)),
            "all cores": partita.jit(function),
        }
        for rival in list(rivals.values())[1:]:
            spent = 0.0
            while spent < WARMING_SECONDS:
                spent += seconds_of(partial(rival, default_rng(0)))
            check_equal(name, rival(default_rng(0)), function(default_rng(0)))
        calls = {key: partial(rival, default_rng(1)) for key, rival in rivals.items()}
        original, *ours = best_seconds(calls, 2).values()
        cells = [cell for it in ours for cell in (shown(it), f"{original / it:.2f}")]
        print_row([name, shown(original), *cells])


if __name__ == "__main__":
    main(sys.argv[1:])
