"""Stand-ins for the user's objects, classes and modules, which capture attributes when read."""

from __future__ import annotations

import abc
import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import (
    ClassMethodDescriptorType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NoReturn

from partita._tracing import name_uses
from partita._tracing.refusals import (
    impure_refusal,
    is_clone,
    is_users_request,
    text_refusal,
    unsupported,
)
from partita._tracing.tape import has_type

if TYPE_CHECKING:
    from partita._tracing.capture import Capture
    from partita._tracing.namespaces import Namespace

ABSENT: Any = object()
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_ATTRIBUTE_HOOKS = ("getattribute", "getattr", "setattr", "delattr", "get", "set", "delete")
_CLASS_HOOKS = ("new", "init", "del", "init_subclass", "set_name", "annotate", "annotate_func")
NOT_FORWARDED = frozenset(f"__{name}__" for name in (*_ATTRIBUTE_HOOKS, *_CLASS_HOOKS))
_BINDERS = (
    *(FunctionType, classmethod, staticmethod, type(functools.cache(len))),
    *(MethodDescriptorType, ClassMethodDescriptorType, WrapperDescriptorType),
)
_STORAGE = (MemberDescriptorType, GetSetDescriptorType)
_LAZY = (property, functools.cached_property, functools.partialmethod)


def only_binds(declared: Any) -> bool:
    """Whether reading what a class holds gives that, or a method of it, with no other effect."""
    kind = type(declared)
    return kind in _BINDERS or not hasattr(kind, "__get__") or kind.__module__ == "partita"


def class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def _stored_attribute(owner: Any, name: str) -> Any:
    """An attribute, without asking the class's `__getattr__`."""
    try:
        return (
            getattr(owner, name)
            if isinstance(owner, type)
            else object.__getattribute__(owner, name)
        )
    except AttributeError:
        return ABSENT


def fields(instance: Any) -> dict[str, Any]:
    """What an instance holds in its `__dict__` and its slots."""
    state = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts for name, value in (part or {}).items()}


def _own_field(owner: Any, name: str) -> Any:
    """What an instance holds under a name, without running a descriptor if it holds nothing."""
    return getattr(owner, "__dict__", {}).get(name, ABSENT)


def _field_names(owner: Any) -> tuple[str, ...]:
    return tuple(fields(owner))


def is_plain_class(kind: type) -> bool:
    """Whether instances keep all their state in attributes, as no base is written in C."""
    bases = (base for base in kind.__mro__ if base not in (object, SimpleNamespace))
    in_python = all(base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for base in bases)
    return in_python and kind is not object and type(kind) in (type, abc.ABCMeta)


