"""Each function that compiled loops know gives NumPy's types, layouts and values."""

import numpy as np
import pytest
from loop_support import is_compiled, is_native, like_python
from recording_support import defined

SOURCE = """
import math
import numpy as np

def program(v, w, m, f, k, z, s, b):
    for i in range(3):
        x = v[i]
        result = {}
    return result, v, w, m, f, k, z, s, b
"""
NATIVE = """
v.shape, m.size, m.ndim, m.dtype, m.T, z.real, z.imag, v.real, z[i].imag, x.real, len(m)
m.sum(), m.sum(0), f.sum(axis=-1), np.sum(m * m, axis=1, keepdims=True), m.sum(axis=(0, 1))
k.sum(), b.sum(), s.sum(), z.sum(), k.prod(), m.mean(), k.mean(), m.mean(axis=0), s.mean()
m.max(), np.min(m, axis=0), np.amax(k), b.any(), np.all(m > 0, axis=1), v[:0].sum()
v.argmax(), np.argmin(k), np.cumsum(v), k.cumsum(), np.linalg.norm(v - w), np.linalg.norm(m, axis=1)
sum(v), sum(b), min(v), max(k), any(b), all(b), sum((k[0], 2)), max(i, x, 0.5), min((i, 1))
v @ w, np.dot(v[::-1], w), m @ v, v[:4] @ m, m.T @ m, f.dot(m.T), k @ k, z @ z, s @ s, k @ v
np.eye(i), np.dot(i, x), np.dot(v, 2), np.min([1.0, x]), np.sum((i, 2)), np.linalg.norm([x, i])
np.outer(v, k), np.add.outer(v, w), np.cross(v[:3], w[:3]), np.matmul(m, m.T)
np.zeros(i), np.ones((2, i), int), np.full([2, 2], x), np.zeros(3, dtype=s.dtype), np.arange(i, 5)
np.zeros_like(f), np.ones_like(k), np.full_like(m, 2), np.zeros_like(v, np.float32)
np.array([x, i]), np.array([[i, 1], [2, 3]]), np.array((v, w)), np.array(f), np.asarray(k, float)
f.copy(), np.copy(f), f.astype(np.float32), k.astype(k.dtype), f.flatten(), m.ravel(), f + 1, f + m
m.reshape(-1, 2), np.reshape(m, (2, 2, 6)), m.reshape(24), np.flip(m), np.flip(m, 0), m.transpose()
np.roll(v, i), np.roll(m, -7, axis=1), np.concatenate((v, k)), np.hstack([m, m]), np.round(m * 9)
np.where(b, v, 0), np.where(v > w, k, s), np.clip(v, 0.2, 0.6), np.clip(x, 0, 0.5), k.clip(1, 3)
v[b], m[m > 0.5], m[k % 4], m[k % 4, k], m[i, k], m[k % 4, 1:], m[:, None, i], m[..., i], m[i][::-2]
v[(m * 6).astype(int)], z[::-1][(m * 6).astype(int) - 6], b[k.reshape(2, 3)], m[k.reshape(2, 3) % 4]
v[(m * 6).astype(int)[:, ::2]], m[k % 4, k[:, None]], f[f > 1.5], m[:, ::2][m[:, 1::2] > 0.5]
v ** 2, v ** 0.5, v ** -1, v ** 3, k ** 2, k ** i, 2.0 ** v, z ** 2, abs(z), z.conj(), z / x, -k, ~b
np.exp(v), np.sin(x), np.arctan2(v, x), np.maximum(k, 2), np.floor(k), np.radians(x), np.sign(x)
np.add(v, w, w), np.multiply(m, 2, out=m), np.logical_not(b, b), s.fill(i), np.logical_and(v, k)
np.float32(x), np.int8(i), np.uint8(k[0] + 300), np.float64(i), np.bool_(i), np.complex64(x)
int(x * 9), float(k[i]), bool(x), round(x * 9), complex(i, x), divmod(i - 7, 3), pow(x, 2), abs(-i)
math.sqrt(x), math.floor(-x), math.atan2(i, x), math.isnan(x), math.erf(x), math.degrees(x)
(0j + x).real, 1j * x, x * 1j, z[i].conjugate(), 7 // (i - 5), -7.5 % (i + 1), i < x < 2, 2 ** -1
sum(it * it for it in v), any(it > 0.9 for it in v), all(it < 9 for it in k if it), x is None
"""
LEFT_TO_PYTHON = """
np.linalg.solve(m @ m.T, m[:, i]), np.sort(v), m.std(), m[:, k], f.ravel(), np.fft.fft(v), v.prod()
[it * 2 for it in v], f"{x:.3f} {i!r}", i in (1, 2), str(i), round(x, 2), np.eye(2, 3), v.tolist()
np.signbit(((z.real + 0j) ** -1).imag)
np.sqrt(b), b ** 2, k.astype(np.uint64) < k, 2 ** (70 + i), np.where(x > 0, 1, 2), m[..., i, 0][()]
"""


def checked(expression):
    rng = np.random.default_rng(3)
    v, w, m = rng.random(6), rng.random(6), rng.random((4, 6))
    arrays = v, w, m, np.asfortranarray(m + 1), np.array([3, 0, 5, 1, 1, 2]), v + 1j * w
    program = defined(SOURCE.format(expression), f"calls {hash(expression)}")["program"]
    return like_python(program, *arrays, v.astype(np.float32), v > 0.3, rtol=2e-6)


@pytest.mark.parametrize("expression", NATIVE.strip().splitlines())
def test_native(expression):
    assert is_native(explanation := checked(expression)), explanation


@pytest.mark.parametrize("expression", LEFT_TO_PYTHON.strip().splitlines())
def test_the_loop_is_compiled_around_any_other_function_of_numpy(expression):
    assert is_compiled(explanation := checked(expression)), explanation


DRAWS = """
import numpy as np

def program(seed):
    np.random.seed(seed)
    rng, old, drawn = np.random.Generator(np.random.{}(seed)), np.random.RandomState(seed), []
    for i in range(1, 40):
        numbers = {}
        drawn.append(numbers)
    return drawn, np.random.rand(), rng.integers(9), old.randint(9)
"""


@pytest.mark.parametrize("bits", ["PCG64", "MT19937"])
@pytest.mark.parametrize(
    "draws",
    [
        "np.random.rand(), np.random.random(), np.random.uniform(-1, i), np.random.rand(3)",
        "np.random.randint(i), np.random.randint(-3, 2**32 - 3), old.randint(0, i << 40, size=2)",
        "np.random.choice([-1, 1]), old.choice(np.arange(i)), rng.choice((0.5, 2)), rng.random(2)",
        "rng.integers(i), rng.integers(5, 5 + 2**32), rng.integers(3 << 58, size=3), rng.uniform()",
        "np.random.exponential(i), old.exponential(scale=0.5, size=2), np.random.normal(0, i)",
    ],
)
def test_draws_have_numpys_bits_and_leave_its_state(bits, draws):
    program = defined(DRAWS.format(bits, draws), f"draws {hash((bits, draws))}")["program"]
    assert is_compiled(like_python(program, 5))
