"""A run raises the floating-point flags that NumPy does, and none on ordinary values."""

import itertools
import threading

import numpy as np
import partita
import pytest
from programs import WORKLOADS

DIVIDE, OVERFLOW, UNDERFLOW, INVALID = 1, 2, 4, 8
# Short arrays run in the interpreter, and long ones as generated code. Both end in idle lanes.
LENGTHS = [3, 16_387]
UNARY = """negative absolute sign sqrt square reciprocal cbrt exp exp2 expm1 log log2 log10 log1p
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint
    isnan isinf isfinite signbit"""
BINARY = """add subtract multiply divide floor_divide remainder fmod power minimum maximum fmin fmax
    arctan2 hypot copysign nextafter logaddexp logaddexp2 equal less less_equal"""
FUNCTIONS = [getattr(np, name) for name in (UNARY + " " + BINARY).split()]
ORDINARY = [0.0, 1e-3, 0.5, -0.5, 1.0, -1.0, 2.0, -3.0, 7.5, np.nan]


def numpy_flags(function, *args):
    raised = [0]
    with np.errstate(all="call", call=lambda _, bits: raised.append(bits)):
        function(*args)
    return int(np.bitwise_or.reduce(raised))


def flags_after(plan, *args):
    with np.errstate(all="ignore"):
        plan(*args)
    return latest_flags(plan)


def latest_flags(plan):
    return plan._native.float_flags()


def flags(function, *args, **options):
    return flags_after(partita.compile(function, *args, **options), *args)


def extremes(dtype):
    info = np.finfo(dtype)
    return [np.inf, -np.inf, info.max, -info.max, info.tiny, 200.5, -200.5, 800.0, -800.0]


def compare_on_each(function, values, ordinary, dtype, length):
    """The values on which a flag is missed, or on ordinary values raised without cause."""
    plan = partita.compile(lambda *args: function(*args), *[np.ones(length, dtype)] * function.nin)
    faults = []
    for picks in itertools.product(values, repeat=function.nin):
        args = [np.full(length, value, dtype) for value in picks]
        expected, got = numpy_flags(function, *args), flags_after(plan, *args)
        if function is np.power and dtype in ("f4", "f8"):
            # Only with AVX-512, and only on arrays, does NumPy report an error for `0 ** -inf`.
            expected &= numpy_flags(pow, *(it[0] for it in args)) | ~DIVIDE
        is_ordinary = all(any(value is known for known in ordinary) for value in picks)
        spurious = got & ~UNDERFLOW if is_ordinary and not expected else 0
        if expected & ~got or spurious:
            faults.append((picks, expected, got))
    return faults


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions_of_floats(function, dtype, length):
    assert not compare_on_each(function, ORDINARY + extremes(dtype), ORDINARY, dtype, length)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("function", [f for f in FUNCTIONS if "D->" in " ".join(f.types)])
def test_functions_of_complex_numbers(function, dtype):
    ordinary = [0j, 1 + 0j, -1 + 0j, 1j, 0.5 - 2j, -3 + 0.25j]
    edges = [np.finfo(dtype).max ** 0.75 * (1 + 1j), 800 + 1j, 1 + 800j]
    assert not compare_on_each(function, ordinary + edges, ordinary, dtype, 5)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
@pytest.mark.parametrize("function", [np.floor_divide, np.remainder, np.fmod, np.divide])
def test_integer_division(function, dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 7, info.min, info.max, -1 if info.min else 2]
    assert not compare_on_each(function, values, values, dtype, 5)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("target", ["?", "i1", "i4", "i8", "u8", "f4"])
def test_casts(target, length):
    plan = partita.compile(lambda x: x.astype(target), np.ones(length))
    for value in [0, 1.5, 3e9, 1e19, 1e300, np.inf, np.nan]:
        x = np.full(length, value, float)
        assert flags_after(plan, x) == numpy_flags(lambda x: x.astype(target), x), value


