"""What Python's operators and statements do, as functions for a program's instructions to call."""

from __future__ import annotations

import ast
import builtins
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from partita._loops.code import Function

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "is",
    ast.IsNot: "is_not",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Not: "not",
}


@functools.cache
def named_operator(name: str) -> Function:
    return Function(
        "operator", name, getattr(operator, name, None) or getattr(operator, f"{name}_")
    )


def of_operator(kind: ast.AST, prefix: str = "") -> Function:
    return named_operator(prefix + _OPERATORS[type(kind)])


class _Pulled:
    """Any iterable, for a loop that asks for its length and then for its next item, in turn."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items, self._count, self._last = iter(items), 0, None

    def __len__(self) -> int:
        try:
            self._last = next(self._items)
        except StopIteration:
            return 0
        self._count += 1
        return self._count

    def __getitem__(self, position: int) -> Any:
        return self._last


def is_sequence(value: Any) -> bool:
    """Whether a loop over it gives the item at each position below its length."""
    if type(value) is range:
        return abs(value.stop - value.start) <= sys.maxsize
    return type(value) in (tuple, list, str) or (type(value) is np.ndarray and value.ndim > 0)


def _sequence(items: Any) -> Any:
    return items if is_sequence(items) else _Pulled(items)


def _backwards(items: Any) -> Any:
    return (
        items[::-1] if is_sequence(items) and type(items) is not list else _Pulled(reversed(items))
    )


@functools.cache
def _unpacker(count: int) -> Callable[[Any], tuple[Any, ...]]:
    """Python's own unpacking, so that the errors are its own too."""
    names = "".join(f"item{at}, " for at in range(count))
    namespace: dict[str, Any] = {}
    exec(compile(f"def unpack(it): ({names}) = it; return ({names})", __file__, "exec"), namespace)
    unpack: Callable[[Any], tuple[Any, ...]] = namespace["unpack"]
    return unpack


def _unpack(items: Any, count: int) -> tuple[Any, ...]:
    return _unpacker(count)(items)


def _raise(error: Any) -> NoReturn:
    raise error


def _joined(*parts: str) -> str:
    return "".join(parts)


def _of_builtin(name: str) -> Function:
    return Function("builtin", name, getattr(builtins, name))


TUPLE, LIST = Function("syntax", "tuple", None), Function("syntax", "list", None)
#: A list that only the call which it is given to can see.
ITEMS = Function("syntax", "items", None)
SLICE = Function("syntax", "slice", slice)
SEQUENCE = Function("syntax", "sequence", _sequence)
BACKWARDS = Function("syntax", "backwards", _backwards)
ITEM = Function("syntax", "item", operator.getitem)
NEXT = Function("syntax", "next", (1).__add__)
UNPACK = Function("syntax", "unpack", _unpack)
RAISE = Function("syntax", "raise", _raise)
JOIN = Function("other", "quiet", _joined)
INDEX = Function("syntax", "index", operator.index)
#: The last step of an augmented assignment to an item.
PUT_BACK = Function("operator", "put_back", operator.setitem)
APPEND = Function("method", "append", "append")
LENGTH, FORMAT = _of_builtin("len"), _of_builtin("format")
CONVERSIONS = {
    ord("s"): _of_builtin("str"),
    ord("r"): _of_builtin("repr"),
    ord("a"): _of_builtin("ascii"),
}
ASSERTION_ERROR = Function("other", "quiet", AssertionError)
