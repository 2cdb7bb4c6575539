"""The decisions of one recorded call that the native hooks leave to Python."""

from __future__ import annotations

import functools
import math
import sys
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partita import errors
from partita._calls import float_errors
from partita._calls.engine_errors import is_of_data
from partita._calls.options import Settings
from partita._calls.switches import switches
from partita._calls.verifying import verify_flush
from partita._clusters.cluster import Cluster
from partita._files import functions
from partita._loops.team import Team, nanoseconds_per_byte
from partita._native import Segment, SlightSteps, Trust, filled, hooks, spread_arrays, spread_view
from partita._packing.calls import Declined, Place, Shape, reader_of
from partita._packing.cores import Cores
from partita._random import pcg64, samplers, streams
from partita._recording import attributes, economy, files, inference, masks, sparse, trust, twins
from partita._recording.explanation import Explanation
from partita._recording.lowering import Lowered, Plan, WholePlan
from partita._recording.placement import Args, Kwargs, Strict
from partita._recording.sites import Site, named, relay_at
from partita._recording.tracing import Operand
from partita._tracing.origins import UserCode

#: Arguments, keywords, and what to call once the function has returned.
Fetched = tuple[Args, Kwargs | None, Callable[[], None] | None]

#: How many kinds of flush one function remembers, with their plans if they have any.
_REMEMBERED = 512
#: A flush that needs more repeats than this to repay its plan is not worth recording.
_MOST_REPEATS = 200
#: A draw waits only if it is this many times as large as other operations must be.
_LARGE_DRAW = 32


def _seterr(*args: Any, **kwargs: Any) -> Any:
    """Arrays that are kept to be computed again must report their errors as they would have."""
    frame = sys._getframe(1)
    hooks.flushed(None, (frame.f_code.co_filename, frame.f_lineno, 0, False))
    return np.seterr(*args, **kwargs)


_OURS: dict[Any, tuple[Trust, Any, bool]] = {
    id(functions.load): (Trust.FREE, files.load, False),
    id(functions.save): (Trust.FREE, files.save, False),
    id(np.seterr): (Trust.FREE, _seterr, False),
    id(files.read): (Trust.CREATES, files.read, True),
    id(files.read_now): (Trust.CREATES, files.read_now, True),
    id(files.write): (Trust.OPERATION, files.write, True),
    id(pcg64.random): (Trust.CREATES, pcg64.random, True),
    id(pcg64.uniform): (Trust.CREATES, pcg64.uniform, True),
    id(pcg64.random_into): (Trust.OPERATION, pcg64.random_into, True),
}
#: Ranks compare their arrays, elements that were never set among them.
_ZEROED = {id(np.empty): np.zeros, id(np.empty_like): np.zeros_like}


@dataclass(slots=True)
class Known:
    """What has been learnt of the segments with one key."""

    repeats: int = 0
    #: By where the arrays are.
    plans: dict[Hashable, Plan] = field(default_factory=dict)
    is_unsupported: bool = False
    #: How many runs in a row have stopped at their data, and the repeat of the next try.
    failures: int = 0
    next_try: int = 0


class Flushes:
    """The flushes that one function has made on one cluster."""

    def __init__(self) -> None:
        self._known: OrderedDict[int, Known] = OrderedDict()
        self._changing = threading.Lock()
        self.mask_counts: dict[Site, int] = {}
        #: How long the latest result of each call that packs was.
        self.packed_lengths: dict[Site, int] = {}
        self.slight_steps = SlightSteps()
        #: Where `x[mask]` is better left to NumPy.
        self.poor_selections: set[Site] = set()
        #: By the identity of a function of SciPy's, whose trace can take longer than its call.
        self.debts: defaultdict[int, economy.TracingDebt] = defaultdict(economy.TracingDebt)

    def count(self, key: int) -> Known:
        with self._changing:
            known = self._known[key] = self._known.pop(key, Known())
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        known.repeats += 1
        return known


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def run_in_numpy(segment: Segment, under_mask: Callable[..., Any] | None = None) -> None:
    step = segment.step
    for _, site in segment.remaining():
        relay_at(site[0], site[1])(step, under_mask)


