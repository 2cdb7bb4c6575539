"""The cache of plans, methods, pickling, threads, forks and interrupts."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import partita
import pytest
from call_support import SPREAD, assert_same, solve, system
from partita import Cluster
from partita._calls.planned import CACHED_PLANS


@partita.jit(cluster=Cluster.simulated(2), **SPREAD)
def double(x):
    """Twice as much."""
    return 2 * x


class Model:
    def __init__(self, weights):
        self.weights = weights

    @partita.jit
    def predict(self, x):
        return x @ self.weights


def test_a_plan_serves_every_call_with_its_signature():
    jitted = partita.jit(lambda x, scale: x * scale)
    x = np.arange(6.0)
    plan = jitted.plan(x, 2.0)
    assert_same(jitted(x + 1, 3.0), (x + 1) * 3)
    assert jitted.plan(x, 4.0) is plan
    assert plan.last_run is not None
    assert jitted.plan(x[:5], 2.0) is not plan
    assert jitted.plan(x.astype("float32"), 2.0) is not plan
    jitted.clear_cache()
    assert jitted.plan(x, 2.0) is not plan


def test_the_cache_drops_the_plan_that_was_used_longest_ago_and_warns_once():
    jitted = partita.jit(lambda fixed, growing: fixed.sum() + growing, tile=100)
    x = np.ones(1)
    used, unused = jitted.plan(x, x), jitted.plan(x, np.ones(2))
    with pytest.warns(partita.PerformanceWarning, match="growing") as warned:
        for length in range(3, CACHED_PLANS + 3):
            jitted(x, np.ones(length))
            jitted(x, x)
    assert len(warned) == 1
    assert warned[0].filename == __file__
    assert jitted.plan(x, x) is used
    assert jitted.plan(x, np.ones(2)) is not unused


def test_each_branch_on_a_float_keeps_its_plan():
    jitted = partita.jit(lambda x, t: x + t if t > 0 else x - 1)
    x = np.arange(3.0)
    plans = [jitted.plan(x, 1.0), jitted.plan(x, -1.0)]
    for _ in range(2):
        assert_same((jitted(x, 1.0), jitted(x, -1.0)), (x + 1, x - 1))
    assert plans == [jitted.plan(x, 1.0), jitted.plan(x, -1.0)]


def test_static_arguments_are_known_while_tracing():
    @partita.jit(static="mask")
    def pick(x, mask):
        return x[: int(mask.sum())] * 2

    x = np.arange(4.0)
    assert_same(pick(x, np.array([1, 1])), x[:2] * 2)
    assert_same(pick(x, mask=np.array([1, 2])), x[:3] * 2)


def test_a_plan_takes_arrays_like_its_specs_and_no_others():
    a, b = system()
    plan = partita.compile(solve, partita.spec(a.shape, "float64"), partita.spec(b.shape, float))
    assert_same(plan(a, b), solve(a, b))
    assert_same(plan(np.asfortranarray(a), b=b), solve(a, b))
    for wrong in [b[:, 1:], b.astype("float32")]:
        with pytest.raises(partita.ArgumentError, match="do not suit this plan"):
            plan(a, wrong)


def test_results_own_their_memory():
    for length in [5, 100_000]:
        jitted, x = partita.jit(lambda x: x + 1), np.zeros(length)
        tail = jitted(x)[2:]
        later = [jitted(x + 1), jitted(x + 2)]
        del jitted
        gc.collect()
        later[0].flags.writeable = False
        later[0].flags.writeable = True
        later[0] += 10
        assert_same((tail, *later), (x[2:] + 1, x + 12, x + 3))


def test_methods():
    x = np.arange(6.0).reshape(2, 3)
    for model in [Model(np.ones(3)), Model(np.arange(3.0))]:
        assert_same(model.predict(x), x @ model.weights)
        assert_same(Model.predict(model, x), x @ model.weights)
        assert model.predict.plan(x).last_run is not None
        model.weights = model.weights + 1
        assert_same(model.predict(x), x @ model.weights)


def test_a_jitted_function_inside_another_joins_its_graph():
    outer = partita.jit(lambda x: double(x) + double(np.ones(3)))
    assert_same(outer(np.arange(3.0)), 2 * np.arange(3.0) + 2)


def test_pickling_and_names():
    a, b = system()
    assert (double.__name__, double.__doc__) == ("double", "Twice as much.")
    assert pickle.loads(pickle.dumps(double)) is double
    jitted = partita.jit(solve, cluster=Cluster.simulated(3), **SPREAD)
    jitted(a, b)
    for twin in [pickle.loads(pickle.dumps(jitted)), copy.deepcopy(jitted)]:
        assert_same(twin(a, b), solve(a, b))
        assert twin.plan(a, b).ranks == 3
    assert_same(pickle.loads(pickle.dumps(Model(b).predict))(a), a @ b)


@pytest.mark.parametrize("cluster", [Cluster.local(2), Cluster.simulated(2)], ids=repr)
def test_calls_from_several_threads(cluster):
    a, b = system()
    jitted = partita.jit(solve, cluster=cluster, **SPREAD)
    with ThreadPoolExecutor(4) as threads:
        for shift, result in enumerate(threads.map(lambda s: jitted(a, b + s), range(40))):
            assert_same(result, solve(a, b + shift))


def test_a_forked_process_can_call(run_script):
    run_script("""
        import os, warnings, partita
        from call_support import *

        warnings.simplefilter("ignore", DeprecationWarning)
        a, b = system()
        expected = solve(a, b)
        for cluster in [partita.Cluster.local(3), partita.Cluster.simulated(2, cores=2)]:
            jitted = partita.jit(solve, cluster=cluster, **SPREAD)
            jitted(a, b)
            child = os.fork()
            assert_same(jitted(a, b), expected)
            if child == 0:
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize("cluster", ["local(1)", "local(2)", "simulated(2)"])
def test_ctrl_c_stops_a_call_and_the_next_is_right(run_script, cluster):
    run_script(f"""
        import os, signal, threading, pytest, partita
        from call_support import *

        signal.signal(signal.SIGINT, signal.default_int_handler)
        cluster = partita.Cluster.{cluster}

        @partita.jit(cluster=cluster, scheduler="round-robin", tile=1000)
        def powers(x):
            for _ in range(2000):
                x = x @ x
            return x

        x = np.eye(1000)
        plan = powers.plan(x)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            powers(x)
        assert plan.last_run is None
        assert_same(partita.jit(solve, cluster=cluster, **SPREAD)(*system()), solve(*system()))
    """)
