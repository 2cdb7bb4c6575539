"""`scipy.special`, other than its ufuncs."""

from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is not None:
        dtype = record.result_type((a, b, 1.0))
        a, b = np.broadcast_arrays(*(record.astype(x, dtype) for x in (a, b)))
        a = np.where(b == 0, -np.inf, a)
    a = np.atleast_1d(record.astype(a, record.result_type((a, 1.0))))
    peak = a.real.max(axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    # The largest terms are counted apart, or adding 1 would round the small ones away.
    is_peak, weights = a == peak, 1.0 if b is None else b
    large = np.where(is_peak, weights, 0.0).astype(a.dtype).sum(axis, keepdims=True)
    small = np.where(is_peak, 0.0, weights * np.exp(a - peak)).sum(axis, keepdims=True)
    total = large + small
    logarithm = np.where(large == 1, np.log1p(small), np.log(total))
    if return_sign:
        logarithm = np.where(total.real > 0, logarithm.real, np.log(abs(total)))
    sign = np.sign(total if a.size else logarithm)
    results = [r if keepdims else r.squeeze(axis)[()] for r in (logarithm + peak, sign)]
    return tuple(results) if return_sign else results[0]


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    peak = x.max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
