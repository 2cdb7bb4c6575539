"""Runs traces in the reference interpreter, to test the tracer apart from the compiler."""

import numpy as np
import partita
from partita import _native
from partita._tracing import signature, static_keys, trace
from partita._tracing.containers import entries, is_container


class Interpreted:
    """A cache of traces, as `jit` keeps one."""

    def __init__(self, function, static=(), **options):
        self.function, self.options = function, options
        self.static = static_keys(function, static)
        self.traces = []

    def __call__(self, *args, **kwargs):
        key = signature(args, kwargs, self.static)
        fitting = (t for k, t in self.traces if k == key and t.is_current(args, kwargs))
        traced = next(fitting, None)
        if traced is None:
            traced = trace(
                self.function, args, kwargs, self.static, keep_views=True, **self.options
            )
            self.traces.append((key, traced))
        return traced.finish(_outputs(traced, traced.inputs(args, kwargs)), args, kwargs)


def _outputs(traced, inputs):
    """The interpreter runs no loops or branches, so the engine does."""
    try:
        return traced.graph.interpret(inputs)
    except partita.errors.UnsupportedOperationError as error:
        if not str(error).startswith(("loop is", "branch is")):
            raise
    options = _native.Options("auto", None, None, "exact", "auto", "all")
    cluster, names = _native.Cluster.local(1), traced.input_names
    engine = _native.Function(
        traced.graph, options, cluster, names, [False] * len(names), [], [], [], ([], 0)
    )
    return engine.run(inputs, [], [])


class Whole:
    """Runs each call as one strict plan in the engine, however small it is."""

    def __init__(self, function, **options):
        self.plan = partita.jit(function, **options).plan

    def __call__(self, *args, **kwargs):
        return self.plan(*args, **kwargs)(*args, **kwargs)


def assert_same(found, expected):
    """The same structure, types and shapes, with values equal up to rounding."""
    assert type(found) is type(expected)
    if is_container(expected):
        assert [key for key, _ in entries(found)] == [key for key, _ in entries(expected)]
        for key, item in entries(expected):
            assert_same(found[key], item)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype.newbyteorder("="), found.shape) == (
        expected.dtype.newbyteorder("="),
        expected.shape,
    )
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
        return
    scale = float(np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=0))
    tolerance = 1e-4 if expected.dtype.char in "fF" else 1e-9
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def check(function, make_args=tuple, static=()):
    """Compares a traced call with NumPy's: its result or error, and the arguments afterwards."""
    ours, theirs = make_args(), make_args()
    with np.errstate(all="ignore"):
        try:
            expected = function(*theirs)
        except Exception as error:
            kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
            try:
                Interpreted(function, static)(*ours)
            except kind:
                return
            raise AssertionError(f"NumPy raises {error!r}") from None
        assert_same(Interpreted(function, static)(*ours), expected)
    assert_same(list(ours), list(theirs))
