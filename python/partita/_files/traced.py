"""The files that a trace loads and saves. Their paths are values on its tape."""

from __future__ import annotations

import contextlib
import errno
import operator
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from partita._array.array import TracedArray
from partita._files.datasets import hdf5, netcdf, saving
from partita._files.datasets.address import ZARR_SUFFIX, Address, address_of, locate
from partita._files.datasets.allowance import Chunked, Needs
from partita._files.datasets.dataset import Layout, Target
from partita._files.datasets.libraries import reading
from partita._files.datasets.packing import Gaps
from partita._files.datasets.reader import Reader, Source
from partita._files.paths import TracedPath
from partita._native import StoredArray, record
from partita._tracing.refusals import refusal
from partita._tracing.tape import Phrase
from partita.errors import UnsupportedOperationError

if TYPE_CHECKING:
    from partita._tracing.session import Session

#: A file's dtype and shape, whether it is in Fortran order, its chunks if a library reads it,
#: and the values that the graph must turn into NaN.
Header = tuple[np.dtype[Any], tuple[int, ...], bool, Chunked | None, Gaps | None]


@dataclass(frozen=True)
class Expected:
    """What the user says of a file. `None` stands for whatever the file has."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...] | None
    dataset: str | None = None
    fill: float | None = None

    @property
    def is_complete(self) -> bool:
        """Whether a plan can be made before the file exists."""
        return self.dtype is not None and self.shape is not None and None not in self.shape

    def reader(self, path: str, is_lasting: bool = False) -> Reader | None:
        """`None` for a `.npy` file."""
        address, via = locate(path, self.dataset)
        if address is None:
            if self.fill is not None:
                raise ValueError(f"{path}: fill_value is only for NetCDF")
            return None
        reader = Reader(Source(address, self.fill, is_lasting, not self.is_complete, via))
        try:
            self.check(str(address), reader.dtype, reader.shape)
        except BaseException:
            reader.rest()
            raise
        return reader

    def open(self, path: str, transposed: bool = False) -> StoredArray:
        if (reader := self.reader(path)) is not None:
            return reader.stored()
        file = StoredArray(path, transposed)
        self.check(path, file.dtype, file.shape[::-1] if transposed else file.shape)
        return file

    def check(self, path: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        if self.dtype is not None and dtype != self.dtype:
            raise TypeError(f"{path} holds {dtype}, not {self.dtype}")
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(want not in (None, have) for want, have in zip(self.shape, shape, strict=True))
        ):
            raise ValueError(f"{path} has the shape {shape}, not {self.shape}")

    def header(self, path: str) -> Header | None:
        """What a trace assumes of the file, or `None` if it can assume nothing."""
        try:
            if (reader := self.reader(path)) is not None:
                reader.rest()
                return reader.dtype, reader.shape, False, Chunked.of(reader), reader.gaps
            file = self.open(path)
        except (OSError, TypeError, ValueError):
            if self.dtype is None or self.shape is None or not self.is_complete:
                return None
            shape = tuple(length or 0 for length in self.shape)
            is_dataset = self.dataset is not None or ZARR_SUFFIX in path
            chunked = Chunked(shape, self.dtype.itemsize, None) if is_dataset else None
            return self.dtype, shape, False, chunked, None
        return file.dtype, file.shape, file.is_fortran_order, None, None

    def place(self, path: str) -> Address | str:
        """What a save to the same array would name."""
        return address_of(path, self.dataset) or os.path.realpath(path)


@dataclass(frozen=True)
class FileInput:
    """A file whose path is in one slot of the tape."""

    name: str
    slot: int
    expected: Expected
    #: Whether the input is the file's transpose, which is in C order if the file is not.
    transposed: bool
    captured = False

    @property
    def slots(self) -> list[int]:
        return [self.slot]

    def fetch(self, values: list[Any]) -> StoredArray:
        return self.expected.open(values[self.slot], self.transposed)


def header_of(name: str) -> Phrase:
    """What the guard on a loaded file's header is called."""
    return Phrase(f"the dtype, shape or order (C or Fortran) of the file `{name}`")


