"""What the traced function sees in place of an array or a NumPy scalar."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from partita import errors
from partita._array import selection, subscripts, table, ufuncs
from partita._array.casts import checked, note_cast
from partita._array.classes import APPARENT_CLASS
from partita._native import Value, record
from partita._tracing.refusals import (
    current,
    is_users_request,
    reading_refusal,
    refusal,
    text_refusal,
    unsupported,
)

_STATIC = "name the argument that it comes from in static="


class TracedArray(Value):
    """Has a shape and a dtype but no data. Operations on it are recorded."""

    __slots__ = ("__weakref__",)
    __class__ = APPARENT_CLASS

    if TYPE_CHECKING:  # `_add_operators` defines these and the rest.

        def __neg__(self) -> Any: ...
        def __eq__(self, other: object) -> Any: ...
        def __lt__(self, other: Any) -> Any: ...
        def __gt__(self, other: Any) -> Any: ...
        def __sub__(self, other: Any) -> Any: ...
        def __mod__(self, other: Any) -> Any: ...
        def __rpow__(self, other: Any) -> Any: ...

    @property
    def stands_for(self) -> type:
        if self._form == "array":
            return np.ndarray
        scalar = self.dtype.type
        return scalar if self._form == "scalar" else type(scalar(0).item())

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> _Flags:
        in_c, in_fortran = (record.is_contiguous(self, order) for order in "CF")
        return _Flags(
            c_contiguous=in_c, contiguous=in_c, f_contiguous=in_fortran, writeable=self._writable
        )

    @property
    def T(self) -> Any:
        return record.transpose(self, None)

    @property
    def mT(self) -> Any:
        return record.swapaxes(self, -1, -2)

    @property
    def real(self) -> Any:
        if self._form == "weak":
            return self._python_part(False) if self.dtype.kind in "bc" else self
        return record.part(self, False) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return self._python_part(True) if self._form == "weak" else record.part(self, True)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    def _python_part(self, is_imaginary: bool) -> Any:
        part = record.part(self, is_imaginary)
        return record.item(record.astype(part, int) if self.dtype == bool else part, True)

    @property
    def flat(self) -> _Flat:
        return _Flat(self)

    def __getattr__(self, name: str) -> Any:
        original = getattr(np.ndarray, name, None)
        if name.startswith("_") or original is None:
            raise AttributeError(f"'{self.stands_for.__name__}' object has no attribute '{name}'")
        if name in ("tofile", "dump"):
            raise reading_refusal()
        if not callable(original) or name in ("setflags", "resize"):
            raise unsupported(f"numpy.ndarray.{name}")

        @functools.wraps(original)
        def concretely(array: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(array, name)(*args, **kwargs)

        concretely.__module__ = "numpy.ndarray"
        return lambda *args, **kwargs: table.call(
            table.METHODS.get(name), concretely, (self, *args), kwargs
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shape", "dtype", "strides", "flat"):
            raise unsupported(f"assigning to .{name}")
        super().__setattr__(name, value)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        if subscripts.BASIC.issuperset(map(type, key)):
            return record.get(self, key)
        return subscripts.get(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) is not float and (type(value) is not TracedArray or value.dtype.kind == "c"):
            if type(value) in (list, tuple):
                value = checked(value, self.dtype)
            note_cast(value, self.dtype)
        key = key if isinstance(key, tuple) else (key,)
        if subscripts.BASIC.issuperset(map(type, key)):
            record.set(self, key, value)
            current().wrote(self, is_whole=len(key) < self.ndim or {*map(type, key)} != {int})
        else:
            subscripts.assign(self, key, value)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d array")
        return map(self._row, range(len(self)))

    def _row(self, index: int) -> Any:
        session, row = current(), self[index]
        session.line()
        is_known = self.ndim == 1 and (record.is_constant(row) or session.is_small_table(row))
        return session.item(row) if is_known else row

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __copy__(self) -> Any:
        return record.copy(self, "K") if self._form == "array" else self

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def _text(self, frame: FrameType, show: Callable[[Any], str]) -> str:
        if not is_users_request(frame):
            return f"TracedArray(shape={self.shape}, dtype={self.dtype})"
        # The text of a whole array also depends on NumPy's print options.
        if self.ndim > 0 or not current().is_known(self):
            raise text_refusal()
        return show(current().concrete(self))

    def __repr__(self) -> str:
        return self._text(sys._getframe(1), repr)

    def __str__(self) -> str:
        return self._text(sys._getframe(1), str)

    def __format__(self, format_spec: str) -> str:
        return self._text(sys._getframe(1), lambda value: format(value, format_spec))

    def _concrete(self, kind: type[errors.TraceError], use: str, advice: str) -> Any:
        session = current()
        if not session.is_known(self):
            raise refusal(kind, f"{use} a value that is known only when the program runs; {advice}")
        return session.concrete(self)

    def _number(self, use: str) -> Any:
        if self.ndim > 0:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        return self._concrete(
            errors.TracedValueError, use, f"use NumPy's functions on it, or {_STATIC}"
        )

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of an array with {self.size} elements is ambiguous. "
                "Use a.any() or a.all()"
            )
        if not current().is_known(self):
            current().note_control()
        advice = (
            "a plan takes that only in `if`, `while`, `and`, `or` and `not`, in a function that "
            "has a source file, is no generator, and does not jump out of a `try`; use np.where, "
            f"or {_STATIC}"
        )
        return bool(self._concrete(errors.TracedBranchError, "this branches on", advice))

    def __index__(self) -> int:
        if self.ndim > 0 or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        use = "a shape, a slice, a range or an index into a Python object needs"
        return operator.index(
            self._concrete(errors.TracedValueError, use, f"use a mask, or {_STATIC}")
        )

    def __int__(self) -> int:
        return int(self._number("this needs a Python int for"))

    def __float__(self) -> float:
        return float(self._number("this needs a Python float for"))

    def __complex__(self) -> complex:
        return complex(self._number("this needs a Python complex for"))

    def __hash__(self) -> int:
        if self._form == "array":
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self._number("a key of a dict or a set needs"))

    def __round__(self, digits: int | None = None) -> Any:
        if self._form == "weak" and self.dtype.kind == "c":
            raise TypeError("type complex doesn't define __round__ method")
        if self._form == "weak" and self.dtype.kind != "f" and (digits or 0) >= 0:
            return to_python(int, self)
        if self._form == "weak" and digits:
            # Python rounds the exact decimal value, where NumPy scales it first.
            if not current().is_known(self):
                raise unsupported("rounding a Python number to digits", "np.round")
            return round(current().concrete(self), digits)
        rounded: Any = np.round(self, digits or 0)
        if digits is None:
            return to_python(int, rounded, self)
        return record.item(rounded, self._form == "weak")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        advice = (
            "wrap the code that asks for it with partita.op, or create its arrays with np.zeros"
        )
        array = self._concrete(errors.TracedValueError, "a real NumPy array cannot hold", advice)
        return np.array(array, dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(operand, selection.Selection) for operand in inputs):
            return NotImplemented
        return ufuncs.dispatch(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, selection.Selection) for kind in types):
            return NotImplemented
        return table.dispatch(function, args, kwargs)


class _Flat:
    """An array's elements in C order, whatever its layout."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        current().line()
        return self._array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self._array.reshape(-1)
        elements[key] = value
        if record.allocation(elements) != record.allocation(self._array):
            self._array[...] = elements.reshape(self._array.shape)


