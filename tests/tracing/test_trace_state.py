"""Programs whose state or identity lies in odd corners of Python, over several calls."""

import os
import types

import numpy as np
import partita
import pytest
from partita import errors
from trace_support import Whole, assert_same, check

X = np.array([1.0, -2.0, 3.0])


def one_array_under_two_names(jit, monkeypatch):
    def accumulate(a, out):
        if out is not a:
            out[:] = 0
        out += a

    def insist(a, b):
        assert a is b
        return a + b

    table, x, jitted = X.copy(), X.copy(), jit(accumulate)
    for out in (x, X.copy(), x, x[:], x):
        x += 1
        jitted(x, out)
        yield out.copy()
    signed = jit(lambda a: a * 2 if a is table else -a)
    yield [signed(X), signed(table), signed(X), jit(insist)(x, x)]


def attributes_of_functions(jit, monkeypatch):
    def scale(x):
        scale.calls = getattr(scale, "calls", 0) + 1
        return x * scale.calls

    def weigh(x):
        return x * getattr(weigh, "weights", 1)

    jitted = jit(lambda x: weigh(x))
    yield jitted(X)
    weigh.weights = X.copy()
    yield jitted(X)
    weigh.weights[0] = 7
    yield jitted(X)
    jitted = jit(scale)
    yield [jitted(X), jitted(X), jitted(X), scale.calls]


def clocks_and_flags(jit, monkeypatch):
    time, is_dirty, state = 0.0, False, {"time": 0.0}
    stride = [1]

    def step(x):
        nonlocal time, is_dirty
        time += 0.25
        is_dirty = True
        state["time"] += 0.5
        stride[0] *= 2
        return x + 1

    def mark(x):
        nonlocal level
        level = 3
        return x + 1

    step, mark = jit(step), jit(mark)
    for _ in range(3):
        is_dirty, level = False, 0
        yield [step(X), mark(X), time, is_dirty, level, dict(state), list(stride)]


def properties_and_descriptors(jit, monkeypatch):
    class Doubled:
        def __get__(self, owner, kind):
            return owner.stored * 2

        def __set__(self, owner, value):
            owner.stored = value

    class Field:
        values = Doubled()
        gain = property(lambda self: 2.0)

    def advance(field):
        field.values = field.values + field.gain
        return field.values

    field, jitted = Field(), jit(advance)
    field.values = X
    yield [jitted(field), jitted(field)]
    Field.gain = property(lambda self: 5.0)
    yield [jitted(field), field.stored]


def settings_of_installed_modules(jit, monkeypatch):
    jitted = jit(lambda x: x * float(os.environ["GAIN"]))
    for gain in "123":
        monkeypatch.setenv("GAIN", gain)
        yield jitted(X)


def vectorised_functions(jit, monkeypatch):
    profile = np.vectorize(lambda position: position * gain)
    jitted = jit(lambda x: x * profile(np.arange(3)))
    gain = 1.0
    yield jitted(X)
    gain = 2.0
    yield jitted(X)


def python_numbers_in_range(jit, monkeypatch):
    def function(x, scale):
        n, y = int(x[2]), float(x[1])
        return n * 2**61, 2**63 - 4 + n, -n << 61, n**39, divmod(7, n), y**2.0, y / scale, 1 / y

    yield jit(function)(X, 0.5)


@pytest.mark.parametrize("jit", [Whole, partita.jit])
@pytest.mark.parametrize(
    "scenario",
    [
        one_array_under_two_names,
        attributes_of_functions,
        clocks_and_flags,
        properties_and_descriptors,
        settings_of_installed_modules,
        vectorised_functions,
        python_numbers_in_range,
    ],
)
def test_calls_equal_plain_python(scenario, jit, monkeypatch):
    expected = list(scenario(lambda function: function, monkeypatch))
    assert_same(list(scenario(jit, monkeypatch)), expected)


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda x: int(x[2]) * 2**62, OverflowError, "64 bits"),
        (lambda x: int(x[2]) ** 40, OverflowError, "64 bits"),
        (lambda x: int(x[2]) << 62, OverflowError, "64 bits"),
        (lambda x: int(x[2]) + (2**63 - 3), OverflowError, "64 bits"),
        (lambda x: 1 / float(x[0] - 1), ZeroDivisionError, "division by zero"),
        (lambda x: 5 % int(x[0] - 1), ZeroDivisionError, "division by zero"),
        (lambda x: float(x[1]) ** 0.5, ValueError, "fractional power"),
    ],
)
def test_a_python_number_that_the_graph_cannot_hold_fails_the_call(function, kind, message):
    with pytest.raises(kind, match=message):
        Whole(function)(X)


def test_deleting_an_attribute_is_refused():
    def forget(state):
        del state.values

    with pytest.raises(errors.UnsupportedOperationError, match="deleting an attribute"):
        Whole(forget)(types.SimpleNamespace(values=X))


def test_a_scalar_type_gives_back_an_array_of_that_type():
    def clear(x):
        np.float64(x)[0] = 0
        np.float32(x)[1] = 0

    check(clear, lambda: [X.copy()])


def test_a_plan_cannot_raise_for_only_some_of_its_operations():
    def invert(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(errors.UnsupportedOperationError, match="put it around the call"):
        partita.compile(invert, X)
