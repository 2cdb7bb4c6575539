"""The machines that calls run on."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import EllipsisType
from typing import Any, TypeVar

from partita import _native
from partita._checks import positive, unsigned
from partita._clusters.simulated import run_ranks
from partita._factories import Made, make
from partita.errors import PerformanceWarning

T = TypeVar("T")

#: "gpu", "cuda", "opencl", "all" or a part of a device's name, or a list with one of those or
#: `None` for each rank.
Devices = str | Sequence[str | None] | None
#: The call that makes an equal cluster in another process.
_Recipe = tuple[Callable[..., "Cluster"], tuple[Any, ...]]


class Cluster(metaclass=Made):
    """Ranks, their cores and their devices. It keeps its threads and memory between calls."""

    _made_by = "Cluster.local(), .simulated(ranks), .mpi() or .from_file(path)"

    #: The mpi4py communicator that it was made from.
    _comm: Any = None
    #: For one rank's end of a simulated cluster: that cluster, and the rank's spmd functions.
    _whole: Cluster | None = None
    _functions: dict[Any, Any]

    def __init__(self, native: _native.Cluster, recipe: _Recipe | None) -> None:
        self._native, self._recipe = native, recipe
        #: Partita's own functions that have been planned for it.
        self._strict: list[Any] = []

    @staticmethod
    def local(cores: int | None = None, devices: Devices = None) -> Cluster:
        """This process alone, on `cores` threads or on every core that it may use.

        It uses devices only if `devices` says which: "gpu", "cuda", "opencl", "all" or a part of
        their name.
        """
        count = None if cores is None else positive("cores", cores)
        return make(
            Cluster,
            _equip(_native.Cluster.local(count), devices),
            (Cluster.local, (cores, devices)),
        )

    @staticmethod
    def simulated(
        ranks: int, cores: int = 1, seed: int | None = None, devices: Devices = None
    ) -> Cluster:
        """Ranks as threads of this process that really exchange messages.

        With a `seed`, ready instructions run and transfers end in a random order, for tests.
        The ranks share out the `devices`, which may be a list that says what each rank takes.
        """
        seed = None if seed is None else unsigned("seed", seed)
        native = _native.Cluster.simulated(positive("ranks", ranks), positive("cores", cores), seed)
        return make(
            Cluster, _equip(native, devices), (Cluster.simulated, (ranks, cores, seed, devices))
        )

    @staticmethod
    def mpi(comm: Any = None, devices: Devices | EllipsisType = ...) -> Cluster:
        """Every rank of the job, or those of an mpi4py communicator. All of them must call this.

        Ranks on one host share out its `devices`. If one rank passes them all must, and a rank that
        wants none passes `None`.
        """
        refuse_in_script("Cluster.mpi()")
        if comm is None and devices is ...:
            return _job()
        native = _job()._native if comm is None else _adopt(comm)
        if devices is not ...:
            native = native.with_devices(_selections(native, devices))
        cluster = make(Cluster, native, None)
        cluster._comm = comm
        return cluster if comm is None else _announce(cluster)

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> Cluster:
        """The cluster in a TOML cluster file, or in a hostfile of Open MPI or MPICH.

        Plans for it can be made anywhere, and run wherever the job has as many ranks.
        """
        native = _native.Cluster.described(os.fspath(path), is_working_alone())
        return _announce(make(Cluster, native, (Cluster.from_file, (os.path.abspath(path),))))

    @staticmethod
    def from_slurm() -> Cluster:
        """The nodes, tasks and memory of the Slurm job that this process is in."""
        native = _native.Cluster.described(None, is_working_alone())
        return _announce(make(Cluster, native, (Cluster.from_slurm, ())))

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        """Calls `function` once for each simulated rank, on a thread each, and lists the results.

        As under `mpiexec`, `world()` there is that rank, and this cluster is the default one.
        """

        def as_rank(native: _native.Cluster) -> T:
            end = _default.end = make(Cluster, native, self._recipe)
            end._whole, end._functions = self, {}
            try:
                return function(*args, **kwargs)
            finally:
                end._functions.clear()

        return run_ranks(_native.ends(self._native), as_rank)

    @property
    def _is_simulated(self) -> bool:
        return self._recipe is not None and self._recipe[0] is Cluster.simulated

    @property
    def _is_in_process(self) -> bool:
        return self._recipe is not None and self._recipe[0] in (Cluster.local, Cluster.simulated)

    @functools.cached_property
    def ranks(self) -> int:
        """How many ranks there are."""
        return len(self.cores)

    @property
    def cores(self) -> tuple[int, ...]:
        """How many cores each rank has."""
        return tuple(self._native.cores)

    @property
    def devices(self) -> tuple[tuple[str, ...], ...]:
        """The names of each rank's devices."""
        return tuple(map(tuple, self._native.devices))

    def __repr__(self) -> str:
        return repr(self._native)

    def __reduce__(self) -> _Recipe:
        if self._recipe is None:
            raise TypeError("an MPI cluster with its own communicator or devices cannot be pickled")
        return self._recipe


