"""The random programs of `python_programs`, as a script's code, with every array spread.

Under MPI, `python spread_programs.py FIRST COUNT` compares that many with plain Python.
"""

import dataclasses
import linecache
import sys
import warnings
from collections import Counter

import python_programs
from partita._native import hooks, spread_arrays
from partita._recording.explanation import Explanation
from partita._scripts import driver
from partita._scripts.engine import Engine
from partita._tracing.origins import UserCode
from recording_support import MODES

SITE = __file__, 1, 0, False


def main(first, count):
    warnings.simplefilter("ignore")
    driver.SPREAD_BYTES, driver._SHARED_WORK, driver._TRIAL_RUNS = 40, 0, 30
    engine = Engine(UserCode(main), Explanation("", ""), None, None)
    seen = Counter()

    def in_script(function):
        def call(*args):
            try:
                with engine.recording():
                    return hooks.settle(hooks.callee(function, SITE)(*args), SITE)
            finally:
                seen["left spread"] += len(spread_arrays())
                for array in spread_arrays():
                    array.tolist()

        return call

    for seed in range(first, first + count):
        mode = ["planned", "planned recipes", "matrices only", "impatient"][seed % 4]
        engine.limits = dataclasses.replace(MODES[mode], planned_work=[0, 0, 30][seed % 3])
        source = python_programs.Writer(seed).source()
        expected = python_programs.observed(source, seed, lambda function: function)
        found = python_programs.observed(source, seed, in_script)
        linecache.cache.pop("<random_program>")
        for ours, theirs in zip(found, expected, strict=True):
            assert ours == theirs, (
                f"seed {seed}:\n{source[len(python_programs.HEAD) :]}\n{ours}\n{theirs}"
            )
    assert seen["left spread"] > count, seen


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))