def save_target(path: str) -> str:
    """The file that saving to `path` replaces, with links followed."""
    if os.path.basename(path) in ("", ".", ".."):
        # `realpath` would turn "results/" into the name of a file.
        raise IsADirectoryError(errno.EISDIR, "this names a folder, not a file", path)
    return os.path.realpath(path)


def save_address(path: str, dataset: str | None, layout: Layout) -> Address | None:
    """`None` for a `.npy` file."""
    address = address_of(path, dataset)
    if address is None and layout != Layout():
        given = " and ".join(name for name, it in layout._asdict().items() if it is not None)
        raise ValueError(
            f"{path}: a .npy file has no {given}. Name a dataset, or end the path in .zarr"
        )
    return address


def _last_match(place: Address | str, *saves: Target | str) -> int | None:
    places = (it if isinstance(it, str) else it.address for it in saves)
    return max((index for index, other in enumerate(places) if other == place), default=None)


def _is_changed_indirectly(place: Address | str, *saves: Target | str) -> bool:
    if isinstance(place, str):
        return False
    with reading(str(place)):
        return hdf5.may_change_with(place, [it.address for it in saves if isinstance(it, Target)])


def _gaps_after(save: Target | str, fill: float | None) -> tuple[Gaps, Any]:
    """What a load takes for missing in the array of `save`, and what it puts there."""
    if isinstance(save, Target) and save.address.format == "netcdf":
        with reading(str(save.address)):
            return netcdf.packing_of(save, fill).after_save
    if fill is not None:
        place = save if isinstance(save, str) else save.address
        raise ValueError(f"{place}: fill_value is only for NetCDF")
    return Gaps((), (), ()), None


def _unsure_file(name: str) -> Exception:
    return refusal(
        UnsupportedOperationError,
        f"`{name}` is loaded after a loop or a branch may have saved it, so its contents are not "
        "known ahead; pass the array on in the state or the result",
    )


