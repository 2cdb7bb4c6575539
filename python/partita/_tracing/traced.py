"""Tracing a function, and using the trace for later calls."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any

from partita import errors
from partita._control import rewriting
from partita._control.flow import Flow
from partita._control.lessons import Lessons, Policy, Restart
from partita._files.datasets.dataset import Target
from partita._native import Graph, StoredArray, layouts, record
from partita._tracing import float_errors
from partita._tracing.aliases import Aliases
from partita._tracing.capture import Capture
from partita._tracing.changes import repeatable
from partita._tracing.inputs import ArrayInput, NDArray
from partita._tracing.limit import Limit
from partita._tracing.origins import UserCode
from partita._tracing.refusals import current, inexact_refusal
from partita._tracing.result_layouts import ResultLayouts
from partita._tracing.results import Results, Standing
from partita._tracing.session import Session
from partita._tracing.signature import Static, plain_array, positional_names, static_keys
from partita._tracing.spec import Spec
from partita._tracing.tape import Phrase
from partita._tracing.watchdog import Watchdog

Args = Sequence[Any]
Kwargs = Mapping[str, Any]

#: Each loop or branch that a plan takes costs a few.
_MOST_ATTEMPTS = 2000


class Traced:
    """A graph, and how calls with the signature that it was traced for map onto it."""

    def __init__(
        self,
        session: Session,
        capture: Capture,
        result: Any,
        standing: Standing,
        keep_views: bool,
        as_files: bool,
        numpy_order: bool | Traced,
    ) -> None:
        tape, results = session.tape, Results(capture, standing, repeats=as_files)
        self._result = results.recipe(result)
        #: The outputs that the function computes and returns.
        self.computed_outputs = sorted({*range(len(results.outputs))} - {*results.echoes})
        self._changes = [(c.apply, c.target, results.recipe(c.value)) for c in repeatable(capture)]
        written = session.inputs.written(as_files)
        first = len(results.outputs)
        self._writes = [(first + i, source, box) for i, (source, box, _) in enumerate(written)]
        self._sources = session.inputs.sources
        self._guards = tape.guards

        self.has_ops = bool(session.host_functions)
        #: Whether it changes arrays or objects of the caller's.
        self.has_effects = bool(written or self._changes)
        if session.has_sharing_ops and capture.reads_data:
            raise inexact_refusal("an op, which may use what the function reads,")

        echoes = {*results.echoes}
        fresh = {i: x for i, x in enumerate(results.outputs) if keep_views and i not in echoes}
        like = numpy_order._result_layouts if isinstance(numpy_order, Traced) else None
        # Ranks must reach one graph, whatever the layouts of their arguments.
        ordered = fresh if numpy_order and standing == "alone" else {}
        self._result_layouts: ResultLayouts = ResultLayouts(ordered, like)
        # Another rank's values overrule a follower's own.
        originals = [] if standing == "follower" else capture.arrays
        aliases = Aliases(fresh, originals, first_pick=first + len(written))
        self._aliases = aliases.steps

        saves = session.files.saves
        parts = [*(part for _, _, part in written), *aliases.picks]
        outputs = [*self._result_layouts.outputs(results.outputs), *parts, *(x for _, x in saves)]
        self.graph: Graph = record.finish(outputs)
        #: The inputs that lie in files, and how many of the last outputs do.
        self.loaded_inputs, self.saved = session.inputs.loaded(), len(saves)
        self.needs, self.has_datasets = session.files.needs, session.files.has_datasets
        self._save_slots = [slot for slot, _ in saves]
        self._for_saves = tape.replay(self._save_slots)
        self.input_names = [source.name for source in self._sources]
        #: The inputs that the function found in globals, closures and attributes.
        self.replicated_inputs = [i for i, source in enumerate(self._sources) if source.captured]
        #: The outputs that go back into arguments or captured arrays, or that place a view.
        self.written_outputs = [*range(first, first + len(parts))]
        self.resident_inputs = session.inputs.resident
        self.standing = standing
        #: How many outputs the result is built from.
        self.returned = first
        self.echoed_outputs = results.echoes
        self.host_functions: list[Callable[..., Any]] = session.host_functions
        #: NumPy's bits for the floating-point errors that the function somewhere ignores.
        self.ignored_float_errors = session.ignored_float_errors

        # The signature covers the arguments' layouts. Overlap matters only if something is written.
        arrays = [source for source in self._sources if isinstance(source, ArrayInput)]
        captured = [source for source in arrays if source.captured]
        self._arrays = arrays if captured and written else captured
        self._layouts = self._current_layouts(tape.values)
        self._for_guards = tape.replay(
            [*(g.slot for g in self._guards), *(a.slot for a in self._arrays)]
        )
        self._for_inputs = tape.replay(slot for source in self._sources for slot in source.slots)
        targets = [source.slot for _, source, _ in self._writes] + [c[1] for c in self._changes]
        self._for_results = tape.replay([*results.slots, *aliases.slots, *targets])

    def _current_layouts(self, values: list[Any]) -> object:
        found = (values[source.slot] for source in self._arrays)
        arrays = tuple(x if isinstance(x, Spec) else plain_array(x) for x in found)
        return layouts(arrays, Spec) if self._writes else [layouts((x,), Spec) for x in arrays]

    def stale_because(self, args: Args, kwargs: Kwargs) -> str | None:
        """What has changed that the trace relied on, for a call with its signature; or `None`."""
        try:
            values = self._for_guards(args, kwargs)
            for slot, test, expected, name in self._guards:
                if not test(values[slot], expected):
                    return name if isinstance(name, Phrase) else f"the value of `{name}`"
        except Exception as error:  # A new trace takes another path, or raises at the user's line.
            return f"an object that the function reads ({error!r})"
        if self._arrays and self._current_layouts(values) != self._layouts:
            names = (f"`{source.name}`" for source in self._arrays if source.captured)
            return f"the shape, dtype or layout of {' or '.join(names)}"
        return None

    def is_current(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether the graph is right for this call, which has the trace's signature."""
        return self.stale_because(args, kwargs) is None

    def save_paths(self, args: Args, kwargs: Kwargs) -> list[str | Target]:
        values = self._for_saves(args, kwargs)
        return [values[slot] for slot in self._save_slots]

    def inputs(self, args: Args, kwargs: Kwargs) -> list[NDArray | StoredArray | None]:
        """The graph's inputs: gapless, in C order, native and aligned. A spec gives `None`."""
        values = self._for_inputs(args, kwargs)
        return [source.fetch(values) for source in self._sources]

    def finish(self, outputs: list[NDArray | None], args: Args, kwargs: Kwargs) -> Any:
        """Makes the changes that the function makes to its arguments, and gives its result."""
        return self._finish(outputs, self._for_results(args, kwargs))

    def finisher(
        self, outputs: list[NDArray | None], args: Args, kwargs: Kwargs
    ) -> Callable[[], Any]:
        """`finish` for later, with what the function reads as it is now."""
        values = self._for_results(args, kwargs)
        return lambda: self._finish(outputs, values)

    def _finish(self, outputs: list[NDArray | None], values: list[Any]) -> Any:
        for index, source, box in self._writes:
            if outputs[index] is not None and type(target := values[source.slot]) is not Spec:
                source.view(target)[box] = outputs[index]
        self._result_layouts.restore(outputs)
        for alias in self._aliases:
            alias(outputs, values)
        built: dict[int, Any] = {}
        for apply, slot, recipe in self._changes:
            apply(values[slot], recipe(outputs, values, built))
        return self._result(outputs, values, built)

    def preview(
        self, outputs: list[Any], args: Args, kwargs: Kwargs
    ) -> tuple[Any, list[tuple[str, NDArray, NDArray]]]:
        """What `finish` would do, without doing it.

        Gives the result and, for each array that the function reads, its name, the contents that
        it would be left with, and a view of the caller's memory.
        """
        outputs = list(outputs)
        self._result_layouts.restore(outputs)
        result = self._result(outputs, self._for_results(args, kwargs), {})
        values, arrays = self._for_inputs(args, kwargs), []
        for source in self._sources:
            if isinstance(source, ArrayInput) and not isinstance(values[source.slot], Spec):
                arrays.append((source, source.view(values[source.slot])))
        # Overlapping arrays see each other's writes, so those are made for real and then undone.
        views = {source.slot: view for source, view in arrays}
        saved = [
            (views[source.slot], box, views[source.slot][box].copy())
            for _, source, box in self._writes
        ]
        for index, source, box in self._writes:
            views[source.slot][box] = outputs[index]
        after = [(source.name, view.copy(), view) for source, view in arrays]
        for view, box, contents in saved:
            view[box] = contents
        return result, after


