"""What Python's operators and statements do, as functions for a program's instructions to call."""

from __future__ import annotations

import ast
import builtins
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from partita._loops.code import Function
from partita._native import Pulled, is_plain_value
from partita._recording.operators import ARITHMETIC, COMPARISONS, UNARY

_OPERATORS = ARITHMETIC | COMPARISONS | UNARY | {ast.Is: "is", ast.IsNot: "is_not", ast.Not: "not"}


@functools.cache
def named_operator(name: str) -> Function:
    return Function(
        "operator", name, getattr(operator, name, None) or getattr(operator, f"{name}_")
    )


def of_operator(kind: ast.AST, prefix: str = "") -> Function:
    return named_operator(prefix + _OPERATORS[type(kind)])


def _has(sequence: Any, position: int) -> bool:
    return sequence.has(position) if isinstance(sequence, Pulled) else position < len(sequence)


def is_sequence(value: Any) -> bool:
    """Whether a loop over it gives the item at each position below its length."""
    if type(value) is range:
        return abs(value.stop - value.start) <= sys.maxsize
    return type(value) in (tuple, list, str) or (type(value) is np.ndarray and value.ndim > 0)


def _sequence(items: Any) -> Any:
    return items if is_sequence(items) else Pulled(items, is_plain_value(items))


def _backwards(items: Any) -> Any:
    return (
        items[::-1]
        if is_sequence(items) and type(items) is not list
        else Pulled(reversed(items), is_plain_value(items))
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


def _dict(*parts: Any) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _set(*items: Any) -> set[Any]:
    return set(items)


def method(name: str) -> Function:
    return Function("method", name, name)


def attribute(name: str) -> Function:
    """Its operands are the object and the name."""
    return Function("attribute", name, getattr)


def _of_builtin(name: str) -> Function:
    return Function("builtin", name, getattr(builtins, name))


TUPLE, LIST = Function("syntax", "tuple", None), Function("syntax", "list", None)
#: A list that only the call which it is given to can see.
ITEMS = Function("syntax", "items", None)
SLICE = Function("syntax", "slice", slice)
SEQUENCE = Function("syntax", "sequence", _sequence)
BACKWARDS = Function("syntax", "backwards", _backwards)
HAS = Function("syntax", "has", _has)
ITEM = Function("syntax", "item", operator.getitem)
NEXT = Function("syntax", "next", (1).__add__)
UNPACK = Function("syntax", "unpack", _unpack)
RAISE = Function("syntax", "raise", _raise)
JOIN = Function("other", "quiet", _joined)
INDEX = Function("syntax", "index", operator.index)
#: The last step of an augmented assignment to an item.
PUT_BACK = Function("operator", "put_back", operator.setitem)
APPEND = method("append")
SET_ATTRIBUTE = Function("other", "setattr", setattr)
#: It calls its first operand.
FOREIGN = Function("other", "foreign", None)
FORMAT = _of_builtin("format")
DICT, SET = Function("other", "quiet", _dict), Function("other", "quiet", _set)
CONVERSIONS = {
    ord("s"): _of_builtin("str"),
    ord("r"): _of_builtin("repr"),
    ord("a"): _of_builtin("ascii"),
}
ASSERTION_ERROR = Function("other", "quiet", AssertionError)
