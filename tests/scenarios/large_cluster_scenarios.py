"""Plans made rank by rank, with their exchanges and gathers, on the real ranks of a job."""

import sys

import numpy as np
import partita
from numpy.testing import assert_allclose
from scalable import programs


def run(cluster_file):
    cluster = partita.Cluster.from_file(cluster_file)
    totals = {"totals": (lambda a: a.sum(axis=0), [(256, 9001)])}
    for name, (function, shapes) in (programs(544, 64) | totals).items():
        args = [np.random.default_rng(seed).normal(size=it) for seed, it in enumerate(shapes)]
        handles = [partita.put(it, cluster=cluster) for it in args]
        plan = partita.compile(function, *handles, cluster=cluster, outputs="resident")
        assert ("exchange" in str(plan.programs[1])) == (name in ("fft2", "sort", "totals")), name
        expected = function(*args)
        assert_allclose(np.asarray(plan(*handles)), expected, atol=1e-9 * np.abs(expected).max())
    sys.stdout.write(f"<{partita.world().rank}>")
