"""A sparse matrix as an outline and plain arrays, which may be traced or real."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from partita._native import record
from partita._sparse import outlines
from partita._sparse.outlines import Outline, Shape
from partita._tracing.refusals import unsupported

#: The attributes that hold each format's indices.
_INDICES = {
    "csr": ("indices", "indptr"),
    "csc": ("indices", "indptr"),
    "coo": ("coords",),
    "dia": ("offsets",),
}
_CLASSES = frozenset(f"{format}_{kind}" for format in _INDICES for kind in ("array", "matrix"))
#: A product with fewer terms does not repay a call of a plan by itself.
LEAST_TERMS = 1 << 20


def is_sparse_class(kind: type) -> bool:
    """Whether it is one of SciPy's own, in a format that plans take."""
    name = kind.__name__
    return name in _CLASSES and getattr(sys.modules.get("scipy.sparse"), name, None) is kind


def is_sparse(value: Any) -> bool:
    if not is_sparse_class(type(value)):
        return False
    # With one row or column, SciPy may give a scalar for a vector.
    is_matrix = len(value.shape) == 2 and min(value.shape) > 1
    return is_matrix and all(name in vars(value) for name in _INDICES[value.format])


def multiplies_by_star(matrix: Any) -> bool:
    return type(matrix).__name__.endswith("_matrix")


def indices_of(matrix: Any, format: str) -> tuple[Any, ...]:
    found = tuple(getattr(matrix, name) for name in _INDICES[format])
    return tuple(found[0]) if format == "coo" else found


@functools.lru_cache(maxsize=16)
def _blank(format: str, family: str, shape: Shape) -> Any:
    blank = getattr(sys.modules["scipy.sparse"], f"{format}_{family}")(shape)
    for name in ("data", *_INDICES[format]):
        setattr(blank, name, None)
    return blank


def _assembled(format: str, family: str, shape: Shape, values: Any, indices: Sequence[Any]) -> Any:
    """SciPy's constructors would go through the arrays, and may copy them."""
    matrix = copy.copy(_blank(format, family, shape))
    matrix.data = values
    for name, it in zip(_INDICES[format], [indices] if format == "coo" else indices, strict=True):
        setattr(matrix, name, it)
    if format == "coo":
        matrix.has_canonical_format = False
    return matrix


def transpose_of(matrix: Any) -> Any:
    """As `matrix.T`, but not for diagonals."""
    format, _, family = type(matrix).__name__.partition("_")
    indices = indices_of(matrix, format)[:: -1 if format == "coo" else 1]
    return _assembled(outlines.TRANSPOSED[format], family, matrix.shape[::-1], matrix.data, indices)


_transposed = functools.lru_cache(maxsize=64)(Outline.transposed)


class Matrix(NamedTuple):
    outline: Outline
    #: The values, and then any indices that the outline does not hold.
    arrays: tuple[Any, ...]

    @classmethod
    def of(cls, outline: Outline, values: Any, indices: tuple[Any, ...]) -> Matrix:
        return cls(outline, (values,) if outline.format == "dia" else (values, *indices))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arrays[0].dtype  # type: ignore[no-any-return]

    def transposed(self) -> Matrix:
        values, *indices = self.arrays
        indices = indices[::-1] if self.outline.format == "coo" else indices
        return Matrix(_transposed(self.outline), (values, *indices))

    def in_scipy(self) -> Any:
        """For real arrays."""
        (format, shape), indices = self.outline[:2], self.arrays[1:]
        if format == "dia":
            indices = (np.array(self.outline.offsets, np.intp),)
        else:
            outlines.guessed(format, shape, indices)  # Raises if they have been spoilt.
        return _assembled(format, "array", shape, self.arrays[0], indices)

    def astype(self, dtype: np.dtype[Any]) -> Matrix:
        """For traced arrays, with indices of a type that the kernel reads."""
        values, *indices = self.arrays
        if any(it.dtype.kind != "i" for it in indices):
            raise unsupported("a sparse matrix whose indices are not signed integers")
        index_type = np.result_type(np.int32, *(it.dtype for it in indices))
        indices = [record.astype(it, index_type) for it in indices]
        return Matrix(self.outline, (record.astype(values, dtype), *indices))

    def times(self, x: Any) -> Any:
        """For a traced vector or matrix."""
        outline, dtype = self.outline, np.result_type(self.dtype, x.dtype)
        rows, columns = outline.shape
        if x.ndim not in (1, 2):
            raise unsupported(f"a sparse matrix's product with an array of {x.ndim} axes")
        if len(x) != columns:
            raise ValueError(f"matmul: dimension mismatch of {outline.shape} and {x.shape}")
        if dtype.itemsize < 4:
            raise unsupported(f"a sparse product of {dtype}")
        arrays = self.astype(dtype).arrays
        if outline.format == "dia":
            # Stored diagonals may be shorter than the matrix is wide, or longer.
            columns = min(columns, arrays[0].shape[1])
            outline, arrays = outline._replace(shape=(rows, columns)), (arrays[0][:, :columns],)
        if not (outline.bands or outline.offsets) or columns == 0 or x.size == 0:
            return record.full(dtype, (rows, *x.shape[1:]), 0)
        return record.sparse_product(outline, arrays, record.astype(x[:columns], dtype))
