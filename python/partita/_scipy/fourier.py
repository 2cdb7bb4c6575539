"""Unscaled cosine and sine transforms of real rows, from Fourier transforms."""

import math
from typing import Any

import numpy as np

from partita._native import record

_MOST_TABULATED = 1 << 12
#: A product with the matrix of cosines is quicker for rows up to this length.
_LONGEST_MULTIPLIED = 64


def _phases(count: int, step: float, like: Any) -> Any:
    """`exp(1j * step * k)` for each `k` below `count`. Many are the products of two tables."""
    dtype = np.result_type(like.dtype, np.complex64)
    if count <= _MOST_TABULATED:
        return record.constant(np.exp(1j * step * np.arange(count)).astype(dtype))
    side = math.isqrt(count) + 1
    coarse, fine = (np.exp(1j * by * np.arange(side)).astype(dtype) for by in (side * step, step))
    return record.outer(coarse, fine).reshape(-1)[:count]


def _complex(real: Any, imag: Any) -> Any:
    return record.ufunc("complex", [real, imag], None)


def _joined(*parts: Any) -> Any:
    return record.concatenate(parts, -1)


def _interleaved(even: Any, odd: Any) -> Any:
    both = record.full(even.dtype, (*even.shape[:-1], even.shape[-1] + odd.shape[-1]), 0)
    both[..., ::2], both[..., 1::2] = even, odd
    return both


def half_spectrum(x: Any) -> Any:
    """`rfft`."""
    return record.rfft(x, None, -1, None)


def real_signal(half: Any, length: int) -> Any:
    """`irfft`, unscaled."""
    return record.irfft(half, length, -1, "forward")


def _cosine_1(x: Any) -> Any:
    return half_spectrum(_joined(x, x[..., -2:0:-1])).real


def _cosine_2(x: Any) -> Any:
    """Makhoul's algorithm."""
    length = x.shape[-1]
    half = half_spectrum(_joined(x[..., ::2], x[..., 1::2][..., ::-1]))
    half = half * (2 * _phases(half.shape[-1], -math.pi / (2 * length), x))
    return _joined(half.real, -half.imag[..., (length - 1) // 2 : 0 : -1])


def _cosine_3(x: Any) -> Any:
    length = x.shape[-1]
    count = length // 2 + 1
    half = _joined(x[..., :1], _complex(x[..., 1:count], -x[..., :0:-1][..., : count - 1]))
    signal = real_signal(half * _phases(count, math.pi / (2 * length), x), length)
    return _interleaved(signal[..., : (length + 1) // 2], signal[..., ::-1][..., : length // 2])


def _cosine_4(x: Any) -> Any:
    length = x.shape[-1]
    if length % 2 == 0:
        phases = _phases(length // 2, -math.pi / length, x)
        z = record.fft(_complex(x[..., ::2], x[..., ::-2]) * phases, None, -1, None)
        z = z * (phases * complex(2 * np.exp(-0.25j * math.pi / length)))
        return _interleaved(z.real, -z.imag[..., ::-1])
    phases = _phases(length, -math.pi / (2 * length), x)
    spectrum = record.fft(x * phases, 2 * length, -1, None)[..., :length]
    return (spectrum * (phases * complex(2 * np.exp(-0.25j * math.pi / length)))).real


def _cosine_matrix(length: int, kind: int) -> Any:
    """A row for each point, and a column for each frequency."""
    points = np.arange(length)[:, None] + 0.5 * (kind in (2, 4))
    frequencies = np.arange(length) + 0.5 * (kind in (3, 4))
    half_turn = length - (kind == 1)
    # Whole turns are taken off exactly, since a large angle would lose its last digits.
    angles = (points * frequencies + half_turn) % (2 * half_turn) - half_turn
    matrix = 2 * np.sin(math.pi / half_turn * (half_turn / 2 - abs(angles)))
    matrix[{1: [0, -1], 3: [0]}.get(kind, [])] /= 2
    return matrix


def _alternating(x: Any) -> Any:
    return np.where(record.arange(x.shape[-1]) % 2, -x, x)


def _ends_scaled(x: Any, factor: float, both: bool) -> Any:
    at = record.arange(x.shape[-1])
    is_end = (at == 0) | (at == x.shape[-1] - 1) if both else at == 0
    return x * np.where(is_end, factor, 1.0).astype(x.dtype)


def cosine(x: Any, kind: int, orthogonalize: bool) -> Any:
    if orthogonalize and kind in (1, 3):
        x = _ends_scaled(x, math.sqrt(2), kind == 1)
    if (length := x.shape[-1]) <= _LONGEST_MULTIPLIED:
        matrix = record.constant(_cosine_matrix(length, kind).astype(x.dtype))
        y = (x.reshape(-1, length) @ matrix).reshape(x.shape)
    else:
        y = (_cosine_1, _cosine_2, _cosine_3, _cosine_4)[kind - 1](x)
    return _ends_scaled(y, math.sqrt(0.5), kind == 1) if orthogonalize and kind <= 2 else y


def sine(x: Any, kind: int, orthogonalize: bool) -> Any:
    if kind == 1:
        zero = record.full(x.dtype, (*x.shape[:-1], 1), 0)
        return half_spectrum(_joined(zero, -x, zero, x[..., ::-1])).imag[..., 1:-1]
    if kind == 2:
        return cosine(_alternating(x), kind, orthogonalize)[..., ::-1]
    return _alternating(cosine(x[..., ::-1], kind, orthogonalize))
