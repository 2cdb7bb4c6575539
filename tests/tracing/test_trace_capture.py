"""What a traced function reads from outside its array arguments never goes stale."""

import copy
import dataclasses
import functools
import math
import sys
import types
from collections import namedtuple

import numpy as np
import pytest
from numpy import float32, zeros
from partita._tracing import spec, trace
from trace_support import Interpreted, assert_same, check

SCALE = 2.0
TABLE = np.arange(3.0)
CONFIG = {"weights": np.ones(3), "offsets": [1, 2]}
TOTAL = 0.0
X = np.array([1.0, -2.0, 3.0])
Pair = namedtuple("Pair", "low high")


def agree(jitted, *args, traces):
    assert_same(jitted(*args), jitted.function(*args))
    assert len(jitted.traces) == traces


def helper(x):
    out = zeros(3)
    out[:] = x * SCALE + TABLE * 2
    return out


def test_globals_of_helpers(monkeypatch):
    module = sys.modules[__name__]
    jitted = Interpreted(lambda x: helper(x) + 1)
    monkeypatch.setattr(module, "TABLE", TABLE.copy())
    agree(jitted, X, traces=1)
    TABLE[0] = 7
    agree(jitted, X, traces=1)
    module.TABLE = np.full(3, 5.0)
    agree(jitted, X, traces=1)
    assert jitted.traces[0][1].replicated_inputs == [1]
    module.TABLE = np.ones(1, "f4")
    agree(jitted, X, traces=2)
    monkeypatch.setattr(module, "SCALE", -0.0)
    agree(jitted, X, traces=3)
    monkeypatch.setattr(module, "helper", lambda x: -x)
    agree(jitted, X, traces=4)


def test_nested_globals(monkeypatch):
    jitted = Interpreted(lambda x: x * CONFIG["weights"] + sum(CONFIG["offsets"]))
    agree(jitted, X, traces=1)
    monkeypatch.setitem(CONFIG, "weights", X)
    monkeypatch.setitem(CONFIG, "offsets", [1, 2])
    agree(jitted, X, traces=1)
    CONFIG["offsets"][0] = 1.5
    agree(jitted, X, traces=2)
    CONFIG["offsets"].append(4)
    agree(jitted, X, traces=3)


def test_closures_defaults_and_partials():
    factor, table = 2, np.ones(3)

    def scaled(x, k, extra=table):
        return x * factor * k + extra * 2

    jitted = Interpreted(functools.partial(scaled, k=3))
    agree(jitted, X, traces=1)
    table += 1
    agree(jitted, X, traces=1)
    factor = 5
    agree(jitted, X, traces=2)


def test_a_new_lambda_with_the_same_code_reuses_the_trace():
    jitted = Interpreted(lambda f, x: f(x))
    for table in (X, X + 1):
        agree(jitted, lambda x, t=table: x * t, X, traces=1)
    agree(jitted, np.exp, X, traces=2)


def test_user_modules_and_local_imports():
    module = types.ModuleType("settings")
    module.grid, module.steps = np.ones(3), 2

    def function(x):
        import numpy

        out = numpy.zeros(3)
        out += x * (module.grid * module.steps)
        return out

    jitted = Interpreted(function)
    agree(jitted, X, traces=1)
    module.grid[1] = 9
    agree(jitted, X, traces=1)
    module.steps = 3
    agree(jitted, X, traces=2)


class Base:
    damping = 0.5

    def force(self, x):
        out = np.zeros(3)
        out[:] = x * self.damping * SCALE
        return out


class Solver(Base):
    def __init__(self, dt):
        self.dt, self.time = dt, 0.0
        self.grid, self.u = np.arange(3.0), np.ones(3)

    @property
    def spacing(self):
        return self.grid[1] - self.grid[0]

    def __len__(self):
        return len(self.grid)

    def force(self, x):
        return super().force(x) + self.spacing + len(self)

    def step(self, x):
        self.u = self.u + self.dt * self.force(x)
        self.grid *= 2
        self.time += self.dt
        return self


