"""Values as their leaves, and the tuples or new containers in which those nest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from partita._tracing.containers import builder, entries, is_container


@dataclass(frozen=True)
class Nest:
    kind: type
    keys: tuple[Any, ...]
    parts: tuple[Nest | None, ...]
    make: Callable[[list[Any]], Any] = field(compare=False)


@dataclass
class Tree:
    #: `None` for a single leaf.
    nest: Nest | None
    leaves: list[Any]

    def value(self) -> Any:
        return _built(self.nest, iter(self.leaves))


def _built(nest: Nest | None, leaves: Iterator[Any]) -> Any:
    return next(leaves) if nest is None else nest.make([_built(it, leaves) for it in nest.parts])


def tree(value: Any, opens: Callable[[Any], bool]) -> Tree:
    """`opens` says which lists and dicts count as structure. The others are leaves."""
    if not is_container(value) or not (issubclass(type(value), tuple) or opens(value)):
        return Tree(None, [value])
    parts = [tree(item, opens) for _, item in entries(value)]
    keys = tuple(key for key, _ in entries(value))
    nest = Nest(type(value), keys, tuple(part.nest for part in parts), builder(value))
    return Tree(nest, [leaf for part in parts for leaf in part.leaves])
