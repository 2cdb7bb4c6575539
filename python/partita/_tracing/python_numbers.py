"""Where Python's own numbers, such as `int(x[0])`, part ways with the graph's arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partita._native import record

_DIVISIONS = ("divide", "floor_divide", "remainder")
_GROWING = ("add", "subtract", "multiply", "power", "left_shift")
_LOGICAL = ("bitwise_and", "bitwise_or", "bitwise_xor")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_EXACT = 2**53
_TOO_CLOSE = "comparing this Python int with a float would lose digits; convert one of them first"
_TOO_LARGE = "a Python int made from an array's value outgrew 64 bits; use a float or np.uint64"
_TURNS_COMPLEX = (
    "a negative Python number was raised to a fractional power, and a plan cannot turn it complex; "
    "use complex() on it first"
)


def _kind(operand: Any) -> type:
    return getattr(operand, "stands_for", type(operand))


def promoted(name: str, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands, with ints for Python's bools where Python counts with them."""
    if name in _LOGICAL or _kind(operands[0]) is not bool or _kind(operands[-1]) is not bool:
        return operands
    return [int(x) if type(x) is bool else record.item(x.astype(int), True) for x in operands]


def _check_comparison(name: str, operands: Sequence[Any]) -> None:
    """Python compares an int with a float exactly, where the graph rounds the int first."""
    kinds = [_kind(operand) for operand in operands]
    if complex in kinds and name not in ("equal", "not_equal"):
        raise TypeError("complex numbers have no order")
    if int not in kinds or not {float, complex}.intersection(kinds):
        return
    whole, other = operands if kinds[0] is int else operands[::-1]
    if type(whole) is not int or (abs(whole) > _EXACT and float(whole) != whole):
        rounded = record.astype(whole, float)
        record.check_overflow((np.abs(rounded) >= _EXACT) & (rounded == other), _TOO_CLOSE)


def _check_power(operands: Sequence[Any], result: Any) -> None:
    base, exponent = (record.astype(operand, float) for operand in operands)
    if not isinstance(operands[1], int):
        is_complex = (base < 0) & (np.floor(exponent) < exponent)
        record.check(is_complex, _TURNS_COMPLEX)
    escapes = np.isinf(result) & np.isfinite(base) & np.isfinite(exponent)
    record.check_division(escapes & (base == 0), "zero cannot be raised to a negative power")
    record.check_overflow(escapes & (base != 0), "a power of a Python float is out of range")


def _check_complex_power(operands: Sequence[Any], result: Any) -> None:
    base, exponent = (record.astype(operand, complex) for operand in operands)
    is_pole = (base == 0) & ((exponent.real < 0) | (exponent.imag != 0))
    record.check_division(is_pole, "zero cannot be raised to a negative or complex power")
    escapes = np.isinf(result) & np.isfinite(base) & np.isfinite(exponent)
    record.check_overflow(escapes & ~is_pole, "a power of a Python complex is out of range")


def check(name: str, operands: Sequence[Any], result: Any) -> None:
    """Fails the run if Python would raise, or give a number that `result` cannot hold."""
    if name.endswith("_shift") and not (isinstance(operands[1], int) and operands[1] >= 0):
        record.check(record.astype(operands[1], int) < 0, "negative shift count")
    if name in ("negative", "absolute", "floor_divide") and result.dtype.kind == "i":
        wraps = record.astype(operands[0], float) < 0
        if name == "floor_divide":
            wraps &= record.astype(operands[1], float) < 0
        record.check_overflow(wraps & (result < 0), _TOO_LARGE)
    if name in _COMPARISONS:
        _check_comparison(name, operands)
    elif name in _DIVISIONS:
        divisor = operands[1]
        if not (isinstance(divisor, int | float) and divisor):
            is_zero = record.astype(divisor, result.dtype) == 0
            record.check_division(is_zero, "division by zero")
    elif name in _GROWING and result.dtype.kind == "i":
        left, right = (record.astype(operand, float) for operand in operands)
        rough = left * 2.0**right if name == "left_shift" else getattr(np, name)(left, right)
        # Wrapping moves a result by 2**64 or more, which is far beyond any rounding.
        record.check_overflow(np.abs(rough - result) > 2.0**62, _TOO_LARGE)
    elif name == "power" and result.dtype.kind == "f":
        _check_power(operands, result)
    elif name == "power" and result.dtype.kind == "c":
        _check_complex_power(operands, result)
