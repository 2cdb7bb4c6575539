"""Random programs with branches, loops, views, foreign calls, objects and exceptions.

`python tests/programs/python_programs.py FIRST COUNT` compares that many with plain Python. Every
number is a small whole one, so nothing rounds and both must take the same branches.
"""

import linecache
import random
import string
import sys
import types
import warnings
from collections import Counter

import numpy as np
import partita
from recording_support import MODES, compiled, defined, recorded

HELPERS = """
import contextlib
import copy
import pickle
import numpy as np

table = np.arange(6.0)
count = 0
WALL = np.array([1, 0, 1, 1, 0, 0], bool)


class Box:
    def __init__(self, v):
        self.v, self.__hidden = v, v + 1

    @property
    def doubled(self):
        return self.v * 2 - self.__hidden

    def advance(self, by):
        self.v = (self.v + by) % 7
        self.__hidden[1:] -= 1
        return self.v

    def __getitem__(self, i):
        return float(self.v[i])


def mixed(x, y=1):
    z = x * 2 - y
    x[0] = z[1] % 5
    return z % 7


def halves(x):
    for i in range(2):
        x[i] += 1
        yield (x * (i + 1)) % 7
"""
HEAD = """
def program(v0, v1, m0, obj, library):
    global table, count
    v2, v3, m1, m2 = v0 + 1, m0[2], m0.T, m0 * 2
    s0, s1, i, items, box = 1.0, 2, 0, [v0, v1 * 2], Box(v1)
    inner = lambda: (v3 + table) % 7
"""

