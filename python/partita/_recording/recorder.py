"""Calls a function with its large array operations recorded."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from partita._calls.options import Settings
from partita._clusters.cluster import Cluster
from partita._native import Recording, hooks
from partita._recording import economy, pending
from partita._recording.driver import Driver, Flushes
from partita._recording.explanation import Explanation
from partita._recording.placement import Args, Kwargs, Placement, Strict
from partita._tracing.origins import UserCode


class Recorder:
    """Keeps the plans of one function's flushes from call to call."""

    def __init__(
        self, function: Callable[..., Any], user: UserCode, settings: Settings, strict: Strict
    ) -> None:
        self._function, self._user, self._settings, self._strict = function, user, settings, strict
        self.limits = economy.limits_for(settings)
        self._flushes: dict[Cluster, Flushes] = {}
        #: How many calls in a row have found nothing to record.
        self.idle_calls = 0
        #: The nodes, the work and the saving of all that the last call recorded.
        self.effort = 0.0, 0.0, 0.0
        #: Whether a call has had to fetch a resident array that it found for itself.
        self.has_fetched = False
        #: Whether the last call has compiled a loop, or come near that.
        self.has_hot_loops = False

    def clear(self) -> None:
        self._flushes.clear()

    def call(self, cluster: Cluster, args: Args, kwargs: Kwargs, explanation: Explanation) -> Any:
        pending.install()
        started = time.perf_counter()
        placement = Placement(self._function, args, kwargs, self._settings, cluster, self._strict)
        flushes = self._flushes.get(cluster) or self._flushes.setdefault(cluster, Flushes())
        driver = Driver(
            self._user, self._settings, cluster, flushes, self.limits, explanation, self._strict
        )
        try:
            value = self._run(driver, flushes, placement.args, placement.kwargs)
        except BaseException as error:
            if driver.parting is None:
                cluster._native.abstain(error)
            raise
        finally:
            placement.write_back()
            explanation.seconds = time.perf_counter() - started
        if cluster._native.is_collective:
            driver.meet(f"the end of the function, {self._user.entry.rpartition('/')[2]}")
        return placement.results(value)

    def _run(self, driver: Driver, flushes: Flushes, args: Args, kwargs: Kwargs) -> Any:
        if sys.gettrace() is not None and not self._settings.memory:
            # A debugger must see every variable, and the lines as they were written.
            return self._function(*args, **kwargs)
        file, _, line = self._user.entry.rpartition(":")
        site = file, int(line) if line.isdigit() else 0, 0, False
        native = driver.cluster._native
        limits = economy.on_cores(self.limits, sum(native.cores), native.is_collective)
        recording = Recording(driver, limits, flushes.slight_steps)
        with recording:
            value = hooks.settle(hooks.callee(self._function, site)(*args, **kwargs), site)
        self.effort, self.has_fetched = recording.effort, driver.has_fetched
        self.has_hot_loops = recording.has_hot_loops
        self.idle_calls = 0 if self.effort[1] or self.has_hot_loops else self.idle_calls + 1
        return value
