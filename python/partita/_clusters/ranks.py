"""The ranks that a dictionary or a pool spans, and how tasks find those objects on them."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from partita import _native
from partita._clusters.cluster import handle_of, is_working_alone

_shared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def ranks_of(comm: Any) -> _native.Ranks:
    """Those of an mpi4py communicator; by default the job's, or inside a task this one alone."""
    if comm is None:
        return alone() if is_working_alone() else _native.Ranks.world()
    handle = handle_of(comm)
    # One duplicate serves everything that is made over a communicator, until it is freed.
    ranks: _native.Ranks | None = comm.Get_attr(_attribute())
    if ranks is None:
        ranks = _native.Ranks.from_mpi_handle(handle)
        comm.Set_attr(_attribute(), ranks)
    return ranks


@functools.cache
def alone() -> _native.Ranks:
    """This process, with no MPI."""
    return _native.Ranks.alone()


@functools.cache
def _attribute() -> int:
    from mpi4py import MPI

    return int(MPI.Comm.Create_keyval())


class OnEveryRank:
    """An object that each rank has made. Pickled, it stands for the receiving rank's own."""

    def _register(self, identity: int) -> None:
        self._name = identity
        _shared[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _counterpart, (type(self).__name__, self._name)

    def __copy__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} spans ranks, and cannot be copied by one")

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()


def _counterpart(kind: str, name: int) -> Any:
    found = _shared.get(name)
    if found is None:
        raise LookupError(f"this process has not made that {kind}, or has dropped it")
    return found
