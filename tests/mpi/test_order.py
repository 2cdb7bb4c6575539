"""Rules that order each rank's instructions."""

import itertools

import numpy as np
import partita
import pytest
from partita import Cluster, irecv, isend, order, spmd

ONE_CORE = Cluster.local(1)


def by_text(a, b):
    return (str(a) > str(b)) - (str(a) < str(b))


def exchange(x):
    alone = np.sin(x) @ x
    late, early = irecv(x.shape, x.dtype, 0, 7), irecv(x.shape, x.dtype, 0, 3)
    isend(x + 1, 0, 7)
    isend(x.T, 0, 3)
    return alone + late.wait() * early.wait()


def listed(**options):
    x = np.random.default_rng(0).random((8, 8))
    plan = spmd(exchange, cluster=ONE_CORE, **options).plan(x)
    np.testing.assert_allclose(plan(x), np.sin(x) @ x + (x + 1) * x.T)
    return plan.instructions[0]


@pytest.mark.parametrize("tile", [None, 4])
def test_starts_precede_independent_compute_and_waits_follow_it(tile):
    steps = listed(tile=tile)
    starts, waits = ([s for s in steps if s.kind == kind] for kind in ("start", "wait"))
    independent = [
        step
        for step in steps
        if step.kind == "compute"
        and not any(order.depends(step, s) or order.depends(s, step) for s in starts)
    ]
    assert any("matmul" in step.operations for step in independent)
    assert starts[-1].position < independent[0].position
    assert independent[-1].position < waits[0].position
    assert [s.tag for s in starts if s.direction == "receive"] == [3, 7]
    assert [s.tag for s in waits] == [3, 3, 7, 7]
    assert {(s.peer, s.shape, s.dtype) for s in starts + waits} == {(0, (8, 8), np.dtype(float))}


@pytest.mark.parametrize("rule", [by_text, str, order.key_to_comparator(str)])
def test_neighbours_are_in_text_order_unless_one_depends_on_the_other(rule):
    options = {"cluster": Cluster.simulated(3), "scheduler": "round-robin", "tile": 3}
    x = np.random.default_rng(0).random((8, 8))
    shared = partita.compile(lambda x: (x + 1) @ x.T, x, order=[rule], **options)
    np.testing.assert_allclose(shared(x), (x + 1) @ x.T)
    for steps in [listed(order=[rule], tile=4), *shared.instructions]:
        assert {step.kind for step in steps} >= {"compute", "start", "wait"}
        for first, second in itertools.pairwise(steps):
            assert str(first) <= str(second) or order.depends(second, first)


def test_earlier_rules_win_and_the_built_in_ones_break_ties():
    def higher_tag(step):
        return -(step.tag or 0)

    def receives(rules):
        steps = listed(order=rules)
        return [s.tag for s in steps if (s.kind, s.direction) == ("start", "receive")]

    assert receives([higher_tag, order.lower_tag_first]) == [7, 3]
    assert receives([order.lower_tag_first, higher_tag]) == [3, 7]
    default = list(map(str, listed()))
    for rules in (order.BUILT_IN, [lambda a, b: 0]):
        assert list(map(str, listed(order=rules))) == default


def test_one_core_runs_the_exact_order():
    ran = []

    def noting(name):
        def note(x):
            ran.append(name)

        note.__name__ = name
        return partita.op(note, None)

    ops = [noting(name) for name in "bdac"]
    partita.jit(lambda x: [op(x) for op in ops], cluster=ONE_CORE, order=[str])(np.ones(1))
    assert ran == list("abcd")
    steps = listed(order=[lambda step: step.kind != "compute"])
    last = next(step for step in steps if "matmul" in step.operations)
    assert all(order.depends(step, last) for step in steps if step.kind == "start")


def test_ordering_comes_before_buffers_are_assigned():
    def sums(x):
        return [np.sort(x + shift).sum() for shift in range(8)]

    def peak(sign):
        options = {"rewrites": "none", "order": [lambda step: sign * step.position]}
        plan = partita.compile(sums, partita.spec(10_000), cluster=ONE_CORE, **options)
        return plan.peak_memory[0]

    assert peak(1) > 2 * peak(-1)


def test_a_key_is_called_once_for_each_of_many_instructions():
    seen = []
    options = {"cluster": ONE_CORE, "tile": 1, "order": [lambda s: seen.append(s) or -s.position]}
    plan = partita.compile(lambda x: x + 1, partita.spec(20_000), **options)
    assert len(seen) == 20_000
    assert list(map(str, plan.instructions[0])) == list(map(str, reversed(seen)))


def test_a_rule_that_contradicts_itself_still_gives_a_sound_plan():
    signs = itertools.cycle([1, -1, -1, 0, 1])
    assert len(listed(order=[lambda a, b: next(signs)], tile=4)) == len(listed(tile=4))


def test_bad_rules_are_refused():
    with pytest.raises(ZeroDivisionError):
        listed(order=[lambda a, b: 1 // 0])
    with pytest.raises(KeyError):
        listed(order=[lambda step: {}[step.kind]])
    with pytest.raises(TypeError, match="negative, zero or positive"):
        listed(order=[lambda a, b: str(a) < str(b)])
    for rules in (str, [3], [lambda: 0]):
        with pytest.raises(TypeError, match="order"):
            listed(order=rules)
