"""Lets `pickle`, cloudpickle and `%autoreload` reach the function that a decorator has hidden."""

import sys
from types import FunctionType
from typing import Any

from partita._factories import make


def renamed(old: Any) -> FunctionType:
    """A copy of a decorated function, under a name that leads to it as its own no longer does.

    `pickle` sends it by that name, and cloudpickle by value if it belongs to `__main__`.
    """
    new = FunctionType(
        old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__
    )
    new.__kwdefaults__, new.__doc__ = old.__kwdefaults__, old.__doc__
    new.__qualname__, new.__module__ = f"{old.__qualname__}._portable", old.__module__
    vars(new).update(vars(old))
    return new


def reduced(jitted: Any, options: Any) -> str | tuple[Any, ...]:
    """By name if a decorator has put it in its function's place; plans never travel."""
    name = getattr(jitted, "__qualname__", "")
    if _named(jitted.__module__, name) is not jitted:
        return make, (type(jitted), jitted.__wrapped__, options)
    if jitted.__module__ != "__main__" or type(jitted.__wrapped__) is not FunctionType:
        return name
    return _restore, (type(jitted), name, jitted._portable, options)


def _named(module: str, name: str) -> Any:
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _restore(kind: Any, name: str, function: FunctionType, options: Any) -> Any:
    found = _named("__main__", name)
    if isinstance(found, kind) and vars(found).get("_portable") is function:
        return found
    function.__qualname__ = name
    return make(kind, function, options)


def offer_to_autoreload(function: Any) -> None:
    """IPython updates in place the plain functions that it finds among a module's globals."""
    is_global = type(function) is FunctionType and function.__qualname__.isidentifier()
    if is_global and "IPython" in sys.modules and function.__module__ != "__main__":
        function.__globals__[f"_jitted_{function.__name__}"] = function
