"""Single operations for `sweep.py`, as Python source. Each array has about the sweep's size.

a, b: matrices   p: a positive one   m: a mask for them   t: three axes   k: (3, 3)
x, y: vectors   w: a positive one   o: an ascending one   z: (40,)   q: (n / 3, 3)
u, v: as long as a column and a row of a   r, c: random rows and columns of a
i: random positions in x   j: as many below 100
g: square and regular   s: positive definite   f: a vector for those   h: a stack of (3, 3)
"""

from typing import NamedTuple

import numpy as np

INEXACT = ("float64", "float32", "complex128")
FLOATS = ("float64", "float32")
REAL = (*FLOATS, "int64", "int32", "uint8")
ALL = (*REAL, "complex128", "bool")


class Group(NamedTuple):
    dtypes: tuple[str, ...]
    #: The work of some operations grows so fast that larger arrays would take too long.
    largest: int
    lines: str


def _ufuncs() -> str:
    found = {it.__name__: it for it in vars(np).values() if isinstance(it, np.ufunc)}
    plain = [it for it in found.values() if it.signature is None and it.__name__ != "isnat"]
    return "\n".join(f"np.{it.__name__}({'a' if it.nin == 1 else 'a, p'})" for it in plain)


ELEMENTWISE = """
a + v
a * u[:, None]
a * 2.5
a ** 2
a.T + 1
a.astype(np.float32)
np.astype(a, np.int64)
np.where(m, a, b)
np.clip(a, 1, 2)
np.round(a, 1)
np.around(a)
np.real(a) + np.imag(a)
np.select([m, a.real > 1], [a, b], 7)
np.angle(a)
np.sinc(a)
np.nan_to_num(a)
np.isposinf(a)
np.isneginf(a)
np.isclose(a, b)
np.allclose(a, a)
np.array_equal(a, b)
np.add.outer(u, v)
np.polyval(z[:6], x)
scipy.special.erf(a)
scipy.special.erfc(a)
scipy.special.expit(a)
scipy.special.gammaln(p)
"""

COPIES = """
np.zeros_like(a)
np.ones_like(a)
np.full_like(a, 3)
np.ones(a.shape, a.dtype)
np.full(a.shape, 2, a.dtype)
np.eye(len(g), dtype=g.dtype)
np.identity(len(g), g.dtype)
np.tri(len(g), dtype=g.dtype)
np.arange(x.size)
np.linspace(0, 1, x.size)
np.logspace(0, 1, x.size)
np.indices(a.shape)
np.fromfunction(lambda row, column: row + column, a.shape)
np.meshgrid(u, v)
np.array([x, y])
np.copy(a)
np.ascontiguousarray(a.T)
np.asfortranarray(a)
a.flatten("F")
np.transpose(t, (2, 0, 1)).copy()
np.flip(a).copy()
np.rot90(a).copy()
np.diag(f)
np.diagflat(f)
np.tril(a)
np.triu(a)
np.concatenate([a, b])
np.concat([a, b], 1)
np.stack([x, y], -1)
np.vstack([a, b])
np.hstack([a, b])
np.dstack([a, b])
np.column_stack([x, y])
np.block([[a, b], [b, a]])
np.r_[x, y]
np.c_[x, y]
np.append(x, y)
np.insert(a, 1, 0, 1)
np.delete(a, 1, 0)
np.roll(a, 1, 0)
np.roll(a, 1, 1)
np.roll(x, 5)
np.repeat(x, 2)
np.repeat(a, 2, 0)
np.tile(a, 2)
np.resize(x, 2 * x.size)
np.pad(a, 1)
np.pad(a, 2, "wrap")
np.diff(a)
np.diff(a, axis=0)
np.vander(x[: x.size // 4], 4)
np.fft.fftshift(a)
np.fft.ifftshift(x)
np.fft.fftfreq(x.size)
np.fft.rfftfreq(x.size)
"""

