"""Factorisations and transforms: on a device where it has their libraries, and else on cores."""

import numpy as np
import partita
import pytest
from call_support import SOLVE_LINE, solve
from device_scenarios import FORCED
from test_devices import described, launched, node, on_cores

FAST = {"flops": "'20 TFLOP/s'", "factors": "true", "transforms": "true"}


@pytest.fixture
def cluster(device):
    return partita.Cluster.local(2, devices="all")


def definite(n, dtype="f8"):
    a = np.random.default_rng(n).standard_normal((n, n))
    return (a @ a.T / n + np.eye(n)).astype(dtype)


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def smoothed(u):
    k = np.fft.fftfreq(len(u))
    return np.fft.ifft2(np.fft.fft2(u) * np.exp(-1j * k - k * k)[:, None]).real


CASES = {
    "solve": (np.linalg.solve, lambda: (noise(70, 70), noise(70, 9)), {}),
    "solve by tiles": (np.linalg.solve, lambda: (noise(70, 70).T, noise(70)), {"tile": 32}),
    "det": (np.linalg.det, lambda: (noise(40, 40),), {}),
    "det with a column of zeros": (
        np.linalg.det,
        lambda: (noise(40, 40) * (np.arange(40) != 9),),
        {},
    ),
    "cholesky": (np.linalg.cholesky, lambda: (definite(70),), {}),
    "cholesky by tiles": (np.linalg.cholesky, lambda: (definite(70, "f4"),), {"tile": 32}),
    "fft of a stack": (
        lambda x: np.fft.fft(x, axis=1),
        lambda: (noise(3, 21, 4).astype("f4"),),
        {},
    ),
    "real fft": (lambda x: np.fft.irfft(np.fft.rfft(x) * 2), lambda: (noise(5, 30),), {}),
    "spectral step": (smoothed, lambda: (noise(24, 18),), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_library_call_equals_numpy(device, cluster, name):
    function, make, options = CASES[name]
    arguments = make()
    plan = partita.compile(function, *arguments, cluster=cluster, **FORCED, **options)
    expected = function(*arguments)
    tolerance = 1e4 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    tolerance = min(tolerance, 1e-5 * np.abs(expected).max())
    for _ in range(2):
        np.testing.assert_allclose(plan(*arguments), expected, rtol=0, atol=tolerance, strict=True)
    of_libraries = {"lu", "cholesky", "fft"}
    assert bool(on_cores(plan) & of_libraries) == (device == "opencl")
    assert bool((on_cores(plan) | launched(plan)) & of_libraries)


def test_a_factorisation_fails_as_in_numpy(cluster):
    options = {"cluster": cluster, **FORCED}
    singular = noise(40, 40) * (np.arange(40) != 9)
    with pytest.raises(np.linalg.LinAlgError, match=f"Singular matrix.*{SOLVE_LINE}"):
        partita.compile(solve, singular, singular, **options)(singular, singular)
    a = definite(40)
    plan = partita.compile(lambda a: np.linalg.cholesky(a), a, **options)
    for _ in range(3):
        with pytest.raises(np.linalg.LinAlgError, match=r"not positive definite.*libraries\.py"):
            plan(a - np.diag(9.0 * (np.arange(40) == 30)))
    a[25, 3] = a[33, 11] = np.nan
    for _ in range(3):
        np.testing.assert_allclose(plan(a), np.linalg.cholesky(a), rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("options", [{}, {"tile": 16}], ids=["whole", "tiles"])
def test_a_nan_reaches_the_determinant_and_all_of_a_solution(cluster, options):
    def both(a, b):
        return np.linalg.det(a), np.linalg.solve(a, b)

    b = noise(40, 2)
    plan = partita.compile(both, definite(40), b, cluster=cluster, **FORCED, **options)
    for place in [(1, 0), (39, 38), (30, 17), (3, 20), (39, 39)]:
        a = definite(40)
        a[place] = np.nan
        for found, expected in zip(plan(a, b), both(a, b), strict=True):
            np.testing.assert_array_equal(found, expected)


def tasks_of(plan, operation):
    return [task.device for task in plan.schedule if operation in task.operations]


def test_a_fast_card_takes_a_factorisation_and_its_solves_whole(tmp_path):
    cluster, a = described(tmp_path, node(16, **FAST)), partita.spec((4500, 4500), resident=True)
    plan = partita.compile(np.linalg.solve, a, a, cluster=cluster, outputs="resident")
    assert tasks_of(plan, "lu") == tasks_of(plan, "solve") == [0]


def test_a_factorisation_whose_copies_would_overfill_the_card_is_tiled(tmp_path):
    cluster = described(tmp_path, node(4, memory="'1 GiB'", **FAST))
    plan = partita.compile(np.linalg.cholesky, partita.spec((4500, 4500)), cluster=cluster)
    assert len(tasks_of(plan, "cholesky")) > 1
    options = {"cluster": cluster, "tile": 4500, **FORCED}
    plan = partita.compile(np.linalg.cholesky, partita.spec((4500, 4500)), **options)
    assert tasks_of(plan, "cholesky") == [None]


def test_stacks_of_small_factorisations_and_other_complex_functions_stay_on_cores(tmp_path):
    options = {"cluster": described(tmp_path, node(**FAST)), "rewrites": "none", **FORCED}
    plan = partita.compile(np.linalg.cholesky, partita.spec((5000, 8, 8)), **options)
    assert "cholesky" not in launched(plan)
    plan = partita.compile(lambda z: np.log(np.fft.fft(z)), partita.spec((9, 64), "c16"), **options)
    assert "fft" in launched(plan) and "log" in on_cores(plan)


def test_a_bundle_remembers_what_its_card_can_do(tmp_path):
    options = {"cluster": described(tmp_path, node(**FAST)), **FORCED}
    partita.compile(np.fft.fft, partita.spec((9, 64)), **options).save(tmp_path / "bundle")
    program = next((tmp_path / "bundle").glob("*.json")).read_text().replace(" ", "")
    assert '"factors":true' in program and '"transforms":true' in program
    assert "fft" in launched(partita.load_plan(tmp_path / "bundle"))
