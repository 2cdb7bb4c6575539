"""Krylov methods as loops of the graph, which stop where SciPy's do and say the same of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from partita._native import record
from partita._sparse.matrices import Matrix
from partita._tracing.refusals import current, unsupported

#: A plan clears and combines all of a basis, however little of it a cycle uses.
_LONGEST_RESTART = 128
_BROKEN_RHO, _BROKEN_OMEGA = -10, -11


def _loop(goes_on: Callable[..., Any], body: Callable[..., Any], *state: Any) -> Sequence[Any]:
    first = goes_on(*state)
    current().stretch += 1
    found = body(*record.enter_loop(first, state))
    last = record.leave_loop(goes_on(*found), found)
    current().stretch += 1
    return last


def _number(dtype: Any, value: int) -> Any:
    return record.full(dtype, (), value)[()]


def _dot(a: Any, b: Any) -> Any:
    return (np.conj(a) * b if a.dtype.kind == "c" else a * b).sum()


def _square(a: Any) -> Any:
    return (a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a).sum()


def _norm(a: Any) -> Any:
    return np.sqrt(_square(a))


def _choice(condition: Any, then: Any, otherwise: Any) -> Any:
    return np.where(condition, then, otherwise)[()]


def _ratio(a: Any, b: Any, unless: Any) -> Any:
    """Zero where SciPy would not have come to divide, so that no error is reported there."""
    return _choice(unless, 0, a) / _choice(unless, 1, b)


class System(NamedTuple):
    """All of one dtype. `x` is the first guess, and `r` its residual."""

    matrix: Matrix
    preconditioner: Matrix | None
    b: Any
    x: Any
    r: Any
    tolerance: Any
    maxiter: Any
    #: Whether `b` is zero, and so its own solution.
    is_trivial: Any

    def preconditioned(self, vector: Any) -> Any:
        return vector if self.preconditioner is None else self.preconditioner.times(vector)

    def goes_on(self, done: Any, square: Any) -> Any:
        return (done < self.maxiter) & ~(np.sqrt(square) < self.tolerance) & ~self.is_trivial


def _cg(system: System) -> tuple[Any, Any]:
    """A round ends with the next direction, so that one pass over `p` serves both that and `x`."""

    def measures(r: Any) -> tuple[Any, Any, Any]:
        z, square = system.preconditioned(r), _square(r)
        return z, square.astype(r.dtype) if z is r else _dot(r, z), square

    def step(done: Any, x: Any, r: Any, p: Any, rho: Any, _: Any) -> Any:
        q = system.matrix.times(p)
        alpha = rho / _dot(p, q)
        r = r - alpha * q
        z, rho_next, square = measures(r)
        beta = _ratio(rho_next, rho, ~system.goes_on(done + 1, square))
        return done + 1, x + alpha * p, r, p * beta + z, rho_next, square

    first = _number(np.int64, 0), system.x, system.r, *measures(system.r)
    done, x, *_ = _loop(lambda *state: system.goes_on(state[0], state[-1]), step, *first)
    return x, _choice(done < system.maxiter, 0, system.maxiter)


class _Stabilised(NamedTuple):
    done: Any
    x: Any
    r: Any
    p: Any
    v: Any
    square: Any
    rho: Any
    rho_before: Any
    alpha: Any
    omega: Any
    #: Whether the last round has ended halfway, at a breakdown or at the solution.
    is_broken: Any
    is_solved: Any


def _bicgstab(system: System) -> tuple[Any, Any]:
    shadow, least = system.r, np.finfo(system.r.dtype).eps ** 2

    def goes_on(*state: Any) -> Any:
        it = _Stabilised(*state)
        has_ended = it.is_broken | it.is_solved | (abs(it.rho) < least) | (abs(it.omega) < least)
        return system.goes_on(it.done, it.square) & ~has_ended

    def step(*state: Any) -> _Stabilised:
        it = _Stabilised(*state)
        beta = _ratio(it.rho, it.rho_before, it.done == 0) * (it.alpha / it.omega)
        p = (it.p - it.omega * it.v) * beta + it.r
        p_hat = system.preconditioned(p)
        v = system.matrix.times(p_hat)
        is_broken = (slope := _dot(shadow, v)) == 0
        alpha = _ratio(it.rho, slope, is_broken)
        s = it.r - alpha * v
        is_solved = _norm(s) < system.tolerance
        s_hat = system.preconditioned(s)
        t = system.matrix.times(s_hat)
        omega = _ratio(_dot(t, s), _square(t), is_broken | is_solved)
        x, r = it.x + alpha * p_hat + omega * s_hat, s - omega * t
        numbers = _square(r), _dot(shadow, r), it.rho, alpha, omega
        return _Stabilised(it.done + 1, x, r, p, v, *numbers, is_broken, is_solved)

    r, one, no = system.r, _number(shadow.dtype, 1), _number(bool, 0)
    vectors, numbers = (system.x, r, np.zeros_like(r), np.zeros_like(r)), (_dot(r, r), *[one] * 3)
    first = _number(np.int64, 0), *vectors, _square(r), *numbers, no, no
    it = _Stabilised(*_loop(goes_on, step, *first))
    info = _choice(abs(it.rho) < least, _BROKEN_RHO, _BROKEN_OMEGA)
    info = _choice(np.sqrt(it.square) < system.tolerance, 0, info)
    info = _choice(it.done < system.maxiter, info, system.maxiter)
    return it.x, _choice(it.is_broken, _BROKEN_OMEGA, _choice(it.is_solved, 0, info))


class _Cycle(NamedTuple):
    """One cycle of GMRES, after so many `columns`."""

    columns: Any
    basis: Any
    #: The last row of the basis.
    v: Any
    #: The product of the rotations so far, and what they make of the Hessenberg matrix.
    rotations: Any
    triangle: Any
    estimate: Any
    is_broken: Any


def _orthogonalised(w: Any, cycle: _Cycle) -> tuple[Any, Any]:
    """By modified Gram-Schmidt, with the factors. A pass removes one and finds the next."""
    basis, places = cycle.basis, np.arange(len(cycle.basis))

    def step(k: Any, w: Any, factor: Any, factors: Any) -> Any:
        w = w - factor * basis[k]
        return k + 1, w, _dot(basis[k + 1], w), np.where(places == k, factor, factors)

    first = _number(np.int64, 0), w, _dot(basis[0], w), record.full(w.dtype, (len(basis),), 0)
    k, w, factor, factors = _loop(lambda k, *_: k < cycle.columns, step, *first)
    return w - factor * cycle.v, np.where(places == k, factor, factors)


def _arnoldi(system: System, cycle: _Cycle, length: Any) -> _Cycle:
    """The next column, for a first residual of this `length`."""
    column, places = cycle.columns, np.arange(len(cycle.basis))
    w = system.preconditioned(system.matrix.times(cycle.v))
    before = _norm(w)
    w, factors = _orthogonalised(w, cycle)
    is_broken = (after := _norm(w)) <= np.finfo(w.dtype).eps * before
    v, below = w * _ratio(_number(after.dtype, 1), after, is_broken), _choice(is_broken, 0, after)
    basis = cycle.basis.copy()
    basis[column + 1] = v

    rotated = (cycle.rotations * factors).sum(axis=1)
    size = abs(top := rotated[column])
    pivot, phase = np.hypot(size, below), _choice(size == 0, 1, _ratio(top, size, size == 0))
    cosine = _choice(pivot == 0, 1, _ratio(size, pivot, pivot == 0))
    sine = phase * _ratio(below, pivot, pivot == 0)
    is_upper, is_lower, upper = places == column, places == column + 1, cycle.rotations[column]
    lower = cosine * is_lower - np.conj(sine) * upper
    rotations = np.where(is_upper[:, None], cosine * upper + sine * is_lower, cycle.rotations)
    rotations = np.where(is_lower[:, None], lower, rotations)
    triangle = np.where(
        is_upper, np.where(is_upper, phase * pivot, rotated)[:, None], cycle.triangle
    )
    return _Cycle(column + 1, basis, v, rotations, triangle, abs(lower[0]) * length, is_broken)


def _gmres(system: System, restart: int) -> tuple[Any, Any]:
    b, tolerance = system.b, system.tolerance
    restart = min(restart, len(b))
    if restart > _LONGEST_RESTART:
        raise unsupported(f"gmres with a restart above {_LONGEST_RESTART}")
    places, no = np.arange(restart + 1), _number(bool, 0)
    identity = record.astype(current().as_array(places[:, None] == places), b.dtype)

    def correction(r: Any, basis: Any, goal: Any) -> tuple[Any, _Cycle]:
        def goes_on(*state: Any) -> Any:
            it = _Cycle(*state)
            return (it.columns == 0) | ~(
                (it.columns == restart) | (it.estimate <= goal) | it.is_broken
            )

        length = _norm(z := system.preconditioned(r))
        basis, v = basis.copy(), z * (1 / length)
        basis[0] = v
        first = _Cycle(_number(np.int64, 0), basis, v, identity, identity, length, no)
        it = _Cycle(*_loop(goes_on, lambda *it: _arnoldi(system, _Cycle(*it), length), *first))
        is_unused = (places >= it.columns) | (np.diagonal(it.triangle) == 0)
        triangle = np.where(is_unused, identity, it.triangle)
        right = np.where(is_unused, 0, it.rotations[:, 0] * length)
        return record.solve_triangular(triangle, right, "U", False) @ it.basis, it

    def cycle(
        done: Any, _: Any, x: Any, r: Any, basis: Any, goal: Any, factor: Any, *__: Any
    ) -> Any:
        change, it = correction(r, basis, goal)
        x = x + change
        is_solved = (norm := _norm(r := b - system.matrix.times(x))) <= tolerance
        tighter = np.maximum(np.finfo(b.dtype).eps, 0.25 * factor)
        factor = _choice(it.estimate <= goal, tighter, np.minimum(1, 1.5 * factor))
        goal = it.estimate * np.fmin(factor, _ratio(tolerance, norm, is_solved))
        return done + 1, is_solved | it.is_broken, x, r, it.basis, goal, factor, is_solved

    is_solved = _norm(system.r) < tolerance
    share = np.fmin(1, _ratio(tolerance, _norm(b), system.is_trivial))
    goal, basis = (
        _norm(system.preconditioned(b)) * share,
        record.full(b.dtype, (restart + 1, len(b)), 0),
    )
    first = is_solved | system.is_trivial, system.x, system.r, basis, goal, _number(goal.dtype, 1)
    _, _, x, *_, is_solved = _loop(
        lambda done, has_ended, *_: (done < system.maxiter) & ~has_ended,
        cycle,
        *(_number(np.int64, 0), *first, is_solved),
    )
    return x, _choice(is_solved, 0, system.maxiter)


#: Each takes a system, and `gmres` its restart too.
METHODS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "cg": _cg,
    "bicgstab": _bicgstab,
    "gmres": _gmres,
}


class Problem(NamedTuple):
    matrix: Matrix
    preconditioner: Matrix | None
    b: Any
    x0: Any
    rtol: Any
    atol: Any
    maxiter: Any

    def _dtype(self) -> np.dtype[Any]:
        kinds = (it if it.char in "fdFD" else float for it in (self.matrix.dtype, self.b.dtype))
        return np.result_type(*kinds)

    def system(self) -> System:
        matrix, preconditioner, dtype = self.matrix, self.preconditioner, self._dtype()
        n, guesses = matrix.outline.shape[0], [] if self.x0 is None else [self.x0]
        matrices = [matrix] if preconditioner is None else [matrix, preconditioner]
        if any(it.outline.shape != (n, n) for it in matrices):
            raise ValueError("expected square matrices of one shape")
        if any(it.shape not in ((n,), (n, 1)) for it in (self.b, *guesses)):
            raise ValueError(f"shapes of A {(n, n)} and of b or x0 are incompatible")
        # SciPy would change types on the way, or warn.
        if any(np.result_type(it.dtype, dtype) != dtype for it in matrices) or not all(
            np.can_cast(it.dtype, dtype, "same_kind") for it in guesses
        ):
            raise unsupported("a solve whose preconditioner or first guess needs a wider dtype")
        matrix, preconditioner = (
            matrix.astype(dtype),
            preconditioner and preconditioner.astype(dtype),
        )
        b = record.astype(self.b.reshape(n), dtype)
        x = record.astype(guesses[0].reshape(n), dtype) if guesses else np.zeros_like(b)
        r = np.where(x.any(), b - matrix.times(x), b) if guesses else b
        norm = _norm(b)
        tolerance = np.fmax(self.atol, self.rtol * norm.astype(float)).astype(norm.dtype)
        return System(matrix, preconditioner, b, x, r, tolerance, self.maxiter, norm == 0)

    def solved(self, method: str, *options: int) -> tuple[Any, Any, Any]:
        """The solution, SciPy's `info`, and whether `b` is zero."""
        system = self.system()
        x, info = METHODS[method](system, *options)
        is_trivial = system.is_trivial
        return np.where(is_trivial, system.b, x), _choice(is_trivial, 0, info), is_trivial
