"""Predicted against measured times, straight after `partita measure`; and plans for large clusters.

The parts on two hosts use network namespaces, and so need root.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import partita
from programs import WORKLOADS
from timing import print_heading, print_row, shown

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import netns

LARGE = [name for name in WORKLOADS if name != "kalman_small"]
PARTS = ["threads", "ranks", "gigabit", "slow-link", "unequal", "simulated"]
SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
Row = dict[str, Any]


def serve(request: Row) -> None:
    """On every rank: plans and runs each workload in each way, and reports on rank 0."""
    for name in request["names"]:
        args = WORKLOADS[name].inputs(request["scale"])
        row: Row = {"name": name}
        for label, (file, options) in request["ways"].items():
            cluster = partita.Cluster.from_file(file) if file else partita.Cluster.local(1)
            if not file and partita.world().rank > 0:
                continue
            options = {"inputs": "replicated", "outputs": "root", **options}
            plan = partita.compile(WORKLOADS[name].function, *args, cluster=cluster, **options)
            predicted, times = plan.makespan, []
            for _ in range(request["repeats"] + 1):
                plan(*args)
                assert plan.last_run
                times.append(plan.last_run.seconds)
            row[label] = {
                "predicted": predicted,
                "seconds": statistics.median(times[1:]),
                "ranks": len({task.rank for task in plan.schedule}),
                "sent": plan.last_run.bytes_sent * len(times),
            }
        if partita.world().rank == 0:
            print(json.dumps(row), flush=True)


def run(words: list[str]) -> str:
    done = subprocess.run(words, env=os.environ | SETTINGS, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.file = options, str(folder / "cluster.toml")

    def measure(self, launcher: list[str]) -> None:
        began = time.perf_counter()
        run([*launcher, sys.executable, "-m", "partita", "measure", "--output", self.file])
        print(f"\nmeasured in {time.perf_counter() - began:.0f} s")

    def rows(self, launcher: list[str], ways: Row, names: list[str], repeats: int) -> list[Row]:
        names = [name for name in names if name in self.options.names]
        request = {"names": names, "ways": ways, "scale": self.options.scale, "repeats": repeats}
        lines = run([*launcher, sys.executable, __file__, "--serve", json.dumps(request)])
        return [json.loads(line) for line in lines.splitlines()]

    def predict(self, title: str, launcher: list[str], options: Row, repeats: int) -> int:
        """Gives the bytes that the plans sent."""
        rows = self.rows(launcher, {"plan": (self.file, options)}, LARGE, repeats)
        print_heading([title, "ranks used", "predicted", "measured", "error"])
        errors = []
        for row in rows:
            predicted, seconds = row["plan"]["predicted"], row["plan"]["seconds"]
            errors.append(predicted / seconds - 1)
            cells = [str(row["plan"]["ranks"]), shown(predicted), shown(seconds)]
            print_row([row["name"], *cells, f"{errors[-1]:+.0%}"])
        print(f"\nmedian error {statistics.median(map(abs, errors)):.0%}")
        return sum(row["plan"]["sent"] for row in rows)

    def compare(self, title: str, launcher: list[str], ways: Row, names: list[str]) -> None:
        first, second = ways
        print_heading([title, first, "ranks used", second, f"{second} over {first}"])
        for row in self.rows(launcher, ways, names, 2):
            ours, other = row[first]["seconds"], row[second]["seconds"]
            cells = [shown(ours), str(row[first]["ranks"]), shown(other), f"{other / ours:.2f}"]
            print_row([row["name"], *cells])

    def threads(self) -> None:
        self.measure([])
        self.predict("threads", [], {}, 3)

    def ranks(self) -> None:
        launcher = [sys.executable, "-m", "partita", "launch", "-n", "2"]
        self.measure(launcher)
        self.predict("2 ranks", launcher, {"scheduler": "heft"}, 3)

    def gigabit(self) -> None:
        with netns.two_hosts("1gbit") as hosts:
            launcher = hosts.launcher("openmpi", 2)
            self.measure(launcher)
            before = sum(hosts.bytes_sent())
            planned = self.predict("1 Gbit/s", launcher, {"scheduler": "heft"}, 1)
            counted = sum(hosts.bytes_sent()) - before
        print(
            f"the plans sent {planned / 1e6:.0f} MB; the interfaces counted {counted / 1e6:.0f} MB"
        )

    def slow_link(self) -> None:
        with netns.two_hosts("100mbit") as hosts:
            launcher = hosts.launcher("openmpi", 2)
            self.measure(launcher)
            ways = {"auto": (self.file, {}), "one rank": (None, {})}
            self.compare("100 Mbit/s", launcher, ways, LARGE)

    def unequal(self) -> None:
        """Each rank has a core, and rank 1 shares its own with a busy loop."""
        first, second = sorted(os.sched_getaffinity(0))[:2]
        pin = (
            f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] && cpu={first} || cpu={second}; taskset -c $cpu "$@"'
        )
        launcher = ["mpiexec.openmpi", "--bind-to", "none", "--oversubscribe", "-n", "2"]
        node = '[[nodes]]\nhosts = "localhost"\ncores = 1\nspeed = {}\n'
        ways = {}
        for label, speed in [("by speed", 0.5), ("even", 1)]:
            file = Path(self.file).with_name(f"{speed}.toml")
            file.write_text(node.format(1) + node.format(speed))
            ways[label] = (str(file), {})
        names = ["solve_products", "kmeans", "gravity", "heat"]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            try:
                os.sched_setaffinity(rival.pid, {second})
                self.compare("one slow rank", [*launcher, "sh", "-c", pin, "sh"], ways, names)
            finally:
                rival.kill()

    def simulated(self) -> None:
        print_heading(["simulated", "planning", "memory", "predicted", "over lower bound"])
        for name, ranks in [("cholesky", 64), ("heat step", 256)]:
            Path(self.file).write_text(
                f'[[nodes]]\ncount = {ranks}\ncores = 16\n[links.network]\nlatency = "2 us"\n'
                'bandwidth = "100 Gbit/s"\n'
            )
            order = str(int(100_000 * self.options.scale))
            print(run([sys.executable, __file__, "--plan", name, order, self.file]), end="")


def heat_step(u: Any) -> Any:
    new = u.copy()
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return new


def plan_large(name: str, order: str, file: str) -> None:
    function = heat_step if name == "heat step" else np.linalg.cholesky
    cluster, began = partita.Cluster.from_file(file), time.perf_counter()
    matrix = partita.spec((int(order), int(order)), "float64", resident=True)
    plan = partita.compile(function, matrix, cluster=cluster, outputs="resident")
    seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
    cells = [f"{seconds:.1f} s", f"{usage.ru_maxrss / 1e6:.2f} GB", shown(plan.makespan)]
    print_row([f"{name} on {plan.ranks} ranks", *cells, f"{plan.makespan / plan.lower_bound:.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LARGE)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the leading size")
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--plan", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
    elif options.plan:
        plan_large(*options.plan)
    else:
        with tempfile.TemporaryDirectory() as folder:
            for part in options.parts:
                getattr(Bench(options, Path(folder)), part.replace("-", "_"))()


if __name__ == "__main__":
    main()
