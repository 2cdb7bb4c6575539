"""The top level of a script, a module or a cell, with hooks in its code.

Any code may read a global variable, so none is dropped, and none is added.
"""

from __future__ import annotations

import ast
import sys
from types import CodeType

from partita._recording import sites, sources, twins
from partita._recording.expressions import Expressions, at, is_literal
from partita._recording.liveness import NONE, Exits, Liveness, Names
from partita._recording.statements import Statements

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Hidden:
    """Holds a loop's own variables, which would otherwise show in `globals()`."""

    __slots__ = ("left", "visit")


class TopLevel(Statements):
    """Rewrites the statements of one file or cell."""

    def __init__(self, file: str) -> None:
        self.expressions = Expressions(file, "", has_plain_rounds=True)
        super().__init__(self.expressions, Liveness(NONE), None)
        self._holders: dict[ast.stmt, _Hidden] = {}

    def of(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return self.block(block, NONE, Exits())

    def _hidden(self, loop: ast.stmt, name: str, context: ast.expr_context) -> ast.Attribute:
        place = self._head(loop)
        holder = self._holders.setdefault(loop, _Hidden())
        return ast.Attribute(self._new.embed(holder, ast.Pass(**place)), name, context, **place)

    def _AnnAssign(self, node: ast.AnnAssign, after: Names, exits: Exits) -> list[ast.stmt]:
        """Outside a function, Python evaluates the annotation and keeps it."""
        if not node.simple or any(type(it) is ast.Call for it in ast.walk(node.annotation)):
            return self._foreign(node, after, exits)
        if node.value is None:
            return [node]
        annotation = ast.AnnAssign(node.target, node.annotation, None, 1, **at(node))
        return [*super()._AnnAssign(node, after, exits), annotation]


def only_defines(node: ast.stmt) -> bool:
    """Whether hooks would record nothing in the statement."""
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
        return is_literal(node.value)
    return isinstance(node, _DEFINITIONS)


def _note_globals() -> None:
    frame = sys._getframe(1)
    sites.globals_of[frame.f_code.co_filename] = frame.f_globals


def rewritten(code: CodeType, text: str, is_imported: bool) -> CodeType:
    """A module's code with hooks, or as it is if it needs none or cannot have them."""
    try:
        body = sources.parse(text).body
        # The docstring and the `__future__` imports must stay first.
        start = next((i for i, node in enumerate(body) if not only_defines(node)), None)
        # Python may have taken the code from a cache that is older than the text.
        if start is None or (is_imported and sources.compiled(body, code) != code):
            return code
        top = TopLevel(code.co_filename)
        entry = top.expressions.hook(_note_globals, body[start])
        rest = [ast.Expr(entry, **at(body[start])), *top.of(body[start:])]
        if is_imported:
            # Whatever imports it may not have been rewritten.
            rest = top.flushing_after(rest, body[-1])
        return top.expressions.with_objects(sources.compiled([*body[:start], *rest], code))
    except twins.UNREWRITABLE:
        return code
