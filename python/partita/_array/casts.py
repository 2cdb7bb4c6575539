"""Casts of which NumPy warns."""

from typing import Any

import numpy as np

from partita._tracing.containers import leaves
from partita._tracing.refusals import leave_to_numpy


def _is_complex(value: Any) -> bool:
    kind = getattr(value, "stands_for", type(value))
    if issubclass(kind, np.ndarray):
        return bool(value.dtype.kind == "c")
    return issubclass(kind, complex | np.complexfloating)


def note_cast(value: Any, dtype: Any) -> None:
    """Leaves it to NumPy to discard imaginary parts, since a plan would not warn."""
    if dtype is not None and np.dtype(dtype).kind in "iuf" and any(map(_is_complex, leaves(value))):
        leave_to_numpy("a cast from complex to real")
