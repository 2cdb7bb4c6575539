"""Places in the user's code, as the hooks give them."""

import atexit
import functools
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

#: The file, the line, the column, and whether the numbers there are written out.
Site = tuple[str, int, int, bool]

#: The globals of each file that has a twin, where Python notes which warnings it has shown.
globals_of: dict[str, dict[str, Any]] = {}
# Python would never release globals that are still held, nor write the files that they leave open.
atexit.register(globals_of.clear)
#: The qualified name of every relay.
DEFERRED = "<deferred operation>"
_CALL = (lambda action, /, *args, **kwargs: action(*args, **kwargs)).__code__


def named(site: Site | None) -> str:
    """The place in words that are the same on every host."""
    return "the end" if site is None else f"{os.path.basename(site[0])}:{site[1]}"


@functools.lru_cache(maxsize=4096)
def relay_at(file: str, line: int, name: str = DEFERRED) -> Callable[..., Any]:
    """A function that calls another from that line, which warnings and tracebacks then name."""
    code = _CALL.replace(co_filename=file, co_firstlineno=line, co_name=name, co_qualname=DEFERRED)
    return FunctionType(code, globals_of.get(file, {}))


# These hold the same globals as `globals_of`.
atexit.register(relay_at.cache_clear)
