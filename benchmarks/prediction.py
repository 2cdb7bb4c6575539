"""Predicted against measured times. Nothing has been timed beforehand, but for links between hosts.

The parts on two hosts use network namespaces, and so need root.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import partita
from more_programs import MORE_WORKLOADS
from programs import WORKLOADS
from science_programs import SCIENCE_WORKLOADS
from timing import geometric_mean, print_heading, print_row, seconds_of, shown

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
import netns

LARGE = [name for name in WORKLOADS if name != "kalman_small"]
OTHERS = MORE_WORKLOADS | SCIENCE_WORKLOADS
EVERY = WORKLOADS | OTHERS
# A shorter program gets several turns in each round.
SHORT_SECONDS, MOST_TURNS = 0.25, 4
# The best times of one plan in two turns may differ by this factor.
NOISE = 1.1
PARTS = ["threads", "ranks", "gigabit", "slow-link", "unequal"]
SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
# In place of a cluster file: the machines of the job.
FOUND = "found"
Row = dict[str, Any]


class Contestant:
    """One workload, planned in one way. A rank that takes no part has no cluster and no plan."""

    def __init__(self, name: str, args: Any, cluster: partita.Cluster | None, options: Row) -> None:
        self.args, self.plan = args, None
        self.row: Row = {"runs": [], "calls": [], "sent": 0}
        if cluster is None:
            return
        options = {"cluster": cluster, "inputs": "replicated", "outputs": "root", **options}
        self.plan = partita.compile(EVERY[name].function, *args, **options)
        if options.get("scheduler") == "heft" and ranks_used(self.plan) < cluster.ranks:
            # This gives every rank a share, whatever that costs.
            options["scheduler"] = "in-order"
            self.plan = partita.compile(EVERY[name].function, *args, **options)
        asking = seconds_of(lambda: self.plan and self.plan.makespan)
        self.row |= {"predicted": self.plan.makespan, "asking": asking}
        self.row["ranks"] = ranks_used(self.plan)

    def take_turn(self) -> None:
        partita.world().barrier()
        if self.plan:
            self.row["calls"].append(seconds_of(partial(self.plan, *self.args)))
            assert self.plan.last_run
            self.row["runs"].append(self.plan.last_run.seconds)
            self.row["sent"] += self.plan.last_run.bytes_sent


def computes(instruction: Any) -> bool:
    return bool(instruction.kind == "compute")


def ranks_used(plan: partita.Plan) -> int:
    return len(
        {rank for rank, listed in enumerate(plan.instructions) if any(map(computes, listed))}
    )


def cluster_of(file: str | None) -> partita.Cluster | None:
    """With no file, rank 0 works alone on its own cores."""
    if file == FOUND:
        return partita.Cluster.mpi() if partita.world().size > 1 else partita.Cluster.local()
    if file:
        return partita.Cluster.from_file(file)
    cores = partita.Cluster.mpi().cores[0]
    return partita.Cluster.local(cores) if partita.world().rank == 0 else None


def serve(request: Row) -> None:
    """On every rank: plans all workloads in each way before any runs, and reports on rank 0."""
    ways = {label: (cluster_of(file), opts) for label, (file, opts) in request["ways"].items()}
    field = {}
    for name in request["names"]:
        args = EVERY[name].inputs(request["scale"])
        field[name] = {label: Contestant(name, args, *way) for label, way in ways.items()}
    # In rounds, so that a spell in which the machine is slow does not fall on one workload.
    for _ in range(request["rounds"]):
        for contestants in field.values():
            # Every rank has the first plan and the same prediction, and so the same count.
            predicted = next(iter(contestants.values())).row["predicted"]
            for _ in range(min(1 + int(SHORT_SECONDS / predicted), MOST_TURNS)):
                for contestant in contestants.values():
                    contestant.take_turn()
    partita.world().barrier()
    for name, contestants in field.items() if partita.world().rank == 0 else ():
        print(json.dumps({"name": name, **{label: it.row for label, it in contestants.items()}}))


def verdict(finding: str, target: str, is_met: bool) -> None:
    print(f"{finding} (target: {target}): {'met' if is_met else 'MISSED'}", flush=True)


def run(words: list[str]) -> str:
    done = subprocess.run(words, env=os.environ | SETTINGS, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.file = options, str(folder / "cluster.toml")

    def measure(self, launcher: list[str]) -> None:
        words = [*launcher, sys.executable, "-m", "partita", "measure", "--output", self.file]
        seconds = seconds_of(partial(run, words))
        verdict(f"\n`partita measure` took {seconds:.0f} s", "under 30 s", seconds < 30)

    def rows(self, launcher: list[str], ways: Row, rounds: int, usual: list[str]) -> list[Row]:
        names = self.options.names or usual
        request = {"names": names, "ways": ways, "scale": self.options.scale, "rounds": rounds}
        lines = run([*launcher, sys.executable, __file__, "--serve", json.dumps(request)])
        return [json.loads(line) for line in lines.splitlines()]

    def predict(self, title: str, launcher: list[str], way: Any, rounds: int) -> list[Row]:
        rows = self.rows(launcher, {"plan": way}, rounds, LARGE)
        heading = ["ranks used", "asking", "predicted", "best run", "error", "median run", "error"]
        print_heading([title, *heading])
        errors = []
        for row in rows:
            # The first call pays for its pages and its machine code.
            predicted, runs = row["plan"]["predicted"], row["plan"]["runs"][1:]
            cells = [str(row["plan"]["ranks"]), shown(row["plan"]["asking"]), shown(predicted)]
            times = (min(runs), statistics.median(runs))
            for seconds in times:
                cells += [shown(seconds), f"{predicted / seconds - 1:+.0%}"]
            errors.append([abs(predicted / seconds - 1) for seconds in times])
            print_row([row["name"], *cells])
        best, usual = np.median(errors, axis=0)
        finding = f"\nmedian error {best:.1%} against the best runs, {usual:.1%} against the median"
        verdict(finding, "under 12% against the best", best < 0.12)
        worst = max(error for error, _ in errors)
        verdict(f"worst error {worst:.0%} against the best run", "at most 35%", worst <= 0.35)
        return [row["plan"] for row in rows]

    def compare(self, title: str, launcher: list[str], ways: Row, usual: list[str]) -> list[float]:
        """The best time of a whole call in the first way, over that in the second."""
        first, second = ways
        print_heading([title, first, "ranks used", second, f"{first} over {second}"])
        ratios = []
        for row in self.rows(launcher, ways, 3, usual):
            ours, other = (min(row[label]["calls"]) for label in ways)
            ratios.append(ours / other)
            cells = [shown(ours), str(row[first]["ranks"]), shown(other), f"{ratios[-1]:.2f}"]
            print_row([row["name"], *cells])
        return ratios

    def threads(self) -> None:
        self.predict("threads", [], (FOUND, {}), 6)

    def ranks(self) -> None:
        launcher = [sys.executable, "-m", "partita", "launch", "-n", "2"]
        self.predict("2 ranks", launcher, (FOUND, {"scheduler": "heft"}), 6)

    def gigabit(self) -> None:
        with netns.two_hosts("1gbit") as hosts:
            launcher = hosts.launcher("openmpi", 2)
            self.measure(launcher)
            before = sum(hosts.bytes_sent())
            plans = self.predict("1 Gbit/s", launcher, (self.file, {"scheduler": "heft"}), 4)
            counted = sum(hosts.bytes_sent()) - before
        sent = sum(plan["sent"] for plan in plans)
        verdict(
            f"the plans sent {sent / 1e6:.0f} MB; the interfaces counted {counted / 1e6:.0f} MB",
            "every plan on both ranks, and all its bytes on the link",
            counted >= sent and all(plan["ranks"] == 2 and plan["sent"] for plan in plans),
        )

    def slow_link(self) -> None:
        with netns.two_hosts("100mbit") as hosts:
            launcher = hosts.launcher("openmpi", 2)
            self.measure(launcher)
            ways = {"auto": (self.file, {}), "one rank": (None, {})}
            worst = max(self.compare("100 Mbit/s", launcher, ways, LARGE))
        verdict(f"\nworst ratio {worst:.2f}", f"1, or {NOISE} with noise", worst <= NOISE)

    def unequal(self) -> None:
        """Each rank has a core, and rank 1 shares its own with a busy loop."""
        first, second = sorted(os.sched_getaffinity(0))[:2]
        pin = (
            f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] && cpu={first} || cpu={second}; taskset -c $cpu "$@"'
        )
        launcher = ["mpiexec.openmpi", "--bind-to", "none", "--oversubscribe", "-n", "2"]
        launcher += ["sh", "-c", pin, "sh"]
        node = '[[nodes]]\nhosts = "localhost"\ncores = 1\nspeed = {}\n'
        ways = {}
        for label, speed in [("by speed", 0.5), ("even", 1)]:
            file = Path(self.file).with_name(f"{speed}.toml")
            file.write_text(node.format(1) + node.format(speed))
            ways[label] = (str(file), {})
        names = ["solve_products", "logistic", "kmeans", "correlation", "heat"]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            try:
                os.sched_setaffinity(rival.pid, {second})
                mean = geometric_mean(self.compare("one slow rank", launcher, ways, names))
            finally:
                rival.kill()
        verdict(f"\ngeometric mean {mean:.2f}", "below 1; 0.67 is ideal", mean < 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="workloads, in place of the usual")
    parser.add_argument("--more", action="store_true", help="twenty programs of other kinds")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the leading size")
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.names += list(OTHERS) if options.more else []
    if unknown := set(options.names) - set(EVERY):
        parser.error(f"no workload is called {unknown.pop()}; there are {', '.join(EVERY)}")
    if options.serve:
        serve(options.serve)
    else:
        with tempfile.TemporaryDirectory() as folder:
            for part in options.parts:
                os.environ["PARTITA_CACHE_DIR"] = str(Path(folder, part))
                try:
                    getattr(Bench(options, Path(folder)), part.replace("-", "_"))()
                except netns.Unavailable as reason:
                    print(f"\nNOT RUN: {part}, because {reason}")


if __name__ == "__main__":
    main()
