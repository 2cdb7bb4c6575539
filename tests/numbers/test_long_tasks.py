"""Ctrl-C stops a task that would take hours."""

import os
import signal
import threading

import numpy as np
import partita
import pytest

CLUSTERS = {
    "one core": lambda: partita.Cluster.local(cores=1),
    "two cores": lambda: partita.Cluster.local(cores=2),
    "two ranks": lambda: partita.Cluster.simulated(2, cores=1),
}


def pairs(x):
    return np.exp(-((x[:, None] - x) ** 2)).sum()


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_an_interrupt_reaches_into_a_task(cluster):
    x, cluster = np.linspace(0, 1, 5_000_000), CLUSTERS[cluster]()
    plan = partita.compile(pairs, x, cluster=cluster)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        plan(x)
    timer.join()
    few = x[::5000].copy()
    np.testing.assert_allclose(partita.compile(pairs, few, cluster=cluster)(few), pairs(few))
