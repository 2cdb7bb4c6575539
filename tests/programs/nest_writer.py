"""Writes the source of a random loop nest, and makes arguments for it."""

import re
import string
import textwrap

import numpy as np
from nest_grammar import CLOSURES, FEATURES, LEAVES, STARTS, parsed

_LEAVES, _STARTS = parsed(LEAVES), parsed(STARTS)
_FEATURES = {name: parsed(text) for name, text in FEATURES.items()}
OPTIONAL = [name for name in FEATURES if name not in ("basics", "hazards")]

PARAMETERS = [
    *("n", "real", "whole", "a", "b", "A", "B", "u", "w", "K", "mask", "order", "zs", "data"),
    *("grid", "waves", "near_vector", "near_matrix", "items", "body", "options", "rng"),
]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

# What a loop's head can bind: its name at each level, and the kinds that it then counts as.
TARGETS = {
    "index": (["i", "j", "k"], "j"),
    "real": (["r0", "r1", "r2"], "f"),
    "other": (["s0", "s1", "s2"], "f"),
    "whole": (["e0", "e1", "e2"], "e"),
    "row": (["row0", "row1", "row2"], "v"),
}
MAY_BE_UNBOUND = ["late", "view", "point", *(n for names, _ in TARGETS.values() for n in names)]
# The largest `n` for a nest of each depth.
SIZES = {1: [12, 12, 40, 130], 2: [7, 9, 9, 20], 3: [5, 6]}


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ").splitlines()


def names_in(lines):
    return set(re.findall(r"(?<![.\w])[A-Za-z_]\w*", "\n".join(lines)))


class Writer:
    def __init__(self, rng, hazards):
        self.rng, self.bound, self.slice = rng, [], None
        self.features = ["basics", *rng.sample(OPTIONAL, rng.choice([0, 1, 1, 2, 2, 3, 4]))]
        self.features += ["hazards"] * hazards
        self.levels = rng.choice([1, 1, 2, 2, 2, 3])
        # Only short bodies without jumps are likely to have independent rounds.
        self.is_plain = rng.random() < 0.25
        self.lines_left = rng.randint(1, 2) if self.is_plain else rng.randint(4, 11)

    def filled(self, form, depth, given=None):
        given = given or {}
        return "".join(
            text + ("" if kind is None else given.get(kind) or self.part(kind, depth))
            for text, kind, _, _ in string.Formatter().parse(form)
        )

    def form(self, kind):
        """Picks a feature first, so that those with few forms are not drowned out."""
        tables = [_FEATURES[name][kind] for name in self.features if kind in _FEATURES[name]]
        if kind == "loop":
            tables += tables[1:] * 2
        return self.rng.choice(self.rng.choice(tables)) if tables else None

    def part(self, kind, depth):
        rng = self.rng
        if kind == "L":
            self.slice = self.slice or self.part("l", 0)
            return self.slice
        bound = [name for name, its_kind in self.bound if its_kind == kind]
        if kind == "j":
            return rng.choice(bound + bound[-1:]) if bound else rng.choice("012")
        if bound and rng.random() < 0.35:
            return rng.choice(bound)
        goes_on = depth > 0 and rng.random() < (0.25 if kind == "x" else 0.7)
        form = self.form(kind) if goes_on or kind not in _LEAVES else None
        return self.filled(form or rng.choice(_LEAVES[kind]), max(depth - 1, 0))

    def statement(self):
        self.slice = None
        lines = self.filled(self.form("do"), self.rng.choice([1, 1, 2])).splitlines()
        self.lines_left -= len(lines)
        return lines

    def jump(self):
        ends = ["break"] * 3 + ["continue"] * 3 + ["return {f}", "return {i}, {v}", "return"]
        end = self.rng.choice(ends)
        self.lines_left -= 1
        test = "b" if end == "continue" else "rare"
        return [f"if {self.part(test, 1)}:", "    " + self.filled(end, 1)]

    def branch(self, level):
        heads = ["if {b}:", *self.rng.choice([[], [], ["else:"], ["elif {b}:", "else:"]])]
        self.lines_left -= len(heads)
        lines = []
        for head in heads:
            lines += [self.filled(head, 2), *indented(self.block(level, 2))]
        return lines

    def block(self, level, most):
        lines = []
        for _ in range(self.rng.randint(1, most)):
            luck = 1 if self.is_plain or self.lines_left <= 0 else self.rng.random()
            if luck < 0.18:
                lines += self.branch(level)
            elif luck < 0.28:
                lines += self.jump()
            elif luck < 0.33 and level < self.levels:
                lines += self.loop(level)
            else:
                lines += self.statement()
            if self.lines_left <= 0:
                break
        return lines

    def loop(self, level):
        rng, outside = self.rng, self.bound
        form = self.form("loop")
        while level == 0 and "in range({j})" in form:
            form = self.form("loop")
        names = {target: names[level] for target, (names, _) in TARGETS.items()}
        self.slice = None
        head = self.filled(form, 1, names).splitlines()
        bound = [(names[t], kind) for t, (_, kind) in TARGETS.items() if f"{{{t}}}" in form]
        self.bound = outside + bound
        if level + 1 < self.levels and self.lines_left > 0:
            has_more = not self.is_plain
            body = self.statement() if has_more and rng.random() < 0.4 else []
            body += self.loop(level + 1)
            body += self.block(level + 1, 2) if has_more and rng.random() < 0.5 else []
        else:
            body = self.block(level + 1, 4)
            while self.lines_left > 2:
                body += self.block(level + 1, 2)
        self.bound = outside
        lines = head + indented(body)
        if not self.is_plain and rng.random() < 0.15:
            leaves = ["continue"] * (level > 0 and rng.random() < 0.3)
            lines += ["else:", *indented(self.statement() + leaves)]
        return lines

    def closures(self):
        features = self.features
        self.features = [name for name in features if name != "closures"]
        lines = self.filled(CLOSURES, 1).splitlines()
        self.features = features
        return lines

    def ending(self, used):
        """Returns what lives on: often not all of it, so that some variables are dead."""
        rng = self.rng
        share = rng.choice([1, 1, 0.5])
        named = [*_STARTS, "a", "b", "A", "B", "mask", "near_vector", "caught"]
        kept = [n for n in named if n in used and (n == "caught" or rng.random() < share)]
        lines = ["seen = dict(" + ", ".join(f"{name}={name}" for name in kept) + ")"]
        for name in MAY_BE_UNBOUND:
            if name in used and rng.random() < (0.9 if name == "late" else 0.4):
                lines += ["try:", f"    seen['{name}'] = {name}", "except NameError:", "    pass"]
        return [*lines, "return seen"]

    def source(self):
        """The function `program`, which takes some of `PARAMETERS`."""
        rng = self.rng
        lines = self.loop(0)
        if rng.random() < 0.12:
            self.lines_left = 2
            lines += self.loop(0)
        if rng.random() < (0.6 if "hazards" in self.features else 0.1):
            handler = ["except Exception as error:", "    caught = error"]
            lines = ["caught = None", "try:", *indented(lines), *handler]
        if names_in(lines) & {"inner", "bump", "short"}:
            lines = self.closures() + lines
        used = names_in(lines)
        starts = [f"{n} = {self.filled(rng.choice(_STARTS[n]), 0)}" for n in _STARTS if n in used]
        lines = starts + lines + self.ending(used)
        if shared := sorted(used & {"count", "total"}):
            lines.insert(0, "global " + ", ".join(shared))
        used = names_in(lines)
        head = "def program(" + ", ".join(name for name in PARAMETERS if name in used) + "):"
        return "\n".join([head, *indented(lines)]) + "\n"


