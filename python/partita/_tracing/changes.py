"""What a function does to Python objects, in a form that each call can repeat."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import CellType
from typing import TYPE_CHECKING, Any

from partita._tracing import bytecode
from partita._tracing.containers import entries, leaves, refill

if TYPE_CHECKING:
    from partita._tracing.capture import Capture


@dataclass
class Change:
    """Something that the function did to a Python object: `apply(target, value)` does it again."""

    apply: Callable[[Any, Any], object]
    target: int
    value: Any
    #: The global or closure variable concerned, if the change may be a mere tally.
    variable: str | None = None


@dataclass
class Copy:
    """A mutable container that the function got a copy of."""

    slot: int
    copy: Any
    before: list[tuple[Any, Any]]
    name: str
    shared: bool = False

    def starts_as_before(self) -> bool:
        pairs = zip(self.before, entries(self.copy), strict=False)
        kept = all(old[0] == new[0] and old[1] is new[1] for old, new in pairs)
        return kept and len(self.copy) >= len(self.before)


def of_copy(held: Copy) -> Iterator[Change]:
    if not held.starts_as_before() or len(held.copy) != len(held.before):
        yield Change(refill, held.slot, held.copy.copy(), None if held.shared else held.name)


def set_cell(cell: CellType, value: Any) -> None:
    cell.cell_contents = value


def set_item(key: str, variables: dict[str, Any], value: Any) -> None:
    variables[key] = value


def set_attribute(name: str, owner: Any, value: Any) -> None:
    # The class's own `__setattr__` has already run, on the stand-in.
    (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)


def repeatable(capture: Capture) -> list[Change]:
    """What each call must do to Python objects.

    A variable that the function only counts or logs into gets the increase, and loses the guards
    on its contents, so that the trace also serves the next call.
    """
    found = [_as_tally(capture, change) or change for change in capture.all_changes()]
    if found:
        capture.guard_distinct_objects()
    return found


def _as_tally(capture: Capture, change: Change) -> Change | None:
    """The increase, if the change is one. Its variable's guards are then dropped."""
    name, tape = change.variable, capture.tape
    if name is None or not _is_only_counted(capture, name):
        return None
    # Other closures, modules and parameters may use the same name.
    derived = tape.derived_from(change.target)
    own = [g for g in tape.guards if g.slot in derived and g.name.partition("[")[0] == name]
    if not own or (step := _increase(capture, change)) is None:
        return None
    # Counts in a container are found by position or key, so those must stay.
    keeps_keys = step.apply is _add_to_items
    dropped = {id(guard) for guard in own if not (keeps_keys and guard.test is operator.eq)}
    tape.guards = [guard for guard in tape.guards if id(guard) not in dropped]
    return step


def _is_only_counted(capture: Capture, variable: str) -> bool:
    if not variable.isidentifier() or any(bytecode.may_look_up(c, variable) for c in capture.codes):
        return False
    uses = [code for code in capture.codes if variable in (*code.co_names, *code.co_freevars)]
    return bool(uses) and not any(bytecode.reads(code, variable) for code in uses)


def _increase(capture: Capture, change: Change) -> Change | None:
    """The change as an addition to whatever its variable holds, if it is one."""
    target, after = capture.tape.values[change.target], change.value
    if change.apply is not refill:
        is_cell = change.apply is set_cell
        before = target.cell_contents if is_cell else target.get(change.variable)
        if type(before) is not int or type(after) is not int:
            return None
        add = _add_to_cell if is_cell else partial(_add_to_item, change.variable)
        return replace(change, apply=add, value=after - before)
    held = capture.copy_of(target)
    if any(id(leaf) in capture.origins for _, item in held.before for leaf in leaves(item)):
        return None
    # A full queue may have lost items, so what was appended to it is not known.
    is_log = type(after) is list or (type(after) is deque and len(after) != after.maxlen)
    if is_log and held.starts_as_before():
        return replace(change, apply=_extend, value=list(after)[len(held.before) :])
    before, now = dict(held.before), dict(entries(after))
    held_keys = set(before)
    if type(after) is defaultdict and after.default_factory is int:
        before = dict.fromkeys(now, 0) | before
    counts = (*before.values(), *now.values())
    if (
        type(after) is deque
        or before.keys() != now.keys()
        or any(type(n) is not int for n in counts)
    ):
        return None
    touched = (key for key in now if now[key] != before[key] or key not in held_keys)
    return replace(change, apply=_add_to_items, value={k: now[k] - before[k] for k in touched})


def _add_to_cell(cell: CellType, increase: int) -> None:
    cell.cell_contents += increase


def _add_to_item(key: Any, container: Any, increase: int) -> None:
    container[key] += increase


def _add_to_items(container: Any, increases: dict[Any, int]) -> None:
    for key, increase in increases.items():
        container[key] += increase


def _extend(log: Any, items: list[Any]) -> None:
    log.extend(items)
