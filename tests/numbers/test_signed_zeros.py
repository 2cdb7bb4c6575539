"""Zeros have NumPy's signs, which choose the side of a branch cut and the sign of an infinity."""

import itertools

import numpy as np
import partita
import pytest


def assert_identical(found, expected):
    np.testing.assert_allclose(found.view(found.real.dtype), expected.view(found.real.dtype), 1e-6)
    for ours, theirs in ((found.real, expected.real), (found.imag, expected.imag)):
        np.testing.assert_array_equal(
            np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0])
        )


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("invert", [lambda z: np.reciprocal(z), lambda z: z**-1, lambda z: 1 / z])
def test_complex_reciprocals(invert, dtype):
    parts = [0.0, -0.0, 1.0, -3.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(*it) for it in itertools.product(parts, parts)], dtype)
    with np.errstate(all="ignore"):
        assert_identical(partita.compile(invert, z)(z), invert(z))


@pytest.mark.parametrize("bounds", [(0.0, -3.0, -1.0), (-0.0, 3.0, 1.0), (-0.0, -2.0, -0.5)])
def test_a_range_starts_with_the_zero_it_was_given(bounds):
    assert_identical(partita.compile(lambda: np.arange(*bounds))(), np.arange(*bounds))
