"""What a newcomer is likely to get wrong is refused with the way forward."""

import re

import numpy as np
import partita
import pytest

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
