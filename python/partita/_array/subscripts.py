"""Subscripts that hold arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from partita._array.selection import Positions, Selection
from partita._native import Value, record
from partita._tracing.refusals import current

#: The types of the entries that give a view.
BASIC = frozenset({int, slice, type(None), type(...)})


def _is_mask(entry: object) -> bool:
    return isinstance(entry, Value) and entry.dtype == bool


def _lifted(key: Sequence[Any]) -> list[Any]:
    def is_basic(entry: object) -> bool:
        return entry is None or entry is ... or isinstance(entry, slice)

    return [entry if is_basic(entry) else current().lift_index(entry) for entry in key]


def _with_constant_masks(key: Sequence[Any]) -> list[Any]:
    """The key with the values of those masks that are known."""
    session = current()
    return [
        session.concrete(entry) if _is_mask(entry) and session.is_known(entry) else entry
        for entry in key
    ]


def _with_masks_for_positions(array: Any, key: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """An array and a key that address the same, with `mask` in place of `*np.nonzero(mask)`."""
    at = next((i for i, entry in enumerate(key) if type(entry) is Positions), None)
    if at is None:
        return array, key
    mask = key[at]._mask
    run = key[at : at + mask.ndim]
    is_whole = len(run) == mask.ndim and all(
        type(entry) is Positions and entry.counts_along(mask, axis)
        for axis, entry in enumerate(run)
    )
    before, after = key[:at], key[at + mask.ndim :]
    if not is_whole or any(type(entry) not in BASIC for entry in (*before, *after)):
        return array, key
    # Unlike a mask, positions may come from a smaller array than the one that they index.
    if any(entry is ... for entry in before):
        first = array.ndim - mask.ndim - sum(entry is not None for entry in after)
    else:
        first = sum(entry is not None for entry in before)
    lengths = array.shape[first : first + mask.ndim] if first >= 0 else ()
    if len(lengths) < mask.ndim or any(map(operator.lt, lengths, mask.shape)):
        return array, key
    return array[(*[slice(None)] * first, *map(slice, mask.shape))], (*before, mask, *after)


def _note_index(array: Any, key: Sequence[Any], is_read: bool) -> None:
    if (flow := current().flow) is not None:
        flow.note_index(array, key, is_read)


def get(array: Any, key: tuple[Any, ...]) -> Any:
    array, key = _with_masks_for_positions(array, key)
    entries = _lifted(key)
    _note_index(array, entries, is_read=True)
    if not any(map(_is_mask, entries)):
        return record.get(array, entries)
    if (masked := record.masked(array, entries)) is None:
        return record.get(array, _with_constant_masks(entries))
    view, mask, trailing = masked
    return Selection(record.copy(view, "C"), record.copy(mask, "C"), trailing)


def assign(array: Any, key: tuple[Any, ...], value: Any) -> None:
    array, key = _with_masks_for_positions(array, key)
    entries = _lifted(key)
    if any(map(_is_mask, entries)):
        if (masked := record.masked(array, entries)) is None:
            entries = _with_constant_masks(entries)
        elif isinstance(value, Selection) and value.is_under(masked[1], masked[2]):
            record.assign_full(array, entries, value.full)
            current().wrote(array)
            return
    record.set(array, entries, value)
    _note_index(array, entries, is_read=False)
    current().wrote(array, is_whole=any(getattr(entry, "ndim", 0) for entry in entries))
