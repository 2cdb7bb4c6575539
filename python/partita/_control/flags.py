"""Logic on truth values, each of which is a bool or a traced one."""

from typing import Any

from partita._native import record


def _apply(name: str, *flags: Any) -> Any:
    return record.item(record.ufunc(name, flags, None), True)


def negated(flag: Any) -> Any:
    return not flag if type(flag) is bool else _apply("logical_not", flag)


def both(first: Any, second: Any) -> Any:
    if type(first) is bool:
        return second if first else False
    return both(second, first) if type(second) is bool else _apply("logical_and", first, second)


def either(first: Any, second: Any) -> Any:
    if type(first) is bool:
        return True if first else second
    return either(second, first) if type(second) is bool else _apply("logical_or", first, second)
