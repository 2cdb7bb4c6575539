"""The hooks of `not`, `and`, `or` and conditional expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partita._array.array import TracedArray
from partita._array.number import is_host_number
from partita._control.branches import Branch
from partita._control.flags import both, either, negated
from partita._control.sites import Site
from partita._control.variables import Variables
from partita._native import record
from partita._tracing.capture import cell_value
from partita._tracing.refusals import current

__all__ = ["chosen", "is_bool", "joined", "joined_tests", "negated", "truth"]

#: What this module calls, it calls for the user.
_RELAYS_CALLS = True

Side = Callable[[], Any]


def truth(value: Any) -> Any:
    """`bool(value)`, which stays traced if it is known only when the program runs."""
    if type(value) is not TracedArray or value.size != 1:
        return bool(value)
    if (flow := current().flow) is None or not flow.leaves_to_run(value):
        return bool(value)
    if value._form == "weak" and value.dtype == bool:
        return value
    return record.item(record.astype(value, bool), True)


def is_bool(value: Any, constant: bool) -> Any:
    """`value is True`, or `value is False`."""
    if type(value) is not TracedArray or value.stands_for is not bool:
        return value is constant
    return truth(value) if constant else negated(truth(value))


def chosen(site: Site, test: Any, then: Side, otherwise: Side) -> Any:
    if type(test) is bool:
        return then() if test else otherwise()
    variables = Variables((then, otherwise))
    for is_first in Branch(variables, site).sides(test):
        variables.result.cell_contents = then() if is_first else otherwise()
    return variables.result.cell_contents


def joined(site: Site, first: Any, rest: Side, is_and: bool) -> Any:
    """`first and rest()`, or `first or rest()`."""
    sides = (rest, lambda: first) if is_and else (lambda: first, rest)
    return chosen(site, truth(first), *sides)


def joined_tests(site: Site, first: Any, rest: Side, is_and: bool, is_simple: bool) -> Any:
    """As `joined`, for truth values. `rest` is simple if it only compares variables."""
    if type(first) is bool:
        return rest() if first is is_and else first
    read = map(cell_value, rest.__closure__ or ())
    if is_simple and all(type(it) is TracedArray or is_host_number(it) for it in read):
        # Comparing numbers does no harm, and costs less than a branch.
        return (both if is_and else either)(first, rest())
    sides = (rest, lambda: False) if is_and else (lambda: True, rest)
    return chosen(site, first, *sides)
