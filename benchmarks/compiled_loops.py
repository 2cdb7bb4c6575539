"""Times the first call of plain Python loops beside Python, and what compiling them takes.

Each figure of Partita's comes from a new process.
"""

from __future__ import annotations

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import partita
from programs import Array
from timing import check_equal, print_heading, print_row, seconds_of, shown

JACOBI = """
import time
import numpy as np

started = time.perf_counter()
u = np.zeros((41, 41))
u[0] = 1
change, steps = 1.0, 0
while change > {tolerance}:
    old = u.copy()
    u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
    change = np.max(np.abs(u - old))
    steps += 1
print(steps, u.sum(), time.perf_counter() - started)
"""


def gauss_seidel(rounds: int) -> Array:
    u = np.zeros((60, 60))
    u[0] = 1
    for _ in range(rounds * 100):
        for i in range(1, 59):
            for j in range(1, 59):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def edit_distance(rounds: int) -> Array:
    a, b = np.random.default_rng(0).integers(4, size=(2, 600))
    costs = np.zeros((601, 601), int)
    for _ in range(rounds):
        for i, x in enumerate(a, 1):
            for j, y in enumerate(b, 1):
                kept = costs[i - 1, j - 1] + (0 if x == y else 1)
                costs[i, j] = min(kept, costs[i - 1, j] + 1, costs[i, j - 1] + 1)
    return costs


def pair_forces(rounds: int) -> Array:
    x = np.random.default_rng(0).random((40, 3))
    for _ in range(rounds * 100):
        force = np.zeros_like(x)
        for i in range(len(x)):
            for j in range(i):
                apart = x[i] - x[j]
                push = apart / (apart @ apart + 0.1) ** 2
                force[i] += push
                force[j] -= push
        x += 1e-5 * force
    return x


def slope(y: Array) -> Array:
    return np.array([y[1], -0.1 * y[1] - np.sin(y[0])])


def runge_kutta(rounds: int) -> Array:
    y, h = np.array([3.0, 0.0]), 1e-5
    for _ in range(rounds * 30_000):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
    return y


NESTS: dict[str, Callable[[int], Array]] = {
    it.__name__: it for it in (gauss_seidel, edit_distance, pair_forces, runge_kutta)
}


def first_call(name: str, rounds: int) -> dict[str, Any]:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    jitted, results = partita.jit(NESTS[name]), []
    seconds = seconds_of(lambda: results.append(jitted(rounds)))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    found = re.findall(r"of which ([\d.]+) (µs|ms) compiling", jitted.explain())
    compiling = sum(float(number) / (1e3 if unit == "ms" else 1e6) for number, unit in found)
    return {"seconds": seconds, "compiling": compiling, "KiB": grown, "result": results[0].tolist()}


def output_of(*arguments: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def best_first_call(name: str, rounds: int, repeats: int) -> dict[str, Any]:
    runs = (output_of(__file__, "--child", name, str(rounds)) for _ in range(repeats))
    return min(map(json.loads, runs), key=lambda run: run["seconds"])


def nests(repeats: int) -> None:
    columns = ["Python", "first call", "lead", "compiling", "memory"]
    print_heading(["nest", *columns, "compiling at 10x", "memory at 10x"])
    for name, nest in NESTS.items():
        short, long = (best_first_call(name, rounds, repeats) for rounds in (1, 10))
        expected = nest(1)
        check_equal(name, np.array(short["result"]), expected)
        python = min(seconds_of(lambda nest=nest: nest(1)) for _ in range(repeats))
        cells = [shown(python), shown(short["seconds"]), f"{python / short['seconds']:.0f}"]
        for run in (short, long):
            cells += shown(run["compiling"]), f"{run['KiB'] / 1024:.1f} MiB"
        print_row([name, *cells])


def jacobi(repeats: int) -> None:
    print_heading(["Jacobi on 41², to", "steps", "NumPy", "partita run", "lead"])
    for tolerance in ("1e-6", "1e-12"):
        with tempfile.TemporaryDirectory() as folder:
            (script := Path(folder, "jacobi.py")).write_text(JACOBI.format(tolerance=tolerance))
            commands = [[str(script)], ["-m", "partita", "run", str(script)]] * repeats
            runs = [output_of(*command).split() for command in commands]
        if len({(steps, total) for steps, total, _ in runs}) != 1:
            raise AssertionError(f"the results differ: {runs}")
        numpy, ours = (min(float(run[2]) for run in runs[side::2]) for side in (0, 1))
        print_row([tolerance, runs[0][0], shown(numpy), shown(ours), f"{numpy / ours:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(first_call(options.child[0], int(options.child[1]))))
    else:
        nests(options.repeats)
        jacobi(options.repeats)


if __name__ == "__main__":
    main()
