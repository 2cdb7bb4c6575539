"""Plans that were saved in a folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partita import _native
from partita._bundles.results import build_result
from partita._calls.call import Args, Kwargs
from partita._calls.float_errors import FloatErrors
from partita._calls.plan import Plan
from partita._calls.resident import Resident
from partita._clusters.cluster import Cluster, check_cluster, handle_of, is_working_alone, own_end
from partita._factories import make
from partita._files.traced import save_target
from partita._tracing import Spec, is_tracing
from partita._tracing.inputs import may_overlap_itself, overlap
from partita.errors import ArgumentError


class LoadedPlan(Plan):
    """A plan without its function. It takes the arguments of the plan that was saved."""

    def __init__(self, folder: str, cluster: Cluster | None) -> None:
        cluster = cluster or (None if is_working_alone() else own_end())
        #: The mpi4py communicator of external peers, which must outlive their messages.
        self._comm = None if cluster is None else cluster._comm
        self._folder, native = folder, None if cluster is None else cluster._native
        peers = None if self._comm is None else handle_of(self._comm)
        self._bundle = _native.Bundle(folder, native, is_working_alone(), peers)
        self._native = self._bundle  # type: ignore[assignment]
        self._cluster = make(Cluster, self._bundle.cluster, None)
        self._types = {name: (dtype, tuple(shape)) for name, dtype, shape in self._bundle.inputs}
        # A plan that Rust saved has only its inputs and outputs.
        plain: list[Any] = [[(name, ["array", name]) for name in self._types], None, {}]
        try:
            parameters, self._result, written = json.loads(
                self._bundle.signature or json.dumps(plain)
            )
            self._parameters: dict[str, list[Any]] = dict(parameters)
            #: For each array that a call changes, the output that holds its new values.
            self._written: dict[str, int] = dict(written)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"the bundle {folder} is damaged: {error}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            raise TypeError("a loaded plan has no function to trace: call it from outside")
        try:
            given, loads, saves = self._take(args, kwargs)
            arrays = [self._array(name, given[name]) for name in self._types]
            self._check_written(given)
        except Exception as error:
            self._cluster._native.abstain(error)
            raise
        outputs = [
            make(Resident, output, self._cluster) if type(output) is _native.Resident else output
            for output in self._bundle.run(arrays, loads, saves)
        ]
        found = FloatErrors(None, globals())
        found.report(found.watched(_native.Function.float_flags()))
        for name, output in self._written.items():
            if outputs[output] is not None and not isinstance(given[name], Spec):
                given[name][...] = outputs[output]
        return build_result(self._result, outputs) if self._result else tuple(outputs)

    def _take(self, args: Args, kwargs: Kwargs) -> tuple[dict[str, Any], list[str], list[str]]:
        """The arrays by name, and the paths to load and to save."""
        given = dict(zip(self._parameters, args, strict=False)) | kwargs
        refusal = ArgumentError(f"the plan takes the arguments ({', '.join(self._parameters)})")
        if len(given) != len(args) + len(kwargs) or not given.keys() <= self._parameters.keys():
            raise refusal
        arrays, (loads, saves) = {}, self._bundle.paths
        parts = (part for key in given for part in _parts(self._parameters[key], given[key], key))
        for description, value, name in parts:
            match description:
                case ["array", key]:
                    arrays[key] = value
                case ["path", loaded, saved] if isinstance(value, str | PurePath):
                    for paths, positions in (loads, loaded), (saves, saved):
                        for position in positions:
                            paths[position] = os.fspath(value)
                case ["path", _, _]:
                    raise ArgumentError(f"`{name}` must be a path, not a {type(value).__name__}")
                case ["fixed", text] if text != repr(value):
                    raise ArgumentError(
                        f"`{name}` was fixed at {text} when the plan was saved, but is {value!r}. "
                        "To let a number vary, compile with an array of no axes in its place"
                    )
        if not self._types.keys() <= arrays.keys():
            raise refusal
        return arrays, loads, [save_target(path) for path in saves]

    def _check_written(self, given: dict[str, Any]) -> None:
        for name in self._written:
            array = given[name]
            if type(array) is Spec:
                continue
            if not (isinstance(array, np.ndarray) and array.flags.writeable):
                raise ArgumentError(f"the plan changes `{name}`, which must be a writable array")
            for key, other in given.items():
                if key != name and isinstance(other, np.ndarray) and overlap(array, other):
                    raise ArgumentError(f"the plan changes `{name}`, so `{key}` cannot overlap it")
            if may_overlap_itself(array):
                raise ArgumentError(f"the plan changes `{name}`, so it cannot overlap itself")

    def _array(self, name: str, value: Any) -> NDArray[Any] | _native.Resident | None:
        dtype, shape = self._types[name]
        if isinstance(value, np.ma.MaskedArray | np.matrix):
            raise ArgumentError(f"`{name}` must be a plain array, not a {type(value).__name__}")
        found = value if isinstance(value, Spec) else np.asarray(value)
        if (found.dtype.newbyteorder("="), found.shape) != (dtype, shape):
            raise ArgumentError(
                f"`{name}` was planned as {dtype}{list(shape)}, "
                f"but is {found.dtype}{list(found.shape)}"
            )
        if isinstance(found, Resident):
            return found._native
        return None if isinstance(found, Spec) else np.require(found, dtype, ["C", "A"])

    @property
    def _title(self) -> str:
        return PurePath(self._folder).name

    def _source_line(self, file: str, line: int) -> str:
        """A bundle does not get to choose files whose lines go into a report."""
        return ""

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._bundle.save(os.fspath(folder))

    def __repr__(self) -> str:
        return f"<Plan from {self._folder} on {self._cluster!r}>"


def _parts(description: list[Any], value: Any, name: str) -> Iterator[tuple[list[Any], Any, str]]:
    """Each leaf of an argument's description, with what stands there and its name."""
    match description:
        case ["tuple" | "list", items]:
            if not isinstance(value, tuple | list) or len(value) != len(items):
                raise ArgumentError(f"`{name}` must be a {description[0]} of length {len(items)}")
            for index, item in enumerate(items):
                yield from _parts(item, value[index], f"{name}[{index}]")
        case ["dict", items]:
            if not isinstance(value, dict) or list(value) != list(items):
                raise ArgumentError(f"`{name}` must be a dict with the keys {list(items)}")
            for key, item in items.items():
                yield from _parts(item, value[key], f"{name}[{key!r}]")
        case _:
            yield description, value, name


def load_plan(folder: str | os.PathLike[str], cluster: Cluster | None = None) -> Plan:
    """Reads and checks what `Plan.save` wrote. No code comes from the folder.

    The plan runs on `cluster`, or by default wherever the job has its number of ranks.
    """
    check_cluster(cluster)
    return make(LoadedPlan, os.fspath(folder), cluster)
