"""The limits on the length of a trace, and of a loop that it unrolls."""

import os

from partita._native import MAX_NODES

#: A loop of this many rounds stays rolled, if it can.
LONG_LOOP = 64


def range_length(rounds: range) -> int:
    """As `len`, which may overflow."""
    return max(-((rounds.start - rounds.stop) // rounds.step), 0)


def max_nodes() -> int:
    text = os.environ.get("PARTITA_MAX_NODES", "").strip()
    try:
        most = int(text) if text else MAX_NODES
    except ValueError:
        most = 0
    # Values are numbered in 32 bits, and a node may have several.
    if not 1 <= most <= 10**9:
        raise ValueError(f"PARTITA_MAX_NODES must be an integer from 1 to 1000000000, not {text!r}")
    return most
