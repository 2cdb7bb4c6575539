"""Measures the scheduler against reference values, and HEFT's speed on large graphs.

FOLDER holds `problems/*.json` and `reference.csv`, whose columns are `name`, `optimum`, `heft`,
`peft` and `cpsat_10s`. A name says whether its problem is small, medium or large, and whether it is
a paper's example. If the folder has `check_schedule.py`, that checks the schedules of `auto`.
"""

from __future__ import annotations

import argparse
import csv
import json
import random
import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import partita
from timing import geometric_mean, print_heading, print_row, shown

Row = dict[str, str]
Solve = Callable[[Row, float], tuple[partita.Schedule, float]]


def problem_path(folder: Path, row: Row) -> Path:
    return folder / "problems" / f"{row['name']}.json"


def solver(folder: Path) -> Solve:
    checker = folder / "check_schedule.py"
    check = runpy.run_path(str(checker))["check"] if checker.exists() else None

    def solve(row: Row, time_limit: float) -> tuple[partita.Schedule, float]:
        path = problem_path(folder, row)
        start = time.perf_counter()
        schedule = partita.schedule(path, time_limit=time_limit)
        seconds = time.perf_counter() - start
        if check:
            check(json.loads(path.read_bytes()), schedule.to_dict())
        return schedule, seconds

    return solve


def papers(rows: list[Row], folder: Path) -> None:
    algorithms = ["heft", "cpop", "peft", "exact"]
    print_heading(["A paper's example", *algorithms])
    for row in rows:
        path = problem_path(folder, row)
        found = [partita.schedule(path, algorithm=name, time_limit=10) for name in algorithms]
        print_row([row["name"], *(f"{schedule.makespan:g}" for schedule in found)])


def proofs(rows: list[Row], solve: Solve) -> None:
    print_heading(["Problem", "Optimum", "Found", "Proven", "Time"])
    proven = 0
    for row in rows:
        schedule, seconds = solve(row, 10)
        proven += schedule.optimal and abs(schedule.makespan / float(row["optimum"]) - 1) < 1e-9
        verdict = "yes" if schedule.optimal else "no"
        print_row([row["name"], row["optimum"], f"{schedule.makespan:g}", verdict, shown(seconds)])
    print(f"\n{proven} of {len(rows)} proven equal to the reference's optimum within 10 s")


def quality(rows: list[Row], solve: Solve, peer: str, time_limit: float) -> None:
    print_heading(["Problem", "Makespan", f"Over {peer}", "Over better of heft, peft", "Gap"])
    ratios, worst = [], 0.0
    for row in rows:
        schedule, _ = solve(row, time_limit)
        ratios.append(schedule.makespan / float(row[peer]))
        listed = schedule.makespan / min(float(row["heft"]), float(row["peft"]))
        worst = max(worst, listed)
        figures = [f"{schedule.makespan:g}", f"{ratios[-1]:.3f}", f"{listed:.3f}"]
        print_row([row["name"], *figures, f"{schedule.gap:.1%}"])
    print(f"\nGeometric mean over {peer}: {geometric_mean(ratios):.4f}")
    print(f"Worst over the better of heft and peft: {worst:.4f}")


def write_layers(path: Path, tasks: int) -> None:
    """Layers of the square root's width, in which each task needs three of the layer before."""
    rng, width = random.Random(0), round(tasks**0.5)
    with path.open("w") as file:
        file.write("digraph {\n")
        for task in range(tasks):
            file.write(f"{task} [Weight={rng.randint(1, 100)}]\n")
            first = (task // width - 1) * width
            for parent in rng.sample(range(first, first + width), 3) if first >= 0 else ():
                file.write(f"{parent} -> {task} [Weight={rng.randint(1, 100)}]\n")
        file.write("}\n")


def speed(sizes: list[int]) -> None:
    print_heading(["Tasks on 64 unequal machines", "Reading, HEFT, bound and result", "Gap"])
    with tempfile.TemporaryDirectory() as folder:
        graph, cluster = Path(folder, "graph.dot"), Path(folder, "cluster.json")
        speeds = [1 + machine / 21 for machine in range(64)]
        cluster.write_text(json.dumps({"machines": list(range(64)), "speed": speeds}))
        for tasks in sizes:
            write_layers(graph, tasks)
            start = time.perf_counter()
            schedule = partita.schedule(graph, cluster=cluster, algorithm="heft")
            print_row([f"{tasks:,}", shown(time.perf_counter() - start), f"{schedule.gap:.1%}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time-limit", type=float, default=1, help="for medium and large problems")
    parser.add_argument("--tasks", type=int, nargs="*", default=[100_000, 1_000_000])
    options = parser.parse_args()
    with (options.folder / "reference.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))

    def sized(size: str) -> list[Row]:
        return [row for row in rows if f"-{size}-" in row["name"]]

    solve = solver(options.folder)
    papers([row for row in rows if "paper" in row["name"]], options.folder)
    proofs(sized("small"), solve)
    quality(sized("medium"), solve, "cpsat_10s", options.time_limit)
    quality(sized("large"), solve, "heft", options.time_limit)
    speed(options.tasks)


if __name__ == "__main__":
    main()
