"""Compiles plain NumPy functions into checked schedules for cores and clusters."""

from partita import compat, errors, order
from partita._array_dict import ArrayDict
from partita._bundle_loading import load_plan
from partita._cluster import Cluster
from partita._costs import MachineInfo, TaskInfo, ValueInfo
from partita._files import load, save
from partita._jit import Jitted, jit
from partita._loops import put, repeat, while_loop
from partita._native import __version__
from partita._options import Options
from partita._plan import Plan, Run, ScheduledTask, compile
from partita._pool import Pool
from partita._report import Report
from partita._resident import Resident
from partita._schedule import Schedule, Slot, schedule
from partita._spmd import Spmd, SpmdOptions, spmd
from partita._trace import Op, Spec, op, spec
from partita._trace.messages import Request, irecv, isend, recv, send
from partita._world import World, join_launch, world
from partita.errors import (
    ArgumentError,
    CommunicationError,
    DeviceError,
    DisagreementError,
    InfeasibleError,
    InternalError,
    MessageError,
    PerformanceWarning,
    RemoteError,
    TraceError,
    VerificationError,
)

__all__ = [
    "ArgumentError",
    "ArrayDict",
    "Cluster",
    "CommunicationError",
    "DeviceError",
    "DisagreementError",
    "InfeasibleError",
    "InternalError",
    "Jitted",
    "MachineInfo",
    "MessageError",
    "Op",
    "Options",
    "PerformanceWarning",
    "Plan",
    "Pool",
    "RemoteError",
    "Report",
    "Request",
    "Resident",
    "Run",
    "Schedule",
    "ScheduledTask",
    "Slot",
    "Spec",
    "Spmd",
    "SpmdOptions",
    "TaskInfo",
    "TraceError",
    "ValueInfo",
    "VerificationError",
    "World",
    "__version__",
    "compat",
    "compile",
    "errors",
    "irecv",
    "isend",
    "jit",
    "load",
    "load_plan",
    "op",
    "order",
    "put",
    "recv",
    "repeat",
    "save",
    "schedule",
    "send",
    "spec",
    "spmd",
    "while_loop",
    "world",
]

# Reprs, help() and pickles then use the public names, which last.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("partita._"):
        globals()[_name].__module__ = __name__

join_launch()
del join_launch, _name
