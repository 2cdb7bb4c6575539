"""Times the workloads with a GPU beside CuPy and JAX on it, in one run, and checks every result.

Every contestant takes NumPy arrays and gives NumPy arrays, so all pay for the bus. A peer is also
timed with its arrays left on the GPU, which Partita cannot do between calls.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import partita
from peers import Args, Function, Run, as_tuple, for_jax, rebound
from programs import WORKLOADS
from timing import best_seconds, check_equal, print_heading, print_row, shown


def on_cupy(function: Function, args: Args) -> tuple[Run, Run]:
    import cupy

    program, resident = rebound(function, cupy), [cupy.asarray(a) for a in args]

    def from_host() -> Any:
        return [cupy.asnumpy(r) for r in as_tuple(program(*map(cupy.asarray, args)))]

    def in_place() -> None:
        program(*resident)
        cupy.cuda.Device().synchronize()

    return from_host, in_place


def on_jax(function: Function, args: Args) -> tuple[Run, Run]:
    import jax

    jax.config.update("jax_enable_x64", True)
    program, resident = jax.jit(for_jax(function)), jax.device_put(args)
    return (
        lambda: jax.device_get(program(*args)),
        lambda: jax.block_until_ready(program(*resident)),
    )


def cupy_has_gpu() -> bool:
    import cupy

    return bool(cupy.cuda.is_available())


def jax_has_gpu() -> bool:
    # JAX would otherwise take most of the GPU's memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    return bool(jax.default_backend() == "gpu")


PEERS = {"cupy": (cupy_has_gpu, on_cupy), "jax": (jax_has_gpu, on_jax)}


def is_usable(name: str, has_gpu: Callable[[], bool]) -> bool:
    try:
        if has_gpu():
            return True
        print(f"{name} is left out: it finds no GPU")
    except (ImportError, RuntimeError) as error:
        print(f"{name} is left out: {error}")
    return False


def measure(
    name: str, cluster: partita.Cluster, peers: list[str], options: argparse.Namespace
) -> list[str]:
    function, args = WORKLOADS[name].function, WORKLOADS[name].inputs(options.scale)
    expected = function(*args)
    mixed = partita.jit(function, cluster=cluster, scheduler=options.scheduler)
    calls: dict[str, Run] = {
        "partita": partial(mixed, *args),
        "cores": partial(partita.jit(function, cluster=partita.Cluster.local()), *args),
    }
    for contestant, call in calls.items():
        check_equal(f"{name} on {contestant}", call(), expected)
    for peer in peers:
        calls[peer], calls[f"{peer} resident"] = PEERS[peer][1](function, args)
        check_equal(f"{name} on {peer}", calls[peer](), expected)
    seconds = best_seconds(calls, options.repeats)
    lead = f"{min(seconds[peer] for peer in peers) / seconds['partita']:.2f}" if peers else "-"
    run = mixed.plan(*args).last_run
    assert run is not None
    return [name, *map(shown, seconds.values()), lead, str(run.device_tasks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--devices", default="gpu", help='"gpu", "all", or part of a name')
    parser.add_argument("--cluster", help="a file from `partita measure`, instead of estimates")
    parser.add_argument("--scheduler", default="auto")
    parser.add_argument("--scale", type=float, default=1.0, help="of the leading size")
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    try:
        cluster = partita.Cluster.local(devices=options.devices)
    except (partita.DeviceError, ValueError) as error:
        sys.exit(f"Nothing was timed: {error}")
    if options.cluster:
        cluster = partita.Cluster.from_file(options.cluster)
    if options.devices != "gpu":
        print("These devices may include a CPU's driver, whose times say nothing of a GPU.")
    peers = [name for name, (has_gpu, _) in PEERS.items() if is_usable(name, has_gpu)]
    columns = [column for peer in peers for column in (peer, f"{peer} resident")]
    print_heading(["workload", "partita", "cores alone", *columns, "lead", "device tasks"])
    for name in options.names or WORKLOADS:
        print_row(measure(name, cluster, peers, options))


if __name__ == "__main__":
    main()
