"""How rank 0 has the other ranks take part in its plans, and what they do meanwhile."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from partita import _native
from partita._calls.options import Settings
from partita._clusters.cluster import Cluster
from partita._files.datasets.allowance import Program
from partita._files.datasets.dataset import Target
from partita._recording.files import Loaded, Opener
from partita._recording.lowering import Interface
from partita._scripts.crew import Crew, Result
from partita._tracing import is_tracing

#: `np.unique` has so many.
_MOST_RESULTS = 4


class Definition(NamedTuple):
    """What a rank needs to make a function."""

    graph: bytes
    interface: Interface
    #: The results that stay on the ranks. Rank 0 gets the others.
    staying: list[int]
    memory: int | None

    def program(self, graph: _native.Graph, cluster: Cluster) -> Program:
        options = Settings({"memory": self.memory, "inputs": "replicated", "outputs": "resident"})
        starts = dict.fromkeys(range(self.interface.arrays), 0) if cluster.ranks > 1 else {}
        ends = dict.fromkeys({*range(self.interface.results)}.difference(self.staying), 0)
        native = options.native.with_places(starts, ends)
        return self.interface.program(graph, native, cluster._native, is_written=False)


class Summons(NamedTuple):
    """One call. Functions and spread arrays go by numbers."""

    released: list[int]
    function: int
    #: Given with a function's first call.
    definition: Definition | None
    #: `None` is an array that only rank 0 has.
    arrays: list[int | None]
    loads: list[Opener]
    saves: list[str | Target]
    #: The numbers of the results that stay, by position.
    results: dict[int, int]


class Errand(NamedTuple):
    """A function of ours that every rank calls with its `Crew`, the arrays and the settings."""

    released: list[int]
    function: Callable[..., Any]
    arrays: list[int]
    settings: Sequence[Any]
    #: The bytes of the smallest result that stays on the ranks.
    least_spread: int
    #: The numbers for those results, by position.
    results: list[int]


class Shared:
    """A function or an array, which the other ranks keep for as long as this object lives."""

    def __init__(self, leader: Leader) -> None:
        self.leader, self.number = leader, next(leader.numbers)

    def __del__(self) -> None:
        self.leader.released.append(self.number)


class SharedArray(Shared):
    resident: _native.Resident


class SharedFunction(Shared):
    def __init__(
        self, leader: Leader, graph: _native.Graph, interface: Interface, staying: list[int]
    ) -> None:
        super().__init__(leader)
        definition = Definition(graph.to_bytes(), interface, staying, leader.memory)
        self._program, self.staying = definition.program(graph, leader.cluster), staying
        self.engine = self._program.engine
        self._unsent: Definition | None = definition

    def call(
        self, arrays: list[Any], loads: list[Loaded], saves: Sequence[str | Target]
    ) -> list[Any]:
        """Takes and gives a `SharedArray` for each array that is spread."""
        leader = self.leader
        saves = [os.path.abspath(it) if isinstance(it, str) else it for it in saves]
        staying = {at: SharedArray(leader) for at in self.staying}
        inputs = [it.resident if type(it) is SharedArray else it for it in arrays]
        with leader.calling:
            summons = Summons(
                leader.take_released(),
                self.number,
                self._unsent,
                [it.number if type(it) is SharedArray else None for it in arrays],
                [file.opener() for file in loads],
                saves,
                {at: array.number for at, array in staying.items()},
            )
            inputs += [file.stored for file in loads]
            outputs = self._program.run(inputs, [], saves, pickle.dumps(summons))
        self._unsent = None
        for at, array in staying.items():
            array.resident, outputs[at] = outputs[at], array
        return outputs


class Leader:
    """Rank 0's end."""

    def __init__(self, cluster: Cluster, memory: int | None) -> None:
        self.cluster, self.memory = cluster, memory
        self.numbers = itertools.count()
        self.released: deque[int] = deque()
        self.calling = threading.Lock()
        self._owner: tuple[int, int] | None = os.getpid(), threading.get_ident()

    @property
    def can_call(self) -> bool:
        """Not in another thread, a forked process, or a handler during a call or a trace."""
        is_busy = self.calling.locked() or is_tracing()
        return self._owner == (os.getpid(), threading.get_ident()) and not is_busy

    def take_released(self) -> list[int]:
        return [self.released.popleft() for _ in range(len(self.released))]

    def send(
        self,
        function: Callable[..., Any],
        arrays: list[SharedArray],
        settings: Sequence[Any],
        least_spread: int,
    ) -> list[Result] | None:
        """Runs an errand on all ranks. A result that stays there has a `SharedArray`."""
        staying, native = [SharedArray(self) for _ in range(_MOST_RESULTS)], self.cluster._native
        given, numbers = ([it.number for it in group] for group in (arrays, staying))
        with self.calling:
            errand = Errand(self.take_released(), function, given, settings, least_spread, numbers)
            native.broadcast(pickle.dumps(errand))
            residents = [it.resident for it in arrays]
            results = Crew(native, least_spread).run(function, residents, settings)
        for at, result in enumerate(results or []):
            if results and type(result.values) is _native.Resident:
                staying[at].resident = result.values
                results[at] = result._replace(values=staying[at])
        return results

    def convene(self, _: int) -> bool:
        """Whether the other ranks are free for a compiled loop. They are then kept for it."""
        return self.can_call and self.calling.acquire()

    def dismiss(self) -> None:
        if self.can_call:
            self._owner = None
            self.cluster._native.broadcast(b"")


def _run(errand: Errand, kept: dict[int, Any], cluster: Cluster) -> None:
    crew, arrays = Crew(cluster._native, errand.least_spread), [kept[it] for it in errand.arrays]
    # It fails on all ranks alike, and rank 0 tells the script.
    with contextlib.suppress(Exception):
        results = crew.run(errand.function, arrays, errand.settings) or []
        kept.update(zip(errand.results, (it.values for it in results), strict=False))


def _answer(summons: Summons | Errand, kept: dict[int, Any], cluster: Cluster) -> None:
    for number in summons.released:
        kept.pop(number, None)
    if isinstance(summons, Errand):
        _run(summons, kept, cluster)
        return
    if summons.definition is not None and summons.function not in kept:
        graph = _native.Graph.from_bytes(summons.definition.graph)
        kept[summons.function] = summons.definition.program(graph, cluster)
    inputs = [None if number is None else kept[number] for number in summons.arrays]
    inputs += [open_file() for open_file in summons.loads]
    # A call fails on all ranks alike, and rank 0 tells the script.
    with contextlib.suppress(Exception, KeyboardInterrupt):
        outputs = kept[summons.function].run(inputs, [], summons.saves)
        kept.update({number: outputs[at] for at, number in summons.results.items()})


def follow(cluster: Cluster) -> None:
    """Takes part in rank 0's calls, and sleeps between them, until it is dismissed."""
    kept: dict[int, Any] = {}
    while message := cluster._native.broadcast(b""):
        if message == _native.LOOP_SUMMONS:
            _native.serve_loop(cluster._native)
        else:
            _answer(pickle.loads(message), kept, cluster)
