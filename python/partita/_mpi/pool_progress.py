"""A progress bar on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Generator, Iterable
from typing import Any

Batch = tuple[int, list[Any]]

_WIDTH = 30
_REDRAW_SECONDS = 0.2


def with_progress(batches: Iterable[Batch], total: int | None) -> Generator[Batch, None, None]:
    """Passes batches of results on, and shows how many results there have been."""
    done, start = 0, time.monotonic()
    drawn = start

    def draw(end: str) -> None:
        count = f"{done} tasks"
        if total:
            count = f"[{'#' * (_WIDTH * done // total):{_WIDTH}}] {done}/{total} tasks"
        print(f"\r{count} in {time.monotonic() - start:.1f} s", end=end, file=sys.stderr)
        sys.stderr.flush()

    draw("")
    try:
        for batch in batches:
            done += len(batch[1])
            if time.monotonic() - drawn > _REDRAW_SECONDS:
                drawn = time.monotonic()
                draw("")
            yield batch
    finally:
        draw("\n")
