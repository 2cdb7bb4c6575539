"""Collects a program's instructions, with their registers, labels and places in the source."""

from __future__ import annotations

import ast
import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from partita._loops.refusal import TooLong
from partita._native import LoopProgram

#: With its helpers written out. Compiling that many takes about a second.
MOST_INSTRUCTIONS = 12_000
_ITERATING = ("sequence", "backwards", "has", "unpack")


class Spot(NamedTuple):
    """A place in a function, and the place of the call that led there."""

    file: str
    function: str
    node: Any
    caller: Spot | None


class Function(NamedTuple):
    """What an instruction calls. The compiler knows it by its family and name."""

    family: str
    name: str
    #: For a method, its name.
    call: Any


class Label:
    __slots__ = ("at",)
    at: int


class Code:
    """Until the end, the registers of variables are negative, since they must then come first."""

    def __init__(self, spot: Spot) -> None:
        #: Where the instructions that follow come from.
        self.spot = spot
        self.spots: list[Spot] = []
        self._instructions: list[list[Any]] = []
        self.variables = self._others = 0
        self._constants: dict[Any, tuple[int, Any]] = {}
        #: For each copy of a variable: which it is, where it is made, and where it is last used.
        self._copies: dict[int, list[int]] = {}
        self._writes: defaultdict[int, list[int]] = defaultdict(list)
        #: The variables that other code can assign, and the calls that may run such code: any
        #: operator may be a user's.
        self.shared: set[int] = set()
        self._foreign_calls: list[int] = []
        #: A constant, which is true until such code replaces something that the program relies on.
        self.suits = self.register()
        self._constants["suits"] = self.suits, True

    def variable(self) -> int:
        self.variables += 1
        return -self.variables

    def register(self) -> int:
        self._others += 1
        return self._others - 1

    def constant(self, value: Any) -> int:
        key = (type(value), repr(value)) if type(value) in (int, float, complex) else id(value)
        if key not in self._constants:
            self._constants[key] = self.register(), value
        return self._constants[key][0]

    def emit(self, *parts: Any) -> None:
        if len(self._instructions) == MOST_INSTRUCTIONS:
            raise TooLong(f"its length, which passes {MOST_INSTRUCTIONS:,} steps", self.spot.node)
        self._instructions.append(list(parts))
        self.spots.append(self.spot)

    def cut_back(self, length: int) -> None:
        del self._instructions[length:], self.spots[length:]
        for positions in (*self._writes.values(), self._foreign_calls):
            del positions[bisect.bisect_left(positions, length) :]

    def at(self, node: ast.AST) -> Code:
        self.spot = self.spot._replace(node=node) if node is not self.spot.node else self.spot
        return self

    def place(self, label: Label) -> Label:
        label.at = len(self._instructions)
        return label

    def use(self, *registers: int) -> None:
        """Their values are needed up to here."""
        for register in registers:
            if register in self._copies:
                self._copies[register][2] = len(self._instructions)

    def move(self, to: int, source: int) -> None:
        self.use(source)
        self._writes[to].append(len(self._instructions))
        self.emit("move", to, source)

    def let_go(self, register: int) -> None:
        """Of the value of a helper's variable."""
        is_constant = any(register == at for at, _ in self._constants.values())
        if not (is_constant or register in self._copies):
            self.emit("unbind", register)

    def read(self, variable: int) -> int:
        """The variable's present value, which Python checks that it has."""
        copy, at = self.register(), len(self._instructions)
        self._copies[copy] = [variable, at, at]
        self.emit("move", copy, variable)
        return copy

    def call(
        self, function: Function, *args: int, keywords: Sequence[str] = (), to: int | None = None
    ) -> int:
        self.use(*args)
        to = self.register() if to is None else to
        if function.family != "syntax" or function.name in _ITERATING:
            self._foreign_calls.append(len(self._instructions))
        self.emit("call", to, list(args), list(keywords), *function)
        return to

    def attribute(self, variable: int, owner: int, name: str, is_store: bool) -> None:
        """Says whose attribute a variable is, before it is read or after it is assigned."""
        self.use(owner)
        self._writes[variable].append(len(self._instructions))
        self.emit("attribute", variable, owner, name, is_store)

    def number(self, register: int) -> int:
        """The register's final number."""
        return -register - 1 if register < 0 else self.variables + register

    def _source(self, register: int) -> int:
        """A copy's variable stands for it, unless that is assigned while the copy is needed."""
        if register in self._copies:
            variable, made, used = self._copies[register]
            writes = [
                self._writes[variable],
                self._foreign_calls if variable in self.shared else [],
            ]
            if all(bisect.bisect(it, made) == bisect.bisect_left(it, used) for it in writes):
                return self.number(variable)
        return self.number(register)

    def _final(self, kind: str, *parts: Any) -> tuple[Any, ...]:
        match kind:
            case "call":
                return kind, self.number(parts[0]), [*map(self._source, parts[1])], *parts[2:]
            case "move":
                return kind, self.number(parts[0]), self._source(parts[1])
            case "branch" | "loop":
                return kind, self.number(parts[0]), parts[1].at
            case "attribute":
                return kind, self.number(parts[0]), self._source(parts[1]), *parts[2:]
            case "unbind":
                return kind, self.number(parts[0])
            case "jump":
                return kind, parts[0].at
        return kind, *parts

    def program(self) -> LoopProgram:
        instructions = [self._final(*parts) for parts in self._instructions]
        constants = [(self.number(at), value) for at, value in self._constants.values()]
        return LoopProgram(instructions, self.variables, self.variables + self._others, constants)
