"""The benchmark programs trace unchanged."""

import numpy as np
import pytest
from partita._tracing import signature, spec, trace
from programs import WORKLOADS
from trace_support import check


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_equals_numpy(name):
    workload = WORKLOADS[name]

    def inputs():
        arrays = workload.make(np.random.default_rng(7), 16)
        return [a[:, :12] for a in arrays] if name == "correlation" else arrays

    check(workload.function, inputs)


def test_a_spec_traces_as_an_array_does():
    kalman = WORKLOADS["kalman"]
    arrays = kalman.inputs(0)
    specs = tuple(spec(a.shape, a.dtype) for a in arrays)
    assert signature(arrays, {}) == signature(specs, {})
    traced = trace(kalman.function, specs, {})
    assert str(traced.graph) == str(trace(kalman.function, arrays, {}).graph)
    assert traced.input_names == ["mu", "sigma", "h", "r", "data"]
    assert traced.inputs(specs, {}) == [None] * 5
    assert all(a is b for a, b in zip(traced.inputs(arrays, {}), arrays, strict=True))
