"""The part of a call that selects a trace: everything but the data in arrays and floats."""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np

from partita import errors
from partita._files.paths import is_path
from partita._native import layouts
from partita._tracing.containers import entries, is_container
from partita._tracing.refusals import refusal
from partita._tracing.spec import Spec
from partita._tracing.tape import PLAIN

#: Scalars whose values are inputs of the graph.
RUNTIME_NUMBERS = frozenset({float, complex, np.float32, np.float64, np.complex64, np.complex128})

Static = Collection[int | str]


def signature(args: tuple[Any, ...], kwargs: Mapping[str, Any], static: Static = ()) -> Hashable:
    """A key that two calls share if one trace may serve both.

    `static` holds the positions and keywords of arguments whose values count, as `static_keys`
    gives them. Other objects count by their type alone: `Traced.is_current` checks what the
    function read from them, so several traces may have one key.
    """
    if not kwargs and not static and (key := layouts(args, Spec)) is not None:
        return key
    arrays: list[Any] = []
    structure = tuple(
        (name, _describe(value, None if name in static else arrays))
        for name, value in (*enumerate(args), *kwargs.items())
    )
    return structure, layouts(tuple(arrays), Spec)


def static_keys(function: Callable[..., Any], static: int | str | Static) -> frozenset[int | str]:
    """Both the position and the keyword of each parameter that `static` names or numbers."""
    keys = {static} if isinstance(static, int | str) else set(static)
    if not keys:
        return frozenset()
    parameters = inspect.signature(function).parameters.values()
    unknown = set(keys)
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            unknown -= {key for key in unknown if isinstance(key, int) and key >= position}
        elif parameter.kind is parameter.VAR_KEYWORD:
            unknown -= {key for key in unknown if isinstance(key, str)}
        else:
            by_keyword = parameter.kind is parameter.KEYWORD_ONLY
            spellings: set[int | str] = {parameter.name, *([] if by_keyword else [position])}
            if spellings & keys:
                keys |= spellings
                unknown -= spellings
    if unknown:
        raise ValueError(f"static= names {unknown.pop()!r}, which is not a parameter of {function}")
    return frozenset(keys)


def positional_names(
    function: Callable[..., Any], count: int, fallback: str = "argument {}"
) -> list[str]:
    """What the function calls its first `count` arguments, or else `fallback` with the position."""
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    except (TypeError, ValueError):
        names = []
    return names + [fallback.format(position) for position in range(len(names), count)]


def plain_array(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The array as a base-class view, unless that would lose part of its meaning."""
    if type(array) is np.ndarray:
        return array
    if type(array) is np.memmap:
        return array.view(np.ndarray)
    raise subclass_refusal(array)


def subclass_refusal(array: object) -> errors.TraceError:
    return refusal(
        errors.ArraySubclassError,
        f"a {type(array).__name__} carries more than its values, and tracing would drop the rest; "
        "pass its parts as plain arrays, for instance with np.asarray",
    )


def _describe(value: Any, arrays: list[Any] | None) -> Any:
    """The key of one argument. Without a list to collect arrays in, values count too."""
    kind = type(value)
    if kind in RUNTIME_NUMBERS:
        return kind if arrays is not None else (kind, np.asarray(value).tobytes())
    if kind is slice:
        return kind, repr(value)
    if arrays is not None and is_path(value):
        return kind
    if kind in PLAIN:
        return kind, value
    if isinstance(value, np.ndarray):
        value = plain_array(value)
        if arrays is None:
            return value.dtype, value.shape, value.strides, value.tobytes()
    elif isinstance(value, Spec):
        if arrays is None:
            raise TypeError("a static argument needs its values, so it cannot be a spec")
    elif is_container(value):
        return kind, tuple(
            (type(key), key, _describe(item, arrays)) for key, item in entries(value)
        )
    else:
        return (kind, value.tobytes()) if isinstance(value, np.generic) else kind
    arrays.append(value)
    return kind if kind is np.memmap else Spec
