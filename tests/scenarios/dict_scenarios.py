"""What every rank of a job checks of `ArrayDict` and `RMA_Dict`."""

import logging
import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, SimpleNamespace

import numpy as np
import partita
from partita import ArrayDict
from partita.compat import RMA_Dict
from pytest import raises

RANK, SIZE = partita.world().rank, partita.world().size
LAST = SIZE - 1
barrier = partita.world().barrier


@dataclass(frozen=True)
class Fragment:
    name: str


def same(got, expected):
    if isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for pair in zip(got, expected, strict=True):
            same(*pair)
    elif expected is None:
        assert got is None
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def samples(rank):
    grid = np.arange(24.0).reshape(2, 3, 4) + rank
    frozen = grid.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + grid.tobytes(), offset=1)
    layouts = [grid, grid.T, grid[:, ::2], grid[::-1], grid.transpose(1, 0, 2), frozen, unaligned]
    dtypes = ["?", "i1", "u2", ">i4", "u8", "f2", "f4", ">f8", "g", "c8", ">c16", "G"]
    few = [np.zeros((0, 3)), np.array(7.5 + rank), np.broadcast_to(rank, (3, 2))]
    others = [None, (), (grid.T, np.arange(3), np.zeros(0)), np.arange(300_000.0) + rank]
    return [*layouts, *(grid.astype(dtype) for dtype in dtypes), *few, *others]


def every_layout_and_dtype_comes_back():
    d = ArrayDict.from_dict({(RANK, index): value for index, value in enumerate(samples(RANK))})
    expected = {(r, index): value for r in range(SIZE) for index, value in enumerate(samples(r))}
    assert isinstance(d, Mapping)
    assert list(d) == list(expected)
    d.prefetch(list(d)[::2])
    for key, value in expected.items():
        same(d[key], value)
        same(d.view(key), value)
        assert d.get_location(key) == key[0]
        if isinstance(value, np.ndarray):
            assert (d.get_shape(key), d.get_dtype(key)) == (value.shape, value.dtype)
    assert d[LAST, 1].flags.f_contiguous


def keys_are_equal_when_python_says_so():
    keys = [1, "one", (1, ("a", 2.5)), None, frozenset("abc"), Fragment("x"), b"raw"]
    d = ArrayDict.from_dict({key: np.array(i) for i, key in enumerate(keys) if i % SIZE == RANK})
    assert [d[key] for key in keys] == list(range(len(keys)))
    assert d[1.0] == d[np.int64(1)] == 0
    assert d.get("absent") is None
    for ask in (d.__getitem__, d.view, d.get_shape, d.get_location, lambda k: d.prefetch([k])):
        with raises(KeyError) as caught:
            ask((1, 2))
        assert caught.value.args == ((1, 2),)
    with raises(ValueError, match="differs from its pickled copy"), d:
        if RANK == LAST:
            d[object()] = None
    assert len(d) == len(keys)


def misuse_is_refused():
    d = ArrayDict.from_dict({RANK: np.ones(2)})
    for change in (lambda: d.__setitem__(9, None), lambda: d.__delitem__(0)):
        with raises(RuntimeError, match="only inside"):
            change()
    with d.writable():
        for read in (lambda: d[0], lambda: 0 in d, lambda: len(d), lambda: d.view(0), d.clear):
            with raises(RuntimeError, match="leave the block"):
                read()
        for value in (
            [1.0],
            2.0,
            np.array(["a"]),
            np.array([None]),
            (np.ones(1), 3),
            np.ma.ones(1),
        ):
            with raises(TypeError, match="must"):
                d["bad"] = value
        with raises(KeyError):
            del d["absent"]
    assert list(d) == list(range(SIZE))


def later_blocks_replace_and_delete():
    d = ArrayDict.from_dict({RANK: np.full(3, RANK), ("gone", RANK): None})
    with d:
        d[(RANK + 1) % SIZE] = np.full(2, -RANK)
        del d["gone", (RANK + 1) % SIZE]
        d["fleeting"] = None
        del d["fleeting"]
    assert list(d) == list(range(SIZE))
    same(d[0], np.full(2, -LAST))
    assert d.get_location(0) == LAST


def a_failed_block_changes_nothing():
    d = ArrayDict.from_dict({RANK: np.ones(2)})
    if SIZE > 1:
        with raises(partita.DisagreementError, match="ranks 0 and 1 both wrote the key 'k'"), d:
            d["k"] = d[RANK] = np.zeros(2)
    with raises(ZeroDivisionError) as caught, d:
        d[RANK] = np.zeros(2)
        del d[0]
        if RANK == LAST:
            raise ZeroDivisionError("in the block")
    assert RANK == LAST or f"on rank {LAST}" in caught.value.__notes__[0]
    d.synchronize()
    assert list(d) == list(range(SIZE))
    same(d[LAST], np.ones(2))


def reads_and_views_are_independent():
    array = np.arange(1000.0)
    d = ArrayDict.from_dict({RANK: array, ("host", RANK, socket.gethostname()): None})
    array += 1
    d[LAST][:] = 0
    view = d.view(LAST)
    assert not view.flags.writeable
    if ("host", LAST, socket.gethostname()) in d:
        assert np.shares_memory(view, d.view(LAST))
        with raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True
    d.clear()
    assert len(d) == 0
    del d
    barrier()
    same(view, np.arange(1000.0))


