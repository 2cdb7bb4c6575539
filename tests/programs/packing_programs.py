"""Random calls whose data decides a length, compared with NumPy to the bit.

Under MPI, `python packing_programs.py FIRST COUNT` runs that many with every array spread.
"""

import linecache
import sys
import warnings
from collections import Counter

import numpy as np
from partita._native import hooks
from partita._recording.explanation import Explanation
from partita._scripts import driver
from partita._scripts.engine import Engine
from partita._tracing.origins import UserCode
from recording_support import MODES, defined

SITE = __file__, 1, 0, False
DTYPES = [bool, "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4", "f8", "f8", "f8", "c8", "c16"]
VIEWS = ["x", "x", "x", "x", "x[::-1]", "x[..., ::2]", "x.T", "x[1:]"]
#: `m` is a mask of all of `x`, `r` one of its rows, `c` has counts, and `i` starts of segments.
CALLS = [
    "y = x[m]",
    "y = x[r]",
    "y = x[r, ...]",
    "y = x[r, 0]",
    "y = x[r, 1:]",
    "y = x[r[1:]], x[m.ravel()[0, ...]]",
    "y = x[m.ravel()[0, ...]], x[0, m[0]]",
    "y = x[r] * x[r], x[m]; x[...] = 0",
    "y = x[r][c[r] > 1]",
    "y = x[m].copy(), x[r] == 0",
    "y = x[m]; len(y); x[m] = y[::-1].copy()",
    "y = x[r]; len(y); x[r] = np.roll(y, 1, 0)",
    "y = x[m]; len(y); x[m] = y[1:]",
    "x[r] = x[: int(r.sum())]",
    "y = np.compress(r, x, axis=0), x.compress(m.ravel()), np.extract(m, x)",
    "y = np.nonzero(x), m.nonzero(), np.where(r)",
    "y = np.flatnonzero(x), np.flatnonzero(m), np.argwhere(m)",
    "y = np.repeat(x, c, axis=0), x.repeat(c.astype(np.uint8), 0), np.repeat(x, m.ravel())",
    "y = np.repeat(x, c - 1, 0)",
    "y = np.unique(x)",
    "y = np.unique(x, True)",
    "y = np.unique(x, return_inverse=True)",
    "y = np.unique(x, return_counts=True, equal_nan=False)",
    "y = np.unique(x, True, True, True)",
    "y = np.unique_all(x), np.unique_counts(x)",
    "y = np.unique_values(x), np.unique_inverse(c)",
    "y = np.add.reduceat(x, i)",
    "y = np.maximum.reduceat(x, i[::-1]), np.logical_or.reduceat(x, i[:2], axis=0)",
    "y = np.multiply.reduceat(x, [0, 1], axis=-1), np.add.reduceat(x.T.copy(), i, -1)",
    "y = np.add.reduceat(x, i + 3)",
    "y = np.hypot.reduceat(c.astype(np.int8), i)",
    "y = np.unique(np.round(x.real / 9)), np.unique_inverse(np.where(m, np.nan, x.real))",
    "y = np.partition(x, 1), np.argpartition(x, [0, -1])",
    "y = np.tile(x.real.ravel(), (4, 1)) * m.ravel(); y = np.partition(y, 2), y.argpartition(0)",
]


def _values(rng, shape):
    dtype = np.dtype(rng.choice(np.array(DTYPES, object)))
    spread = rng.choice([2, 30, 1 << 40])
    x = rng.integers(-spread, spread, shape)
    x = np.sort(x, axis=None).reshape(shape) if rng.random() < 0.15 else x
    x = (x / 7 if dtype.kind in "fc" else x).astype(dtype)
    if dtype.kind == "f" and rng.random() < 0.5:
        odd = rng.choice([np.nan, np.inf, -0.0, -np.nan], 2)
        x.flat[rng.integers(0, x.size, 9)] = rng.choice(odd, 9)
    return x


def _mask(rng, shape):
    chances = rng.choice([0, 0.02, 0.5, 0.5, 0.97, 1], 2)
    size = int(np.prod(shape))
    chance = np.where(np.arange(size) < rng.integers(size), *chances)
    return (rng.random(size) < chance).reshape(shape)


def program(seed, length):
    """Its source, and a function that gives its arguments."""
    rng = np.random.default_rng(seed)
    inner = [(), (), (), (1,), (2,), (3,), (5, 2), (2, 1, 3)][rng.integers(8)]
    rows = int(rng.integers(length // 2, length)) // int(np.prod(inner)) + 3
    x, view = _values(rng, (rows, *inner)), rng.choice(VIEWS)
    shape = eval(view).shape
    counts = rng.integers(0, rng.choice([2, 4, 12]), shape[0])
    starts = np.sort(rng.integers(0, shape[0], rng.choice([2, shape[0] // 3 + 2])))
    arrays = x, _mask(rng, shape), _mask(rng, shape[:1]), counts, starts
    source = f"""
import numpy as np
def f(x, m, r, c, i):
    x, m, r, c, i, y = x.copy(), m.copy(), r.copy(), c.copy(), i.copy(), None
    x = {view}
    {CALLS[seed % len(CALLS)]}
    return x, y
"""
    return source, arrays


def described(value):
    if isinstance(value, tuple):
        return type(value), [described(it) for it in value]
    if value is None:
        return None
    strides = [step for step, n in zip(value.strides, value.shape, strict=True) if n > 1]
    layout = strides if value.size else None, value.flags.writeable
    return type(value), value.dtype, value.shape, layout, value.tobytes()


def observed(function, arrays):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return described(function(*arrays)), {str(it.message) for it in caught}
        except Exception as error:
            return type(error), str(error)


def compare(seed, source, arrays, wrap):
    function = defined(source, "packing_program")["f"]
    found, expected = observed(wrap(function), arrays), observed(function, arrays)
    linecache.cache.pop("<packing_program>")
    is_same = found == expected
    assert is_same, f"seed {seed}, {arrays[0].dtype}{arrays[0].shape}:{source}{found!s:.600}"


def main(first, count):
    driver.SPREAD_BYTES, driver._SHARED_WORK, driver._TRIAL_RUNS = 40, 0, 10**9
    explanation = Explanation("", "")
    engine = Engine(UserCode(main), explanation, None, None)
    engine.limits = MODES["planned"]
    errands, send = Counter(), driver.Ranks.run

    def counted(self, errand, *args):
        errands[errand.__name__] += 1
        return send(self, errand, *args)

    def in_script(function):
        def call(*args):
            with engine.recording():
                return hooks.settle(hooks.callee(function, SITE)(*args), SITE)

        return call

    driver.Ranks.run = counted
    for seed in range(first, first + count):
        if seed % 3:
            # The first `x[mask]` of a line is recorded, and later ones flush.
            engine._flushes.poor_selections.clear()
        compare(seed, *program(seed, 700), in_script)
    kinds = {"compress", "expand", "positions", "repeat", "unique", "reduceat", "partition"}
    assert set(errands) == kinds, errands


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))
