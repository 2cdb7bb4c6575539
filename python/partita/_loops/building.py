"""Builds the program of one loop, for the objects that its names stand for now."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from types import CodeType
from typing import Any

from partita._loops.calls import Calls
from partita._loops.code import Code, Label, Spot
from partita._loops.places import CELLS, GLOBALS, LOCALS, UNBOUND, Paths, Places, Step
from partita._loops.refusal import Refusal, quoted
from partita._loops.scopes import Scope, own_names, stored_names
from partita._loops.sources import leaves_of
from partita._native import LoopProgram, is_plain_value
from partita._tracing.origins import UserCode

#: How a program ends: its loop has no more rounds, or breaks, or returns, or goes back to Python.
DONE, BROKEN, RETURNED, HANDED_BACK = range(4)


@dataclass
class Built:
    program: LoopProgram
    paths: Paths
    #: The register of each path that has one, with the path's last step.
    variables: list[tuple[int, int, Step]]
    #: The registers and names of the function's local variables that the loop assigns.
    assigned: list[tuple[int, str]]
    leaves: list[int]
    position: int
    result: int
    spots: list[Spot]


def _scope(loop: ast.stmt, function: ast.AST | None, code: CodeType, places: Places) -> Scope:
    own = own_names(function, code) if function else ()
    paths: dict[str, tuple[int, str | int, bool]] = {name: (LOCALS, name, False) for name in own}
    paths |= {name: (CELLS, name, True) for name in places.values[CELLS]}
    return Scope(places, GLOBALS, paths, frozenset(stored_names(loop)))


def _emit(loop: ast.For | ast.While, calls: Calls, position: int) -> None:
    code, broken = calls.code, Label()

    def body() -> None:
        code.emit("round")
        calls.block(loop.body)

    if isinstance(loop, ast.While):
        if loop.orelse:
            raise Refusal("the `else` of a `while`", loop)
        calls.repeats(loop, position, body, broken)
    else:
        # Python has assigned this round's item, and the program does so again.
        if any(isinstance(it, ast.Subscript | ast.Attribute) for it in ast.walk(loop.target)):
            raise Refusal(f"the target {quoted(loop.target)}", loop)
        calls.leaves = {leaf: code.variable() for leaf in leaves_of(loop.iter)}
        calls.rounds(loop, calls.source(loop.iter), position, body, broken)
    for label, ending in ((Label(), DONE), (broken, BROKEN), (calls.returning[1], RETURNED)):
        code.place(label)
        code.emit("leave", ending)


def _check(loop: ast.stmt, calls: Calls) -> None:
    places, operands = calls.places, calls.code.operands()
    for path in places.written & places.pinned:
        raise Refusal(
            f"`{places.step(path).key}`, which is both assigned and called, or looked into", loop
        )
    for path, variable in calls.variables.items():
        value, spot = places.values[path], operands.get(calls.code.number(variable))
        if (
            spot
            and value is not UNBOUND
            and path not in places.written
            and not is_plain_value(value)
        ):
            refusal = Refusal(f"an object of the class `{type(value).__name__}`", spot.node)
            refusal.file = spot.file
            raise refusal


def build(
    loop: ast.For | ast.While,
    function: ast.AST | None,
    like: CodeType,
    roots: list[Any],
    user: UserCode,
) -> Built:
    """`like` is the code of the function or the module that the loop is in."""
    places, code = Places(roots), Code(Spot(like.co_filename, like.co_name, loop, None))
    calls, position = (
        Calls(code, places, _scope(loop, function, like, places), user),
        code.variable(),
    )
    _emit(loop, calls, position)
    _check(loop, calls)
    variables = [(code.number(it), path, places.step(path)) for path, it in calls.variables.items()]
    return Built(
        code.program(),
        places.finished(),
        variables,
        [
            (at, step.key)
            for at, path, step in variables
            if step.parent == LOCALS and path in places.written
        ],
        [code.number(it) for it in calls.leaves.values()],
        code.number(position),
        code.number(calls.returning[0]),
        code.spots,
    )
