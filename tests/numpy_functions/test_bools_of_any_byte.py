"""NumPy takes any byte but 0 for true, and a one-bit image from Pillow has 255."""

import numpy as np
import partita
import pytest
from loop_support import is_compiled, run_eagerly
from numpy.testing import assert_allclose
from recording_support import defined

EXPRESSIONS = """
    a&b a|b a^b a==b a!=b a<b a<=b a*b a+b np.minimum(a,b) np.maximum(a,b) ~a a.astype('i1')
    a.astype('c8') a*x a.sum() np.count_nonzero(a) t.all() t.min() a.any() a.argmax() t.argmin()
    np.where(a,x,0) np.sort(a) np.argsort(a,stable=True) np.cumsum(a) np.logical_and.accumulate(t)
    np.logical_xor.reduce(t) t@t[::-1] a.mean() x[a].sum() (x>.5)&a np.diff(a) np.roll(a,1).sum()
    a[3]+x a[3]&t[0] a[3]==b[3] a[:9].sum() t[:9].all()
""".split()  # noqa: SIM905


def arguments(length):
    rng = np.random.default_rng(0)
    a, b = rng.choice(np.array([0, 1, 2, 128, 255], "u1"), (2, length))
    t = rng.choice(np.array([1, 2, 4], "u1"), length)
    a[3], b[3], t[0], t[-1] = 2, 128, 4, 2
    return a.view(bool), b.view(bool), t.view(bool), rng.random(length)


def assert_equal_values(found, expected, expression):
    assert np.asarray(found).dtype == np.asarray(expected).dtype, expression
    assert_allclose(np.asarray(found) * 1, np.asarray(expected) * 1, err_msg=expression)


@pytest.mark.parametrize("length", [50, 300_000])
def test_in_plans(length):
    args = arguments(length)
    for expression in EXPRESSIONS:
        function = eval(f"lambda a, b, t, x: {expression}")
        found = partita.compile(function, *args)(*args)
        assert_equal_values(found, function(*args), expression)


def test_in_compiled_loops():
    lines = "".join(f"        found.append({it})\n" for it in EXPRESSIONS)
    source = (
        f"def program(a, b, t, x):\n    found = []\n    for _ in range(9):\n{lines}    return found"
    )
    program = defined(f"import numpy as np\n{source}", "odd_bools")["program"]
    found, explanation = run_eagerly(program, *arguments(50))
    assert is_compiled(explanation)
    for ours, numpys, expression in zip(
        found, program(*arguments(50)), 9 * EXPRESSIONS, strict=True
    ):
        assert_equal_values(ours, numpys, expression)
