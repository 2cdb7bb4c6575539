"""Files far larger than the memory budget: time and real peak memory, beside Dask's.

Each case runs in a process of its own, with its files in the system's cache. At full size it needs
7 GB of disk. For two ranks, add `--launcher "mpiexec -n 2"`.

`--overlap` instead times one core on a file that is not cached, beside reading alone and computing
alone. With perfect overlap, both together take as long as the longer of the two.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import partita
from memory import MIB, status_bytes
from programs import correlation
from timing import check_equal, print_heading, print_row, seconds_of, shown

ROWS, COLUMNS, SIDE = 940_000, 400, 6000
#: What a process may grow by beyond its plan: code, stacks, the plan and the kernels' panels.
RESERVE = 32 * MIB

#: Each case's function of arrays, the files that it loads, and whether its result is saved.
CASES: dict[str, tuple[Callable[..., Any], list[str], bool]] = {
    "means": (lambda x: x.mean(axis=0), ["x"], False),
    "correlation": (correlation, ["x"], False),
    "transform": (lambda x: np.sqrt(np.abs(x)) + 1, ["x"], True),
    "product": (lambda a, b: a @ b, ["a", "b"], True),
}


#: The parts of a file that `--overlap` reads: one long run, and a short one from each long row.
OVERLAP_PARTS = {"whole rows": slice(None), "an eighth of each row": slice(0, 2048)}
OVERLAP_SHAPE = 8000, 16_384


def make_files(folder: Path, scale: float, names: set[str]) -> None:
    random, side = np.random.default_rng(0), round(SIDE * scale**0.5)
    shapes = {"x": (round(ROWS * scale), COLUMNS), "a": (side, side), "b": (side, side)}
    shapes["wide"] = round(OVERLAP_SHAPE[0] * scale), OVERLAP_SHAPE[1]
    for name in sorted(names):
        shape = shapes[name]
        array = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float64, shape)
        random.random(out=array)
        array.flush()


def with_partita(case: str, folder: Path, memory: str) -> tuple[Callable[[], Any], int]:
    function, names, saves = CASES[case]

    def program() -> Any:
        result = function(*[partita.load(folder / f"{name}.npy") for name in names])
        return partita.save(folder / "result.npy", result) if saves else result

    plan = partita.compile(program, memory=memory)
    return plan, plan.peak_memory[partita.world().rank]


def with_dask(case: str, folder: Path, memory: str) -> tuple[Callable[[], Any], int]:
    """Chunks of Dask's own size. Each maps its part alone, so that pages do not pile up."""
    dask: Any = importlib.import_module("dask.array")
    function, names, saves = CASES[case]

    def part(path: Path, block_info: Any) -> tuple[Any, tuple[slice, ...]]:
        box = tuple(slice(*span) for span in block_info[None]["array-location"])
        return np.load(path, mmap_mode="r+"), box

    def read(path: Path, block_info: Any = None) -> Any:
        mapped, box = part(path, block_info)
        return np.array(mapped[box])

    def write(block: Any, block_info: Any = None) -> Any:
        mapped, box = part(folder / "result.npy", block_info)
        mapped[box] = block
        mapped.flush()
        return block[:1, :1].copy()

    def load(name: str) -> Any:
        shape = np.load(folder / f"{name}.npy", mmap_mode="r").shape
        wanted = ("auto", -1) if name == "x" else "auto"
        chunks = dask.core.normalize_chunks(wanted, shape, dtype=float)
        reader = partial(read, folder / f"{name}.npy")
        return dask.map_blocks(reader, chunks=chunks, meta=np.empty((0, 0)))

    result = function(*map(load, names))
    if saves:
        np.lib.format.open_memmap(folder / "result.npy", "w+", result.dtype, result.shape)
        result = result.map_blocks(write, meta=np.empty((0, 0)))
    return result.compute, 0


