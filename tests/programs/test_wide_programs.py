"""Random programs on large arrays, on a cluster that is planned rank by rank, equal NumPy."""

import os
import random

import numpy as np
import partita
import pytest
from numpy.testing import assert_array_equal
from test_random_programs import after, make_arguments, statement

SEEDS = int(os.environ.get("PARTITA_TEST_PROGRAMS", "30"))
SHAPES = [(400_003,), (613, 613), (509, 1024), (70, 83, 64), (40_001, 9), (3, 150_000)]
# Their sums and products stay exact.
LARGEST_SIZE, LARGEST_VALUE = 2_000_000, 10**5


def program(rng):
    shapes = [shape := rng.choice(SHAPES), shape, rng.choice(SHAPES)]
    options = shapes, ["f8", rng.choice(["f8", "i8"]), "f8"], rng.random() < 0.2, False
    arrays, lines = {f"v{i}": a for i, a in enumerate(make_arguments(*options))}, []
    for _ in range(rng.randint(3, 8)):
        line = statement(rng.choice, arrays)
        # These make a square of a long axis.
        is_square = "tensordot" in line or "triu" in line
        if is_square and not any(f"({it}, " in line for it in short(arrays)):
            continue
        if variables := after(line, arrays, {"np": np}, LARGEST_SIZE):
            arrays = variables
            lines.append(line)
        if any((abs(a[np.isfinite(a)]) > LARGEST_VALUE).any() for a in arrays.values()):
            break
    lines = ["v0, v1, v2 = v0.copy(), v1.copy(), v2.copy()", *lines]
    body = "".join(f"    {it}\n" for it in [*lines, f"return [{', '.join(list(arrays)[-3:])}]"])
    return f"def program(v0, v1, v2):\n{body}", make_arguments(*options)


def short(arrays):
    return [name for name, a in arrays.items() if a.ndim <= 2 and max(a.shape, default=0) < 1400]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_program_equals_numpy(seed):
    rng, module = random.Random(seed), {"np": np, "__name__": __name__}
    source, args = program(rng)
    exec(compile(source, __file__, "exec"), module)
    ranks = rng.choice([2, 4, 6, 9, 16])
    cluster = partita.Cluster.simulated(ranks, cores=-(-256 // ranks))
    given = [partita.put(it, cluster=cluster) if rng.random() < 0.8 else it for it in args]
    outputs = rng.choice(["resident", "resident", "root"])
    with np.errstate(all="ignore"):
        found = partita.compile(module["program"], *given, cluster=cluster, outputs=outputs)(*given)
        for pair in zip(map(np.asarray, found), module["program"](*args), strict=True):
            assert_array_equal(*pair, err_msg=source, strict=True)
