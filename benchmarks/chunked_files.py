"""Datasets of ten times the memory budget: time and real peak memory, beside a loop over chunks.

The loop is what a careful user would write with the format's own library, and like Partita it
flushes what it saves to the disk. Each case runs in processes of its own, with its file in the
system's cache. The benchmark fails if Partita's process grows by more than the budget. For two
ranks, add `--launcher "mpiexec -n 2"`.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import netCDF4
import numpy as np
import partita
import zarr
from memory import MIB, status_bytes
from timing import check_equal, print_heading, print_row, seconds_of, shown

COLUMNS, TIMES_THE_BUDGET = 4000, 10


class Case(NamedTuple):
    suffix: str
    #: `None` along an axis is all of it.
    chunks: tuple[int | None, int] | None
    is_compressed: bool = True


CASES = {
    "hdf5": Case(".h5", None, False),
    "hdf5-chunks": Case(".h5", (256, 500), False),
    "hdf5-gzip": Case(".h5", (256, 500)),
    "hdf5-columns": Case(".h5", (None, 8)),
    "netcdf": Case(".nc", None, False),
    "netcdf-gzip": Case(".nc", (256, 500)),
    "zarr": Case(".zarr", (256, 500)),
    "zarr-columns": Case(".zarr", (None, 8)),
}


def chunks_of(case: Case, rows: int) -> tuple[int, int] | None:
    return None if case.chunks is None else (case.chunks[0] or rows, case.chunks[1])


def boxes(case: Case, rows: int) -> Iterator[tuple[slice, slice]]:
    height, width = chunks_of(case, rows) or (32, COLUMNS)
    for top, left in itertools.product(range(0, rows, height), range(0, COLUMNS, width)):
        yield slice(top, min(top + height, rows)), slice(left, left + width)


@contextlib.contextmanager
def opened(case: Case, path: Path, rows: int | None = None) -> Iterator[Any]:
    """With `rows` it is made anew, and compressed as `partita.save` would do it."""
    shape, chunks = (rows, COLUMNS), rows and chunks_of(case, rows)
    if case.suffix == ".zarr":
        group = zarr.open_group(path, mode="w" if rows else "r")
        yield (
            group.create_array("x", shape=shape, chunks=chunks, dtype="f8") if rows else group["x"]
        )
    elif case.suffix == ".h5":
        with h5py.File(path, "w" if rows else "r") as file:
            filters = {"compression": "gzip", "shuffle": True} if case.is_compressed else {}
            yield (
                file.create_dataset("x", shape, "f8", chunks=chunks, **filters)
                if rows
                else file["x"]
            )
    else:
        with netCDF4.Dataset(path, "w" if rows else "r") as file:
            if rows:
                axes = [file.createDimension(*axis) for axis in zip("rc", shape, strict=True)]
                filters = {"compression": "zlib"} if case.is_compressed else {"fill_value": False}
                file.createVariable("x", "f8", axes, chunksizes=chunks, **filters)
            yield file["x"]


def make_file(case: Case, path: Path, rows: int) -> None:
    """Measurements with a few significant bits, which compress as real ones do."""
    random = np.random.default_rng(0)
    with opened(case, path, rows) as dataset:
        for box in boxes(case, rows):
            dataset[box] = random.integers(0, 64, [it.stop - it.start for it in box]) / 8


def reduce_by_hand(case: Case, source: Path, target: Path) -> Any:
    with opened(case, source) as dataset:
        totals = np.zeros(COLUMNS)
        for box in boxes(case, rows := dataset.shape[0]):
            totals[box[1]] += np.asarray(dataset[box]).sum(axis=0)
    return totals / rows


def transform_by_hand(case: Case, source: Path, target: Path) -> Any:
    with opened(case, source) as old, opened(case, target, old.shape[0]) as new:
        for box in boxes(case, old.shape[0]):
            new[box] = 2 * np.asarray(old[box]) + 1
    for path in filter(Path.is_file, [target, *target.rglob("*")]):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def reduce(case: Case, source: Path, target: Path) -> Any:
    return partita.load(source, dataset="x").mean(axis=0)


def transform(case: Case, source: Path, target: Path) -> Any:
    x = partita.load(source, dataset="x")
    chunks = chunks_of(case, len(x))
    compression = "gzip" if case.is_compressed and case.suffix != ".zarr" else None
    partita.save(target, 2 * x + 1, dataset="x", chunks=chunks, compression=compression)


PROGRAMS = {"reduce": (reduce, reduce_by_hand), "transform": (transform, transform_by_hand)}


def probe(engine: str, program: str, case: Case, folder: Path, memory: int) -> None:
    """Prints, on each rank, the time to plan and make one call, and how far the process grew."""
    ours, by_hand = PROGRAMS[program]
    function = partita.jit(ours, memory=memory) if engine == "partita" else by_hand
    source, target = folder / f"source{case.suffix}", folder / f"{engine}{case.suffix}"
    # The code of the libraries is no part of a budget.
    with opened(case, source) as dataset:
        dataset[0, 0]
    partita.jit(lambda x: (2 * x).mean(axis=0))(np.ones((999, 999), "f4"))
    # Writing 5 resets the kernel's record of the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before, results = status_bytes("VmRSS"), []
    seconds = seconds_of(lambda: results.append(function(case, source, target)))
    growth = status_bytes("VmHWM") - before
    if partita.world().rank == 0:
        means = results[0] if program == "reduce" else reduce_by_hand(case, target, target)
        np.save(folder / f"{engine}.npy", means)
    sys.stdout.write(json.dumps([growth, seconds]) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--programs", nargs="+", default=list(PROGRAMS), choices=list(PROGRAMS))
    parser.add_argument("--budget", type=int, default=64, help="in MiB")
    parser.add_argument("--launcher", default="", help="the command that starts Partita's ranks")
    parser.add_argument("--folder", type=Path, help="where to put the files")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    options = parser.parse_args()
    memory = options.budget * MIB
    if options.probe:
        probe(options.probe, options.programs[0], CASES[options.cases[0]], options.folder, memory)
        return

    def measure(engine: str, program: str, name: str, folder: str, launcher: str = "") -> Any:
        settings = ["--probe", engine, "--folder", folder, "--budget", str(options.budget)]
        command = [sys.executable, __file__, name, *settings, "--programs", program]
        lines = subprocess.check_output([*shlex.split(launcher), *command]).splitlines()
        return np.max([json.loads(line) for line in lines], axis=0)

    print_heading(["case", "program", "Partita", "MiB", "chunk loop", "MiB", "loop / Partita"])
    for name in options.cases:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            rows = -(-TIMES_THE_BUDGET * memory // (8 * COLUMNS))
            make_file(CASES[name], Path(folder, f"source{CASES[name].suffix}"), rows)
            for program in options.programs:
                growth, seconds = measure("partita", program, name, folder, options.launcher)
                their_growth, theirs = measure("loop", program, name, folder)
                check_equal(name, *(np.load(f"{folder}/{it}.npy") for it in ("partita", "loop")))
                cells = [shown(seconds), f"{growth / MIB:.0f}", shown(theirs)]
                cells += [f"{their_growth / MIB:.0f}", f"{theirs / seconds:.2f}"]
                print_row([name, program, *cells])
                if growth > memory:
                    raise SystemExit(f"{name} grew by {growth} bytes, with a budget of {memory}")


if __name__ == "__main__":
    main()
