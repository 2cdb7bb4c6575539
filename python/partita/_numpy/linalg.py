"""`numpy.linalg`: solves, factorisations and norms."""

from typing import Any

import numpy as np

# NumPy returns these named tuples but does not export them.
from numpy.linalg._linalg import EighResult, QRResult, SlogdetResult, SVDResult

from partita._array import installed
from partita._array.operands import as_array, flattened_over
from partita._array.table import implements
from partita._array.ufuncs import store_exact
from partita._native import record
from partita._tracing.refusals import leave_to_numpy, unsupported

_NO_MAXIMUM = "zero-size array to reduction operation maximum which has no identity"
_LARGE_SIDE, _TALL = 256, 33


@implements("numpy.linalg.solve")
def solve(a: Any, b: Any) -> Any:
    return record.solve(a, b)


@implements("numpy.linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    if upper:
        return record.cholesky(record.swapaxes(a, -1, -2)).mT.copy()
    return record.cholesky(a)


@implements("numpy.linalg.inv")
def inv(a: Any) -> Any:
    return record.inv(a)


@implements("numpy.linalg.det")
def det(a: Any) -> Any:
    return record.det(a)


@implements("numpy.linalg.slogdet")
def slogdet(a: Any) -> Any:
    return SlogdetResult._make(record.slogdet(a))


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: int) -> Any:
    a = as_array(a)
    power = record.matrix_power(a, n)
    if n == 0:
        return record.full_like(a, power, power.dtype)
    return a if n == 1 else power


@implements("numpy.linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"np.linalg.qr with mode={mode!r}")
    q, r = record.qr(a, mode == "complete")
    if r.ndim > 2 and not as_array(a).flags.c_contiguous:
        # NumPy cuts R from a copy of the stack, whose layout it then follows.
        cut = record.full_like(as_array(a)[..., : r.shape[-2], :], r, r.dtype)
        r = as_array(np.triu(cut))
    return r if mode == "r" else QRResult._make((q, r))


@implements("numpy.linalg.eigh")
def eigh(a: Any, UPLO: str = "L") -> Any:
    leave_to_numpy("the choice of eigenvectors")
    return EighResult._make(record.eigh(a, UPLO))


def _leave_large_spectrum(a: Any) -> None:
    """LAPACK is quicker on one large matrix, unless it is so tall that a plan shares its rows."""
    shape = as_array(a).shape
    if len(shape) == 2 and min(shape) >= _LARGE_SIDE and shape[0] < _TALL * shape[1]:
        leave_to_numpy("the spectrum of one large matrix")


@implements("numpy.linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    _leave_large_spectrum(a)
    return record.eigvalsh(a, UPLO)


def _general(a: Any, hermitian: bool) -> Any:
    """`a`, or the Hermitian matrix that its lower triangle stands for."""
    a = as_array(a)
    if not hermitian:
        return a
    below = np.tril(a, -1)
    return below + below.mT.conj() + np.tril(np.triu(a)).real


@implements("numpy.linalg.svd")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if compute_uv:
        leave_to_numpy("the choice of singular vectors")
    a = _general(a, hermitian)
    return SVDResult._make(record.svd(a, full_matrices)) if compute_uv else svdvals(a)


@implements("numpy.linalg.svdvals")
def svdvals(x: Any, /) -> Any:
    _leave_large_spectrum(x)
    return record.svdvals(x)


def _rounding_cutoff(a: Any, dtype: Any) -> Any:
    return max(as_array(a).shape[-2:], default=1) * np.finfo(dtype).eps


@implements("numpy.linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    a = _general(a, hermitian)
    if rcond is None:
        rcond = _rounding_cutoff(a, np.result_type(a.dtype, 1.0)) if rtol is None else rtol
    return record.pinv(a, rcond)


@implements("numpy.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    cutoff = as_array(_rounding_cutoff(a, float) if rcond is None else rcond)
    return record.lstsq(a, b, np.where(cutoff < 0, np.finfo(float).eps / 2, cutoff))


@implements("numpy.linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if as_array(A).ndim < 2:
        return record.item(as_array(A).any().astype(int), True)
    s = svdvals(_general(A, hermitian))
    if tol is not None:
        return (s > as_array(tol)[..., None]).sum(-1)
    if not (s.shape[-1] or installed.RANK_TAKES_EMPTY_AXES):
        raise ValueError(_NO_MAXIMUM)
    rtol = _rounding_cutoff(A, s.dtype) if rtol is None else rtol
    return (s > as_array(rtol)[..., None] * s[..., :1]).sum(-1)


@implements("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    result = record.norm(x, ord, (axis, keepdims))
    if not installed.NORM_TAKES_EMPTY_AXES and _is_greatest_of_none(as_array(x).shape, ord, axis):
        raise ValueError(_NO_MAXIMUM)
    return result


def _is_greatest_of_none(shape: tuple[int, ...], order: Any, axis: Any) -> bool:
    lengths = shape if axis is None else [shape[at] for at in np.atleast_1d(axis)]
    if len(lengths) == 2 and order in (1, 2):
        return not (lengths[1] if order == 1 else min(lengths))
    return bool(order == np.inf and not lengths[0])


@implements("numpy.linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements("numpy.linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    vectors, shape = flattened_over(as_array(x), axis, keepdims)
    return norm(vectors, ord, -1).reshape(shape)[()]


@implements("numpy.trace", method=True)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return store_exact(out, record.trace(a, offset, (axis1, axis2), dtype))
