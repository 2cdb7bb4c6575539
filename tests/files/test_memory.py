"""The memory budget, and files under MPI."""

import numpy as np
import partita
import pytest
from call_support import assert_same
from programs import correlation

MIB = 1 << 20


def statistics(a, b, target):
    x = partita.load(a)[:, 100:]
    partita.save(target, np.exp(x) + 1)
    return x.mean(axis=0), correlation(x[:, ::7])


def product(a, b, target):
    partita.save(target, partita.load(a) @ partita.load(b))


def product_then_map(a, b, target):
    c = partita.load(a) @ partita.load(b).T
    partita.save(target, np.tanh(c / 50))
    return c.sum(axis=1)


def sorted_rows(a, b, target):
    x = np.sort(partita.load(a), axis=1)
    partita.save(target, x[:, 1:] - np.cumsum(partita.load(b), axis=1)[:, 1:])


def reshaped(a, b, target):
    x = partita.load(a).reshape(-1, 30)
    partita.save(target, x - x.mean(axis=0))
    flat = partita.load(b).ravel()
    return np.abs(flat - flat.mean()).max()


def grouped_columns(a, b, target):
    x = partita.load(a).reshape(750, 25, 30)
    partita.save(target, (x / np.abs(x).max(axis=(0, 1))).reshape(750, 750))


def standardised_logarithm(a, b, target):
    x = np.log1p(np.abs(partita.load(a) * partita.load(b)))
    partita.save(target, (x - x.mean(axis=0)) / x.std(axis=0))


def softmax_in_place(a, b, target):
    x = partita.load(a).T
    x -= x.max(axis=1, keepdims=True)
    np.exp(x, out=x)
    x /= x.sum(axis=1, keepdims=True)
    partita.save(target, x)


def small_writes(a, b, target):
    x = partita.load(a)
    x[:, 0], x[::7, 5::9] = 1, partita.load(b)[::7, 5::9]
    np.einsum("ii->i", x[100:600, 30:530])[:] = 9
    x[-1] = x.mean(axis=0)
    partita.save(target, x)


def first_extremes(a, b, target):
    x = np.round(partita.load(a))
    holed = np.where(partita.load(b) > 3, np.nan, x)
    partita.save(target, (x > 3).argmax())
    return x.argmax(), holed.argmin(), (x + 1j * np.round(partita.load(b))).argmin()


def sorted_columns(a, b, target):
    partita.save(target, np.sort(partita.load(a), axis=0))


def loop_over_centred(a, b, target):
    x = partita.load(a)
    x = x - x.mean(axis=0)
    partita.save(target, np.tanh(x))
    step = lambda v: x.T @ (x @ v) / 750  # noqa: E731
    return partita.repeat(2, step, np.ones(750))


