"""The user's own functions, written out where they are called."""

from __future__ import annotations

import ast
import inspect
from collections import Counter
from types import CodeType, FunctionType, MethodType

from partita._loops.code import Code, Label, Spot
from partita._loops.places import MODULES, UNBOUND, Places
from partita._loops.refusal import Refusal, TooLong
from partita._loops.scopes import Binding, Scope, own_names, stored_names
from partita._loops.statements import Statements
from partita._native import is_plain_value
from partita._recording import sites, sources
from partita._recording.liveness import may_drop
from partita._tracing.origins import UserCode, is_jitted

_PAUSES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_GATHERS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _imported_names(definition: ast.AST) -> list[str]:
    aliases = (it for it in ast.walk(definition) if type(it) is ast.alias)
    return [(it.asname or it.name).partition(".")[0] for it in aliases]


class Helpers(Statements):
    def __init__(self, code: Code, places: Places, scope: Scope, user: UserCode) -> None:
        super().__init__(code, places, scope)
        self._user = user
        self._active: list[CodeType] = []
        self._definitions: dict[int, sources.Definition | None] = {}
        #: For each call of the user's that is left to Python, what in it is the cause.
        self.reasons: dict[ast.AST, Refusal] = {}

    def argument(self, node: ast.expr) -> Binding:
        """A helper may call it, or ask for its attributes, and so needs its path."""
        return Binding(self.fixed_path(node), self.value(node), may_change=False)

    def held(self, path: int) -> Binding:
        return Binding(path, self.code.read(self.variable(path)), may_change=False)

    def written_out(
        self, node: ast.expr, path: int, given: list[Binding], keywords: list[str]
    ) -> int | None:
        """The call's result, unless it is none of a helper that can be compiled."""
        before = self.scope, self.jumps, self.returning, self.code.at(node).spot, [*self._active]
        length = len(self.code.spots)
        try:
            return self._call_of(path, given, keywords)
        except TooLong:
            raise
        except Refusal as refusal:
            refusal.file = refusal.file or self.code.spot.file
            self.reasons[node] = refusal.with_traceback(None)
            self.code.cut_back(length)
            return None
        finally:
            self.scope, self.jumps, self.returning, self.code.spot, self._active = before

    def _call_of(self, path: int, given: list[Binding], keywords: list[str]) -> int | None:
        places, function = self.places, self.places.values[path]
        if is_jitted(function) and function._is_recorded:
            return self._call_of(places.attribute(path, "__wrapped__"), given, keywords)
        if type(function) is MethodType:
            given = [self.held(places.attribute(path, "__self__")), *given]
            return self._call_of(places.attribute(path, "__func__"), given, keywords)
        special = inspect.getattr_static(type(function), "__call__", None)
        if type(special) is FunctionType and self._user.wrote(special.__code__):
            return self._call_of(places.attribute(path, "__call__"), given, keywords)
        if type(function) is not FunctionType or not self._user.wrote(function.__code__):
            return None
        definition = self._definition(function)
        places.expect_object(places.attribute(path, "__code__"))
        sites.globals_of[function.__code__.co_filename] = function.__globals__
        return self._body_of(path, definition, self._bound(path, given, keywords))

    def _definition(self, function: FunctionType) -> ast.FunctionDef | ast.Lambda:
        code, call = function.__code__, self.code.spot.node
        if any(code is it for it in self._active):
            raise Refusal("its recursion", call)
        if code.co_flags & (_PAUSES | _GATHERS):
            raise Refusal("its `*` parameters" if code.co_flags & _GATHERS else "its `yield`", call)
        if not may_drop(code):
            raise Refusal("a call in it that looks at its variables", call)
        if id(code) not in self._definitions:
            self._definitions[id(code)] = sources.definition(code, function.__globals__)
        if (found := self._definitions[id(code)]) is None:
            raise Refusal("its source, which is missing", call)
        return found.node

    def _bound(self, path: int, given: list[Binding], keywords: list[str]) -> dict[str, Binding]:
        places, code = self.places, self.places.values[path].__code__
        misfit, count = Refusal("its arguments", self.code.spot.node), len(given) - len(keywords)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        may_be_named = names[max(count, code.co_posonlyargcount) :]
        if count > code.co_argcount or not set(keywords).issubset(may_be_named):
            raise misfit
        bound = dict(zip([*names[:count], *keywords], given, strict=True))
        for at, name in enumerate(names):
            if name not in bound:
                holder, key = (
                    ("__defaults__", at - code.co_argcount)
                    if at < code.co_argcount
                    else ("__kwdefaults__", name)
                )
                default = places.item(places.attribute(path, holder), key)
                if places.values[default] is UNBOUND:
                    raise misfit
                bound[name] = self.held(default)
        return bound

    def _scope_of(self, path: int, definition: ast.AST, arguments: dict[str, Binding]) -> Scope:
        places, code = self.places, self.places.values[path].__code__
        assigned, bindings = Counter(stored_names(definition)), dict(arguments)
        for name in sorted(own_names(definition, code)):
            if name in assigned or name not in arguments:
                bindings[name] = Binding(None, register := self.code.register())
                if (value := arguments[name].register if name in arguments else None) is None:
                    self.code.emit("unbind", register)
                else:
                    self.code.move(register, value)
        cells = places.attribute(path, "__closure__") if code.co_freevars else 0
        free = {name: (cells, at, True) for at, name in enumerate(code.co_freevars)}
        return Scope(
            places, places.attribute(path, "__globals__"), free, frozenset(assigned), bindings
        )

    def _body_of(
        self, path: int, definition: ast.FunctionDef | ast.Lambda, arguments: dict[str, Binding]
    ) -> int:
        code, result, end = self.places.values[path].__code__, self.code.register(), Label()
        callers = {it.register for it in self.scope.bindings.values()}
        self.scope = self._scope_of(path, definition, arguments)
        self.jumps, self.returning = None, (result, end)
        self.code.spot = Spot(code.co_filename, code.co_name, definition, self.code.spot)
        self._active.append(code)
        if isinstance(definition, ast.Lambda):
            self.code.move(result, self.value(definition.body))
        else:
            counts = Counter([*stored_names(definition), *_imported_names(definition), *arguments])
            single = {name for name in own_names(definition, code) if counts[name] == 1}
            for statement in definition.body:
                self._statement(statement, single)
            self.code.move(result, self.code.constant(None))
        self.code.place(end)
        self.code.use(*(it.register for it in arguments.values() if it.register is not None))
        own = (it.register for it in (*arguments.values(), *self.scope.bindings.values()))
        for register in dict.fromkeys(own):
            if register is not None and register not in callers:
                self.code.let_go(register)
        return result

    def _statement(self, node: ast.stmt, single: set[str]) -> None:
        """A variable that is assigned once, as in `grid = self.grid`, keeps its value's path."""
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if name in single:
                path = self.fixed_path(node.value)
                self.block([node])
                if path is not None and not is_plain_value(self.places.values[path]):
                    self.scope.bindings[name] = self.scope.bindings[name]._replace(path=path)
            case ast.Import() | ast.ImportFrom(level=0) if single.issuperset(_imported_names(node)):
                for alias, name in zip(node.names, _imported_names(node), strict=True):
                    self.scope.bindings[name] = Binding(self._imported(node, alias))
            case _:
                self.block([node])

    def _imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> int:
        places, module = self.places, getattr(node, "module", alias.name)
        path = places.item(MODULES, module)
        if places.values[path] is not UNBOUND:
            places.expect_class(path)
            if isinstance(node, ast.ImportFrom):
                path = places.item(places.attribute(path, "__dict__"), alias.name)
            elif not alias.asname:
                path = places.item(MODULES, module.partition(".")[0])
        if places.values[path] is UNBOUND:
            raise Refusal(f"the first import of `{module}`", node)
        return path
