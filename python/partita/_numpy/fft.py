"""`numpy.fft`."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._array.ufuncs import store_exact
from partita._native import record
from partita._numpy.manipulation import roll

_OPPOSITE: dict[Any, str] = {None: "forward", "backward": "forward", "forward": "backward"}
_TRANSFORMS = {"fft": record.fft, "ifft": record.ifft, "rfft": record.rfft, "irfft": record.irfft}


def _hermitian(name: str, a: Any, n: Any, axis: int, norm: Any) -> Any:
    """`hfft` or `ihfft`: the real transform of the other direction, conjugated."""
    norm = _OPPOSITE.get(norm, norm)
    if name == "hfft":
        return record.irfft(as_array(a).conj(), n, axis, norm)
    return record.rfft(a, n, axis, norm).conj()


def _enter_one_axis(name: str, transform: Callable[..., Any]) -> None:
    @implements(f"numpy.fft.{name}")
    def one_axis(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        return store_exact(out, transform(a, n, axis, norm), "same_kind")


def _steps(name: str, a: Any, s: Any, axes: Any) -> list[tuple[str, Any, int]]:
    """The transform, length and axis of each step, in NumPy's order."""
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    whole = [a.shape[axis] for axis in axes]
    lengths = [None] * len(axes) if s is None else s
    lengths = [full if n == -1 else n for n, full in zip(lengths, whole, strict=True)]
    names = [name.replace("r", "")] * (len(axes) - 1) + [name]
    steps = list(zip(names, lengths, axes, strict=False))
    return steps if name == "irfft" else steps[::-1]


def _enter_several_axes(name: str, suffix: str, default_axes: Any) -> None:
    @implements(f"numpy.fft.{name}{suffix}")
    def several_axes(
        a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None
    ) -> Any:
        a = as_array(a)
        for step, length, axis in _steps(name, a, s, axes):
            a = _TRANSFORMS[step](a, length, axis, norm)
        return store_exact(out, a, "same_kind")


def _enter_shift(name: str, direction: int) -> None:
    @implements(f"numpy.fft.{name}")
    def shift(x: Any, axes: Any = None) -> Any:
        x = as_array(x)
        axes = range(x.ndim) if axes is None else np.atleast_1d(axes)
        return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


for _name, _transform in _TRANSFORMS.items():
    _enter_one_axis(_name, _transform)
    _enter_several_axes(_name, "2", (-2, -1))
    _enter_several_axes(_name, "n", None)
_enter_one_axis("hfft", partial(_hermitian, "hfft"))
_enter_one_axis("ihfft", partial(_hermitian, "ihfft"))
_enter_shift("fftshift", 1)
_enter_shift("ifftshift", -1)


def _points(n: Any) -> int:
    if not hasattr(n, "__index__"):
        raise ValueError("n should be an integer")
    return operator.index(n)


@implements("numpy.fft.fftfreq", creates=True)
def fftfreq(n: int, d: Any = 1.0) -> Any:
    index = record.arange(_points(n))
    return np.where(index < (n + 1) // 2, index, index - n) * (1.0 / (n * d))


@implements("numpy.fft.rfftfreq", creates=True)
def rfftfreq(n: int, d: Any = 1.0) -> Any:
    return record.arange(_points(n) // 2 + 1) * (1.0 / (n * d))
