"""The methods of NumPy's generators that draw each element by itself, and their arguments."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from partita._native import Pending, hooks
from partita._recording.sites import Site

#: No machine has room for this many elements, so NumPy raises at their line.
_IMPOSSIBLE = 1 << 41

#: By how many parameters come before `size`.
_SAMPLERS = (
    "random random_sample standard_normal standard_exponential standard_cauchy rand randn",
    "standard_gamma standard_t exponential chisquare pareto weibull power rayleigh poisson zipf "
    "geometric logseries",
    "uniform normal integers randint gamma beta f laplace gumbel logistic lognormal wald vonmises "
    "binomial negative_binomial noncentral_chisquare",
    "triangular noncentral_f hypergeometric",
)
SIZE_POSITIONS = {name: at for at, names in enumerate(_SAMPLERS) for name in names.split()}
#: These take each length as an argument.
_SHORTHANDS = {"rand": "random_sample", "randn": "standard_normal"}


def _shape(size: Any) -> tuple[int, ...] | None:
    lengths = size if type(size) in (tuple, list) else (size,)
    is_valid = all((type(it) is int or isinstance(it, np.integer)) and it > 0 for it in lengths)
    return tuple(map(int, lengths)) if is_valid and len(lengths) <= 32 else None


class Draw(NamedTuple):
    """One call, with its `size` and its `out` apart from the other arguments."""

    owner: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: tuple[int, ...]
    out: Any

    @classmethod
    def of(cls, method: Any, args: Any, kwargs: dict[str, Any], site: Site) -> Draw | None:
        """`None` if its shape is not plain to see, or it is a subclass's."""
        owner, name, kwargs = method.__self__, method.__name__, dict(kwargs)
        if type(owner) not in (np.random.Generator, np.random.RandomState):
            return None
        if name in _SHORTHANDS:
            if kwargs:
                return None
            name, args = _SHORTHANDS[name], (args,)
        at, out = SIZE_POSITIONS[name], kwargs.get("out")
        if len(args) > at and "size" in kwargs:
            return None
        size = args[at] if len(args) > at else kwargs.pop("size", None)
        shape = _shape(size)
        if type(out) in (np.ndarray, Pending):
            whole = hooks.attribute(kwargs.pop("out"), "shape", site)
            shape = whole if size is None or shape == whole else None
        elif out is not None:
            return None
        if shape is None or math.prod(shape) > _IMPOSSIBLE:
            return None
        return cls(owner, name, (*args[:at], *args[at + 1 :]), kwargs, shape, out)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def sample(self, owner: Any, size: Any) -> Any:
        """The same call of another generator, for another size."""
        method, at = getattr(owner, self.name), SIZE_POSITIONS[self.name]
        if len(self.args) < at:
            return method(*self.args, size=size, **self.kwargs)
        return method(*self.args[:at], size, *self.args[at:], **self.kwargs)
