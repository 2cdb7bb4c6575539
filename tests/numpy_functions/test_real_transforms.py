"""Real Fourier transforms have a kernel of their own, and become complex ones on many cores."""

import numpy as np
import partita
import pytest
import scipy.fft
from trace_support import Whole, assert_same

PLACES = [
    {"cluster": partita.Cluster.local(2)},
    {"cluster": partita.Cluster.simulated(3), "scheduler": "round-robin", "tile": 900},
]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("place", PLACES)
def test_any_length_axis_and_part(dtype, place):
    rng = np.random.default_rng(0)
    for n in [1, 2, 3, 4, 6, 7, 30, 37, 128, 4099]:
        x = (rng.standard_normal((5, n)) * 9).astype(dtype)
        axis, norm = int(rng.integers(2)) if n < 999 else 1, ["ortho", None][n % 2]

        def transforms(x, n=n, axis=axis, norm=norm):
            half = np.fft.rfft(x, n, axis, norm)
            # The first and last frequencies get imaginary parts, which NumPy ignores.
            back = np.fft.irfft(half * (1 + 2j), n, axis, norm)
            part = np.fft.rfft(x * 2)[1:, n // 4 :].real + 1
            return half, back, back[::2, -1:] * 2, part, np.fft.irfft2(np.fft.rfft2(x), x.shape)

        assert_same(Whole(transforms, **place)(x), transforms(x))


@pytest.mark.parametrize("n", [1 << 18, 3**12])
@pytest.mark.parametrize("cores", [1, 8])
def test_one_long_row(n, cores):
    def there_and_back(x):
        half = np.fft.rfft(x)
        return half, np.fft.irfft(half * 1j, n)

    x = np.random.default_rng(1).standard_normal(n)
    found = Whole(there_and_back, cluster=partita.Cluster.local(cores))(x)
    assert_same(found, there_and_back(x))


def _ignored_parts(n):
    half = np.fft.rfft(np.random.default_rng(2).standard_normal(n))
    half.imag[[0, -1] if n % 2 == 0 else 0] = np.nan
    return half


@pytest.mark.parametrize(("n", "cores"), [(8, 2), (9, 2), (1 << 18, 8), (3**12, 8)])
def test_a_nan_in_an_imaginary_part_that_is_ignored(n, cores):
    half, back = _ignored_parts(n), lambda half: np.fft.irfft(half, n)
    assert_same(Whole(back, cluster=partita.Cluster.local(cores))(half), back(half))


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_short_cosine_transforms_keep_their_last_digits(kind):
    x, transform = np.eye(64), lambda x: scipy.fft.dct(x, kind)
    assert np.abs(Whole(transform)(x) - transform(x.astype(np.longdouble))).max() < 2e-15