def test_methods_read_and_change_their_object(monkeypatch):
    jitted = Interpreted(Solver.step)
    for dt in (0.1, 0.2):
        ours, theirs = Solver(dt), Solver(dt)
        for _ in range(3):
            assert jitted(ours, X) is ours
            assert_same(vars(ours), vars(theirs.step(X)))
    assert len(jitted.traces) == 1
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3.0)
    assert_same(vars(jitted(ours, X)), vars(theirs.step(X)))


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    total: object
    label: str = "sum"


def test_objects_made_and_returned():
    def function(x, given):
        solver = Solver(0.5)
        solver.u[:] = x
        assert isinstance(solver, Base) and type(solver) is Solver
        return solver.step(x), Result(x.sum()), dataclasses.replace(given, total=x * given.total)

    given = Result(2.0, "given")
    found, expected = Interpreted(function)(X, given), function(X, given)
    assert [type(item) for item in found] == [Solver, Result, Result]
    assert_same(vars(found[0]), vars(expected[0]))
    assert_same(*([dataclasses.astuple(r) for r in both[1:]] for both in (found, expected)))


def test_copies_of_objects():
    def function(solver, x):
        trial = copy.deepcopy(solver)
        trial.step(x)
        return trial.u + trial.grid + copy.copy(solver).grid

    jitted, solver = Interpreted(function), Solver(0.1)
    agree(jitted, solver, X, traces=1)
    solver.grid += X
    agree(jitted, solver, X, traces=1)


def test_one_container_passed_twice():
    def function(first, second):
        first["u"] = first["u"] + 1
        return second["u"] * 2

    jitted, state = Interpreted(function), {"u": X}
    assert_same(jitted({"u": X}, {"u": X}), X * 2)
    assert_same(jitted(state, state), (X + 1) * 2)


def test_nested_arguments_and_results():
    def function(state, *, pair):
        state["u"] = state["u"] + pair.low
        state["log"].append(pair.high.sum())
        return {"same": pair.high, "both": [Pair(state["u"], None), "text", 3]}

    jitted = Interpreted(function)
    for _ in range(2):
        ours, theirs, pair = {"u": X, "log": []}, {"u": X, "log": []}, Pair(X, X * 2)
        result = jitted(ours, pair=pair)
        assert_same(result, function(theirs, pair=pair))
        assert_same(ours, theirs)
        assert result["same"] is pair.high and result["both"][0].low is ours["u"]
    assert len(jitted.traces) == 1


def test_assignments_happen_on_every_call(monkeypatch):
    used = 0

    def using(x):
        nonlocal used
        global TOTAL
        used += 1
        TOTAL += x.sum()
        return x * used

    monkeypatch.setattr(sys.modules[__name__], "TOTAL", 0.0)
    jitted = Interpreted(using)
    assert_same([jitted(X), jitted(X), jitted(X)], [X, X * 2, X * 3])
    assert (used, TOTAL) == (3, 6.0)


def test_floats_are_inputs_until_python_needs_them():
    def function(x, dt):
        rate = math.exp(-dt) / np.sqrt(dt**2 + 1)
        return (x.astype("f4") * (dt / 2) if dt > 0 else x * rate), max(dt, 0.3), float(dt)

    jitted = Interpreted(function)
    for dt, traces in [(0.1, 1), (0.7, 1), (-1.0, 2), (-2.0, 2), (np.float64(1), 3)]:
        agree(jitted, X, dt, traces=traces)
    jitted = Interpreted(lambda x, t: sum(x * t for _ in range(int(t))))
    for t, traces in [(2.1, 1), (2.9, 1), (3.0, 2)]:
        agree(jitted, X, t, traces=traces)
    jitted = Interpreted(lambda t: np.arange(0, 1, t))
    for t, traces in [(0.25, 1), (0.25, 1), (0.3, 2)]:
        agree(jitted, t, traces=traces)


