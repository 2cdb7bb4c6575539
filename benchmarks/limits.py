"""The machine's arithmetic and memory limits, and how much of each a workload cannot avoid."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import partita
from timing import best_seconds


class Limits(NamedTuple):
    flops: float
    bandwidth: float

    def share(self, name: str, n: int, seconds: float) -> str:
        """The larger of the two shares that a run of size `n` reached."""
        if name not in NEEDS:
            return "-"
        flops, moved = NEEDS[name](n)
        shares = {"FLOP": flops / self.flops, "memory": moved / self.bandwidth}
        limit = max(shares, key=lambda kind: shares[kind])
        return f"{shares[limit] / seconds:.0%} {limit}"


def measure_limits() -> Limits:
    """The best that Partita or NumPy reaches on a large product, and on reading 1 GB."""
    square, tall = np.ones((2, 3000, 3000)), np.ones((125_000, 1000))
    rates = []
    for work, args in [(2 * 3000**3, tuple(square)), (tall.nbytes, (tall, np.ones(1000)))]:
        product = partita.jit(lambda a, b: a @ b)
        calls = {"partita": partial(product, *args), "numpy": partial(np.matmul, *args)}
        rates.append(work / min(best_seconds(calls, 3).values()))
    return Limits(*rates)


# Operations (a transcendental counts as one) and bytes of main memory, by the leading size.
NEEDS: dict[str, Callable[[int], tuple[float, float]]] = {
    "kalman": lambda n: ((10 + 2 / 3) * n**3, 32 * n**2),
    "kalman_small": lambda n: ((10 + 2 / 3) * n**3, 0),
    "solve_products": lambda n: ((6 + 2 / 3) * n**3, 40 * n**2),
    "gp_evidence": lambda n: (n**3 / 3, 8 * n**2),
    "option_prices": lambda n: (38 * n, 40 * n),
    "heat": lambda n: (200 * n**2, 16 * n**2),
    "logistic": lambda n: (20 * 400 * n, 20 * 808 * n),
    "kmeans": lambda n: (5 * 4 * 64 * 32 * n, 5 * 256 * n),
    "correlation": lambda n: (400**2 * n, 3 * 3200 * n),
    "gravity": lambda n: (18 * n**2, 56 * n),
}
