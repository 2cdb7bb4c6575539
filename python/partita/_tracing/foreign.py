"""Stand-ins for unknown objects. They can be held and their stored attributes read, but not run."""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, WrapperDescriptorType
from typing import TYPE_CHECKING, Any, NoReturn

from partita import errors
from partita._tracing import proxies, trust
from partita._tracing.proxies import ABSENT, class_attribute
from partita._tracing.refusals import (
    impure_refusal,
    is_clone,
    is_users_request,
    random_refusal,
    reading_refusal,
)
from partita._tracing.signature import subclass_refusal
from partita._tracing.tape import has_type

if TYPE_CHECKING:
    from partita._tracing.capture import Capture

_COMPUTED: Any = object()
_RANDOM = ("numpy.random.", "random.", "_random.", "secrets.", "scipy.stats._qmc.")
_READERS = ("open", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "loadmat")
_DESCRIPTIONS = ("__name__", "__qualname__", "__module__", "__doc__")
_MPI4PY_GETTERS = {"Get_rank": "rank", "Get_size": "size"}


def _stored(owner: Any, name: str) -> Any:
    """An attribute, or `_COMPUTED` if unknown code would run to give it."""
    kind = type(owner)
    if name in _DESCRIPTIONS and issubclass(kind, type | FunctionType):
        return getattr(owner, name)
    lookup = class_attribute(kind, "__getattribute__")
    if type(lookup) is not WrapperDescriptorType or trust.home(lookup.__objclass__) != "builtins":
        return _COMPUTED
    declared = class_attribute(kind, name)
    if declared is ABSENT and issubclass(kind, type):
        declared = class_attribute(owner, name)
    # Where a rank stands in its job is only looked up.
    is_place = trust.home(owner) == "partita" and kind.__name__ in ("World", "Cluster")
    is_slot = type(declared) is MemberDescriptorType
    if not (is_place or is_slot or proxies.only_binds(declared)):
        return _COMPUTED
    try:
        return lookup(owner, name)
    except AttributeError:
        return ABSENT if class_attribute(kind, "__getattr__") is ABSENT else _COMPUTED


def read_again(capture: Capture, function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Stands for a function that only looks something up, and so is repeated on each call."""

    def look_up(*args: Any, **kwargs: Any) -> Any:
        if not trust.is_immutable((*args, *kwargs.values())):
            raise impure_refusal(f"`{name}` with these arguments")
        return capture.value(capture.tape.call(functools.partial(function, *args, **kwargs)), name)

    return look_up


class Foreign(proxies.State):
    """What the function has read from an object whose code it may not run."""

    def __init__(self, capture: Capture, slot: int, name: str) -> None:
        value = capture.tape.values[slot]
        if issubclass(type(value), type) or value is os.environ:
            capture.tape.pin(slot, name)
        else:
            capture.tape.guard(slot, has_type, type(value), name)
        super().__init__(capture, slot, name)

    def proxy_class(self) -> type:
        kind: Any = type(self.real)
        return _proxy_class(kind)

    def apparent_class(self, frame: FrameType) -> Any:
        # Partita and NumPy must not take it for a real function or array.
        return super().apparent_class(frame) if is_clone(frame) else type(self.proxy)

    def refusal(self) -> errors.TraceError:
        real, last = self.real, self.name.rpartition(".")[2]
        owner = real.__self__ if type(real) is MethodType else real
        home = trust.home(real) + "."
        if class_attribute(type(owner), "__array_priority__") is not ABSENT:
            return subclass_refusal(owner)
        is_seeded = home.startswith("scipy.") and type(real) is FunctionType
        if home.startswith(_RANDOM) or last == "rvs" or (is_seeded and trust.takes_seed(real)):
            return random_refusal()
        if last in _READERS or last.startswith("read_") or issubclass(type(real), io.IOBase):
            return reading_refusal()
        if issubclass(type(real), Iterator):
            return impure_refusal(
                f"`{self.name}`, an iterator ({type(real).__name__}),",
                "put its items in an array, and in a loop make the index part of the state",
            )
        return impure_refusal(f"`{self.name}`")

    def get(self, name: str) -> Any:
        if name in self.written:  # By `object.__setattr__`.
            return self.written[name]
        if name not in self.read:
            self.read[name] = self._attribute(name)
        return self.read[name]

    def _attribute(self, name: str) -> Any:
        tape, label = self.capture.tape, f"{self.name}.{name}"
        if self.real is os.environ and name in ("get", "__getitem__", "__contains__"):
            return read_again(self.capture, getattr(os.environ, name), self.name)
        # `jit` runs such a function as Python, where the ranks are free to differ.
        asks_mpi4py = trust.home(self.real) == "mpi4py.MPI" and self.capture.session.limit is None
        if asks_mpi4py and name in _MPI4PY_GETTERS and hasattr(self.real, name):
            return lambda: self.get(_MPI4PY_GETTERS[name])
        look_up = getattr if asks_mpi4py and name in _MPI4PY_GETTERS.values() else _stored
        slot = tape.call(look_up, self.slot, tape.constant(name))
        if tape.values[slot] is _COMPUTED or name.startswith("__array"):
            raise self.refusal()
        if tape.values[slot] is ABSENT:
            tape.pin(slot, label)
            raise AttributeError(f"'{type(self.real).__name__}' object has no attribute '{name}'")
        return self.capture.value(slot, label, floats_vary=not isinstance(self.real, type))

    def set(self, name: str, value: Any) -> NoReturn:
        raise impure_refusal(f"an assignment to `{self.name}.{name}`")

    def copy(self, copy_field: Callable[[Any], Any]) -> NoReturn:
        raise self.refusal()


def _special(name: str) -> Callable[..., Any]:
    def method(proxy: Any, *args: Any, **kwargs: Any) -> Any:
        state: Any = proxies.state_of(proxy)
        if state.real is os.environ and name in ("__getitem__", "__contains__"):
            return state.get(name)(*args)
        if name in ("__repr__", "__str__", "__format__") and not is_users_request(sys._getframe(1)):
            return state.name
        raise state.refusal()

    return method


@functools.lru_cache(maxsize=256)
def _proxy_class(kind: type) -> type:
    """A proxy class that refuses each special method of `kind`, and has no others."""
    own = {name for base in kind.__mro__[:-1] for name in vars(base) if name.startswith("__")}
    special = {
        name for name in own - proxies.NOT_FORWARDED if callable(class_attribute(kind, name))
    }
    special |= {"__array__", "__repr__", "__str__", "__format__"}
    base: type = proxies.Proxy
    if issubclass(kind, type):
        base = proxies.ClassProxy
        special -= {"__instancecheck__", "__subclasscheck__", "__or__", "__ror__"}
    methods: dict[str, Any] = {name: _special(name) for name in special - {"__class__", "__dict__"}}
    if "__eq__" in methods:
        methods["__hash__"] = _special("__hash__")
    return type(kind.__name__, (base,), methods)
