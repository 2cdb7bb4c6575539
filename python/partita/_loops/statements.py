"""Statements and loops as instructions."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from partita._loops import syntax
from partita._loops.code import Code, Label
from partita._loops.expressions import Expressions
from partita._loops.places import Places, is_inherited
from partita._loops.refusal import Refusal, quoted
from partita._loops.scopes import Binding, Scope
from partita._loops.sources import leaves_of, wrapper_of
from partita._loops.syntax import named_operator, of_operator
from partita._recording.attributes import access_to

_WRAPPERS = {"enumerate": enumerate, "zip": zip, "reversed": reversed}


class Source(NamedTuple):
    """What a `for` runs over."""

    sequences: list[int]
    #: Gives the item at a position.
    item: Callable[[int], int]


class Jumps(NamedTuple):
    on_break: Label
    on_continue: Label


class Statements(Expressions):
    def __init__(self, code: Code, places: Places, scope: Scope) -> None:
        super().__init__(code, places, scope)
        self.jumps: Jumps | None = None
        #: The register that a `return` fills, and where it goes.
        self.returning = code.variable(), Label()
        #: For the leaves of the outermost loop, which have been evaluated, their registers.
        self.leaves: dict[ast.expr, int] = {}

    def block(self, block: list[ast.stmt]) -> None:
        for node in block:
            emit: Callable[[ast.stmt], None] | None = getattr(self, f"_{type(node).__name__}", None)
            if emit is None:
                raise Refusal(quoted(node), node)
            self.code.at(node)
            emit(node)

    def _Pass(self, node: ast.stmt) -> None:
        """Nor do declarations do anything."""

    _Global = _Nonlocal = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _assign_attribute(self, node: ast.Attribute, value: int) -> None:
        if node.attr == "writeable":
            raise Refusal(f"the assignment to {quoted(node)}", node)
        owner, path = self.owner(node), self.path(node)
        kind = type(None if owner is None else self.places.values[owner])
        if (
            path is None
            or issubclass(kind, type)
            or is_inherited(self.places.values[self.places.step(path).parent], node.attr)
            or not (self.places.step(path).is_item or access_to(kind, node.attr)[1])
        ):
            name = self.code.constant(node.attr)
            self.apply(node, syntax.SET_ATTRIBUTE, self.value(node.value), name, value)
        else:
            self.assign_to(Binding(path), value)
            self.note_attribute(node, path, is_store=True)

    def assign(self, target: ast.expr, value: int) -> None:
        match target:
            case ast.Name():
                self.assign_to(self.scope.lookup(target), value)
            case ast.Attribute():
                self._assign_attribute(target, value)
            case ast.Subscript():
                owner, key = self.value(target.value), self.value(target.slice)
                self.apply(target, named_operator("setitem"), owner, key, value)
            case ast.Tuple() | ast.List() if ast.Starred not in map(type, target.elts):
                count = self.code.constant(len(target.elts))
                items = self.apply(target, syntax.UNPACK, value, count)
                for at, part in enumerate(target.elts):
                    self.assign(
                        part, self.apply(target, syntax.ITEM, items, self.code.constant(at))
                    )
            case _:
                raise Refusal(f"the assignment to {quoted(target)}", target)

    def _Assign(self, node: ast.Assign) -> None:
        (first, *others), source = node.targets, node.value
        if (
            type(first) is ast.Tuple
            and type(source) is ast.Tuple
            and not others
            and len(first.elts) == len(source.elts)
        ):
            for target, value in zip(first.elts, [*map(self.value, source.elts)], strict=True):
                self.assign(target, value)
            return
        is_stored_once = type(first) is ast.Subscript and not others
        value = self.consumed(source) if is_stored_once else self.value(source)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if self.code.spot.function == "<module>" or node.value is None:
            raise Refusal(f"the annotation of {quoted(node.target)}", node)
        self.assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target, function = node.target, of_operator(node.op, "i")
        if isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            old = self.apply(target, named_operator("getitem"), owner, key)
            new = self.apply(node, function, old, self.value(node.value))
            self.apply(target, syntax.PUT_BACK, owner, key, new)
        elif isinstance(target, ast.Attribute) and self.path(target) is None:
            owner, name = self.value(target.value), self.code.constant(target.attr)
            old = self.apply(target, syntax.attribute(target.attr), owner, name)
            new = self.apply(node, function, old, self.value(node.value))
            self.apply(target, syntax.SET_ATTRIBUTE, owner, name, new)
        else:
            self.assign(
                target, self.apply(node, function, self.value(target), self.value(node.value))
            )

    def _If(self, node: ast.If) -> None:
        otherwise, end = Label(), Label()
        self.test(node.test, otherwise)
        self.block(node.body)
        if node.orelse:
            self.code.emit("jump", end)
        self.code.place(otherwise)
        self.block(node.orelse)
        self.code.place(end)

    def _Assert(self, node: ast.Assert) -> None:
        if __debug__:
            self.test(node.test, passed := Label(), holds=False)
            message = [self.value(node.msg)] if node.msg else []
            error = self.apply(node, syntax.ASSERTION_ERROR, *message)
            self.apply(node, syntax.RAISE, error)
            self.code.emit("leave", 0)
            self.code.place(passed)

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None or node.cause is not None:
            raise Refusal(quoted(node), node)
        self.apply(node, syntax.RAISE, self.value(node.exc))
        self.code.emit("leave", 0)

    def _Return(self, node: ast.Return) -> None:
        result, end = self.returning
        self.code.move(result, self.value(node.value) if node.value else self.code.constant(None))
        self.code.emit("jump", end)

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        assert self.jumps is not None
        self.code.emit("jump", self.jumps[type(node) is ast.Continue])

    _Continue = _Break

    def _leaf(self, node: ast.expr) -> int:
        if node in self.leaves:
            return self.leaves[node]
        return self._Tuple(node) if type(node) is ast.List else self.value(node)

    def source(self, node: ast.expr) -> Source:
        name = wrapper_of(node)
        if name is not None and isinstance(node, ast.Call):
            path = self.fixed_path(node.func)
            if path is None or self.places.values[path] is not _WRAPPERS[name]:
                raise Refusal(f"`{name}`, which is not Python's own", node)
            self.places.expect_object(path)
            if name != "reversed":
                return self._zipped(node) if name == "zip" else self._enumerated(node)
        leaf = self._leaf(next(leaves_of(node)))
        sequence = self.apply(node, syntax.BACKWARDS if name else syntax.SEQUENCE, leaf)
        return Source(
            [sequence], lambda position: self.apply(node, syntax.ITEM, sequence, position)
        )

    def _zipped(self, node: ast.Call) -> Source:
        parts = [self.source(part) for part in node.args]

        def item(position: int) -> int:
            return self.apply(node, syntax.TUPLE, *(part.item(position) for part in parts))

        return Source([sequence for part in parts for sequence in part.sequences], item)

    def _enumerated(self, node: ast.Call) -> Source:
        inner, given = (
            self.source(node.args[0]),
            [*node.args[1:], *(it.value for it in node.keywords)],
        )
        start = (
            self.apply(node, syntax.INDEX, self._leaf(given[0])) if given else self.code.constant(0)
        )

        def item(position: int) -> int:
            count = self.apply(node, named_operator("add"), start, position)
            return self.apply(node, syntax.TUPLE, count, inner.item(position))

        return Source(inner.sequences, item)

    def rounds(
        self, node: Any, source: Source, position: int, body: Callable[[], None], end: Label
    ) -> None:
        """A `for` statement's loop, or a comprehension's, from its present position."""
        head, done = self.code.place(Label()), Label()
        self.code.at(node.iter).emit("loop", position, done)
        for sequence in source.sequences:
            self.code.emit("branch", self.apply(node.iter, syntax.HAS, sequence, position), done)
        item = source.item(position)
        self.code.call(syntax.NEXT, position, to=position)
        self.assign(node.target, item)
        self._body(body, Jumps(end, head))
        self.code.at(node.iter).emit("jump", head)
        self.code.place(done)

    def repeats(
        self,
        node: ast.expr,
        position: int,
        body: Callable[[], None],
        test: Callable[[Label], None],
        end: Label,
    ) -> None:
        """A loop whose test has just held, and comes again after each round."""
        head, tested, done = self.code.place(Label()), Label(), Label()
        self.code.at(node).emit("loop", position, done)
        self.code.call(syntax.NEXT, position, to=position)
        self._body(body, Jumps(end, tested))
        self.code.place(tested)
        test(done)
        self.code.emit("jump", head)
        self.code.place(done)

    def pull(self, node: ast.For, items: int, position: int, done: Label) -> None:
        self.code.emit("branch", self.apply(node.iter, syntax.HAS, items, position), done)
        self.assign(node.target, self.apply(node.iter, syntax.ITEM, items, position))

    def _body(self, body: Callable[[], None], jumps: Jumps) -> None:
        outer, self.jumps = self.jumps, jumps
        body()
        self.jumps = outer

    def _first_position(self) -> int:
        self.code.move(position := self.code.register(), self.code.constant(0))
        return position

    def _For(self, node: ast.For) -> None:
        source, end = self.source(node.iter), Label()
        self.rounds(node, source, self._first_position(), lambda: self.block(node.body), end)
        self.block(node.orelse)
        self.code.place(end)

    def _While(self, node: ast.While) -> None:
        never, end = Label(), Label()
        self.test(node.test, never)
        test = functools.partial(self.test, node.test)
        self.repeats(node.test, self._first_position(), lambda: self.block(node.body), test, end)
        self.code.place(never)
        self.block(node.orelse)
        self.code.place(end)

    def _each(self, clauses: list[ast.comprehension], body: Callable[[], None]) -> None:
        source, outer = self.source(clauses[0].iter), self.scope
        targets = {
            it.id
            for clause in clauses
            for it in ast.walk(clause.target)
            if type(it) is ast.Name and type(it.ctx) is ast.Store
        }
        own = {name: Binding(None, self.code.register()) for name in sorted(targets)}
        self.scope = dataclasses.replace(outer, bindings=outer.bindings | own)
        self._clauses(clauses, source, body)
        self.scope = outer

    def _clauses(
        self, clauses: list[ast.comprehension], source: Source, body: Callable[[], None]
    ) -> None:
        first, *rest = clauses
        if first.is_async:
            raise Refusal("`async for`", first.iter)

        def filtered() -> None:
            skipped = Label()
            for test in first.ifs:
                self.test(test, skipped)
            if rest:
                self._clauses(rest, self.source(rest[0].iter), body)
            else:
                body()
            self.code.place(skipped)

        self.rounds(first, source, self._first_position(), filtered, Label())
