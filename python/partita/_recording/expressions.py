"""Rewrites expressions so that whatever could touch an array's elements goes through a hook."""

from __future__ import annotations

import ast
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

import numpy as np

from partita._native import hooks
from partita._recording.operators import ARITHMETIC, COMPARISONS, UNARY

#: Each of these has a site of its own, even beside another on one line.
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)
LOAD, STORE = ast.Load(), ast.Store()


def at(node: Any) -> dict[str, Any]:
    """The position of a node, for those that replace it."""
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def _from_name(node: ast.expr, attribute: ast.Attribute) -> ast.AST:
    """Python places an attribute, and the call of a method, at its name if that is further down."""
    if node.lineno == attribute.end_lineno:
        return node
    column = max((attribute.end_col_offset or 0) - len(attribute.attr), 0)
    place: dict[str, Any] = at(node) | {"lineno": attribute.end_lineno, "col_offset": column}
    return ast.Pass(**place)


def _place_of(call: ast.Call) -> ast.AST:
    unpacks = ast.Starred in map(type, call.args) or any(it.arg is None for it in call.keywords)
    return _from_name(call, call.func) if type(call.func) is ast.Attribute and not unpacks else call


def is_literal(node: ast.expr | None) -> bool:
    """Whether Python computes the expression while compiling."""
    if type(node) is ast.BinOp:
        return is_literal(node.right) and is_literal(node.left)
    if type(node) is ast.UnaryOp:
        return is_literal(node.operand)
    return node is None or type(node) is ast.Constant


def depth_of(target: ast.expr) -> int:
    """How deeply assigning to a target unpacks the value."""
    if isinstance(target, ast.Starred):
        return depth_of(target.value)
    is_group = isinstance(target, ast.Tuple | ast.List)
    return 1 + max(map(depth_of, target.elts), default=0) if is_group else 0  # type: ignore[attr-defined]


