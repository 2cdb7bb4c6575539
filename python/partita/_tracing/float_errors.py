"""`np.errstate`, as a trace sees it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np

from partita._tracing.refusals import active, current, impure_refusal, inexact_refusal

_BITS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}


def errstate(**modes: Any) -> np.errstate:
    if (session := active.session) is None:
        return np.errstate(**modes)
    np.errstate(**modes)  # Checks the keywords.
    given: dict[str, Any] = {kind: modes.get(kind) or modes.get("all") for kind in _BITS}
    session.ignored_float_errors |= sum(_BITS[kind] for kind in given if given[kind] == "ignore")
    if session.limit is None:
        if not {*given.values()} <= {None, "ignore", "warn"}:
            raise impure_refusal(
                "np.errstate with a mode other than ignore or warn", "put it around the call"
            )
        return np.errstate(**modes)
    if "call" in modes or not {*given.values()} <= {None, "ignore", "warn"}:
        raise inexact_refusal("np.errstate with a mode other than ignore or warn")
    given.update((kind, "call") for kind in _BITS if given[kind] == "warn")
    return np.errstate(**given)


def while_tracing() -> AbstractContextManager[Any]:
    """An attempt ends at an error among known values, which later calls would not report."""
    if current().limit is None:
        return nullcontext()
    under: Any = "ignore" if np.geterr()["under"] == "ignore" else "call"
    return np.errstate(all="call", under=under, call=_refuse)


def _refuse(kind: str, bits: int) -> NoReturn:
    raise inexact_refusal(f"a floating-point error ({kind}) among known values")