class Driver:
    """The native recording calls its public members."""

    operand = Operand
    take_at, put_at = staticmethod(masks.take_at), staticmethod(masks.put_at)
    count_locals = staticmethod(twins.count_locals)
    access = staticmethod(attributes.access_to)

    def __init__(
        self,
        user: UserCode,
        settings: Settings,
        cluster: Cluster,
        flushes: Flushes,
        limits: economy.Limits,
        explanation: Explanation,
        strict: Strict,
    ) -> None:
        self.user, self._flushes, self._limits = user, flushes, limits
        self.settings, self.cluster, self.explanation = settings, cluster, explanation
        #: Whether what is pending must not be left to NumPy, which would pass the memory budget.
        self.has_given_up = False
        self.has_fetched = self.is_in_op = self._has_own_loops = False
        self._strict = strict
        #: How many "plans" and "batches" each loop has had that runs inside one.
        self.planned_loops: defaultdict[Site, Counter[str]] = defaultdict(Counter)
        #: Why the ranks can no longer work together in this call.
        self.parting: BaseException | None = None
        self.note_call, self.note_plain = explanation.note_call, explanation.note_plain

    @functools.cached_property
    def cores(self) -> int:
        """Those of this rank."""
        return self.cluster._native.cores[self.cluster._native.rank]

    def trust(self, function: Any) -> tuple[Trust, Any, bool]:
        if self.cluster._native.is_collective:
            function = _ZEROED.get(id(function), function)
        if (of_sparse := sparse.trust_in(function, self)) is not None:
            return of_sparse
        key = id(function)
        found = _OURS.get(key) or trust.of_scipy.get(key) or trust.trust_in(function, self.user)
        if key not in trust.of_scipy or found[0] == Trust.FOREIGN:
            return found
        debt = self._flushes.debts.get(key)
        is_in_debt = debt is not None and not debt.note_call() and not spread_arrays()
        return (
            (Trust.FOREIGN, function, False) if is_in_debt or trust.has_backend(function) else found
        )

    def sparse_product(self, function: Any, left: Any, right: Any, site: Site) -> Any:
        return sparse.product(function, left, right, self, site)

    @property
    def large(self) -> int:
        return self._limits.large

    def prepare_sparse(self, matrix: Any) -> None:
        """Only one that may be spread needs anything."""

    def twin(self, function: Any) -> Callable[..., Any] | None:
        if (twin := trust.twin_in(function, self.user)) is None:
            self.explanation.note_unrewritten(function)
        return twin

    def getter(self, owner: object, name: str) -> Callable[..., Any] | None:
        return sparse.getter_of(owner, name) or trust.getter_of(owner, name, self.user)

    def infer(self, function: Any, args: Any, kwargs: Any) -> inference.Outcome | None:
        found = inference.infer(function, args, kwargs, self.user)
        # Otherwise arrays may be too large for SciPy, and ranks must decide alike.
        is_optional = self.cluster.ranks == 1 and self._limits.planned_work == math.inf
        if found is not None and is_optional and id(function) in trust.of_scipy:
            self._flushes.debts[id(function)].note_trace(found.nodes, found.work)
        return found

    def draw(self, function: Any, args: Args, kwargs: Kwargs | None, site: Site) -> Any:
        """What a generator's method gives, as an array that waits. `None` leaves it to NumPy."""
        limits, draw = self._limits, samplers.Draw.of(function, args, kwargs or {}, site)
        if draw is None or draw.elements < limits.large * _LARGE_DRAW or not self.may_defer():
            return None
        if (value := pcg64.deferred(draw, site)) is not None:
            return value
        is_bounded = 0 < limits.planned_work < math.inf
        stream = streams.drawn_in_pieces(draw, limits.vast_bytes) if is_bounded else None
        return (
            None
            if stream is None
            else hooks.callee(files.read, site)(draw.shape, files.OpenDataset(stream))
        )

    def run_op(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs an op once, on one of its ranks, and gives all ranks its results."""
        options = {**self.settings.of_parts, "cluster": self.cluster}
        self.is_in_op = True
        try:
            return self._strict(_call, options)(op, args, kwargs)  # type: ignore[arg-type]
        finally:
            self.is_in_op = False

    def fetch_arguments(
        self, function: Any, args: Args, kwargs: Kwargs | None, only_reads: bool
    ) -> Fetched:
        """The arguments for a foreign function. A spread one is fetched when that touches it."""
        return args, kwargs, None

    @staticmethod
    def fetch_all() -> bool:
        """Makes the spread arrays that fit on this rank real, and says whether all did."""
        for array in spread_arrays():
            if (found := spread_view(array)) is not None and found[0].fits:
                filled(array)
        return not spread_arrays()

    def may_fill(self, pending: list[Any]) -> bool:
        """Whether a compiled loop may have these arrays, which it needs whole and on this rank."""
        is_bounded = self._limits.planned_work < math.inf
        most = self._limits.recipe_bytes
        return not any((is_bounded or spread_view(it)) and it.nbytes > most for it in pending)

    def may_plan_loops(self) -> bool:
        """Whether a whole loop may be one plan. That works on copies, which no thread could see."""
        is_bounded = self._limits.planned_work < math.inf
        if threading.active_count() > 1:
            return False
        return not (is_bounded or self.parting or float_errors.may_raise() or spread_arrays())

    def team(self) -> Team | None:
        """The ranks that may share a compiled loop. With mpi4py, they may wait for each other."""
        native = self.cluster._native
        is_apart = (
            self._has_own_loops or self.parting or self.is_in_op or "mpi4py.MPI" in sys.modules
        )
        if is_apart or not native.is_collective or self.cluster.ranks == 1:
            return None
        return Team(native, True, nanoseconds_per_byte(native), 0, self._offer, lambda: None)

    def _offer(self, work: int) -> bool:
        """Ranks that have once come with different loops or data go on to run their own."""
        try:
            self._has_own_loops = self._has_own_loops or not self.cluster._native.offer(work)
        except BaseException as error:
            self.parting, self._has_own_loops = error, True
            raise
        return not self._has_own_loops

    def pack(
        self, function: Any, args: Args, kwargs: Kwargs | None, site: Site
    ) -> tuple[Any, list[int]] | None:
        """The value of a call whose data decides a length, and those sizes that will not recur."""
        if (reader := reader_of(function)) is None or switches.verifying:
            return None
        started = time.perf_counter()
        try:
            value = reader(self._place(args, kwargs or {}, site), args, kwargs or {})
        except Declined:
            return None
        self.explanation.note_packed(function, site, time.perf_counter() - started)
        first = value[0] if isinstance(value, tuple) else value
        if type(first) is not np.ndarray or self.settings.memory is not None:
            return value, []
        lengths, length = self._flushes.packed_lengths, len(first)
        is_steady, lengths[site] = lengths.get(site, length) == length, length
        if is_steady or any(type(it) is np.ndarray and it.size == first.size for it in args):
            return value, []
        return value, [length, first.size]

    def _place(self, args: Args, kwargs: Kwargs, site: Site) -> Place:
        return self._own_cores

    @functools.cached_property
    def _own_cores(self) -> Cores:
        return Cores(self.cores)

    def _under_mask(self, function: Any, args: Args) -> Any:
        """A subscript with a mask, among steps that have no plan."""
        is_large = args[0].size >= self._limits.packed
        with suppress(Declined):
            if is_large and (reader := reader_of(function)) is not None:
                return reader(self._own_cores, args, {})
        return NotImplemented

    def may_select(self, site: Site) -> bool:
        return site not in self._flushes.poor_selections

    def positions(self, shape: list[int], key: Any, site: Site) -> tuple[Any, ...] | None:
        """Only a count that stays the same gives a graph that recurs."""
        if (found := masks.split(shape, key)) is None:
            return None
        counts, count = self._flushes.mask_counts, int(np.count_nonzero(found[0]))
        is_steady, counts[site] = counts.get(site) == count, count
        return (*masks.positions(found[0]), *found[1]) if is_steady else None

    def may_defer(self) -> bool:
        # A debugger that has been started since must see each write at its line.
        is_debugged = sys.gettrace() is not None and not self.settings.memory
        return not is_debugged and not float_errors.may_raise()

    def meet(self, place: str) -> None:
        """Makes sure that all ranks are here, before they wait for each other."""
        if self.parting is not None:
            raise self.parting
        try:
            self.cluster._native.meet(place)
        except BaseException as error:
            self.parting = error
            raise

    def flush(
        self, segment: Segment, cause: str, subject: Any, site: Site | None, horizon: float
    ) -> tuple[bool, bool]:
        """Runs a segment. Says whether it has or will get a plan, and whether it never can.

        The loops around it have yet to run `horizon` times as long as they have.
        """
        started, why, gains = time.perf_counter(), "failed", False
        self.has_given_up = False
        try:
            why, gains = self._run_planned(segment, cause, site, horizon)
            if why:
                run_in_numpy(segment, None if switches.verifying else self._under_mask)
                if self._limits.planned_work:
                    self._flushes.poor_selections.update(
                        at for at, is_poor in segment.selections() if is_poor
                    )
        except BaseException:
            files.cancel_save()
            raise
        finally:
            seconds = time.perf_counter() - started
            self.explanation.note_flush(site, cause, subject, why, len(segment), seconds)
        return gains, why == "small" and self._limits.large > 1

    def _run_planned(
        self, segment: Segment, cause: str, site: Site | None, horizon: float
    ) -> tuple[str, bool]:
        """Why no plan ran, if none did, and whether segments like it gain from being recorded."""
        is_collective = self.cluster._native.is_collective
        if is_collective and (cause == "exception" or self.parting is not None):
            return "alone", False
        if is_collective and all(function in pcg64.STEPS for function, _ in segment.remaining()):
            # Each rank needs all of it, and may have a seed of its own.
            return "own", False
        nodes, work, saving = segment.effort
        further_saving, is_wanted = self._stakes(segment)
        saving += further_saving - economy.FLUSH - 200 * nodes
        repeats = economy.planning_cost(nodes, work) / max(saving, 1)
        if repeats > _MOST_REPEATS and not is_wanted:
            return "small", False
        known = self._flushes.count(segment.key)
        if known.is_unsupported:
            return "unsupported", False
        if known.repeats < known.next_try and not is_wanted and self._fits_here(segment):
            return "failed", False
        if not known.plans and (selections := segment.selections()):
            self._flushes.poor_selections.update(at for at, is_poor in selections if is_poor)
            if not self._plans_any_selection(segment):
                if any(is_poor for _, is_poor in selections):
                    return "unsupported", False
                # A run in NumPy tells how much the masks select.
                repeats = max(repeats, 2)
        expected = known.repeats + (known.repeats - 1) * horizon / 2
        if not known.plans and expected < repeats and not is_wanted:
            return "new", known.repeats > 1
        if is_collective:
            self.meet(f"the flush at {named(site)}")
        try:
            plan = self._plan(segment, known)
        except errors.TraceError:
            known.is_unsupported = True
            return "unsupported", False
        try:
            started = time.perf_counter()
            results, writes = plan.run(segment)
            self.explanation.note_run(site, plan.engine, time.perf_counter() - started)
        except Exception as error:
            if self._may_repeat_in_numpy(error, segment):
                # The plan has changed nothing. NumPy now raises at the very operation.
                known.failures += 1
                known.next_try = known.repeats + 4 ** min(known.failures - 1, 4)
                return "failed", False
            self.has_given_up = self.settings.memory is not None and isinstance(
                error, errors.InfeasibleError
            )
            raise
        known.failures, found = 0, plan.lowered.float_errors
        if flags := found.watched(plan.engine.float_flags()):
            if (
                self.settings.memory is None
                and self._fits_here(segment)
                and found.needs_numpy(flags)
            ):
                found.find(flags, lambda: run_in_numpy(segment))
                return "failed", True
            found.report(flags)
        for at, (mask, inner) in plan.lowered.selections.items():
            results[at] = self._compressed(results[at], results[mask], inner)
        if switches.verifying:
            run_in_numpy(segment)
            verify_flush(named(site), results, segment.results(), writes)
        else:
            segment.deliver(results, writes, self.cores)
        return "", True

    def _may_repeat_in_numpy(self, error: Exception, segment: Segment) -> bool:
        """Ranks that disagree about a flush with a draw may just have seeds of their own."""
        if isinstance(error, errors.DisagreementError) and self.settings.memory is None:
            return any(function in pcg64.STEPS for function, _ in segment.remaining())
        return is_of_data(error) and self._fits_here(segment)

    def _plans_any_selection(self, segment: Segment) -> bool:
        """Whether a plan beats NumPy however little a mask selects, and whoever holds that.

        It then gives all of `x` and the mask, which are packed afterwards.
        """
        return False

    def _compressed(self, full: Any, mask: Any, inner: Shape) -> Any:
        return self._own_cores.compress(full, mask, inner)

    def _stakes(self, segment: Segment) -> tuple[float, bool]:
        """The nanoseconds that a plan saves beyond its work, and whether to plan at any cost."""
        return 0.0, segment.effort[1] >= self._limits.planned_work

    def _fits_here(self, segment: Segment) -> bool:
        """Whether NumPy could be given all of the segment's arrays."""
        return True

    def _plan(self, segment: Segment, known: Known) -> Plan:
        if None not in known.plans:
            with self._planning():
                native = self.cluster._native
                plan = WholePlan(Lowered(segment, self.user), self.settings.of_flushes, native)
                if not native.is_collective:
                    plan.engine.compiled()
            known.plans[None] = plan
        return known.plans[None]

    @contextmanager
    def _planning(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except errors.InfeasibleError:
            self.has_given_up = self.settings.memory is not None
            raise
        self.explanation.plans += 1
        self.explanation.planning_seconds += time.perf_counter() - started
