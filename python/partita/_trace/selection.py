"""Subscripts that hold arrays, and `x[mask]`, whose length is unknown while tracing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from partita._native import Value, record
from partita._trace import table, ufuncs
from partita._trace.containers import map_leaves
from partita._trace.refusals import current

_ELEMENTWISE = frozenset(["clip", "round", "around", "astype", "copy", "real", "imag"])
_LIKE = frozenset(["zeros_like", "ones_like", "empty_like", "full_like"])
_WITH_WHERE = frozenset(["sum", "prod", "mean", "var", "std", "any", "all"])
_EXTREMES = frozenset(["min", "max", "amin", "amax"])
_ALONG_ROWS = frozenset(["norm", "argmin", "argmax", "count_nonzero"])
_REDUCTIONS = _WITH_WHERE | _EXTREMES | _ALONG_ROWS


def _is_mask(entry: object) -> bool:
    return isinstance(entry, Value) and entry.dtype == bool


def _lifted(key: Sequence[Any]) -> list[Any]:
    def is_basic(entry: object) -> bool:
        return entry is None or entry is ... or isinstance(entry, slice)

    return [entry if is_basic(entry) else current().lift_index(entry) for entry in key]


def _with_constant_masks(key: Sequence[Any]) -> list[Any]:
    """The key with the values of those masks that are known."""
    session = current()
    return [
        session.concrete(entry) if _is_mask(entry) and session.is_known(entry) else entry
        for entry in key
    ]


def get(array: Any, key: tuple[Any, ...]) -> Any:
    entries = _lifted(key)
    if not any(map(_is_mask, entries)):
        return record("get", array, entries)
    if (masked := record("masked", array, entries)) is None:
        return record("get", array, _with_constant_masks(entries))
    view, mask, trailing = masked
    return Selection(record("copy", view, "C"), record("copy", mask, "C"), trailing)


def assign(array: Any, key: tuple[Any, ...], value: Any) -> None:
    entries = _lifted(key)
    if any(map(_is_mask, entries)):
        if (masked := record("masked", array, entries)) is None:
            entries = _with_constant_masks(entries)
        elif isinstance(value, Selection) and value.is_under(masked[1], masked[2]):
            record("assign_full", array, entries, value.full)
            return
    record("set", array, entries, value)


class Selection:
    """`x[mask]`, held as all of `x`.

    Elementwise functions, reductions and assignment under the same mask work on that. Any other use
    needs the selected elements themselves, and so a mask whose values are known.
    """

    stands_for = np.ndarray

    def __init__(self, full: Any, mask: Any, trailing: int) -> None:
        #: Has the mask's axes where the selection has its one, and `trailing` more after them.
        self.full = full
        self._mask, self._trailing = mask, trailing
        self._elements: Any = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.full.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return int(self.full.ndim - self._mask.ndim + 1)

    @property
    def _axis(self) -> int:
        return self.ndim - self._trailing - 1

    def _shape_with(self, length: Any) -> tuple[Any, ...]:
        after = self.full.shape[self._axis + self._mask.ndim :]
        return (*self.full.shape[: self._axis], length, *after)

    @property
    def shape(self) -> tuple[Any, ...]:
        if current().is_known(self._mask):
            return self.elements().shape  # type: ignore[no-any-return]
        return self._shape_with(self._mask.sum().item())

    @property
    def size(self) -> Any:
        return self.shape[self._axis] * int(np.prod(self._shape_with(1)))

    def elements(self) -> Any:
        """The selected elements as an array."""
        if self._elements is None:
            if not current().is_known(self._mask):
                raise table.dynamic_shape("what this mask selects")
            rows = self.full.reshape(self._shape_with(self._mask.size))
            found = np.flatnonzero(current().concrete(self._mask))
            self._elements = rows[(*[slice(None)] * self._axis, found)]
        return self._elements

    def is_under(self, mask: Any, trailing: int) -> bool:
        """Whether this is still a selection by an equal mask, along the same axis from the end."""
        pending = self._elements is None and trailing == self._trailing
        return pending and record("is_same_computation", self._mask, mask)

    def _where(self) -> Any:
        return self._mask[(..., *[None] * self._trailing)]

    def _aligned(self, operand: Any) -> Any:
        """What broadcasts against `full` as `operand` would against the selection, or `None`."""
        if isinstance(operand, Selection):
            return operand.full if operand.is_under(self._mask, self._trailing) else None
        if not isinstance(operand, Value | np.ndarray | list | tuple):
            return operand
        operand = current().lift(operand)
        axis = operand.ndim - self._trailing - 1
        if axis < 0:
            return operand
        shape = (*operand.shape[:axis], *[1] * self._mask.ndim, *operand.shape[axis + 1 :])
        return operand.reshape(shape) if operand.shape[axis] == 1 else None

    def _map(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        operands = [*args, *kwargs.values()]
        aligned = [self._aligned(operand) for operand in operands]
        if any(new is None and old is not None for new, old in zip(aligned, operands, strict=True)):
            return _on_elements(function, args, kwargs)
        if function in (np.power, operator.pow, operator.ipow) and isinstance(aligned[1], Value):
            # A negative integer exponent fails the run, but only where it is selected.
            aligned[1] = record("select", self._where(), aligned[1], 1)
        result = function(
            *aligned[: len(args)], **dict(zip(kwargs, aligned[len(args) :], strict=True))
        )
        if result is self.full:
            return self
        return map_leaves(lambda full: Selection(full, self._mask, self._trailing), result)

    def _reduce(self, function: Callable[..., Any], axis: Any = None, **options: Any) -> Any:
        name, inner = function.__name__, self._mask.ndim
        chosen = range(self.ndim) if axis is None else axis
        axes = np.lib.array_utils.normalize_axis_tuple(chosen, self.ndim)
        others = tuple(i if i < self._axis else i + inner - 1 for i in axes if i != self._axis)
        keepdims = options.get("keepdims", False)
        if self._axis not in axes:
            full = function(self.full, axis=others[0] if len(others) == 1 else others, **options)
            gone = 0 if keepdims else sum(i > self._axis for i in axes)
            return Selection(full, self._mask, self._trailing - gone)
        if name == "count_nonzero":
            return self.astype(bool).sum(axis, **options)
        if name in _ALONG_ROWS:
            return function(self.elements(), axis=axis, **options)
        if name in _EXTREMES and "initial" not in options:
            message = f"zero-size array to reduction operation {name} which has no identity"
            record("check", ~self._mask.any(), message)
            options["initial"] = record("identity", name[-3:], self.dtype)
        masked = tuple(range(self._axis, self._axis + inner))
        result = function(self.full, axis=others + masked, where=self._where(), **options)
        return result.squeeze(masked)[(*[slice(None)] * self._axis, None)] if keepdims else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature is not None or "out" in kwargs:
            return _on_elements(getattr(ufunc, method), inputs, kwargs)
        return self._map(ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        is_plain = self._elements is None and not {"out", "shape", "where"} & set(kwargs)
        is_first = is_plain and bool(args) and args[0] is self
        is_choice = name == "where" and len(args) == 3
        if (is_plain and is_choice) or (is_first and name in _ELEMENTWISE | _LIKE):
            return self._map(function, args, kwargs)
        if is_first and name in _REDUCTIONS and len(args) <= (1 if name == "norm" else 2):
            return self._reduce(function, *args[1:], **kwargs)
        return _on_elements(
            lambda *args, **kwargs: table.dispatch(function, args, kwargs), args, kwargs
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in _ELEMENTWISE | _REDUCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        return getattr(self.elements(), name)

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        keeps_rows = isinstance(first, slice) and first == slice(None) and self._axis == 0
        is_basic = all(
            entry is None or entry is ... or type(entry) in (int, slice) for entry in rest
        )
        if self._elements is not None or not (keeps_rows and is_basic):
            return self.elements()[key]
        # NumPy gives a view. This one would not follow `elements`, so it must refuse writes.
        full = record("read_only", self.full[(*[first] * self._mask.ndim, *rest)])
        return Selection(full, self._mask, full.ndim - self._mask.ndim)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.elements()[key] = value

    def __len__(self) -> int:
        return len(self.elements())

    def __iter__(self) -> Iterator[Any]:
        yield from self.elements()

    def __bool__(self) -> bool:
        return bool(self.elements())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.elements().__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"TracedArray(shape={self._shape_with('?')}, dtype={self.dtype})"


def _on_elements(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = map_leaves(
        lambda x: x.elements() if isinstance(x, Selection) else x, (args, kwargs)
    )
    return function(*args, **kwargs)


def _operator(symbol: str, reflected: bool = False) -> Callable[..., Any]:
    function = divmod if symbol == "divmod" else getattr(operator, f"__{symbol}__")

    def method(self: Selection, *other: Any) -> Any:
        operands = (*other, self) if reflected else (self, *other)
        if symbol.endswith("matmul"):
            return _on_elements(function, operands, {})
        return self._map(function, operands, {})

    return method


def _add_operators() -> None:
    in_place = [f"i{symbol}" for symbol in ufuncs.ARITHMETIC if symbol != "divmod"]
    for symbol in (*ufuncs.ARITHMETIC, *ufuncs.COMPARISONS, *ufuncs.UNARY, *in_place):
        setattr(Selection, f"__{symbol}__", _operator(symbol))
    for symbol in ufuncs.ARITHMETIC:
        setattr(Selection, f"__r{symbol}__", _operator(symbol, reflected=True))


_add_operators()