def nothing_to_share():
    assert dict(ArrayDict.from_dict({})) == {}
    d = ArrayDict.from_dict({"empty": np.zeros((0, 3))} if RANK == LAST else {})
    same(d["empty"], np.zeros((0, 3)))


def resources():
    """Mapped windows, open files and threads."""
    maps = Path("/proc/self/maps").read_text().count("partita-window")
    return np.array([maps, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))])


def many_keys_need_few_windows():
    before = resources()
    d = ArrayDict.from_dict({key: np.array([key]) for key in range(RANK, 10_000, SIZE)})
    assert len(d) == 10_000
    assert d._native.windows == 1
    rng, model = np.random.default_rng(0), {}
    for block in range(40):
        with d:
            key, size = ("late", int(rng.integers(25))), int(rng.choice([1, 50, 200_000]))
            model[key] = np.full(size, block)
            if block % SIZE == RANK:
                d[key] = model[key]
        assert d._native.windows <= 8
    model |= {key: np.array([key]) for key in (0, 4_999, 9_999)}
    for key, value in model.items():
        same(d[key], value)
    d.clear()
    # An owner lets go once it has heard that every reader has.
    barrier()
    barrier()
    assert (resources() <= before).all()


def cycles_leave_nothing_behind(cycles):
    before = resources()
    for cycle in range(cycles):
        d = ArrayDict.from_dict({RANK: np.array([cycle])})
        assert d[LAST] == cycle
        d.clear()
    barrier()
    barrier()
    assert (resources() <= before).all()


def a_busy_owner_is_read(folder):
    """The owner computes, holding the GIL and making no call, until the read has succeeded."""
    flag = Path(folder) / "has-read"
    d = ArrayDict.from_dict({RANK: np.arange(500_000.0) + RANK})
    if RANK == LAST:
        same(d[0], np.arange(500_000.0))
        flag.touch()
    deadline = time.monotonic() + 60
    while RANK == 0 and not flag.exists():
        assert time.monotonic() < deadline, "the read is waiting for its owner"
        sum(range(100_000))


def the_adapter_keeps_its_callers_rules(mpi):
    rank, size = (0, 1) if mpi.disabled else (RANK, SIZE)
    d = RMA_Dict.from_dict(mpi, {rank: np.ones((2, 3)).T * rank, ("none", rank): None})
    assert (d.readable, d.local_data, len(d), size - 1 in d) == (True, {}, 2 * size, True)
    assert (d.get_shape(("none", 0)), d.get_dtype(("none", 0))) == (None, NoneType)
    for change in (lambda: d.__setitem__(9, None), lambda: d.__delitem__(0)):
        with raises(AttributeError):
            change()
    with d.writable():
        assert not d.readable
        with raises(AttributeError):
            d[0]
        for ask in (d.keys, d.values, lambda: len(d), lambda: 0 in d):
            with raises(RuntimeError):
                ask()
        with raises(ValueError, match="NumPy array"):
            d["bad"] = [1.0]
        d["draft"] = None
        assert d.local_data == {"draft": None}
        del d["draft"], d["none", rank]
    if size > 1:
        with raises(AttributeError, match="both wrote"), d:
            d["twice"] = None
    assert list(d.keys()) == list(range(size))

    records, logger = [], logging.getLogger("partita.compat")
    logger.setLevel(logging.DEBUG)
    logger.addFilter(records.append)
    same(d[size - 1], np.ones((3, 2)) * (size - 1))
    assert [record.levelno for record in records] == [logging.DEBUG]
    logger.removeFilter(records.append)
    logger.setLevel(logging.NOTSET)

    for location, element in enumerate(d.values()):
        if not mpi.disabled:
            facts = (element.location, element.shape, element.dtype, element.size)
            assert facts == (location, (3, 2), np.float64, 6)
        same(element if mpi.disabled else element.get(shared_lock=True), np.ones((3, 2)) * location)
        if not mpi.disabled:
            element.free()
    d.clear()
    assert len(d) == 0


def a_communicator_limits_the_ranks(world):
    half = world.Split(RANK % 2)
    d = ArrayDict.from_dict({RANK: np.array(RANK)}, comm=half)
    assert dict(d) == {rank: rank for rank in range(RANK % 2, SIZE, 2)}
    assert d.get_location(RANK) == half.rank
    half.Free()


def run_all(folder):
    every_layout_and_dtype_comes_back()
    keys_are_equal_when_python_says_so()
    misuse_is_refused()
    later_blocks_replace_and_delete()
    a_failed_block_changes_nothing()
    reads_and_views_are_independent()
    nothing_to_share()
    many_keys_need_few_windows()
    cycles_leave_nothing_behind(20)
    a_busy_owner_is_read(folder)
    the_adapter_keeps_its_callers_rules(SimpleNamespace(disabled=True))
    if partita.world().uses_mpi:
        from mpi4py import MPI

        the_adapter_keeps_its_callers_rules(SimpleNamespace(disabled=False, world=MPI.COMM_WORLD))
        a_communicator_limits_the_ranks(MPI.COMM_WORLD)