VECTORS = [
    "({v} + {v})",
    "({v} - {s})",
    "(({v} * {v}) % 7)",
    "(-{v})",
    "abs({v})",
    "np.maximum({v}, {s})",
    "np.where({v} > {s}, {v}, {v})",
    "np.roll({v}, {k})",
    "{v}[::-1]",
    "{v}.copy()",
    "{m}[{k}]",
    "{m}[:, {k}]",
    "{m}[i]",
    "({m}.sum(axis=1) % 7)",
    "(({m} @ {v}) % 7)",
    "{m}.ravel()[3:9]",
    "{m}.reshape(-1)[::6]",
    "{m}.reshape(6, 2, 3)[:, 1, 2]",
    "{m}.diagonal()",
    "{v}[[5, 0, 0, 2, 1, 3]]",
    "{v}[({v} % {n}).astype(int)]",
    "np.concatenate([{v}[:2], {v}[2:]])",
    "np.zeros(6)",
    "np.full_like({v}, {s})",
    "np.asarray({v})",
    "np.sort({v})",
    "np.resize(np.unique({v}), 6)",
    "({v} + 1j * {v}).imag",
    "{v}.astype(np.int32).astype(float)",
    "({v} if {s} > 1 else {v})",
    "mixed({v}, {s})",
    "inner()",
    "box.doubled",
    "box.advance({v})",
    "library.noise()",
    "library.kept()",
    "library.scaled({v})",
    "copy.deepcopy({v})",
    "pickle.loads(pickle.dumps({v}))",
    "np.array([x + 1 for x in {v}])",
    "sum(x % 3 for x in items)",
    "[x * 2 for x in items][-1]",
]
MATRICES = [
    "({m} + {v})",
    "(({m} * {m}) % 7)",
    "({v}[:, None] - {v})",
    "(np.outer({v}, {v}) % 7)",
    "{m}.T",
    "{m}[::-1]",
    "np.asfortranarray({m})",
    "np.ones((6, 6))",
    "np.tril({m})",
    "np.add.outer({v}, {v})",
    "np.stack([{v}] * 6)",
]
SCALARS = [
    "{v}[{k}]",
    "{m}[{k}, i]",
    "({v}.sum() % 5)",
    "np.max({m} % 4)",
    "(({v} @ {v}) % 5)",
    "float({v}[1])",
    "len({v}[{v} > {s}])",
    "max({s}, {s})",
    "box[{k}]",
    "((v0[v1 > 1] * 2).sum() % 5)",
    "np.count_nonzero({m}[{v} > 1] - 1)",
    "library.total()",
    "obj.n",
    "{m}.shape[0]",
]
PLACES = ["v0", "v1", "v2", "v3", "v0", "v1", "v2", "obj.u", "table", "items[0]", "box.v"]
STATEMENTS = [
    *["{V} = {v}"] * 6,
    *["{M} = {m}"] * 3,
    "{S} = {s}",
    "{V} += {v} % 3",
    "{V} %= 7",
    "{V}[1:] = {v}[:-1]",
    "{V}[{k}] = {s}",
    "{V}[{k}] += {s}",
    "{V}[{v} > 2] = {s}",
    "{V}[[0, {n} - 1]] = {s}",
    "{M}[i] = {v}",
    "u = {m}[WALL, 1:][:, ::-1]; {M} += 1; {M}[WALL, :5] = u",
    "{V}[WALL] = {v}[:3]",
    "v0[v0 > 1] = (v0[v0 > 1] * {s} - v2[v0 > 1]) % 7",
    "t = {m} > {s}; {M}[t] += {m}[t] % 3",
    "t = {v} < 3; u = {m}[t]; t[{k}] = True; {M}[t] = u",
    "t = {v} > 1; u = {m}[t, :] + {v}; {V} += 1; library.see(u.shape, u)",
    "{M}[:, {k}] -= {v}",
    "{M}[1:3, 2:4] = {m}[:2, :2].T",
    "{M} -= {m} % 3",
    "{V}, {V} = {v}, {v}",
    "{V}, {V} = {m}[1:3]",
    "{V} = {V} = {v}",
    "np.add({v}, 1, out={V})",
    "np.add.at({V}, [1, 1, 4], {s})",
    "{V}.fill({s})",
    "{V}.sort()",
    "obj.n += 1",
    "count += 1",
    "items.append({v})",
    "obj.state['m'] = {m}",
    "library.see({v}, {s})",
    "library.see(f'{{{s} + 0.0:.1f}}', isinstance({v}, np.ndarray), type({m}).__name__)",
    "library.see(obj.u, table)",
    "library.change({v})",
    "library.keep({v})",
    "library.change_kept()",
    "library.change_object(obj)",
    "np.linalg.cholesky(np.diag({v} % 9))",
    "assert {v}.max() % 9 < 8, 'asserted'",
    "t = {v}.copy(); t.shape = 2, 3; library.see(t)",
]
BLOCKS = [
    "if {s} > {k}:",
    "if ({v} > {v}).any() and {s}:",
    "if 1 < {s} <= {s}:",
    "for i in range({k}):",
    "for i in np.arange(3):",
    "for i, (s0, s1) in enumerate(zip({v}[:3], {v})):",
    "for v2 in {m}[:3]:",
    "for v1 in halves({v}):",
    "while library.tick() and {v}.sum() % 4:",
    "try:",
    "with contextlib.suppress(IndexError, np.linalg.LinAlgError):",
]
ENDS = ["break", "continue", "raise KeyError({s} + 0.0 > 2)", "return {v}, {m}"]
RETURNED = ["v0", "v1", "v2", "v3", "m0", "m1", "m2", "s0", "items", "box.v"]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def filled(self, template, depth):
        return "".join(
            text + ("" if field is None else self.part(field, depth))
            for text, field, _, _ in string.Formatter().parse(template)
        )

    def part(self, kind, depth):
        choose = self.rng.choice
        names = {"v": PLACES, "m": ["m0", "m1", "m2"], "s": ["s0", "s1"]}
        if kind in "kn":
            return str(choose([0, 1, 2, 3, 5] if kind == "k" else [6, 6, 6, 5, 7]))
        if kind.isupper() or depth == 0 or self.rng.random() < 0.35:
            return choose(names[kind.lower()] + ["2", "3.0"] * (kind == "s"))
        return self.filled(choose({"v": VECTORS, "m": MATRICES, "s": SCALARS}[kind]), depth - 1)

    def block(self, level, in_loop=False):
        for _ in range(self.rng.randint(4, 10) if level == 1 else self.rng.randint(1, 4)):
            indent, luck = "    " * level, self.rng.random()
            if luck < 0.2 and level < 4:
                head = self.filled(self.rng.choice(BLOCKS), 1)
                yield indent + head
                yield from self.block(level + 1, in_loop or head.startswith(("for", "while")))
                clauses = ["except Exception:", "finally:"] if head == "try:" else ["else:", ""]
                if not head.startswith("with") and (clause := self.rng.choice(clauses)):
                    yield indent + clause
                    yield from self.block(level + 1, in_loop)
            elif luck < 0.24 and level > 1:
                yield f"{indent}if {self.part('s', 1)} > 2:"
                yield f"{indent}    {self.filled(self.rng.choice(ENDS[0 if in_loop else 2 :]), 1)}"
            else:
                yield indent + self.filled(self.rng.choice(STATEMENTS), 2)

    def source(self):
        returned = ", ".join(self.rng.sample(RETURNED, self.rng.randint(1, 4)))
        return HEAD + "\n".join(self.block(1)) + f"\n    return {returned},\n"