def probe(engine: str, case: str, folder: Path, memory: str) -> None:
    """Prints, on each rank, one call's time and how far it raised the resident set."""
    world = partita.world()
    importlib.import_module("dask.array" if engine == "dask" else "partita")
    # Writing 5 resets the kernel's record of the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    call, planned = {"partita": with_partita, "dask": with_dask}[engine](case, folder, memory)
    results = []
    seconds = seconds_of(lambda: results.append(call()))
    growth = status_bytes("VmHWM") - before
    if world.rank == 0 and not CASES[case][2]:
        np.save(folder / "result.npy", results[0])
    sys.stdout.write(json.dumps([growth, planned, seconds]) + "\n")


def check(case: str, folder: Path) -> None:
    function, names, saves = CASES[case]
    arrays = [np.load(folder / f"{name}.npy", mmap_mode="r") for name in names]
    found = np.load(folder / "result.npy", mmap_mode="r")
    step = 1000 if saves else max(len(found), len(arrays[0]))
    for start in range(0, len(found), step):
        rows = slice(start, start + step)
        check_equal(case, found[rows], function(arrays[0][rows], *arrays[1:]))


def evict(path: Path) -> None:
    """Drops the file, and nothing else, from the system's cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def overlap(path: Path, part: str, repeats: int) -> None:
    """Reading alone is a call that computes next to nothing. Computing alone is the real call with
    the file cached, so it includes the copy from the cache to the core."""
    columns, one_core = OVERLAP_PARTS[part], partita.Cluster.local(cores=1)

    def work(x: Any) -> Any:
        return np.tanh(np.sin(x)).sum()

    light = partita.compile(lambda: partita.load(path)[:, columns].sum(), cluster=one_core)
    heavy = partita.compile(lambda: work(partita.load(path)[:, columns]), cluster=one_core)
    samples = []
    for _ in range(repeats):
        evict(path)
        reading, computing = seconds_of(light), seconds_of(heavy)
        evict(path)
        samples.append((reading, computing, seconds_of(heavy)))
    rows = np.array_split(np.load(path, mmap_mode="r")[:, columns], 100)
    check_equal(part, heavy(), sum(map(work, rows)))
    reading, computing, both = np.min(samples, axis=0)
    ratios = [both / max(reading, computing), both / (reading + computing)]
    print_row([part, *map(shown, (reading, computing, both)), *(f"{x:.2f}" for x in ratios)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="of the files' sizes")
    parser.add_argument("--memory", default="256 MiB")
    parser.add_argument("--launcher", default="", help="the command that starts Partita's ranks")
    parser.add_argument("--folder", type=Path, help="where to put the files")
    parser.add_argument("--overlap", action="store_true", help="time reads that miss the cache")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.probe:
        probe(options.probe, options.cases[0], options.folder, options.memory)
        return
    if options.overlap:
        print_heading(["part", "read alone", "compute alone", "both", "/ longer", "/ sum"])
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            make_files(Path(name), options.scale, {"wide"})
            for part in OVERLAP_PARTS:
                overlap(Path(name) / "wide.npy", part, repeats=3)
        return
    print_heading(["case", "Partita", "MiB", "planned, MiB", "Dask", "MiB", "Dask / Partita"])
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        make_files(folder, options.scale, {x for case in options.cases for x in CASES[case][1]})

        def measure(engine: str, case: str, launcher: str = "") -> list[list[float]]:
            settings = ["--probe", engine, "--folder", name, "--memory", options.memory]
            command = [*shlex.split(launcher), sys.executable, __file__, case, *settings]
            return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

        for case in options.cases:
            ranks = measure("partita", case, options.launcher)
            check(case, folder)
            (folder / "result.npy").unlink()
            growth, planned, seconds = max(ranks)
            cells = [case, shown(seconds), f"{growth / MIB:.0f}", f"{planned / MIB:.0f}"]
            if importlib.util.find_spec("dask"):
                [(their_growth, _, theirs)] = measure("dask", case)
                (folder / "result.npy").unlink()
                cells += [shown(theirs), f"{their_growth / MIB:.0f}", f"{theirs / seconds:.2f}"]
            print_row(cells)
            for growth, planned, _ in ranks:
                if growth > planned + RESERVE or planned > 1.5 * growth + RESERVE:
                    raise SystemExit(f"{case} grew by {growth} bytes, but planned for {planned}")


if __name__ == "__main__":
    main()
