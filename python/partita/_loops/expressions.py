"""Expressions as instructions, in Python's order."""

from __future__ import annotations

import ast
import enum
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any

from partita._loops import syntax
from partita._loops.code import Code, Function, Label
from partita._loops.places import LOCALS, UNBOUND, Places
from partita._loops.refusal import Refusal, quoted
from partita._loops.scopes import Binding, Scope
from partita._loops.syntax import named_operator, of_operator
from partita._native import is_plain_value
from partita._recording.attributes import access_to
from partita._recording.expressions import is_literal


class Expressions(ABC):
    """Each method emits what computes a node, and gives the register of its value."""

    def __init__(self, code: Code, places: Places, scope: Scope) -> None:
        self.code, self.places, self.scope = code, places, scope
        #: The register of each path whose value is used.
        self.variables: dict[int, int] = {}

    @abstractmethod
    def _Call(self, node: ast.Call) -> int: ...

    @abstractmethod
    def _property(self, owner: int, node: ast.Attribute) -> int: ...

    @abstractmethod
    def _each(self, clauses: list[ast.comprehension], body: Callable[[], None]) -> None: ...

    def value(self, node: ast.expr) -> int:
        emit: Callable[[ast.expr], int] | None = getattr(self, f"_{type(node).__name__}", None)
        if emit is None:
            raise Refusal(quoted(node), node)
        return emit(node)

    def apply(self, node: ast.AST, function: Function, *args: int) -> int:
        return self.code.at(node).call(function, *args)

    def variable(self, path: int) -> int:
        if path not in self.variables:
            self.variables[path] = self.code.variable()
            if self.places.step(path).parent != LOCALS:
                self.code.shared.add(self.variables[path])
        return self.variables[path]

    def path(self, node: ast.expr) -> int | None:
        """The path of a name, or of a stored attribute of a module, a class or an instance."""
        if type(node) is ast.Name:
            return self.scope.lookup(node).path
        if type(node) is not ast.Attribute or (owner := self.owner(node)) is None:
            return None
        value, name = self.places.values[owner], node.attr
        if type(value) is ModuleType:
            # Some of a package's modules are imported when they are first asked for.
            if hasattr(value, name) and name not in vars(value):
                return None
            return self.places.item(self.places.attribute(owner, "__dict__"), name)
        if type(value) is enum.EnumType:
            is_stored = name in value.__members__
        elif type(value) is type:
            is_stored = not hasattr(type(vars(value).get(name)), "__set__") and name in vars(value)
        else:
            is_stored = access_to(type(value), name)[0] and not hasattr(type(value), "__getattr__")
        return self.places.attribute(owner, name) if is_stored else None

    def fixed_path(self, node: ast.expr) -> int | None:
        """Its path, if the loop never assigns to that."""
        path = self.path(node)
        return None if path is None or self.places.storage(path) in self.places.changing else path

    def owner(self, node: ast.Attribute) -> int | None:
        """The path of an attribute's object, unless compiled code works on that as a value."""
        if node.attr.startswith("__"):
            raise Refusal(f"the name `{node.attr}`", node)
        path = self.fixed_path(node.value)
        value = UNBOUND if path is None else self.places.values[path]
        return None if value is UNBOUND or is_plain_value(value) else path

    def _Name(self, node: ast.Name) -> int:
        path, register, may_change = self.scope.lookup(node)
        if register is not None:
            return self.code.at(node).read(register) if may_change else register
        assert path is not None
        return self.code.at(node).read(self.variable(path))

    def note_attribute(self, node: ast.Attribute, path: int, is_store: bool) -> None:
        if not self.places.step(path).is_item:
            owner = self.value(node.value)
            self.code.at(node).attribute(self.variable(path), owner, node.attr, is_store)

    def _Attribute(self, node: ast.Attribute) -> int:
        if (path := self.path(node)) is not None:
            self.note_attribute(node, path, is_store=False)
            return self.code.at(node).read(self.variable(path))
        if (owner := self.owner(node)) is not None:
            declared = inspect.getattr_static(type(self.places.values[owner]), node.attr, None)
            if type(declared) is property:
                return self._property(owner, node)
        value, name = self.value(node.value), self.code.constant(node.attr)
        return self.apply(node, syntax.attribute(node.attr), value, name)

    def assign_to(self, binding: Binding, value: int) -> None:
        if binding.register is None and binding.path is not None:
            self.places.written.add(binding.path)
            self.code.move(self.variable(binding.path), value)
        elif binding.register is not None:
            self.code.move(binding.register, value)

    def _NamedExpr(self, node: ast.NamedExpr) -> int:
        value = self.value(node.value)
        self.assign_to(self.scope.lookup(node.target), value)
        return value

    def _Constant(self, node: ast.Constant) -> int:
        return self.code.constant(node.value)

    def _UnaryOp(self, node: ast.UnaryOp) -> int:
        number = getattr(node.operand, "value", None) if is_literal(node.operand) else None
        if type(node.op) is ast.USub and isinstance(number, int | float):
            return self.code.constant(-number)
        return self.apply(node, of_operator(node.op), self.value(node.operand))

    def _BinOp(self, node: ast.BinOp) -> int:
        return self.apply(node, of_operator(node.op), self.value(node.left), self.value(node.right))

    def _compared(self, node: ast.Compare, kind: ast.cmpop, left: int, right: int) -> int:
        if not isinstance(kind, ast.In | ast.NotIn):
            return self.apply(node, of_operator(kind), left, right)
        found = self.apply(node, named_operator("contains"), right, left)
        return found if type(kind) is ast.In else self.apply(node, named_operator("not"), found)

    def _Compare(self, node: ast.Compare) -> int:
        left = self.value(node.left)
        if len(node.ops) == 1:
            return self._compared(node, node.ops[0], left, self.value(node.comparators[0]))
        result, end = self.code.register(), Label()
        for at, (kind, operand) in enumerate(zip(node.ops, node.comparators, strict=True), 1):
            holds = self._compared(node, kind, left, left := self.value(operand))
            self.code.move(result, holds)
            if at < len(node.ops):
                self.jump_unless(node, holds, end)
        self.code.place(end)
        return result

    def jump_unless(self, node: ast.AST, value: int, label: Label, holds: bool = True) -> None:
        test = self.apply(node, named_operator("truth" if holds else "not"), value)
        self.code.emit("branch", test, label)

    def test(self, node: ast.expr, otherwise: Label, holds: bool = True) -> None:
        """Goes on if the node's truth is `holds`."""
        if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
            self.test(node.operand, otherwise, not holds)
        elif type(node) is ast.BoolOp and (type(node.op) is ast.And) == holds:
            for part in node.values:
                self.test(part, otherwise, holds)
        elif type(node) is ast.BoolOp:
            decided = Label()
            for part in node.values[:-1]:
                self.test(part, decided, not holds)
            self.test(node.values[-1], otherwise, holds)
            self.code.place(decided)
        elif type(node) is ast.Compare and holds:
            left = self.value(node.left)
            for kind, operand in zip(node.ops, node.comparators, strict=True):
                result = self._compared(node, kind, left, left := self.value(operand))
                self.jump_unless(node, result, otherwise)
        else:
            self.jump_unless(node, self.value(node), otherwise, holds)

    def _BoolOp(self, node: ast.BoolOp) -> int:
        result, end = self.code.register(), Label()
        for part in node.values:
            self.code.move(result, value := self.value(part))
            if part is not node.values[-1]:
                self.jump_unless(part, value, end, holds=type(node.op) is ast.And)
        self.code.place(end)
        return result

    def _IfExp(self, node: ast.IfExp) -> int:
        result, otherwise, end = self.code.register(), Label(), Label()
        self.test(node.test, otherwise)
        self.code.move(result, self.value(node.body))
        self.code.emit("jump", end)
        self.code.place(otherwise)
        self.code.move(result, self.value(node.orelse))
        self.code.place(end)
        return result

    def _Subscript(self, node: ast.Subscript) -> int:
        owner, key = self.value(node.value), self.value(node.slice)
        return self.apply(node, named_operator("getitem"), owner, key)

    def _Slice(self, node: ast.Slice) -> int:
        parts = (node.lower, node.upper, node.step)
        bounds = [self.value(part) if part else self.code.constant(None) for part in parts]
        return self.apply(node, syntax.SLICE, *bounds)

    def _Tuple(self, node: ast.Tuple | ast.List) -> int:
        return self.apply(node, syntax.TUPLE, *map(self.value, node.elts))

    def _List(self, node: ast.List) -> int:
        return self.apply(node, syntax.LIST, *map(self.value, node.elts))

    def _Set(self, node: ast.Set) -> int:
        return self.apply(node, syntax.SET, *map(self.value, node.elts))

    def _Dict(self, node: ast.Dict) -> int:
        parts = [part for pair in zip(node.keys, node.values, strict=True) for part in pair]
        if None in parts:
            raise Refusal(f"the `**` in {quoted(node)}", node)
        return self.apply(node, syntax.DICT, *(self.value(part) for part in parts if part))

    def consumed(self, node: ast.expr) -> int:
        """A value that only one call gets, so that a list need not exist before it."""
        if type(node) is not ast.List:
            return self.value(node)
        return self.apply(node, syntax.ITEMS, *map(self.consumed, node.elts))

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> int:
        items = self.apply(node, syntax.LIST)

        def append() -> None:
            self.apply(node, syntax.APPEND, items, self.value(node.elt))

        self._each(node.generators, append)
        return items

    def _JoinedStr(self, node: ast.JoinedStr) -> int:
        return self.apply(node, syntax.JOIN, *map(self.value, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> int:
        value: Any = self.value(node.value)
        spec = self.value(node.format_spec) if node.format_spec else self.code.constant("")
        if node.conversion in syntax.CONVERSIONS:
            value = self.apply(node, syntax.CONVERSIONS[node.conversion], value)
        return self.apply(node, syntax.FORMAT, value, spec)
