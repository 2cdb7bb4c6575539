"""`ArrayDict` and `Pool` under the names that existing science codes call."""

from __future__ import annotations

import logging
import math
from collections.abc import Hashable, Iterator, KeysView, Mapping
from types import NoneType, TracebackType
from typing import Any, Self

import numpy as np

from partita._checks import check_numeric
from partita._clusters.ranks import alone, ranks_of
from partita._mpi.array_dict import ArrayDict
from partita._mpi.pool import Pool
from partita._mpi.pool_window import OPS, WINDOW_TYPES, Array, Fold
from partita.errors import DisagreementError

__all__ = ["MPIWhirlPool", "RMA_Dict", "RMA_DictElement"]

log = logging.getLogger(__name__)


class RMA_DictElement:
    """What `RMA_Dict.values()` yields under MPI: a description, and a way to read the array."""

    def __init__(self, owner: RMA_Dict, key: Hashable) -> None:
        self._owner: RMA_Dict | None = owner
        self._key = key
        self.location = owner.get_location(key)
        self.shape = owner.get_shape(key)
        self.dtype = owner.get_dtype(key)
        self.size = 0 if self.shape is None else math.prod(self.shape)

    def get(self, shared_lock: bool = True) -> Any:
        """A copy of the array. Published arrays never change, so either kind of lock will do."""
        if self._owner is None:
            raise RuntimeError(f"the element {self._key!r} has been freed")
        return self._owner[self._key]

    def free(self) -> None:
        """Ends the use of this element. The memory goes with the dictionary's `clear()`."""
        self._owner = None


class RMA_Dict:
    """An `ArrayDict`. `mpi.world` is an mpi4py communicator, unless `mpi.disabled` is true."""

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.local_data: dict[Hashable, Any] = {}
        """What this rank has written since the last `synchronize()`."""
        self._disabled = bool(getattr(mpi, "disabled", False))
        self._arrays = object.__new__(ArrayDict)
        self._arrays._open(alone() if self._disabled else ranks_of(mpi.world))
        self._deleted: set[Hashable] = set()
        self.readable = True

    @classmethod
    def from_dict(cls, mpi: Any, dictionary: Mapping[Any, Any]) -> Self:
        self = cls(mpi)
        with self:
            for key, value in dictionary.items():
                self[key] = value
        return self

    def writable(self) -> Self:
        return self

    def __enter__(self) -> Self:
        self.readable = False
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.readable = True
        if error is None:
            self.synchronize()
        else:
            self.local_data, self._deleted = {}, set()
            self._arrays.__exit__(kind, error, trace)

    def synchronize(self) -> None:
        written, deleted = self.local_data, self._deleted
        self.local_data, self._deleted = {}, set()
        try:
            with self._arrays as arrays:
                for key in deleted:
                    del arrays[key]
                for key, value in written.items():
                    arrays[key] = value
        except DisagreementError as error:
            raise AttributeError(str(error)) from None

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._require(not self.readable, AttributeError, "written")
        if value is not None:
            try:
                check_numeric(value, "a value")
            except TypeError as error:
                raise ValueError(str(error)) from None
        self.local_data[key] = value

    def __delitem__(self, key: Hashable) -> None:
        self._require(not self.readable, AttributeError, "written")
        if key in self._arrays and key not in self._deleted:
            self._deleted.add(key)
            self.local_data.pop(key, None)
        else:
            del self.local_data[key]

    def __getitem__(self, key: Hashable) -> Any:
        self._require(self.readable, AttributeError, "read")
        if log.isEnabledFor(logging.DEBUG):
            facts = self.get_location(key), self.get_shape(key), self.get_dtype(key)
            log.debug("RMA: reading %r from rank %d, shape %s, dtype %s", key, *facts)
        return self._arrays[key]

    def __len__(self) -> int:
        return len(self.keys())

    def __contains__(self, key: Hashable) -> bool:
        return key in self.keys()

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.keys())

    def keys(self) -> KeysView[Hashable]:
        self._require(self.readable, RuntimeError, "read")
        return self._arrays.keys()

    def values(self) -> list[Any]:
        return [self[key] if self._disabled else RMA_DictElement(self, key) for key in self]

    def get_location(self, key: Hashable) -> int:
        return self._arrays.get_location(key)

    def get_shape(self, key: Hashable) -> Any:
        return self._arrays.get_shape(key)

    def get_dtype(self, key: Hashable) -> Any:
        dtype = self._arrays.get_dtype(key)
        return NoneType if dtype is None else dtype

    def clear(self) -> None:
        self.local_data, self._deleted = {}, set()
        self._arrays.clear()

    @staticmethod
    def _require(allowed: bool, error: type[Exception], use: str) -> None:
        if not allowed:
            where = "outside" if use == "read" else "inside"
            raise error(f"an RMA_Dict can be {use} only {where} `with d.writable():`")


class MPIWhirlPool(Pool):
    """A `Pool`. Load is always balanced, whatever `loadbalance` says."""

    def __init__(self, comm: Any = None, debug: bool = False, loadbalance: bool = False) -> None:
        super().__init__(comm)
        self.debug, self.loadbalance = debug, loadbalance

    def openWindow(self, memory: Array, window_type: str = "sendrecv") -> None:
        if window_type not in WINDOW_TYPES:
            raise NotImplementedError(f"there is no window type {window_type!r}")
        self.open_window(memory, window_type)

    def get(self, process: int) -> Array:
        return super().get(process)

    def accumulate(self, op: Any = "sum") -> None:
        """Takes mpi4py's `Op` values, as well as what `Pool.accumulate` does."""
        super().accumulate(_translated(op))

    def closeWindow(self) -> None:
        self.close_window()


def _translated(op: Any) -> Fold:
    if type(op).__module__ != "mpi4py.MPI":
        return op  # type: ignore[no-any-return]
    from mpi4py import MPI

    for name in OPS:
        if op == getattr(MPI, name.upper()):
            return name
    return _MPIOp(op)


class _MPIOp:
    """An operation that the user made with `MPI.Op.Create`."""

    def __init__(self, op: Any) -> None:
        self._op = op

    def __call__(self, left: Array, right: Array) -> Array:
        result = np.array(right)
        self._op.Reduce_local(left, result)
        return result
