"""Calls as instructions. The user's own functions are written out where they are called."""

from __future__ import annotations

import ast
import inspect
from types import CodeType, FunctionType, MethodType

import numpy as np

from partita._loops import library
from partita._loops.code import Code, Function, Label, Spot
from partita._loops.places import UNBOUND, Places
from partita._loops.refusal import Refusal, quoted
from partita._loops.scopes import Binding, Scope, own_names, stored_names
from partita._loops.statements import Statements
from partita._loops.syntax import named_operator
from partita._native import is_plain_value
from partita._recording import sources, twins
from partita._tracing.origins import UserCode, is_jitted

_UNSUITED = (
    inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
    | inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
)
#: The builtins that take all of a generator's items, or stop at the first that decides.
_TAKERS = ("sum", "any", "all", "min", "max", "list", "tuple", "sorted", "set")


class Calls(Statements):
    def __init__(self, code: Code, places: Places, scope: Scope, user: UserCode) -> None:
        super().__init__(code, places, scope)
        self._user = user
        self._active: list[CodeType] = []
        self._definitions: dict[int, sources.Definition | None] = {}

    def _Call(self, node: ast.Call) -> int:
        if ast.Starred in map(type, node.args) or any(it.arg is None for it in node.keywords):
            raise Refusal(f"the `*` in {quoted(node)}", node)
        if (
            isinstance(node.func, ast.Attribute)
            and (method := self._method(node, node.func)) is not None
        ):
            return method
        path = self.path(node.func)
        callee = UNBOUND if path is None else self.places.values[path]
        if path is None or callee is UNBOUND:
            raise Refusal(f"the call of {quoted(node.func)}", node)
        if (generator := library.generator_of(callee)) is not None:
            self.places.expect_object(path)
            method_of = Function("method", callee.__name__, callee.__name__)
            return self._library_call(node, method_of, self.code.constant(generator))
        if (function := library.function_for(callee)) is not None:
            self.places.expect_object(path)
            return self._library_call(node, function)
        given = [self._argument(it) for it in (*node.args, *(it.value for it in node.keywords))]
        return self._helper(node, path, given, [it.arg or "" for it in node.keywords])

    def _method(self, node: ast.Call, func: ast.Attribute) -> int | None:
        """The call, if it is that of a method of an array or another plain value."""
        path = self.path(func.value)
        owner = UNBOUND if path is None else self.places.values[path]
        if type(owner) is np.ufunc and path is not None and (known := library.function_for(owner)):
            self.places.expect_object(path)
            method = Function("numpy", f"{known.name}.{func.attr}", getattr(owner, func.attr))
            return self._library_call(node, method)
        if self.owner(func) is not None:
            return None
        if not library.may_be_method(func.attr, owner is not UNBOUND and is_plain_value(owner)):
            raise Refusal(f"the call of {quoted(func)}", node)
        return self._library_call(
            node, Function("method", func.attr, func.attr), self.value(func.value)
        )

    def _library_call(self, node: ast.Call, function: Function, *receiver: int) -> int:
        first = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if function.family == "builtin" and function.name in _TAKERS:
            if type(first) is ast.GeneratorExp and function.name in ("any", "all"):
                return self._decided(first, by=function.name == "any")
            if isinstance(first, ast.GeneratorExp | ast.ListComp):
                is_sum = function.name == "sum"
                return (
                    self._sum(first)
                    if is_sum
                    else self.apply(node, function, self._ListComp(first))
                )
        parts = (*node.args, *(it.value for it in node.keywords))
        args = [self.consumed(part) for part in parts]
        keywords = [it.arg or "" for it in node.keywords]
        return self.code.at(node).call(function, *receiver, *args, keywords=keywords)

    def _sum(self, node: ast.GeneratorExp | ast.ListComp) -> int:
        self.code.move(total := self.code.register(), self.code.constant(0))

        def add() -> None:
            self.code.move(
                total, self.apply(node, named_operator("add"), total, self.value(node.elt))
            )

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

    def _argument(self, node: ast.expr) -> Binding:
        """A helper may call it, or ask for its attributes, and so needs its path."""
        path = self.path(node)
        return Binding(path, self.value(node), may_change=False)

    def _property(self, owner: int, node: ast.Attribute) -> int:
        kind = self.places.attribute(owner, "__class__")
        if type(inspect.getattr_static(self.places.values[kind], node.attr, None)) is not property:
            raise Refusal(f"{quoted(node)}, which may run any code", node)
        getter = self.places.attribute(self.places.attribute(kind, node.attr), "fget")
        return self._helper(node, getter, [self._argument(node.value)], [])

    def _helper(self, node: ast.expr, path: int, given: list[Binding], keywords: list[str]) -> int:
        places = self.places
        function = places.values[path]
        if is_jitted(function) and function._is_recorded:
            return self._helper(node, places.attribute(path, "__wrapped__"), given, keywords)
        if type(function) is MethodType:
            owner = places.attribute(path, "__self__")
            first = Binding(owner, self.code.at(node).read(self.variable(owner)), may_change=False)
            return self._helper(node, places.attribute(path, "__func__"), [first, *given], keywords)
        if type(
            inspect.getattr_static(type(function), "__call__", None)
        ) is FunctionType and self._user.owns_class(type(function)):
            return self._helper(node, places.attribute(path, "__call__"), given, keywords)
        called = f"the call of {quoted(getattr(node, 'func', node))}"
        if type(function) is not FunctionType or not self._user.wrote(code := function.__code__):
            raise Refusal(called, node)
        if any(code is it for it in self._active):
            raise Refusal(f"{called}, which is recursive", node)
        if id(code) not in self._definitions:
            is_suited = not code.co_flags & _UNSUITED
            self._definitions[id(code)] = (
                sources.definition(code, function.__globals__) if is_suited else None
            )
        if (found := self._definitions[id(code)]) is None:
            raise Refusal(
                f"{called}, which has no source, is a generator or takes `*` arguments", node
            )
        places.expect_object(places.attribute(path, "__code__"))
        twins.globals_of[code.co_filename] = function.__globals__
        arguments = self._bound(path, given, keywords)
        if arguments is None:
            raise Refusal(f"{called}, whose arguments do not fit", node)
        return self._written_out(node, path, found.node, arguments)

    def _bound(
        self, path: int, given: list[Binding], keywords: list[str]
    ) -> dict[str, Binding] | None:
        places, code = self.places, self.places.values[path].__code__
        count = len(given) - len(keywords)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if count > code.co_argcount or not set(keywords) <= set(
            names[max(count, code.co_posonlyargcount) :]
        ):
            return None
        bound = dict(zip([*names[:count], *keywords], given, strict=True))
        for at, name in enumerate(names):
            if name not in bound:
                if at < code.co_argcount:
                    default = places.item(
                        places.attribute(path, "__defaults__"), at - code.co_argcount
                    )
                else:
                    default = places.item(places.attribute(path, "__kwdefaults__"), name)
                if places.values[default] is UNBOUND:
                    return None
                bound[name] = Binding(
                    default, self.code.read(self.variable(default)), may_change=False
                )
        return bound

    def _scope_of(self, path: int, definition: ast.AST, arguments: dict[str, Binding]) -> Scope:
        places, code = self.places, self.places.values[path].__code__
        assigned, bindings = frozenset(stored_names(definition)), dict(arguments)
        for name in sorted(own_names(definition, code)):
            if name in assigned or name not in arguments:
                bindings[name] = Binding(None, register := self.code.register())
                if (value := arguments[name].register if name in arguments else None) is None:
                    self.code.emit("unbind", register)
                else:
                    self.code.move(register, value)
        cells = places.attribute(path, "__closure__") if code.co_freevars else 0
        free: dict[str, tuple[int, str | int, bool]] = {
            name: (cells, at, True) for at, name in enumerate(code.co_freevars)
        }
        return Scope(places, places.attribute(path, "__globals__"), free, assigned, bindings)

    def _written_out(
        self,
        call: ast.expr,
        path: int,
        definition: ast.FunctionDef | ast.Lambda,
        arguments: dict[str, Binding],
    ) -> int:
        code, result, end = self.places.values[path].__code__, self.code.register(), Label()
        outer = self.scope, self.jumps, self.returning, self.code.at(call).spot
        self.scope, self.jumps, self.returning = (
            self._scope_of(path, definition, arguments),
            None,
            (result, end),
        )
        self.code.spot = Spot(code.co_filename, code.co_name, definition, self.code.spot)
        self._active.append(code)
        try:
            if isinstance(definition, ast.Lambda):
                self.code.move(result, self.value(definition.body))
            else:
                self.block(definition.body)
                self.code.move(result, self.code.constant(None))
        except Refusal as refusal:
            refusal.file = refusal.file or code.co_filename
            raise
        self._active.pop()
        self.code.place(end)
        self.code.use(*(it.register for it in arguments.values() if it.register is not None))
        self.scope, self.jumps, self.returning, self.code.spot = outer
        return result
