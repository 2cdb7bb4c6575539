"""A pool's window: one array on each rank, and the collective operations on it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita import _native
from partita._checks import check_numeric

Array = NDArray[Any]
Fold = str | Callable[[Any, Any], Any]

WINDOW_TYPES = ("sendrecv", "RMA")
OPS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "land": np.logical_and,
    "lor": np.logical_or,
    "lxor": np.logical_xor,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


class Window:
    """Each method is one rank's part. What is wrong on one rank raises on all."""

    def __init__(self, pool: _native.Pool, rank: int, workers: int) -> None:
        self._pool, self._rank, self._workers = pool, rank, workers
        self.memory: Array | None = None

    def open(self, array: Any, window_type: str, takes: bool = False) -> None:
        """With `takes`, the array is filled with the master's values."""
        with self.checking():
            if self.memory is not None:
                raise RuntimeError("a window is open already: call close_window() first")
            if window_type not in WINDOW_TYPES:
                raise ValueError(f"window_type must be 'sendrecv' or 'RMA', not {window_type!r}")
            check_numeric(array, "a window's memory")
            packed = _packed(array)
        self._pool.spread(_describe("open_window()", packed), packed, takes)
        self.memory = packed if takes else array

    def open_like_master(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        with self.checking():
            array = np.empty(shape, dtype.newbyteorder("="))
        self.open(array, WINDOW_TYPES[0], takes=True)

    def get(self, rank: int) -> Array:
        with self.checking():
            memory, rank = self._opened(), operator.index(rank)
            if not 0 <= rank <= self._workers:
                raise ValueError(f"rank must be from 0 to {self._workers}, not {rank}")
            packed = _packed(memory)
            result = np.zeros(packed.shape, packed.dtype)
        self._pool.get(_describe(f"get({rank})", packed), rank, packed, result)
        return result.astype(memory.dtype, copy=False)

    def accumulate(self, op: Fold) -> None:
        with self.checking():
            memory = self._opened()
            if self._rank == 0 and not memory.flags.writeable:
                raise ValueError("the master's array is read-only, so it cannot take the result")
            packed = _packed(memory)
            name, combine = _combiner(op, packed.dtype)
            if self._rank == 0 and not isinstance(combine, np.ufunc):
                # The user's function may raise halfway.
                packed = packed.copy()
        # A floating-point error that was raised halfway would leave half a result.
        with np.errstate(all="ignore"):
            self._pool.accumulate(_describe(f"accumulate({name})", packed), packed, combine)
        if self._rank == 0 and not np.may_share_memory(packed, memory):
            memory[...] = packed

    def close(self) -> None:
        self._pool.spread("close_window()", np.empty(0), False)
        self.memory = None

    def refuse(self, reason: str) -> None:
        self._pool.abstain(TypeError(reason))

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Tells the other ranks if this one cannot take part."""
        try:
            yield
        except BaseException as error:
            self._pool.abstain(error)
            raise

    def _opened(self) -> Array:
        if self.memory is None:
            raise RuntimeError("no window is open: call open_window(array) first")
        return self.memory


def _packed(array: Array) -> Array:
    """The array itself where it can be, else a copy: gapless, in C order and native bytes."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])


def _describe(operation: str, array: Array) -> str:
    return f"{operation} on {array.dtype} of shape {array.shape}"


def _combiner(op: Fold, dtype: np.dtype[Any]) -> tuple[str, Callable[..., Any]]:
    """The operation's name, and a function of two arrays and a third for the result."""
    function = OPS.get(op) if isinstance(op, str) else op
    if not callable(function):
        raise ValueError(f"op must be a callable or one of {', '.join(OPS)}, not {op!r}")
    if isinstance(function, np.ufunc):
        if (function.nin, function.nout, function.signature) != (2, 1, None):
            raise ValueError(f"{function.__name__} does not combine two elements into one")
        empty = np.empty(0, dtype)
        function(empty, empty, empty)
        return function.__name__, function

    def combine(left: Array, right: Array, out: Array) -> None:
        result = np.asarray(function(left, right))
        if result.shape != out.shape:
            raise ValueError("op must work element by element, and return an array like its inputs")
        np.copyto(out, result)

    return "a callable", combine