def definition(function: Any) -> Any:
    """The Python function behind a decorator, a partial or a method."""
    function = inspect.unwrap(function)
    inner = getattr(function, "func", None) or getattr(function, "__func__", None)
    return function if inner is None else definition(inner)


def trace(
    function: Callable[..., Any],
    args: Args,
    kwargs: Kwargs,
    static: Static = (),
    *,
    keep_layouts: bool = True,
    keep_views: bool = False,
    as_files: bool = False,
    standing: Standing = "alone",
    limit: Limit | None = None,
    numpy_order: bool | Traced = False,
    policy: Policy | None = None,
) -> Traced:
    """Runs a clone of `function` on stand-ins for the arguments, and records what it does.

    Without `keep_layouts` every input is copied into C order, as a spec's would be. Without
    `keep_views` every result that is not an argument has memory of its own. With `as_files`
    an array has an output for each place that it has in the result, and an argument that is
    written to is given whole, not only the box that changes. With a `limit` the trace is an
    attempt by `jit`, and refuses whatever a plan would not do exactly as Python does.

    With `numpy_order` results lie in memory as NumPy's do, so outputs must come back as arrays, not
    as handles. If it is an earlier trace, the graph's outputs are transposed as that one's are.
    """
    lessons = Lessons(policy or Policy())
    attempt = functools.partial(
        _attempt,
        function,
        args,
        kwargs,
        static_keys(function, static),
        keep_layouts,
        keep_views,
        as_files,
        standing,
        limit,
        numpy_order,
        lessons,
    )
    # Joined arrays tie the graph to which objects were passed, so they are the second choice.
    # One that ends inside `with np.errstate` must not leave that in force, so each has a context.
    for _ in range(_MOST_ATTEMPTS):
        try:
            traced = copy_context().run(attempt, False) or copy_context().run(attempt, True)
        except Restart:
            continue
        except errors.TraceTooLongError as error:
            if lessons.why_unrolled is not None:
                error.add_note(f"A loop was unrolled because of {lessons.why_unrolled}")
            raise
        assert traced is not None
        return traced
    raise errors.TraceTooLongError(
        f"{UserCode(definition(function)).entry}: the function has too many loops and branches on "
        "array values for one plan; use np.where, or partita.jit"
    )


