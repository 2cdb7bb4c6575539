"""A dictionary of arrays that stay with the ranks that wrote them."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Self

from partita import _native
from partita._checks import check_numeric
from partita._clusters.ranks import OnEveryRank, ranks_of
from partita.errors import PerformanceWarning


class ArrayDict(OnEveryRank, Mapping[Hashable, Any]):
    """Arrays, tuples of arrays or `None`, which any rank can read without their owner's help.

    Every rank makes the dictionary, and enters each `with d.writable():` block. Inside a block a
    rank may only write and delete, and outside it only read. `comm` is an mpi4py communicator;
    by default the dictionary spans the whole job.
    """

    def __init__(self, comm: Any = None) -> None:
        if isinstance(comm, Mapping):
            raise TypeError("to start from a dictionary, use ArrayDict.from_dict(local)")
        self._open(ranks_of(comm))

    def _open(self, ranks: _native.Ranks) -> None:
        self._native = _native.ArrayDict(ranks)
        self._written: dict[Hashable, Any] = {}
        self._deleted: set[Hashable] = set()
        self._in_block = self._has_warned = False
        self._register(self._native.identity)

    @classmethod
    def from_dict(cls, local: Mapping[Any, Any], comm: Any = None) -> Self:
        """The union of every rank's `local`. Collective."""
        self = cls(comm)
        with self:
            for key, value in local.items():
                self[key] = value
        return self

    def writable(self) -> Self:
        """For `with`: leaving the block publishes every rank's changes, or after an error none."""
        return self

    def __enter__(self) -> Self:
        self._check_outside("start another block")
        self._in_block = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._in_block = False
        if error is None:
            self.synchronize()
        else:
            self._written, self._deleted = {}, set()
            self._native.abstain(error)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        """The array is copied when the block ends, with the values that it has then."""
        self._check_inside()
        if isinstance(value, tuple):
            for array in value:
                check_numeric(array, "each item of a tuple")
        elif value is not None:
            check_numeric(value, "a value that is neither a tuple nor None")
        self._written[key] = value
        self._deleted.discard(key)

    def __delitem__(self, key: Hashable) -> None:
        """Any rank may delete any key. If another writes it in the same block, the write counts."""
        self._check_inside()
        if key not in self._written and (key in self._deleted or key not in self._native):
            raise KeyError(key)
        self._written.pop(key, None)
        self._deleted.add(key)

    def synchronize(self) -> None:
        """Publishes the changes so far, so that all ranks see the same keys. Collective."""
        written, deleted = list(self._written.items()), list(self._deleted)
        self._written, self._deleted = {}, set()
        self._native.synchronize(written, deleted)
        if not self._has_warned and self._native.reads_wait_for_owners:
            self._has_warned = True
            warnings.warn(
                "MPI was started without MPI_THREAD_MULTIPLE, so a read from another host waits "
                "until its owner communicates; leave mpi4py.rc.threads at its default",
                PerformanceWarning,
                stacklevel=3,
            )

    def clear(self) -> None:
        """Removes every key, and frees all memory that no view holds. Collective."""
        self._check_outside("clear it")
        self._native.clear()

    def __getitem__(self, key: Hashable) -> Any:
        """A copy that is the caller's to change."""
        if self._in_block:
            self._check_outside("read it")
        return self._native.read(key, False)

    def view(self, key: Hashable) -> Any:
        """A read-only value, which on its owner's host is no copy. It never changes or dangles."""
        return self._readable().read(key, True)

    def prefetch(self, keys: Iterable[Hashable]) -> None:
        """Starts fetching keys from other hosts. The next read of each takes the result."""
        self._readable().prefetch(keys)

    def get_location(self, key: Hashable) -> int:
        """The rank that wrote the key."""
        return self._readable().location(key)

    def get_shape(self, key: Hashable) -> Any:
        """The array's shape; for a tuple, a tuple of shapes; for `None`, `None`."""
        return self._readable().shape(key)

    def get_dtype(self, key: Hashable) -> Any:
        """The array's dtype; for a tuple, a tuple of dtypes; for `None`, `None`."""
        return self._readable().dtype(key)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._readable().keys())

    def __len__(self) -> int:
        return len(self._readable())

    def __contains__(self, key: object) -> bool:
        return key in self._readable()

    def __repr__(self) -> str:
        return f"<ArrayDict: {len(self._native)} keys in {self._native.windows} windows>"

    def _readable(self) -> _native.ArrayDict:
        self._check_outside("read it")
        return self._native

    def _check_outside(self, action: str) -> None:
        if self._in_block:
            raise RuntimeError(f"the dictionary is being written: leave the block to {action}")

    def _check_inside(self) -> None:
        if not self._in_block:
            raise RuntimeError("the dictionary can be changed only inside `with d.writable():`")
