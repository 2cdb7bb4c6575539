"""Which attributes Python reads and writes without running any code."""

from collections import namedtuple
from types import FunctionType, MemberDescriptorType, MethodDescriptorType, SimpleNamespace
from typing import Any

from partita._tracing.origins import is_jitted

_PLAIN_DESCRIPTORS = (
    FunctionType,
    MethodDescriptorType,
    MemberDescriptorType,
    staticmethod,
    classmethod,
    type(namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
_ABSENT = object()


def declared_in(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), _ABSENT)


def _is_usual(kind: type, hook: str) -> bool:
    bases = (object, SimpleNamespace, list, dict, tuple)
    return any(declared_in(kind, hook) is declared_in(base, hook) for base in bases)


def access_to(kind: type, name: str) -> tuple[bool, bool, bool]:
    """Whether an instance's attribute is read and written by no code, or else is a property."""
    declared = declared_in(kind, name)
    is_stored = not any(hasattr(type(declared), hook) for hook in ("__get__", "__set__"))
    is_plain = is_stored or type(declared) in _PLAIN_DESCRIPTORS or is_jitted(declared)
    # Such as a generator's methods. Each release of Cython has its own class for them.
    is_plain |= type(declared).__name__ == "cython_function_or_method"
    reads = _is_usual(kind, "__getattribute__")
    writes = _is_usual(kind, "__setattr__")
    return reads and is_plain, writes and is_plain, reads and type(declared) is property
