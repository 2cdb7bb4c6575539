"""HDF5's most usual filters, run apart from h5py, which admits one thread at a time."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita._files.datasets.boxes import Shape, whole

_DEFLATE, _SHUFFLE = 1, 2


class Deflate(NamedTuple):
    """How the chunks of one dataset are stored."""

    dtype: np.dtype[Any]
    chunk: Shape
    is_shuffled: bool
    level: int

    @classmethod
    def of(cls, dataset: Any) -> Deflate | None:
        """Unless an h5py dataset has other filters than these, or none."""
        if dataset.chunks is None:
            return None
        properties = dataset.id.get_create_plist()
        filters = [properties.get_filter(at) for at in range(properties.get_nfilters())]
        match [(code, *values) for code, _, values, _ in filters]:
            case [(code, level)] if code == _DEFLATE:
                return cls(dataset.dtype, dataset.chunks, False, level)
            case [first, (code, level)] if code == _DEFLATE:
                if first == (_SHUFFLE, dataset.dtype.itemsize):
                    return cls(dataset.dtype, dataset.chunks, True, level)
        return None

    def decode(self, stored: bytes) -> NDArray[Any]:
        size = self.dtype.itemsize
        plain = zlib.decompress(stored, bufsize=math.prod(self.chunk) * size + 1)
        values = np.frombuffer(plain, np.uint8)
        if self.is_shuffled and size > 1:
            values = np.stack(list(values.reshape(size, -1)), axis=1)
        return values.view(self.dtype).reshape(self.chunk)

    def encode(self, values: NDArray[Any]) -> bytes:
        """A chunk at the array's edge is stored at full size."""
        if values.shape != self.chunk:
            values, part = np.zeros(self.chunk, self.dtype), values
            values[whole(part.shape)] = part
        plain = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        if self.is_shuffled:
            plain = np.ascontiguousarray(plain.reshape(-1, self.dtype.itemsize).T)
        return zlib.compress(plain.data, self.level)
