"""The class that a traced value shows to `match` and to `functools.singledispatch`."""

import functools
import sys
from typing import Any

_FUNCTOOLS = vars(functools)


def _apparent(value: Any) -> Any:
    frame = sys._getframe(1)
    # Only clones have builtins that are not a plain dict.
    is_users = type(frame.f_builtins) is not dict or frame.f_globals is _FUNCTOOLS
    return value.stands_for if is_users else type(value)


#: For `__class__`. Partita and other libraries still see the true one, since there is no data.
APPARENT_CLASS: Any = property(_apparent)
