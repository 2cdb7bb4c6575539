"""Puts sparse products and solves in terms of arrays, so that they can be recorded."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Protocol

import numpy as np

from partita._array.array import TracedArray
from partita._native import Pending, Trust, filled, hooks, spread_view
from partita._recording.economy import Limits
from partita._recording.files import calling_site
from partita._recording.sites import Site
from partita._sparse import outlines
from partita._sparse.matrices import (
    LEAST_TERMS,
    Matrix,
    indices_of,
    is_sparse,
    multiplies_by_star,
    transpose_of,
)
from partita._sparse.outlines import Outline
from partita._sparse.solvers import METHODS, Problem

_ARRAYS = (np.ndarray, Pending)
#: A matrix is left to SciPy unless it has so many times the elements of an array that is recorded:
#: for a product that would otherwise cause a flush, for any other, and for a solve.
_JOINING, _ALONE, _SOLVING = 8, LEAST_TERMS // Limits.large, 64
#: A solve that may take so many rounds repays putting a scattered matrix in rows.
_ROUNDS_OF_CONVERSION = 20


class Policy(Protocol):
    """What this needs of a driver."""

    @property
    def large(self) -> int:
        """The elements of the smallest array whose operations are recorded."""

    def prepare_sparse(self, matrix: Any) -> None:
        """The matrix's arrays are about to be operands."""


class Step:
    """A function of arrays, traced or real. A plan is found by its identity."""

    #: About how many times the graph's nodes run.
    rounds = 1


class _Product(Step):
    __name__ = "sparse product"

    def __init__(self, outline: Outline, is_on_right: bool) -> None:
        self._outline, self._is_on_right = outline, is_on_right

    def __call__(self, arrays: tuple[Any, ...], x: Any) -> Any:
        matrix = Matrix(self._outline, arrays)
        if self._is_on_right:
            matrix, x = matrix.transposed(), x.T
        product = matrix.times(x) if type(arrays[0]) is TracedArray else matrix.in_scipy() @ x
        return product.T if self._is_on_right and product.ndim > 1 else product


class _Solve(Step):
    rounds = 50

    def __init__(self, method: str, shapes: tuple[Outline, ...], options: tuple[int, ...]) -> None:
        self.__name__, self._outlines, self._options = method, shapes, options

    def __call__(self, arrays: Any, b: Any, x0: Any, tolerances: Any, maxiter: Any) -> Any:
        matrix, *others = map(Matrix, self._outlines, arrays)
        preconditioner = others[0] if others else None
        rtol, atol, maxiter = tolerances[0], tolerances[1], maxiter[0]
        if type(b) is TracedArray:
            problem = Problem(matrix, preconditioner, b, x0, rtol, atol, maxiter)
            return problem.solved(self.__name__, *self._options)
        solver = getattr(sys.modules["scipy.sparse.linalg"], self.__name__)
        options: dict[str, Any] = dict(zip(["restart"], self._options, strict=False))
        options["M"] = preconditioner and preconditioner.in_scipy()
        x, info = solver(matrix.in_scipy(), b, x0, rtol=rtol, atol=atol, maxiter=maxiter, **options)
        is_trivial = np.may_share_memory(x, b)
        return x.copy() if is_trivial else x, np.int64(info), np.bool(is_trivial)


_product = functools.lru_cache(maxsize=256)(_Product)
_solve = functools.lru_cache(maxsize=256)(_Solve)


def _taken(matrix: Any, least: float, policy: Policy, site: Site) -> Matrix | None:
    """The matrix, if plans take it and it has the elements of so many large arrays."""
    if not is_sparse(matrix):
        return None
    policy.prepare_sparse(matrix)
    format, shape, values = matrix.format, matrix.shape, matrix.data
    indices = indices_of(matrix, format)
    if any(type(it) not in _ARRAYS for it in (values, *indices)):
        return None
    if hooks.attribute(values, "size", site) < least * policy.large:
        return None
    is_at_hand = all(type(it) is np.ndarray or spread_view(it) is not None for it in indices)
    outline = outlines.remembered(format, shape, indices) if is_at_hand else None
    if outline is None:
        outline = outlines.guessed(format, shape, [*map(filled, hooks.readable(indices, site))])
    return Matrix.of(outline, values, indices)


def product(function: Any, left: Any, right: Any, policy: Policy, site: Site) -> Any:
    """The value of an operator on an array and an unknown operand, or `None` to run it as it is."""
    is_on_right = type(left) in _ARRAYS
    sparse, x = (right, left) if is_on_right else (left, right)
    is_product = function is operator.matmul or (
        function is operator.mul and multiplies_by_star(sparse)
    )
    if not (is_product and is_sparse(sparse)) or (is_on_right and sparse.format == "dia"):
        return None
    shape = hooks.attribute(x, "shape", site)
    shape = shape[::-1] if is_on_right else shape
    if len(shape) not in (1, 2) or shape[0] != sparse.shape[not is_on_right] or 0 in shape:
        return None
    width = shape[1] if len(shape) == 2 else 1
    least = _JOINING if Pending in (type(x), type(sparse.data)) else _ALONE
    if (matrix := _taken(sparse, least / width, policy, site)) is None:
        return None
    if outlines.is_scattered((matrix.transposed() if is_on_right else matrix).outline):
        return None
    return hooks.callee(_product(matrix.outline, is_on_right), site)(matrix.arrays, x)


