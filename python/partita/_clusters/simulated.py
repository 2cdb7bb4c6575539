"""Runs a script's function once for each rank of a simulated cluster, on a thread each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from partita import _native
from partita.errors import CommunicationError

T = TypeVar("T")


def run_ranks(ends: Sequence[_native.Cluster], body: Callable[[_native.Cluster], T]) -> list[T]:
    """What `body` gives for each end, or the exception that made the other ranks fail."""
    results: dict[int, T] = {}
    failures: list[tuple[int, BaseException]] = []

    def run(rank: int) -> None:
        try:
            results[rank] = body(ends[rank])
        except BaseException as error:
            failures.append((rank, error))
        finally:
            _native.leave(ends[rank])

    ranks = range(len(ends))
    threads = [
        threading.Thread(target=run, args=(r,), name=f"rank {r}", daemon=True) for r in ranks
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        # After Ctrl-C, this fails each rank's next collective step.
        for end in ends:
            _native.leave(end)
    if failures:
        rank, error = min(failures, key=lambda f: (isinstance(f[1], CommunicationError), f[0]))
        error.add_note(f"Raised on simulated rank {rank}")
        raise error
    return [results[rank] for rank in ranks]
