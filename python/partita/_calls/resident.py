"""Arrays that stay on their ranks between calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from partita._array.ufuncs import ARITHMETIC, UNARY
from partita._calls.switches import switches
from partita._clusters.cluster import Cluster
from partita._native import Recording
from partita._native import Resident as NativeResident
from partita._tracing import Spec

_ELSEWHERE = "compute with it inside a jitted function, or fetch its values with np.asarray"


class Resident(Spec):
    """An immutable array that later calls on its cluster take without moving data.

    `put` and calls with `outputs="resident"` make one. Compute with it inside a jitted function.
    `np.asarray`, `float` and indexing copy values to the rank that asks, which may do so alone.
    Its memory is freed once every rank has let go of it.
    """

    _made_by = 'partita.put(array), or a call with outputs="resident"'

    __slots__ = ("__weakref__", "_native", "cluster")
    _native: NativeResident
    cluster: Cluster
    """The cluster whose ranks hold it."""

    def __init__(self, native: NativeResident, cluster: Cluster) -> None:
        super().__init__(native.shape, native.dtype, resident=True)
        object.__setattr__(self, "_native", native)
        object.__setattr__(self, "cluster", cluster)

    def _as_input(self) -> Any:
        return self._native

    @property
    def pieces(self) -> list[tuple[slice, ...]]:
        """The part that each rank keeps, as an index. There is one part if all keep everything."""
        return [tuple(slice(*span) for span in piece) for piece in self._native.pieces()]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the values of a resident array can only be had as a copy")
        return np.asarray(self._native.read([(0, length) for length in self.shape]), dtype)

    def __getitem__(self, key: Any) -> Any:
        """Integers and slices fetch only the box that they span; other indices fetch everything."""
        items = key if isinstance(key, tuple) else (key,)
        if not all(map(_is_basic, items)):
            return np.asarray(self)[key]
        np.broadcast_to(False, self.shape)[key]  # Raises what NumPy would.
        explicit = sum(item is not None and item is not Ellipsis for item in items)
        box = [(0, length) for length in self.shape]
        within: list[Any] = []
        axis = 0
        for item in items:
            if item is None or item is Ellipsis:
                axis += 0 if item is None else self.ndim - explicit
                within.append(item)
                continue
            picked = range(self.shape[axis])[item]
            if isinstance(picked, range):
                ends = (picked[0], picked[-1]) if picked else (0, 0)
                box[axis] = min(ends), max(ends) + bool(picked)
                within.append(slice(None, None, picked.step))
            else:
                box[axis] = picked, picked + 1
                within.append(0)
            axis += 1
        return self._native.read(box)[tuple(within)]

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a resident array is immutable: make a new one with a jitted function")

    if not TYPE_CHECKING:  # A type checker would take it to give every attribute.

        def __getattr__(self, name):
            if name[0] != "_" and (values := _in_recording(self)) is not None:
                return getattr(values, name)
            hint = f"; {_ELSEWHERE}" * (name[0] != "_" and hasattr(np.ndarray, name))
            raise AttributeError(f"a resident array has no attribute {name!r}{hint}")

    def _scalar(self) -> Any:
        if self.size != 1:
            raise TypeError(f"{self!r} is not one value; use np.asarray to fetch its elements")
        return np.asarray(self).reshape(())[()]

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._scalar().item()

    def __float__(self) -> float:
        return float(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._scalar(), digits)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"{self!r} is not an integer")
        return int(self)

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __bool__(self) -> bool:
        return bool(self._scalar())

    def __format__(self, format_spec: str) -> str:
        return format(self._scalar(), format_spec) if format_spec else str(self)

    def __copy__(self) -> Resident:
        return self

    def __deepcopy__(self, memo: object) -> Resident:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a resident array cannot be pickled; pickle np.asarray of it")

    def __repr__(self) -> str:
        return f"<Resident {self.dtype}{list(self.shape)} on {self.cluster!r}>"

    __hash__ = None  # type: ignore[assignment]


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is Ellipsis or isinstance(item, slice)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Resident, Any], Any]:
    return lambda self, other: compare(np.asarray(self), other)


def fetched(value: Any) -> Any:
    """The values of a resident array, which cannot be written to. Anything else stays as it is."""
    if not isinstance(value, Resident):
        return value
    array = np.asarray(value)
    array.flags.writeable = False
    return array


def _in_recording(handle: Resident) -> Any:
    """The values, if a jitted function that is not one plan is using the handle as an array."""
    if switches.disabled:
        return fetched(handle)
    if (driver := Recording.driver()) is None:
        return None
    driver.has_fetched = True
    return fetched(handle)


def _arithmetic(name: str) -> Callable[..., Any]:
    def method(self: Resident, *others: Any) -> Any:
        if (values := _in_recording(self)) is not None:
            return getattr(values, name)(*others)
        if any(isinstance(other, np.ndarray | np.generic) for other in others):
            return NotImplemented  # NumPy fetches the values.
        raise TypeError(f"a resident array has no arithmetic; {_ELSEWHERE}")

    return method


for _name in (*ARITHMETIC, *(f"r{name}" for name in ARITHMETIC), *UNARY):
    setattr(Resident, f"__{_name}__", _arithmetic(f"__{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Resident, f"__{_name}__", _comparison(getattr(operator, _name)))
