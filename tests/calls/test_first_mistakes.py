"""What a newcomer is likely to get wrong is refused with the way forward."""

import re
import traceback

import numpy as np
import partita
import pytest
import scipy.linalg
import scipy.special

X = np.ones(4)


def scaled(x, scale=1.0):
    return x * scale


MISTAKES = {
    "jit(scaled, devices='gpu')": "cluster=partita.Cluster.local(devices=...)",
    "jit(scaled, memroy=8)": "did you mean 'memory'?",
    "jit(scaled, static_argnums=1)": "did you mean 'static'?",
    "jit(scaled, cluster='cluster.toml')": "Cluster.from_file(path)",
    "jit(scaled, cluster=4)": "Cluster.local(cores)",
    "jit(scaled, rewrites=None)": "rewrites must be a string",
    "jit(scaled, max_makespan='2 s')": "max_makespan must be a number of seconds",
    "compile(scaled, X, scale=2.0)": "jit(function).plan(...)",
    "spec(X)": "spec(x.shape, x.dtype)",
    "spec((1e6, 3))": "tuple of integers, not (1000000.0, 3)",
    "repeat(scaled, 3, X)": "repeat(n, body, state)",
    "Cluster(4)": "use Cluster.local()",
    "ArrayDict({'x': X})": "ArrayDict.from_dict(local)",
    "Cluster.simulated(2, seed='a')": "seed must be an integer",
    "load_plan('folder', cluster=2)": "cluster must be a partita.Cluster",
    "op(scaled, None, cost='1 s')": "cost must be a number",
    "op(scaled, None, ranks='0')": "a rank in ranks= must be an integer",
    "schedule({}, bandwidth='1 GB/s')": "bandwidth must be a number, with no unit",
    "schedule({}, cluster=partita.Cluster.local())": "cluster must be the path of a file",
    "compile(scaled, X).__reduce__()": "use plan.save",
    "put(X) * 2": "inside a jitted function",
    "Pool(4)": "partita launch -n 5",
}


@pytest.mark.parametrize("call", MISTAKES)
def test_the_error_shows_the_way(call):
    with pytest.raises(TypeError, match=re.escape(MISTAKES[call])):
        eval(f"partita.{call}", {"partita": partita, "scaled": scaled, "X": X})


@pytest.mark.parametrize(
    "read", [partita.load, partita.load_plan, partita.schedule, partita.Cluster.from_file]
)
def test_a_missing_file_is_the_same_error_everywhere(read, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as raised:
        read(tmp_path / "absent")
    assert "os error" not in str(raised.value)


def test_a_plan_names_the_array_that_does_not_suit_it():
    plan = partita.compile(lambda x, pair: x + pair[0] * pair[1], X, (X, X))
    with pytest.raises(partita.ArgumentError, match=r"`pair_1` .* float64\[4\], but is int8\[4\]"):
        plan(X, pair=(X, X.astype("int8")))


def test_a_jitted_function_says_what_its_plans_have():
    with pytest.raises(AttributeError, match=re.escape("use .plan(*args).report")):
        partita.jit(scaled).report()


def test_a_handle_says_where_to_compute():
    with pytest.raises(AttributeError, match="inside a jitted function"):
        partita.put(X).sum()
    assert (partita.put(X) + X).tolist() == [2] * 4


def test_a_spec_has_the_sizes_of_an_array():
    spec = partita.spec((3, 5), "float32")
    assert (spec.ndim, spec.size, spec.nbytes) == (2, 15, 60)


def test_none_is_the_default_of_static_and_order():
    assert partita.jit(scaled, static=None, order=None)(X, 2.0).tolist() == [2] * 4


def test_a_jitted_method_is_like_a_method():
    class Model:
        step = partita.jit(scaled)

    model = Model()
    assert model.step.__name__ == "scaled"
    assert {model.step} == {model.step} != {Model().step}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: scipy.linalg.inv(x), r" scipy.linalg.inv is .*; use numpy.linalg.inv, call"),
        (lambda x: scipy.special.gamma(x), " scipy.special.gamma is "),
        (lambda x: np.add.reduceat(x, [0]), " numpy.add.reduceat is "),
    ],
)
def test_an_unsupported_function_has_its_public_name(function, message):
    with pytest.raises(partita.errors.UnsupportedOperationError, match=message):
        partita.compile(function, X)


@pytest.mark.parametrize("call", ["jit(outer).plan(X)", "compile(outer, X)"])
def test_the_traceback_of_a_refusal_has_only_the_users_frames(call):
    def inner(x):
        return x if x.sum() > 0 else x[1:]

    def outer(x):
        return inner(x) + 1

    with pytest.raises(partita.TraceError) as raised:
        eval(f"partita.{call}", {"partita": partita, "outer": outer, "X": X})
    assert [frame.name for frame in traceback.extract_tb(raised.tb)][2:] == ["outer", "inner"]
