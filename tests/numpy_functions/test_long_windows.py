"""Long sliding windows and long convolutions: NumPy's values, from small graphs."""

import numpy as np
import partita
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from parity_support import PLACES, check
from partita._numpy import convolution
from partita._tracing import trace
from trace_support import assert_same


def signal(shape, dtype=float, spoilers=(), seed=0):
    rng = np.random.default_rng(seed)
    x = 3 * rng.normal(size=shape)
    x = (x + 1j * rng.normal(size=shape) if dtype is complex else x).astype(dtype)
    x.flat[rng.permutation(x.size)[: len(spoilers)]] = spoilers
    return x


def reductions(windows, axis):
    folds = windows.max(axis), windows.sum(axis, keepdims=True), windows.all(axis)
    return *folds, np.mean(windows, axis), windows.std(axis, ddof=1)


@pytest.mark.parametrize("dtype", [float, np.float32, complex, np.int8, bool])
def test_reductions_of_windows(dtype):
    def both(x, image):
        lines, boxes = sliding_window_view(x, 27), sliding_window_view(image.T, (5, 6))
        return reductions(lines, 1), reductions(boxes, (-1, -2))

    assert check(both, lambda: (signal(90, dtype), signal((30, 20), dtype)), ["one rank"])


def test_nan_and_infinities_stay_in_their_windows():
    x = signal(300, spoilers=[np.nan, np.inf, -np.inf, np.inf])
    assert check(lambda x: reductions(sliding_window_view(x, 37), -1), lambda: (x,), PLACES, 50)


def test_a_variance_keeps_its_digits_far_from_zero():
    x = signal(300) + 1e9
    found = partita.compile(lambda x: sliding_window_view(x, 50).var(1), x)(x)
    np.testing.assert_allclose(found, sliding_window_view(x - 1e9, 50).var(1), rtol=1e-13)


def test_windows_follow_writes_to_their_source():
    def rolling(x):
        windows = sliding_window_view(x, 20)
        before = windows.max(1)
        x[::3] = 9
        return before, windows.sum(1)

    assert check(rolling, lambda: (signal(80),), ["one rank"])


def test_windows_follow_writes_in_a_planned_loop():
    def rolling(x):
        total = np.zeros(61)
        while total.max() < 500:
            windows = sliding_window_view(x, 20)
            x += 1
            total += windows.max(1)
        return total

    assert check(rolling, lambda: (signal(80),), ["one rank"])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("lengths", "dtype"), [((300, 131), float), ((70, 150), complex)])
def test_long_convolutions(monkeypatch, lengths, dtype, mode):
    monkeypatch.setattr(convolution, "_ROWS_AT_ONCE", 3)
    args = [signal(n, dtype, seed=n) for n in lengths]
    assert check(lambda a, v: np.correlate(a, v, mode), lambda: args, ["one rank"])


def test_an_infinite_tap_counts_only_where_it_meets_the_signal():
    a, v = abs(signal(200)), signal(100, spoilers=[np.inf])
    assert_same(partita.compile(lambda a, v: np.convolve(a, v), a, v)(a, v), np.convolve(a, v))


def test_the_graph_of_a_convolution_is_far_smaller_than_its_taps():
    traced = trace(lambda x: np.correlate(x, x, "full"), (np.ones(30_000),), {}, frozenset())
    assert len(traced.graph) < 6000
