"""Calls whose data decides a length under `jit`, beside NumPy, from 10⁵ to 10⁷ elements.

Each is timed in a loop whose rounds have different data, as in a simulation. Words on the command
line pick the cases whose names hold one of them, and numbers the powers of ten.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import partita
from timing import print_heading, print_row, seconds_of, shown

REPEATS = 3
#: The elements of one timed call, or of as many rounds as there are variants.
ELEMENTS, VARIANTS = 4_000_000, 2
RANDOM = np.random.default_rng(0)


def floats(n: int) -> Any:
    return RANDOM.random(n)


def masked(share: float, dtype: Any = float, width: int = 1) -> Callable[[int], Any]:
    def make(n: int) -> Any:
        x = (100 * floats(n // width * width)).astype(dtype)
        return x.reshape(-1, width) if width > 1 else x, floats(n // width) < share

    return make


def with_values(n: int) -> Any:
    x, mask = masked(0.5)(n)
    return x, mask, floats(np.count_nonzero(mask))


def assign(x: Any, mask: Any, values: Any) -> Any:
    x[mask] = values
    return x


def filter_and_use(x: Any) -> Any:
    kept = x[x > 0.3]
    return np.sqrt(kept[1:] * kept[:-1] + 1.0)


def segments(length: int) -> Callable[[int], Any]:
    return lambda n: (floats(n), np.sort(RANDOM.integers(0, n, n // length)))


def labels(share: float) -> Callable[[int], Any]:
    return lambda n: (RANDOM.integers(0, int(n * share), n),)


def plain(n: int) -> Any:
    return (floats(n),)


CASES: dict[str, tuple[Callable[..., Any], Callable[[int], Any]]] = {
    "x[mask], half": (lambda x, m: x[m], masked(0.5)),
    "x[mask], 1%": (lambda x, m: x[m], masked(0.01)),
    "x[mask], 99%": (lambda x, m: x[m], masked(0.99)),
    "x[mask], half, uint8": (lambda x, m: x[m], masked(0.5, np.uint8)),
    "x[mask], half, rows of 3": (lambda x, m: x[m], masked(0.5, width=3)),
    "x[x > c], then maps": (filter_and_use, plain),
    "x[mask] = values": (assign, with_values),
    "nonzero, half": (lambda m: np.nonzero(m), lambda n: (floats(n) < 0.5,)),
    "nonzero, 1%": (lambda m: np.nonzero(m), lambda n: (floats(n) < 0.01,)),
    "nonzero, 2-D": (lambda m: np.nonzero(m), lambda n: (floats(n).reshape(-1, 500) < 0.3,)),
    "repeat, 0 to 3 times": (
        lambda x, c: np.repeat(x, c),
        lambda n: (floats(n), RANDOM.integers(0, 4, n)),
    ),
    "unique, floats": (lambda x: np.unique(x), plain),
    "unique, floats, inverse": (lambda x: np.unique(x, return_inverse=True), plain),
    "unique, labels": (lambda x: np.unique(x), labels(0.01)),
    "unique, labels, counts": (lambda x: np.unique(x, return_counts=True), labels(0.01)),
    "unique, wide, counts": (lambda x: np.unique(x, return_counts=True), labels(10)),
    "reduceat, 5 each": (lambda x, i: np.add.reduceat(x, i), segments(5)),
    "reduceat, 1,000 each": (lambda x, i: np.add.reduceat(x, i), segments(1000)),
    "partition, rows of 500": (
        lambda x: np.partition(x, 10),
        lambda n: (floats(n).reshape(-1, 500),),
    ),
    "partition, one row": (lambda x: np.partition(x, 10), plain),
}


def in_rounds(function: Callable[..., Any], variants: list[Any], rounds: int) -> Any:
    result = None
    for number in range(rounds):
        result = function(*variants[number % VARIANTS])
    return result


def measure(function: Callable[..., Any], make: Callable[[int], Any], n: int) -> str:
    variants, rounds = [make(n) for _ in range(VARIANTS)], max(ELEMENTS // n, VARIANTS)
    calls = [partial(it, function, variants, rounds) for it in (in_rounds, partita.jit(in_rounds))]
    expected, found = (call() for call in calls)
    groups = (it if isinstance(it, tuple) else (it,) for it in (found, expected))
    for ours, theirs in zip(*groups, strict=True):
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    times = [[seconds_of(call) for call in calls] for _ in range(REPEATS)]
    original, ours = np.min(times, axis=0) / rounds
    return f"{original / ours:.2f} ({shown(original)})"


def main(words: list[str]) -> None:
    powers = [int(word) for word in words if word.isdigit()] or [5, 6, 7]
    names = [word for word in words if not word.isdigit()]
    print_heading(["speed over NumPy's (its time)", *(f"10^{power}" for power in powers)])
    for name, case in CASES.items():
        if not names or any(word in name for word in names):
            print_row([name, *(measure(*case, 10**power) for power in powers)])


if __name__ == "__main__":
    main(sys.argv[1:])
