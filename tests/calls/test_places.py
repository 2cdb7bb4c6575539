"""`starts` and `ends`: the ranks on which arguments start and results end."""

import math

import numpy as np
import partita
import pytest
from call_support import SIZES, SPREAD, assert_same, workload

CLUSTER = partita.Cluster.simulated(4, seed=1)
X = np.random.default_rng(0).random((30, 20))


def two(x, y):
    return x + 1, y[:10] * 2


def sent(**options):
    plan = partita.compile(two, X, X + 1, cluster=CLUSTER, **options)
    assert_same(plan(X, X + 1), two(X, X + 1))
    return plan.last_run.bytes_sent


def test_bytes_travel_only_between_the_named_ranks():
    def on_rank_2(task, machine):
        return 1e-6 if machine.rank == 2 else math.inf

    x, y = X.nbytes, X[:10].nbytes
    for options, expected in [
        ({"starts": {"x": 2, "y": 2}, "ends": 2}, 0),
        ({"starts": {"x": 3}, "ends": 2}, x),
        ({"starts": {"x": 0, "y": 1}, "ends": 2}, x + y),
        ({"starts": {"x": 2}, "ends": 2, "inputs": "root"}, y),
        ({"ends": [2, 3]}, y),
        ({"ends": [0, 2]}, x),
        ({"ends": [2, None]}, 3 * y),
        ({"ends": [None, 2], "outputs": "root"}, x),
    ]:
        assert sent(comptime=on_rank_2, **options) == expected, options


@pytest.mark.parametrize("scheduler", ["auto", "heft"])
def test_the_scheduler_puts_work_where_its_data_is(scheduler):
    for rank in range(4):
        assert sent(starts={"x": rank, "y": rank}, ends=rank, scheduler=scheduler) == 0


@pytest.mark.parametrize("name", SIZES)
def test_workloads(name):
    function, arguments = workload(name)

    def packed(arguments):
        return function(*arguments)

    for options in [{}, SPREAD]:
        jitted = partita.jit(packed, cluster=CLUSTER, starts={"arguments": 3}, ends=1, **options)
        assert_same(jitted(arguments), function(*arguments))


def test_an_argument_is_still_changed_and_returned():
    def bump(x):
        x += 1
        return x, x * 2

    x = X.copy()
    same, doubled = partita.jit(bump, cluster=CLUSTER, starts={"x": 1}, ends=[3], **SPREAD)(x)
    assert same is x
    assert_same((x, doubled), (X + 1, (X + 1) * 2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"starts": {"z": 1}}, ValueError, "names `z`, but the call's inputs are `x`, `y`"),
        ({"starts": {"x": 4}}, ValueError, "starts names rank 4, but the cluster's last is 3"),
        ({"starts": {"x": -1}}, ValueError, "starts names rank -1"),
        ({"starts": 1}, TypeError, "must map names"),
        ({"ends": 4}, ValueError, "ends names rank 4"),
        ({"ends": [1.0, 1]}, TypeError, "must be an integer"),
        ({"ends": [1]}, ValueError, "has 1 entries, but needs 2"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        sent(**options)
