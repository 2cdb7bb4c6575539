"""The twin of a function: the same globals, closure and lines, with hooks in its code."""

from __future__ import annotations

import ast
import copy
import inspect
import sys
import weakref
from collections import Counter
from types import CodeType, FrameType, FunctionType

from partita._recording import sources
from partita._recording.expressions import Expressions, at
from partita._recording.liveness import NONE, Exits, Liveness, droppable, is_introspective, may_drop
from partita._recording.sites import globals_of
from partita._recording.statements import Statements

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
#: Code may nest deeper than Python allows once it has hooks, or have syntax of a later Python.
UNREWRITABLE = (SyntaxError, RecursionError, AttributeError)

#: By the identity of the original code, which equality would confuse across files.
_twins: dict[int, CodeType | None] = {}
#: The identities of the twins whose local variables nothing else reads.
_closed: set[int] = set()


def _rewritten(code: CodeType, found: sources.Definition) -> CodeType | None:
    classes = [scope.name.lstrip("_") for scope in found.scopes if type(scope) is ast.ClassDef]
    prefix = f"_{classes[-1]}" if classes and classes[-1] else ""
    expressions = Expressions(code.co_filename, prefix, not is_introspective(code))
    is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
    node = copy.copy(found.node)
    if isinstance(node, ast.Lambda):
        if is_generator:
            return None
        node.body = expressions.of(node.body)
    else:
        liveness = Liveness(droppable(found.node, code))
        statements = Statements(expressions, liveness, (found.node, code))
        parameters = (part.arg for part in ast.walk(node.args) if type(part) is ast.arg)
        body = statements.block(node.body, NONE, Exits(), liveness.names.intersection(parameters))
        # Whoever takes a generator's items may not have been rewritten.
        node.body = (
            statements.flushing_after(body, ast.Pass(**at(node.body[0]))) if is_generator else body
        )
        node.decorator_list = [ast.Constant(None, **at(it)) for it in node.decorator_list]
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    twin = sources.compiled(sources.in_scopes(node, found, code), code)
    for _ in range(len(found.scopes) + 1):
        twin = [constant for constant in twin.co_consts if type(constant) is CodeType][-1]
    is_alike = (twin.co_name, twin.co_freevars) == (code.co_name, code.co_freevars)
    return expressions.with_objects(twin) if is_alike else None


def _twin_code(function: FunctionType) -> CodeType | None:
    code = function.__code__
    try:
        found = (
            None
            if code.co_flags & _ASYNCHRONOUS
            else sources.definition(code, function.__globals__)
        )
        twin = found and _rewritten(code, found)
    except UNREWRITABLE:
        twin = None
    _twins[id(code)] = twin
    if twin is not None:
        globals_of[code.co_filename] = function.__globals__
        if may_drop(code):
            _closed.add(id(twin))
    weakref.finalize(code, _forget, id(code)).atexit = False
    return twin


def _forget(identity: int) -> None:
    _closed.discard(id(_twins.pop(identity, None)))


def twin_of(function: FunctionType) -> FunctionType | None:
    """The function with hooks, unless it has no source that can be rewritten."""
    identity = id(function.__code__)
    code = _twins[identity] if identity in _twins else _twin_code(function)
    if code is None:
        return None
    twin = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def count_locals() -> Counter[int]:
    """How many variables of the running twins hold each object, by its identity."""
    counts: Counter[int] = Counter()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if id(frame.f_code) in _closed:
            variables, code = frame.f_locals, frame.f_code
            own = set(code.co_varnames).difference(code.co_cellvars)
            counts.update(id(variables[name]) for name in own if name in variables)
            if type(variables) is dict:
                variables.clear()  # Before Python 3.13 it is a copy, which would hold them too.
        frame = frame.f_back
    return counts
