"""Rewrites a function so that hooks decide which of its blocks run, and how often.

Each `if` and loop becomes a `for` over a generator, which yields once for each block that is to
run. So a block stays in the function's own frame, at its own lines. Jumps become flags, and what
follows one runs only while none is set.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from partita._control import items, liveness
from partita._control.calls import Call
from partita._control.expressions import Expressions, lambda_of
from partita._control.liveness import NONE, SCOPES, Exits, Names, mentioned
from partita._control.sites import LoopSite, Site

_CALL, _SIDE = ".call", ".side"
_JUMPS = (ast.Break, ast.Continue, ast.Return)
_ITERATORS = ("range", "enumerate", "zip", "reversed")


def _can_rewrite(node: ast.AST) -> bool:
    """A generator may pause inside a branch, and a `finally` would run with the flags set."""
    if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await):
        return False
    if isinstance(node, ast.Try | ast.TryStar) and liveness.jumps(node):
        return False
    return isinstance(node, SCOPES) or all(map(_can_rewrite, ast.iter_child_nodes(node)))


def _ends_in_jump(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], _JUMPS)


def _folded(block: list[ast.stmt]) -> list[ast.stmt]:
    """Moves what follows `if c: jump` into its `else`, which saves a second branch."""
    for at, node in enumerate(block):
        if isinstance(node, _JUMPS):
            return block[: at + 1]
        if type(node) is ast.If and _ends_in_jump(node.body) and not node.orelse:
            node.orelse = block[at + 1 :]
            return block[: at + 1]
    return block


class Statements:
    def __init__(self, constant: Callable[[Any], ast.expr]) -> None:
        self._constant, self._expressions = constant, Expressions(constant)

    def function(self, node: ast.FunctionDef) -> None:
        """Rewrites it in place, with the functions inside it."""
        if not all(map(_can_rewrite, node.body)):
            return
        first, last = node.body[0], node.body[-1]
        # Variables that a lambda names live in cells, through which hooks can read and set them.
        names = [ast.Name(name, ast.Load()) for name in sorted(mentioned(*node.body))]
        cells = lambda_of(ast.copy_location(ast.Tuple([*names], ast.Load()), first))
        start = ast.Assign(
            [ast.Name(_CALL, ast.Store())], self._expressions.hook(Call, cells, cells)
        )
        body = [*node.body, ast.copy_location(ast.Return(), last)]
        node.body = [
            ast.copy_location(start, first),
            *self._block(body, NONE, Exits(always=liveness.captured(node))),
            ast.copy_location(ast.Return(self._method("finish", last)), last),
        ]

    def _method(self, name: str, at: ast.AST, *args: Any) -> ast.expr:
        given = [it if isinstance(it, ast.expr) else self._constant(it) for it in args]
        callee = ast.Attribute(ast.Name(_CALL, ast.Load()), name, ast.Load())
        return ast.copy_location(ast.Call(callee, given, []), _first_line(at))

    def _do(self, name: str, at: ast.AST, *args: Any) -> ast.stmt:
        return ast.copy_location(ast.Expr(self._method(name, at, *args)), at)

    def _sides(self, hook: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> ast.stmt:
        choice = ast.If(ast.Name(_SIDE, ast.Load()), then or [ast.Pass()], otherwise)
        return ast.copy_location(ast.For(ast.Name(_SIDE, ast.Store()), hook, [choice], []), hook)

    def _block(self, block: list[ast.stmt], after: Names, exits: Exits) -> list[ast.stmt]:
        block = _folded(block)
        done: list[ast.stmt] = []
        live, rest, jumped = after | exits.always, NONE, exits.always
        for node in reversed(block):
            targets = liveness.at_targets([node], exits)
            if done and liveness.jumps(node):
                site = Site(rest, live | targets, after | exits.always, jumped | targets)
                done = [self._sides(self._method("unless_jumped", node, site), done, [])]
            # The statement is about to be changed in place.
            earlier, names = liveness.before([node], live, exits), mentioned(node)
            done[:0] = self._statement(node, live, exits)
            live, rest, jumped = earlier, rest | names, jumped | targets
        return done

    def _statement(self, node: ast.stmt, after: Names, exits: Exits) -> list[ast.stmt]:
        of = self._expressions.of
        match node:
            case ast.Break():
                return [self._do("on_break", node, exits.breaks | exits.always)]
            case ast.Continue():
                return [self._do("on_continue", node, exits.continues | exits.always)]
            case ast.Return():
                value = ast.Constant(None) if node.value is None else of(node.value)
                return [self._do("on_return", node, value, exits.always)]
            case ast.If():
                return [self._if(node, after, exits)]
            case ast.While() | ast.For():
                return self._loop(node, after, exits)
            case ast.FunctionDef():
                self.function(node)
            case ast.With():
                node.body = self._block(node.body, after, liveness.guarded(node, after, exits))
            case ast.Try() | ast.TryStar():
                inner = liveness.guarded(node, after | mentioned(*node.orelse), exits)
                for part in (node, *node.handlers):
                    part.body = self._block(part.body, after, inner)
                node.orelse = self._block(node.orelse, after, inner)
            case ast.Match():
                for case in node.cases:
                    case.body = self._block(case.body, after, exits)
            case ast.Assign() | ast.AugAssign() | ast.Expr():
                self._expressions.generic_visit(node)
            case ast.AnnAssign() if node.value is not None:
                node.value = of(node.value)
        return [node]

    def _if(self, node: ast.If, after: Names, exits: Exits) -> ast.stmt:
        blocks = node.body, node.orelse
        both = [*node.body, *node.orelse]
        site = Site(
            mentioned(*both),
            NONE.union(*(liveness.before(block, after, exits) for block in blocks)),
            after,
            liveness.at_targets(both, exits),
            is_bare=all(isinstance(it, ast.Break | ast.Continue | ast.Pass) for it in both),
        )
        hook = self._method("branch", node, site, self._expressions.test(node.test))
        return self._sides(hook, *(self._block(block, after, exits) for block in blocks))

    def _loop(self, node: ast.While | ast.For, after: Names, exits: Exits) -> list[ast.stmt]:
        live = liveness.of_loop(node, after, exits)
        kinds = set().union(*map(liveness.jumps, node.body))
        left = (after if ast.Break in kinds else NONE) | exits.always
        may_leave, between = bool(kinds - {ast.Continue}), live.body | live.done
        own = node.test if isinstance(node, ast.While) else node.target
        whole = Site(mentioned(own, *node.body), between | left, between, left)
        jumped = liveness.at_targets(node.orelse, exits)
        otherwise = Site(mentioned(*node.orelse), live.done | left, after, jumped)
        body = self._block(node.body, live.head, live.exits)
        if isinstance(node, ast.While):
            is_endless = liveness.is_endless(node)
            test = None if is_endless else Site(mentioned(own), live.head | left, between, left)
            hook = self._method("while_loop", node, LoopSite(whole, test, live.body, may_leave))
            loop = self._sides(hook, body, [self._do("on_test", own, self._expressions.test(own))])
        else:
            site = LoopSite(whole, None, live.body, may_leave, getattr(own, "id", None))
            hook = self._method("for_loop", node, site, self._items(node.iter))
            loop = ast.copy_location(ast.For(own, hook, body, []), hook)
        if not node.orelse or liveness.is_endless(node):
            return [loop]
        hook = self._method("unless_left", node, otherwise)
        return [loop, self._sides(hook, self._block(node.orelse, after, exits), [])]

    def _items(self, node: ast.expr) -> ast.expr:
        of = self._expressions.of
        is_call = isinstance(node, ast.Call) and getattr(node.func, "id", "") in _ITERATORS
        if not (isinstance(node, ast.Call) and is_call):
            return of(node)
        call: Any = self._expressions.hook(items.made, node, node.func, *map(of, node.args))
        call.keywords = node.keywords
        return call  # type: ignore[no-any-return]


def _first_line(node: Any) -> ast.AST:
    """A place on the statement's first line. Python credits a method's call to the line it ends."""
    line, column = node.lineno, node.col_offset
    return ast.Pass(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
