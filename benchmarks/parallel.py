"""One core, two threads and two MPI ranks, beside hand-written mpi4py and Dask distributed."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import partita
from peers import on_dask
from programs import WORKLOADS
from timing import (
    best_seconds,
    check_equal,
    geometric_mean,
    print_heading,
    print_row,
    seconds_of,
    shown,
)

LARGE = [name for name in WORKLOADS if name != "kalman_small"]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def serve(name: str) -> None:
    """Under the launcher: times one call of what rank 0 reads from its input, again and again."""
    from by_hand import BY_HAND, COMM

    workload = WORKLOADS[name]
    args = workload.inputs()
    jitted = partita.jit(workload.function, inputs="replicated", outputs="root")
    calls = {"ranks": partial(jitted, *args)}
    if name in BY_HAND:
        calls["mpi4py"] = partial(BY_HAND[name], *args)
    results = {contestant: call() for contestant, call in calls.items()}
    if COMM.rank == 0:
        expected = workload.function(*args)
        for contestant, result in results.items():
            check_equal(f"{name} on {contestant}", result, expected)
        print(json.dumps(list(calls)), flush=True)
    del results
    while True:
        request = sys.stdin.readline().strip() if COMM.rank == 0 else None
        # A blocking wait would spin, and take a core from the contestant being timed.
        arrival = COMM.Ibarrier()
        while not arrival.Test():
            time.sleep(0.02)
        if not (request := COMM.bcast(request)):
            return
        COMM.Barrier()
        seconds = min(seconds_of(calls[request]) for _ in range(2))
        if COMM.rank == 0:
            print(seconds, flush=True)


def measure(name: str, launcher: list[str], repeats: int) -> dict[str, float]:
    workload = WORKLOADS[name]
    args = workload.inputs()
    expected = workload.function(*args)
    calls: dict[str, Callable[[], Any]] = {}
    for label, cores in [("one core", 1), ("threads", 2)]:
        jitted = partita.jit(workload.function, cluster=partita.Cluster.local(cores))
        calls[label] = partial(jitted, *args)
    if name in ("heat", "logistic"):
        calls["dask"] = on_dask(workload.function, args)
    for contestant, call in calls.items():
        check_equal(f"{name} on {contestant}", call(), expected)

    command = [*launcher, "-n", "2", sys.executable, __file__, "--serve", name]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | ONE_THREAD | AS_ROOT, **pipes) as job:
        assert job.stdin and job.stdout
        remote = json.loads(job.stdout.readline())
        best: dict[str, float] = {}
        for _ in range(repeats):
            times = best_seconds(calls, 1)
            # Dask takes seconds a call, and is too far behind for repeats to matter.
            calls.pop("dask", None)
            for contestant in remote:
                print(contestant, file=job.stdin, flush=True)
                times[contestant] = float(job.stdout.readline())
            best |= {key: min(value, best.get(key, value)) for key, value in times.items()}
        print(file=job.stdin, flush=True)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LARGE)
    parser.add_argument("--launcher", default="mpiexec", help="with its options")
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return

    from dask.distributed import Client

    columns = ["one core", "threads", "ranks", "mpi4py", "dask"]
    print_heading(["workload", *columns, "threads over one core", "ranks over threads"])
    shares = []
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        for name in options.names:
            best = measure(name, options.launcher.split(), options.repeats)
            shares.append(best["threads"] / best["ranks"])
            ratios = [f"{best['one core'] / best['threads']:.2f}", f"{shares[-1]:.2f}"]
            print_row([name, *(shown(best.get(column)) for column in columns), *ratios])
    print(f"\nspeed of ranks over threads: geometric mean {geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main()
