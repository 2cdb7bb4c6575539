"""What the user's cost functions are shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class TaskInfo(NamedTuple):
    """What `comptime` is given: some operations over one tile."""

    operations: tuple[str, ...]
    """Their names."""
    shapes: tuple[tuple[int, ...], ...]
    """Of the tiles that it reads and writes."""
    dtypes: tuple[np.dtype[Any], ...]
    """Of the same tiles."""
    flops: float
    """How much arithmetic it does."""
    bytes: int
    """Of those tiles together."""
    line: str
    """Your line, as `file:line`."""
    fits_device: bool
    """Whether some device of the cluster has the kernels and the memory for it."""


class ValueInfo(NamedTuple):
    """What `commtime` is given: a tile that would be sent."""

    shape: tuple[int, ...]
    """Of the tile, and not of its array."""
    dtype: np.dtype[Any]
    """Of its elements."""
    bytes: int
    """The size of the message."""


class MachineInfo(NamedTuple):
    """Where a task would run. A rank's cores are alike, so one stands for them all."""

    name: str
    """What plans and reports call it."""
    kind: str
    """Either "cpu" or "device"."""
    host: str
    """The node that it is in."""
    rank: int
    """The rank that owns it."""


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
