"""Compares random loop nests under `jit` with plain Python.

    export PYTHONPATH=tests/support
    python tests/programs/loop_nests.py FIRST COUNT
    python tests/programs/loop_nests.py --show SEED

Each program is called twice, with other arguments. All that can be seen afterwards must be the same
to the bit, but for the signs of NaNs and for the variables whose names start with `near`.
"""

import argparse
import contextlib
import faulthandler
import itertools
import linecache
import random
import sys
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import partita
from loop_support import eagerly, is_compiled
from nest_grammar import HELPERS
from nest_writer import Writer, arguments
from recording_support import compiled

# The lines that the two calls of a program run, together.
FEWEST_LINES, MOST_LINES = 50, 6000
DOUBLE_TOLERANCE, SINGLE_TOLERANCE = 1e-9, 2e-3
# Comparing pairs takes quadratic time, and a list may hold thousands of arrays.
MOST_ALIASES = 24
HUNG_SECONDS = 120

_helpers = compiled(HELPERS, "nest helpers")


class TooLong(BaseException):
    """Is no `Exception`, which the program might catch."""


@contextlib.contextmanager
def lines_counted():
    counts = Counter()

    def note(frame, event, _):
        if not frame.f_code.co_filename.startswith("<nest"):
            return None
        counts[event] += 1
        if counts["line"] > MOST_LINES:
            raise TooLong
        return note

    previous = sys.gettrace()
    sys.settrace(note)
    try:
        yield counts
    finally:
        sys.settrace(previous)


