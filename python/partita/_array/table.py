"""The table of supported functions, and what happens to a call of any other."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from partita import errors
from partita._array.casts import with_checks
from partita._tracing import refusals

F = TypeVar("F", bound=Callable[..., Any])


class Entry(NamedTuple):
    implementation: Callable[..., Any]
    #: Whether it applies with no traced argument too, because it makes arrays.
    creates: bool
    #: Whether its result may be large though its arguments are small.
    is_pairwise: bool


#: By qualified name, such as "numpy.linalg.solve". No module is imported for the sake of an entry.
FUNCTIONS: dict[str, Entry] = {}
#: The methods of arrays, by name. Each takes the array first.
METHODS: dict[str, Callable[..., Any]] = {}

_by_identity: dict[int, Entry] = {}
_unresolved: dict[str, list[str]] = {}

_DYNAMIC_SHAPES = frozenset(["argwhere", "unique", "compress", "extract", "trim_zeros"])


def implements(
    *names: str, method: bool | str = False, creates: bool = False, is_pairwise: bool = False
) -> Callable[[F], F]:
    """Enters a function under qualified names, and as the array method of its name or another.

    The function lists only the parameters that it supports; a call with any other is refused.
    """

    def enter(function: F) -> F:
        entered = with_checks(names[0], function) if names else function
        for name in names:
            FUNCTIONS[name] = Entry(entered, creates, is_pairwise)
            _unresolved.setdefault(name.rpartition(".")[0], []).append(name)
        if method:
            METHODS[names[0].rpartition(".")[2] if method is True else method] = entered
        return function

    return enter


def lookup(function: object) -> Entry | None:
    for module in [module for module in list(_unresolved) if module in sys.modules]:
        for name in _unresolved.get(module, ()):
            # Older releases of NumPy and SciPy lack some names.
            if (found := getattr(sys.modules[module], name.rpartition(".")[2], None)) is not None:
                _by_identity[id(found)] = FUNCTIONS[name]
        _unresolved.pop(module, None)
    return _by_identity.get(id(function))


def call(
    implementation: Callable[..., Any] | None,
    original: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Records a call. If that is unsupported but the arguments are known, `original` runs now."""
    session = refusals.current()
    earlier, problem = session.refusal, ""
    if implementation is not None:
        try:
            return implementation(*args, **kwargs)
        except (errors.UnsupportedOperationError, errors.DataDependentShapeError):
            if not session.is_known((args, kwargs)):
                raise
            session.refusal = earlier
        except TypeError as error:
            problem = _mismatch(implementation, args, kwargs)
            if (
                not problem
                or _mismatch(original, args, kwargs)
                or isinstance(error, errors.TraceError)
            ):
                raise
    if not session.is_known((args, kwargs)):
        raise _refusal(original, problem)
    return session.run_now(original, args, kwargs)


def dispatch(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Handles a call of a library's function with traced arguments."""
    entry = lookup(function)
    return call(entry.implementation if entry else None, function, args, kwargs)


def _mismatch(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return f" with these arguments ({error})"
    except ValueError:  # Some functions written in C have no signature.
        pass
    return ""


def _refusal(function: Callable[..., Any], problem: str) -> errors.TraceError:
    name = getattr(function, "__name__", repr(function))
    if name.partition("_")[0] == "unique" or name in _DYNAMIC_SHAPES:
        return dynamic_shape(name)
    full = _public_name(function, name)
    twin = full.replace("scipy.", "numpy.", 1)
    return refusals.unsupported(full + problem, twin if twin != full and twin in FUNCTIONS else "")


def _public_name(function: Callable[..., Any], name: str) -> str:
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{_public_name(owner, owner.__name__)}.{name}"
    if getattr(sys.modules.get("scipy.special"), name, None) is function:
        return f"scipy.special.{name}"
    module = getattr(function, "__module__", None)
    return f"{module.partition('._')[0]}.{name}" if module else name


def dynamic_shape(what: str) -> errors.TraceError:
    return refusals.refusal(
        errors.DataDependentShapeError,
        f"the shape of {what} depends on the data; keep the full shape with "
        "np.where(mask, a, b), or name the array that decides it in static=",
    )