def check_cluster(value: object) -> None:
    """Refuses what `cluster=` cannot be."""
    if not isinstance(value, Cluster | None):
        is_path = isinstance(value, str | os.PathLike)
        example = "Cluster.from_file(path)" if is_path else "Cluster.local(cores)"
        raise TypeError(f"cluster must be a partita.Cluster, such as {example}, not {value!r}")


def _selections(native: _native.Cluster, devices: Any) -> list[str | None]:
    each = list(devices) if isinstance(devices, list | tuple) else [devices] * len(native.cores)
    if not all(choice is None or (isinstance(choice, str) and choice) for choice in each):
        error = TypeError(
            'devices must be "gpu", "cuda", "opencl", "all", a part of a name or None, or a list '
            f"of those with one for each rank, not {devices!r}"
        )
        native.abstain(error)
        raise error
    return each


def _equip(native: _native.Cluster, devices: Devices) -> _native.Cluster:
    return native if devices is None else native.with_devices(_selections(native, devices))


def _adopt(comm: Any) -> _native.Cluster:
    return _native.Cluster.from_mpi_handle(handle_of(comm))


def handle_of(comm: Any) -> int:
    """The `MPI_Comm` inside an mpi4py intracommunicator."""
    if any(kind.__module__ == "mpi4py.MPI" for kind in type(comm).__mro__):
        from mpi4py import MPI

        if isinstance(comm, MPI.Comm) and comm != MPI.COMM_NULL and not comm.Is_inter():
            return int(MPI._handleof(comm))
    raise TypeError(f"comm must be an mpi4py intracommunicator, not {comm!r}")


def _announce(cluster: Cluster) -> Cluster:
    if cluster._native.rank == 0:
        for warning in cluster._native.warnings():
            warnings.warn(warning, PerformanceWarning, stacklevel=3)
    return cluster


@functools.cache
def _job() -> Cluster:
    return _announce(make(Cluster, _native.Cluster.mpi(), (Cluster.mpi, ())))


@functools.cache
def _this_process() -> Cluster:
    return Cluster.local()


@functools.cache
def of_launch() -> Cluster:
    """The job's cluster under a launcher, and otherwise this process's."""
    return (
        _job()
        if _native.launcher() and not (_Default.forked or _Default.leads)
        else _this_process()
    )


class _Default(threading.local):
    alone: Cluster | None = None
    forked = False
    #: Whether this is rank 0 of `partita run`, for which the other ranks only compute.
    leads = False
    end: Cluster | None = None


_default = _Default()


def default_cluster() -> Cluster:
    """The cluster of a call that names none."""
    return _default.alone or own_end() or of_launch()


def own_end(cluster: Cluster | None = None) -> Cluster | None:
    """This thread's end of `cluster`, or of any, if the thread is a simulated rank."""
    end = _default.end
    return end if end is not None and cluster in (None, end._whole) else None


def is_working_alone() -> bool:
    """Whether the other ranks are not running this code."""
    return _default.alone is not None or _Default.forked or _Default.leads


@contextmanager
def working_alone(cluster: Cluster | None = None) -> Iterator[None]:
    """Marks code that only this rank runs, so that its calls involve no other."""
    before, _default.alone = _default.alone, cluster or _default.alone or _this_process()
    try:
        yield
    finally:
        _default.alone = before


def lead_job() -> None:
    """From now on, no other rank runs this process's code."""
    _Default.leads = True
    of_launch.cache_clear()


def refuse_in_script(what: str) -> None:
    if _Default.leads and not _Default.forked:
        raise RuntimeError(
            f"{what} needs every rank to run the script, but under `partita run` only rank 0 does. "
            "Start it with `partita launch` instead, or with `mpiexec python`"
        )


def _leave_job() -> None:
    """A forked process is no rank."""
    _Default.forked = True
    of_launch.cache_clear()


os.register_at_fork(after_in_child=_leave_job)
