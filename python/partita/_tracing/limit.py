"""What `jit` gives a trace, so that an attempt which cannot pay ends early."""

from collections.abc import Callable
from typing import Protocol

from partita._tracing.length import range_length

#: What the interpreter of constants, or a library's function, is taken to spend on one element.
ELEMENT_NANOSECONDS = 50.0
#: What it takes to copy or compare one byte.
BYTE_NANOSECONDS = 0.2
_ITEM_NANOSECONDS = 20.0


class Limit(Protocol):
    """Counts the work of a trace. A method ends the trace by raising."""

    #: Whether nothing but a whole plan will do.
    is_needed: bool

    @property
    def is_optional(self) -> bool:
        """Whether only speed depends on getting a plan."""

    def line(self) -> None:
        """One line of the user's code is about to run."""

    def spend(self, nanoseconds: float) -> None:
        """About this much work is about to be done."""

    def copies(self, nbytes: int) -> None:
        """Each call of the plan will first copy an array of this size."""

    def needs_plan(self) -> None:
        """The function uses something that only a whole plan gives."""


def charge_range(spend: Callable[[float], None], rounds: range) -> None:
    """A builtin such as `sum` may run through a range with no line of the user's to count."""
    spend(_ITEM_NANOSECONDS * min(range_length(rounds), 2**63))
