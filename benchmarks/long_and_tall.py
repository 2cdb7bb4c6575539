"""Operations on one long row or one matrix: all cores beside one, and beside NumPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import partita
from timing import best_seconds, check_equal, print_heading, print_row, shown

CASES: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "sort": (lambda x: np.sort(x), (8_000_000,)),
    "stable argsort": (lambda x: np.argsort(x, kind="stable"), (4_000_000,)),
    "cumsum": (lambda x: np.cumsum(x), (16_000_000,)),
    "cumsum, in cache": (lambda x: np.cumsum(x), (500_000,)),
    "tall qr": (lambda a: tuple(np.linalg.qr(a)), (400_000, 32)),
    "tall svdvals": (lambda a: np.linalg.svdvals(a), (400_000, 32)),
    "eigvalsh": (lambda a: np.linalg.eigvalsh(a), (2000, 2000)),
    "square svdvals": (lambda a: np.linalg.svdvals(a), (1500, 1500)),
}


def main() -> None:
    print_heading(["operation", "shape", "NumPy", "one core", "all cores", "over one core"])
    for name, (function, shape) in CASES.items():
        x = np.random.default_rng(0).normal(size=shape)
        calls = {"NumPy": partial(function, x)}
        for label, cores in [("one", 1), ("all", None)]:
            plan = partita.compile(function, x, cluster=partita.Cluster.local(cores))
            check_equal(name, plan(x), function(x))
            calls[label] = partial(plan, x)
        # NumPy's threads go on spinning after a call, so its turns come first.
        best = best_seconds({"NumPy": calls.pop("NumPy")}, 2) | best_seconds(calls, 5)
        sizes = " x ".join(f"{it:,}" for it in shape)
        print_row([name, sizes, *map(shown, best.values()), f"{best['one'] / best['all']:.2f}"])


if __name__ == "__main__":
    main()
