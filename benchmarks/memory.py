"""Peak memory beside NumPy's and the plan's, and how time and memory grow with the work."""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import partita
from limits import NEEDS
from programs import WORKLOADS
from timing import print_heading, print_row, seconds_of

LARGE = [name for name in WORKLOADS if name != "kalman_small"]
MIB = 1 << 20


def status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def probe(name: str, engine: str, scale: float) -> dict[str, float]:
    """In a process of its own: how far a call raises the resident set, and a later call's time."""
    workload = WORKLOADS[name]
    args = workload.inputs(scale)
    function = partita.jit(workload.function) if engine == "partita" else workload.function
    # Writing 5 resets the kernel's record of the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    function(*args)
    found = {"growth": float(status_bytes("VmHWM") - before)}
    if engine == "partita":
        found["planned"] = function.plan(*args).peak_memory[0]
        found["seconds"] = min(seconds_of(partial(function, *args)) for _ in range(3))
    return found


def run_probe(name: str, engine: str, scale: float = 1.0) -> dict[str, float]:
    command = [sys.executable, __file__, name, "--probe", engine, str(scale)]
    found: dict[str, float] = json.loads(subprocess.check_output(command))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=LARGE)
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.probe:
        print(json.dumps(probe(options.names[0], options.probe[0], float(options.probe[1]))))
        return
    sizes = ["Partita, MiB", "planned, MiB", "NumPy, MiB"]
    print_heading(["workload", *sizes, "ratio", "time at 10x", "memory at 10x"])
    for name in options.names:
        ours, numpy = run_probe(name, "partita"), run_probe(name, "numpy")
        work = [NEEDS[name](WORKLOADS[name].size * k)[0] for k in (1, 10)]
        power = math.log10(work[1] / work[0])
        large = run_probe(name, "partita", 10 ** (1 / power))
        megabytes = [f"{n / MIB:.0f}" for n in (ours["growth"], ours["planned"], numpy["growth"])]
        growth = [f"{large[key] / ours[key]:.1f}" for key in ("seconds", "growth")]
        print_row([name, *megabytes, f"{ours['growth'] / numpy['growth']:.2f}", *growth])


if __name__ == "__main__":
    main()
