"""Python's own errors for a name or an attribute that has no value."""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any, NoReturn

from partita._loops.building import Built
from partita._loops.code import Spot
from partita._loops.places import LOCALS

_NO_VALUE = "{!r} where it is not associated with a value"


class Unbound(Exception):
    """Its argument is the register that was read."""


def raise_unbound(register: int) -> NoReturn:
    raise Unbound(register)


def error_for(
    register: int, spot: Spot, built: Built, values: list[Any], code: CodeType
) -> Exception:
    """`values` are those of the paths, and `code` is that of the loop's own function."""
    step = next((step for at, _, step in built.variables if at == register), None)
    if step is not None and isinstance(spot.node, ast.Attribute):
        # A module's attribute is an item of its `__dict__`.
        owner = values[built.paths.step(step.parent).parent if step.is_item else step.parent]
        try:
            getattr(owner, spot.node.attr)
        except AttributeError as error:
            return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    name = getattr(spot.node, "id", "")
    if step is None or step.parent == LOCALS or (spot.caller is None and name in code.co_cellvars):
        return UnboundLocalError(f"cannot access local variable {_NO_VALUE.format(name)}")
    if step.is_item:
        return NameError(f"name {name!r} is not defined", name=name)
    text = f"cannot access free variable {_NO_VALUE.format(name)} in enclosing scope"
    return NameError(text, name=name)
