"""Building matrices: triangles, diagonals and powers."""

import operator
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._numpy.creation import ones


@implements("numpy.vander")
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if (x := as_array(x)).ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    x = x.astype(np.promote_types(x.dtype, int))
    factors = record.full(x.dtype, (len(x), len(x) if N is None else operator.index(N)), 1)
    factors[:, 1:] = x[:, None]
    powers = factors.cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


@implements("numpy.tril")
def tril(m: Any, k: int = 0) -> Any:
    return record.tril(m, k)


@implements("numpy.triu")
def triu(m: Any, k: int = 0) -> Any:
    return record.triu(m, k)


@implements("numpy.tri", creates=True)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Any:
    return tril(ones((N, N if M is None else M), dtype), k)


@implements("numpy.diagflat")
def diagflat(v: Any, k: int = 0) -> Any:
    return record.diag(as_array(v).ravel(), k)
