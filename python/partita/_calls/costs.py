"""What the user's cost functions are shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class TaskInfo(NamedTuple):
    """Some operations over one tile."""

    operations: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    """Of the tiles that it reads and writes."""
    dtypes: tuple[np.dtype[Any], ...]
    flops: float
    bytes: int
    """Of those tiles together."""
    line: str
    fits_device: bool
    """Whether some device of the cluster has the kernels and the memory for it."""


class ValueInfo(NamedTuple):
    """A tile that would be sent."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    bytes: int


class MachineInfo(NamedTuple):
    """Where a task would run. A rank's cores are alike, so one stands for them all."""

    name: str
    kind: str
    """Either "cpu" or "device"."""
    host: str
    rank: int


CompTime = Callable[[TaskInfo, MachineInfo], float]
CommTime = Callable[[ValueInfo, MachineInfo, MachineInfo], float]
Fields = tuple[Any, ...]


def _caller(option: str, function: Callable[..., float]) -> Callable[..., float]:
    if not callable(function):
        raise TypeError(f"{option} must be a function, not {function!r}")

    def call(*args: Any) -> float:
        seconds = function(*args)
        if not hasattr(seconds, "__float__"):
            raise TypeError(f"{option} must return seconds, but returned {seconds!r}")
        return float(seconds)

    return call


def native_comptime(function: CompTime | None) -> Callable[[Fields, Fields], float] | None:
    if function is None:
        return None
    call = _caller("comptime", function)
    return lambda task, machine: call(
        TaskInfo(task[0], task[1], tuple(map(np.dtype, task[2])), *task[3:]), MachineInfo(*machine)
    )


def native_commtime(function: CommTime | None) -> Callable[[Fields, Fields, Fields], float] | None:
    if function is None:
        return None
    call = _caller("commtime", function)
    return lambda value, source, target: call(
        ValueInfo(value[0], np.dtype(value[1]), value[2]),
        MachineInfo(*source),
        MachineInfo(*target),
    )
