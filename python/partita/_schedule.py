"""Scheduling of task graphs that have no arrays."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from partita import _native
from partita._checks import check_number, positive, unsigned
from partita._factories import Made, make

FilePath = str | os.PathLike[str]


class Slot(NamedTuple):
    """Where and when one task runs."""

    id: str
    """The task's, as in the problem."""
    machine: str
    """The name of the machine that runs it."""
    start: float
    """When it starts, in the problem's unit of time."""
    end: float
    """When it ends."""


class Schedule(metaclass=Made):
    """A machine and a start for each task, and how far that can be from the best."""

    _made_by = "partita.schedule(problem)"

    makespan: float
    """When the last task ends."""
    lower_bound: float
    """A time that no schedule can beat."""
    gap: float
    """The most that a better schedule could save, as a share of the makespan."""
    optimal: bool
    """Whether it is proven that no schedule is shorter."""
    tasks: list[Slot]
    """In the problem's order."""

    def __init__(self, native: _native.Solution) -> None:
        self._native = native
        report = self.to_dict()
        self.makespan, self.lower_bound = report["makespan"], report["lower_bound"]
        self.gap, self.optimal = report["gap"], report["optimal"]
        self.tasks = [Slot(**task) for task in report["tasks"]]

    def to_dict(self) -> dict[str, Any]:
        """What `partita schedule --json` prints."""
        report: dict[str, Any] = json.loads(self._native.json())
        return report

    def save(self, path: FilePath) -> None:
        """Writes the schedule as JSON, which `schedule(problem, load=path)` reads back."""
        Path(path).write_text(self._native.json() + "\n", encoding="utf-8")

    def write_gantt(self, path: FilePath) -> None:
        """Draws the schedule as SVG."""
        Path(path).write_text(self._native.gantt(), encoding="utf-8")

    def write_lp(self, path: FilePath) -> None:
        """Writes the problem as a mixed-integer linear program, in LP format."""
        Path(path).write_text(self._native.linear_program(), encoding="utf-8")

    def __str__(self) -> str:
        return self._native.summary()

    def __repr__(self) -> str:
        return f"<Schedule of {len(self.tasks)} tasks, makespan {self.makespan:g}>"

    def _repr_svg_(self) -> str:
        return self._native.gantt()


def schedule(
    problem: FilePath | Mapping[str, Any],
    *,
    machines: int | None = None,
    latency: float | None = None,
    bandwidth: float | None = None,
    cluster: FilePath | None = None,
    algorithm: str = "auto",
    time_limit: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    max_makespan: float | None = None,
    load: FilePath | None = None,
) -> Schedule:
    """Schedules a task graph, as the command `partita schedule` does.

    `problem` is a file of JSON, DOT, STG or WfFormat, or a dictionary shaped like that JSON. In a
    dictionary, a task's `cost` may be a function of a machine's name, and an edge's `time` a
    function of two machines' names.

    With `load`, there is no search: the schedule in that file is checked against the problem.

    Raises `OSError` for a missing file, `ValueError` for a bad one, and `InfeasibleError` if no
    schedule meets the limits.
    """
    check_number("latency", latency)
    check_number("bandwidth", bandwidth)
    check_number("time_limit", time_limit)
    check_number("max_makespan", max_makespan)
    if not isinstance(cluster, str | os.PathLike | None):
        raise TypeError(f"cluster must be the path of a file here, not {cluster!r}")
    limits = (time_limit, steps, threads, max_makespan)
    if load is not None and (algorithm, seed, *limits) != ("auto", 0, None, None, None, None):
        raise ValueError("load makes no search, so it takes no algorithm, seed or limits")
    for file in (problem, cluster, load):
        if isinstance(file, str | os.PathLike):
            os.stat(file)
    text = _as_json(problem) if isinstance(problem, Mapping) else ""
    request = {
        "path": None if isinstance(problem, Mapping) else os.fspath(problem),
        "text": text,
        "machines": None if machines is None else positive("machines", machines),
        "latency": latency,
        "bandwidth": bandwidth,
        "cluster": cluster,
        "load": load,
        "algorithm": algorithm,
        "time_limit": time_limit,
        "steps": None if steps is None else unsigned("steps", steps),
        "seed": unsigned("seed", seed),
        "threads": None if threads is None else positive("threads", threads),
        "max_makespan": max_makespan,
    }
    try:
        return make(Schedule, _native.solve(request))
    except ValueError as error:
        # The caller never saw the JSON made from a dictionary, so a line of it names no place.
        if text and (found := re.fullmatch(r"(?s)(.*) at line (\d+) column \d+", str(error))):
            reason, before = found[1], " ".join(text.split("\n")[: int(found[2])])
            if not reason.startswith(tuple(os.fspath(file) for file in (cluster, load) if file)):
                raise ValueError(f"{reason}, near {before[-60:]}") from None
        raise


def _as_json(problem: Mapping[str, Any]) -> str:
    def names() -> Any:
        if "machines" not in problem:
            raise ValueError("costs that are functions need the problem to list its machines")
        return problem["machines"]

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise TypeError(f"a problem cannot hold {value!r}")

    def tabulated(entry: Any) -> Any:
        if not isinstance(entry, Mapping):
            return entry
        if callable(cost := entry.get("cost")):
            return {**entry, "cost": [cost(machine) for machine in names()]}
        if callable(time := entry.get("time")):
            return {
                **entry,
                "time": [[0 if a == b else time(a, b) for b in names()] for a in names()],
            }
        return dict(entry)

    lists = {
        key: list(map(tabulated, problem[key])) for key in ("tasks", "edges") if key in problem
    }
    return json.dumps({**problem, **lists}, default=plain, separators=(",\n", ": "))
