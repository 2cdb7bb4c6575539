"""SciPy's functions, sliding windows and long convolutions under `jit`, beside the original call.

Words on the command line pick the cases whose names hold one of them.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import partita
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, ndimage, signal
from scipy.spatial.distance import cdist
from timing import (
    beside_jitted,
    check_equal,
    print_heading,
    print_row,
)

#: The calls after which `jit` has made any plan that it will make.
WARMING_CALLS = 9

RANDOM = np.random.default_rng(0)
LINE, IMAGE = RANDOM.normal(size=1_000_000), RANDOM.normal(size=(1000, 1000))
SINGLE, WAVE = IMAGE.astype(np.float32), IMAGE + 1j * IMAGE.T
SMALL, CUBE = RANDOM.normal(size=(256, 256)), RANDOM.normal(size=(96, 96, 96))
CELLS, ONES = RANDOM.integers(0, 2, (1000, 1000)), np.ones((3, 3), int)
BAND = np.triu(np.tril(IMAGE, 1), -1) + 9 * np.eye(1000)
POINTS, FEATURES = RANDOM.normal(size=(2000, 3)), RANDOM.normal(size=(600, 100))
FACTORS = linalg.lu_factor(IMAGE)


def bands(count: int, length: int) -> Any:
    return RANDOM.normal(size=(count, length)) + 9 * (np.arange(count) == count // 2)[:, None]


def solve_banded(ab: Any, b: Any) -> Any:
    return linalg.solve_banded((len(ab) // 2, len(ab) // 2), ab, b)


CASES: dict[str, tuple[Any, ...]] = {
    "window max, 5,000 of 50,000": (lambda x: sliding_window_view(x, 5000).max(1), LINE[:50_000]),
    "window mean, 5,000 of 50,000": (lambda x: sliding_window_view(x, 5000).mean(1), LINE[:50_000]),
    "np.correlate, full, 30,000": (lambda x: np.correlate(x, x, "full"), LINE[:30_000]),
    "np.convolve, 10⁶ by 1,000": (lambda x, k: np.convolve(x, k, "same"), LINE, LINE[:1000]),
    "fft, complex, 10⁶": (lambda x: fft.fft(x), WAVE.ravel()),
    "rfft, 10⁶": (lambda x: fft.rfft(x), LINE),
    "fft2, complex, 1000²": (lambda x: fft.fft2(x), WAVE),
    "fft2, real, 1000²": (lambda x: fft.fft2(x), IMAGE),
    "rfftn and back, 96³": (lambda x: fft.irfftn(fft.rfftn(x) * 0.5), CUBE),
    "dctn, 1000²": (lambda x: fft.dctn(x, norm="ortho"), IMAGE),
    "dct, rows of 1000²": (lambda x: fft.dct(x), IMAGE),
    "dct, 10⁶": (lambda x: fft.dct(x), LINE),
    "idctn, 1000²": (lambda x: fft.idctn(x), IMAGE),
    "dctn and back, 96³": (lambda x: fft.idctn(fft.dctn(x) * 0.5), CUBE),
    "dctn, blocks of 8²": (lambda x: fft.dctn(x, axes=(1, 2)), LINE.reshape(-1, 8, 8)),
    "dctn, 256²": (lambda x: fft.dctn(x), SMALL),
    "dctn, float32, 1000²": (lambda x: fft.dctn(x), SINGLE),
    "dctn, type 4, 1000²": (lambda x: fft.dctn(x, 4), IMAGE),
    "dstn, 1000²": (lambda x: fft.dstn(x), IMAGE),
    "dstn, type 1, 999²": (lambda x: fft.dstn(x, 1), IMAGE[1:, 1:].copy()),
    "solve, 1000²": (lambda a, b: linalg.solve(a, b), IMAGE + 9 * np.eye(1000), LINE[:1000]),
    "solve, tridiagonal, 1000²": (lambda a, b: linalg.solve(a, b), BAND, LINE[:1000]),
    "lu_factor, 1000²": (lambda a: linalg.lu_factor(a), IMAGE),
    "lu_factor, 256²": (lambda a: linalg.lu_factor(a), SMALL),
    "lu_factor, float32, 1000²": (lambda a: linalg.lu_factor(a), SINGLE),
    "lu_solve, 1000², one side": (
        lambda a, p, b: linalg.lu_solve((a, p), b),
        *FACTORS,
        LINE[:1000],
    ),
    "lu_solve, 1000², 1000 sides": (lambda a, p, b: linalg.lu_solve((a, p), b), *FACTORS, IMAGE),
    "solve_banded, 3 by 10⁶": (solve_banded, bands(3, 10**6), LINE),
    "solve_banded, 3 by 10⁴": (solve_banded, bands(3, 10**4), LINE[:10_000]),
    "solve_banded, 5 by 10⁶": (solve_banded, bands(5, 10**6), LINE),
    "solve_banded, 15 by 10⁵": (solve_banded, bands(15, 10**5), LINE[:100_000]),
    "solve_banded, 3 by 1000, 1000 sides": (solve_banded, bands(3, 1000), IMAGE),
    "gaussian_filter, 2, 1000²": (lambda x: ndimage.gaussian_filter(x, 2), IMAGE),
    "gaussian_filter, 20, 1000²": (lambda x: ndimage.gaussian_filter(x, 20), IMAGE),
    "gaussian_filter, 2, 96³": (lambda x: ndimage.gaussian_filter(x, 2), CUBE),
    "gaussian_filter, 2, 256²": (lambda x: ndimage.gaussian_filter(x, 2), SMALL),
    "laplace, 1000²": (lambda x: ndimage.laplace(x, mode="wrap"), IMAGE),
    "sobel, float32, 1000²": (lambda x: ndimage.sobel(x), SINGLE),
    "ndimage.convolve, 5², 1000²": (lambda x, k: ndimage.convolve(x, k), IMAGE, SMALL[:5, :5]),
    "ndimage.convolve, 11², 1000²": (lambda x, k: ndimage.convolve(x, k), IMAGE, SMALL[:11, :11]),
    "ndimage.convolve, integers": (lambda x, k: ndimage.convolve(x, k, mode="wrap"), CELLS, ONES),
    "uniform_filter, 9, 1000²": (lambda x: ndimage.uniform_filter(x, 9), IMAGE),
    "uniform_filter1d, 500, 10⁶": (lambda x: ndimage.uniform_filter1d(x, 500), LINE),
    "maximum_filter, 9, 1000²": (lambda x: ndimage.maximum_filter(x, 9), IMAGE),
    "median_filter, 3, 1000²": (lambda x: ndimage.median_filter(x, 3), IMAGE),
    "median_filter, 7, 256²": (lambda x: ndimage.median_filter(x, 7), SMALL),
    "signal.convolve, 5², 1000²": (lambda x, k: signal.convolve(x, k), IMAGE, SMALL[:5, :5]),
    "signal.convolve, 50, 10⁶": (lambda x, k: signal.convolve(x, k), LINE, LINE[:50]),
    "fftconvolve, 31², 1000²": (lambda x, k: signal.fftconvolve(x, k), IMAGE, SMALL[:31, :31]),
    "fftconvolve, 5,000, 10⁶": (lambda x, k: signal.fftconvolve(x, k), LINE, LINE[:5000]),
    "fftconvolve, 256², 256²": (lambda x: signal.fftconvolve(x, x.T), SMALL),
    "fftconvolve, 10⁵, 10⁵": (lambda x: signal.fftconvolve(x, x[::-1]), LINE[:100_000]),
    "cdist, 2,000 in 3-D": (lambda x: cdist(x, x), POINTS),
    "cdist, 600 in 100-D": (lambda x: cdist(x, x), FEATURES),
    "cdist, cityblock, 100-D": (lambda x: cdist(x, x, "cityblock"), FEATURES),
    "cdist, chebyshev, 100-D": (lambda x: cdist(x, x, "chebyshev"), FEATURES),
    "cdist, cosine, 100-D": (lambda x: cdist(x, x, "cosine"), FEATURES),
}


def main(words: list[str]) -> None:
    print_heading(["case", "original", "Partita", "ratio", "slowest call", "ran in"])
    for name, (function, *args) in CASES.items():
        if words and not any(word in name for word in words):
            continue
        jitted = partita.jit(function)
        times = beside_jitted((function, jitted), args, WARMING_CALLS, 2)
        check_equal(name, jitted(*args), function(*args))
        is_planned = any(it in jitted.explain() for it in ("by a plan", "ran as one plan"))
        print_row([name, *times, "a plan" if is_planned else "the library"])


if __name__ == "__main__":
    main(sys.argv[1:])
