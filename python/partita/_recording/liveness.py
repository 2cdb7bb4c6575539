"""Which local variables a function may still read, at each of its statements.

A pending array that only dead variables hold is dropped, so it never takes memory.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from partita._recording import sources

Names = frozenset[str]
NONE: Names = frozenset()

_LATER = (ast.Lambda, ast.GeneratorExp, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IRREGULAR = frozenset(
    [
        *_LATER,
        ast.ListComp,
        ast.SetComp,
        ast.DictComp,
        ast.IfExp,
        ast.BoolOp,
        ast.Dict,
        ast.NamedExpr,
    ]
)
#: A function that names one of these may read its variables in ways that its text does not show.
_INTROSPECTION = frozenset(
    [
        "locals",
        "vars",
        "dir",
        "eval",
        "exec",
        "breakpoint",
        "set_trace",
        "_getframe",
        "currentframe",
    ]
)
#: These functions of libraries look up their caller's variables, by names that they find in text.
_FORMULA_READERS = frozenset(
    ["query", "evaluate", "bmat", "dmatrix", "dmatrices", "from_formula", "ols", "glm", "logit"]
)
_WORD = re.compile(r"[^\W\d]\w*")


class Exits(NamedTuple):
    """What is live wherever control may jump from a statement."""

    on_break: Names = NONE
    on_continue: Names = NONE
    on_error: Names = NONE


class Uses(NamedTuple):
    """What some expressions do with the variables."""

    reads: dict[str, int]
    #: Those that are certainly assigned.
    stores: Names
    #: Those that are not read just once for each mention, and in the order of the text.
    irregular: Names


def _mentions(node: ast.AST) -> list[tuple[ast.Name, bool]]:
    """The names in a node, each with whether it is evaluated just once, in the text's order."""
    found = []
    pending: list[tuple[Any, bool]] = [(node, True)]
    while pending:
        part, is_regular = pending.pop()
        kind = type(part)
        if kind is ast.Name:
            found.append((part, is_regular))
        elif kind is ast.BinOp:
            pending += (part.left, is_regular), (part.right, is_regular)
        elif kind is list:
            pending += [(item, is_regular) for item in part]
        elif kind is not ast.Constant and isinstance(part, ast.AST):
            is_chain = kind is ast.Compare and len(part.ops) > 1  # type: ignore[attr-defined]
            is_regular = is_regular and not is_chain and kind not in _IRREGULAR
            pending += [(getattr(part, field, None), is_regular) for field in part._fields]
    return found


def is_introspective(code: CodeType) -> bool:
    return not _INTROSPECTION.isdisjoint(code.co_names)


def looks_at_variables(function: str) -> bool:
    return function in _INTROSPECTION or function in _FORMULA_READERS


def may_drop(code: CodeType) -> bool:
    return not is_introspective(code) and _FORMULA_READERS.isdisjoint(code.co_names)


def _pinned(function: ast.AST, code: CodeType) -> set[str]:
    """The variables that inner functions share, or that a formula such as "a + b" may name."""
    pinned: set[str] = set()
    if code.co_cellvars:
        for scope in ast.walk(function):
            if scope is not function and isinstance(scope, _LATER):
                pinned.update(node.id for node in ast.walk(scope) if type(node) is ast.Name)
                pinned.update(*(n.names for n in ast.walk(scope) if type(n) is ast.Nonlocal))
        pinned &= set(code.co_cellvars)
    if sys.version_info >= (3, 12):
        # The variables of comprehensions are listed with the function's, and may hide globals.
        targets = (it.target for it in ast.walk(function) if type(it) is ast.comprehension)
        pinned.update(name.id for target in targets for name, _ in _mentions(target))
    docstring = ast.get_docstring(function, False) if type(function) is ast.FunctionDef else None
    for text in code.co_consts:
        if type(text) is str and text != docstring and _is_formula(text):
            pinned.update(_WORD.findall(text))
    return pinned


def _is_formula(text: str) -> bool:
    if text.isidentifier() or len(text) > 1000 or "\\" in text:
        return False
    try:
        sources.parse(text.replace("@", " ").replace("~", "+").strip())
    except (SyntaxError, ValueError):
        return False
    return True


