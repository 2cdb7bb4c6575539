"""Plans that were saved in a folder."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita import _native, _signatures
from partita._call import Args, Kwargs
from partita._cluster import Cluster, _wrap, is_working_alone
from partita._plan import Plan
from partita._run_errors import ArgumentError
from partita._trace import Spec, is_tracing


class LoadedPlan(Plan):
    """A plan without its function. It takes the arguments of the plan that was saved."""

    def __init__(self, folder: str, cluster: Cluster | None) -> None:
        self._folder, native = folder, None if cluster is None else cluster._native
        self._bundle = _native.Bundle(folder, native, is_working_alone())
        self._native = self._bundle  # type: ignore[assignment]
        self._cluster = _wrap(self._bundle.cluster, None)
        self._types = {name: (dtype, tuple(shape)) for name, dtype, shape in self._bundle.inputs}
        # A plan that Rust saved has only its inputs and outputs.
        saved = self._bundle.signature or json.dumps([[(name, None) for name in self._types], None])
        try:
            parameters, self._result = json.loads(saved)
            self._parameters: dict[str, str | None] = dict(parameters)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"the bundle {folder} is damaged: {error}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            raise TypeError("a loaded plan has no function to trace: call it from outside")
        try:
            arrays = self._arrays(args, kwargs)
        except Exception as error:
            self._cluster._native.abstain(error)
            raise
        outputs = self._bundle.run(arrays)
        return _signatures.build(self._result, outputs) if self._result else tuple(outputs)

    def _arrays(self, args: Args, kwargs: Kwargs) -> list[NDArray[Any] | None]:
        given = dict(zip(self._parameters, args, strict=False)) | kwargs
        known = self._types.keys() <= given.keys() <= self._parameters.keys()
        if len(given) != len(args) + len(kwargs) or not known:
            raise ArgumentError(f"the plan takes the arguments ({', '.join(self._parameters)})")
        for name, value in given.items():
            if (fixed := self._parameters[name]) is not None and fixed != repr(value):
                raise ArgumentError(
                    f"`{name}` was fixed at {fixed} when the plan was saved, but is {value!r}. "
                    "To let a number vary, compile with an array of no axes in its place"
                )
        return [self._array(name, given[name]) for name in self._types]

    def _array(self, name: str, value: Any) -> NDArray[Any] | None:
        dtype, shape = self._types[name]
        if isinstance(value, np.ma.MaskedArray | np.matrix):
            raise ArgumentError(f"`{name}` must be a plain array, not a {type(value).__name__}")
        found = value if isinstance(value, Spec) else np.asarray(value)
        if (found.dtype.newbyteorder("="), found.shape) != (dtype, shape):
            raise ArgumentError(
                f"`{name}` was planned as {dtype}{list(shape)}, "
                f"but is {found.dtype}{list(found.shape)}"
            )
        return None if isinstance(found, Spec) else np.require(found, dtype, ["C", "A"])

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._bundle.save(os.fspath(folder))

    def __repr__(self) -> str:
        return f"<Plan from {self._folder} on {self._cluster!r}>"


def load_plan(folder: str | os.PathLike[str], cluster: Cluster | None = None) -> Plan:
    """Reads and checks what `Plan.save` wrote. No code comes from the folder.

    The plan runs on `cluster`, or by default wherever the job has its number of ranks.
    """
    return LoadedPlan(os.fspath(folder), cluster)
