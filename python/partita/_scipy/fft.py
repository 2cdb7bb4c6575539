"""`scipy.fft`."""

import functools
import math
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._array.operands import along, as_array
from partita._array.table import FUNCTIONS, implements
from partita._native import record
from partita._numpy import fft as _numpy_fft  # noqa: F401  It enters the shifts.
from partita._scipy import fourier
from partita._scipy.backends import has_other_backend
from partita._tracing.refusals import current, leave_to_numpy, unsupported
from partita._tracing.tape import Phrase

#: The length of the transform along each axis, in the caller's order.
Lengths = dict[int, int]


def _operand(value: Any, workers: Any, plan: Any, overwrite: bool) -> Any:
    tape = current().tape
    if tape.pin(tape.call(has_other_backend), Phrase("the backend of scipy.fft")):
        raise unsupported("a transform by another backend than SciPy's")
    if plan is not None:
        raise unsupported("a transform with plan=")
    if workers is not None and (workers == 0 or workers < -(os.cpu_count() or 1)):
        raise ValueError(f"workers value out of range; got {workers}")
    if workers not in (None, 1):
        leave_to_numpy("a transform on SciPy's own threads")
    x = as_array(value)
    if x.size == 0:
        raise unsupported("a transform of an empty array")
    if overwrite:
        leave_to_numpy("a transform in place")
    return x if x.dtype.kind in "fc" else x.astype(float)


def _integers(values: Any, name: str) -> list[int]:
    try:
        return [operator.index(it) for it in (values if np.iterable(values) else [values])]
    except TypeError as error:
        raise ValueError(f"{name} must be a scalar or iterable of integers") from error


def axes_of(x: Any, axes: Any) -> list[int]:
    listed = _integers(axes, "axes")
    if not all(-x.ndim <= axis < x.ndim for axis in listed):
        raise ValueError("axes exceeds dimensionality of input")
    if len({axis % x.ndim for axis in listed}) < len(listed):
        raise ValueError("all axes must be unique")
    return [axis % x.ndim for axis in listed]


def _lengths(x: Any, shape: Any, axes: Any, is_halved: bool) -> Lengths:
    """With `is_halved`, the last of the axes holds half of a spectrum."""
    given = None if shape is None else _integers(shape, "shape")
    if axes is None and given is not None and len(given) > x.ndim:
        raise ValueError("shape requires more axes than are present")
    if axes is None:
        axes = range(0 if given is None else x.ndim - len(given), x.ndim)
    if not (axes := axes_of(x, axes)):
        raise unsupported("a transform along no axis")
    if given is None:
        given = [x.shape[axis] for axis in axes]
        given[-1] = 2 * (given[-1] - 1) if is_halved else given[-1]
    if len(given) != len(axes):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return {axis: x.shape[axis] if n == -1 else n for axis, n in zip(axes, given, strict=True)}


def _length(x: Any, n: Any, axis: int, is_halved: bool) -> Lengths:
    whole = 2 * (x.shape[axis] - 1) if is_halved else x.shape[axis]
    return {axis % x.ndim: whole if n is None else operator.index(n)}


def _resized(x: Any, lengths: Lengths) -> Any:
    for axis, length in lengths.items():
        x = along(x, axis, slice(length))
        if length > x.shape[axis]:
            x = record.pad(x, axis, (0, length - x.shape[axis]), (0, 0))
    return x


def _by_rows(transform: Callable[..., Any], x: Any, axis: int, *options: Any) -> Any:
    return record.moveaxis(transform(record.moveaxis(x, axis, -1), *options), -1, axis)


def complex_transform(x: Any, lengths: Lengths, is_inverse: bool) -> Any:
    """Like the others below, it does not scale."""
    if x.dtype.kind != "c" and lengths:
        spectrum = _mirrored(from_real(x, lengths), lengths)
        return spectrum.conj() if is_inverse else spectrum
    for axis, n in reversed(lengths.items()):
        x = record.ifft(x, n, axis, "forward") if is_inverse else record.fft(x, n, axis, None)
    return x


