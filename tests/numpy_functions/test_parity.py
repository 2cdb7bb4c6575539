"""Every supported function gives NumPy's values, dtypes, shapes and errors."""

import ast
import re

import numpy as np
import parity_cases
import pytest
import scipy.integrate
import scipy.linalg
import scipy.special
import scipy_cases
from parity_support import PLACES, check
from partita._array import table


def lines(groups):
    return [line for group in groups for line in group.strip().splitlines()]


ANY_VALUES, FINITE_VALUES = lines(parity_cases.ANY_VALUES), lines(parity_cases.FINITE_VALUES)
ANY_VALUES += parity_cases.SOME_RELEASES
CASES = ANY_VALUES + FINITE_VALUES


def arguments(dtype=float, rows=5, columns=8, side=6, special=False, relaid=False):
    rng, kind = np.random.default_rng(3), np.dtype(dtype).kind

    def random(*shape):
        values = rng.standard_normal(shape)
        if kind == "c":
            values = values + 1j * rng.standard_normal(shape)
        elif kind == "i":
            values = rng.integers(-4, 5, shape)
        if special:
            spots = rng.permutation(values.size)[:3]
            values.flat[spots] = [np.nan, np.inf, -np.inf]
        return values.astype(dtype)

    heavy = 30 * np.eye(side, dtype=dtype) if kind == "i" else 6 * np.eye(side, dtype=dtype)
    root = random(side, side)
    shapes = {"a": (rows, columns), "b": (rows, columns), "t": (2, rows, columns), "z": (40,)}
    shapes |= {"x": (columns,), "y": (columns,), "u": (rows,), "r": (side,), "q": (side, 4)}
    made = {name: random(*shape) for name, shape in shapes.items()}
    made["w"], made["i"] = rng.uniform(0.5, 2, columns), rng.permutation(columns) % 5
    made["m"] = rng.random((rows, columns)) < 0.6
    made["p"] = root @ root.T.conj() + heavy
    made["g"], made["h"] = random(side, side) + heavy, random(2, side, side) + heavy
    if relaid:
        swapped = {k: v.astype(v.dtype.newbyteorder()) if k in "by" else v for k, v in made.items()}
        made = {k: np.flip(np.flip(v).copy("F")) for k, v in swapped.items()}
    return made | {"c": 0.7}


def run(case, places, **options):
    used = {node.id for node in ast.walk(ast.parse(case)) if isinstance(node, ast.Name)}
    names = [name for name in NAMES if name in used]
    source = compile(f"lambda {', '.join(names)}: ({case})", __file__, "eval")
    function = eval(source, {"np": np, "scipy": scipy, "__name__": __name__})
    with np.errstate(all="ignore"):
        return check(function, lambda: [*map(arguments(**options).get, names)], places)


NAMES = list(arguments())


@pytest.mark.parametrize("case", CASES)
def test_ordinary_values(case):
    first, end = parity_cases.SOME_RELEASES.get(case, ("2.0.0", "99.0.0"))
    assert run(case, PLACES) == (first <= np.lib.NumpyVersion(np.__version__) < end)


@pytest.mark.parametrize("case", lines([parity_cases.MISTAKES]))
def test_mistakes_raise_what_numpy_raises(case):
    assert not run(case, PLACES)


@pytest.mark.parametrize("case", ANY_VALUES)
def test_nan_and_infinities(case):
    run(case, PLACES, special=True)


@pytest.mark.parametrize("case", CASES)
def test_zero_length_axes(case):
    run(case, ["three ranks"], rows=0, side=0)
    run(case, ["one rank"], columns=0)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int16])
@pytest.mark.parametrize("case", CASES)
def test_other_dtypes_and_layouts(case, dtype):
    run(case, PLACES, dtype=dtype, relaid=dtype is np.float32)


def test_every_function_and_method_has_a_case():
    lines = [*CASES, *scipy_cases.ALL, *scipy_cases.ITERATIVE]
    called = set(re.findall(r"[\w.]+(?=[(\[])", "\n".join(lines)))
    functions = {name.replace("np.", "numpy.") for name in called}
    methods = {name.rpartition(".")[2] for name in called if not name.startswith(("np", "scipy"))}
    assert sorted(set(table.FUNCTIONS) - functions) == []
    assert sorted(set(table.METHODS) - methods) == []
