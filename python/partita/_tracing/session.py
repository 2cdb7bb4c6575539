"""The Python side of one trace: turning objects into traced arrays, and back."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from partita import errors
from partita._array.array import TracedArray
from partita._array.number import TracedNumber
from partita._array.selection import Selection
from partita._control.lessons import Lessons, Restart
from partita._files.traced import Files
from partita._native import Recorder, record
from partita._tracing import refusals
from partita._tracing.containers import leaves, map_leaves
from partita._tracing.evaluations import Evaluations
from partita._tracing.handlers import would_catch
from partita._tracing.inputs import SMALL_TABLE, Inputs
from partita._tracing.length import max_nodes
from partita._tracing.limit import BYTE_NANOSECONDS, ELEMENT_NANOSECONDS, Limit
from partita._tracing.name_uses import has_while
from partita._tracing.origins import UserCode
from partita._tracing.signature import plain_array, subclass_refusal
from partita._tracing.spec import is_supported
from partita._tracing.tape import Tape
from partita._tracing.trust import home

if TYPE_CHECKING:
    from partita._array.windows import Windows
    from partita._control.flow import Flow
    from partita._tracing.capture import Capture

_OVERRIDES = ("__array_ufunc__", "__array_priority__")
_BUFFERS = (bytearray, memoryview)
_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
    "and integer or boolean arrays are valid indices"
)


def _buffer_refusal() -> errors.TraceError:
    """A traced array would neither see a write to the buffer, nor pass one on to it."""
    return refusals.unsupported("an array over a bytearray or a memoryview", "np.zeros or bytes")


def is_traced(value: object) -> bool:
    return isinstance(value, TracedArray | TracedNumber | Selection)


def holds_traced(value: object) -> bool:
    return any(map(is_traced, leaves(value)))


class Session:
    """The state of a trace. The native tracer calls its `lift`, `note` and `user_file` methods."""

    capture: Capture
    #: Whether NumPy's warnings, and the answers that it leaves unspecified, must be kept too.
    must_equal_numpy = False
    #: What earlier attempts at this trace found out.
    lessons: Lessons | None = None
    #: Set if the user's functions are rewritten, so that their loops and branches can be planned.
    flow: Flow | None = None

    def __init__(
        self,
        user: UserCode,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        keep_layouts: bool,
        limit: Limit | None = None,
    ) -> None:
        self.limit = limit
        self.must_equal_numpy |= limit is not None
        self.ignored_float_errors = 0
        self.user = user
        self.tape = Tape(args, kwargs)
        self.inputs = Inputs(self.tape, keep_layouts, self.spend)
        self.files = Files(self)
        self.host_functions: list[Any] = []
        #: Grows wherever a loop or a branch begins or ends.
        self.stretch = 0
        self.has_messages = False
        self._has_control = False
        self.refusal: errors.TraceError | None = None
        self.max_nodes = max_nodes()
        #: What the limit raised, or a `Restart`.
        self.stop: BaseException | None = None
        #: The memory of the copies that stand for real, writable arrays.
        self.read_only_in_trace: set[int] = set()
        self._constants: dict[tuple[Any, ...], TracedArray] = {}
        self._viewed: list[tuple[Any, TracedArray, TracedArray]] = []
        #: What `sliding_window_view` has given, by identity.
        self.windows: dict[int, Windows] = {}
        #: Whether an op may read or write data that the function does too.
        self.has_sharing_ops = False
        self._evaluations = Evaluations(self)
        self._root: FrameType | None = None

    @contextmanager
    def recording(self, root: FrameType) -> Iterator[None]:
        """Makes this the thread's trace. Only frames that `root` calls belong to it."""
        outer, refusals.active.session, self._root = refusals.active.session, self, root
        try:
            make = TracedArray if self.flow is None else self.flow.sharing.new_array
            with Recorder(self, make, self.max_nodes):  # type: ignore[arg-type]
                yield
        finally:
            refusals.active.session, self._root = outer, None
            # The stand-ins form cycles, which must not keep the caller's arrays alive.
            self.tape.values[:] = [None] * len(self.tape.values)
            self.inputs.release()

    def _tell(self, method: Callable[..., None], *args: float) -> None:
        if (end := self.stop or self.refusal) is not None:
            raise end
        try:
            method(*args)
        except BaseException as error:
            self.stop = error
            raise

    def line(self) -> None:
        if self.limit is not None:
            self._tell(self.limit.line)

    def spend(self, nanoseconds: float) -> None:
        if self.limit is not None:
            self._tell(self.limit.spend, nanoseconds)

    def note_op(self, is_isolated: bool) -> None:
        """In an attempt by `jit`. A plan's effects come at its end, so an op would miss them."""
        has_changes = any(True for _ in self.capture.all_changes())
        if has_changes or self.files.saves or self.inputs.has_writes():
            raise refusals.inexact_refusal("an op after a change to an array, an object or a file")
        self.has_sharing_ops |= not is_isolated
        self.needs_plan()

    def needs_plan(self) -> None:
        if self.limit is not None:
            self._tell(self.limit.needs_plan)
            if self._has_control:
                self.note_control()
            self.note_codes(self.capture.codes)

    def restart(self) -> NoReturn:
        self.stop = self.stop or Restart()
        raise self.stop

    def note_control(self) -> None:
        """Starts again with rewritten functions, for a loop or a branch that a plan may take.

        `jit` records such functions, unless nothing but a whole plan will do.
        """
        self._has_control = True
        if self._may_rewrite():
            assert self.lessons is not None
            self.lessons.rewrites = True
            self.restart()

    def note_codes(self, codes: Iterable[CodeType]) -> None:
        """A `while` may turn out to be long, which only its hooks can tell."""
        if self._may_rewrite() and any(map(has_while, codes)):
            self.note_control()

    def _may_rewrite(self) -> bool:
        is_allowed = self.limit is None or self.limit.is_needed
        return is_allowed and self.lessons is not None and not self.lessons.rewrites

    def wrote(self, array: Any, is_whole: bool = True) -> None:
        """Must follow every write to a traced array. Unless `is_whole`, indices pick the part."""
        if self.flow is not None:
            self.flow.wrote(array, is_whole)

    def effects(self) -> int:
        """How many ops have been called, and files loaded or saved."""
        return len(self.host_functions) + self.files.uses()

    def user_file(self, code: CodeType) -> str | None:
        return code.co_filename if self.user.wrote(code) else None

    def frames(self) -> Iterator[FrameType]:
        """The frames of the user's code in this trace, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._root:
            if self.user.wrote(frame.f_code):
                yield frame
            frame = frame.f_back

    def location(self) -> str:
        frames = list(self.frames())
        # Code that is refused as it starts is named by the line that calls it.
        frame = next(filter(refusals.is_clone, frames), frames[0] if frames else None)
        return self.user.entry if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def note_fallible(self, operation: str, kind: str) -> None:
        """Refuses an operation that may raise when it runs, if the function would catch that."""
        if any(would_catch(frame, refusals.ERRORS.get(kind)) for frame in self.frames()):
            raise refusals.refusal(
                errors.ExceptionHandlerError,
                f"{operation} may fail when the program runs, and by then the handler around it "
                "cannot catch the error; put the `try` around the call of the jitted function",
            )

    def must_foresee_errors(self) -> bool:
        """Whether an error in arithmetic on floats must make the trace stale, not fail the call."""
        return self.limit is not None or any(would_catch(frame, None) for frame in self.frames())

    def lift(self, value: Any) -> Any:
        """A traced array or a Python number for anything that NumPy accepts as an operand."""
        if isinstance(value, TracedArray):
            return value
        if isinstance(value, TracedNumber):
            return value.as_input()
        if isinstance(value, Selection):
            return value.elements()
        if isinstance(value, list | tuple) and holds_traced(value):
            return self._stack([self.as_array(item) for item in value])
        if isinstance(value, _BUFFERS):
            raise _buffer_refusal()
        if isinstance(value, np.ndarray):
            value = plain_array(value)
        elif not isinstance(value, np.generic) and any(hasattr(type(value), n) for n in _OVERRIDES):
            raise subclass_refusal(value)
        array = np.asarray(value)
        if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray | list | tuple):
            raise TypeError(f"expected an array or a number, not {type(value).__name__}")
        if array.size > 1:
            self.spend(3 * BYTE_NANOSECONDS * array.nbytes)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = record.constant(array)
        if array.ndim == 0 and not isinstance(value, np.ndarray):
            return record.item(self._constants[key], False)
        fresh = record.copy(self._constants[key], "C")
        if not array.flags.c_contiguous:
            fresh = record.with_strides(fresh, array.strides)
        if not isinstance(value, np.ndarray):
            return fresh
        # A write would not reach the real array.
        if value.flags.writeable:
            self.read_only_in_trace.add(record.address(fresh)[0])
        return record.read_only(fresh)

    def as_array(self, value: Any) -> TracedArray:
        """As `numpy.asarray`."""
        if type(value) is TracedArray and value._form == "array":
            return value
        return record.as_array(self.lift(value))

    def _stack(self, items: list[TracedArray]) -> Any:
        if any(item.shape != items[0].shape for item in items):
            raise ValueError(
                "setting an array element with a sequence. "
                "The requested array has an inhomogeneous shape."
            )
        return record.copy(record.concatenate([item[None] for item in items], 0), "C")

    def lift_index(self, entry: Any) -> Any:
        """An integer or a traced array for one entry of a subscript."""
        if isinstance(entry, Selection):
            entry = entry.elements()
        if isinstance(entry, np.integer | int) and not isinstance(entry, bool):
            return operator.index(entry)
        if not isinstance(entry, TracedArray | np.ndarray | np.bool | bool | list | tuple | range):
            if isinstance(entry, TracedNumber) or not hasattr(entry, "__index__"):
                raise IndexError(_NOT_AN_INDEX)
            return operator.index(entry)
        array = self.lift(entry)
        if array.size == 0 and not isinstance(entry, TracedArray | np.ndarray):
            return array.astype(np.intp)
        if array.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        return array

    def run_now(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Calls a library's function on known values. Its results can take traced ones."""
        if self.limit is not None:
            self._charge_call(function, list(leaves((args, kwargs))))
        copies: dict[int, tuple[Any, Any, bytes]] = {}

        def copy(leaf: Any) -> Any:
            if not isinstance(leaf, TracedArray) or leaf._form != "array":
                return self._concrete_leaf(leaf)
            if id(leaf) not in copies:
                array = self._concrete_leaf(leaf)
                array.flags.writeable = leaf._writable
                copies[id(leaf)] = leaf, array, array.tobytes()
            return copies[id(leaf)][1]

        args, kwargs = map_leaves(copy, (args, kwargs))
        result = function(*args, **kwargs)
        for traced, array, before in copies.values():
            if array.tobytes() != before:
                traced[...] = array

        buffers = [np.asarray(x) for x in leaves((args, kwargs)) if isinstance(x, _BUFFERS)]

        def lift(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) and any(np.may_share_memory(leaf, x) for x in buffers):
                raise _buffer_refusal()
            if type(leaf) is not np.ndarray or not is_supported(leaf.dtype):
                return leaf
            for traced, array, _ in copies.values():
                if leaf is array:
                    return traced
                if np.may_share_memory(leaf, array):
                    self._viewed.append((function, traced, traced.copy()))
            operands = (x for x in leaves((args, kwargs)) if isinstance(x, np.ndarray))
            # A view stays read-only, since a write to it would not reach the original.
            is_view = any(np.may_share_memory(leaf, operand) for operand in operands)
            is_fixed = is_view or not leaf.flags.writeable
            return self.lift(leaf) if is_fixed else record.copy(self.lift(leaf), "K")

        return map_leaves(lift, result)

    def _charge_call(self, function: Callable[..., Any], operands: list[Any]) -> None:
        if type(function) is not np.ufunc and home(function).startswith("scipy"):
            raise refusals.inexact_refusal("a function of SciPy")
        sizes = [x.size for x in operands if isinstance(x, TracedArray | np.ndarray)]
        if not sizes and not isinstance(function, type | np.ufunc):
            # It makes an array from nothing, so its integers are likely to be lengths.
            sizes = [min(math.prod(abs(x) or 1 for x in operands if type(x) is int), 2**63)]
        self.spend(ELEMENT_NANOSECONDS * (sum(sizes) + len(operands)))

    def ensure_views_held(self) -> None:
        """Refuses a write to an array of which `run_now` gave a view that does not follow it."""
        for function, traced, then in self._viewed:
            if not record.is_same_computation(traced, then):
                name = getattr(function, "__name__", "a function")
                raise refusals.unsupported(f"a write to an array after {name} made a view of it")

    def is_known(self, value: Any) -> bool:
        """Whether `concrete` works: nothing in `value` depends on an array argument."""
        for leaf in leaves(value):
            if isinstance(leaf, Selection) and not self.is_known(leaf.elements()):
                return False
            if isinstance(leaf, TracedArray):
                needed = record.unfixed_inputs(leaf)
                if needed is None or not all(map(self.inputs.can_fix, needed)):
                    return False
        return True

    def is_small_table(self, array: TracedArray) -> bool:
        """Whether it holds known integers that cost little to compare on each call."""
        if array.dtype.kind not in "iu" or array.size > SMALL_TABLE or not self.inputs.has_tables:
            return False
        needed = record.unfixed_inputs(array)
        return needed is not None and all(map(self.inputs.is_small_table, needed))

    def concrete(self, value: Any) -> Any:
        """`value` with NumPy's objects for traced ones. The trace then depends on their sources."""
        return map_leaves(self._concrete_leaf, value)

    def item(self, row: TracedArray) -> Any:
        """`concrete` for one item of a loop, all of which the first has computed."""
        return self._concrete_leaf(row, is_item=True)

    def _concrete_leaf(self, leaf: Any, is_item: bool = False) -> Any:
        if isinstance(leaf, TracedNumber):
            return leaf.specialise()
        if isinstance(leaf, Selection):
            leaf = leaf.elements()
        if not isinstance(leaf, TracedArray):
            return leaf
        for index in record.unfixed_inputs(leaf) or ():
            self.inputs.fix(index)
        if is_item:
            self.spend(ELEMENT_NANOSECONDS)
        elif hasattr(self, "capture"):
            self._evaluations.prepare(leaf)
        array = record.evaluate(leaf)
        array.flags.writeable = False
        return (
            array
            if leaf._form == "array"
            else array[()]
            if leaf._form == "scalar"
            else array.item()
        )
