"""Matrix products, solves and the Cholesky factor."""

from typing import Any

from partita._native import record
from partita._trace.operands import as_array
from partita._trace.table import implements
from partita._trace.ufuncs import store_exact


@implements("numpy.matmul", "numpy.linalg.matmul")
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    if dtype is not None:
        x1, x2 = (as_array(x).astype(dtype, casting="same_kind") for x in (x1, x2))
    return store_exact(out, record("matmul", x1, x2), "same_kind")


@implements("numpy.linalg.solve")
def solve(a: Any, b: Any) -> Any:
    return record("solve", a, b)


@implements("numpy.linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    if upper:
        return record("cholesky", record("swapaxes", a, -1, -2)).mT.copy()
    return record("cholesky", a)