QUIET = [
    lambda x: 1 / x,
    lambda x: np.log(x).sum(),
    lambda x: x / (x == x),
    lambda x: (x.max(), x.min(), np.nanmax(x), x.argmax(), np.maximum.accumulate(x)),
    lambda x: (np.sort(x), x.argsort(), np.clip(x, 1, 2), np.median(x)),
    lambda x: (x.sum(), x.mean(), x.std(), x.cumsum(), x @ x, np.fft.fft(x)),
    lambda x: np.where(x > 1.5, np.exp(x), np.tanh(x)) + x**2.5 + x**-3,
]


@pytest.mark.parametrize("length", [5, 37, *LENGTHS])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("index", range(len(QUIET)))
def test_quiet_programs(index, dtype, length):
    x = np.linspace(1, 2, length, dtype=dtype)
    assert flags(QUIET[index], x) & ~UNDERFLOW == 0
    x[1] = np.nan
    assert flags(QUIET[index], x) & ~UNDERFLOW == numpy_flags(QUIET[index], x)


def test_idle_lanes_of_bools_and_an_infinite_sum_are_quiet():
    x = np.ones(50_003)
    assert flags(lambda x, mask: x / mask, x, x > 0) == 0
    assert flags(np.sum, x * np.inf) == 0


@pytest.mark.parametrize("tile", [None, 50])
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_workloads_are_quiet_whatever_memory_held(name, tile):
    cluster, workload = partita.Cluster.local(cores=2), WORKLOADS[name]
    litter = np.resize([1e308, -np.inf, np.inf, -1e308, 0.0], (1500, 1500))
    flags(lambda x: x[::-1].T.copy()[1:] * x[1:], litter, cluster=cluster, rewrites="none")
    args = workload.inputs(min(0.11, 330 / workload.size))
    assert flags(workload.function, *args, cluster=cluster, tile=tile) & ~UNDERFLOW == 0


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x * 1e308).sum(), OVERFLOW),
        (lambda x: (x * 1e-200).prod(), UNDERFLOW),
        (lambda x: (x * 1e308).cumsum(), OVERFLOW),
        (lambda x: (x * 1e200)[:, None] * x @ (x * 1e200), OVERFLOW),
        (lambda x: x + np.ones(100) / np.zeros(100), DIVIDE),
        (lambda x: np.linalg.solve(np.diag(x * 1e-200), x * 1e200), 0),
    ],
)
def test_other_operations(function, expected):
    assert flags(function, np.ones(100)) == expected == numpy_flags(function, np.ones(100))


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_core_rank_and_round_counts_and_the_next_run_starts_afresh(ranks):
    options = {"cluster": partita.Cluster.simulated(ranks, cores=2), "scheduler": "round-robin"}
    for function in [np.log, lambda x: partita.repeat(2, lambda y: np.log(y) + 1, x)]:
        plan = partita.compile(function, np.ones(1200), tile=100, **options)
        for at in range(0, 1200, 100):
            x = np.ones(1200)
            x[at] = -1
            assert flags_after(plan, x) == INVALID
        assert flags_after(plan, np.ones(1200)) == 0


def test_an_op_neither_clears_flags_nor_adds_its_own():
    @partita.op(result=lambda x: x)
    def noisy(x):
        with np.errstate(all="ignore"):
            np.sqrt(-1 - x)
        return x

    assert flags(lambda x: noisy(1 / x), np.zeros(4)) == DIVIDE


def test_each_thread_has_its_own_flags():
    plan = partita.compile(np.log, np.ones(4))
    assert flags_after(plan, np.zeros(4)) == DIVIDE
    other = threading.Thread(target=plan, args=[np.ones(4)])
    other.start()
    other.join()
    assert latest_flags(plan) == DIVIDE


def test_mpi_ranks_share_their_flags_and_fall_back_together(launch):
    launch("""
        import numpy as np, partita

        np.seterr(all="ignore")
        options = {"tile": 10, "scheduler": "round-robin"}
        plan = partita.compile(np.log, np.ones(40), **options)
        for at in range(0, 40, 10):
            plan(1.0 * (np.arange(40) != at))
            assert plan._native.float_flags() == 1

        args = np.full((40, 40), 1e-200), np.full((40, 40), 1e200), np.full(40, 1e200)
        plan = partita.compile(lambda a, b, v: a @ b @ v, *args, **options)
        np.testing.assert_allclose(plan(*args), 1600e200)
    """)