class State:
    """What the function has read from one object. What it assigns is the proxy's `__dict__`."""

    def __init__(self, capture: Capture, slot: int, name: str, is_new: bool = False) -> None:
        self.capture, self.slot, self.name = capture, slot, name
        self.real = capture.tape.values[slot]
        #: Whether the traced function made the object.
        self.is_new = is_new
        self.read: dict[str, Any] = {}
        self.proxy: Any = object.__new__(self.proxy_class())
        object.__setattr__(self.proxy, "_partita_state", self)
        self.written: dict[str, Any] = object.__getattribute__(self.proxy, "__dict__")
        if not is_new:
            capture.objects.append(self)

    def proxy_class(self) -> type:
        kind: Any = type(self.real)
        return ClassProxy if isinstance(self.real, type) else _proxy_class(kind)

    def apparent_class(self, frame: FrameType) -> Any:
        """`__class__`, which must be the real one for `isinstance` and `match`."""
        may_call = is_clone(frame) or frame.f_globals.get("__name__") == "dataclasses"
        is_read = may_call and name_uses.is_loading_attribute(frame)
        return self.class_stand_in() if is_read else type(self.real)

    def class_stand_in(self) -> Any:
        return self.capture.value(
            self.capture.tape.constant(type(self.real)), type(self.real).__name__
        )

    def _bound(self, function: Any) -> Any:
        return MethodType(self.capture.function(function), self.proxy)

    def _declared(self, name: str) -> Any:
        """What the class holds under a name. If that runs in the trace, it must stay there."""
        declared = class_attribute(type(self.real), name)
        is_property = isinstance(declared, property | functools.cached_property)
        if is_property or self._is_users_descriptor(declared, "__get__"):
            tape = self.capture.tape
            slot = tape.call(class_attribute, tape.constant(type(self.real)), tape.constant(name))
            tape.pin(slot, f"{self.name}.{name}")
        return declared

    def _is_users_descriptor(self, declared: Any, hook: str) -> bool:
        return hasattr(type(declared), hook) and is_users_class(self.capture, type(declared))

    def _holds(self, name: str) -> bool:
        """Whether the instance hides its class's descriptor. The trace then depends on that."""
        tape = self.capture.tape
        field = tape.call(_own_field, self.slot, tape.constant(name))
        slot = tape.call(operator.is_not, field, tape.constant(ABSENT))
        return bool(tape.pin(slot, f"{self.name}.{name}"))

    def get(self, name: str) -> Any:
        if name.startswith("__dataclass_"):
            return getattr(self.real, name)
        if name in self.capture.class_writes and name not in self.written:
            raise unsupported(f"reading `{name}` after it was assigned on a class")
        tape = self.capture.tape
        if name == "__dict__" and not isinstance(self.real, type):
            return _Fields(self, self._fields())
        if name in ("__copy__", "__deepcopy__") and not hasattr(self.real, name):
            return object.__getattribute__(self.proxy, name)
        if name in self.written:
            return self.written[name]
        if name in self.read:
            return self.read[name]
        declared = self._declared(name)
        if isinstance(declared, property) and declared.fget is not None:
            return self._bound(declared.fget)()
        is_users = self._is_users_descriptor(declared, "__get__")
        if is_users and (hasattr(declared, "__set__") or not self._holds(name)):
            return self.capture.function(declared).__get__(self.proxy, self.class_stand_in())
        is_cached = isinstance(declared, functools.cached_property)
        if is_cached and not self._holds(name):
            return self.written.setdefault(name, self._bound(declared.func)())
        inner = class_attribute(self.real, name) if isinstance(self.real, type) else declared
        is_plain = only_binds(inner) or type(inner) in (*_STORAGE, *_LAZY)
        if not is_plain and not self._is_users_descriptor(inner, "__get__"):
            raise impure_refusal(f"`{self.name}.{name}`")
        read = _own_field if is_users or is_cached else _stored_attribute
        slot = tape.call(read, self.slot, tape.constant(name))
        value, label = tape.values[slot], f"{self.name}.{name}"
        if value is ABSENT:
            tape.pin(slot, label)
            fallback = class_attribute(type(self.real), "__getattr__")
            if fallback is ABSENT:
                raise AttributeError(
                    f"'{type(self.real).__name__}' object has no attribute '{name}'"
                )
            return self._bound(fallback)(name)
        if isinstance(value, MethodType) and value.__self__ is self.real:
            function = self.capture.value(tape.attribute(slot, "__func__"), label)
            stand_in: Any = MethodType(function, self.proxy)
        else:
            stand_in = self.capture.value(slot, label, floats_vary=not isinstance(self.real, type))
        self.read[name] = stand_in
        return stand_in

    def preload(self, name: str) -> None:
        """Reads an attribute now, if the object stores one."""
        is_computed = type(class_attribute(type(self.real), name)) in _LAZY
        if not is_computed and _stored_attribute(self.real, name) is not ABSENT:
            self.get(name)

    def _fields(self) -> dict[str, Any]:
        tape = self.capture.tape
        slot = tape.call(_field_names, self.slot)
        tape.guard(slot, tuple.__eq__, tape.values[slot], self.name)
        return {name: self.get(name) for name in (*tape.values[slot], *self.written)}

    def copy(self, copy_field: Callable[[Any], Any]) -> Any:
        if isinstance(self.real, type):
            return self.proxy
        made = _new_instance(self.capture, type(self.real))
        made.written.update((name, copy_field(value)) for name, value in self._fields().items())
        return made.proxy

    def set(self, name: str, value: Any) -> None:
        declared = self._declared(name)
        hook = class_attribute(type(self.real), "__setattr__")
        if isinstance(declared, property):
            if declared.fset is None:
                raise AttributeError(f"property '{name}' has no setter")
            self._bound(declared.fset)(value)
        elif self._is_users_descriptor(declared, "__set__"):
            self.capture.function(declared).__set__(self.proxy, value)
        elif isinstance(hook, FunctionType):
            self._bound(hook)(name, value)
        elif name in ("__class__", "__dict__") or (
            hasattr(type(declared), "__set__") and type(declared) not in _STORAGE
        ):
            raise impure_refusal(f"an assignment to `{self.name}.{name}`")
        else:
            if isinstance(self.real, type):
                self.capture.class_writes.add(name)
            self.written[name] = value

    def assigned(self) -> Iterator[tuple[str, Any]]:
        for name, value in self.written.items():
            if value is not self.read.get(name, ABSENT):
                yield name, value


def _new_instance(capture: Capture, kind: type) -> State:
    if class_attribute(kind, "__del__") is not ABSENT:
        raise impure_refusal(f"`{kind.__name__}.__del__`")
    slot = capture.tape.call(kind.__new__, capture.tape.constant(kind))
    return State(capture, slot, kind.__name__, is_new=True)