def test_float_arithmetic_raises_as_python_does():
    jitted = Interpreted(lambda x, h: x * (1 / h))
    agree(jitted, X, 2.0, traces=1)
    with pytest.raises(ZeroDivisionError):
        jitted(X, 0.0)


def test_many_floats_share_few_inputs():
    def function(x, dt):
        t = 0.0
        for _ in range(600):
            t += dt
            x = x + t
        return x

    jitted = Interpreted(function)
    agree(jitted, X, 0.1, traces=1)
    agree(jitted, X, 0.2, traces=1)
    assert len(jitted.traces[0][1].input_names) < 25


def test_equal_values_of_different_types_do_not_share_a_trace():
    jitted = Interpreted(lambda x, n: x * n)
    for traces, n in enumerate([1, True, 1.0, np.int8(1), np.float32(1), 2], start=1):
        agree(jitted, np.array([True, False]), n, traces=traces)


def test_constants_turn_concrete():
    def function(x):
        steps = np.arange(4)
        steps[1] = 3
        total = sum(x[i % 3] for i in steps if i > 0)
        return total + x[: steps.max() - 1].sum() + np.interp(0.5, steps[:2], [0, 6]), int(steps[1])

    check(function, lambda: (X,))


def test_a_captured_array_that_python_needs_is_guarded_by_value():
    counts = np.array([1, 2])
    jitted = Interpreted(lambda x: x[: counts[0]])
    agree(jitted, X, traces=1)
    agree(jitted, X, traces=1)
    counts[0] = 2
    agree(jitted, X, traces=2)


def test_static_arguments():
    jitted = Interpreted(lambda x, keep, p=1.0: x[: np.nonzero(keep)[0][0]] * p, static=["keep"])
    for keep, traces in [([0, 1], 1), ([0, 1], 1), ([0, 0, 1], 2), ([1, 0], 3)]:
        agree(jitted, X, np.array(keep), traces=traces)
    assert_same(jitted(X, keep=np.array([0, 0, 1])), X[:2])
    with pytest.raises(ValueError, match="'other'"):
        Interpreted(lambda x: x, static=["other"])


def test_types_look_as_they_do_in_numpy():
    def function(x, dt):
        total = x.sum()
        kinds = [isinstance(v, k) for v in (x, dt, total) for k in (np.ndarray, float, np.floating)]
        same = [type(x) is np.ndarray, type(dt) is float, x.dtype.type is np.float64]
        converted = [float(total), int(total), np.float32(total), float32(x), max(total, x[0])]
        return kinds, same, converted, x.astype(float32), math.sqrt(total), np.isscalar(total)

    check(function, lambda: (X, 0.5))


@pytest.mark.filterwarnings("error")
def test_creation_allocates_nothing():
    def function(x):
        huge = np.zeros((100_000, 100_000))
        huge[5, :3] = x
        return huge.sum()

    assert len(trace(function, (spec(3),), {}).graph) < 10


def test_python_idioms():
    def function(x, given):
        match given:
            case Result(total=total):
                x = x * total
        sized = [hasattr(x, "__len__"), hasattr(x[0], "__len__"), np.iterable(x), np.iterable(x[0])]
        grown = np.exp([1, 2, 3])
        grown += np.sqrt([x[0], 4, 9])
        return sized, grown

    check(lambda x: function(x, Result(2.0)), lambda: (X,))


def test_any_function_may_change_constants_in_place():
    def function(x):
        table = np.zeros(3)
        np.place(table, [True, False, True], [4, 5])
        return table + x

    check(function, lambda: (X,))


def test_library_functions_keep_their_identity():
    jitted = Interpreted(lambda x, f, xp: (f(x), f is np.mean, xp is np))
    agree(jitted, X, np.mean, np, traces=1)
    agree(jitted, X, np.sum, np, traces=2)


def test_a_trace_keeps_no_argument_alive():
    x = np.ones(3)
    before = sys.getrefcount(x)
    traced = trace(lambda state: state["x"] * 2, ({"x": x},), {})
    assert sys.getrefcount(x) == before and traced.input_names == ["state['x']"]
