"""NetCDF's conventions for missing values, and for numbers that are packed into smaller ones."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets.libraries import Unsuitable

_OF_MARKS = ("_FillValue", "missing_value")
_OF_MISSING = (*_OF_MARKS, "valid_range", "valid_min", "valid_max")
SCALES = ("scale_factor", "add_offset")
ATTRIBUTES = frozenset({*_OF_MISSING, *SCALES, "_Unsigned", "dtype"})


class Gaps(NamedTuple):
    """The stored values that are missing: those equal to a mark, or beyond a limit."""

    marks: tuple[float, ...]
    least: tuple[float, ...]
    most: tuple[float, ...]

    def tests(self, values: Any) -> list[Any]:
        tests = [values == mark if mark == mark else values != values for mark in self.marks]
        return [*tests, *(values < it for it in self.least), *(values > it for it in self.most)]

    def fill(self, values: Any, filling: Any = np.nan) -> Any:
        """For a traced array, so that it fuses with what reads it."""
        for is_missing in self.tests(values):
            values = np.where(is_missing, filling, values)
        return values


class Packing:
    """Turns a variable's stored values into those that netCDF4 gives, with `fill` for its mask."""

    def __init__(
        self, stored: np.dtype[Any], attributes: dict[str, Any], usual_fill: Any, fill: Any
    ) -> None:
        """`usual_fill` is what netCDF puts where nothing was written, if that marks a value."""
        self._stored = self._viewed = stored
        if stored.kind == "i" and str(attributes.get("_Unsigned")) in ("true", "True"):
            self._viewed = np.dtype(f"u{stored.itemsize}")
        self._scale, self._offset = (_number(attributes, name) for name in SCALES)
        both = self._scale is not None and self._offset is not None
        if (self._scale, self._offset) in ((1, 0), (1, None), (None, 0)):
            self.dtype = self._scale.dtype if both else self._viewed
            self._scale = self._offset = None
        else:
            scales = [it for it in (self._scale, self._offset) if it is not None]
            self.dtype = np.result_type(self._viewed, *scales)
        if stored == np.int8 and str(attributes.get("dtype")) == "bool":
            self.dtype = np.dtype(bool)

        found = {name: self._as_stored(attributes.get(name)) for name in _OF_MISSING}
        # Every value of a plain integer is a number, as in an image with saturated pixels.
        has_gaps = self.dtype.kind == "f" or any(name in attributes for name in _OF_MISSING)
        if has_gaps and not found["_FillValue"] and self._viewed == stored:
            found["_FillValue"] = self._as_stored(usual_fill)
        marks = [*found["_FillValue"], *found["missing_value"]]
        declared = [it for name in _OF_MARKS if name in attributes for it in found[name]]
        has_mark = stored.kind == "f" and declared and not np.isnan(declared).any()
        #: The number that the variable has for a missing value, in place of NaN.
        self.mark = float(declared[0]) if has_mark else None
        least, most = found["valid_min"][:1], found["valid_max"][:1]
        if len(found["valid_range"]) == 2:
            least, most = found["valid_range"][:1], found["valid_range"][1:]

        self._fill = np.nan if fill is None and self.dtype.kind in "fc" else fill
        if fill is not None:
            self.dtype = np.result_type(self.dtype, fill)
            try:
                self._fill = self.dtype.type(fill)
            except OverflowError:
                raise Unsuitable(f"fill_value={fill} does not fit in its {self.dtype}") from None
        if self._fill != self._fill:
            marks = [mark for mark in marks if mark == mark]
        self._gaps = Gaps(tuple(marks), tuple(least), tuple(most))

    @property
    def _keeps_values(self) -> bool:
        return self.dtype == self._stored and self._scale is None and self._offset is None

    @property
    def changes_nothing(self) -> bool:
        return self._keeps_values and not any(self._gaps)

    @property
    def only_gaps(self) -> Gaps | None:
        """If all that it does is to put NaN in them."""
        is_all = self._keeps_values and self._fill != self._fill and any(self._gaps)
        return self._gaps if is_all else None

    @property
    def after_save(self) -> tuple[Gaps, Any]:
        """Which values of a saved array a load takes for missing, and what it gives for them."""
        marks = self._gaps.marks if self.mark is None else (*self._gaps.marks, np.nan)
        return self._gaps._replace(marks=marks), self._fill

    def _as_stored(self, attribute: Any) -> list[Any]:
        """Its numbers, unless the variable's type cannot hold them all."""
        given = np.asarray(attribute).reshape(-1)
        if given.dtype.kind not in "iuf" or self._stored.kind == "c":
            return []
        with np.errstate(all="ignore"):
            cast = given.astype(self._stored)
        is_same = np.array_equal(cast, given, equal_nan=True)
        return list(cast.view(self._viewed)) if is_same else []

    def unpack(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = plain = stored.astype(self._stored, copy=False).view(self._viewed)
        with np.errstate(all="ignore"):
            if self._scale is not None:
                values = values * self._scale
            if self._offset is not None:
                values = values + self._offset
            values = np.asarray(values, self.dtype)
        for is_missing in self._gaps.tests(plain):
            if not is_missing.any():
                continue
            if self._fill is None:
                raise Unsuitable(
                    f"it has missing values, and {self.dtype} has no NaN: load it with "
                    "fill_value=np.nan, or with the integer that should stand for them"
                )
            values = np.where(is_missing, self._fill, values)
        return values


def _number(attributes: dict[str, Any], name: str) -> Any:
    if name not in attributes:
        return None
    value = np.asarray(attributes[name])
    if value.dtype.kind not in "iuf" or value.size != 1:
        raise Unsuitable(f"its {name} is {attributes[name]!r}, which is not one number")
    return value.reshape(())[()]
