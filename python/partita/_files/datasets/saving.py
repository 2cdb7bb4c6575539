"""Puts whole arrays into their datasets, in steps that all ranks take together."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from partita import _native
from partita._files.datasets import boxes, container, netcdf, reader, zarr_store
from partita._files.datasets.address import Address
from partita._files.datasets.boxes import PIECE_BYTES, SMALL_CHUNK_BYTES, Box, Shape
from partita._files.datasets.dataset import Job, Layout, Target, Transaction, Write, plain_dtype
from partita._files.datasets.libraries import reading, writing
from partita.errors import DisagreementError

#: Gives one box of the array that is being saved.
Values = Callable[[Box], NDArray[Any]]
_T = TypeVar("_T")


def target_of(address: Address, layout: Layout, dtype: np.dtype[Any], shape: Shape) -> Target:
    """Refuses what cannot be saved, before anything is computed."""
    for option, given in (("chunks", layout.chunks), ("dimensions", layout.dimensions)):
        if given is not None and len(given) != len(shape):
            raise ValueError(f"{address}: {option}={given} does not suit the shape {shape}")
    with reading(str(address)):
        target = Target(address, layout, plain_dtype(dtype), shape)
        check = zarr_store.check if address.format == "zarr" else container.check
        target = target._replace(chunk=check(target))
        is_netcdf = address.format == "netcdf"
        return target._replace(mark=netcdf.packing_of(target).mark) if is_netcdf else target


def piece_of(target: Target, chunk: Shape | None) -> Shape:
    """What a thread takes at a time: whole chunks, or else a box that is gapless in C order."""
    shape = tuple(max(length, 1) for length in target.shape)
    piece, size = chunk or (1,) * len(shape), target.dtype.itemsize
    if math.prod(piece) * size < SMALL_CHUNK_BYTES:
        piece = boxes.grown(piece, shape, PIECE_BYTES // size)
    return tuple(map(min, piece, shape))


def workplace(address: Address) -> str:
    """A path beside which a call can stage what goes to `address`."""
    return zarr_store.workplace(address) if address.format == "zarr" else address.path


class Team(NamedTuple):
    """Who saves: one process, or every rank of `cluster`."""

    threads: int
    cluster: _native.Cluster | None = None

    @property
    def rank(self) -> int:
        return 0 if self.cluster is None else self.cluster.rank

    @property
    def ranks(self) -> int:
        return 1 if self.cluster is None else len(self.cluster.cores)

    def step(self, label: str, action: Callable[[], _T]) -> list[_T]:
        """Gives every rank what each has got from `action`, or raises on all what one did."""
        try:
            with writing(label):
                value = action()
        except BaseException as error:
            if self.cluster is not None:
                self.cluster.agree(b"", error)
            raise
        if self.cluster is None:
            return [value]
        return list(map(pickle.loads, self.cluster.agree(pickle.dumps(value), None)))


def save_all(saves: Sequence[tuple[Target, Values]], team: Team) -> None:
    """Each file appears in one step, with all its new datasets. Of two saves the later counts."""
    last: dict[Address, tuple[Target, Values]] = {}
    for target, values in saves:
        earlier, _ = last.get(target.address, (target, values))
        last[target.address] = _in_place_of(earlier, target), values
    by_file: dict[Address, list[tuple[Target, Values]]] = {}
    for address, save in last.items():
        file = address if address.format == "zarr" else address._replace(name="")
        by_file.setdefault(file, []).append(save)
    targets = team.step("", lambda: [target for target, _ in last.values()])
    if others := [rank for rank, theirs in enumerate(targets) if theirs != targets[0]]:
        raise DisagreementError(
            f"ranks 0 and {others[0]} save to different datasets, or with different options"
        )
    for group in by_file.values():
        _save_together(group, team)


def _in_place_of(earlier: Target, later: Target) -> Target:
    """`later` with the options that it would have found, had `earlier` been written."""
    if (earlier.dtype, earlier.shape) != (later.dtype, later.shape):
        return later
    given = {name: it for name, it in later.layout._asdict().items() if it is not None}
    return later._replace(layout=earlier.layout._replace(**given))


def _save_together(saves: list[tuple[Target, Values]], team: Team) -> None:
    targets, leads = [target for target, _ in saves], team.rank == 0
    address = targets[0].address
    label = str(address) if len(targets) == 1 else address.path
    transaction: Transaction = (
        zarr_store.ZarrSave(targets[0])
        if address.format == "zarr"
        else container.ContainerSave(targets, team.ranks)
    )

    def write_share(jobs: list[Job | None]) -> None:
        for job, (target, values) in zip(jobs, saves, strict=True):
            if job is not None:
                with job.writer(team.rank) as write:
                    _write_share(target, values, job.chunk, write, team)

    def write_alone(position: int, chunk: Shape | None, write: Write) -> None:
        _write_share(*saves[position], chunk, write, Team(1))

    older = reader.hold_older_versions(address)
    try:
        jobs = team.step(label, lambda: transaction.begin() if leads else [])[0]
        team.step(label, lambda: write_share(jobs))
        moved_to = team.step(label, lambda: transaction.commit(write_alone) if leads else None)[0]
        reader.follow_older_versions(older, moved_to, getattr(transaction, "hidden", None))
    finally:
        transaction.close()
        for held in older:
            held.rest()


def _write_share(
    target: Target, values: Values, chunk: Shape | None, write: Write, team: Team
) -> None:
    """Each rank takes one run of the pieces."""
    if target.is_empty:
        return
    shape, piece = target.shape, piece_of(target, chunk)
    counts = [-(-length // side) for length, side in zip(shape, piece, strict=True)]
    first, end = (math.prod(counts) * rank // team.ranks for rank in (team.rank, team.rank + 1))

    def write_piece(number: int) -> None:
        box = boxes.cell_box(tuple(map(int, np.unravel_index(number, counts))), piece, shape)
        part = values(box)
        if target.mark is not None:
            part = np.where(np.isnan(part), target.mark, part)
        for _, inner, place in boxes.parts(box, chunk or piece):
            write(tuple(slice(it.start, it.stop) for it in inner), boxes.view(part, place))

    boxes.in_threads(write_piece, range(first, end), min(team.threads, end - first))
