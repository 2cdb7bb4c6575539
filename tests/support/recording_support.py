"""Forces the lazy path of `jit`, whatever the size of the arrays."""

import linecache
import math

import partita
from partita._recording.economy import Limits

MODES = {
    "planned": Limits(large=1, steps_of_rounds=6, patience=math.inf, planned_work=0),
    "deferred": Limits(large=1, steps_of_rounds=6, patience=math.inf),
    "recipes": Limits(large=1, recipe_bytes=1, patience=math.inf),
    "planned recipes": Limits(large=1, recipe_bytes=1, patience=math.inf, planned_work=0),
    "matrices only": Limits(large=20, steps_of_rounds=3, patience=math.inf),
    "impatient": Limits(large=1, steps_of_rounds=2, patience=30),
    "compiled loops": Limits(large=1, steps_of_rounds=2, compiled_below=math.inf),
}


def recorded(function, mode="planned", **options):
    """A jitted function that is never one whole plan, and records as `mode` says."""
    jitted = partita.jit(function, **options)
    jitted._recorder.limits = MODES[mode]
    jitted._key = lambda cluster, args, kwargs: None
    return jitted


def compiled(source, name):
    """Code whose source can be looked up, as that of a notebook's cell can."""
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    return compile(source, file, "exec")


def defined(source, name):
    """The globals of a module that has this source."""
    variables = {"__name__": name}
    exec(compiled(source, name), variables)
    return variables


def is_planned(jitted):
    """Whether the engine ran in the last call."""
    return "by a plan" in jitted.explain() or "ran as one plan" in jitted.explain()
