"""Whole programs run unchanged: the benchmark's workloads, and textbook algorithms."""

import numpy as np
import pytest
import textbook
from parity_support import check
from programs import WORKLOADS


def dominant(rng, n):
    root = rng.standard_normal((n, n))
    return root @ root.T + n * np.eye(n)


def sparse_distances(rng):
    return np.where(rng.random((8, 8)) < 0.3, rng.random((8, 8)), np.inf)


ARGUMENTS = {
    "cavity_flow": lambda g: (*0.1 * g.random((3, 8, 8)), 0.01, 0.1, 2),
    "gram_schmidt": lambda g: (g.standard_normal((9, 5)),),
    "floyd_warshall": lambda g: (sparse_distances(g),),
    "n_body": lambda g: (*g.standard_normal((2, 7, 3)), g.random(7), 0.05),
    "convolution": lambda g: (g.random((2, 5, 6, 2), "f"), g.standard_normal((3, 3, 2, 4), "f")),
    "mandelbrot": lambda g: (-2.1, 0.6, 10, 7, 8),
    "fft_by_hand": lambda g: (g.standard_normal(32),),
    "gaussian_elimination": lambda g: (g.standard_normal((7, 7)), g.standard_normal(7)),
    "tridiagonal_solve": lambda g: (g.random(11), 3 + g.random(11), *g.random((2, 11))),
    "conjugate_gradients": lambda g: (dominant(g, 10), g.standard_normal(10)),
    "game_of_life": lambda g: (g.integers(0, 2, (8, 10), np.uint8), 3),
    "lattice_boltzmann": lambda g: (1 + g.random((4, 5, 9)), g.random((4, 5)) < 0.3, 0.6),
    "split_step_schroedinger": lambda g: (g.random(20) + 1j * g.random(20), 0.05),
    "particles_in_cells": lambda g: (g.random(25), g.standard_normal(25), 8, 0.1),
    "edit_distance": lambda g: (g.integers(0, 3, 6), g.integers(0, 3, 5)),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_textbook_program_equals_numpy(name):
    assert check(getattr(textbook, name), lambda: ARGUMENTS[name](np.random.default_rng(11)))


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_equals_numpy(name):
    function, make, _ = WORKLOADS[name]

    def arguments():
        arrays = make(np.random.default_rng(7), 16)
        return [a[:, :12] for a in arrays] if name == "correlation" else arrays

    assert check(function, arguments, tile=13 if name in ("kmeans", "logistic", "heat") else 5)
