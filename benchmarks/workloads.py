"""Times the workloads on every core beside the peers, in one run, and checks every result."""

from __future__ import annotations

import argparse
import statistics
from dataclasses import dataclass
from functools import partial

from peers import ENGINES
from programs import WORKLOADS, Workload
from timing import (
    best_seconds,
    check_equal,
    geometric_mean,
    print_heading,
    print_row,
    seconds_of,
    shown,
)

import partita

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the leading size")
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    columns = ["partita", *options.peers, *(["jax_tuned"] if "jax" in options.peers else [])]
    print_heading(["workload", *columns, "lead", "first call", "predicted"])
    leads = []
    for name in options.names or WORKLOADS:
        result = measure(name, WORKLOADS[name], options.peers, options.scale, options.repeats)
        leads.append(result.lead())
        times = [shown(result.seconds.get(column)) for column in columns]
        extras = [f"{result.lead():.2f}", shown(result.first_call), shown(result.predicted)]
        print_row([name, *times, *extras])
    print(
        f"\nlead over the fastest peer: geometric mean {geometric_mean(leads):.2f}, "
        f"median {statistics.median(leads):.2f}, least {min(leads):.2f}"
    )


if __name__ == "__main__":
    main()
