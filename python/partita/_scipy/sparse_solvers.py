"""`scipy.sparse.linalg`'s iterative solvers, in a whole plan."""

from typing import Any

import numpy as np

from partita._array.operands import as_array
from partita._array.table import implements
from partita._native import record
from partita._sparse.solvers import Problem
from partita._tracing import sparse
from partita._tracing.refusals import leave_to_numpy, unsupported


def _solve(method: str, A: Any, b: Any, x0: Any, M: Any, limits: Any, *options: int) -> Any:
    # A recorded call gets a plan for the solve alone, and only if that pays.
    leave_to_numpy("an iterative solve")
    matrix, preconditioner = sparse.matrix_of(A), None if M is None else sparse.matrix_of(M)
    rtol, atol, maxiter = limits
    maxiter = 10 * matrix.outline.shape[0] if maxiter is None else maxiter
    if isinstance(x0, str) or any(type(it) is not int or it < 1 for it in (maxiter, *options)):
        raise unsupported(f"scipy.sparse.linalg.{method} with these arguments")
    rtol, atol, maxiter = (as_array(it)[()] for it in (rtol, atol, maxiter))
    record.check(np.less(atol, 0), f"'scipy.sparse.linalg.{method}' called with invalid `atol`")
    guess = None if x0 is None else as_array(x0)
    problem = Problem(matrix, preconditioner, as_array(b), guess, rtol, atol, maxiter)
    x, info, _ = problem.solved(method, *options)
    return x, record.item(info, True)


@implements("scipy.sparse.linalg.cg", creates=True)
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    return _solve("cg", A, b, x0, M, (rtol, atol, maxiter))


@implements("scipy.sparse.linalg.bicgstab", creates=True)
def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    return _solve("bicgstab", A, b, x0, M, (rtol, atol, maxiter))


@implements("scipy.sparse.linalg.gmres", creates=True)
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    return _solve("gmres", A, b, x0, M, (rtol, atol, maxiter), 20 if restart is None else restart)
