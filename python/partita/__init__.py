"""Compiles plain NumPy functions into checked schedules for cores and clusters."""

from partita import errors
from partita._cluster import Cluster
from partita._jit import Jitted, jit
from partita._native import __version__
from partita._options import Options
from partita._plan import Plan, Run, ScheduledTask, compile
from partita._run_errors import (
    ArgumentError,
    CommunicationError,
    DisagreementError,
    InfeasibleError,
    InternalError,
    PerformanceWarning,
    RemoteError,
)
from partita._trace import Op, Spec, op, spec
from partita._world import World, join_launch, world

__all__ = [
    "ArgumentError",
    "Cluster",
    "CommunicationError",
    "DisagreementError",
    "InfeasibleError",
    "InternalError",
    "Jitted",
    "Op",
    "Options",
    "PerformanceWarning",
    "Plan",
    "RemoteError",
    "Run",
    "ScheduledTask",
    "Spec",
    "World",
    "__version__",
    "compile",
    "errors",
    "jit",
    "op",
    "spec",
    "world",
]

join_launch()
del join_launch
