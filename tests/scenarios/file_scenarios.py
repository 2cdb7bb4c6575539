"""Collective calls on files. Every rank of one launch runs all of these, in one folder."""

import contextlib
import ctypes
import errno
import itertools
import os
import resource
import time
from pathlib import Path

import numpy as np
import partita
import pytest
from call_support import SPREAD, assert_same
from programs import correlation
from recording_support import recorded

X = np.random.default_rng(5).standard_normal((4000, 40))


def names(folder="."):
    return sorted(os.listdir(folder))


@contextlib.contextmanager
def disk_full_after(size):
    """Writes beyond `size` bytes of a file fail, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def on_root(action, *args):
    partita.world().barrier()
    if partita.world().rank == 0:
        action(*args)
    partita.world().barrier()


def keep_ranks_apart():
    """Hides this rank's open files from the others, as being on another host would."""
    partita.world().barrier()
    libc, set_dumpable, version = ctypes.CDLL(None), 4, 0x20080522
    assert libc.prctl(set_dumpable, 0, 0, 0, 0) == 0
    # Root would see them all the same, so it gives up its privileges.
    assert libc.capset((ctypes.c_uint32 * 2)(version, 0), (ctypes.c_uint32 * 6)()) == 0
    partita.world().barrier()


def standardise(source, target):
    x = partita.load(source)
    partita.save(target, np.tanh(x - x.mean(axis=0)))
    return correlation(x)


def each_rank_reads_and_writes_its_own_tiles():
    plan = partita.compile(standardise, "x.npy", "y.npy", memory="400 KiB", scheduler="in-order")
    assert_same(plan("x.npy", "y.npy"), correlation(X))
    assert_same(np.load("y.npy"), np.tanh(X - X.mean(axis=0)))
    assert {task.rank for task in plan.schedule} == {0, 1}
    assert max(plan.last_run.peak_memory) <= 400 << 10
    assert plan.last_run.bytes_sent < X.nbytes / 4
    before = np.load("y.npy")
    assert_same(plan("y.npy", "y.npy"), correlation(before))
    assert_same(np.load("y.npy"), np.tanh(before - before.mean(axis=0)))


def failures_reach_every_rank_and_leave_the_older_file():
    jitted, rank = partita.jit(standardise, **SPREAD), partita.world().rank
    on_root(np.save, "small.npy", X[:30, :9])
    older = np.load("y.npy")
    with pytest.raises(FileNotFoundError, match=r"missing\.npy"):
        jitted("missing.npy" if rank else "small.npy", "y.npy")
    recording = recorded(standardise, **SPREAD)
    for full, function in itertools.product((0, 1), (jitted, recording)):
        limit = disk_full_after(200) if rank == full else contextlib.nullcontext()
        with limit, pytest.raises(OSError, match=r"y\.npy.*too large"):
            function("small.npy", "y.npy")
        assert_same(np.load("y.npy"), older)
        assert names() == ["small.npy", "x.npy", "y.npy"]
        partita.world().barrier()
    with pytest.raises(partita.DisagreementError, match="save to different paths"):
        jitted("small.npy", f"{rank}.npy")
    with pytest.raises(partita.DisagreementError, match="different files for `source`"):
        jitted("x.npy" if rank else "y.npy", "z.npy")

    @partita.op(result=lambda x: x)
    def cut_short(x):
        os.truncate("small.npy", 500)
        return x

    def changed(source):
        x = partita.load(source)
        partita.save("y.npy", x + cut_short(x[0]))

    with pytest.raises(OSError, match=r"small\.npy: the file changed"):
        partita.jit(changed, **SPREAD)("small.npy")
    with pytest.raises(ValueError, match=r"small\.npy: the file is truncated"):
        jitted("small.npy", "y.npy")
    assert names() == ["small.npy", "x.npy", "y.npy"]
    assert_same(np.load("y.npy"), older)


def a_memmap_may_be_on_rank_0_alone():
    mapped = np.load("x.npy", mmap_mode="r")
    sums = partita.jit(lambda x: x.sum(axis=0), scheduler="round-robin", tile=500)
    for argument in (mapped, partita.spec(X.shape) if partita.world().rank else mapped, X):
        assert_same(sums(argument), X.sum(axis=0))


def a_rank_that_comes_early_reads_the_newer_file():
    def once(path):
        return partita.load(path) + 0

    def looped(path):
        return partita.repeat(1, lambda total: total + partita.load(path), np.zeros(X.shape))

    for function, order in [(once, "C"), (once, "F"), (looped, "C")]:
        jitted = partita.jit(function, scheduler="in-order", tile=500)
        on_root(np.save, "new.npy", X.copy(order))
        assert_same(jitted("new.npy"), X)
        if partita.world().rank == 0:
            time.sleep(0.2)
            partita.save("new.npy", (X + 1).copy(order))
        assert_same(jitted("new.npy"), X + 1)


def fill_the_disk(folder):
    """On any number of ranks, in a folder with room for 1 MiB."""
    os.chdir(folder)
    on_root(np.save, "y.npy", X[:100])
    free = os.statvfs(".").f_bavail

    def double(x):
        partita.save("first.npy", x[0])
        partita.save("y.npy", 2 * x)

    def assert_refused(function):
        with pytest.raises(
            OSError, match=r"No space left.*(y|first)\.npy|\.npy: No space"
        ) as raised:
            function(X)
        assert raised.value.errno == errno.ENOSPC
        partita.world().barrier()
        assert_same(np.load("y.npy"), X[:100])

    jitted = partita.jit(double, scheduler="round-robin", tile=500)
    for function in (jitted, lambda x: partita.save("y.npy", x)):
        assert_refused(function)
        assert (names(), os.statvfs(".").f_bavail) == (["y.npy"], free)
        partita.world().barrier()
    # Now there is no room even for a header.
    on_root(Path("filler").write_bytes, bytes(free * os.statvfs(".").f_bsize))
    assert_refused(jitted)
    on_root(os.remove, "filler")
    assert names() == ["y.npy"]
    jitted(X[:1500])
    assert_same(np.load("y.npy"), 2 * X[:1500])


def run(folder):
    os.chdir(folder)
    on_root(np.save, "x.npy", X)
    each_rank_reads_and_writes_its_own_tiles()
    failures_reach_every_rank_and_leave_the_older_file()
    a_memmap_may_be_on_rank_0_alone()
    a_rank_that_comes_early_reads_the_newer_file()
