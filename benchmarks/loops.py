"""Times loops whose body is planned once, beside the same loops in NumPy."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import partita
from programs import Array
from timing import all_seconds, check_equal, print_heading, print_row, seconds_of, shown


def plain_repeat(n: int, body: Callable[[Any], Any], state: Any) -> Any:
    for _ in range(n):
        state = body(state)
    return state


def plain_while(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state


def solve(loop: Callable[..., Any], times_matrix: Callable[[Array], Array], b: Array) -> Any:
    """Conjugate gradients, until the residual has shrunk by twelve digits."""

    def step(state: Any) -> Any:
        x, r, p, rr = state
        ap = times_matrix(p)
        alpha = rr / (p @ ap)
        r = r - alpha * ap
        next_rr = r @ r
        return x + alpha * p, r, r + next_rr / rr * p, next_rr

    bb = b @ b
    return loop(lambda state: state[3] > 1e-24 * bb, step, (np.zeros_like(b), b, b, bb))[0]


def solve_dense(loop: Callable[..., Any], a: Array, b: Array) -> Any:
    return solve(loop, lambda p: a @ p, b)


def solve_banded(loop: Callable[..., Any], b: Array) -> Any:
    def times_matrix(p: Array) -> Array:
        result = 2.05 * p
        result[1:] -= p[:-1]
        result[:-1] -= p[1:]
        return result

    return solve(loop, times_matrix, b)


def heat(loop: Callable[..., Any], u: Array, steps: int) -> Any:
    def step(u: Array) -> Array:
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u

    return loop(steps, step, u.copy())


def history(loop: Callable[..., Any], row: Array, rounds: int) -> Any:
    def step(state: Any) -> Any:
        out, row, i = state
        out[i] = row
        return out, 0.999 * row + 1, i + 1

    return loop(rounds, step, (np.zeros((rounds, row.size)), row, 0))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    side, rng = options.side, np.random.default_rng(0)

    def system(n: int) -> tuple[Array, Array]:
        m = rng.standard_normal((n, n))
        return m @ m.T / n + 0.1 * np.eye(n), rng.standard_normal(n)

    whiles, repeats = (partita.while_loop, plain_while), (partita.repeat, plain_repeat)
    long, u = side**2 // 10, rng.random((side // 2, side // 2))
    cases: dict[str, tuple[Callable[..., Any], tuple[Any, Any], tuple[Any, ...]]] = {
        f"conjugate gradients, {side:,}²": (solve_dense, whiles, system(side)),
        f"conjugate gradients, {side // 10:,}²": (solve_dense, whiles, system(side // 10)),
        f"conjugate gradients, banded, {long:,}": (solve_banded, whiles, (rng.random(long),)),
        f"100 heat steps, {len(u):,}²": (heat, repeats, (u, 100)),
        "10,000 heat steps, 32²": (heat, repeats, (rng.random((32, 32)), 10_000)),
        "history of 4,000 rows of 1,000": (history, repeats, (rng.random(1000), 4000)),
        "history of 40,000 rows of 1,000": (history, repeats, (rng.random(1000), 40_000)),
    }
    print_heading(["loop", "Partita", "plain loop, compiled", "NumPy", "lead", "median lead"])
    for name, (function, (ours, plain), args) in cases.items():
        calls: dict[str, Callable[[], Any]] = {
            "partita": partial(partita.jit(partial(function, ours)), *args),
            "plain": partial(partita.compile(partial(function, plain), *args), *args),
            "numpy": partial(function, plain, *args),
        }
        check_equal(name, calls["partita"](), calls["numpy"]())
        check_equal(name, calls["plain"](), calls["numpy"]())
        own, compiled, numpy = np.array(list(all_seconds(calls, options.repeats).values()))
        leads = numpy.min() / own.min(), np.median(numpy / own)
        times = (shown(it.min()) for it in (own, compiled, numpy))
        print_row([name, *times, *(f"{x:.2f}" for x in leads)])

    print_heading(["heat steps", "trace and plan `repeat`", "the plain loop"])
    for steps in (10, 1_000_000):
        plans = (partial(partita.compile, partial(heat, loop), u, steps) for loop in repeats)
        times = (shown(min(seconds_of(plan) for _ in range(5))) for plan in plans)
        print_row([f"{steps:,}", *times])


if __name__ == "__main__":
    main()
