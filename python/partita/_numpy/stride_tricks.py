"""`numpy.lib.stride_tricks`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from partita._array import windows
from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._tracing.refusals import unsupported


@implements("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    if writeable:
        raise unsupported("sliding_window_view with writeable=True")
    x = as_array(x)
    lengths = tuple(window_shape) if np.iterable(window_shape) else (window_shape,)
    axes = normalize_axis_tuple(
        range(x.ndim) if axis is None else axis, x.ndim, allow_duplicate=True
    )
    if len(lengths) != len(axes):
        raise ValueError(f"window_shape has {len(lengths)} lengths, for {len(axes)} axes")
    view = x
    for length, along in zip(lengths, axes, strict=True):
        view = record.sliding_windows(view, length, along)
    view = record.read_only(view)
    windows.note(view, x, axes)
    return view
