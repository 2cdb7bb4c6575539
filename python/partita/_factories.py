"""Public classes whose instances only Partita's functions make."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Made(type):
    """Calling such a class says what to call instead, so its constructor is no promise."""

    _made_by: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{cls.__name__} cannot be made directly: use {cls._made_by}")


def make(kind: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """What `kind(*args, **kwargs)` would give if it were an ordinary class."""
    return type.__call__(kind, *args, **kwargs)  # type: ignore[arg-type,no-any-return]