def place_of(error):
    """The innermost line of the program or its helpers that the error passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    return [place for place in places if place[0].startswith("<nest")][-1:]


def flattened(path, value):
    """The path and value of each part. A container counts as its type and its keys or length."""
    if isinstance(value, BaseException):
        yield f"{path} (error)", (type(value).__name__, str(value), place_of(value))
    elif isinstance(value, dict):
        yield path, (type(value), list(value))
        for key, item in value.items():
            yield from flattened(f"{path}.{key}", item)
    elif isinstance(value, list | tuple):
        yield path, (type(value), len(value))
        for index, item in enumerate(value):
            yield from flattened(f"{path}[{index}]", item)
    else:
        yield path, value


def snapshot(state):
    parts = dict(flattened("", state))
    arrays = {path: x for path, x in parts.items() if isinstance(x, np.ndarray)}
    parts.update({path: x.copy() for path, x in arrays.items()})
    parts["read-only"] = [path for path, x in arrays.items() if not x.flags.writeable]
    pairs = itertools.combinations(list(arrays.items())[:MOST_ALIASES], 2)
    parts["aliases"] = [
        (one, "is" if x is y else "overlaps", other)
        for (one, x), (other, y) in pairs
        if x is y or np.shares_memory(x, y)
    ]
    return parts


def is_same(found, expected, tolerance):
    if type(found) is not type(expected):
        return False
    if not isinstance(expected, float | complex | np.ndarray | np.generic):
        return found == expected
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if found.tobytes() == expected.tobytes():
        return True
    if expected.dtype.kind not in "fc":
        return False
    if tolerance:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        return np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    return all(
        np.all(((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y)))
        for x, y in [(found.real, expected.real), (found.imag, expected.imag)]
    )


@dataclass
class Program:
    seed: int
    source: str
    features: list[str]
    levels: int
    argument_seeds: list[int]

    @property
    def errors(self):
        """The arguments of `np.errstate`."""
        return {"all": "raise", "under": "ignore"} if self.seed % 5 == 0 else {}

    def arguments(self, call, variables):
        rng = random.Random(self.argument_seeds[call])
        values = np.random.default_rng([self.seed, call])
        made = arguments(rng, values, self.levels, variables["Body"])
        code = variables["program"].__code__
        return {name: made[name] for name in code.co_varnames[: code.co_argcount]}

    @contextlib.contextmanager
    def defined(self):
        # With the seed in the file's name, the traceback of a crash says which program it was.
        name = f"nest {self.seed}"
        variables = {"__name__": "random_nest"}
        exec(_helpers, variables)
        exec(compiled(self.source, name), variables)
        try:
            yield variables
        finally:
            linecache.cache.pop(f"<{name}>", None)

    def after_call(self, function, variables, given):
        """All that can be seen after one call."""
        bases = {n: x.base for n, x in given.items() if getattr(x, "base", None) is not None}
        try:
            with np.errstate(**self.errors):
                result = function(*given.values())
        except Exception as error:
            result = error
        if "body" in given:
            given["body"] = vars(given["body"])
        if "rng" in given:
            given["rng"] = given["rng"].bit_generator.state
        state = {"result": result, "argument": given, "base": bases}
        state["global"] = {name: variables[name] for name in ("count", "total", "table")}
        if "np.random" in self.source:
            _, key, position, has_spare, spare = np.random.get_state()
            state["random"] = {"state": (key, position, has_spare), "near_spare": spare}
        return snapshot(state)

    def observed(self, wrap):
        np.random.seed(self.seed % 2**32)
        with self.defined() as variables:
            function = wrap(variables["program"])
            return [
                self.after_call(function, variables, self.arguments(call, variables))
                for call in range(2)
            ]

    def shown(self):
        lines = [f"{number:3} {line}" for number, line in enumerate(self.source.splitlines(), 1)]
        with self.defined() as variables:
            for call in range(2):
                given = self.arguments(call, variables).items()
                lines.append(f"call {call}: " + ", ".join(f"{n}={outline(x)}" for n, x in given))
        return "\n".join([f"seed {self.seed}: {self.features} {self.errors or ''}", *lines])


def outline(value):
    if not isinstance(value, np.ndarray):
        return repr(value) if np.isscalar(value) else type(value).__name__
    notes = ["view"] * (value.base is not None) + ["read-only"] * (not value.flags.writeable)
    return " ".join([f"{value.dtype}{list(value.shape)}", *notes])


def errors_in(calls):
    return [value for call in calls for path, value in call.items() if path.endswith("(error)")]


def generated(seed):
    """The program of this seed, and what Python makes of it.

    Most random programs fail or end at once, so drafts are run until one lasts. One seed in four
    asks for a draft that raises.
    """
    rng = random.Random(seed)
    should_raise = seed % 4 == 3
    fewest = rng.choice([0, *[FEWEST_LINES // 2 if should_raise else FEWEST_LINES] * 9])
    while True:
        writer = Writer(rng, hazards=should_raise and rng.random() < 0.4)
        source, first = writer.source(), rng.getrandbits(32)
        seeds = [first, rng.choice([first, first + 1])]
        program = Program(seed, source, writer.features, writer.levels, seeds)
        with contextlib.suppress(TooLong):
            with lines_counted() as counts, warnings.catch_warnings(action="ignore"):
                # What a float becomes in an integer that cannot hold it is up to the CPU.
                warnings.filterwarnings("error", "invalid value encountered in cast")
                expected = program.observed(lambda function: function)
            errors = errors_in(expected)
            if any(name == "RuntimeWarning" for name, _, _ in errors):
                continue
            # These come before the first write, and would crowd out errors of later rounds.
            if any("read-only" in message for _, message, _ in errors) and rng.random() < 0.85:
                continue
            if bool(errors) == should_raise and counts["line"] >= fewest:
                return program, expected


def differences(program, found, expected):
    singles = ("float32", "complex64")
    dtypes = {str(x.dtype) for call in expected for x in call.values() if hasattr(x, "dtype")}
    is_single = any(name in dtypes or name in program.source for name in singles)
    tolerance = SINGLE_TOLERANCE if is_single else DOUBLE_TOLERANCE
    for call, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for path in {**theirs, **ours}:
            pair = ours.get(path, "missing"), theirs.get(path, "missing")
            if not is_same(*pair, tolerance if ".near" in path else 0):
                yield f"call {call}, {path}:\n  jit    {pair[0]!r}\n  Python {pair[1]!r}"


def check(seed, wrap=None):
    """Raises if the program with this seed behaves otherwise under `jit`.

    Gives its features, the errors that it raises, and whether all its loops were compiled.
    """
    with warnings.catch_warnings(action="ignore"):
        program, expected = generated(seed)
        wrapped = []
        with eagerly():
            found = program.observed(
                lambda it: wrapped.append((wrap or partita.jit)(it)) or wrapped[0]
            )
        with np.printoptions(floatmode="unique", threshold=150):
            wrong = list(itertools.islice(differences(program, found, expected), 6))
        if wrong:
            raise AssertionError("\n".join([program.shown(), *wrong]))
    explanation = "" if wrap else wrapped[0].explain()
    return program.features, {name for name, _, _ in errors_in(expected)}, is_compiled(explanation)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=300)
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program")
    options = parser.parse_args()
    if options.show is not None:
        print(generated(options.show)[0].shown())
        return 0
    sys.set_int_max_str_digits(0)
    faulthandler.enable()
    features, errors, failed, whole = Counter(), Counter(), [], 0
    for seed in range(options.first, options.first + options.count):
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        try:
            used, raised, is_whole = check(seed)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in Rust is no `Exception`.
            failed.append(seed)
            report = error if isinstance(error, AssertionError) else traceback.format_exc()
            print(f"FAILED {seed}\n{report}\n", flush=True)
        else:
            whole += is_whole
            features.update(used)
            errors.update(raised)
    print(f"Features: {dict(features.most_common())}\nRaised: {dict(errors.most_common())}")
    print(f"{whole} ran as machine code, with no loop left to Python.")
    print(f"{options.count - len(failed)} of {options.count} passed. Failed: {failed[:100]}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
