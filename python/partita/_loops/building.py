"""Builds the program of one loop, for the objects that its names stand for now."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from partita._loops.calls import Calls
from partita._loops.code import Code, Label, Spot
from partita._loops.places import CELLS, GLOBALS, LOCALS, Paths, Places, Step, Storage
from partita._loops.refusal import Refusal, quoted
from partita._loops.scopes import Scope, own_names, stored_names
from partita._loops.sources import leaves_of
from partita._native import LoopProgram
from partita._tracing.origins import UserCode

#: How a program ends: its loop has no more rounds, or breaks, or returns, or goes back to Python.
DONE, BROKEN, RETURNED, HANDED_BACK = range(4)


class Subject(NamedTuple):
    loop: ast.For | ast.While
    #: The function that it is in, if any, and the code of that or of the module.
    function: ast.AST | None
    code: CodeType
    #: Whether a `for` takes its items from Python's iterator, as it cannot from its sequences.
    pulls: bool


@dataclass
class Built:
    program: LoopProgram
    pulls: bool
    paths: Paths
    #: The register of each path that has one, with the path's last step.
    variables: list[tuple[int, int, Step]]
    #: For each name that other code can assign: its register, its step, and whether it is pinned.
    shared: list[tuple[int | None, Step, bool]]
    #: The registers and names of the function's local variables that the loop assigns.
    assigned: list[tuple[int, str]]
    leaves: list[int]
    position: int
    result: int
    suits: int
    spots: list[Spot]
    reasons: dict[ast.AST, Refusal]


def _scope(subject: Subject, places: Places) -> Scope:
    own = own_names(subject.function, subject.code) if subject.function else ()
    paths = {name: (LOCALS, name, False) for name in own}
    paths |= {name: (CELLS, name, True) for name in places.values[CELLS]}
    return Scope(places, GLOBALS, paths, frozenset(stored_names(subject.loop)))


def _emit(subject: Subject, calls: Calls, position: int) -> None:
    loop, code, broken = subject.loop, calls.code, Label()

    def body() -> None:
        code.emit("round")
        calls.block(loop.body)

    if isinstance(loop, ast.While):
        if loop.orelse:
            raise Refusal("the `else` of a `while`", loop)
        calls.repeats(loop.test, position, body, lambda done: calls.test(loop.test, done), broken)
    elif subject.pulls:
        calls.leaves = {loop.iter: (items := code.variable())}
        calls.repeats(
            loop.iter, position, body, lambda done: calls.pull(loop, items, position, done), broken
        )
    else:
        # Python has assigned this round's item, and the program does so again.
        if any(isinstance(it, ast.Subscript | ast.Attribute) for it in ast.walk(loop.target)):
            raise Refusal(f"the target {quoted(loop.target)}", loop)
        calls.leaves = {leaf: code.variable() for leaf in leaves_of(loop.iter)}
        calls.rounds(loop, calls.source(loop.iter), position, body, broken)
    for label, ending in ((Label(), DONE), (broken, BROKEN), (calls.returning[1], RETURNED)):
        code.place(label)
        code.emit("leave", ending)


def _finished(subject: Subject, calls: Calls, position: int) -> Built:
    code, places = calls.code, calls.places
    registers = {path: code.number(it) for path, it in calls.variables.items()}
    variables = [(at, path, places.step(path)) for path, at in registers.items()]
    own = (it for it in variables if it[2].parent == LOCALS and it[1] in places.written)
    return Built(
        code.program(),
        subject.pulls,
        places.finished(),
        variables,
        [(registers.get(it), places.step(it), it in places.pinned) for it in places.assignable()],
        [(at, step.key) for at, _, step in own],
        [code.number(it) for it in calls.leaves.values()],
        code.number(position),
        code.number(calls.returning[0]),
        code.number(code.suits),
        code.spots,
        calls.reasons,
    )


def build(subject: Subject, roots: list[Any], user: UserCode) -> Built:
    """What turns out to be assigned cannot be called or looked into as if it were fixed."""
    changing: set[Storage] = set()
    while True:
        spot = Spot(subject.code.co_filename, subject.code.co_name, subject.loop, None)
        places, code = Places(roots, changing), Code(spot)
        calls, position = Calls(code, places, _scope(subject, places), user), code.variable()
        _emit(subject, calls, position)
        conflicts = places.written & places.pinned
        if not conflicts:
            return _finished(subject, calls, position)
        if changing.issuperset(map(places.storage, conflicts)):
            raise Refusal(f"the assignment to `{places.step(min(conflicts)).key}`", subject.loop)
        changing.update(map(places.storage, conflicts))
