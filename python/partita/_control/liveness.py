"""Which variables a function may still read. It errs on the side of saying that it may."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
NONE: Names = frozenset()
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CONDITIONAL = (ast.BoolOp, ast.IfExp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Exits(NamedTuple):
    """What is live where control may go next, other than to the next statement."""

    breaks: Names = NONE
    continues: Names = NONE
    #: What a closure or an exception's handler may read at any time.
    always: Names = NONE


def mentioned(*nodes: ast.AST) -> Names:
    return frozenset(it.id for node in nodes for it in ast.walk(node) if type(it) is ast.Name)


def captured(function: ast.FunctionDef) -> Names:
    """The names that inner functions, classes and generators may use later."""
    found = NONE
    for node in (inner for statement in function.body for inner in ast.walk(statement)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            given = (it for it in ast.iter_child_nodes(node.args) if type(it) is ast.arg)
            found |= mentioned(node) - {it.arg for it in given}
        elif isinstance(node, (*SCOPES, ast.GeneratorExp)):
            found |= mentioned(node)
    return found


def _read(node: ast.AST) -> Names:
    names = (it for it in ast.walk(node) if type(it) is ast.Name)
    return frozenset(it.id for it in names if type(it.ctx) is not ast.Store)


def _assigned(node: ast.AST) -> Iterator[str]:
    """The variables that a simple statement or an expression is sure to assign."""
    if type(node) is ast.Name and type(node.ctx) is ast.Store:
        yield node.id
    elif type(node) is ast.FunctionDef:
        yield node.name
    elif type(node) is ast.Compare:
        yield from (name for it in (node.left, node.comparators[0]) for name in _assigned(it))
    elif type(node) is ast.BoolOp:
        yield from _assigned(node.values[0])
    elif not isinstance(node, (*SCOPES, *_CONDITIONAL, ast.Assert, ast.AugAssign)):
        is_bare = type(node) is ast.AnnAssign and node.value is None
        for child in () if is_bare else ast.iter_child_nodes(node):
            yield from _assigned(child)


def through(node: ast.AST, after: Names, exits: Exits) -> Names:
    """What is live before an expression or a simple statement."""
    read = mentioned(node) if type(node) is ast.AugAssign else _read(node)
    return after.difference(_assigned(node)) | read | exits.always


def guarded(node: ast.stmt, after: Names, exits: Exits) -> Exits:
    """The exits inside a `try` or a `with`, whose body an exception may leave anywhere."""
    rest = [*getattr(node, "handlers", ()), *getattr(node, "finalbody", ())]
    return exits._replace(always=exits.always | after | mentioned(*rest))


def is_endless(node: ast.stmt) -> bool:
    """Whether it is `while True`, whose `else` never runs."""
    return type(node) is ast.While and type(node.test) is ast.Constant and bool(node.test.value)


class Loop(NamedTuple):
    #: Before the test, or before the next item is taken.
    head: Names
    #: At the start of the body.
    body: Names
    #: Once the test has failed.
    done: Names
    exits: Exits


def of_loop(node: ast.While | ast.For, after: Names, exits: Exits) -> Loop:
    head, done = NONE, before(node.orelse, after, exits)
    while True:
        inner = exits._replace(breaks=after, continues=head)
        body = before(node.body, head, inner)
        if isinstance(node, ast.While):
            done = NONE if is_endless(node) else done
            found = through(node.test, body | done, exits)
        else:
            body = through(node.target, body, exits)
            found = body | done
        if found == head:
            return Loop(head, body, done, inner)
        head = found


def before(block: Sequence[ast.stmt], after: Names, exits: Exits) -> Names:
    for node in reversed(block):
        after = _before(node, after, exits)
    return after | exits.always


def _before(node: ast.stmt, after: Names, exits: Exits) -> Names:
    match node:
        case ast.Break():
            return exits.breaks
        case ast.Continue():
            return exits.continues
        case ast.Return() | ast.Raise():
            return _read(node)
        case ast.If():
            sides = before(node.body, after, exits) | before(node.orelse, after, exits)
            return through(node.test, sides, exits)
        case ast.While():
            return of_loop(node, after, exits).head
        case ast.For():
            return through(node.iter, of_loop(node, after, exits).head, exits)
        case ast.With():
            live = before(node.body, after, guarded(node, after, exits))
            for item in reversed(node.items):
                live = through(item, live, exits)
            return live
        case ast.Try() | ast.TryStar() | ast.Match():
            return after | mentioned(node) | exits.breaks | exits.continues
    return through(node, after, exits)


def jumps(node: ast.AST, is_in_loop: bool = False) -> set[type]:
    """The kinds of jump that may leave a statement."""
    if type(node) is ast.Return or (isinstance(node, ast.Break | ast.Continue) and not is_in_loop):
        return {type(node)}
    if isinstance(node, (*SCOPES, ast.expr)):
        return set()
    if isinstance(node, ast.While | ast.For):
        parts = [*((it, True) for it in node.body), *((it, is_in_loop) for it in node.orelse)]
    else:
        parts = [(it, is_in_loop) for it in ast.iter_child_nodes(node)]  # type: ignore[misc]
    return set().union(*(jumps(*part) for part in parts))


def at_targets(block: Sequence[ast.stmt], exits: Exits) -> Names:
    """What is live wherever these statements may jump to."""
    kinds = set().union(*map(jumps, block))
    breaks = exits.breaks if ast.Break in kinds else NONE
    return breaks | (exits.continues if ast.Continue in kinds else NONE) | exits.always
