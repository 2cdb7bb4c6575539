"""One core, two threads and two MPI ranks, beside hand-written mpi4py and Dask distributed.

Nothing else runs during a timing: the ranks are stopped between their turns, and Dask's workers
start last. The ceiling is what this machine gives two independent one-core runs at once, over one
alone. It is below 2 where cores share arithmetic units, caches or memory bandwidth.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import partita
from peers import on_dask
from programs import WORKLOADS
from timing import (
    SAMPLE_SECONDS,
    best_seconds,
    check_equal,
    geometric_mean,
    print_heading,
    print_row,
    seconds_of,
    shown,
)

LARGE = [name for name in WORKLOADS if name != "kalman_small"]
ON_DASK = ["heat", "logistic"]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def on_cores(name: str, cores: int, args: tuple[Any, ...]) -> Callable[[], Any]:
    jitted = partita.jit(WORKLOADS[name].function, cluster=partita.Cluster.local(cores))
    return partial(jitted, *args)


def serve(name: str) -> None:
    """Under the launcher: times every contestant once for each line on rank 0's input."""
    from by_hand import BY_HAND, COMM

    workload = WORKLOADS[name]
    args = workload.inputs()
    jitted = partita.jit(workload.function, inputs="replicated", outputs="root")
    calls = {"apart": on_cores(name, 1, args), "ranks": partial(jitted, *args)}
    if name in BY_HAND:
        calls["mpi4py"] = partial(BY_HAND[name], *args)
    results = {contestant: call() for contestant, call in calls.items()}
    processes = COMM.gather(os.getpid())
    if COMM.rank == 0:
        expected = workload.function(*args)
        for contestant, result in results.items():
            check_equal(f"{name} on {contestant}", result, expected)
        print(json.dumps(processes), flush=True)
    del results

    def sample(call: Callable[[], Any], times: int) -> float:
        COMM.Barrier()
        return float(max(COMM.allgather(seconds_of(call, times))))

    while COMM.bcast(sys.stdin.readline().strip() if COMM.rank == 0 else None):
        best = {}
        for contestant, call in calls.items():
            first = sample(call, 1)
            best[contestant] = min(first, sample(call, math.ceil(SAMPLE_SECONDS / first)))
        if COMM.rank == 0:
            print(json.dumps(best), flush=True)


@contextmanager
def stopped(processes: list[int]) -> Iterator[None]:
    """Idle ranks poll for messages, which would take time from whoever is being timed."""
    try:
        for process in processes:
            os.kill(process, signal.SIGSTOP)
        yield
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGCONT)


def measure(name: str, launcher: list[str], repeats: int) -> dict[str, float]:
    args = WORKLOADS[name].inputs()
    expected = WORKLOADS[name].function(*args)
    calls = {"one core": on_cores(name, 1, args), "threads": on_cores(name, 2, args)}
    for contestant, call in calls.items():
        check_equal(f"{name} on {contestant}", call(), expected)

    best: dict[str, float] = {}
    command = [*launcher, "-n", "2", sys.executable, __file__, "--serve", name]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | ONE_THREAD | AS_ROOT, **pipes) as job:
        assert job.stdin and job.stdout
        ranks = json.loads(job.stdout.readline())
        for _ in range(repeats):
            with stopped(ranks):
                times = best_seconds(calls, 1)
            print("again", file=job.stdin, flush=True)
            times |= json.loads(job.stdout.readline())
            best |= {key: min(value, best.get(key, value)) for key, value in times.items()}
        print(file=job.stdin, flush=True)
    if name in ON_DASK:
        best["dask"] = seconds_on_dask(name, args, expected)
    return best


def seconds_on_dask(name: str, args: tuple[Any, ...], expected: Any) -> float:
    """One call after a first. Dask takes seconds, and is too far behind for repeats to matter."""
    from dask.distributed import Client

    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        call = on_dask(WORKLOADS[name].function, args)
        check_equal(f"{name} on dask", call(), expected)
        return seconds_of(call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LARGE)
    parser.add_argument("--launcher", default="mpiexec", help="with its options, for this host")
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return

    columns = ["one core", "threads", "ranks", "mpi4py", "dask"]
    print_heading(["workload", *columns, "threads over one core", "ceiling", "ranks over threads"])
    shares = []
    for name in options.names:
        best = measure(name, options.launcher.split(), options.repeats)
        shares.append(best["threads"] / best["ranks"])
        one = best["one core"]
        ratios = [f"{r:.2f}" for r in (one / best["threads"], 2 * one / best["apart"], shares[-1])]
        print_row([name, *(shown(best.get(column)) for column in columns), *ratios])
    print(f"\nspeed of ranks over threads: geometric mean {geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main()
