"""Python functions as single tasks, and the switches that bypass or check Partita."""

import numpy as np
import partita
import pytest
import scipy.linalg
from trace_support import assert_same

A = np.arange(9.0).reshape(3, 3) / 9
expm = partita.op(scipy.linalg.expm, lambda a: a, cost=lambda a: 1e-9 * a.shape[0] ** 3)


@partita.op(result=lambda x, *_, **__: {"kept": x, "count": partita.spec((), int)})
def threshold(x, level, *, mode):
    assert type(level) is float and mode == "above"
    return {"count": len(x[x > level]), "kept": np.where(x > level, x, 0)}


@pytest.mark.parametrize("ranks", [1, 3])
def test_ops_run_on_real_arrays(ranks):
    def function(a, level):
        found = threshold(expm(a.T), level, mode="above")
        return found["kept"] / found["count"], found["count"]

    cluster = partita.Cluster.simulated(ranks)
    jitted = partita.jit(function, cluster=cluster, scheduler="round-robin", tile=2)
    for level in (0.5, 1.0):
        found, expected = jitted(A, level), function(A, level)
        assert_same(found, (expected[0], np.int64(expected[1])))
    assert jitted.plan(A, 0.5) is jitted.plan(A, 1.0)


class Model:
    def __init__(self):
        self.gain = 2.0

    @partita.op(result=lambda self, x: x)
    def amplify(self, x):
        return x * self.gain


def test_ops_see_the_real_world_on_every_call():
    model, log = Model(), []

    @partita.jit
    def function(x):
        power = 2
        partita.op(lambda v: log.append(v.sum() ** power * np.ones(())), None)(x)
        return model.amplify(x)

    assert_same(function(A), A * 2)
    model.gain = 3.0
    assert_same(function(A * 2), A * 6)
    assert log == pytest.approx([16, 64])


def test_cost_and_ranks_reach_the_schedule():
    slow = partita.op(np.negative, lambda x: x, cost=2.5, ranks=[2])
    plan = partita.compile(lambda x: slow(x) + 1, A, cluster=partita.Cluster.simulated(3))
    (task,) = [task for task in plan.schedule if "negative" in task.operations]
    assert task.rank == 2 and task.end - task.start == pytest.approx(2.5, rel=0.01)
    assert_same(plan(A), 1 - A)


def test_misuse():
    with pytest.raises(TypeError, match="spec of its result"):
        partita.op(np.sum)
    with pytest.raises(TypeError, match=r"partita\.spec"):
        partita.op(np.sum, (3, 3))
    with pytest.raises(ValueError, match="at least one rank"):
        partita.op(np.sum, None, ranks=[])
    with pytest.raises(ValueError, match=r"op sum returned float64 with shape \(\)"):
        partita.jit(partita.op(np.sum, partita.spec(3)))(A)
    with pytest.raises(ValueError, match="read-only"):
        partita.jit(partita.op(lambda x: x.fill(0), None))(A)
    with pytest.raises(partita.errors.UnsupportedOperationError, match="as arguments"):
        partita.compile(lambda x: partita.op(lambda: x, partita.spec((3, 3)))(), A)


def test_disable_runs_plain_numpy(run_script):
    source = """
        import numpy as np, partita

        assert partita.jit(lambda x: np.unique(x) if x.any() else x)(np.ones(3)).tolist() == [1]
    """
    run_script(source, env={"PARTITA_DISABLE": "1"})


def test_verify_compares_each_call_with_numpy(run_script):
    source = """
        import numpy as np, partita, pytest

        total = np.zeros(3)

        @partita.jit
        def halve(x):
            return x / 2

        @partita.jit
        def step(a, b):
            a += 1
            total[:] += b
            return {"half": halve(b), "a": a, "nan": np.nan * a[0]}

        x = np.zeros(4)
        assert step(x[:3], x[1:])["half"].tolist() == [0.5, 0.5, 0]
        assert (x.tolist(), total.tolist()) == ([1, 1, 1, 0], [1, 1, 0])

        ticks = iter(range(9))
        tick = partita.op(lambda: float(next(ticks)), partita.spec(()))
        with pytest.raises(partita.errors.VerificationError, match="the result differs in 4 of 4"):
            partita.jit(lambda x: x + tick())(x)
        with pytest.raises(partita.errors.VerificationError, match="`x` after the call"):
            partita.jit(lambda x: x.fill(tick()))(x)
    """
    run_script(source, env={"PARTITA_VERIFY": "1"})
