"""A pool of workers: rank 0 hands out tasks, and the other ranks run them."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager, suppress
from types import TracebackType
from typing import Any, Self

import numpy as np

from partita import _native
from partita._clusters.cluster import Cluster, working_alone
from partita._clusters.ranks import OnEveryRank, ranks_of
from partita._mpi.pool_progress import Batch, with_progress
from partita._mpi.pool_window import Array, Fold, Window
from partita.errors import CommunicationError

Task = Callable[..., Any]


class _Running(threading.local):
    """The pool whose task this thread is in."""

    pool: Pool | None = None


_running = _Running()


class Pool(OnEveryRank):
    """Every rank makes the pool; the workers then call `wait()`, and the master `map`.

    With one process there are no workers, and the master runs the tasks. `comm` is an mpi4py
    communicator; by default the pool spans the whole job.
    """

    rank: int
    """This process's number in the pool. The master's is 0."""
    size: int
    """The number of workers, which leaves the master out."""

    def __init__(self, comm: Any = None) -> None:
        if isinstance(comm, int):
            raise TypeError(
                "a pool's workers are the job's other ranks, so it takes no number of them: for "
                f"{comm} workers, start the script with `partita launch -n {comm + 1}`"
            )
        self._ranks, self._comm = ranks_of(comm), comm
        self._native = _native.Pool(self._ranks)
        self.rank, self.size, self._cores, identity = self._native.facts()
        self._window = Window(self._native, self.rank, self.size)
        self._closed = False
        self._register(identity)

    @staticmethod
    def current() -> Pool:
        """The pool that is running the calling task."""
        if _running.pool is None:
            raise RuntimeError("Pool.current() works only inside a task of a pool")
        return _running.pool

    def is_master(self) -> bool:
        """Whether this is rank 0, which hands out the tasks."""
        return self.rank == 0

    def is_worker(self) -> bool:
        """Whether this is any other rank."""
        return self.rank != 0

    @property
    def comm(self) -> Any:
        """The pool's ranks as an mpi4py communicator, or `None` where mpi4py cannot be loaded."""
        if self._comm is None:
            with suppress(ImportError, RuntimeError):
                from mpi4py import MPI

                self._comm = MPI.COMM_WORLD if self._ranks.uses_mpi else MPI.COMM_SELF
        return self._comm

    def wait(self, callback: Callable[[], object] | None = None) -> None:
        """On a worker, serves the master until it closes the pool, then calls `callback`."""
        if self.is_master():
            return
        while (notice := self._serve()) is not None:
            # An operation that fails raises on the master, which decides what comes next.
            with suppress(Exception):
                operation, arguments = notice
                getattr(self._window, operation)(*arguments)
        self._release()
        if callback is not None:
            callback()

    def close(self) -> None:
        """On the master, lets the workers go. A worker serves until the master has done so."""
        self._check_not_in_task()
        self.wait()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            self.wait()
        self._release()

    def map(
        self,
        worker: Task,
        tasks: Iterable[Any],
        callback: Callable[[Any], object] | None = None,
        *,
        progress: bool = False,
    ) -> Any:
        """The list of `worker(task)` in order. `callback` gets each result as it arrives.

        On a worker this is `wait()`, and gives `None`.
        """
        return self._collect(worker, False, tasks, callback, progress)

    def starmap(
        self,
        worker: Task,
        tasks: Iterable[Iterable[Any]],
        callback: Callable[[Any], object] | None = None,
        *,
        progress: bool = False,
    ) -> Any:
        """As `map`, for `worker(*task)`."""
        return self._collect(worker, True, tasks, callback, progress)

    def imap_unordered(
        self, worker: Task, tasks: Iterable[Any], *, progress: bool = False
    ) -> Iterator[Any]:
        """Results as they arrive. Tasks are drawn only as workers become free."""
        batches = self._batches(worker, False, tasks, progress)
        return (result for _, results in batches or () for result in results)

    @property
    def memory(self) -> Array | None:
        """This rank's array, while a window is open."""
        return self._window.memory

    def open_window(self, array: Array, window_type: str = "sendrecv") -> None:
        """Makes `array` this rank's `memory`. Workers in `wait()` get a copy of the master's."""
        if isinstance(array, np.ndarray):
            self._meet("open_like_master", array.shape, array.dtype)
        else:
            self._meet("refuse", "the master gave no array")
        self._window.open(array, window_type)

    def get(self, rank: int) -> Array:
        """On the master, a copy of the array of `rank`; on the others, zeros."""
        self._meet("get", rank)
        return self._window.get(rank)

    def accumulate(self, op: Fold = "sum") -> None:
        """Folds every rank's array into the master's. The workers' arrays stay as they are.

        `op` is "sum", "prod", "min", "max", "land", "lor", "lxor", "band", "bor", "bxor", or an
        associative function of two arrays that works element by element.
        """
        self._meet("accumulate", op)
        self._window.accumulate(op)

    def close_window(self) -> None:
        """Lets go of `memory` on every rank."""
        self._meet("close")
        self._window.close()

    def __repr__(self) -> str:
        return f"<Pool: rank {self.rank}, {self.size} workers{', closed' * self._closed}>"

    def _collect(
        self,
        task: Task,
        star: bool,
        items: Iterable[Any],
        callback: Callable[[Any], object] | None,
        progress: bool,
    ) -> list[Any] | None:
        batches = self._batches(task, star, items, progress)
        if batches is None:
            return None
        arrived = {}
        with closing(batches):
            for start, results in batches:
                arrived[start] = results
                if callback is not None:
                    for result in results:
                        callback(result)
        ordered = []
        for start in sorted(arrived):
            ordered += arrived[start]
        return ordered

    def _batches(
        self, task: Task, star: bool, items: Iterable[Any], progress: bool
    ) -> Generator[Batch, None, None] | None:
        if self.is_worker():
            self.wait()
            return None
        self._check_usable()
        if not callable(task):
            raise TypeError(f"a pool needs a function to call, not {task!r}")
        count = len(items) if isinstance(items, Sized) else None
        run = self._hand_out if self.size else self._run_here
        batches = run(task, star, iter(items), count)
        return with_progress(batches, count) if progress else batches

    def _hand_out(
        self, task: Task, star: bool, items: Iterator[Any], count: int | None
    ) -> Generator[Batch, None, None]:
        job = _native.Job(self._native, task, star, items, count)
        try:
            yield from job
        finally:
            job.end()

    def _run_here(
        self, task: Task, star: bool, items: Iterator[Any], count: int | None
    ) -> Generator[Batch, None, None]:
        for index, item in enumerate(items):
            with self._in_task():
                result = task(*item) if star else task(item)
            yield index, [result]

    def _serve(self) -> Any:
        self._check_not_in_task()
        with self._in_task():
            return self._native.serve()

    def _meet(self, operation: str, *arguments: Any) -> None:
        """Brings the ranks to a window operation, whether they call it or sit in `wait()`."""
        self._check_usable()
        if self.is_master():
            try:
                self._native.announce((operation, arguments))
            except Exception as error:
                # Workers that make the call themselves have arguments of their own.
                self._native.announce(("refuse", (f"the argument cannot be pickled: {error}",)))
        elif self._serve() is None:
            raise CommunicationError("the master closed the pool, while this rank used its window")

    @functools.cached_property
    def _cluster(self) -> Cluster | None:
        return Cluster.local(self._cores) if self.size else None

    @contextmanager
    def _in_task(self) -> Iterator[None]:
        before, _running.pool = _running.pool, self
        try:
            with working_alone(self._cluster):
                yield
        finally:
            _running.pool = before

    def _release(self) -> None:
        self._closed = True
        self._native.close()

    def _check_usable(self) -> None:
        self._check_not_in_task()
        if self._closed:
            why = ": a worker returns from map() or wait() only once the master has closed it"
            raise RuntimeError("the pool is closed" + why * self.is_worker())

    def _check_not_in_task(self) -> None:
        if _running.pool is self:
            raise RuntimeError("a task can read its pool's memory, but cannot direct the pool")