LIBRARY = """
class Library:
    def __init__(self):
        self.log, self.array, self.ticks = [], np.ones(6), 0
        self.rng = np.random.default_rng(0)

    def see(self, *values):
        for x in values:
            self.log.append((type(x), memoryview(x).tolist() if type(x) is np.ndarray else x))

    def change(self, x):
        assert type(x) is np.ndarray
        x[2:4] += 1

    def keep(self, x):
        self.array = x

    def kept(self):
        return self.array

    def change_kept(self):
        self.change(self.array)

    def change_object(self, obj):
        self.change(obj.u)

    def total(self):
        return sum(memoryview(self.array).tolist()) % 5

    def scaled(self, x):
        return np.asarray(x) * 2 % 7

    def noise(self):
        return self.rng.integers(5, size=6).astype(float)

    def tick(self):
        self.ticks += 1
        return self.ticks < 200 and self.ticks % 5
"""
_library = {"np": np}
# The file's name makes it an installed library's.
exec(compile(LIBRARY, "<frozen library>", "exec"), _library)
_helpers = compiled(HELPERS, "helpers")


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value]


def observed(source, seed, wrap):
    """All that can be seen of two calls in a row."""
    variables = defined(source, "random_program")
    exec(_helpers, variables)
    rng = np.random.default_rng(seed)
    m0, v0 = (rng.integers(5, size=shape).astype(float) for shape in [(6, 6), 6])
    v1 = [v0, v0[::-1], m0[:, 1], v0 + 1, np.frombuffer(memoryview(v0))][seed % 5]
    obj, library = types.SimpleNamespace(u=v0 * 2, n=0, state={}), _library["Library"]()
    function, seen = wrap(variables["program"]), []
    for _ in range(2):
        try:
            result = function(v0, v1, m0, obj, library)
        except Exception as error:
            if isinstance(error, partita.InternalError | RuntimeError | SystemError | NameError):
                raise
            result = [type(error).__name__, str(error)]
        held = [v0, v1, m0, obj.u, obj.n, *obj.state.values(), library.array]
        values = arrays_in([result, held, variables["table"], variables["count"]])
        arrays = [x for x in values if isinstance(x, np.ndarray)]
        seen.append([(type(x), x.tolist() if isinstance(x, np.ndarray) else x) for x in values])
        seen.append([(x.dtype, x.flags.writeable) for x in arrays])
        seen.append([[(x is y, np.shares_memory(x, y)) for x in arrays] for y in arrays])
    return [*seen, library.log]


def check(seed, mode=None):
    """Raises if the program with this seed behaves otherwise under `jit`. Gives its mode."""
    source = Writer(seed).source()
    # Planning takes most of the time, so fewer programs get it.
    modes = [*MODES, "default", *["deferred", "recipes", "matrices only", "impatient"] * 3]
    mode = mode or random.Random(-seed).choice(modes)
    wrap = partita.jit if mode == "default" else lambda function: recorded(function, mode)
    expected = observed(source, seed, lambda function: function)
    found = observed(source, seed, wrap)
    linecache.cache.pop("<random_program>")
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == theirs, f"seed {seed}, {mode}:\n{source[len(HEAD) :]}\n{ours}\n{theirs}"
    return mode


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:3])
    passed = Counter()
    for seed in range(first, first + count):
        try:
            passed[check(seed, *sys.argv[3:])] += 1
        except Exception as error:
            print(f"FAILED {seed}: {error!r}".replace("\\n", "\n"))
    print(f"{passed.total()} of {count} passed: {dict(passed)}")
    sys.exit(passed.total() != count)
