"""The stand-in for a sparse matrix. Its arrays are inputs, and its outline is guarded."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from partita._array.array import TracedArray
from partita._native import record
from partita._sparse import outlines
from partita._sparse.matrices import LEAST_TERMS, Matrix, indices_of, is_sparse, multiplies_by_star
from partita._sparse.outlines import Outline
from partita._tracing import foreign, proxies
from partita._tracing.limit import Limit
from partita._tracing.origins import is_ours
from partita._tracing.refusals import inexact_refusal, is_clone, unsupported

if TYPE_CHECKING:
    from partita._tracing.capture import Capture

_DESCRIPTIONS = ("dtype", "format", "ndim", "nnz", "shape", "size")


def _outline_of(limit: Limit | None, matrix: Any) -> Outline | None:
    """A guess will do only where `jit` can run the function itself if that turns out wrong."""
    if not is_sparse(matrix):
        return None
    find = outlines.measured if limit is None or limit.is_needed else outlines.guessed
    return find(matrix.format, matrix.shape, indices_of(matrix, matrix.format))


class Sparse(foreign.Foreign):
    def __init__(
        self, capture: Capture, slot: int, name: str, source: Sparse | None = None
    ) -> None:
        """It may be the transpose of a `source`, whose arrays it then shares."""
        self._source, self._outline = source, None
        if source is None:
            super().__init__(capture, slot, name)
        else:
            # With no guard, a call need not make the real transpose.
            proxies.State.__init__(self, capture, slot, name)

    def proxy_class(self) -> type:
        return _proxy_class(super().proxy_class(), multiplies_by_star(self.real))

    def apparent_class(self, frame: FrameType) -> Any:
        """SciPy's `issparse` must know it too."""
        is_plain = is_clone(frame) or is_ours(frame.f_code.co_filename)
        return super().apparent_class(frame) if is_plain else type(self.real)

    def refusal(self) -> Any:
        return unsupported(
            f"any use of the sparse matrix `{self.name}` but in a product or a solve"
        )

    def get(self, name: str) -> Any:
        return self._transpose().proxy if name == "T" else super().get(name)

    def _attribute(self, name: str) -> Any:
        tape = self.capture.tape
        if name in _DESCRIPTIONS:
            return tape.pin(tape.attribute(self.slot, name), f"{self.name}.{name}")
        if name == "dot":
            return lambda other: self.product(other, is_on_right=False)
        if name == "transpose":
            return lambda *args, **kwargs: self._refuse() if args or kwargs else self.get("T")
        if self._source is None:
            return super()._attribute(name)
        if name == "coords":
            return self._source.get(name)[::-1]
        return self._source.get(name) if name in ("data", "indices", "indptr") else self._refuse()

    def _refuse(self) -> NoReturn:
        raise self.refusal()

    def set(self, name: str, value: Any) -> Any:
        """`matrix.data *= 2` ends by assigning the array that it has changed."""
        if value is not self.read.get(name, proxies.ABSENT):
            super().set(name, value)

    def _transpose(self) -> Sparse:
        is_shared, tape = self.real.format != "dia", self.capture.tape
        if not is_shared and record.written(self.get("data")) is not None:
            raise unsupported(f"transposing `{self.name}` after a write to its diagonals")
        slot = tape.attribute(self.slot, "T")
        made = Sparse(self.capture, slot, f"{self.name}.T", self if is_shared else None)
        self.capture.origins[id(made.proxy)] = slot
        return made

    def matrix(self) -> Matrix:
        if self._source is not None:
            return self._source.matrix().transposed()
        tape, outline = self.capture.tape, self._outline
        if outline is None:
            slot = tape.call(functools.partial(_outline_of, self.capture.session.limit), self.slot)
            outline = self._outline = tape.values[slot]
            tape.guard(slot, operator.eq, outline, f"the pattern of {self.name}")
        values, indices = self.get("data"), indices_of(self.proxy, outline.format)
        if any(type(it) is not TracedArray for it in (values, *indices)):
            raise unsupported(f"a sparse matrix of {self.real.dtype}")
        if any(record.written(it) is not None for it in indices):
            raise unsupported(f"a product with `{self.name}` after a write to its indices")
        return Matrix.of(outline, values, indices)

    def product(self, other: Any, is_on_right: bool) -> Any:
        if type(other) not in (TracedArray, np.ndarray) or other.ndim == 0:
            raise self.refusal()
        x = self.capture.session.as_array(other)
        if not is_on_right:
            return self._times(self.matrix(), x)
        is_shared = self.real.format != "dia"
        matrix = self.matrix().transposed() if is_shared else self._transpose().matrix()
        return self._times(matrix, x.T).T

    def _times(self, matrix: Matrix, x: Any) -> Any:
        limit, terms = self.capture.session.limit, matrix.arrays[0].size * math.prod(x.shape[1:])
        is_optional = limit is not None and limit.is_optional
        if is_optional and (terms < LEAST_TERMS or outlines.is_scattered(matrix.outline)):
            raise inexact_refusal("a sparse product that SciPy makes faster")
        return matrix.times(x)


def matrix_of(value: Any) -> Matrix:
    if not isinstance(state := proxies.state_of(value), Sparse):
        raise unsupported("a solve with anything but a CSR, CSC, COO or DIA matrix from outside")
    return state.matrix()


def _product(is_on_right: bool) -> Callable[[Any, Any], Any]:
    return lambda proxy, other: proxies.state_of(proxy).product(other, is_on_right)  # type: ignore[union-attr]


@functools.cache
def _proxy_class(base: type, has_star: bool) -> type:
    names = ("matmul", "mul") if has_star else ("matmul",)
    methods = {f"__{side}{it}__": _product(side == "r") for it in names for side in ("", "r")}
    return type(base.__name__, (base,), {**methods, "__array_ufunc__": None})