class Files:
    """The loads and saves of one trace."""

    def __init__(self, session: Session) -> None:
        self._session, self._tape = session, session.tape
        #: For each save, the slot of its `Target` or its real path, and what goes there.
        self.saves: list[tuple[int, TracedArray]] = []
        #: The saves of loops and branches that have ended, which a call may never make.
        self._unsure: set[int] = set()
        #: For each load: the slot of its path, its name, what it asks for, and the save that it
        #: stands for, if any.
        self._loads: list[tuple[int, str, Expected, int | None]] = []
        self.needs = Needs()
        #: Whether any of them is of a dataset.
        self.has_datasets = False

    def uses(self) -> int:
        return len(self.saves) + len(self._loads)

    @contextlib.contextmanager
    def body(self, is_loop: bool) -> Iterator[None]:
        """Around a loop's body, or one side of a branch."""
        saves, loads = len(self.saves), len(self._loads)
        yield
        self._unsure.update(range(saves, len(self.saves)))
        for slot, name, expected, earlier in self._loads[loads:] if is_loop else ():
            # The next round would load what this one saves.
            is_of_outside = earlier is None or earlier < saves
            if is_of_outside and self._saved(slot, name, expected, saves) is not None:
                raise _unsure_file(name)

    def _call(self, function: Callable[..., Any], *slots: int) -> int:
        """As `Tape.call`. Each call repeats it, so the trace need not watch what libraries do."""
        watcher = sys.gettrace()
        try:
            sys.settrace(None)
            return self._tape.call(function, *slots)
        finally:
            sys.settrace(watcher)

    def _saved(self, slot: int, name: str, expected: Expected, first: int = 0) -> int | None:
        """The last of the saves from `first` on that goes to the path in `slot`."""
        if not (targets := [target for target, _ in self.saves[first:]]):
            return None
        real = self._call(expected.place, slot)
        if self.needs.saves and self._tape.pin(
            self._call(_is_changed_indirectly, real, *targets), name
        ):
            raise refusal(
                UnsupportedOperationError,
                f"a dataset of `{name}` is loaded after a save that may change it, since it is "
                "virtual or has a second name; load it first, or use the array that was saved",
            )
        found: int | None = self._tape.pin(self._tape.call(_last_match, real, *targets), name)
        return None if found is None else first + found

    def _slot_and_name(self, path: Any) -> tuple[int, str]:
        if type(path) is TracedPath:
            return self._tape.call(os.fsdecode, path._slot), path._name
        text = os.fsdecode(path)
        return self._tape.constant(text), text

    def _as_loaded(self, save: int, name: str, fill: float | None) -> TracedArray:
        """What a load would give after that save."""
        tape, (target, saved) = self._tape, self.saves[save]
        if fill is None and isinstance(tape.values[target], str):
            return saved
        found = self._call(_gaps_after, target, tape.constant(fill))
        # As text, since NaN equals nothing.
        tape.pin(self._call(repr, found), Phrase(f"how `{name}` marks its missing values"))
        gaps, filling = tape.values[found]
        if filling is None and any(gaps):
            raise refusal(
                UnsupportedOperationError,
                f"integers that may be missing are loaded from `{name}` after they were saved; "
                "give a fill_value",
            )
        filled: TracedArray = gaps.fill(saved, filling)
        return filled if fill is None else filled.astype(np.result_type(saved.dtype, fill))

    def load(self, path: Any, expected: Expected) -> TracedArray:
        self._session.needs_plan()
        tape, (slot, name) = self._tape, self._slot_and_name(path)
        earlier = self._saved(slot, name, expected)
        self._loads.append((slot, name, expected, earlier))
        if earlier in self._unsure:
            raise _unsure_file(name)
        if earlier is not None:
            saved = self._as_loaded(earlier, name, expected.fill)
            expected.check(tape.values[slot], saved.dtype, saved.shape)
            return record.copy(saved, "C")
        self._session.inputs.refuse_load_after_write(slot)
        found = self._call(expected.header, slot)
        tape.guard(found, operator.eq, tape.values[found], header_of(name))
        if tape.values[found] is None:
            self._call(expected.open, slot)
            raise OSError(f"{tape.values[slot]}: the file changed while it was being read")
        dtype, shape, transposed, chunked, gaps = tape.values[found]
        self.has_datasets |= expected.dataset is not None or chunked is not None
        if chunked is not None:
            self.needs = self.needs._replace(loads=(*self.needs.loads, chunked))
        array: TracedArray = record.input(dtype, shape[::-1] if transposed else shape)
        self._session.inputs.sources.append(FileInput(name, slot, expected, transposed))
        array = array if gaps is None else gaps.fill(array)
        return record.transpose(array, None) if transposed else array

    def save(self, path: Any, array: Any, dataset: str | None, layout: Layout) -> None:
        tape, (slot, name) = self._tape, self._slot_and_name(path)
        self._session.note_fallible("save", "OS")
        contents = record.copy_here(self._session.as_array(array))
        address = self._call(save_address, slot, tape.constant(dataset), tape.constant(layout))
        kind = Phrase(f"the format of the file `{name}`")
        if tape.pin(tape.call(operator.is_, address, tape.constant(None)), kind):
            self.saves.append((tape.call(save_target, slot), contents))
            return
        details = map(tape.constant, (layout, contents.dtype, contents.shape))
        target = self._call(saving.target_of, address, *details)
        size = tape.call(operator.attrgetter("chunk_bytes"), target)
        chunk_bytes = tape.pin(size, Phrase(f"the chunks of `{name}`"))
        self.needs = self.needs._replace(saves=(*self.needs.saves, chunk_bytes))
        self.has_datasets = True
        self.saves.append((target, contents))
