"""Seeded random programs that use the features together, with NumPy as the oracle.

A program is two calls on simulated ranks whose deliveries are delayed and reordered. The second
takes what the first returned or saved. A bundle can hold neither an op nor a handle, so one call
may use those and the other be a bundle.

    export PYTHONPATH=benchmarks:tests/scenarios:tests/support
    python tests/programs/together.py 0 10000    # the first seed, and how many
"""

import collections
import functools
import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import partita
from device_scenarios import FORCED
from partita._bundles.loading import LoadedPlan
from test_random_programs import VALUES, VIEWS, WRITES, after, are_small, statement
from trace_support import assert_same

#: A driver takes about a second to build a program's kernels, so few seeds get a device.
DEVICE_EVERY = 200
#: A smaller handle is kept whole on every rank.
SPREAD_BYTES = 64 << 10
LARGEST_SIZE = 40_000

FEATURES = {"load", "op", "device", "resident", "budget", "bundle"}

OPS = ["turn({x})", "turn({x}[{key}])", "scaled({x}, {y})[0]", "scaled({x}, {y})[1]"]
LOOPS = [
    "repeat({k} + 2, lambda s: np.flip(s, {axis}) + 1, {x})",
    "repeat(2, lambda s, x={x}: np.roll(s, {k}, {axis}) - x, {x})",
]


def as_result(x):
    """As ops and loops give it: in C order, which decides whether a reshape is a view."""
    return x.copy() if x.ndim else x[()]


def turn(x):
    return as_result(np.flip(x) - 1)


def scaled(x, y):
    return as_result(x * (1 + y.size % 2)), as_result(-y)


def repeat(rounds, body, state):
    state = state.copy()
    for _ in range(rounds):
        state = body(state)
    return as_result(state)


def load(path):
    array = np.load(path)
    return array.astype(array.dtype.newbyteorder("="))


ORACLE = {"np": np, "load": load, "save": np.save} | {
    function.__name__: function for function in (turn, scaled, repeat)
}


def our_module(rng, ranks, seen):
    def as_op(function, result):
        def counted(*args):
            seen.add("op")
            return function(*args)

        return partita.op(counted, result, ranks=rng.choice([None, rng.randrange(ranks)]))

    return {
        "np": np,
        "load": partita.load,
        "save": partita.save,
        "repeat": partita.repeat,
        "turn": as_op(turn, lambda x: x),
        "scaled": as_op(scaled, lambda x, y: (x, y)),
    }


@functools.cache
def shuffled_cluster(ranks, cores, seed, has_device):
    devices = [None] * (ranks - 1) + ["all"] if has_device else None
    return partita.Cluster.simulated(ranks, cores, seed, devices)


def random_arrays(rng, is_large):
    values = np.random.default_rng(rng.getrandbits(32))
    first = rng.choice(["f8", "f8", "f4"])
    for dtype in [first, *rng.choices([first, "f8", "i8", "i2"], k=2)]:
        if is_large:
            shape = [rng.randint(91, 130) for _ in range(2)]
        else:
            shape = rng.choices([4, 5, 7, 2, 1, 3, 6, 0], [4] * 7 + [1], k=rng.randint(1, 3))
        array = values.integers(-3, 4, shape).astype(dtype)
        if array.dtype.kind == "f" and array.size and rng.random() < 0.3:
            array.flat[values.integers(0, array.size, 3)] = [np.nan, np.inf, -np.inf]
        yield array


def random_body(rng, values, kinds):
    """Lines that NumPy accepts for these values, and the names of three results."""
    arrays, lines = {f"v{i}": value.copy() for i, value in enumerate(values)}, []
    for _ in range(rng.randint(3, 8)):
        line = statement(rng.choice, arrays, kinds)
        variables = after(line, arrays, dict(ORACLE), LARGEST_SIZE)
        if not are_small(variables or arrays):
            break
        if variables:
            arrays = variables
            lines.append(line)
    return lines, [list(arrays)[-1], *rng.choices(list(arrays), range(1, len(arrays) + 1), k=2)]


