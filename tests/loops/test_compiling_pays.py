"""Which loops are compiled under the default settings, and what `explain` says of the others."""

import contextlib
import fractions

import numpy as np
import partita
import pytest
from loop_support import assert_same, is_compiled, is_native, like_python, outcome
from recording_support import defined, is_planned


def jacobi(u, tolerance):
    steps, change = 0, 1
    while change > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4
        change = np.abs(u - old).max()
        steps += 1
    return steps, change


def heated(side):
    u = np.zeros((side, side))
    u[0] = 1
    return u


def test_a_time_loop_on_a_small_grid_is_compiled_in_its_first_call():
    jitted, args = partita.jit(jacobi), (heated(41), 1e-5)
    assert_same(outcome(jitted, args), outcome(jacobi, args))
    assert is_native(jitted.explain())


def test_the_same_loop_on_a_large_grid_goes_back_to_plans():
    jitted = partita.jit(jacobi)
    for args in [(heated(41), 1e-5), (heated(1000), 3e-3)]:
        assert_same(outcome(jitted, args), outcome(jacobi, args))
    assert is_planned(jitted)


@pytest.mark.parametrize(
    ("steps", "shrinks", "compiled"), [(1000, 0, False), (1000, 1, True), (100, 0, True)]
)
def test_a_long_loop_over_middling_arrays_is_planned_if_its_plan_recurs(steps, shrinks, compiled):
    def program(x):
        for step in range(steps):
            y = x[step * shrinks :]
            y += 1e-3 * np.exp(-y * y) * np.sin(y) - 1e-3 * y
            x[0] = np.random.normal(1, 0)
        return x

    jitted, x = partita.jit(program), np.linspace(0, 1, 50_000)
    np.testing.assert_allclose(jitted(x.copy()), program(x))
    assert is_compiled(jitted.explain()) == compiled


def test_a_long_stencil_is_compiled_unless_its_grid_repays_recording():
    def program(u, steps):
        for _ in range(steps):
            u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        return u

    jitted = partita.jit(program, cluster=partita.Cluster.local(2))
    for side, steps, compiled in (400, 2000, False), (128, 20_000, True):
        assert (jitted(np.ones((side, side)), steps) == 1).all()
        assert is_compiled(jitted.explain()) == compiled


def test_a_short_loop_is_compiled_only_once_its_calls_add_up():
    def program(a):
        total = 0.0
        for x in a:
            total += np.random.normal(x, 0)
        return total

    jitted, were_compiled = partita.jit(program), []
    for _ in range(200):
        assert jitted(np.ones(300)) == 300
        were_compiled.append(is_compiled(jitted.explain()))
    assert not were_compiled[0] and all(were_compiled[-50:])


def test_an_inner_loop_is_compiled_where_the_outer_one_cannot_be():
    def program(a):
        for _ in range(300):
            with contextlib.nullcontext():
                pass
            for i in range(1, len(a)):
                a[i] = (a[i] + a[i - 1]) / 2

    jitted, args = partita.jit(program), (np.arange(400.0),)
    assert_same(outcome(jitted, args), outcome(program, args))
    first = program.__code__.co_firstlineno
    assert int(jitted.explain().split(f"py:{first + 4}: ")[1].split()[0]) > 250
    assert f"py:{first + 1}: because of `with contextlib.nullcontext():`" in jitted.explain()


def test_a_loop_that_mostly_calls_other_code_goes_back_to_python():
    def program(items):
        total = fractions.Fraction()
        for item in items:
            total = total + item
        return total

    jitted, items = partita.jit(program), [fractions.Fraction(1, 3)] * 30_000
    assert jitted(items) == 10_000
    assert "because of `total + item`, which may run any code" in jitted.explain()


@pytest.mark.parametrize(
    "statement",
    [
        "heapq.heappush(items, (-i, i))",
        "text += 'ab'",
        "counts[i % 9] = counts.get(i % 9, 0) + 1",
        "x = (x * 6364136223846793005 + 1) % 2**64",
    ],
)
def test_a_loop_that_mostly_works_on_pythons_objects_goes_back_to_python(statement):
    source = f"""import heapq
def program(a):
    items, text, counts, x = [], "", {{}}, 1
    for i in range(100_000):
        {statement}
    return items, text, counts, x
"""
    jitted = partita.jit(program := defined(source, f"objects {statement}")["program"])
    assert jitted(np.zeros(3)) == program(np.zeros(3))
    assert "stayed in Python" in jitted.explain()


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("try: s += i\n        except KeyError: pass", "because of `try:`, at <reason>:5"),
        ("s += sum(map(lambda x: x, (i,)))", "because of `lambda x: x`, at <reason>:5"),
        ("s += fib(3)", " x, because of its recursion, at <reason>:7"),
        ("s += careful(i)", " x, because of `with np.errstate():`, at <reason>:9"),
        ("s += max(*(i, 1))", "because of `*(i, 1)`, which is no fixed tuple"),
        ("a.resize(3)", "because of the call of `a.resize`"),
    ],
)
def test_explain_names_what_stays_in_python(statement, reason):
    source = f"""import numpy as np
def program(a):
    s = 0
    for i in range(5):
        {statement}
    return s
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def careful(i):
    with np.errstate(): return i
"""
    assert reason in like_python(defined(source, "reason")["program"], np.zeros(3))


def test_explain_names_the_calls_that_a_compiled_loop_leaves_to_python():
    def program(a):
        for i in range(50):
            a[0] = np.median(a) + i

    line = program.__code__.co_firstlineno + 2
    assert f"py:{line}: `np.median(a)`, 4" in like_python(program, np.arange(5.0))


def test_compiling_does_not_depend_on_the_number_of_rounds():
    def program(n):
        total = 0
        for i in range(n):
            for j in range(n):
                total += i ^ j
        return total

    jitted = partita.jit(program)
    assert jitted(256) == 256 * 256 * 255 // 2 and "s compiling" in jitted.explain()
    assert jitted(4096) == 4096 * 4096 * 4095 // 2 and "s compiling" not in jitted.explain()


def test_a_nest_past_the_limit_of_length_stays_in_python():
    helpers = "".join(f"def f{n + 1}(x): return f{n}(x) + f{n}(x)\n" for n in range(12))
    source = f"def f0(x): return x\n{helpers}def program():\n    for i in range(2): s = f12(i)\n"
    explanation = like_python(defined(f"{source}    return s\n", "long nest")["program"])
    assert "its length, which passes 12,000 steps" in explanation
