"""Where NumPy's releases differ, what the installed one does.

It is asked, and not judged by its number, since some of these changed in a patch release.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np


def _accepts(call: Callable[[], object]) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            call()
        except (TypeError, ValueError):
            return False
    return True


def _is_quiet(call: Callable[[], object]) -> bool:
    raised: list[str] = []
    with np.errstate(all="call", call=lambda kind, _: raised.append(kind)):
        call()
    return not raised


@functools.cache
def sorts_unique_values(dtype: np.dtype[Any]) -> bool:
    """For some types `np.unique_values` gives the order of a hash table."""
    shuffled = np.arange(101) * 37 % 101
    samples = (shuffled, shuffled[::-1], 100 - shuffled)
    found = (np.unique_values(sample.astype(dtype)) for sample in samples)
    return all(np.array_equal(values, np.sort(values)) for values in found)


_PAIR, _EMPTY = np.arange(2), np.zeros((0, 0))

CROSS_TAKES_PAIRS = _accepts(lambda: np.cross(_PAIR, _PAIR))
PAD_TAKES_DICTS = _accepts(lambda: np.pad(_PAIR, {0: 1}))
POSITIVE_TAKES_BOOLS = _accepts(lambda: np.positive(True))
NORM_TAKES_EMPTY_AXES = _accepts(lambda: np.linalg.norm(_EMPTY, 1))
RANK_TAKES_EMPTY_AXES = _accepts(lambda: np.linalg.matrix_rank(_EMPTY))
COUNT_IS_PYTHON_INT = not hasattr(np.count_nonzero(_PAIR), "dtype")
ROUND_COPIES_INTEGERS = np.round(_PAIR) is not _PAIR
LOGADDEXP_IS_QUIET_ON_NAN = _is_quiet(lambda: np.logaddexp(_PAIR, np.nan))
with np.errstate(all="ignore"):
    RECIPROCAL_OF_ZERO_IS_INFINITE = bool(np.isinf(np.reciprocal(np.zeros(1, complex)))[0])
