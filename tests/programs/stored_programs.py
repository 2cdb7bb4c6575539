"""The functions behind `tests/fixtures/format2` and `tests/fixtures/7a3ca23-stages`."""

import numpy as np
import partita
import scipy.linalg
import scipy.sparse
import scipy.special

X = np.sin(np.arange(1.0, 13.0)).reshape(4, 3)
K = np.arange(1, 13).reshape(4, 3)
#: Large enough to be spread over three ranks, and only along its second axis.
WIDE = np.cos(np.arange(10_010.0)).reshape(10, 1001)
TOTALS = np.zeros(3)
SPARSE = [scipy.sparse.csr_array(np.tril(K.T)).asformat(it) for it in ("csr", "csc", "coo", "dia")]

_OF_FLOATS = """negative absolute sign sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan
    arcsin arccos arctan sinh cosh tanh arcsinh arctanh floor ceil trunc rint isnan isinf isfinite
    signbit"""
_OF_TWO_FLOATS = """add subtract multiply divide floor_divide remainder fmod power minimum maximum
    fmin fmax arctan2 hypot copysign nextafter logaddexp logaddexp2
    equal not_equal less less_equal"""
_OF_TWO_INTEGERS = "gcd lcm bitwise_and bitwise_or bitwise_xor left_shift right_shift power"
_DTYPES = "bool int8 int16 int32 uint8 uint16 uint32 uint64 float32 complex64"


def _elementwise(x, k):
    p, z = abs(x), np.fft.fft(x) * (1 + 2j)
    z.imag[0] = 2.0
    return [
        *(getattr(np, name)(p) for name in _OF_FLOATS.split()),
        *(getattr(np, name)(p, x[::-1]) for name in _OF_TWO_FLOATS.split()),
        *(getattr(np, name)(k, k % 5) for name in _OF_TWO_INTEGERS.split()),
        *(k.astype(name) for name in _DTYPES.split()),
        *(scipy.special.erf(x), scipy.special.erfc(x), scipy.special.gammaln(p), np.arccosh(p + 1)),
        *(~k, np.bitwise_count(k), *np.frexp(x), np.ldexp(x, k), np.where(x > 0, x, np.nan)),
        *(z.conj(), z.real + 1, z.imag + 1, np.fft.ifft(z), np.sign(z), np.fft.irfft(z)),
    ]


def _moves(x, k):
    updated, scattered = x.copy(), x.copy()
    updated[1:3, ::2] = -0.0
    scattered[k[0]] = x[:3]
    np.add.at(scattered, k[1] % 2, 1.5)
    return [
        *(updated, scattered, x[k[:, 0] % 4], np.concatenate([x, x.T.reshape(4, 3)])),
        *(np.sort(x, axis=0), np.argsort(x), x.argmin(), x.argmax(axis=1), x.cumsum(axis=0)),
        *(x.sum(), x.prod(), x.min(), x.max(), np.nanmin(x), np.nanmax(x), (x > 0).all(axis=1)),
        *(
            (x > 0).any(axis=1),
            np.bitwise_xor.reduce(k),
            np.arange(3) + x,
            np.add(x, [0.1, np.inf, 5e-324]),
        ),
    ]


def _algebra(x):
    a = x.T @ x + np.eye(3)
    (q, r), (u, s, vh), (w, v) = np.linalg.qr(x), np.linalg.svd(a), np.linalg.eigh(a)
    lower = np.linalg.cholesky(a)
    return [
        *(np.linalg.solve(a, x.T), np.linalg.det(a), lower, q @ r, u * s @ vh, v * w @ v.T),
        scipy.linalg.solve_triangular(lower, x.T, lower=True),
        scipy.linalg.solve_triangular(a, x.T, unit_diagonal=True),
    ]


def operations(x, k, source, target):
    TOTALS[:] += x[0]
    halved = partita.while_loop(lambda y: y.max() > 0.1, lambda y: y / 2, x + partita.load(source))
    partita.save(target, partita.cond(x.sum() > 0, np.sin, np.cos, halved))
    return [*_elementwise(x, k), *_moves(x, k), *_algebra(x), TOTALS + 0]


def solves(x):
    a = x.T @ x + np.eye(3)
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), x.T), scipy.linalg.solve_banded(
        (1, 2), x, x.T
    )


def sparse_products(x):
    return [matrix @ x for matrix in SPARSE]


def messages(x):
    other = 1 - partita.world().rank
    partita.send(x * 2, other, tag=7)
    return x + partita.recv(x.shape, x.dtype, other, tag=7)


def real_transforms(x):
    half = np.fft.rfft(x)
    return half, np.fft.irfft(half, 4, axis=0)


def stages(u, source, target):
    def sweep(v):
        return (v + np.roll(v, 1, axis=1) + partita.load(source)) / 3

    v = partita.repeat(2, lambda v: partita.repeat(2, sweep, v) * 0.5, u + 1)
    partita.save(target, v)
    return {"rows": v.sum(axis=1), "all": v}
