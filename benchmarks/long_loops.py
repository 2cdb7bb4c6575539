"""Times tracing, planning and running loops of element and row operations, beside NumPy."""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np
import partita
from programs import Array
from timing import best_seconds, check_equal, print_heading, print_row, seconds_of, shown

# Each round reads, computes and writes this many times, counted as NumPy calls.
OPERATIONS_PER_ROUND = 12


def relax(a: Array, weights: Array, rounds: int) -> Array:
    a = a.copy()
    n = len(a)
    for step in range(rounds):
        i, j = step % n, (7 * step + 3) % n
        a[i, j] = 0.5 * a[j, i] + weights[j]
        a[j] = 0.9 * a[j] + 0.05 * a[i - 1] - 0.001
    return a


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", type=int, default=[100_000, 1_000_000])
    rng = np.random.default_rng(0)
    print_heading(["operations", "trace and plan", "first run", "later runs", "NumPy", "lead"])
    for operations in parser.parse_args().operations:
        args = (rng.random((200, 200)), rng.random(200), operations // OPERATIONS_PER_ROUND)
        jitted = partita.jit(relax)
        calls = {"partita": partial(jitted, *args), "numpy": partial(relax, *args)}
        planning = seconds_of(partial(jitted.plan, *args))
        first = seconds_of(calls["partita"])
        check_equal("relax", calls["partita"](), calls["numpy"]())
        best = best_seconds(calls, 3)
        times = [shown(t) for t in (planning, first, best["partita"], best["numpy"])]
        print_row([f"{operations:,}", *times, f"{best['numpy'] / best['partita']:.1f}"])


if __name__ == "__main__":
    main()
