"""The ranks on which a caller wants arguments to start and results to end."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from partita._tracing import Traced


def _rank(option: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"a rank in {option} must be an integer, not {value!r}")
    if not 0 <= int(value) <= sys.maxsize:
        raise ValueError(f"{option} names rank {value}, which no cluster has")
    return int(value)


class Places:
    """The options `starts` and `ends`, checked as far as they can be without a trace."""

    def __init__(
        self, starts: Mapping[str, int] | None, ends: int | Sequence[int | None] | None
    ) -> None:
        starts = {} if starts is None else starts
        if not isinstance(starts, Mapping) or not all(isinstance(name, str) for name in starts):
            raise TypeError(f"starts must map names of arguments to ranks, not {starts!r}")
        self.starts = {name: _rank("starts", rank) for name, rank in starts.items()}
        self._ends: int | list[int | None] | None
        if isinstance(ends, Sequence):
            self._ends = [None if rank is None else _rank("ends", rank) for rank in ends]
        else:
            self._ends = None if ends is None else _rank("ends", ends)

    def of(self, traced: Traced) -> tuple[dict[int, int], dict[int, int]]:
        """The ranks of the graph's inputs and of its outputs, by position."""
        return self._of_inputs(traced), self.of_outputs(traced.computed_outputs)

    def _of_inputs(self, traced: Traced) -> dict[int, int]:
        captured = set(traced.replicated_inputs)
        given = {at: name for at, name in enumerate(traced.input_names) if at not in captured}
        ranks: dict[int, int] = {}
        for name, rank in self.starts.items():
            parts = (f"{name}[", f"{name}.")
            found = [at for at, own in given.items() if own == name or own.startswith(parts)]
            if not found:
                known = ", ".join(f"`{own}`" for own in given.values()) or "none"
                raise ValueError(f"starts names `{name}`, but the call's inputs are {known}")
            ranks.update(dict.fromkeys(found, rank))
        return ranks

    def of_outputs(self, outputs: list[int]) -> dict[int, int]:
        ends = self._ends if isinstance(self._ends, list) else [self._ends] * len(outputs)
        if len(ends) != len(outputs):
            raise ValueError(
                f"ends has {len(ends)} entries, but needs {len(outputs)}: one for each array that "
                "the function computes and returns, not counting repeats and returned arguments"
            )
        return {at: rank for at, rank in zip(outputs, ends, strict=True) if rank is not None}
