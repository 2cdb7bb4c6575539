"""What the names in a loop and in its helpers stand for."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from partita._loops.places import BUILTINS, UNBOUND, Places
from partita._loops.refusal import Refusal


class Binding(NamedTuple):
    """A name has a path, or a register, or for a parameter that is never assigned perhaps both."""

    path: int | None
    register: int | None = None
    #: Whether the register is a variable's, and must be copied to be read.
    may_change: bool = True


def stored_names(node: ast.AST) -> Iterator[str]:
    """The names that are assigned in it, but not by its comprehensions."""
    for child in ast.iter_child_nodes(node):
        if type(child) is ast.Name and type(child.ctx) is not ast.Load:
            yield child.id
        elif type(child) is ast.comprehension:
            for part in (child.iter, *child.ifs):
                yield from stored_names(ast.Expr(part))
        else:
            yield from stored_names(child)


def own_names(function: ast.AST, code: CodeType) -> frozenset[str]:
    """A function's local variables, with those that it shares with inner functions."""
    names = {*code.co_varnames, *code.co_cellvars}
    if sys.version_info >= (3, 12):
        # The variables of comprehensions are listed too, and may hide globals.
        targets = (it.target for it in ast.walk(function) if type(it) is ast.comprehension)
        hidden = {name.id for it in targets for name in ast.walk(it) if type(name) is ast.Name}
        parameters = (it.arg for it in ast.walk(function) if type(it) is ast.arg)
        declared = (it.names for it in ast.walk(function) if type(it) is ast.Global)
        names -= hidden.difference(parameters, set(stored_names(function)).difference(*declared))
    return frozenset(names)


@dataclass
class Scope:
    places: Places
    #: The path of its globals.
    globals: int
    #: For a local variable that `bindings` lacks: its holder, its key, and whether that is a cell.
    local_paths: Mapping[str, tuple[int, str | int, bool]]
    #: The names that it assigns.
    assigned: frozenset[str]
    bindings: dict[str, Binding] = field(default_factory=dict)

    def lookup(self, node: ast.Name) -> Binding:
        name = node.id
        if name.startswith("__") and not name.endswith("__"):
            raise Refusal(f"the private name `{name}`", node)
        if name not in self.bindings:
            self.bindings[name] = Binding(path := self._path(node))
            if name in self.assigned:
                self.places.changing.add(self.places.storage(path))
        return self.bindings[name]

    def _path(self, node: ast.Name) -> int:
        places, name = self.places, node.id
        if name in self.local_paths:
            holder, key, is_cell = self.local_paths[name]
            path = places.item(holder, key)
            return places.attribute(path, "cell_contents") if is_cell else path
        path = places.item(self.globals, name)
        if places.values[path] is not UNBOUND or name not in vars(builtins):
            return path
        if name in self.assigned:
            raise Refusal(f"`{name}`, which is a builtin until it is assigned", node)
        places.expect_object(path)
        return places.item(BUILTINS, name)
