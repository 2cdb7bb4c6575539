"""Calls as instructions: known to the compiler, written out, or left to Python."""

from __future__ import annotations

import ast
from collections.abc import Callable

import numpy as np

from partita._loops import library, syntax
from partita._loops.code import Function, Label
from partita._loops.helpers import Helpers
from partita._loops.places import UNBOUND
from partita._loops.refusal import Refusal, quoted
from partita._loops.scopes import Binding
from partita._loops.syntax import named_operator

#: The builtins that take all of a generator's items, or stop at the first that decides.
_TAKERS = ("sum", "any", "all", "min", "max", "list", "tuple", "sorted", "set")


class Calls(Helpers):
    def _Call(self, node: ast.Call) -> int:
        func = node.func
        if not library.may_be_called(getattr(func, "id", getattr(func, "attr", ""))):
            raise Refusal(f"the call of {quoted(func)}", node)
        if type(func) is ast.Attribute and (method := self._of_ufunc(func)):
            return self._library_call(node, method)
        path = self.fixed_path(func)
        if path is None or (callee := self.places.values[path]) is UNBOUND:
            return self._left_to_python(node)
        receiver = []
        if (generator := library.generator_of(callee)) is not None:
            function: Function | None = syntax.method(callee.__name__)
            receiver = [self.code.constant(generator)]
        else:
            function = library.function_for(callee)
        if function is None:
            return self._helper_call(node, path)
        self.places.expect_object(path)
        # Nobody replaces `np.sin`, or a `sin` that was imported.
        step = self.places.step(path)
        if step[1:] == (callee.__name__, True) or receiver:
            return self._library_call(node, function, *receiver)
        args, keywords = self._operands(node)
        return self._unless_stale(
            lambda to: self.code.at(node).call(function, *args, keywords=keywords, to=to),
            lambda to: self._as_written(node, args, keywords, to),
        )

    def _of_ufunc(self, func: ast.Attribute) -> Function | None:
        path = self.fixed_path(func.value)
        if path is None or type(ufunc := self.places.values[path]) is not np.ufunc:
            return None
        if (known := library.function_for(ufunc)) is None or not hasattr(ufunc, func.attr):
            return None
        self.places.expect_object(path)
        return Function("numpy", f"{known.name}.{func.attr}", getattr(ufunc, func.attr))

    def _arguments(
        self, node: ast.Call, of: Callable[[ast.expr], Binding]
    ) -> tuple[list[Binding], list[str]]:
        given: list[Binding] = []
        for part in node.args:
            given += self._unpacked(part) if type(part) is ast.Starred else [of(part)]
        if any(it.arg is None for it in node.keywords):
            raise Refusal(f"the `**` in {quoted(node)}", node)
        return given + [of(it.value) for it in node.keywords], [str(it.arg) for it in node.keywords]

    def _unpacked(self, node: ast.Starred) -> list[Binding]:
        """The items of a tuple that the loop never replaces."""
        places, path = self.places, self.fixed_path(node.value)
        if path is None or type(items := places.values[path]) is not tuple:
            raise Refusal(f"{quoted(node)}, which is no fixed tuple", node)
        places.expect_length(path)
        whole, paths = self.value(node.value), [places.item(path, at) for at in range(len(items))]
        values = [
            self.apply(node, syntax.ITEM, whole, self.code.constant(at)) for at in range(len(items))
        ]
        return [Binding(*it, may_change=False) for it in zip(paths, values, strict=True)]

    def _operands(self, node: ast.Call) -> tuple[list[int], list[str]]:
        given, keywords = self._arguments(node, lambda part: Binding(None, self.consumed(part)))
        return [it.register for it in given if it.register is not None], keywords

    def _callee(self, func: ast.expr) -> tuple[Function, int]:
        """A call of whatever is there when it runs. The compiler knows the methods of arrays."""
        if type(func) is ast.Attribute:
            return syntax.method(func.attr), self.value(func.value)
        return syntax.FOREIGN, self.value(func)

    def _left_to_python(self, node: ast.Call) -> int:
        function, first = self._callee(node.func)
        args, keywords = self._operands(node)
        return self.code.at(node).call(function, first, *args, keywords=keywords)

    def _as_written(self, node: ast.Call, args: list[int], keywords: list[str], to: int) -> int:
        function, first = self._callee(node.func)
        return self.code.at(node).call(function, first, *args, keywords=keywords, to=to)

    def _unless_stale(
        self, usually: Callable[[int], object], otherwise: Callable[[int], object]
    ) -> int:
        """Other code may replace a function in the middle of a round. Each way fills a register."""
        result, stale, end = self.code.register(), Label(), Label()
        self.code.emit("branch", self.code.suits, stale)
        usually(result)
        self.code.emit("jump", end)
        self.code.place(stale)
        otherwise(result)
        self.code.place(end)
        return result

    def _inlined(
        self,
        node: ast.expr,
        path: int,
        given: list[Binding],
        keywords: list[str],
        as_written: Callable[[int], object],
    ) -> int:
        def usually(to: int) -> None:
            if (result := self.written_out(node, path, given, keywords)) is None:
                as_written(to)
            else:
                self.code.move(to, result)

        return self._unless_stale(usually, as_written)

    def _helper_call(self, node: ast.Call, path: int) -> int:
        given, keywords = self._arguments(node, self.argument)
        args = [it.register for it in given if it.register is not None]
        return self._inlined(
            node, path, given, keywords, lambda to: self._as_written(node, args, keywords, to)
        )

    def _property(self, owner: int, node: ast.Attribute) -> int:
        given, kind = self.argument(node.value), self.places.attribute(owner, "__class__")
        getter = self.places.attribute(self.places.attribute(kind, node.attr), "fget")
        first, name = self.value(node.value), self.code.constant(node.attr)

        def as_written(to: int) -> None:
            self.code.at(node).call(syntax.attribute(node.attr), first, name, to=to)

        return self._inlined(node, getter, [given], [], as_written)

    def _library_call(self, node: ast.Call, function: Function, *receiver: int) -> int:
        first = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if function.family == "builtin" and function.name in _TAKERS:
            if type(first) is ast.GeneratorExp and function.name in ("any", "all"):
                return self._decided(first, by=function.name == "any")
            if isinstance(first, ast.GeneratorExp | ast.ListComp):
                if function.name == "sum" and (
                    type(first) is ast.GeneratorExp or self._only_reads(first)
                ):
                    return self._sum(first)
                return self.apply(node, function, self._ListComp(first))
        args, keywords = self._operands(node)
        return self.code.at(node).call(function, *receiver, *args, keywords=keywords)

    def _only_reads(self, node: ast.expr) -> bool:
        """Whether making one item of a list leaves the earlier ones as they are."""
        calls = [it for it in ast.walk(node) if type(it) is ast.Call]
        paths = (None if it.keywords else self.fixed_path(it.func) for it in calls)
        return all(it is not None and library.function_for(self.places.values[it]) for it in paths)

    def _sum(self, node: ast.GeneratorExp | ast.ListComp) -> int:
        self.code.move(total := self.code.register(), self.code.constant(0))

        def add() -> None:
            more = self.apply(node, named_operator("add"), total, self.value(node.elt))
            self.code.move(total, more)

        self._each(node.generators, add)
        return total

    def _decided(self, node: ast.GeneratorExp, by: bool) -> int:
        """`any` or `all`: the first item whose truth is `by` makes that the result."""
        result, end = self.code.register(), Label()
        self.code.move(result, self.code.constant(by))
        self._each(node.generators, lambda: self.test(node.elt, end, holds=not by))
        self.code.move(result, self.code.constant(not by))
        self.code.place(end)
        return result
