"""Rounds run on several cores, or in a vector kernel, only where nobody could tell."""

import random
import warnings

import numpy as np
import partita
import pytest
from loop_support import assert_same, eagerly, like_python, outcome
from recording_support import defined

CORES = partita.Cluster.local(cores=3)
SIDE = 14


def random_nest(rng):
    def index(name):
        return rng.choice([name] * 8 + [f"{name} - 1", f"{name} + 1", "2", f"-{name}", "i", "j"])

    def element():
        forms = ["{}[{}, {}]"] * 6 + ["{}[{}][{}]", "{}.T[{}, {}]", "{0}[{2}, {1}]"]
        return rng.choice(forms).format(rng.choice("ABBC"), index("i"), index("j"))

    def bounds():
        return rng.choice([*["1, n - 1"] * 5, "n", "n - 2, 0, -1", "1, n - 1, 2", "-3, n - 2"])

    first = rng.choice(["", "", "row = B[i] * 2", "row = A[i]", "if A[i, 3] > 0.93: break"])
    last = rng.choice(["", "", "A[i] += B[i]", "if B[i, 0] > 0.7: row = (i, B[i] + 1)"])
    last = rng.choice([last] * 4 + ["whole = 1 // (i - 9)", "C[i, 1:] = A[i, :-1]"])
    target = rng.choice(["A[i, j]"] * 3 + [element()])
    return f"""
def program(A, B, C, n):
    t = row = None
    try:
        for i in range({bounds()}):
            {first}
            for j in range({bounds()}):
                t = {element()} * 0.5 + {rng.choice([element(), "1", "n"])}
                {target} {rng.choice(["=", "+="])} t - {element()}
            {last}
    except ArithmeticError:
        pass
    return i, t, row
"""


def views(rng, memory):
    A, B, C = memory[0, :SIDE], memory[1, :SIDE], memory[2, :SIDE]
    return A, rng.choice([B] * 5 + [A, A.T, memory[0, 1:], A[::-1]]), rng.choice([C, C.T, B])


def test_random_nests_over_arrays_that_may_overlap():
    spread = 0
    for seed in range(400):
        source = random_nest(random.Random(seed))
        program = defined(source, f"independent {seed}")["program"]

        def called(function, seed=seed):
            memory = np.random.default_rng(seed).random((3, SIDE + 1, SIDE))
            arrays = views(random.Random(seed), memory)
            return outcome(lambda: function(*arrays, SIDE), ())[0], memory

        with eagerly():
            jitted = partita.jit(program, cluster=CORES)
            try:
                assert_same(called(jitted), called(program))
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {source}") from error
        spread += "on several cores" in jitted.explain()
    assert spread > 40


def escape_times(counts):
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            z, c = 0j, complex(i / 40 - 2, j / 50 - 1)
            while abs(z) <= 2 and counts[i, j] < 60:
                z = z * z + c
                counts[i, j] += 1
    return z


def sweeps(u, new, steps):
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                if u[i, j] >= 0:
                    new[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
        u, new = new, u


def test_a_long_loop_is_spread_with_no_annotation():
    jitted = partita.jit(escape_times, cluster=CORES)
    args = (np.zeros((100, 100), int),)
    assert_same(outcome(jitted, args), outcome(escape_times, args))
    assert "on several cores" in jitted.explain()


def test_a_loop_inside_a_time_loop_is_spread_too():
    u = np.random.default_rng(0).random((300, 300))
    found, expected = (u.copy(), u.copy()), (u.copy(), u.copy())
    jitted = partita.jit(sweeps, cluster=CORES)
    for _ in range(2):
        jitted(*found, 20)
    for a, b in [expected, expected[::-1]] * 20:
        b[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) / 4
    assert_same(found, expected)
    assert "on several cores" in jitted.explain()


@pytest.mark.parametrize("bad", [0, 17, 30, 59])
def test_an_error_undoes_the_later_rounds_of_other_cores(bad):
    def program(out, picks, table):
        for i in range(len(out)):
            out[i, 0] += 1
            out[i, 1] = table[picks[i]]

    picks = np.where(np.arange(60) == bad, 99, 1)
    like_python(program, np.ones((60, 2)), picks, np.arange(3.0), cluster=CORES)


def test_a_vector_kernel_warns_as_the_loop_would():
    def program(a, b):
        for i in range(len(a)):
            a[i] = 1 / b[i]

    with warnings.catch_warnings(record=True, action="always") as caught:
        like_python(program, np.ones(50), np.arange(50.0))
    assert [(it.lineno, str(it.message)[:14]) for it in caught] == [
        (program.__code__.co_firstlineno + 2, "divide by zero")
    ] * 2
