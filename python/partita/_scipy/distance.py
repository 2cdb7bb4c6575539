"""`scipy.spatial.distance`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._tracing.refusals import unsupported

#: Up to this many coordinates, each is an elementwise step of its own.
_MOST_UNROLLED = 32


def _over_coordinates(a: Any, b: Any, term: Callable[[Any], Any], fold: np.ufunc) -> Any:
    """Folds a function of the differences, for each pair of points."""
    if a.shape[1] > _MOST_UNROLLED:
        return fold.reduce(term(a[:, None] - b), -1)
    a, b = a.T, record.copy(b.T, "C")
    return functools.reduce(fold, (term(a[k, :, None] - b[k]) for k in range(len(a))))


def _squares(a: Any, b: Any) -> Any:
    """By differences, since a matrix product would cancel for points that are close."""
    return _over_coordinates(a, b, np.square, np.add)


def _chebyshev(a: Any, b: Any) -> Any:
    """SciPy passes over NaN."""
    return np.fmax(_over_coordinates(a, b, abs, np.fmax), 0.0)


def _cosine(a: Any, b: Any) -> Any:
    first, second = (np.sqrt(np.square(x).sum(1)) for x in (a, b))
    return 1.0 - np.clip(a @ b.T / (first[:, None] * second), -1.0, 1.0)


_METRICS: dict[str, Callable[[Any, Any], Any]] = {
    "euclidean": lambda a, b: np.sqrt(_squares(a, b)),
    "sqeuclidean": _squares,
    "cityblock": lambda a, b: _over_coordinates(a, b, abs, np.add),
    "chebyshev": _chebyshev,
    "cosine": _cosine,
}
_BY_POWER = {1.0: "cityblock", 2.0: "euclidean", np.inf: "chebyshev"}


@implements("scipy.spatial.distance.cdist", is_pairwise=True)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = None) -> Any:
    a, b = as_array(XA), as_array(XB)
    for name, x in (("XA", a), ("XB", b)):
        if x.ndim != 2:
            raise ValueError(f"{name} must be a 2-dimensional array.")
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    if metric == "minkowski":
        power = 2.0 if p is None else float(p)
        if not power > 0:
            raise unsupported(f"cdist with p={power}")
    elif p is not None or metric not in _METRICS:
        raise unsupported(f"cdist with metric={metric!r}{' and p=' * (p is not None)}")
    if any(x.size == 0 or x.dtype.kind == "c" for x in (a, b)):
        raise unsupported("cdist of complex or empty arrays")
    a, b = a.astype(float), b.astype(float)
    if metric != "minkowski" or power in _BY_POWER:
        distances = _METRICS[_BY_POWER[power] if metric == "minkowski" else metric](a, b)
    else:
        distances = _over_coordinates(a, b, lambda it: abs(it) ** power, np.add) ** (1 / power)
    return record.copy(distances, "C")