class _Fields(dict[str, Any]):
    """An object's `__dict__`."""

    def __init__(self, state: State, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self._state = state

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, *args: Any, **kwargs: Any) -> None:
        changes = dict(*args, **kwargs)
        super().update(changes)
        self._state.written.update(changes)

    def _refuse(self, *args: Any) -> NoReturn:
        raise unsupported("this change to an object's __dict__")

    __delitem__ = __ior__ = setdefault = pop = popitem = clear = _refuse


class Proxy:
    __slots__ = ("__dict__", "__weakref__", "_partita_state")

    def __getattribute__(self, name: str) -> Any:
        state = _state(self)
        return state.apparent_class(sys._getframe(1)) if name == "__class__" else state.get(name)

    def __repr__(self) -> str:
        if is_users_request(sys._getframe(1)):
            raise text_refusal()
        return _state(self).name

    def __setattr__(self, name: str, value: Any) -> None:
        _state(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        raise unsupported("deleting an attribute")

    def __copy__(self) -> Any:
        return _state(self).copy(lambda value: value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _state(self).copy(lambda value: copy.deepcopy(value, memo))

    def __eq__(self, other: object) -> bool:
        return self is other or _identity(self) is other

    def __hash__(self) -> int:
        return object.__hash__(_identity(self))


def _state(proxy: Proxy) -> State:
    return object.__getattribute__(proxy, "_partita_state")  # type: ignore[no-any-return]


def _identity(proxy: Proxy) -> Any:
    """The real object. The trace then serves for that one alone."""
    state = _state(proxy)
    return state.real if state.is_new else state.capture.tape.pin(state.slot, state.name)


def state_of(value: object) -> State | None:
    return _state(value) if issubclass(type(value), Proxy) else None  # type: ignore[arg-type]


def real_class(value: Any) -> Any:
    return _state(value).real if issubclass(type(value), ClassProxy) else value


@functools.lru_cache(maxsize=256)
def _proxy_class(kind: type) -> type:
    """A proxy class with the special methods of `kind`, which Python looks up on the class."""

    def forward(name: str) -> Any:
        return lambda self, *args, **kwargs: _state(self).get(name)(*args, **kwargs)

    special = (name for name in dir(kind) if name.startswith("__") and name not in NOT_FORWARDED)
    defined = [name for name in special if isinstance(class_attribute(kind, name), FunctionType)]
    marks = {name: getattr(kind, name) for name in dir(kind) if name.startswith("__dataclass_")}
    return type(kind.__name__, (Proxy,), {**marks, **{name: forward(name) for name in defined}})


class ClassProxy(Proxy):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state = _state(self)
        if state.real.__new__ is not object.__new__:
            raise impure_refusal(f"`{state.name}.__new__`")
        made = _new_instance(state.capture, state.real)
        if state.real.__init__ is not object.__init__:
            made.get("__init__")(*args, **kwargs)
        return made.proxy

    def __instancecheck__(self, instance: object) -> bool:
        state = state_of(instance)
        return isinstance(instance if state is None else state.real, _state(self).real)

    def __subclasscheck__(self, subclass: Any) -> bool:
        return issubclass(real_class(subclass), _state(self).real)

    def __mro_entries__(self, bases: object) -> NoReturn:
        raise impure_refusal(f"deriving a class from `{_state(self).name}`")

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return _state(self).apparent_class(sys._getframe(1))
        own = name == "__mro_entries__"
        return object.__getattribute__(self, name) if own else _state(self).get(name)

    def __or__(self, other: Any) -> Any:
        return _state(self).real | real_class(other)

    def __ror__(self, other: Any) -> Any:
        return other | _state(self).real


class ModuleProxy:
    """One of the user's modules."""

    def __init__(self, namespace: Namespace) -> None:
        object.__setattr__(self, "_namespace", namespace)

    def __getattr__(self, name: str) -> Any:
        try:
            return self._namespace.load(name, sys._getframe(1), builtin=False)
        except KeyError:
            raise AttributeError(f"the module has no attribute '{name}'") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self._namespace.globals[name] = value


def is_users_class(capture: Capture, kind: type) -> bool:
    is_record = kind is SimpleNamespace or kind.__module__ == "argparse"
    owned = is_record or capture.session.user.owns_class(kind)
    has_hook = type(class_attribute(kind, "__getattribute__")) is FunctionType
    return owned and is_plain_class(kind) and not has_hook


def for_value(capture: Capture, slot: int, name: str) -> Any:
    """A proxy for the value in `slot`, if it is one of the user's classes or an instance of one."""
    value = capture.tape.values[slot]
    if isinstance(value, type):
        if value is SimpleNamespace or not is_users_class(capture, value):
            return None
        capture.tape.pin(slot, name)
    elif is_users_class(capture, type(value)):
        capture.tape.guard(slot, has_type, type(value), name)
    else:
        return None
    return State(capture, slot, name).proxy
