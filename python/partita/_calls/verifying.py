"""Compares a call with what NumPy gives, for `PARTITA_VERIFY`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from partita._calls.resident import Resident, fetched
from partita._calls.switches import switches
from partita._tracing import Spec, Traced
from partita._tracing.containers import entries, is_container
from partita._tracing.proxies import fields, is_plain_class
from partita.errors import VerificationError

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def verified(
    function: Callable[..., Any],
    traced: Traced,
    inputs: list[Any],
    outputs: list[Any],
    args: Args,
    kwargs: Kwargs,
) -> Any:
    """Runs `function` in NumPy, in place of a run's write-back, and compares the two.

    A rank that lacks some of the inputs or outputs has nothing to compare, and leaves it to rank 0.
    Resident arrays are fetched whole.
    """
    if traced.standing == "follower" or any(
        x is None or type(x) is Spec for x in (*inputs, *outputs)
    ):
        return traced.finish(outputs, args, kwargs)
    found, arrays = traced.preview(outputs, args, kwargs)
    has_handles = any(isinstance(output, Resident) for output in outputs)
    finish = traced.finisher(outputs, args, kwargs) if has_handles else None
    switches.disabled = True
    try:
        expected = function(
            *map(fetched, args), **{name: fetched(it) for name, it in kwargs.items()}
        )
    finally:
        switches.disabled = False
    differences = [*_differences(found, expected, "the result")]
    for name, predicted, actual in arrays:
        differences += _differences(predicted, actual, f"`{name}` after the call")
    if differences:
        name = getattr(function, "__qualname__", repr(function))
        raise VerificationError(f"{name} differs from NumPy: {'; '.join(differences)}")
    return expected if finish is None else finish()


def verify_flush(
    place: str, found: list[Any], expected: list[Any], writes: list[tuple[Any, Any]]
) -> None:
    """Compares what the plan of a flush gave with what NumPy has since computed and written."""
    pairs = [*zip(found, expected, strict=True), *((new, target) for target, new in writes)]
    for ours, theirs in pairs:
        if theirs is not None and (difference := array_difference(ours, theirs)) is not None:
            raise VerificationError(
                f"the flush at {place} differs from NumPy: an array {difference}"
            )


def _differences(found: Any, expected: Any, place: str) -> Iterator[str]:
    if found is expected or type(expected) is Spec:
        return
    found, expected = fetched(found), fetched(expected)
    if is_container(expected) and type(found) is type(expected) and len(found) == len(expected):
        for (key, ours), (_, theirs) in zip(entries(found), entries(expected), strict=True):
            yield from _differences(ours, theirs, f"{place}[{key!r}]")
    elif isinstance(expected, np.ndarray | np.number | float | complex | int):
        if (difference := array_difference(np.asarray(found), np.asarray(expected))) is not None:
            yield f"{place} {difference}"
    elif type(found) is type(expected) and is_plain_class(type(found)):
        yield from _differences(fields(found), fields(expected), f"{place}.__dict__")
    elif type(found) is not type(expected) or is_container(found) or found != expected:
        yield f"{place} is {found!r}, not {expected!r}"


def array_difference(found: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> str | None:
    if found.shape != expected.shape or not np.can_cast(found.dtype, expected.dtype, "equiv"):
        return f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind in "fc":
        tolerance = 1e-4 if expected.dtype.char in "fF" else 1e-9
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(found, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
    else:
        wrong = found != expected
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"differs in {wrong.sum()} of {wrong.size} elements, "
        f"first at {first} with {found[first]} for {expected[first]}"
    )