class _Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return getattr(self, short.get(name, name.lower()))  # type: ignore[no-any-return]

    def __setattr__(self, name: str, value: object) -> None:
        raise unsupported("setting an array's flags")


def to_python(kind: type, value: TracedArray, source: TracedArray | None = None) -> Any:
    """`int`, `float` or `complex` of a traced scalar, which stays traced unless it is constant.

    `source` is the number that was rounded to give it, if any.
    """
    if value.ndim > 0 or record.is_constant(value):
        return kind(value)
    if kind is not complex and value.stands_for is complex:
        raise TypeError(f"{kind.__name__}() argument must be a real number, not 'complex'")
    note_cast(value, kind)
    if kind is int and value.dtype == np.uint64:
        record.check_overflow(value > 2**63 - 1, "this integer does not fit in 64 signed bits")
    if kind is int and value.dtype.kind == "f":
        record.check(np.isnan(value), "cannot convert float NaN to integer")
        too_large = np.greater_equal(value, 2.0**63) | np.less(value, -(2.0**63))
        record.check_overflow(too_large, "cannot convert this float to an integer of 64 bits")
    result = record.item(record.astype(value, kind), True)
    if (flow := current().flow) is not None:
        if kind is int and value.dtype.kind == "f":
            flow.note_conversion(value if source is None else source, result)
        elif flow.optional:
            flow.ranges.limit(result, *flow.ranges.of(value))
    return result


def _defers_to(other: object) -> bool:
    """Whether an operand's own reflected method should handle the operation."""
    kind = type(other)
    if kind is TracedArray or kind is float or kind is int:
        return False
    return issubclass(kind, selection.Selection) or getattr(kind, "__array_ufunc__", 0) is None


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedArray, other: Any) -> Any:
        # A Python number repeats a list, where an array would take it for another.
        if _defers_to(other) or (type(other) in (list, tuple) and self._form == "weak"):
            return NotImplemented
        return ufuncs.operate(name, (other, self) if reflected else (self, other))

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: TracedArray, other: Any) -> Any:
        if self._form != "array":
            return NotImplemented
        record.store(self, ufuncs.operate(name, (self, other)), None, "same_kind")
        current().wrote(self)
        return self

    return method


def _equality(name: str) -> Callable[..., Any]:
    compare = _operator(name)

    def method(self: TracedArray, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return record.full_like(self, name == "not_equal", bool)[()]
        return compare(self, other)

    return method


def _add_operators() -> None:
    for symbol, name in ufuncs.ARITHMETIC.items():
        setattr(TracedArray, f"__{symbol}__", _operator(name))
        setattr(TracedArray, f"__r{symbol}__", _operator(name, reflected=True))
        if symbol != "divmod":
            setattr(TracedArray, f"__i{symbol}__", _in_place(name))
    for symbol, name in ufuncs.COMPARISONS.items():
        make = _equality if symbol in ("eq", "ne") else _operator
        setattr(TracedArray, f"__{symbol}__", make(name))
    for symbol, name in ufuncs.UNARY.items():
        setattr(TracedArray, f"__{symbol}__", lambda self, name=name: ufuncs.operate(name, (self,)))


_add_operators()