INDEXING = """
x[i]
z[j % 40]
a[r]
a[:, c]
a[np.ix_(r, c)]
q[i[: len(q)] // 4]
np.take(x, i)
np.take(a, c, 1)
np.take_along_axis(a, np.broadcast_to(c, a.shape), 1)
np.unravel_index(i, (x.size // 100 + 1, 100))
x[m.ravel()[: x.size]].sum()
assigned(x, i, y)
assigned(a, m, 0)
assigned(a, (slice(None), c), b)
changed(np.add.at, x, i, y)
changed(np.putmask, a, m, b)
changed(np.copyto, a, b, "same_kind", m)
changed(np.put_along_axis, a, np.broadcast_to(c, a.shape), 1, 1)
"""

_REDUCERS = "sum prod min max mean var any all argmax argmin count_nonzero cumsum"
REDUCTIONS = (
    "\n".join(f"np.{name}(a{axis})" for name in _REDUCERS.split() for axis in ("", ", 0", ", 1"))
    + """
np.sum(t, (0, 2))
np.sum(a, where=m)
np.std(a, 1)
np.ptp(a, 0)
np.cumprod(a, 1)
np.maximum.accumulate(x)
np.average(x, weights=w)
np.nansum(a, 1)
np.nanprod(a, 0)
np.nancumsum(a, 1)
np.nancumprod(a, 0)
np.nanmean(a)
np.nanvar(a, 1)
np.nanstd(a, 0)
np.nanmin(a)
np.nanmax(a, 0)
np.nanargmin(a, 1)
np.nanargmax(a)
np.linalg.norm(x)
np.linalg.norm(a, axis=1)
np.linalg.vector_norm(x, ord=1)
np.linalg.matrix_norm(a)
np.trapezoid(a)
np.gradient(a)
"""
)

SORTING = """
np.sort(x)
np.sort(x, stable=True)
np.sort(a)
np.sort(a, 0)
np.argsort(x, stable=True)
np.argsort(a, stable=True)
np.median(x)
np.median(a, 1)
np.quantile(x, 0.3)
np.percentile(a, [25, 75], 0)
"""

STATISTICS = """
np.searchsorted(o[:: o.size // 1000], x)
np.searchsorted(o, x[: x.size // 10])
np.digitize(x, [-1, 0, 1])
np.interp(x, np.linspace(-3, 3, 40), z)
np.bincount(j, minlength=100)
np.bincount(j, x, 100)
np.bincount(i, minlength=i.size)
np.bincount(i, x, i.size)
np.bincount(i // 16, x, i.size // 16 + 1)
np.histogram(x, 50)
np.histogram(x, [-2, 0, 0.5, 1])
np.histogram_bin_edges(x)
np.convolve(x, z[:5], "same")
np.convolve(x, z)
np.correlate(x, z)
np.lib.stride_tricks.sliding_window_view(x, 20).max(1)
scipy.special.logsumexp(a, 1)
scipy.special.softmax(a, 1)
scipy.special.log_softmax(a, 0)
scipy.integrate.trapezoid(a, axis=0)
"""

VECTOR_PRODUCTS = """
x @ y
a @ v
u @ a
np.vdot(x, y)
np.inner(x, y)
np.vecdot(a, b)
np.outer(u, v)
np.kron(a[::3, ::3], k)
np.cross(q, q[::-1])
q @ k
q.T @ q
h @ h
np.einsum("ij,ij->i", a, b)
np.einsum("nij,nj->ni", h, h[:, 0])
np.einsum("ijk->kj", t)
"""

