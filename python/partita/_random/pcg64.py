"""Uniform draws from a `Generator` on PCG64, which leaps past them at once and makes them later.

A draw waits as a call of `random`, `uniform` or `random_into` with a copy of the generator's state.
Each of those works on traced arrays, and on real ones for a flush that NumPy runs.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita._native import hooks, record
from partita._random.samplers import Draw
from partita._recording.sites import Site

_MULTIPLIER = 0x2360_ED05_1FC6_5DA4_4385_DF64_9FCC_F645
_WORD, _STATE = 1 << 64, 1 << 128
#: Bounds with more elements are left to NumPy, since they are copied and checked at the call.
_MOST_BOUNDS = 4096
#: Within this factor of 1, no bound and no width raises a floating-point error.
_TAME = 1e280

#: What a bit generator has as its `state`.
State = Any

_spare = threading.local()


def _words(state: State) -> NDArray[np.uint64]:
    """As the engine takes it."""
    numbers = (*divmod(state["state"]["state"], _WORD), *divmod(state["state"]["inc"], _WORD))
    return np.array([*numbers, state["has_uint32"], state["uinteger"]], np.uint64)


def _state(position: int, increment: int, keeps_half: int, half: int) -> State:
    inner = {"state": position, "inc": increment}
    return {"bit_generator": "PCG64", "state": inner, "has_uint32": keeps_half, "uinteger": half}


def _in_numpy(words: NDArray[np.uint64], name: str, *args: Any) -> Any:
    # A signal's handler that draws meanwhile finds no spare generator, and makes one.
    generator = vars(_spare).pop("generator", None) or np.random.Generator(np.random.PCG64(0))
    high, low, step_high, step_low, *kept = words.tolist()
    generator.bit_generator.state = _state(high * _WORD + low, step_high * _WORD + step_low, *kept)
    values = getattr(generator, name)(*args)
    _spare.generator = generator
    return values


def random(shape: tuple[int, ...], dtype: np.dtype[Any], words: Any) -> Any:
    if type(words) is np.ndarray:
        return _in_numpy(words, "random", shape, dtype)
    return record.pcg64(words, dtype, shape)


def uniform(shape: tuple[int, ...], low: Any, high: Any, words: Any) -> Any:
    if type(words) is np.ndarray:
        return _in_numpy(words, "uniform", low, high, shape)
    return low + (high - low) * record.pcg64(words, float, shape)


def random_into(out: Any, words: Any) -> Any:
    if type(words) is np.ndarray:
        return _in_numpy(words, "random", None, out.dtype, out)
    if not out.flags.c_contiguous and not out.flags.f_contiguous:
        raise ValueError("NumPy draws only into contiguous arrays")
    in_memory_order = out if out.flags.c_contiguous else out.T
    in_memory_order[...] = record.pcg64(words, out.dtype, in_memory_order.shape)
    return out


STEPS = random, uniform, random_into


@functools.lru_cache(maxsize=256)
def _leap(steps: int) -> tuple[int, int]:
    """The multiples of the state and of the increment that so many steps add up."""
    power = pow(_MULTIPLIER, steps, (_MULTIPLIER - 1) * _STATE)
    return power % _STATE, (power - 1) // (_MULTIPLIER - 1)


def _after(state: State, count: int, is_single: bool) -> State:
    """Singles take half a word each, and the first may take a half that was kept."""
    keeps_half, half, increment = state["has_uint32"], state["uinteger"], state["state"]["inc"]
    halves = count - bool(keeps_half)
    steps = (halves + 1) // 2 if is_single else count
    times, increments = _leap(steps)
    position = (times * state["state"]["state"] + increments * increment) % _STATE
    if is_single:
        high, low = divmod(position, _WORD)
        word = (high ^ low) * (_WORD + 1) >> (high >> 58) & _WORD - 1
        keeps_half, half = halves % 2, word >> 32 if steps else half
    return _state(position, increment, keeps_half, half)


def _bounds(draw: Draw, site: Site, low: Any = 0.0, high: Any = 1.0) -> tuple[Any, Any] | None:
    """Copies of them, unless NumPy might raise or warn."""
    low, high = (np.asarray(hooks.readable(it, site)) for it in (low, high))
    if any(it.size > _MOST_BOUNDS or not np.can_cast(it.dtype, float) for it in (low, high)):
        return None
    low, high = low.astype(float), high.astype(float)
    if low.ndim or high.ndim:
        if np.broadcast_shapes(low.shape, high.shape, draw.shape) != draw.shape:
            return None
        is_tame = (abs(low) < _TAME).all() and (abs(high) < _TAME).all()
        return (low, high) if is_tame and (high - low > 1 / _TAME).all() else None
    first, last = float(low), float(high)
    return (low, high) if -_TAME < first < last < _TAME and last - first > 1 / _TAME else None


@functools.cache
def _rounds_twice() -> bool:
    """Whether NumPy was compiled to round the product in `uniform` before it adds."""
    drawn, fractions = (
        np.random.default_rng(0).uniform(0.1, 0.8, 64),
        np.random.default_rng(0).random(64),
    )
    return bool((drawn == 0.1 + (0.8 - 0.1) * fractions).all())


def _float_type(dtype: Any = float, out: None = None) -> np.dtype[Any] | None:
    dtype = np.dtype(dtype)
    return dtype if out is None and dtype in (np.float32, np.float64) else None


def _step(draw: Draw, site: Site) -> tuple[Callable[..., Any], tuple[Any, ...], Any] | None:
    """The function that waits, its arguments before the state, and the type of its result."""
    if draw.name == "uniform":
        bounds = _bounds(draw, site, *draw.args, **draw.kwargs) if draw.out is None else None
        return (uniform, (draw.shape, *bounds), float) if bounds and _rounds_twice() else None
    if draw.name != "random" or (dtype := _float_type(*draw.args, **draw.kwargs)) is None:
        return None
    if draw.out is None:
        return random, (draw.shape, dtype), dtype
    is_right = len(draw.args) < 2 and hooks.attribute(draw.out, "dtype", site) == dtype
    return (random_into, (draw.out,), dtype) if is_right else None


def deferred(draw: Draw, site: Site) -> Any:
    """The result of a draw of this kind, with the generator where NumPy would leave it."""
    owner = draw.owner
    if type(owner) is not np.random.Generator or type(owner.bit_generator) is not np.random.PCG64:
        return None
    try:
        step = _step(draw, site)
    except (TypeError, ValueError):
        return None
    if step is None:
        return None
    (function, args, dtype), bits = step, owner.bit_generator
    with bits.lock:
        before = bits.state
        bits.state = after = _after(before, draw.elements, dtype == np.float32)
    try:
        return hooks.callee(function, site)(*args, _words(before))
    except Exception:
        # NumPy refuses before it draws.
        with bits.lock:
            if bits.state == after:
                bits.state = before
        raise
