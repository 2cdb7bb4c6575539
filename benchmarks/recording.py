"""What recording costs: for each operation, for each call, and as a time loop grows longer."""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import partita
from programs import Array
from timing import best_seconds, check_equal, print_heading, print_row, seconds_of, shown

OPERATIONS = 3000


def discard(x: Array, y: Array) -> None:
    """Its results are never used, so recording is all that happens."""
    np.random.rand()
    for _ in range(OPERATIONS // 3):
        x * y - x / y


def tiny(x: Array) -> Array:
    return x + np.random.rand()


def diffuse(u: Array, steps: int) -> Array:
    u, t = u.copy(), 0.0
    for _ in range(steps):
        t += 0.01
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[0] = np.sin(t)
    return u


def print_costs() -> None:
    # A loop over smaller arrays would be compiled, and not recorded.
    x, small = np.ones(1_000_000), np.ones(10)
    per_operation = (
        best_seconds({"jit": partial(partita.jit(discard), x, x)}, 5)["jit"] / OPERATIONS
    )
    print(f"recording one operation: {shown(per_operation)}")

    def many(function: Any) -> None:
        for _ in range(10_000):
            function(small)

    calls = best_seconds({"jit": partial(many, partita.jit(tiny)), "numpy": partial(many, tiny)}, 3)
    ours, theirs = (shown(calls[name] / 10_000) for name in ("jit", "numpy"))
    print(f"a tiny call: {ours}, and {theirs} in NumPy\n")


def print_loop(steps: int) -> None:
    u, jitted, results = np.zeros((128, 128)), partita.jit(diffuse), []
    ours = seconds_of(lambda: results.append(jitted(u, steps)))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    theirs = seconds_of(lambda: results.append(diffuse(u, steps)))
    check_equal("diffuse", *results)
    last: Any = jitted._last
    planning = [str(last.plans), shown(last.planning_seconds), f"{memory:.1f} MiB"]
    print_row([f"{steps:,}", *planning, shown(ours), shown(theirs), f"{theirs / ours:.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="?", type=int, help="time only a loop of this length")
    if (steps := parser.parse_args().steps) is not None:
        print_loop(steps)
        return
    print_costs()
    print_heading(["steps", "plans", "planning", "peak memory", "first call", "NumPy", "lead"])
    sys.stdout.flush()
    for steps in (1_000, 100_000):
        subprocess.run([sys.executable, __file__, str(steps)], check=True)


if __name__ == "__main__":
    main()
