"""One update of a Kalman filter in plain NumPy, planned, run and checked.

Run it as `python kalman.py [SIZE]`, or as `mpiexec -n 2 python kalman.py [SIZE]`.
"""

import sys
import time

import numpy as np
import numpy.typing as npt
import partita

Matrix = npt.NDArray[np.floating]


def kalman(mu: Matrix, sigma: Matrix, h: Matrix, r: Matrix, data: Matrix) -> tuple[Matrix, Matrix]:
    gain = sigma @ h.T
    innovation = r + h @ (sigma @ h.T)
    new_mu = mu + gain @ np.linalg.solve(innovation, data - h @ mu)
    new_sigma = sigma - gain @ np.linalg.solve(innovation, h) @ sigma
    return new_mu, new_sigma


def main(n: int) -> None:
    # Every rank must hold the same bits, so the inputs come from one seed and avoid BLAS.
    rng = np.random.default_rng(0)
    noise, h = np.eye(n) + 0.2 * rng.standard_normal((2, n, n)) / np.sqrt(n)
    mu, data = rng.standard_normal((2, n, 1))
    args = (mu, (noise + noise.T) / 2, h, np.eye(n), data)

    fast = partita.jit(kalman)
    fast(*args)
    results = fast(*args)
    plan = fast.plan(*args)
    if partita.world().rank != 0:
        return

    start = time.perf_counter()
    expected = kalman(*args)
    numpy_seconds = time.perf_counter() - start
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=0, atol=1e-9 * np.abs(reference).max())

    assert plan.last_run is not None
    print(plan.explain())
    print(f"predicted {plan.makespan:.3f} s, measured {plan.last_run.seconds:.3f} s")
    print(f"NumPy took {numpy_seconds:.3f} s, and its results are equal")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
