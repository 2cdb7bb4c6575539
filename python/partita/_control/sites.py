"""What the source says of one loop or branch."""

from __future__ import annotations

from dataclasses import dataclass

from partita._control.liveness import NONE, Names


@dataclass(frozen=True, eq=False)
class Site:
    #: The variables that its code names. Through the others it can reach nothing.
    mentioned: Names | None = None
    #: The variables that are live where it begins, where it ends, and where it may jump to.
    before: Names = NONE
    after: Names = NONE
    jumped: Names = NONE
    #: Whether its sides do nothing but jump.
    is_bare: bool = False


@dataclass(frozen=True, eq=False)
class LoopSite:
    #: A round, up to where it is known whether another follows.
    round: Site
    #: The test of a `while`, unless that is always true.
    test: Site | None
    #: The variables that are live where the body begins.
    body: Names
    #: Whether it has a `break` or a `return`.
    may_leave: bool
    #: The variable of a `for`, if it is a single one.
    target: str | None = None
