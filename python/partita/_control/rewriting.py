"""The code that a trace runs in place of a function's own, once it is to take its control flow."""

from __future__ import annotations

import ast
import copy
import sys
import weakref
from types import CodeType, FunctionType
from typing import Any

from partita._control.expressions import Expressions
from partita._control.statements import Statements
from partita._recording import sources

_MARK = "\0partita "
#: By the identity of the original code, which equality would confuse across files.
_rewritten: dict[int, CodeType | None] = {}


def _with_objects(code: CodeType, objects: dict[str, Any]) -> CodeType:
    def replaced(constant: Any) -> Any:
        if type(constant) is CodeType:
            return _with_objects(constant, objects)
        return objects.get(constant, constant) if type(constant) is str else constant

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


def _rewrite(code: CodeType, found: sources.Definition) -> CodeType | None:
    objects: dict[str, Any] = {}

    def constant(value: Any) -> ast.expr:
        mark = f"{_MARK}{len(objects)}"
        objects[mark] = value
        return ast.Constant(mark)

    node = copy.deepcopy(found.node)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        node.body = Expressions(constant).of(node.body)
    else:
        node.decorator_list = [ast.copy_location(ast.Constant(0), it) for it in node.decorator_list]
        Statements(constant).function(node)
    new = sources.compiled(sources.in_scopes(ast.fix_missing_locations(node), found, code), code)
    for _ in range(len(found.scopes) + 1):
        new = [it for it in new.co_consts if type(it) is CodeType][-1]
    is_alike = (new.co_name, new.co_freevars) == (code.co_name, code.co_freevars)
    return _with_objects(new, objects) if is_alike else None


def code_of(function: FunctionType) -> CodeType:
    """The function's code with hooks, or as it is if it has no source that can be rewritten."""
    code = function.__code__
    if id(code) not in _rewritten:
        watcher = sys.gettrace()
        sys.settrace(None)
        try:
            found = sources.definition(code, function.__globals__)
            _rewritten[id(code)] = found and _rewrite(code, found)
        except (SyntaxError, RecursionError):  # It nests deeper than Python allows.
            _rewritten[id(code)] = None
        finally:
            if id(code) in _rewritten:
                weakref.finalize(code, _rewritten.pop, id(code), None).atexit = False
            sys.settrace(watcher)
    return _rewritten[id(code)] or code


def plain_code(code: CodeType, originals: set[CodeType]) -> CodeType:
    """The code without hooks of a function that rewritten code defined, if that is certain."""

    def place(it: CodeType) -> tuple[Any, ...]:
        return it.co_filename, it.co_firstlineno, it.co_qualname, it.co_freevars

    found = [it for it in originals if place(it) == place(code)]
    return found[0] if len(found) == 1 else code
