"""Rewrites the expressions that ask for a truth value into calls of hooks."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from partita._control import choices
from partita._control.sites import Site

#: These would mean something else inside a lambda.
_TIED = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_SIMPLE = (ast.Compare, ast.Name, ast.Constant, ast.cmpop, ast.expr_context)


def lambda_of(body: ast.expr, *names: str) -> ast.Lambda:
    parameters = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(parameters, body), body)


def _can_wait(*nodes: ast.expr) -> bool:
    parts = (part for node in nodes for part in ast.walk(node))
    return not any(isinstance(it, _TIED) or getattr(it, "id", "") == "super" for it in parts)


class Expressions(ast.NodeTransformer):
    """`constant` gives an expression for any object."""

    def __init__(self, constant: Callable[[Any], ast.expr]) -> None:
        self._constant = constant

    def of(self, node: ast.expr) -> ast.expr:
        found: ast.expr = self.visit(node)
        return found

    def hook(self, function: Callable[..., Any], at: ast.expr, *args: ast.expr) -> ast.expr:
        # Python warns of a call of a constant, and not of its method.
        callee = ast.Attribute(self._constant(function), "__call__", ast.Load())
        return ast.copy_location(ast.Call(callee, list(args), []), at)

    def test(self, node: ast.expr) -> ast.expr:
        """An expression for its truth, which is a bool or a traced one."""
        if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
            return self.hook(choices.negated, node, self.test(node.operand))
        if type(node) is ast.BoolOp and _can_wait(*node.values[1:]):
            first, rest = _split(node)
            is_simple = all(isinstance(it, _SIMPLE) for it in ast.walk(rest))
            facts = map(ast.Constant, (type(node.op) is ast.And, is_simple))
            parts = self._constant(Site()), self.test(first), lambda_of(self.test(rest))
            return self.hook(choices.joined_tests, node, *parts, *facts)
        return self.hook(choices.truth, node, self.of(node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self.test(node) if type(node.op) is ast.Not else self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_wait(*node.values[1:]):
            return self.generic_visit(node)
        first, rest = _split(node)
        parts = self._constant(Site()), self.of(first), lambda_of(self.of(rest))
        return self.hook(choices.joined, node, *parts, ast.Constant(type(node.op) is ast.And))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        sides = (lambda_of(self.of(side)) for side in (node.body, node.orelse))
        return self.hook(choices.chosen, node, self._constant(Site()), self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        op, right = node.ops[0], node.comparators[0]
        if len(node.ops) > 1 and _can_wait(*node.comparators[1:]):
            return self._chain(node)
        is_identity = len(node.ops) == 1 and isinstance(op, ast.Is | ast.IsNot)
        if is_identity and type(right) is ast.Constant and type(right.value) is bool:
            same = self.hook(choices.is_bool, node, self.of(node.left), right)
            return same if type(op) is ast.Is else self.hook(choices.negated, node, same)
        return self.generic_visit(node)

    def _chain(self, node: ast.Compare) -> ast.expr:
        """`a < b < c` as `(lambda l, m: l < m and m < c)(a, b)`."""
        names = f".left{len(node.ops)}", f".middle{len(node.ops)}"
        left, middle = (ast.Name(name, ast.Load()) for name in names)
        pairs: list[ast.expr] = [
            ast.copy_location(ast.Compare(left, node.ops[:1], [middle]), node),
            ast.copy_location(ast.Compare(middle, node.ops[1:], node.comparators[1:]), node),
        ]
        both = self.of(ast.copy_location(ast.BoolOp(ast.And(), pairs), node))
        given = [self.of(node.left), self.of(node.comparators[0])]
        return ast.copy_location(ast.Call(lambda_of(both, *names), given, []), node)


def _split(node: ast.BoolOp) -> tuple[ast.expr, ast.expr]:
    first, *rest = node.values
    others = ast.copy_location(ast.BoolOp(node.op, rest), rest[0])
    return first, rest[0] if len(rest) == 1 else others