def arguments(rng, values, levels, body_type):
    """A value for each of `PARAMETERS`. `rng` picks types and layouts, and `values` the rest."""
    n = int(values.integers(4, rng.choice(SIZES[levels]) + 1))
    floats = rng.choice([["float64"]] * 4 + [["float32"], ["float32", "float64"]])
    integers = rng.choice([["int64"], ["int64"], [rng.choice(INTEGERS)], INTEGERS])
    has_extremes = rng.random() < 0.15

    def small(*shape):
        return values.uniform(-3, 3, shape).astype(rng.choice(floats))

    def real(*shape):
        array = small(*shape)
        if rng.random() < 0.3:
            array = np.round(array * 2) / 2
        if has_extremes:
            odd = [np.nan, np.inf, -np.inf, -0.0, np.finfo(array.dtype).max]
            array.flat[values.integers(array.size, size=2)] = values.choice(odd, 2)
        return array

    def whole(*shape):
        limits = np.iinfo(rng.choice(integers))
        array = values.integers(max(limits.min, -4), 10, shape).astype(limits.dtype)
        if has_extremes:
            array.flat[values.integers(array.size, size=2)] = [limits.min, limits.max]
        return array

    def waves():
        return small(n) + 1j * small(n)

    long, A, u = real(2 * n), real(n, n), whole(n)
    A = rng.choice([A, A, A, A.T, A[::-1]])
    a = rng.choice([long[:n].copy()] * 3 + [long[:n], long[1 : n + 1], long[::2]])
    views = [a, a[::-1], long[1 : n + 1], long[2 : n + 2], A[1], A[:, 0]]
    is_aliased = rng.random() < 0.3
    made = {
        "n": n,
        "real": rng.choice([float, np.dtype(rng.choice(floats)).type])(values.uniform(-2, 2)),
        "whole": rng.choice([int, np.dtype(rng.choice(integers)).type])(values.integers(9)),
        "a": a,
        "b": rng.choice(views) if is_aliased else real(n),
        "A": A,
        "B": rng.choice([A, A.T, A[:, ::-1]]) if is_aliased else real(n, n),
        "u": u,
        "w": rng.choice([u, u[::-1]]) if is_aliased else whole(n),
        "K": whole(n, n),
        "mask": values.random(n) < 0.5,
        "order": values.integers(n, size=n).astype(rng.choice(["int64"] * 3 + ["int32", "uint8"])),
        "zs": waves(),
        "data": small(n),
        "grid": small(n, n),
        "waves": waves(),
        "near_vector": small(n),
        "near_matrix": small(n, n),
        "items": [0.5, -1.0],
        "body": body_type(a if is_aliased else real(n)),
        "options": {"rate": 0.125},
        "rng": np.random.default_rng(values.integers(1000)),
    }
    if rng.random() < 0.2:
        made[rng.choice(["a", "b", "B", "w", "data", "grid", "order"])].flags.writeable = False
    return made