class Program:
    """What one seed gives. `seen` gathers the features that its calls are shown to have used."""

    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.folder, self.seen, self.story = folder, set(), []
        self.has_device, self.is_large = seed % DEVICE_EVERY == 0, rng.random() < 0.15
        shape = rng.randint(2, 4), rng.randint(1, 2)
        self.cluster = shuffled_cluster(*shape, rng.randrange(2), self.has_device)

    def check(self):
        rng = self.rng
        values = list(random_arrays(rng, self.is_large))
        held = [None] * len(values)
        for call in range(2):
            values, held = self.call(f"call{call}", values, held, is_bundle=rng.random() < 0.35)

    def argument(self, name, value, held, is_bundle):
        """How a value arrives: our argument, NumPy's, and the expression that reads it."""
        rng = self.rng
        if isinstance(held, Path):
            self.seen.add("saved file loaded")
            return held, held, "load({})"
        if not is_bundle and (held is not None or rng.random() < 0.2):
            handle = partita.put(value, cluster=self.cluster) if held is None else held
            self.seen.add("resident" if held is None else "resident result passed on")
            if value.nbytes >= SPREAD_BYTES:
                self.seen.add("spread resident")
            return handle, value.copy(), "{}.copy()"
        if rng.random() < 0.4:
            path, dtype = self.folder / f"{name}.npy", value.dtype.newbyteorder(rng.choice("<<>"))
            np.save(path, value.astype(dtype, order=rng.choice("CF")))
            self.seen.add("load")
            return path, path, "load({})"
        order = "C" if is_bundle else rng.choice("CF")
        return value.copy(order), value.copy(order), "{}"

    def options(self, is_bundle):
        rng = self.rng
        tiles = [None, 33, 50, 64] if self.is_large else [None, 2, 3, 3, 4, 5]
        options = {
            "scheduler": rng.choice(["round-robin"] * 5 + ["auto", "heft"]),
            "tile": rng.choice(tiles),
            "rewrites": rng.choice(["fast", "fast", "exact", "none"]),
            "outputs": rng.choice(["all", "root"] + ["resident"] * 2 * (not is_bundle)),
            "inputs": rng.choice(["auto", "root"]),
        }
        if self.has_device and rng.random() < 0.6:
            options |= {"scheduler": "heft", **FORCED}
        return options

    def plan(self, function, arguments, options, bundle):
        """Often with a budget: one that the usual plan breaks, or failing that, one it meets."""

        def make(memory):
            self.story.append(f"memory={memory}, bundle={bundle}")
            return partita.compile(
                function, *arguments, cluster=self.cluster, memory=memory, **options
            )

        def stored(plan):
            if bundle is None:
                return plan
            plan.save(bundle)
            return partita.load_plan(bundle, self.cluster)

        usual = stored(make(None))
        peak = max(usual.peak_memory)
        if peak < 2 or self.rng.random() > (0.9 if self.has_device else 0.3):
            return usual
        for budget in int(peak * self.rng.uniform(0.75, 1)), peak:
            try:
                plan = stored(make(budget))
            except partita.InfeasibleError as error:
                assert "memory budget" in str(error)
                self.seen.add("budget refused")
                continue
            assert max(plan.peak_memory) <= budget
            self.seen.update(["budget"] + ["budget that forces another plan"] * (budget < peak))
            return plan
        return usual

    def call(self, name, values, held, is_bundle):
        """Gives NumPy's results, and the handle or file in which each of ours stays, if any."""
        rng = self.rng
        arrivals = enumerate(zip(values, held, strict=True))
        ours, theirs, reads = zip(
            *(self.argument(f"{name}-{i}", *pair, is_bundle) for i, pair in arrivals), strict=True
        )
        kinds = [VIEWS, VALUES, VALUES, WRITES, WRITES]
        kinds += [OPS] * (not is_bundle) + [LOOPS] * (rng.random() < 0.25)
        lines, results = random_body(rng, values, kinds)
        saves = rng.random() < 0.4
        lines = [f"v{i} = {read.format(f'a{i}')}" for i, read in enumerate(reads)] + lines
        lines += [f"save(target, {results[0]})"] * saves + [f"return [{', '.join(results)}]"]
        source = "\n    ".join([f"def {name}(a0, a1, a2, target):", *lines])
        options = self.options(is_bundle)
        self.story += [source, f"{[(v.dtype.name, v.shape) for v in values]} {options}"]

        our_file, their_file = (self.folder / f"{name}-{who}.npy" for who in ("ours", "theirs"))
        with np.errstate(all="ignore"):
            expected = define(copying_first(source), name, ORACLE)(*theirs, their_file)
        function = define(source, name, our_module(rng, self.cluster.ranks, self.seen))
        bundle = self.folder / name if is_bundle else None
        plan = self.plan(function, [*ours, our_file], options, bundle)
        found = plan(*ours, our_file)

        assert_same([np.asarray(result) for result in found], expected)
        for mine, other in zip(ours, theirs, strict=True):
            if not isinstance(mine, Path):
                assert_same(np.asarray(mine), other)
        held = [result if isinstance(result, partita.Resident) else None for result in found]
        if saves:
            assert_same(np.load(our_file), load(their_file))
            held[0] = our_file
            self.seen.add("save")
        self.observe(plan, source)
        return [result.copy() for result in expected], held

    def observe(self, plan, source):
        run = plan.last_run
        assert all(map(int.__le__, run.peak_memory, plan.peak_memory))
        signs = {
            "messages": run.bytes_sent,
            "device": run.device_tasks,
            "loop": "repeat" in source,
            "bundle": isinstance(plan, LoadedPlan),
        }
        self.seen.update(feature for feature, sign in signs.items() if sign)


def copying_first(source):
    """In `a[::2] = a[:3]` NumPy misses the overlap, and reads what it has just written."""
    return re.sub(r"\] = v\d+\[.*\]$", r"\g<0>.copy()", source, flags=re.MULTILINE)


def define(source, name, module):
    module = {**module, "__name__": __name__}
    exec(compile(source, __file__, "exec"), module)
    return module[name]


def check(seed):
    """Runs one program, and gives the features that it used."""
    with tempfile.TemporaryDirectory() as folder:
        program = Program(seed, Path(folder))
        try:
            program.check()
        except Exception as error:
            error.add_note("\n".join([f"seed {seed} on {program.cluster}", *program.story]))
            raise
    return program.seen | ({"all six"} if program.seen >= FEATURES else set())


def main(first, count):
    counts = collections.Counter(passed=0, failed=0)
    for seed in range(first, first + count):
        try:
            counts.update([*check(seed), "passed"])
        except Exception:
            traceback.print_exc(limit=-3)
            counts["failed"] += 1
        if (seed + 1) % 100 == 0:
            print(f"up to seed {seed}: {counts['failed']} failed", flush=True)
    print(*(f"{number:6} {name}" for name, number in counts.items()), sep="\n")
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
