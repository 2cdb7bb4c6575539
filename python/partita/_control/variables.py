"""The variables of one call of a rewritten function, and the flags that stand for its jumps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from types import CellType
from typing import Any

from partita._control.liveness import Names
from partita._control.sites import Site


class _Dead:
    def __repr__(self) -> str:
        return "<a value that nothing reads>"


#: What a variable holds if nothing will read it. It can be merged with any value.
DEAD: Any = _Dead()
RESULT = "the result"


class Variables:
    def __init__(self, closures: Iterable[Callable[..., Any]], own: Iterable[str] = ()) -> None:
        """Those that `closures` refer to. The `own` ones belong to this call alone."""
        self.cells: dict[str, CellType] = {}
        for it in closures:
            self.cells.update(zip(it.__code__.co_freevars, it.__closure__ or (), strict=True))
        self._own = own
        #: Whether the rest of the round is skipped, the loop is left, and the call is over.
        self.skips, self.leaves, self.returns = CellType(False), CellType(False), CellType(False)
        self.result = CellType(DEAD)
        #: The objects in the result that other code may hold too.
        self.returned: list[Any] = []
        #: The latest test of a `while`.
        self.goes_on = CellType(DEAD)

    def flags(self) -> tuple[CellType, CellType, CellType]:
        return self.skips, self.leaves, self.returns

    def hidden(self) -> dict[str, CellType]:
        names = "a `continue`", "a `break`", "a `return`", "the test", RESULT
        return dict(zip(names, (*self.flags(), self.goes_on, self.result), strict=True))

    def clear_flags(self) -> None:
        """For where it is certain that no jump is under way."""
        self.skips.cell_contents = self.leaves.cell_contents = self.returns.cell_contents = False
        self.result.cell_contents = DEAD

    @contextlib.contextmanager
    def narrowed(self, site: Site) -> Iterator[None]:
        """Around a block. It must leave alone the variables that it will not merge."""
        outer = self._own
        self._own = [name for name in outer if site.mentioned is None or name in site.mentioned]
        yield
        self._own = outer

    def keep_only(self, live: Names) -> None:
        for name in self._own:
            # A class gives its private names another spelling than the source has.
            if name in self.cells and name not in live and "__" not in name:
                self.cells[name].cell_contents = DEAD

    def keep_after(self, site: Site) -> None:
        skips = self.skips.cell_contents
        either = site.after | site.jumped
        self.keep_only(site.after if skips is False else site.jumped if skips is True else either)
