"""Readies a script's sparse matrix to be spread over the ranks."""

import sys
from typing import Any

import numpy as np

from partita._scripts.holders import may_keep_addresses


def _is_sole_view(holder: dict[str, Any], name: str) -> bool:
    """Whether nothing else leads to the array or to its memory. Counting is a reference too."""
    if type(holder[name]) is not np.ndarray or type(holder[name].base) is not np.ndarray:
        return False
    is_alone = sys.getrefcount(holder[name]) == sys.getrefcount(holder[name].base) == 2
    return is_alone and holder[name].base.flags.owndata and holder[name].flags.writeable


def trim(matrix: Any) -> None:
    """Copies entries that SciPy has left at the start of a longer array.

    All of that would be cut evenly, so a rank would fetch some of its entries in every product.
    """
    holder = vars(matrix)
    for name in ("data", "indices"):
        is_private = name in holder and _is_sole_view(holder, name)
        if is_private and holder[name].size < holder[name].base.size and not may_keep_addresses():
            holder[name] = holder[name].copy()
