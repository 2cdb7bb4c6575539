"""Single operations under `jit` beside NumPy or SciPy, over dtypes, layouts, shapes and sizes.

It checks every result, and lists the cases that are slower than 0.9 of the library or plan for over
a second. By default each operation runs in its usual form and in a few seeded others.
"""

from __future__ import annotations

import argparse
import ast
import functools
import itertools
import linecache
import math
import random
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import partita
import scipy
from partita._array import table
from partita._calls.planned import Entry
from sweep_cases import GROUPS
from timing import geometric_mean, print_heading, print_row, seconds_of, shown

LEAST_LEAD, MOST_PLANNING = 0.9, 1.0
SIZES, LAYOUTS, SHAPES = (10**5, 10**6, 10**7), ("C", "F", "strided"), ("square", "tall", "wide")
#: By default, the largest arrays go to one operation in so many.
LARGEST_EVERY = 4
#: `jit` has made any plan that it will make after so many calls, or so much time in the library.
WARMING_CALLS, WARMING_SECONDS = 9, 0.15
SAMPLE_SECONDS = 0.008
#: Enough to see whether the library takes a dtype.
TRIAL_SIZE = 10**3
#: Squares and cubes of these sides have about the sweep's sizes, and only small prime factors.
SIDES = {TRIAL_SIZE: (32, 10), 10**5: (320, 48), 10**6: (1000, 100), 10**7: (3200, 216)}


class Form(NamedTuple):
    size: int
    dtype: str
    layout: str
    shape: str

    def __str__(self) -> str:
        return f"1e{math.log10(self.size):.0f} {self.dtype} {self.layout} {self.shape}"


class Result(NamedTuple):
    source: str
    form: Form
    library: float
    ours: float
    planning: float
    is_planned: bool

    @property
    def lead(self) -> float:
        return self.library / self.ours


