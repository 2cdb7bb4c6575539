"""Complex transforms from real values, or for their real part, compute half of the spectrum."""

import numpy as np
import partita
import pytest
from numpy.testing import assert_allclose

fft = np.fft
HALVED = {
    "from real values": lambda x: fft.fftn(x),
    "of a transposed view": lambda x: fft.fftn(x.T),
    "scaled": lambda x: fft.fft2(x, norm="forward"),
    "outer axes": lambda x: fft.fft2(x, axes=(1, 0), norm="ortho"),
    "an axis twice": lambda x: fft.fftn(x, axes=(0, 0, 1)),
    "real part": lambda x: fft.ifftn(x + 1j * x[::-1] ** 2).real * 1,
    "real part over outer axes": lambda x: np.real(fft.ifft2(np.exp(1j * x).T, axes=(0, 1))) + 1,
    "there and back": lambda x: fft.ifftn(1j * x * fft.fftn(x)).real - x,
}
WHOLE = {
    "padded": lambda x: fft.fft2(x, (x.shape[-2] + 3, x.shape[-1] + 1)),
    "both parts": lambda x: (lambda z: z.real * z.imag)(fft.ifftn(x * 1j)),
    "a used step": lambda x: (lambda z: fft.fft(z, axis=0) + z)(fft.fft(x, axis=1)),
    "two directions": lambda x: fft.ifft(fft.fft(x * 1j, axis=0), axis=1).real + 1,
}


@pytest.mark.parametrize(
    ("shape", "dtype"), [((130, 128), "f8"), ((127, 135), "f4"), ((25, 26, 27), "f8")]
)
@pytest.mark.parametrize("name", HALVED | WHOLE)
def test_it_equals_numpy(name, shape, dtype):
    function = (HALVED | WHOLE)[name]
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    plan = partita.compile(function, x, cluster=partita.Cluster.local(2))
    found, expected = plan(x), function(x)
    margin = 100 * np.finfo(dtype).eps * np.abs(expected).max()
    assert_allclose(found, expected, rtol=0, atol=margin, strict=True)
    assert found.strides == expected.strides
    assert any("conjugate" in it.operations for it in plan.schedule) == (name in HALVED)


@pytest.mark.parametrize("at", [(0, 0), (0, 64), (3, 5), (64, 100), (127, 127)])
def test_a_nan_reaches_the_result(at):
    z = np.ones((128, 128), complex)
    z[at] = np.nan
    assert np.isnan(partita.compile(lambda z: fft.ifft2(z).real + 1, z)(z)).any()
    assert np.isnan(partita.compile(lambda z: fft.fft2(z.real), z)(z)).all()
