"""What `jit` gives a trace, so that an attempt which cannot pay ends early."""

from typing import Protocol

#: What the interpreter of constants, or a library's function, is taken to spend on one element.
ELEMENT_NANOSECONDS = 50.0
#: What it takes to copy or compare one byte.
BYTE_NANOSECONDS = 0.2


class Limit(Protocol):
    """Counts the work of a trace. A method ends the trace by raising."""

    def line(self) -> None:
        """One line of the user's code is about to run."""

    def spend(self, nanoseconds: float) -> None:
        """About this much work is about to be done."""

    def needs_plan(self) -> None:
        """The function uses something that only a whole plan gives."""
