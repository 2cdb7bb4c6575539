"""Calls whose data decides a length give NumPy's very bits, on cores and on ranks."""

import os
import re
import subprocess
import sys

import numpy as np
import partita
import pytest
from packing_programs import CALLS, compare, described, program
from partita._native import packing
from partita._packing import threads
from partita._recording import inference
from recording_support import recorded

RUN = ("-m", "partita", "run")


def on_cores(mode, packed):
    def wrap(function):
        jitted = recorded(function, mode, cluster=partita.Cluster.local(cores=3))

        def call(*args):
            try:
                return jitted(*args)
            finally:
                packed.update(name for _, name in jitted._last.packed)

        return call

    return wrap


def test_random_calls_on_several_threads(monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_WORK", 20)
    packed = set()
    for seed in range(12 * len(CALLS)):
        compare(seed, *program(seed, 900), on_cores("deferred", packed))
    expected = (
        "getitem setitem compress extract nonzero where flatnonzero argwhere repeat unique "
        "unique_all unique_counts unique_inverse reduceat partition argpartition"
    )
    assert packed >= set(expected.split())


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8", "c16", "3f8"])
def test_kernels_in_several_parts(dtype):
    rng, n = np.random.default_rng(0), 2_200_003 // (1 + np.dtype(dtype).itemsize // 8)
    x = np.empty(n, dtype)
    x.T[...] = rng.integers(-100, 100, n)
    # Any byte but zero is true, and the mask goes from empty to full.
    bytes_ = (rng.random(n) < np.linspace(-0.1, 1.1, n)) * rng.integers(1, 256, n)
    mask, counts = bytes_.astype(np.uint8).view(bool), bytes_ % 3 + 9 * (bytes_ == 7)
    kept = packing.compress(x, mask, 3)
    assert described(kept) == described(x[mask])
    assert described(packing.repeat(x, counts, 3)) == described(x.repeat(counts, 0))
    assert np.array_equal(packing.positions(mask, [n + 5], 5, 3), np.flatnonzero(mask) + 5)
    values, expected = kept[::-1].copy(), x.copy()
    expected[mask] = values
    assert not packing.expand(x, mask, values[1:], 3)
    assert packing.expand(x, mask, values, 3) and np.array_equal(x, expected)


def test_kernels_without_vector_instructions():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "several_parts and (f4 or c16)",
    ]
    subprocess.run(command, env=os.environ | {"PARTITA_SIMD": "scalar"}, check=True)


@pytest.mark.parametrize("count", [-1, 1 << 46, 1 << 62])
def test_the_kernel_refuses_counts_that_no_array_could_hold(count):
    assert packing.repeat(np.arange(50_000.0), np.full(50_000, count), 2) is None


def test_lengths_that_change_in_every_round_are_not_traced_again(monkeypatch):
    def survivors(x):
        total = 0.0
        for step in range(40):
            x = x[x > step / 100]
            total += float(np.sqrt(x + 1).max())
        return x, total

    traced, infer = [], inference.infer
    monkeypatch.setattr(inference, "infer", lambda *args: traced.append(args) or infer(*args))
    x, jitted = np.random.default_rng(0).random(300_007), partita.jit(survivors)
    (found, total), expected = jitted(x), survivors(x)
    assert np.array_equal(found, expected[0]) and total == expected[1]
    assert len(traced) < 20
    assert int(re.search(r"`getitem`, (\d+) x", jitted.explain())[1]) > 35


def test_random_calls_with_every_array_spread(launch):
    first, count = 1000 * (launch.family == "mpich"), 2 * len(CALLS)
    launch(f"import packing_programs\npacking_programs.main({first}, {count})", 3)


def test_a_script_keeps_what_it_packs_on_the_ranks(launch, run_script):
    source = """
        import numpy as np
        x = (np.arange(6_000_000) * 7919 % 1_000_003).astype(float)
        print(len(x[x < 500_000]))
        big = x[x > 400_000]
        print(big.shape, big[5], big[-1], big.sum())
        (at,) = np.nonzero(x % 3 == 0)
        values, counts = np.unique(x, return_counts=True)
        print(len(at), at[-1], len(values), values[77], counts[77])
        again = np.repeat(values, counts)
        sums = np.add.reduceat(x, at)
        x[x > 400_000] = -big
        print(again.shape, again[3_000_000], sums.shape, sums[-1], x.sum())
        try:
            np.repeat(values, np.where(values == values[-1], 1 << 42, counts))
        except MemoryError:
            print("the last rank has no room", len(np.flatnonzero(x)))
    """
    done = launch(source, 2, through=(*RUN, "--explain"), check=False)
    assert (done.returncode, done.stdout) == (0, run_script(source).stdout), done.stderr
    moved = sum(map(float, re.findall(r"([\d.]+) MiB in all", done.stderr)))
    assert moved < 1 and "by NumPy" not in done.stderr, done.stderr


def test_a_row_that_fits_on_no_rank_is_partitioned_by_a_sort(launch):
    source = """
        import numpy as np
        from partita._scripts.spread import SpreadArray
        SpreadArray.fits = False
        x = (np.arange(1_000_003) * 7919 % 1_000_003).astype(float)
        y, order = np.partition(x, 1000), np.argpartition(x, 5)
        print(y[1000], y[:1000].max(), y[1001:].min(), x[int(order[5])], y[777_777])
    """
    assert launch(source, 2, through=RUN).stdout == "1000.0 999.0 1001.0 5.0 777777.0\n"


def test_no_rank_gathers_a_segment_that_it_has_no_room_for(launch):
    source = """
        import numpy as np
        x = np.arange(8_000_000) % 7 * 1.0
        print(np.add.reduceat(x, np.arange(0, len(x), 70))[5])
        try:
            np.add.reduceat(x, np.array([0, 7]))
        except MemoryError as error:
            print("needs all of an array of 61.0 MiB" in str(error))
    """
    assert launch(source, 3, through=(*RUN, "--memory", "32 MiB")).stdout == "210.0\nTrue\n"