class Expressions:
    """Makes new nodes, and leaves those that it is given unchanged."""

    def __init__(self, file: str, private_prefix: str, has_plain_rounds: bool) -> None:
        self._file, self._prefix = file, private_prefix
        self.has_plain_rounds = has_plain_rounds
        #: The objects that are to replace some of the compiled code's strings.
        self._embedded: dict[str, Any] = {}
        #: For the variables that are read for the last time, how many of their mentions remain.
        self.dying: Counter[str] = Counter()
        #: What is to be put around some nodes, once they are rewritten.
        self.wrappers: dict[ast.expr, Callable[[ast.expr], ast.expr]] = {}
        self._constants: dict[tuple[Any, int], ast.Constant] = {}
        self._callees: dict[tuple[str, int], ast.expr] = {}

    def embed(self, value: Any, node: ast.AST) -> ast.Constant:
        key = f"\0{id(value)}"
        self._embedded[key] = value
        return self._constant(key, node)

    def with_objects(self, code: CodeType) -> CodeType:
        """The compiled code, with the embedded objects in place of their strings."""

        def real(constant: Any) -> Any:
            if type(constant) is CodeType:
                return self.with_objects(constant)
            return self._embedded.get(constant, constant) if type(constant) is str else constant

        return code.replace(co_consts=tuple(map(real, code.co_consts)))

    def _constant(self, value: Any, node: Any) -> ast.Constant:
        """Making nodes takes most of the time, so each line has one for each constant."""
        if (key := (value, node.lineno)) not in self._constants:
            self._constants[key] = ast.Constant(value, **at(node))
        return self._constants[key]

    def site(self, node: Any, has_literals: bool = False) -> ast.expr:
        is_loop = isinstance(node, _LOOPS)
        return self._constant(
            (self._file, node.lineno, node.col_offset * is_loop, has_literals), node
        )

    def hook(self, function: Callable[..., Any], node: Any, *args: ast.expr) -> ast.expr:
        key, place = (function.__name__, node.lineno), at(node)
        if key not in self._callees:
            # Python warns of calling a constant, but not of this, which it compiles alike.
            yes, no = ast.Constant(True, **place), ast.Constant(None, **place)
            self._callees[key] = ast.IfExp(yes, self.embed(function, node), no, **place)
        return ast.Call(self._callees[key], list(args), [], **place)

    def through(self, function: Callable[..., Any], node: ast.expr, *options: int) -> ast.expr:
        """The rewritten expression, passed through a hook that may flush."""
        if is_literal(node):
            return self.of(node)
        constants = (ast.Constant(option, **at(node)) for option in options)
        return self.hook(function, node, self.of(node), *constants, self.site(node))

    def forgotten(self, name: str, node: ast.AST) -> ast.expr:
        variable = ast.Name(name, LOAD, **at(node))
        return self.hook(hooks.forget, node, variable)

    def operator(self, kind: ast.operator, node: ast.AST, prefix: str = "") -> ast.expr:
        return self.embed(getattr(operator, f"__{prefix}{ARITHMETIC[type(kind)]}__"), node)

    def attribute_name(self, node: ast.Attribute) -> ast.expr:
        is_private = node.attr.startswith("__") and not node.attr.endswith("__")
        return ast.Constant(self._prefix * is_private + node.attr, **at(node))

    def test(self, node: ast.expr) -> ast.expr:
        """An expression whose truth Python may test."""
        if isinstance(node, ast.BoolOp):
            return ast.BoolOp(node.op, [self.test(value) for value in node.values], **at(node))
        return self.through(hooks.testable, node)

    def owner(self, node: ast.Attribute | ast.Subscript) -> tuple[ast.expr, ast.expr]:
        """What stands for the object of an assignment's target, and the key in it."""
        is_attribute = ast.Constant(isinstance(node, ast.Attribute), **at(node))
        owner = self.hook(hooks.target, node, self.of(node.value), is_attribute, self.site(node))
        key = self.attribute_name(node) if isinstance(node, ast.Attribute) else self.of(node.slice)
        return owner, key

    def target(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Attribute() | ast.Subscript():
                return ast.Subscript(*self.owner(node), STORE, **at(node))
            case ast.Tuple() | ast.List():
                return ast.Tuple([self.target(item) for item in node.elts], STORE, **at(node))
            case ast.Starred():
                return ast.Starred(self.target(node.value), STORE, **at(node))
        return node

    def iterated(self, node: ast.expr, target: ast.expr) -> ast.expr:
        return self.through(hooks.iterable, node, depth_of(target))

    def _all(self, nodes: Iterable[ast.expr]) -> list[ast.expr]:
        return [self.of(node) for node in nodes]

    def _optional(self, node: ast.expr | None) -> ast.expr | None:
        return None if node is None else self.of(node)

    def of(self, node: ast.expr) -> ast.expr:
        rewrite: Callable[[ast.expr], ast.expr] = getattr(self, f"_{type(node).__name__}")
        wrap = self.wrappers.pop(node, None)
        return wrap(rewrite(node)) if wrap else rewrite(node)

    def _Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def _Name(self, node: ast.Name) -> ast.expr:
        if self.dying.get(node.id) != 1:
            self.dying[node.id] -= 1
            return node
        del self.dying[node.id]
        place = at(node)
        drop = ast.NamedExpr(
            ast.Name(node.id, STORE, **place), self.forgotten(node.id, node), **place
        )
        return ast.Subscript(
            ast.Tuple([node, drop], LOAD, **place), ast.Constant(0, **place), LOAD, **place
        )

    def _BinOp(self, node: ast.BinOp) -> ast.expr:
        literals = [is_literal(node.left), is_literal(node.right)]
        if all(literals):
            return node
        site = self.site(node, any(literals))
        args = self.operator(node.op, node), self.of(node.left), self.of(node.right), site
        if isinstance(node.op, ast.MatMult):
            return self.hook(hooks.settle, node, self.hook(hooks.product, node, *args), site)
        return self.hook(hooks.power if isinstance(node.op, ast.Pow) else hooks.binary, node, *args)

    def _UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if is_literal(node):
            return node
        if isinstance(node.op, ast.Not):
            return ast.UnaryOp(node.op, self.test(node.operand), **at(node))
        function = self.embed(getattr(operator, UNARY[type(node.op)]), node)
        return self.hook(hooks.unary, node, function, self.of(node.operand), self.site(node))

    def _BoolOp(self, node: ast.BoolOp) -> ast.expr:
        values = [*map(self.test, node.values[:-1]), self.of(node.values[-1])]
        return ast.BoolOp(node.op, values, **at(node))

    def _IfExp(self, node: ast.IfExp) -> ast.expr:
        return ast.IfExp(self.test(node.test), self.of(node.body), self.of(node.orelse), **at(node))

    def _Compare(self, node: ast.Compare) -> ast.expr:
        operands, kinds = [node.left, *node.comparators], [type(kind) for kind in node.ops]
        if len(kinds) == 1 and kinds[0] in COMPARISONS:
            function = self.embed(getattr(operator, COMPARISONS[kinds[0]]), node)
            site = self.site(node, any(map(is_literal, operands)))
            return self.hook(hooks.binary, node, function, *self._all(operands), site)
        if {*kinds} <= {ast.Is, ast.IsNot}:
            left, *rest = self._all(operands)
            return ast.Compare(left, node.ops, rest, **at(node))
        left, rest = self.through(hooks.readable, node.left), []
        for kind, operand in zip(kinds, node.comparators, strict=True):
            hook = hooks.searchable if kind in (ast.In, ast.NotIn) else hooks.readable
            # A call may write to an operand that has already been looked at.
            calls = any(type(part) is ast.Call for part in ast.walk(operand))
            rest.append(self.through(hooks.flushed if calls else hook, operand))
        return ast.Compare(left, node.ops, rest, **at(node))

    def _Call(self, node: ast.Call) -> ast.expr:
        function, place = node.func, _place_of(node)
        site = self.site(place, len(node.args) == 2 and any(map(is_literal, node.args)))
        if isinstance(function, ast.Attribute):
            owner, name = self.of(function.value), self.attribute_name(function)
            callee = self.hook(hooks.method, _from_name(function, function), owner, name, site)
        else:
            callee = self.hook(hooks.callee, function, self.of(function), site)
        args, keywords = self._all(node.args), []
        for keyword in node.keywords:
            value = self.of(keyword.value) if keyword.arg else self.test(keyword.value)
            keywords.append(ast.keyword(keyword.arg, value, **at(keyword)))
        call: ast.expr = ast.Call(callee, args, keywords, **at(place))
        match function:
            case ast.Attribute(ast.Name() as array, "resize") if sys.version_info >= (3, 14):
                # NumPy then allows no reference to the array but its variable, not even a bound
                # method's. So the hook only makes it real, and the call is made as written.
                real = self.hook(hooks.method, place, array, self.attribute_name(function), site)
                written = ast.Call(function, args, keywords, **at(place))
                is_array = self.hook(isinstance, place, array, self.embed(np.ndarray, place))
                both = ast.BoolOp(ast.And(), [real, written], **at(place))
                call = ast.IfExp(is_array, both, call, **at(place))
        return self.hook(hooks.settle, place, call, site)

    def _Attribute(self, node: ast.Attribute) -> ast.expr:
        place = _from_name(node, node)
        args = self.of(node.value), self.attribute_name(node), self.site(place)
        return self.hook(hooks.attribute, place, *args)

    def _Subscript(self, node: ast.Subscript) -> ast.expr:
        return self.hook(
            hooks.item, node, self.of(node.value), self.of(node.slice), self.site(node)
        )

    def _Slice(self, node: ast.Slice) -> ast.expr:
        return ast.Slice(*map(self._optional, (node.lower, node.upper, node.step)), **at(node))

    def _Starred(self, node: ast.Starred) -> ast.expr:
        return ast.Starred(self.through(hooks.unpackable, node.value, 1), LOAD, **at(node))

    def _Tuple(self, node: ast.Tuple) -> ast.expr:
        return ast.Tuple(self._all(node.elts), LOAD, **at(node))

    def _List(self, node: ast.List) -> ast.expr:
        return ast.List(self._all(node.elts), LOAD, **at(node))

    def _key(self, node: ast.expr) -> ast.expr:
        return self.of(node) if type(node) is ast.Starred else self.through(hooks.readable, node)

    def _Set(self, node: ast.Set) -> ast.expr:
        return ast.Set([self._key(item) for item in node.elts], **at(node))

    def _Dict(self, node: ast.Dict) -> ast.expr:
        keys = [key and self._key(key) for key in node.keys]
        pairs = zip(keys, node.values, strict=True)
        values = [self.of(value) if key else self.test(value) for key, value in pairs]
        return ast.Dict(keys, values, **at(node))

    def _JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return ast.JoinedStr(self._all(node.values), **at(node))

    def _FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        value, spec = self.through(hooks.readable, node.value), self._optional(node.format_spec)
        return ast.FormattedValue(value, node.conversion, spec, **at(node))

    def _NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return ast.NamedExpr(node.target, self.of(node.value), **at(node))

    def _Yield(self, node: ast.Yield) -> ast.expr:
        value = self.of(node.value) if node.value else ast.Constant(None, **at(node))
        return ast.Yield(self.hook(hooks.flushed, node, value, self.site(node)), **at(node))

    def _YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(self.through(hooks.flushed, node.value), **at(node))

    def _Await(self, node: ast.Await) -> ast.expr:
        return ast.Await(self.through(hooks.flushed, node.value), **at(node))

    def _Lambda(self, node: ast.Lambda) -> ast.expr:
        """Its body is rewritten when it is called."""
        old = node.args
        defaults = self._all(old.defaults)
        by_keyword = [self._optional(default) for default in old.kw_defaults]
        parts = old.posonlyargs, old.args, old.vararg, old.kwonlyargs, by_keyword, old.kwarg
        return ast.Lambda(ast.arguments(*parts, defaults), node.body, **at(node))

    def _GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        """Whatever takes its items flushes first, so it runs as it was written."""
        first, *rest = node.generators
        items = self.through(hooks.flushed, first.iter)
        first = ast.comprehension(first.target, items, first.ifs, first.is_async)
        return ast.GeneratorExp(node.elt, [first, *rest], **at(node))

    def _clauses(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> list[ast.comprehension]:
        clauses: list[ast.comprehension] = []
        for clause in node.generators:
            items = self.iterated(clause.iter, clause.target)
            if not clauses:
                items = self.hook(hooks.enter_loop, clause.iter, items, self.site(node))
            tests = [self.test(test) for test in clause.ifs]
            clauses.append(ast.comprehension(self.target(clause.target), items, tests, 0))
        return clauses

    def _item(self, comprehension: ast.expr, written: ast.expr, rewritten: ast.expr) -> ast.expr:
        if not self.has_plain_rounds:
            return rewritten
        is_plain = self.hook(hooks.next_item, written, self.site(comprehension))
        return ast.IfExp(is_plain, written, rewritten, **at(written))

    def _ListComp(self, node: ast.ListComp) -> ast.expr:
        item = self._item(node, node.elt, self.of(node.elt))
        return ast.ListComp(item, self._clauses(node), **at(node))

    def _SetComp(self, node: ast.SetComp) -> ast.expr:
        item = self._item(node, node.elt, self._key(node.elt))
        return ast.SetComp(item, self._clauses(node), **at(node))

    def _DictComp(self, node: ast.DictComp) -> ast.expr:
        value = self._item(node, node.value, self.of(node.value))
        return ast.DictComp(self._key(node.key), value, self._clauses(node), **at(node))
