"""Gives hooks to what IPython compiles: each statement of a cell, and the code of `%time`."""

from __future__ import annotations

import ast
import sys
from types import CodeType
from typing import Any

from partita._native import hooks
from partita._recording import sites, sources, twins
from partita._recording.expressions import at
from partita._recording.liveness import Exits, Names
from partita._recording.top_level import TopLevel, only_defines
from partita._scripts.tracebacks import hide_our_frames


class _Displayed(TopLevel):
    """For the mode in which Python shows the value of every expression statement."""

    def _Expr(self, node: ast.Expr, after: Names, exits: Exits) -> list[ast.stmt]:
        return [ast.Expr(self.expressions.through(hooks.flushed, node.value), **at(node))]


def _before_traceback(site: Any) -> None:
    """IPython is about to show the error, and perhaps the variables or a debugger."""
    if (error := sys.exception()) is not None:
        hide_our_frames(error)
    hooks.flushed(None, site)


def _guarded(top: TopLevel, body: list[ast.stmt], node: ast.stmt) -> ast.stmt:
    new, place = top.expressions, at(node)
    prepare = ast.Expr(new.hook(_before_traceback, node, new.site(node)), **place)
    handler = ast.ExceptHandler(None, None, [prepare, ast.Raise(**place)], **place)
    return ast.Try(body, [handler], [], [], **place)


def _rewritten(tree: Any, code: CodeType, mode: str, may_wait: bool) -> CodeType | None:
    if any(type(it) is ast.comprehension and it.is_async for it in ast.walk(tree)):
        return None
    top = (_Displayed if mode == "single" else TopLevel)(code.co_filename)
    if isinstance(tree, ast.Expression):
        tree = ast.Expression(top.expressions.through(hooks.flushed, tree.body))
    elif all(map(only_defines, tree.body)):
        return None
    else:
        last = tree.body[-1]
        body = [_guarded(top, top.of(tree.body) + [top.flush(last)] * (not may_wait), last)]
        tree = ast.Interactive(body) if mode == "single" else ast.Module(body, [])
    return top.expressions.with_objects(sources.compiled_tree(tree, code, mode))


class Compiler:
    """Stands for the shell's compiler, which still raises the errors and notes `__future__`."""

    def __init__(self, shell: Any) -> None:
        self.plain, self._shell = shell.compile, shell
        #: The statements that another of the same cell follows, and so need not end with a flush.
        self.followed: set[ast.stmt] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def __call__(self, source: Any, filename: str, symbol: str, **options: Any) -> Any:
        code = self.plain(source, filename, symbol, **options)
        if not isinstance(source, ast.mod) or not isinstance(code, CodeType):
            return code
        sites.globals_of[filename] = self._shell.user_global_ns
        may_wait = isinstance(source, ast.Module) and self.followed.issuperset(source.body)
        try:
            # A debugger must see the lines as they were written.
            new = None if sys.gettrace() else _rewritten(source, code, symbol, may_wait)
        except twins.UNREWRITABLE:
            new = None
        if new is None:
            hooks.flushed(None, (filename, code.co_firstlineno, 0, False))
        return new or code
