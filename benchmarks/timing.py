"""Times rival calls side by side, and checks their results."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from peers import as_tuple

# OpenBLAS's threads spin for about this long after a call, and would slow the next contestant.
SETTLE_SECONDS = 0.15

# Shorter calls are repeated until one sample lasts this long.
SAMPLE_SECONDS = 0.05


def seconds_of(call: Callable[[], Any], times: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(times):
        call()
    return (time.perf_counter() - start) / times


def best_of_two(call: Callable[[], Any]) -> float:
    """The second sample reuses the pages that the first freed. A virtual machine may take seconds
    to hand out memory that has lain idle, which would count against whoever allocates most."""
    first = seconds_of(call)
    return min(first, seconds_of(call, math.ceil(SAMPLE_SECONDS / first)))


def all_seconds(calls: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, list[float]]:
    """The times of each call, which has been warmed up, in alternating repeats."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            times[name].append(best_of_two(call))
    return times


def best_seconds(calls: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    return {name: min(times) for name, times in all_seconds(calls, repeats).items()}


def beside_jitted(
    calls: Iterable[Callable[..., Any]], args: list[Any], warming: int, repeats: int
) -> list[str]:
    """The times of a function and its jitted twin, their ratio, and the twin's slowest call."""
    original, jitted = (partial(call, *args) for call in calls)
    slowest = max(seconds_of(jitted) for _ in range(warming))
    theirs, ours = best_seconds({"original": original, "jitted": jitted}, repeats).values()
    return [shown(theirs), shown(ours), f"{theirs / ours:.2f}", shown(slowest)]


def check_equal(name: str, found: Any, expected: Any) -> None:
    """Raises unless `found` has NumPy's shapes and dtypes, and its values up to rounding."""
    for result, reference in zip(as_tuple(found), as_tuple(expected), strict=True):
        result, reference = np.asarray(result), np.asarray(reference)
        tolerance = 1e-4 if reference.dtype.char in "fF" else 1e-9
        atol = tolerance * float(np.abs(reference).max())
        np.testing.assert_allclose(result, reference, rtol=0, atol=atol, err_msg=name, strict=True)


def geometric_mean(ratios: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(ratios)))))


def shown(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def print_row(cells: Iterable[str]) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(cells: list[str]) -> None:
    print()
    print_row(cells)
    print("|---" * len(cells) + "|")
