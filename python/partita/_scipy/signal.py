"""The convolutions of `scipy.signal`."""

import functools
import math
import sys
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._numpy import convolution
from partita._scipy import fft
from partita._scipy.neighbours import shifted
from partita._tracing.refusals import current, leave_to_numpy_where, unsupported

#: Up to this many taps, shifted slices are quicker than transforms.
_MOST_SHIFTED_TAPS = 81


def _operands(in1: Any, in2: Any, mode: Any) -> tuple[Any, Any]:
    a, b = as_array(in1), as_array(in2)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if any(x.size == 0 or x.ndim == 0 or x.dtype == bool for x in (a, b)):
        raise unsupported("a convolution of bools, scalars or empty arrays")
    return a, b


def _larger_first(a: Any, b: Any, mode: str, axes: Any) -> tuple[Any, Any]:
    """Only the mode "valid" does not care which comes first."""
    if mode != "valid" or all(a.shape[axis] >= b.shape[axis] for axis in axes):
        return a, b
    if any(a.shape[axis] > b.shape[axis] for axis in axes):
        raise ValueError("For 'valid' mode, one must be at least as large as the other")
    return b, a


def _is_within(kernel: Any, x: Any) -> bool:
    return all(m <= n for m, n in zip(kernel.shape, x.shape, strict=True))


def _by_shifts(x: Any, kernel: Any, mode: str) -> Any:
    for axis, n in enumerate(kernel.shape):
        widths = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
        x = record.pad(x, axis, widths, (0, 0))
    taps = kernel.reshape(-1)[::-1]
    terms = (it * taps[k] for k, it in enumerate(shifted(x, kernel.shape)))
    return record.copy(functools.reduce(np.add, terms), "C")


def _smooth_length(least: int) -> int:
    """The first even length from `least` on that has no prime factor above 5."""
    odd_parts: list[int] = [3**threes * 5**fives for threes in range(5) for fives in range(4)]
    return min(odd << max((-(-least // odd) - 1).bit_length(), 1) for odd in odd_parts)


def _by_transforms(a: Any, b: Any, mode: str, axes: list[int]) -> Any:
    whole = {axis: a.shape[axis] + b.shape[axis] - 1 for axis in axes}
    lengths = {axis: _smooth_length(length) for axis, length in whole.items()}
    if a.dtype.kind == "c":
        spectra = [fft.complex_transform(x, lengths, False) for x in (a, b)]
        full = fft.complex_transform(spectra[0] * spectra[1], lengths, True)
    else:
        full = fft.to_real(fft.from_real(a, lengths) * fft.from_real(b, lengths), lengths)
    cuts = []
    for axis, (n, m) in enumerate(zip(a.shape, b.shape, strict=True)):
        length = whole.get(axis, max(n, m))
        kept = n if mode == "same" else n - m + 1 if mode == "valid" and axis in axes else length
        cuts.append(slice((length - kept) // 2, (length - kept) // 2 + kept))
    return record.copy(full[tuple(cuts)] * (1 / math.prod(lengths.values())), "C")


@implements("scipy.signal.fftconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = _operands(in1, in2, mode)
    if not (axes := list(range(a.ndim)) if axes is None else fft.axes_of(a, axes)):
        raise ValueError("when provided, axes cannot be empty")
    axes = [axis for axis in axes if a.shape[axis] > 1 and b.shape[axis] > 1]
    others = [(a.shape[axis], b.shape[axis]) for axis in range(a.ndim) if axis not in axes]
    if any(n != m and min(n, m) > 1 for n, m in others):
        raise ValueError(f"incompatible shapes for in1 and in2: {a.shape} and {b.shape}")
    if not axes:
        raise unsupported("fftconvolve along no axis that is longer than 1 in both operands")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in (a, b)))
    a, b = (x.astype(dtype) for x in _larger_first(a, b, mode, axes))
    is_finite = np.isfinite(a).all(tuple(axes), keepdims=True) & np.isfinite(b).all()
    if current().must_equal_numpy:
        leave_to_numpy_where(~is_finite.all(), "SciPy's transform of NaN or an infinity")
    if b.size > _MOST_SHIFTED_TAPS or not _is_within(b, a) or any(m > 1 for _, m in others):
        return _by_transforms(a, b, mode, axes)
    result = _by_shifts(a, b, mode)
    if current().must_equal_numpy:
        return result
    spoilt = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
    return np.where(is_finite, result, spoilt).copy()


def _chosen_method(a: Any, b: Any, mode: str) -> str:
    """SciPy's choice shows in how NaN spreads. It depends on values only beside integers."""
    likes = [np.broadcast_to(0.0, x.shape) for x in (a, b)]
    method = str(sys.modules["scipy.signal"].choose_conv_method(*likes, mode))
    if (a.dtype.kind in "iu") != (b.dtype.kind in "iu"):
        # SciPy sums large values directly, and raises for those that are not finite.
        bound = abs(a).max().astype(float) * abs(b).max() * min(a.size, b.size)
        is_beyond = ~(bound < (2.0**51 if method == "fft" else np.inf))
        leave_to_numpy_where(is_beyond, "SciPy's choice of method for these values")
    return method


@implements("scipy.signal.convolve")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    a, b = _larger_first(a, b, mode, range(a.ndim))
    dtype = np.result_type(a, b)
    if (_chosen_method(a, b, mode) if method == "auto" else method) == "fft":
        if dtype.kind not in "fc":
            raise unsupported("a convolution of integers by transforms", 'method="direct"')
        return fftconvolve(a, b, mode).astype(dtype)
    if a.ndim == 1 and (mode != "same" or len(a) >= len(b)):
        return convolution.convolve(a, b, mode)
    if not _is_within(b, a):
        raise unsupported("a direct convolution with a kernel that is larger than the input")
    return _by_shifts(a.astype(dtype), b.astype(dtype), mode)


@implements("scipy.signal.correlate")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = _operands(in1, in2, mode)
    if method == "direct" and not _is_within(b, a):
        raise unsupported("a direct correlation with a kernel that is larger than the input")
    return convolve(a, record.flip(b, None).conj(), mode, method)
