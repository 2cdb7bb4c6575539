"""Replaces what the function can reach with traced stand-ins, and guards what it relied on."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from partita import errors
from partita._array.array import TracedArray
from partita._array.number import TracedNumber
from partita._files.paths import TracedPath, is_path
from partita._sparse.matrices import is_sparse
from partita._tracing import changes, name_uses, proxies, trust
from partita._tracing.changes import Change, Copy
from partita._tracing.containers import builder, entries, is_container, map_leaves, refill
from partita._tracing.foreign import Foreign
from partita._tracing.library import Library
from partita._tracing.limit import charge_range
from partita._tracing.namespaces import MISSING, Namespace
from partita._tracing.origins import is_jitted
from partita._tracing.real_classes import RealClasses
from partita._tracing.refusals import impure_refusal, refusal
from partita._tracing.session import Session, is_traced
from partita._tracing.signature import RUNTIME_NUMBERS, subclass_refusal
from partita._tracing.sparse import Sparse
from partita._tracing.spec import Spec, is_supported
from partita._tracing.tape import PLAIN, has_type, same

_SIMPLE = PLAIN - {frozenset, slice, range}
_COPIED = (np.ndarray, list, dict, deque, set)
#: What it takes to make the stand-in for one item of a container, or to copy a plain one.
_STAND_IN_NANOSECONDS, _ITEM_NANOSECONDS = 5000, 100


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _keys(container: Any) -> tuple[Any, ...]:
    kind = type(container)
    if isinstance(container, dict):
        return kind, tuple(container), getattr(container, "default_factory", None)
    return kind, len(container), container.maxlen if kind is deque else None


def _same_members(found: Any, members: tuple[Any, ...]) -> bool:
    return type(found) is set and same(tuple(found), members)


def _is_equal(found: Any, expected: Any) -> bool:
    return type(found) is type(expected) and bool(found == expected)


def _is_same_object(found: Any, expected: Any) -> bool:
    """Each access binds a method anew, so only equality can tell that it is the same."""
    is_method = type(found) in (MethodType, BuiltinMethodType)
    return found is expected or (is_method and bool(found == expected))


def _same_items(container: Any, items: list[Any]) -> bool:
    found = container.values() if isinstance(container, dict) else container
    return all(map(operator.is_, found, items)) or all(map(same, found, items))


def _is_local(value: Any) -> bool:
    """Whether the value is a function whose globals already lead to stand-ins."""
    is_function = type(value) is FunctionType
    return is_function and isinstance(value.__builtins__, Namespace)


def _is_array(value: Any, expected: None) -> bool:
    return type(value) in (np.ndarray, np.memmap) or isinstance(value, Spec)


class Capture:
    """The stand-ins of one trace. Each is made when the function first reaches its original."""

    def __init__(self, session: Session, joins_arrays: bool) -> None:
        self.session = session
        #: Whether an array has one stand-in, by however many routes the function reaches it.
        self.joins_arrays = joins_arrays
        self._array_slots: list[int] = []
        self.tape = session.tape
        #: For each stand-in with an identity, by its id: the slot of the original.
        self.origins: dict[int, int] = {}
        #: The slot and the stand-in of each array and spec.
        self.arrays: list[tuple[int, TracedArray]] = []
        self.objects: list[proxies.State] = []
        self.library = Library(self)
        self.real_classes = RealClasses(self.tape)
        #: The attributes that the function has assigned on classes.
        self.class_writes: set[str] = set()
        #: Whether it has read anything but its arguments, functions, classes and modules.
        self.reads_data = False
        self._sets: list[tuple[set[Any], frozenset[Any], str]] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._copies: dict[int, Copy] = {}
        self._cells: dict[int, tuple[int, CellType, Any, str]] = {}
        self._namespaces: dict[int, Namespace] = {}
        #: The user's code that the function has reached.
        self.codes: set[CodeType] = set()

    def argument(self, slot: int, name: str) -> Any:
        """The stand-in for an argument. The signature already covers its structure."""
        value = self.tape.values[slot]
        if isinstance(value, np.ndarray | Spec):
            return self._array(slot, name, captured=False)
        if type(value) in RUNTIME_NUMBERS:
            return TracedNumber(self.tape, slot, name)
        if is_path(value):
            return TracedPath(self, slot, name)
        if self._is_in_signature(value):
            return value
        if self._can_copy(value):
            return self._container(slot, name, self.argument)
        if hasattr(type(value), "__array_priority__") and not is_sparse(value):
            raise subclass_refusal(value)
        return self.value(slot, name, floats_vary=True)

    def static(self, slot: int, name: str) -> Any:
        """The stand-in for an argument whose values are part of the signature."""
        value = self.tape.values[slot]
        if isinstance(value, np.ndarray):
            return self._remember(slot, self.session.lift(value))
        if self._is_in_signature(value):
            return value
        if self._can_copy(value):
            return self._container(slot, name, self.static)
        return self.value(slot, name)

    def _is_in_signature(self, value: Any) -> bool:
        if type(value) is range:
            charge_range(self.session.spend, value)
        is_keyed = type(value) in PLAIN or isinstance(value, np.generic)
        return is_keyed and self.real_classes.admits(value)

    def _can_copy(self, value: Any) -> bool:
        """Whether it is a container of which a copy leads to nothing real but its items."""
        if not is_container(value):
            return False
        if isinstance(value, tuple):
            kind = type(value)
            has_more = getattr(value, "__dict__", None) if kind.__dictoffset__ else None
            return kind is tuple or (self.real_classes.admits_class(kind) and not has_more)
        # A factory in Python is refused if it comes to run.
        factory = getattr(value, "default_factory", None)
        if type(factory) is not FunctionType and not trust.is_immutable(factory):
            return False
        return not isinstance(value, dict) or all(map(self.real_classes.admits, value))

    def value(self, slot: int, name: str, floats_vary: bool = False) -> Any:
        """The stand-in for something that the function read, with guards that it stays alike."""
        value = self.tape.values[slot]
        kind = type(value)
        if is_traced(value) or _is_local(value) or self._is_stand_in(value):
            return value
        holds_functions = kind is list and value and all(map(callable, value))
        if not (
            callable(value) or issubclass(kind, ModuleType) or kind is tuple or holds_functions
        ):
            self.reads_data = True
        if floats_vary and kind in RUNTIME_NUMBERS:
            self.tape.guard(slot, has_type, kind, name)
            return TracedNumber(self.tape, slot, name)
        if kind in _SIMPLE:
            return self.tape.pin(slot, name)
        is_handle = issubclass(kind, Spec) and value._as_input() is not None
        if is_handle or (kind in (np.ndarray, np.memmap) and is_supported(value.dtype)):
            self.tape.guard(slot, _is_array, None, name)
            return self._array(slot, name, captured=True)
        if kind is MethodType and self.is_users(value.__func__):
            parts = [self.tape.attribute(slot, part) for part in ("__func__", "__self__")]
            owner = name.rpartition(".")[0] or name
            return MethodType(self.value(parts[0], name), self.value(parts[1], owner, floats_vary))
        if kind is BuiltinMethodType and type(value.__self__) in _COPIED:
            owner = self.value(self.tape.attribute(slot, "__self__"), name, floats_vary)
            return getattr(owner, self.tape.pin(self.tape.attribute(slot, "__name__"), name))
        if self._can_copy(value):
            return self._captured_container(slot, name, floats_vary)
        if (stand_in := self._again(slot, name)) is not MISSING:
            return stand_in
        if is_jitted(value):
            return self.value(self.tape.attribute(slot, "__wrapped__"), name)
        if (stand_in := self.library.rebuilt(slot, name)) is not None:
            return self._remember(slot, stand_in, once=True)
        if kind is FunctionType and self.is_users(value):
            return self._clone(slot, name)
        if kind is functools.partial:
            self.tape.guard(slot, has_type, kind, name)
            func, args, keywords = (
                self.value(self.tape.attribute(slot, part), f"{name}.{part}", floats_vary)
                for part in ("func", "args", "keywords")
            )
            return functools.partial(func, *args, **keywords)
        return self._object(slot, name)

    def _object(self, slot: int, name: str) -> Any:
        value = self.tape.values[slot]
        if issubclass(type(value), ModuleType) and self.is_users(value):
            self.tape.pin(slot, name)
            return self._remember(slot, proxies.ModuleProxy(self.namespace(vars(value))), once=True)
        if (proxy := proxies.for_value(self, slot, name)) is not None:
            return self._remember(slot, proxy, once=True)
        if (stand_in := self.library.listed(value)) is not None:
            self.tape.guard(slot, _is_same_object, value, name)
            return stand_in
        if self.real_classes.admits(value):
            if type(value) is range:
                charge_range(self.session.spend, value)
            self.origins.setdefault(id(value), self.tape.constant(value))
            self.tape.guard(slot, _is_equal if is_path(value) else same, value, name)
            return value
        if type(value) is set and self.real_classes.admits(members := tuple(value)):
            self.session.spend(_ITEM_NANOSECONDS * len(members))
            # A copy may list its members in another order.
            if same(tuple(copy := value.copy()), members):
                self.tape.guard(slot, _same_members, members, name)
                self._sets.append((copy, frozenset(members), name))
                return self._remember(slot, copy, once=True)
        kind = Sparse if is_sparse(value) else Foreign
        return self._remember(slot, kind(self, slot, name).proxy, once=True)

    def _is_stand_in(self, value: Any) -> bool:
        """Stand-ins come back here when the function passes them to `jit` or `op`."""
        if id(value) in self.origins:
            return self.tape.values[self.origins[id(value)]] is not value
        return proxies.state_of(value) is not None

    def class_of(self, value: Any) -> type:
        """The class of what a value stands for."""
        if is_traced(value):
            return value.stands_for  # type: ignore[no-any-return]
        state = proxies.state_of(value)
        return value.__class__ if state is None else type(state.real)

    def holds_copy(self, value: Any) -> bool:
        """Whether it holds the copy of a container, of which an op would get a copy again."""
        if not is_container(value):
            return False
        return id(value) in self.origins or any(self.holds_copy(x) for _, x in entries(value))

    def _array(self, slot: int, name: str, captured: bool) -> Any:
        is_real = isinstance(self.tape.values[slot], np.ndarray)
        if type(self.tape.values[slot]) is np.memmap or not is_real:
            self.session.needs_plan()
        if is_real:
            self._array_slots.append(slot)
        once = is_real and self.joins_arrays
        if once and (stand_in := self._again(slot, name)) is not MISSING:
            return stand_in
        return self._remember(slot, self.session.inputs.array(slot, name, captured), once)

    def compares_identity(self) -> bool:
        return any(map(name_uses.compares_identity, self.codes))

    def may_have_misled(self) -> bool:
        """Whether `a is b` may have been false for two stand-ins of one array."""
        arrays = [self.tape.values[slot] for slot in self._array_slots]
        has_twins = _count_distinct(*arrays) < len(arrays)
        return has_twins and not self.joins_arrays and self.compares_identity()

    def guard_the_rest(self) -> None:
        """Adds the guards that depend on all the code that ran."""
        for copy, members, name in self._sets:
            if copy != members:
                raise impure_refusal(f"a change to the set `{name}`")
        slots = [*self._array_slots, *(slot for slot, _ in self._seen.values())]
        slots = [slot for slot in slots if not self._is_bound_anew(slot)]
        if len(slots) > 1 and self.compares_identity():
            self.tape.pin(self.tape.call(_count_distinct, *slots), "an `is` between objects")

    def _is_bound_anew(self, slot: int) -> bool:
        return type(self.tape.values[slot]) in (MethodType, BuiltinMethodType)

    def original(self, value: Any) -> Any:
        """What code that runs after the trace must get for a stand-in or a local function."""
        state = proxies.state_of(value)
        is_changed = state is not None and (state.is_new or any(state.assigned()))
        if is_traced(value) or is_changed:
            raise refusal(
                errors.UnsupportedOperationError,
                "an op cannot see arrays, floats or objects that the jitted function holds or "
                "changes; pass it their values as arguments",
            )
        if id(value) in self.origins:
            slot = self.origins[id(value)]
            self.tape.guard(slot, _is_same_object, self.tape.values[slot], "an argument of an op")
            return self.tape.values[slot]
        if isinstance(value, MethodType):
            return MethodType(self.original(value.__func__), self.original(value.__self__))
        if type(value) is functools.partial:
            func, args, keywords = map_leaves(
                self.original, (value.func, value.args, value.keywords)
            )
            return functools.partial(func, *args, **keywords)
        if not _is_local(value):
            return value
        cells = tuple(map(self._original_cell, value.__closure__ or ()))
        flow = self.session.flow
        code = value.__code__ if flow is None else flow.plain_code(value.__code__, self.codes)
        function = FunctionType(code, self.tape.values[value.__builtins__.slot], None, None, cells)
        defaults = map_leaves(self.original, (value.__defaults__, value.__kwdefaults__))
        function.__defaults__, function.__kwdefaults__ = defaults
        return function

    def _original_cell(self, cell: CellType) -> Any:
        for slot, stand_in, _, variable in self._cells.values():
            if stand_in is cell:
                self.tape.guard(slot, operator.is_, self.tape.values[slot], variable)
                return self.tape.values[slot]
        return CellType(map_leaves(self.original, cell.cell_contents))

    def is_users(self, value: Any) -> bool:
        """Whether it is the user's module or function, or a library's decorator around one."""
        if issubclass(type(value), ModuleType):
            return self.session.user.owns_module(value)
        while type(value) is FunctionType or is_jitted(value):
            if type(value) is FunctionType and self.session.user.wrote(value.__code__):
                return True
            value = getattr(value, "__wrapped__", None)
        return False

    def _remember(self, slot: int, stand_in: Any, once: bool = False) -> Any:
        """Notes where a stand-in came from. With `once`, every route to its original gets it."""
        if is_traced(stand_in) or once or stand_in is not self.tape.values[slot]:
            self.origins[id(stand_in)] = slot
            self.tape.constant(stand_in)  # Keeps its id from being reused.
        if type(stand_in) is TracedArray:
            self.arrays.append((slot, stand_in))
        if once:
            self._seen[id(self.tape.values[slot])] = slot, stand_in
        return stand_in

    def _again(self, slot: int, name: str) -> Any:
        """The stand-in already made for the object in `slot`, if the function has met it before."""
        identity = id(self.tape.values[slot])
        if identity not in self._seen:
            return MISSING
        first, stand_in = self._seen[identity]
        self.tape.pin(self.tape.call(operator.is_, slot, first), name)
        return stand_in

    def _captured_container(self, slot: int, name: str, floats_vary: bool) -> Any:
        value = self.tape.values[slot]
        self.tape.guard(self.tape.call(_keys, slot), same, _keys(value), name)
        self.session.spend(_ITEM_NANOSECONDS * len(value))
        items = [item for _, item in entries(value)]
        fixed = _SIMPLE - RUNTIME_NUMBERS if floats_vary else _SIMPLE
        if all(type(item) in fixed for item in items):
            self.tape.guard(slot, _same_items, items, name)
            return self._container(slot, name, None)
        return self._container(slot, name, functools.partial(self.value, floats_vary=floats_vary))

    def _container(self, slot: int, name: str, item: Callable[[int, str], Any] | None) -> Any:
        """A copy of a container, with stand-ins made by `item`, or else with its own items."""
        value = self.tape.values[slot]
        if item is not None:
            self.session.spend(_STAND_IN_NANOSECONDS * len(value))

        def contents() -> Any:
            return builder(value)(
                [
                    old if item is None else item(self.tape.item(slot, key), f"{name}[{key!r}]")
                    for key, old in entries(value)
                ]
            )

        if isinstance(value, tuple):
            return contents()
        if (copy := self._again(slot, name)) is not MISSING:
            return copy
        # The copy exists before its items do, since one of them may lead back to it.
        copy = self._remember(slot, value.copy(), once=True)
        refill(copy, contents())
        self._copies[id(value)] = Copy(slot, copy, list(entries(copy)))
        return copy

    def function(self, function: Callable[..., Any]) -> Any:
        """The stand-in for a function that the tracer itself holds."""
        return self.value(self.tape.constant(function), getattr(function, "__name__", "function"))

    def namespace(self, variables: dict[str, Any]) -> Namespace:
        if id(variables) not in self._namespaces:
            self._namespaces[id(variables)] = Namespace(self, variables)
        return self._namespaces[id(variables)]

    def namespaces(self) -> list[Namespace]:
        return list(self._namespaces.values())

    def roots(self) -> Iterator[tuple[str, Any]]:
        """Besides globals, the stand-ins that code may reach with no variable that holds them."""
        yield from ((state.name, state.proxy) for state in self.objects)
        yield from ((variable, cell) for _, cell, _, variable in self._cells.values())
        yield from (("a list or dict", held.copy) for held in self._copies.values())
        yield from self.library.attributes()

    def _clone(self, slot: int, name: str) -> FunctionType:
        """The same code, with globals, closure and defaults that lead to stand-ins."""
        function: FunctionType = self.tape.values[slot]
        code = function.__code__
        # Each run of a `def` or `lambda` makes a new function, which may serve as well.
        self.tape.guard(slot, _same_code, (code, function.__globals__), name)
        closure = self.tape.attribute(slot, "__closure__")
        slots = [self.tape.item(closure, i) for i in range(len(code.co_freevars))]
        self.codes.update(codes := list(name_uses.nested(code)))
        pending = []
        for cell_slot, variable in zip(slots, code.co_freevars, strict=True):
            identity = id(self.tape.values[cell_slot])
            if identity in self._cells:
                self.tape.pin(
                    self.tape.call(operator.is_, cell_slot, self._cells[identity][0]), name
                )
            else:
                self._cells[identity] = cell_slot, CellType(), MISSING, variable
                pending.append(identity)
        cells = tuple(self._cells[id(cell)][1] for cell in function.__closure__ or ())
        variables = self.namespace(function.__globals__).globals
        if self.session.flow is not None:
            code = self.session.flow.code_of(function)
        self.session.note_codes(codes)
        clone = FunctionType(code, variables, function.__name__, None, cells)
        clone.__qualname__ = function.__qualname__
        self._remember(slot, clone, once=True)
        clone.__dict__ = self._attributes(self.tape.attribute(slot, "__dict__"), f"{name}.__dict__")
        for identity in pending:
            self._fill_cell(identity)
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part) is not None:
                setattr(clone, part, self.value(self.tape.attribute(slot, part), f"{name}.{part}"))
        return clone

    def _attributes(self, slot: int, name: str) -> Any:
        """The stand-in for a function's attributes. Most have none, which one guard can tell."""
        if self.tape.values[slot]:
            return self.value(slot, name)
        self.tape.guard(slot, operator.eq, {}, name)
        return self._container(slot, name, None)

    def _fill_cell(self, identity: int) -> None:
        cell_slot, cell, _, variable = self._cells[identity]
        slot = self.tape.call(cell_value, cell_slot)
        value = self.tape.values[slot]
        if value is MISSING:
            self.tape.pin(slot, variable)
        else:
            value = self.value(slot, variable)
        if value is not MISSING:
            cell.cell_contents = value
        self._cells[identity] = cell_slot, cell, value, variable

    def all_changes(self) -> Iterable[Change]:
        for namespace in self._namespaces.values():
            for variable, value in namespace.assigned():
                assign = functools.partial(changes.set_item, variable)
                yield Change(assign, namespace.slot, value, variable)
        for slot, cell, before, variable in self._cells.values():
            if cell_value(cell) is not before:
                if cell_value(cell) is MISSING:
                    raise impure_refusal(f"deleting `{variable}`")
                yield Change(changes.set_cell, slot, cell_value(cell), variable)
        for state in self.objects:
            for attribute, value in state.assigned():
                yield Change(functools.partial(changes.set_attribute, attribute), state.slot, value)
        for held in self._copies.values():
            yield from changes.of_copy(held)

    def guard_distinct_objects(self) -> None:
        """A change would show through an object that the trace took for another."""
        mutable = [held.slot for held in self._copies.values()] + [
            state.slot for state in self.objects if not self._is_bound_anew(state.slot)
        ]
        self.tape.pin(self.tape.call(_count_distinct, *mutable), "an object that is changed")


def _count_distinct(*objects: object) -> int:
    return len(set(map(id, objects)))


def _same_code(function: Any, expected: tuple[CodeType, dict[str, Any]]) -> bool:
    is_function = type(function) is FunctionType
    return is_function and function.__code__ is expected[0] and function.__globals__ is expected[1]