@functools.cache
def noise(kind: str, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.standard_normal(count) if kind == "normal" else rng.random(count)


def values(name: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    start, count = 1009 * ord(name), math.prod(shape)
    normal = noise("normal", 13 * 10**5 if count < 11 * 10**5 else 11 * 10**6)
    x = normal[start : start + count].reshape(shape)
    x = abs(x) + 1 if name in "pw" else x
    match np.dtype(dtype).kind:
        case "c":
            return x + 1j * normal[::-1][start : start + count].reshape(shape)
        case "b":
            return x > 0
        case "f":
            return x.astype(dtype)
    scale = 3 if name in "pw" else min(np.iinfo(dtype).max // 6, 10**5)
    return (x * scale).astype(np.int64).astype(dtype)


def positions(count: int, below: int) -> np.ndarray:
    return (noise("uniform", count) * below).astype(np.intp)


@functools.lru_cache(maxsize=8)
def operand(name: str, form: Form) -> np.ndarray:
    size, (side, edge) = form.size, SIDES[form.size]
    matrix = {"square": (side, side), "tall": (size // 8, 8), "wide": (8, size // 8)}[form.shape]
    rows, columns = matrix
    ranges = {"r": (rows, rows), "c": (columns, columns), "i": (size, size), "j": (size, 100)}
    if name in ranges:
        return positions(*ranges[name])
    shapes = dict.fromkeys("abpm", matrix) | dict.fromkeys("xywo", (size,))
    shapes |= {"t": (edge,) * 3, "k": (3, 3), "z": (40,), "q": (size // 3, 3), "f": (side,)}
    shapes |= {"u": (rows,), "v": (columns,), "h": (size // 9, 3, 3)}
    x = values(name, shapes.get(name, (side, side)), "bool" if name == "m" else form.dtype)
    if name in "gsh" and x.dtype.kind in "fc":
        x = x + x.conj().T if name == "s" else x
        x = x + (10 * math.sqrt(x.shape[-1])) * np.eye(x.shape[-1], dtype=x.dtype)
    x = np.sort(x) if name == "o" else x
    if form.layout == "strided":
        return np.repeat(x, 2, -1)[..., ::2]
    return np.asarray(x, order=form.layout)


def assigned(target: np.ndarray, where: Any, value: Any) -> np.ndarray:
    target = target.copy()
    target[where] = value
    return target


def changed(change: Callable[..., None], target: np.ndarray, *args: Any) -> np.ndarray:
    target = target.copy()
    change(target, *args)
    return target


def parameters(source: str) -> list[str]:
    nodes = ast.walk(ast.parse(source))
    return sorted({it.id for it in nodes if isinstance(it, ast.Name) and len(it.id) == 1})


def function_of(source: str) -> Callable[..., Any]:
    """`jit` records only a function whose source it can read."""
    text = f"def case({', '.join(parameters(source))}):\n    return {source}\n"
    name = f"<sweep: {source}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    scope = {"np": np, "scipy": scipy, "assigned": assigned, "changed": changed}
    scope["__name__"] = __name__
    exec(compile(text, name, "exec"), scope)
    return scope["case"]


def forms_of(source: str, dtypes: tuple[str, ...], largest: int) -> list[Form]:
    """Those that make a difference to this operation, the usual one first."""
    names = set(parameters(source))
    layouts = LAYOUTS if names & set("abptqgsh") else ("C", "strided")
    shapes = SHAPES if names & set("abpuv") else SHAPES[:1]
    sizes = [it for it in (SIZES[1], SIZES[0], SIZES[2]) if it <= largest]
    return [Form(*it) for it in itertools.product(sizes, dtypes, layouts, shapes)]


def is_defined(source: str, dtype: str) -> bool:
    form = Form(TRIAL_SIZE, dtype, "C", "square")
    try:
        function_of(source)(*(operand(name, form) for name in parameters(source)))
    except (TypeError, ValueError):
        return False
    return True


def chosen(options: argparse.Namespace) -> Iterator[tuple[str, Form]]:
    for name, group in GROUPS.items():
        for source in group.lines.strip().splitlines():
            if options.words and not any(it == name or it in source for it in options.words):
                continue
            dtypes = tuple(it for it in group.dtypes if is_defined(source, it))
            if not dtypes:
                raise ValueError(f"the library refuses {source}")
            filters = (options.size, options.dtype, options.layout, options.shape)
            forms = [
                form
                for form in forms_of(source, dtypes, group.largest)
                if all(not wanted or it in wanted for it, wanted in zip(form, filters, strict=True))
            ]
            if not options.all:
                forms = sample(forms, options.others, random.Random(f"{options.seed} {source}"))
            yield from ((source, form) for form in forms)


def sample(forms: list[Form], others: int, rng: random.Random) -> list[Form]:
    smaller = [it for it in forms[1:] if it.size < SIZES[-1]]
    largest = [it for it in forms[1:] if it.size == SIZES[-1]]
    picked = forms[:1] + rng.sample(smaller, min(others, len(smaller)))
    if others and largest and (not smaller or rng.randrange(LARGEST_EVERY) == 0):
        picked.append(rng.choice(largest))
    return picked


def has_busy_threads() -> bool:
    return sum(is_running(thread) for thread in Path("/proc/self/task").glob("*")) > 1


def settle() -> None:
    """Waits for the threads that spin after a call, which would slow the other contestant."""
    for _ in range(300):
        if not has_busy_threads():
            return
        time.sleep(0.001)


def is_running(thread: Path) -> bool:
    try:
        return (thread / "stat").read_text().rpartition(")")[2].split()[0] == "R"
    except OSError:
        return False


def best_of(call: Callable[[], Any], is_long: bool = False) -> float:
    settle()
    times = [seconds_of(call), seconds_of(call)]
    # Threads may wake on the caller's core, and take a while to find another.
    time.sleep(0.0005)
    is_long = is_long or has_busy_threads()
    end = time.perf_counter() + SAMPLE_SECONDS * (8 if is_long else 1) - sum(times)
    while time.perf_counter() < end:
        times.append(seconds_of(call))
    return min(times)


def is_equal(found: Any, expected: Any) -> bool:
    if isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(is_equal, found, expected))
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if (is_same := found == expected).all() or expected.dtype.kind not in "fc":
        return bool(is_same.all())
    # NumPy adds the terms of some sums one by one, so in single precision it is far from exact.
    tolerance = 1e-9 if expected.dtype.char in "dD" else 1e-2
    if np.isfinite(worst := np.abs(found - expected).max()):
        return bool(worst <= tolerance * max(np.abs(expected).max(), 1))
    is_finite = np.isfinite(expected)
    error = tolerance * np.abs(expected).max(where=is_finite, initial=1)
    is_close = np.where(is_finite, np.abs(found - expected) <= error, ~np.isfinite(found))
    return bool(is_close.all())


def has_planned(jitted: Any) -> bool:
    """`explain` says so too, but first times a whole plan's kernels, which takes long."""
    return isinstance(jitted._last, Entry) or "by a plan" in str(jitted._last)


def measure(source: str, form: Form) -> tuple[Result, bool]:
    """The times, and whether the result is the library's."""
    function, args = function_of(source), [operand(it, form) for it in parameters(source)]
    jitted = partita.jit(function)
    ours, library = functools.partial(jitted, *args), functools.partial(function, *args)
    warming, is_planned = [], False
    while not is_planned and len(warming) < WARMING_CALLS and sum(warming[1:]) < WARMING_SECONDS:
        warming.append(seconds_of(ours))
        is_planned = has_planned(jitted)
    our_time, library_time = best_of(ours), best_of(library)
    if library_time < LEAST_LEAD * our_time:
        # A moment's noise must not make a loser.
        our_time = min(our_time, best_of(ours, True))
        library_time = min(library_time, best_of(library, True))
    planning = max(max(warming) - our_time, 0)
    result = Result(source, form, library_time, our_time, planning, is_planned)
    return result, is_equal(ours(), library())


def print_result(it: Result) -> None:
    times = shown(it.library), shown(it.ours), f"{it.lead:.2f}", shown(it.planning)
    print_row(
        [f"`{it.source}`", str(it.form), *times, "a plan" if it.is_planned else "the library"]
    )


def unswept() -> list[str]:
    """The functions of the table that no case calls."""
    text = "\n".join(group.lines for group in GROUPS.values()).replace("np.", "numpy.")
    return sorted(set(table.FUNCTIONS) - set(re.findall(r"[\w.]+", text)))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help=f"part of a case, or one of {', '.join(GROUPS)}")
    parser.add_argument("--size", action="append", type=lambda it: int(float(it)), choices=SIZES)
    parser.add_argument("--dtype", action="append")
    parser.add_argument("--layout", action="append", choices=LAYOUTS)
    parser.add_argument("--shape", action="append", choices=SHAPES)
    parser.add_argument("--others", type=int, default=2, help="forms beside the usual one")
    parser.add_argument("--seed", type=int, default=0, help="picks those")
    parser.add_argument("--all", action="store_true", help="every form, which takes hours")
    parser.add_argument("--verbose", action="store_true", help="print the cases that pass too")
    parser.add_argument("--unswept", action="store_true", help="list the functions without a case")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    if options.unswept:
        print("\n".join(unswept()))
        return 0
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    print_heading(["case", "form", "library", "Partita", "lead", "planning", "ran in"])
    results, wrong = [], []
    for source, form in chosen(options):
        try:
            result, is_right = measure(source, form)
        except Exception as error:
            wrong.append(f"FAILED: {source}, {form}: {error!r}")
            continue
        results.append(result)
        if not is_right:
            wrong.append(f"WRONG: {source}, {form}")
        if options.verbose or result.lead < LEAST_LEAD or result.planning > MOST_PLANNING:
            print_result(result)
    losing = ["below 0.9", "of those, by over 25 µs"]
    print_heading(["size", "cases", "geometric mean", "median", *losing, "most planning"])
    for size in sorted({it.form.size for it in results}):
        alike = [it for it in results if it.form.size == size]
        leads = [it.lead for it in alike]
        means = f"{geometric_mean(leads):.2f}", f"{statistics.median(leads):.2f}"
        losses = [it.ours - it.library for it in alike if it.lead < LEAST_LEAD]
        counts = str(len(losses)), str(sum(it > 25e-6 for it in losses))
        planning = shown(max(it.planning for it in alike))
        print_row([f"{size:,}", str(len(alike)), *means, *counts, planning])
    print("\n".join(["", *wrong]))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
