"""Resident arrays and loops on a device, alone or on every rank of one launch."""

import numpy as np
import partita
from call_support import assert_same, conjugate_gradient
from device_scenarios import FORCED


def traffic(plan):
    return plan.last_run.bytes_uploaded, plan.last_run.bytes_downloaded


def system(n):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((n, n))
    return a @ a.T / n + np.eye(n), rng.standard_normal(n)


def relax(x, by, rounds):
    return partita.repeat(rounds, lambda x: x * by + 1, x)


def relaxed(x, by, rounds):
    for _ in range(rounds):
        x = x * by + 1
    return x


def pieces_stay_on_their_ranks_devices(path):
    cluster = partita.Cluster.from_file(path)
    x, by = np.random.default_rng(1).integers(-2, 3, (2, 128, 128))
    handles = [partita.put(array, cluster=cluster) for array in (x, by)]
    options = {"cluster": cluster, "outputs": "resident", **FORCED}
    plan = partita.compile(relax, *handles, np.array(1), **options)
    for rounds, uploads in [(2, 2), (9, 0)]:
        result = plan(*handles, np.array(rounds))
        assert traffic(plan) == (uploads * x.nbytes, x.nbytes)
        if partita.world().rank == 1:
            assert_same(np.asarray(result), relaxed(x, by, rounds))


def only_one_rank_has_a_device():
    cluster = partita.Cluster.mpi(devices=[None, "all"])
    a, b = system(128)
    arguments = partita.put(a, cluster=cluster), b, np.array(1e-22)
    plan = partita.compile(conjugate_gradient, *arguments, cluster=cluster, **FORCED)
    for _ in range(2):
        assert np.allclose(plan(*arguments)[0], np.linalg.solve(a, b))
    x, by = np.random.default_rng(1).integers(-2, 3, (2, 128, 128))
    result = partita.jit(relax, cluster=cluster, outputs="resident", **FORCED)(x, by, np.array(3))
    if partita.world().rank == 0:
        assert_same(np.asarray(result), relaxed(x, by, 3))
