"""What is no longer used is freed. The first test is a short form of `leaks.py`."""

import gc
import weakref

import numpy as np
import partita
import pytest


def test_calls_leak_nothing_and_a_leak_would_show(launch):
    launch("""
        import os, partita
        from leaks import kinds_of_call, leaks

        partita.world()
        assert leaks(500, kinds_of_call()) == []

        from mpi4py import MPI

        lost = []
        lose = lambda: lost.append((MPI.COMM_SELF.Dup(), os.pipe(), bytearray(10_000)))
        assert {"MPI communicators", "descriptors", "heap bytes"} <= set(leaks(30, [lose]))
    """)


@pytest.mark.parametrize("make", [partita.Cluster.local, partita.Cluster.simulated])
def test_a_cluster_is_freed_after_put_and_loops(make):
    cluster = make(2)
    x = partita.put(np.ones(100), cluster=cluster)
    x = partita.repeat(3, lambda x: x + 1, x, outputs="resident")
    assert partita.while_loop(lambda x: x[0] < 9, lambda x: 2 * x, x, cluster=cluster)[0] == 16
    freed = weakref.ref(cluster)
    del cluster, x
    gc.collect()
    assert freed() is None