def droppable(function: ast.AST, code: CodeType) -> Names:
    """The variables of a function that only its own statements read."""
    own = {*code.co_varnames, *code.co_cellvars} - _pinned(function, code)
    return frozenset(own) if may_drop(code) else NONE


class Liveness:
    def __init__(self, names: Names) -> None:
        #: The variables that may be dropped.
        self.names = names
        self._uses: dict[int, Uses] = {}
        self._exposed: dict[int, Names] = {}

    def uses(self, node: ast.AST) -> Uses:
        """Of a simple statement or an expression."""
        if id(node) not in self._uses:
            reads: dict[str, int] = {}
            stores, irregular = set(), set()
            for name, is_regular in _mentions(node):
                if name.id in self.names:
                    if type(name.ctx) is ast.Load:
                        reads[name.id] = reads.get(name.id, 0) + 1
                    elif is_regular:
                        stores.add(name.id)
                    if not is_regular:
                        irregular.add(name.id)
            if type(node) is ast.AugAssign and type(node.target) is ast.Name:
                reads.update(dict.fromkeys(stores, 1))
                irregular.update(stores)
            if type(node) is ast.AnnAssign and node.value is None:
                stores.clear()
            self._uses[id(node)] = Uses(reads, frozenset(stores), frozenset(irregular))
        return self._uses[id(node)]

    def reads(self, *nodes: ast.AST | None) -> Names:
        return NONE.union(*(self.uses(node).reads for node in nodes if node is not None))

    def before_all(self, block: Iterable[ast.stmt], after: Names, exits: Exits) -> Names:
        for statement in reversed(list(block)):
            after = self.before(statement, after, exits)
        return after | exits.on_error

    def before(self, node: ast.stmt, after: Names, exits: Exits) -> Names:
        """What is live before a statement, given what is live after it."""
        match node:
            case ast.If():
                branches = (
                    self.before_all(part, after, exits) for part in (node.body, node.orelse)
                )
                return self.reads(node.test).union(*branches)
            case ast.For():
                return self.reads(node.iter) | self.at_head(node, after, exits)
            case ast.While():
                return self.at_head(node, after, exits)
            case ast.Break():
                return exits.on_break | exits.on_error
            case ast.Continue():
                return exits.on_continue | exits.on_error
            case ast.Return() | ast.Raise():
                return self.reads(node) | exits.on_error
            case ast.With():
                inside = self.inside(node, after, exits)
                return self.reads(*node.items) | self.before_all(node.body, after, inside)
            case ast.Try() | ast.TryStar():
                inside = self.inside(node, after, exits)
                return self.before_all([*node.body, *node.orelse], after, inside)
            case ast.Match():
                cases = (self.before_all(case.body, after, exits) for case in node.cases)
                heads = (self.reads(case.pattern, case.guard) for case in node.cases)
                return after.union(self.reads(node.subject), *heads, *cases)
        uses = self.uses(node)
        return (after - uses.stores).union(uses.reads, exits.on_error)

    def inside(self, node: ast.With | ast.Try | ast.TryStar, after: Names, exits: Exits) -> Exits:
        """The exits of a body from any point of which an exception may lead on."""
        live = after | exits.on_error
        if not isinstance(node, ast.With):
            live |= self.before_all(node.finalbody, after, exits)
            for handler in node.handlers:
                live |= self.reads(handler.type) | self.before_all(handler.body, after, exits)
        return exits._replace(on_error=live)

    def at_head(self, loop: ast.For | ast.While, after: Names, exits: Exits) -> Names:
        """What is live where a loop decides whether to go on."""
        if id(loop) not in self._exposed:
            body = self.before_all(loop.body, NONE, Exits())
            if isinstance(loop, ast.For):
                body = body - self.uses(loop.target).stores | self.reads(loop.target)
            self._exposed[id(loop)] = body | self.reads(getattr(loop, "test", None))
        return self._exposed[id(loop)] | after | self.before_all(loop.orelse, after, exits)
