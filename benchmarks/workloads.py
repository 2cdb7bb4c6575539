"""Times the workloads on every core beside the peers, in one run, and checks every result."""

from __future__ import annotations

import argparse
import statistics
from dataclasses import dataclass
from functools import partial

import partita
from limits import Limits, measure_limits
from more_programs import MORE_WORKLOADS
from peers import ENGINES
from programs import WORKLOADS, Workload
from science_programs import SCIENCE_WORKLOADS
from timing import (
    best_seconds,
    check_equal,
    geometric_mean,
    print_heading,
    print_row,
    seconds_of,
    shown,
)

PEERS = ["numpy", "jax", "pytensor", "dask"]
HAND_TUNED = ["heat", "gravity"]


@dataclass
class Result:
    seconds: dict[str, float]
    first_call: float
    predicted: float

    def lead(self) -> float:
        """How many times faster than the fastest peer."""
        return min(self.seconds[p] for p in PEERS if p in self.seconds) / self.seconds["partita"]


def measure(name: str, workload: Workload, peers: list[str], scale: float, repeats: int) -> Result:
    args = workload.inputs(scale)
    expected = workload.function(*args)
    jitted = partita.jit(workload.function)
    calls = {"partita": partial(jitted, *args)}
    first_call = seconds_of(calls["partita"])
    if "jax" in peers and name in HAND_TUNED:
        peers = [*peers, "jax_tuned"]
    calls |= {peer: ENGINES[peer](workload.function, args) for peer in peers}
    for contestant, call in calls.items():
        check_equal(f"{name} on {contestant}", call(), expected)
    return Result(best_seconds(calls, repeats), first_call, jitted.plan(*args).makespan)


def print_table(
    workloads: dict[str, Workload], peers: list[str], limits: Limits, options: argparse.Namespace
) -> None:
    names = [name for name in workloads if name in options.names or not options.names]
    if not names:
        return
    tuned = ["jax_tuned"] if "jax" in peers and set(names) & set(HAND_TUNED) else []
    columns = ["partita", *peers, *tuned]
    print_heading(["workload", *columns, "lead", "first call", "predicted", "share of limit"])
    leads = []
    for name in names:
        result = measure(name, workloads[name], peers, options.scale, options.repeats)
        leads.append(result.lead())
        times = [shown(result.seconds.get(column)) for column in columns]
        size = int(workloads[name].size * options.scale)
        share = limits.share(name, size, result.seconds["partita"])
        lead = f"{result.lead():.2f}"
        print_row([name, *times, lead, shown(result.first_call), shown(result.predicted), share])
    print(
        f"\nlead over the fastest peer: geometric mean {geometric_mean(leads):.2f}, "
        f"median {statistics.median(leads):.2f}, least {min(leads):.2f}"
    )


def main() -> None:
    known = [*WORKLOADS, *MORE_WORKLOADS, *SCIENCE_WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(known)}")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the leading size")
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    limits = measure_limits()
    print(f"limits: {limits.flops / 1e9:.0f} GFLOP/s, {limits.bandwidth / 1e9:.0f} GB/s")
    print_table(WORKLOADS, options.peers, limits, options)
    # PyTensor and Dask would need these programs rewritten.
    unchanged = [peer for peer in options.peers if peer in ("numpy", "jax")] or ["numpy"]
    print_table(MORE_WORKLOADS, unchanged, limits, options)
    print_table(SCIENCE_WORKLOADS, ["numpy"], limits, options)


if __name__ == "__main__":
    main()