MATRICES = """
g @ s
np.dot(g.T, g)
np.matmul(t, t)
np.tensordot(t, t[0], 1)
np.linalg.multi_dot([g, s, f])
np.linalg.matrix_power(g / len(g), 3)
np.cov(g)
np.corrcoef(g)
np.linalg.solve(g, f)
np.linalg.solve(g, s)
np.linalg.solve(h, h)
np.linalg.inv(g)
np.linalg.inv(h)
np.linalg.det(h)
np.linalg.slogdet(g)
np.linalg.cholesky(s)
np.linalg.qr(g)
np.linalg.qr(q)
np.linalg.lstsq(q, q[::-1, 0])
np.linalg.pinv(q)
np.linalg.matrix_rank(q)
np.linalg.eigvalsh(s)
np.linalg.eigvalsh(h)
np.linalg.eigh(h).eigenvalues
np.linalg.svdvals(g)
np.linalg.svdvals(h)
np.linalg.svd(q, compute_uv=False)
scipy.linalg.solve(g, f)
scipy.linalg.solve_triangular(g, s)
scipy.linalg.cholesky(s)
scipy.linalg.cho_solve(scipy.linalg.cho_factor(s), f)
scipy.linalg.lu_solve(scipy.linalg.lu_factor(g), f)
scipy.linalg.solve_banded((1, 1), np.stack([w, w + 9, w]), x)
"""


TRANSFORMS = (
    "\n".join(
        f"{module}.fft.{name}{call}"
        for module in ("np", "scipy")
        for name in ("fft", "ifft", "rfft", "irfft")
        for call in ("(x)", "(a)", "2(a)", "n(t)")
    )
    + """
np.fft.fft(a, axis=0)
np.fft.rfft(a, axis=0)
np.fft.hfft(a)
np.fft.ihfft(a)
scipy.fft.hfft(a)
scipy.fft.ihfft2(a)
scipy.fft.dct(a)
scipy.fft.idct(x)
scipy.fft.dctn(a)
scipy.fft.idctn(a)
scipy.fft.dst(a)
scipy.fft.idstn(a)
"""
)

FILTERS = """
scipy.ndimage.convolve(g, k)
scipy.ndimage.correlate(g, k, mode="wrap")
scipy.ndimage.convolve1d(g, z[:7], 0)
scipy.ndimage.correlate1d(g, z[:7])
scipy.ndimage.laplace(g)
scipy.ndimage.sobel(g)
scipy.ndimage.prewitt(g, 0)
scipy.ndimage.gaussian_filter(g, 2)
scipy.ndimage.gaussian_filter1d(x, 2)
scipy.ndimage.gaussian_laplace(g, 1)
scipy.ndimage.gaussian_gradient_magnitude(g, 1)
scipy.ndimage.uniform_filter(g, 5)
scipy.ndimage.uniform_filter1d(x, 50)
scipy.ndimage.maximum_filter(g, 5)
scipy.ndimage.minimum_filter(g, 3)
scipy.ndimage.maximum_filter1d(x, 9)
scipy.ndimage.minimum_filter1d(g, 9, 0)
scipy.ndimage.median_filter(g, 3)
scipy.ndimage.rank_filter(g, 2, 3)
scipy.ndimage.percentile_filter(g, 30, 3)
scipy.signal.convolve(x, z)
scipy.signal.correlate(g, k, "same")
scipy.signal.fftconvolve(g, g[:31, :31])
scipy.spatial.distance.cdist(g[:, :3], g[:, 3:6])
"""

GROUPS = {
    "ufuncs": Group(ALL, 10**7, _ufuncs()),
    "elementwise": Group(ALL, 10**7, ELEMENTWISE),
    "copies": Group(ALL, 10**7, COPIES),
    "indexing": Group(ALL, 10**7, INDEXING),
    "reductions": Group(ALL, 10**7, REDUCTIONS),
    "sorting": Group((*REAL, "int16"), 10**7, SORTING),
    "statistics": Group(FLOATS, 10**7, STATISTICS),
    "vectors": Group((*INEXACT, "int64"), 10**7, VECTOR_PRODUCTS),
    "matrices": Group(INEXACT, 10**6, MATRICES),
    "transforms": Group(INEXACT, 10**7, TRANSFORMS),
    "filters": Group(FLOATS, 10**6, FILTERS),
}
