"""The files that a trace loads and saves. Their paths are values on its tape."""

from __future__ import annotations

import contextlib
import errno
import operator
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from partita._array.array import TracedArray
from partita._files.paths import TracedPath
from partita._native import StoredArray, record
from partita._tracing.refusals import refusal
from partita._tracing.tape import Phrase
from partita.errors import UnsupportedOperationError

if TYPE_CHECKING:
    from partita._tracing.session import Session

#: A file's dtype and shape, and whether it is in Fortran order.
Header = tuple[np.dtype[Any], tuple[int, ...], bool]


@dataclass(frozen=True)
class Expected:
    """What the user says of a file. `None` stands for whatever the file has."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...] | None

    def open(self, path: str, transposed: bool = False) -> StoredArray:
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
            file = self.open(path)
        except (OSError, TypeError, ValueError):
            if self.dtype is None or self.shape is None or None in self.shape:
                return None
            return self.dtype, tuple(length or 0 for length in self.shape), False
        return file.dtype, file.shape, file.is_fortran_order


@dataclass(frozen=True)
class FileInput:
    """A `.npy` file whose path is in one slot of the tape."""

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


def _last_match(path: str, *others: str) -> int | None:
    return max((index for index, other in enumerate(others) if other == path), default=None)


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
        #: For each save, the slot of the path with its links followed, and what goes there.
        self.saves: list[tuple[int, TracedArray]] = []
        #: The saves of loops and branches that have ended, which a call may never make.
        self._unsure: set[int] = set()
        #: For each load, the slot of its path, its name, and the save that it stands for, if any.
        self._loads: list[tuple[int, str, int | None]] = []

    def uses(self) -> int:
        return len(self.saves) + len(self._loads)

    @contextlib.contextmanager
    def body(self, is_loop: bool) -> Iterator[None]:
        """Around a loop's body, or one side of a branch."""
        saves, loads = len(self.saves), len(self._loads)
        yield
        self._unsure.update(range(saves, len(self.saves)))
        for slot, name, earlier in self._loads[loads:] if is_loop else ():
            # The next round would load what this one saves.
            if (earlier is None or earlier < saves) and self._saved(slot, name, saves) is not None:
                raise _unsure_file(name)

    def _saved(self, slot: int, name: str, first: int = 0) -> int | None:
        """The last of the saves from `first` on that goes to the path in `slot`."""
        if not (targets := [target for target, _ in self.saves[first:]]):
            return None
        real = self._tape.call(os.path.realpath, slot)
        found: int | None = self._tape.pin(self._tape.call(_last_match, real, *targets), name)
        return None if found is None else first + found

    def _slot_and_name(self, path: Any) -> tuple[int, str]:
        if type(path) is TracedPath:
            return self._tape.call(os.fsdecode, path._slot), path._name
        text = os.fsdecode(path)
        return self._tape.constant(text), text

    def load(self, path: Any, expected: Expected) -> TracedArray:
        self._session.needs_plan()
        tape, (slot, name) = self._tape, self._slot_and_name(path)
        earlier = self._saved(slot, name)
        self._loads.append((slot, name, earlier))
        if earlier in self._unsure:
            raise _unsure_file(name)
        if earlier is not None:
            saved = self.saves[earlier][1]
            expected.check(tape.values[slot], saved.dtype, saved.shape)
            return record.copy(saved, "C")
        self._session.inputs.refuse_load_after_write(slot)
        found = tape.call(expected.header, slot)
        tape.guard(found, operator.eq, tape.values[found], header_of(name))
        if tape.values[found] is None:
            expected.open(tape.values[slot])
            raise OSError(f"{tape.values[slot]}: the file changed while it was being read")
        dtype, shape, transposed = tape.values[found]
        array: TracedArray = record.input(dtype, shape[::-1] if transposed else shape)
        self._session.inputs.sources.append(FileInput(name, slot, expected, transposed))
        return record.transpose(array, None) if transposed else array

    def save(self, path: Any, array: Any) -> None:
        slot, _ = self._slot_and_name(path)
        self._session.note_fallible("save", "OS")
        contents = record.copy_here(self._session.as_array(array))
        self.saves.append((self._tape.call(save_target, slot), contents))
