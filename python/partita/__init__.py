"""Runs plain NumPy code faster, on every core or on a cluster."""

from partita import compat, errors, order
from partita._bundles.loading import load_plan
from partita._calls.costs import MachineInfo, TaskInfo, ValueInfo
from partita._calls.jit import Jitted, jit
from partita._calls.loops import cond, put, repeat, while_loop
from partita._calls.options import Options
from partita._calls.plan import Plan, Run, ScheduledTask, compile
from partita._calls.resident import Resident
from partita._clusters.cluster import Cluster
from partita._clusters.launch import join_launch
from partita._clusters.world import World, world
from partita._files.functions import load, save
from partita._mpi.array_dict import ArrayDict
from partita._mpi.messages import Request, irecv, isend, recv, send
from partita._mpi.pool import Pool
from partita._mpi.spmd import Spmd, SpmdOptions, spmd
from partita._native import __version__
from partita._reports.report import Report
from partita._schedule import Schedule, Slot, schedule
from partita._tracing import Op, Spec, op, spec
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
    "cond",
    "errors",
    "irecv",
    "isend",
    "jit",
    "load",
    "load_ipython_extension",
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
    "unload_ipython_extension",
    "while_loop",
    "world",
]


def load_ipython_extension(shell: object) -> None:
    """`%load_ext partita` speeds up the cells of a notebook that follow it."""
    from partita._scripts import notebook

    notebook.load(shell)


def unload_ipython_extension(shell: object) -> None:
    """`%unload_ext partita` leaves the cells that follow to NumPy."""
    from partita._scripts import notebook

    notebook.unload(shell)


# Reprs, help() and pickles then use the public names, which last.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("partita._"):
        globals()[_name].__module__ = __name__

join_launch()
del join_launch, _name