@pytest.fixture(scope="module")
def matrices(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("matrices"), np.random.default_rng(2)
    for name in ("a.npy", "b.npy"):
        np.save(folder / name, random.standard_normal((750, 750)))
    return folder / "a.npy", folder / "b.npy"


@pytest.mark.parametrize(
    "program",
    [
        statistics,
        product,
        product_then_map,
        sorted_rows,
        reshaped,
        grouped_columns,
        standardised_logarithm,
        softmax_in_place,
        small_writes,
        first_extremes,
        sorted_columns,
        loop_over_centred,
    ],
)
@pytest.mark.parametrize(("ranks", "cores"), [(1, 1), (1, 2), (2, 1)])
def test_files_of_four_times_the_budget(matrices, tmp_path, program, ranks, cores):
    cluster, ours, numpys = partita.Cluster.simulated(ranks, cores), "ours.npy", "numpys.npy"
    plan = partita.compile(program, *matrices, tmp_path / ours, cluster=cluster, memory=MIB)
    found, expected = plan(*matrices, tmp_path / ours), program(*matrices, tmp_path / numpys)
    if expected is not None:
        assert_same(found, expected)
    assert_same(np.load(tmp_path / ours), np.load(tmp_path / numpys))
    assert max(plan.last_run.peak_memory) <= max(plan.peak_memory) <= MIB


def test_a_loop_reads_a_file_that_only_the_root_has_again(launch, matrices):
    launch(f"""
        import numpy as np, partita
        def program(path):
            x = partita.load(path)
            return partita.repeat(2, lambda v: v + (x * v).mean(axis=0), np.ones(750))
        path = {str(matrices[0])!r}
        found = partita.jit(program, inputs="root", memory="1 MiB")(path)
        assert np.allclose(found, (1 + np.load(path).mean(axis=0)) ** 2)
    """)


def test_the_peak_stays_flat_as_rows_double():
    def peak(rows):
        def program():
            x = partita.load("absent.npy", "float64", (rows, 400))
            partita.save("absent too.npy", x - x.mean(axis=0))
            return correlation(x)

        cluster = partita.Cluster.simulated(1, 2)
        return partita.compile(program, cluster=cluster).peak_memory[0]

    assert peak(8_000_000) <= 1.5 * peak(1_000_000) < 256 * MIB


def test_temporaries_of_arrays_in_memory_are_streamed_too():
    def program(a):
        return np.abs(a @ a[::-1]).max()

    a = np.random.default_rng(4).standard_normal((600, 600))
    plan = partita.compile(program, a, memory="0.5 MiB")
    assert_same(plan(a), program(a))
    assert plan.peak_memory[0] <= MIB / 2 < partita.compile(program, a).peak_memory[0]


def test_a_refusal_names_the_line_the_need_and_the_budget():
    def program(a):
        doubled = 2 * a[0]
        return np.linalg.cholesky(a + 1).sum() + doubled

    line = program.__code__.co_firstlineno + 2
    said = rf"budget of 1(\.0+)? MiB.* needs [78]\.\d+ MiB.*test_memory\.py:{line}"
    with pytest.raises(partita.InfeasibleError, match=said):
        partita.compile(program, partita.spec((1000, 1000)), memory="1 MiB")


@pytest.mark.parametrize(
    "setup",
    [
        "f, shape = lambda x: np.linalg.qr(x)[1], (40_000, 60)",
        "f, shape = lambda x: np.linalg.svd(x, full_matrices=False)[2], (60_000, 40)",
        "f, shape = lambda x: np.linalg.lstsq(x[:, 1:], x[:, 0])[0], (60_000, 40)",
        "f, shape = lambda x: np.linalg.eigh(x)[1][0], (900, 900)",
        "f, shape = lambda x: np.argsort(x)[:9], 3_000_000",
        "f, shape = lambda x: np.fft.fft(x)[:9], 500_009",
    ],
)
def test_the_peak_covers_what_kernels_allocate(run_script, setup):
    run_script(f"""
        import pathlib, numpy as np, partita
        from memory import status_bytes

        {setup}
        x = np.random.default_rng(0).random(shape)
        partita.jit(f)(np.eye(99)[0] if x.ndim == 1 else x[:99, :99].copy())
        plan = partita.compile(f, x)
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        before = status_bytes("VmRSS")
        plan(x), plan(x)
        growth, [peak] = status_bytes("VmHWM") - before, plan.peak_memory
        assert growth <= peak + {16 * MIB} and peak <= 1.5 * growth + {16 * MIB}, (growth, peak)
    """)


def test_a_workspace_that_does_not_fit_is_named():
    with pytest.raises(partita.InfeasibleError, match=r"the workspace of .*sort at .*test_memory"):
        partita.compile(lambda x: np.argsort(x)[0], partita.spec(MIB), memory="12 MiB")


def test_the_default_budget_is_the_machines_memory():
    with pytest.raises(partita.InfeasibleError, match="the result float64"):
        partita.compile(lambda x: x + 1, partita.spec((1 << 24, 1 << 24)))


@pytest.mark.parametrize("memory", [0, -5, "lots", "8 G", float("nan"), [1]])
def test_a_budget_must_be_an_amount(memory):
    with pytest.raises((TypeError, ValueError), match="memory"):
        partita.jit(np.sum, memory=memory)


def test_files_on_two_ranks(launch, tmp_path):
    (tmp_path / "data").mkdir()
    launch(f"import file_scenarios; file_scenarios.run({str(tmp_path / 'data')!r})")


def test_finding_a_plan_that_recomputes_takes_little_memory(run_script):
    run_script(f"""
        import pathlib, numpy as np, partita
        from memory import status_bytes

        def program():
            x = np.log1p(partita.load("absent.npy", "float64", (1_000_000, 400)))
            partita.save("absent too.npy", (x - x.mean(axis=0)) / x.std(axis=0))

        pathlib.Path("/proc/self/clear_refs").write_text("5")
        before = status_bytes("VmRSS")
        partita.compile(program, memory="256 MiB", cluster=partita.Cluster.simulated(1, 2))
        assert status_bytes("VmHWM") - before < {24 * MIB}
    """)