def _attempt(
    function: Callable[..., Any],
    args: Args,
    kwargs: Kwargs,
    static: Static,
    keep_layouts: bool,
    keep_views: bool,
    as_files: bool,
    standing: Standing,
    limit: Limit | None,
    numpy_order: bool | Traced,
    lessons: Lessons,
    joins_arrays: bool,
) -> Traced | None:
    """The trace, unless it could be wrong for want of `joins_arrays`."""
    session = Session(UserCode(definition(function)), args, kwargs, keep_layouts, limit)
    capture = session.capture = Capture(session, joins_arrays)
    session.lessons = lessons
    if lessons.rewrites:
        session.flow = Flow(session, lessons, rewriting.code_of, rewriting.plain_code)

    def stand_in(key: int | str, slot: int, name: str) -> Any:
        return capture.static(slot, name) if key in static else capture.argument(slot, name)

    def outcome() -> Iterator[tuple[Any, Exception | None]]:
        """A generator, since a limit that raises in a handler may leave `sys.exc_info` set."""
        try:
            names = positional_names(function, len(args))
            traced_args = [stand_in(i, i, name) for i, name in enumerate(names)]
            traced_kwargs = {k: stand_in(k, session.tape.item(len(args), k), k) for k in kwargs}
            with float_errors.while_tracing():
                result = Watchdog(session).watch(
                    lambda: inline(function, traced_args, traced_kwargs)
                )
            if session.flow is not None:
                result = session.flow.disclosed(traced_args, result)
        except Exception as error:
            yield None, error
        else:
            yield result, None

    flow = session.flow
    with session.recording(sys._getframe()), flow.learning() if flow else nullcontext():
        try:
            [(result, failure)] = outcome()
        finally:
            capture.real_classes.undo_changes()
        if session.stop is not None:
            raise session.stop
        if capture.may_have_misled():
            return None
        # NumPy replaces some errors of its operands with vaguer ones of its own.
        if (failure := session.refusal or failure) is not None:
            try:
                raise failure
            finally:
                del failure  # A cycle through this frame would keep the arguments alive.
        if flow is not None:
            flow.conclude(result)
        session.ensure_views_held()
        capture.guard_the_rest()
        return Traced(session, capture, result, standing, keep_views, as_files, numpy_order)


def inline(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Calls `function` as part of this thread's trace."""
    return current().capture.function(function)(*args, **kwargs)
