"""Where Python's own numbers, such as `int(x[0])`, part ways with the graph's arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partita._native import record

_DIVISIONS = ("divide", "floor_divide", "remainder")
_GROWING = ("add", "subtract", "multiply", "power", "left_shift")
_TOO_LARGE = "a Python int made from an array's value outgrew 64 bits; use a float or np.uint64"


def check(name: str, operands: Sequence[Any], result: Any) -> None:
    """Fails the run if Python would raise, or give a number that `result` cannot hold."""
    if name in _DIVISIONS:
        divisor = operands[1]
        if not (isinstance(divisor, int | float) and divisor):
            is_zero = record.astype(divisor, result.dtype) == 0
            record.check_division(is_zero, "division by zero")
    elif name in _GROWING and result.dtype.kind == "i":
        left, right = (record.astype(operand, float) for operand in operands)
        rough = left * 2.0**right if name == "left_shift" else getattr(np, name)(left, right)
        # Wrapping moves a result by 2**64 or more, which is far beyond any rounding.
        record.check_overflow(np.abs(rough - result) > 2.0**62, _TOO_LARGE)
    elif name == "power" and result.dtype.kind == "f" and not isinstance(operands[1], int):
        base, exponent = (record.astype(operand, float) for operand in operands)
        is_complex = (base < 0) & (exponent % 1 > 0)
        record.check(is_complex, "a negative Python float was raised to a fractional power")
