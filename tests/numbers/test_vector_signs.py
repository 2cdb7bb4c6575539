"""Eigenvectors and singular vectors have the signs and phases that the manual states."""

import numpy as np
import partita
import pytest


def assert_follow_the_rule(columns):
    sizes = abs(columns)
    leaders = np.take_along_axis(columns, (sizes > 0.9999 * sizes.max(0)).argmax(0)[None], 0)
    assert (leaders.real > 0).all()
    assert not leaders.imag.any()


def matrix(shape, dtype):
    parts = np.random.default_rng(0).normal(size=(2, *shape))
    return (parts[0] + (1j if "c" in dtype else 0) * parts[1]).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("side", [1, 5, 70])
def test_eigenvectors(side, dtype):
    a = matrix((side, side), dtype)
    a = a + a.conj().T
    values, vectors = partita.compile(lambda a: np.linalg.eigh(a), a)(a)
    assert_follow_the_rule(vectors)
    np.testing.assert_allclose(a @ vectors, vectors * values, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (70, 66)])
def test_singular_vectors(shape, dtype):
    a, rank = matrix(shape, dtype), min(shape)
    u, s, vh = partita.compile(lambda a: np.linalg.svd(a), a)(a)
    assert_follow_the_rule(u)
    assert_follow_the_rule(vh[rank:].conj().T)
    np.testing.assert_allclose((u[:, :rank] * s) @ vh[:rank], a, atol=1e-4)


def test_rounding_does_not_break_a_tie():
    a = 2 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)
    plan = partita.compile(lambda a: np.linalg.eigh(a)[1], a)
    np.testing.assert_allclose(plan(a * 3.7), plan(a), atol=1e-12)
