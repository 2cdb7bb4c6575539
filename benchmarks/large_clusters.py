"""What it takes to plan for large clusters, and the simulated speed-ups of those plans.

The arrays are resident, and have 2**32 elements (2,048**3 for the stencil). Nodes have 64 cores and
links of 100 Gbit/s, and a single node has 128 cores. Each plan is made by a process of its own.
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import partita
from timing import print_heading, print_row

sys.path.append(str(Path(__file__).parent.parent / "tests/programs"))
from scalable import programs

SIDE = 2**16
PROGRAMS = programs(SIDE, 2048) | {
    "cholesky": (lambda a: np.linalg.cholesky(a), [(SIDE, SIDE)]),
    "argsort": (lambda x: np.argsort(x, kind="stable"), [(SIDE**2,)]),
    "gather": (lambda x, at: x[at.astype(int)], [(SIDE**2,)] * 2),
    "bincount": (lambda x: np.bincount(x.astype(int), minlength=SIDE**2), [(SIDE**2,)]),
}
CLUSTER = """[[nodes]]
count = {}
cores = {}
memory = "1 TiB"
[links.network]
latency = "2 us"
bandwidth = "100 Gbit/s"
"""
# A planner that needs more has failed, and should not take the machine with it.
MOST_BYTES = 6 * 10**9


def plan(name: str, nodes: int, cores: int) -> partita.Plan:
    function, shapes = PROGRAMS[name]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "cluster.toml")).write_text(CLUSTER.format(nodes, cores))
        cluster = partita.Cluster.from_file(file)
    specs = [partita.spec(shape, resident=True) for shape in shapes]
    return partita.compile(function, *specs, cluster=cluster, outputs="resident")


def measure(name: str, nodes: int, explains: bool) -> list[str]:
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    began = time.process_time()
    made = plan(name, nodes, 64 if nodes > 1 else 128)
    seconds = time.process_time() - began
    memory = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if explains:
        print(made.explain(), file=sys.stderr)
    speed_up = plan(name, 1, 1).makespan / made.makespan
    return [f"{seconds:.2f} s", f"{memory / 1e9:.2f} GB", f"{speed_up:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PROGRAMS)}")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 16, 256, 1024])
    parser.add_argument("--explain", action="store_true")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.names[0], options.nodes[0], options.explain)))
        return
    print_heading(["program", "nodes", "planning, CPU", "its memory", "simulated speed-up"])
    for name in options.names or PROGRAMS:
        for nodes in map(str, options.nodes):
            words = [sys.executable, __file__, name, "--nodes", nodes, "--measure"]
            done = subprocess.run(words + ["--explain"] * options.explain, stdout=subprocess.PIPE)
            print_row([name, nodes, *(["FAILED"] if done.returncode else json.loads(done.stdout))])


if __name__ == "__main__":
    main()
