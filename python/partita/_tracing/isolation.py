"""Whether an op can share data with the function around it, other than through its arguments."""

import dis
from types import FunctionType, ModuleType
from typing import Any

from partita._tracing import name_uses, trust
from partita._tracing.origins import UserCode

_REBINDING = {dis.opmap[name] for name in ("STORE_GLOBAL", "STORE_DEREF", "DELETE_GLOBAL")}


def is_isolated(value: Any, user: UserCode, seen: set[int] | None = None) -> bool:
    """Whether all that it reaches by name is immutable or a library's, and is never rebound."""
    seen = set() if seen is None else seen
    value = getattr(value, "_function", value) if trust.home(type(value)) == "partita" else value
    if id(value) in seen or trust.is_immutable(value):
        return True
    seen.add(id(value))
    if isinstance(value, ModuleType):
        return not user.owns_module(value)
    if type(value) is not FunctionType or not user.wrote(value.__code__):
        return callable(value) and (trust.is_function(value) or trust.is_pure(value, exact=False))
    codes = list(name_uses.nested(value.__code__))
    if any(not _REBINDING.isdisjoint(code.co_code[::2]) for code in codes):
        return False
    variables = value.__globals__
    reached = [variables[name] for code in codes for name in code.co_names if name in variables]
    try:
        reached += [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # A variable has no value yet.
        return False
    reached += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return all(is_isolated(item, user, seen) for item in reached)
