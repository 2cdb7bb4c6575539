"""Random programs with loops and branches on array values, as whole plans and under NumPy.

`python control_programs.py FIRST COUNT` prints each one that disagrees. The values are
small integers, so every test goes the same way in both.
"""

import collections
import linecache
import random
import sys

import numpy as np
import partita
from partita.errors import TraceError
from trace_support import assert_same

HEAD = """\
class Box:
    def __init__(self, u):
        self.u, self.n = u, 0

def mix(x, y):
    x[1:] = (x[1:] + y[:-1]) % 7
    if x[2] > 3:
        return x
    return (y + 1) % 7

def settle(x):
    for _ in range(9):
        if x.sum() % 3 == 0:
            break
        x += 1
        x %= 7
    return x.sum()

def program(a, b):
    c, d, box = (a + b) % 7, {"u": b * 2 % 7}, Box(a[::-1].copy())
    k, t, s = 0, 0.5, a.sum()
"""
ARRAYS = ["a", "b", "c", "a", "b", "c", "d['u']", "box.u"]
RESULTS = ["a", "b", "c", "d['u']", "box.u", "box.n", "k", "t", "s"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.loops = 0
        # The variables that are not returned die early, and the plan must drop only those.
        results = self.random.sample(RESULTS, self.pick([1, 2, 4, len(RESULTS)]))
        self.finish = f"return {', '.join(results)}"

    def array(self):
        return self.pick(ARRAYS)

    def test(self, depth=0):
        x, y, n = self.array(), self.array(), self.random.randrange(6)
        plain = [f"{x}.sum() % 3 > 0", f"{x}[{n}] > {y}[0]", f"1 < {x}[{n}] < 6", f"{x}[{n}]"]
        plain += ["k % 2 == 0", "s % 2", f"t > {n}"]
        if depth or self.random.random() < 0.7:
            return self.pick(plain)
        first, second = self.test(1), self.test(1)
        return self.pick([f"{first} and {second}", f"({first} or {second})", f"not {first}"])

    def simple(self, index):
        x, y, z, n = self.array(), self.array(), self.array(), self.random.randrange(6)
        return self.pick(
            [
                f"{x} = ({y} * 2 + {z} + {n}) % 7",
                f"{x} = ({x} + k + 1) % 7",
                f"{x} = {y}",
                f"{x} = {y}.copy()",
                f"{x}, {y} = {y}, {x}",
                f"{x}[1:-1] = ({y}[2:] + {z}[:-2] + 1) % 7",
                f"{x}[{n}] = s % 7",
                f"{x}[{index} % 6] = {y}[k % 6]",
                f"{x}[{x} > 4] = {n}",
                f"np.remainder({y} + 3, 7, out={x})",
                f"{x} += 1; {x} %= 7",
                f"view = {x}[2:]; view[0] = {n}",
                f"{x} = {y} if {self.test()} else ({z} + 2) % 7",
                f"{x} = mix({y}, {z})",
                f"s = settle({x})",
                f"s = (s + {x}.sum()) % 11",
                "k += 1",
                "box.n += 2",
                "t += 0.25",
                f"k = k + 1 if {self.test()} else k",
                f"{x} = {y}[::-1]" if n == 0 else "pass",
            ]
        )

    def block(self, depth, index):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth, index)
        return ["    " + line for line in lines]

    def statement(self, depth, index):
        """`index` is the variable of the innermost loop, or "k" outside any."""
        chance = self.random.random() + 0.2 * depth
        if chance < (0.4 if depth < 2 else 0.43):
            return self.loop(depth, index)
        if chance < 0.6:
            lines = [f"if {self.test()}:", *self.block(depth + 1, index)]
            if self.random.random() < 0.2:
                lines += [f"elif {self.test()}:", *self.block(depth + 1, index)]
            if self.random.random() < 0.5:
                lines += ["else:", *self.block(depth + 1, index)]
            return lines
        if depth and self.random.random() < 0.25:
            jump = self.pick(
                [self.finish, *(() if index == "k" else ("break", "break", "continue"))]
            )
            before = [f"    {self.simple(index)}"] * self.random.randrange(2)
            return [f"if {self.test()}:", *before, f"    {jump}"]
        return [self.simple(index)]

    def loop(self, depth, outer):
        self.loops += 1
        index = f"i{self.loops}"
        counted = [f"{index} = 0", "", f"    {index} += 1"]
        head = self.pick(
            [
                [f"for {index} in range({self.pick([3, 7, 64, 67] if depth == 0 else [2, 6])}):"],
                [f"for {index} in range({self.array()}[0], 8, 2):"],
                [f"for {index} in (1, 4):"],
                [counted[0], f"while {index} < 5 and ({self.test()}):", counted[2]],
                [counted[0], f"while {index} < {self.array()}[1]:", counted[2]],
                [counted[0], "while True:", counted[2], f"    if {index} > a[3]:", "        break"],
            ]
        )
        lines = [*head, *self.block(depth + 1, index)]
        has_else = self.random.random() < 0.2
        return [*lines, "else:", *self.block(depth + 1, outer)] if has_else else lines


def source(seed):
    writer = Writer(seed)
    lines = [*writer.block(0, "k"), *writer.block(0, "k"), "    " + writer.finish]
    return HEAD + "\n".join(lines) + "\n"


def load(seed):
    text, file = source(seed), f"<control program {seed}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    variables = {"np": np, "__name__": "control_program"}
    exec(compile(text, file, "exec"), variables)
    return variables["program"]


def compare(seed):
    """Gives the refusal, or `None` if the plan agrees with NumPy. Raises if it does not."""
    program, numbers = load(seed), np.random.default_rng(seed)
    try:
        whole = partita.compile(program, *np.zeros((2, 6), int))
        for _ in range(6):
            theirs = [numbers.integers(0, 7, 6) for _ in range(2)]
            ours = [array.copy() for array in theirs]
            assert_same((whole(*ours), ours), (program(*theirs), theirs))
    except TraceError as error:
        return str(error)
    return None


def main(first, count):
    outcomes = collections.Counter()
    for seed in range(first, first + count):
        try:
            refusal = compare(seed)
            outcomes["agreed" if refusal is None else refusal.partition(": ")[2][:110]] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"seed {seed}: {error!r}\n{source(seed).removeprefix(HEAD)}", flush=True)
    for outcome, times in outcomes.most_common():
        print(times, outcome)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
