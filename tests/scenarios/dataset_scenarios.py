"""Collective calls on datasets. Every rank of one launch runs all of these, in one folder."""

import contextlib
import os
from pathlib import Path

import numpy as np
import partita
import pytest
from call_support import assert_same
from dataset_support import contents, counted_reads, path_for, read, write
from file_scenarios import keep_ranks_apart, names, on_root
from partita import errors
from partita._files.datasets import saving
from recording_support import recorded

X = np.random.default_rng(5).integers(0, 9, (1200, 660)).astype(float)
KINDS = ["hdf5", "netcdf", "zarr3"]


@contextlib.contextmanager
def watched_writes(before):
    """Calls `before` with each box that this rank is about to save."""
    original = saving._write_share

    def write_share(target, values, *others):
        original(target, lambda box: (before(box), values(box))[1], *others)

    saving._write_share = write_share
    try:
        yield
    finally:
        saving._write_share = original


def each_rank_moves_its_own_part(kind):
    path, world = path_for(".", kind), partita.world()
    on_root(write, kind, path, "x", X, (1200, 22))

    @partita.jit(scheduler="in-order")
    def program(path):
        y = np.sin(partita.load(path, dataset="x"))
        partita.save(path, y, dataset="plain")
        partita.save(path, y, dataset="cut", chunks=(100, 600), compression="gzip")

    written = []
    with counted_reads() as counts, watched_writes(written.append):
        program(path)
    assert 0 < counts.total() <= 2 * 30 // world.size
    saved = sum(X[box].size for box in written)
    assert 0.4 < saved / (2 * X.size / world.size) < 1.6
    assert_same(read(kind, path, "plain"), np.sin(X))
    assert_same(read(kind, path, "cut"), np.sin(X))


def failures_reach_every_rank_and_change_nothing(kind):
    path, world = path_for(".", kind), partita.world()
    world.barrier()
    before = contents(".")

    def fail(box):
        if world.rank == 1:
            raise OSError(28, "No space left on device")

    with watched_writes(fail), pytest.raises(OSError, match=f"No space.*{path.name}"):
        partita.jit(lambda x: partita.save(path, x + 1, dataset="x"))(X)
    with pytest.raises(errors.DisagreementError, match="different"):
        partita.jit(lambda x: partita.save(path, x + 1, dataset=f"x{world.rank}"))(X)
    world.barrier()
    assert contents(".") == before
    world.barrier()


def a_loaded_array_outlives_its_replacement(kind):
    def program(path):
        x = partita.load(path, dataset="x")
        partita.save(path, x + 1, dataset="x")
        return x.sum()

    path = path_for(".", kind)
    assert recorded(program, "planned recipes")(path) == X.sum()
    assert_same(read(kind, path, "x"), X + 1)


def run(folder):
    on_root(Path(folder).mkdir)
    os.chdir(folder)
    for kind in KINDS:
        each_rank_moves_its_own_part(kind)
        failures_reach_every_rank_and_change_nothing(kind)
    keep_ranks_apart()
    for kind in KINDS:
        a_loaded_array_outlives_its_replacement(kind)
    partita.world().barrier()
    assert names() == ["data.h5", "data.nc", "data.zarr"]
