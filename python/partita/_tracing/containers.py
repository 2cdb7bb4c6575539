"""Tuples, lists and dicts, through which arguments and results may nest."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_SEQUENCES = frozenset({tuple, list, deque})
_MAPPINGS = frozenset({dict, OrderedDict, defaultdict})


def is_container(value: object) -> bool:
    kind = type(value)
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return kind in _SEQUENCES or kind in _MAPPINGS or is_named_tuple


def entries(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if type(container) in _MAPPINGS else enumerate(container)


def builder(container: Any) -> Callable[[list[Any]], Any]:
    """A function that makes a container of this kind, with these keys, from a list of items."""
    kind: Any = type(container)
    if kind in _MAPPINGS:
        keys, options = list(container), [container.default_factory] if kind is defaultdict else []
        return lambda items: kind(*options, zip(keys, items, strict=True))
    if kind is deque:
        limit = container.maxlen
        return lambda items: deque(items, limit)
    return kind if kind in _SEQUENCES else kind._make  # type: ignore[no-any-return]


def refill(container: Any, contents: Any) -> None:
    """Gives a mutable container the contents of another."""
    container.clear()
    (container.update if type(container) in _MAPPINGS else container.extend)(contents)


def leaves(value: Any) -> Iterator[Any]:
    if is_container(value):
        for _, item in entries(value):
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if not is_container(value):
        return function(value)
    return builder(value)([map_leaves(function, item) for _, item in entries(value)])