def getter_of(owner: Any, name: str) -> Callable[[Any], Any] | None:
    """For `.T`, where SciPy's constructor would have arrays computed or fetched, to check them."""
    if name != "T" or not is_sparse(owner) or owner.format == "dia":
        return None
    arrays = owner.data, *indices_of(owner, owner.format)
    return transpose_of if any(type(it) is Pending for it in arrays) else None


def _foreign(function: Callable[..., Any], site: Site) -> Any:
    return hooks.callee(functools.update_wrapper(functools.partial(function), function), site)


def _dot(method: MethodType, /, *args: Any, **kwargs: Any) -> Any:
    site = calling_site()
    if len(args) == 1 and not kwargs and type(args[0]) in _ARRAYS:
        return hooks.product(operator.matmul, method.__self__, args[0], site)
    return _foreign(method, site)(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def _is_count(value: Any) -> bool:
    return value is None or (type(value) in (int, np.int64) and 0 < value < 2**63)


def _is_tolerance(value: Any) -> bool:
    return type(value) in (int, float, np.float64, np.float32) and 0 <= value < 2**63


def _in_rows(matrix: Any) -> Any:
    indices = [*map(filled, indices_of(matrix, matrix.format))]
    outlines.measured(matrix.format, matrix.shape, indices)  # SciPy would trust them.
    return matrix.tocsr()


def _recorded_solve(method: str, given: dict[str, Any], policy: Policy, site: Site) -> Any:
    """What `hooks.settle` makes a step's results of, or `None` if only SciPy can do as asked."""
    sparse = [given.pop("A"), *([] if (it := given.pop("M")) is None else [it])]
    b, x0, maxiter, restart = (given.pop(name, None) for name in ("b", "x0", "maxiter", "restart"))
    tolerances = given.pop("rtol", None), given.pop("atol", None)
    is_plain = (
        all(it is None for it in given.values())
        and type(b) in _ARRAYS
        and (x0 is None or type(x0) in _ARRAYS)
        and all(map(_is_count, (maxiter, restart)))
        and all(map(_is_tolerance, tolerances))
        and all(is_sparse(it) and "psolve" not in vars(it) for it in sparse)
    )
    if not is_plain or (matrix := _taken(sparse[0], _SOLVING, policy, site)) is None:
        return None
    if outlines.is_scattered(matrix.outline):
        is_long = maxiter is None or maxiter >= _ROUNDS_OF_CONVERSION
        in_rows = is_long and _foreign(_in_rows, site)(sparse[0])
        if (matrix := _taken(in_rows, 0, policy, site)) is None:
            return None
    matrices = [matrix, *filter(None, (_taken(it, 0, policy, site) for it in sparse[1:]))]
    if len(matrices) < len(sparse):
        return None
    options = (int(restart or 20),) if method == "gmres" else ()
    step = _solve(method, tuple(it.outline for it in matrices), options)
    # As arrays, these need no plan of their own for each value.
    limits = np.array(tolerances, float), np.array([maxiter or 10 * matrix.outline.shape[0]])
    return hooks.callee(step, site)(tuple(it.arrays for it in matrices), b, x0, *limits)


def _solver(function: Any, policy: Policy, /, *args: Any, **kwargs: Any) -> Any:
    site = calling_site()
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError:
        return _foreign(function, site)(*args, **kwargs)
    bound.apply_defaults()
    if (waiting := _recorded_solve(function.__name__, bound.arguments, policy, site)) is not None:
        x, info, is_trivial = hooks.settle(waiting, site)
        # Otherwise SciPy gives a view of `b`, at once.
        if not is_trivial:
            return x, int(info)
    return _foreign(function, site)(*args, **kwargs)


def trust_in(function: Any, policy: Policy) -> tuple[Trust, Any, bool] | None:
    """As `trust.trust_in`, for the functions that are this module's business."""
    kind = type(function)
    if issubclass(kind, Step):
        return Trust.OPERATION, function, False
    if kind is MethodType and is_sparse(owner := function.__self__):
        is_dot = function.__func__ is type(owner).dot
        return (Trust.FREE, functools.partial(_dot, function), False) if is_dot else None
    is_solver = kind is FunctionType and function.__name__ in METHODS
    if (
        is_solver
        and getattr(sys.modules.get("scipy.sparse.linalg"), function.__name__, 0) is function
    ):
        return Trust.FREE, functools.partial(_solver, function, policy), False
    return None