def _mirrored(half: Any, lengths: Lengths) -> Any:
    """The whole spectrum of real values."""
    *others, last = lengths
    rest = along(half, last, slice((lengths[last] - 1) // 2, 0, -1)).conj()
    for axis in others:
        rest = record.roll(record.flip(rest, axis), 1, axis)
    return record.concatenate([half, rest], last)


def from_real(x: Any, lengths: Lengths) -> Any:
    if x.dtype.kind == "c":
        raise TypeError("x must be a real sequence")
    *others, (axis, length) = lengths.items()
    half = _by_rows(fourier.half_spectrum, _resized(x, {axis: length}), axis)
    return complex_transform(half, dict(others), False)


def to_real(x: Any, lengths: Lengths) -> Any:
    *others, (axis, length) = lengths.items()
    half = _resized(x.astype(np.result_type(x, np.complex64)), {axis: length // 2 + 1})
    return _by_rows(fourier.real_signal, complex_transform(half, dict(others), True), axis, length)


def _check_lengths(lengths: Lengths, is_halved: bool = False) -> None:
    if is_halved and [*lengths.values()][-1] == 0:
        raise unsupported("a real transform back to no points")
    if min(lengths.values()) < 1:
        raise ValueError(f"invalid number of data points ({min(lengths.values())}) specified")


def _scaled(y: Any, points: int, norm: Any, is_inverse: bool) -> Any:
    powers = {None: is_inverse, "backward": is_inverse, "ortho": 0.5, "forward": not is_inverse}
    if norm not in powers:
        raise ValueError(f'Invalid norm value {norm!r}, should be "backward", "ortho" or "forward"')
    return record.copy(y * float(points) ** -powers[norm] if powers[norm] else y, "C")


_FOURIER: dict[str, Callable[[Any, Lengths], Any]] = {
    "fft": functools.partial(complex_transform, is_inverse=False),
    "ifft": functools.partial(complex_transform, is_inverse=True),
    "rfft": from_real,
    "irfft": to_real,
    "hfft": lambda x, lengths: to_real(x.conj(), lengths),
    "ihfft": lambda x, lengths: from_real(x, lengths).conj(),
}


def _enter_fourier(name: str) -> None:
    is_halved = name in ("irfft", "hfft")

    def transform(x: Any, lengths: Lengths, norm: Any) -> Any:
        _check_lengths(lengths, is_halved)
        return _scaled(_FOURIER[name](x, lengths), math.prod(lengths.values()), norm, "i" in name)

    @implements(f"scipy.fft.{name}")
    def one_axis(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        x = _operand(x, workers, plan, overwrite_x)
        return transform(x, _length(x, n, axis, is_halved), norm)

    def enter_several_axes(suffix: str, default_axes: Any) -> None:
        @implements(f"scipy.fft.{name}{suffix}")
        def several_axes(
            x: Any,
            s: Any = None,
            axes: Any = default_axes,
            norm: Any = None,
            overwrite_x: bool = False,
            workers: Any = None,
            *,
            plan: Any = None,
        ) -> Any:
            x = _operand(x, workers, plan, overwrite_x)
            return transform(x, _lengths(x, s, axes, is_halved), norm)

    enter_several_axes("2", (-2, -1))
    enter_several_axes("n", None)


def _trigonometric(
    name: str, x: Any, kind: Any, lengths: Lengths, norm: Any, orthogonalize: Any
) -> Any:
    if x.dtype.kind == "c":
        leave_to_numpy("a cosine or sine transform of complex values")
        # SciPy ignores `orthogonalize` here.
        parts = [_trigonometric(name, it, kind, lengths, norm, None) for it in (x.real, x.imag)]
        return record.ufunc("complex", parts, None)
    _check_lengths(lengths)
    is_inverse, is_sine = name.startswith("i"), name.endswith("dst")
    if (kind := operator.index(kind)) not in (1, 2, 3, 4):
        raise ValueError(f"invalid {name[-3:].upper()} type")
    if kind == 1 and not is_sine and min(lengths.values()) == 1:
        raise unsupported("a cosine transform of type 1 of one point")
    if kind == 4 and any(n % 2 for n in lengths.values()):
        leave_to_numpy("a transform of type 4 and of odd length")
    kind = {2: 3, 3: 2}.get(kind, kind) if is_inverse else kind
    options = kind, norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    x = _resized(x, lengths)
    for axis in lengths:
        x = _by_rows(fourier.sine if is_sine else fourier.cosine, x, axis, *options)
    extra = 0 if kind > 1 else 1 if is_sine else -1
    return _scaled(x, math.prod(2 * (n + extra) for n in lengths.values()), norm, is_inverse)


def _leave_if_laid_out_otherwise(given: Any, lengths: Lengths) -> None:
    """SciPy transforms its copy of integers in place, so the result has that copy's strides."""
    x = as_array(given)
    is_cut = any(length < x.shape[axis] for axis, length in lengths.items())
    if x.dtype.kind not in "fc" and (is_cut or not x.flags.c_contiguous):
        leave_to_numpy("a cosine or sine transform of integers that are cut or out of order")


def _enter_trigonometric(name: str) -> None:
    @implements(f"scipy.fft.{name}")
    def one_axis(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        values = _operand(x, workers, None, overwrite_x)
        _leave_if_laid_out_otherwise(x, lengths := _length(values, n, axis, False))
        return _trigonometric(name, values, type, lengths, norm, orthogonalize)

    @implements(f"scipy.fft.{name}n")
    def several_axes(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        orthogonalize: Any = None,
    ) -> Any:
        values = _operand(x, workers, None, overwrite_x)
        _leave_if_laid_out_otherwise(x, lengths := _lengths(values, s, axes, False))
        return _trigonometric(name, values, type, lengths, norm, orthogonalize)


for _name in _FOURIER:
    _enter_fourier(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _enter_trigonometric(_name)
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    _entry = FUNCTIONS[f"numpy.fft.{_name}"]
    implements(f"scipy.fft.{_name}", creates=_entry.creates)(_entry.implementation)
