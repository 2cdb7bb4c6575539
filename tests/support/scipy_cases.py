"""Calls of SciPy, one on each line. `test_scipy.py` says what the letters stand for."""

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")


def _lines(text):
    return text.strip().splitlines()


#: These run in plans, whatever NaN or infinities they meet.
ANY_VALUES = _lines("""
[scipy.ndimage.correlate(a, k, mode=it, cval=2.5, origin=(0, -1)) for it in MODES]
scipy.ndimage.convolve(t, k, axes=(0, 2)), scipy.ndimage.convolve(a, [[0, 1.0], [1e-17, 2]], float)
[scipy.ndimage.correlate1d(a, w, 0, mode=it, origin=1) for it in (*MODES, "grid-wrap")]
scipy.ndimage.convolve1d(a, w[:4], mode="grid-constant", cval=-1), scipy.ndimage.convolve1d(a, w)
scipy.ndimage.correlate1d(a, w * 1e-17), scipy.ndimage.laplace(t, mode=MODES[2:])
scipy.ndimage.sobel(a, 0), scipy.ndimage.prewitt(t, mode="constant", cval=3)
scipy.ndimage.gaussian_filter(a, 0.6), scipy.ndimage.gaussian_filter(a, (1, 0), 3, "f4", radius=2)
scipy.ndimage.gaussian_filter1d(a, 1.0, 0, 2, truncate=2), scipy.ndimage.gaussian_laplace(a, 0.5)
scipy.ndimage.gaussian_gradient_magnitude(a, 0.5, mode="wrap")
scipy.ndimage.uniform_filter(a, (3, 4), origin=1), scipy.ndimage.uniform_filter1d(a, 7, 0, float)
[scipy.signal.convolve(a, k, it, "direct") for it in ("full", "same", "valid")]
scipy.signal.correlate(a, k, "same", "direct"), scipy.signal.convolve(w, a[0], "valid")
[scipy.spatial.distance.cdist(a, a[:3] + 1, it) for it in ("euclidean", "chebyshev", "cosine")]
[scipy.spatial.distance.cdist(a, 2 * a, "minkowski", p=it) for it in (1, 3)]
scipy.spatial.distance.cdist(np.tile(a, 5), np.tile(a, 5)[1:] + 1, "sqeuclidean")
scipy.fft.fftshift(a), scipy.fft.ifftshift(a, 0) * scipy.fft.fftfreq(9), scipy.fft.rfftfreq(9)
""")

#: `test_sparse.py` runs these, with sparse `a` and `m`.
ITERATIVE = _lines("""
scipy.sparse.linalg.cg(a, b)
scipy.sparse.linalg.cg(a, b[:, None], b / 3, M=m, maxiter=4)
scipy.sparse.linalg.bicgstab(a, b, rtol=0, atol=1e-3)
scipy.sparse.linalg.bicgstab(a, b, x0=b, M=m, maxiter=3)
scipy.sparse.linalg.gmres(a, b, restart=5, rtol=1e-4)
scipy.sparse.linalg.gmres(a, b, b / 3, M=m, restart=3, maxiter=2)
""")

#: These run in plans, and under `jit` in SciPy if they meet a NaN.
FINITE_VALUES = _lines("""
[scipy.ndimage.median_filter(a, (2, 3), mode=it, cval=1) for it in MODES]
scipy.ndimage.rank_filter(a, -3, 3), scipy.ndimage.percentile_filter(a[0], 30, 7, origin=-2)
scipy.ndimage.minimum_filter(a, (3, 6), origin=(1, -2)), scipy.ndimage.maximum_filter1d(a, 5, 0)
scipy.ndimage.maximum_filter(a, footprint=[[1, 0, 1], [0, 1, 0]], mode="constant", cval=9)
scipy.ndimage.minimum_filter1d(t, 4, mode="wrap")
scipy.ndimage.minimum_filter(a, footprint=[[True, True]], origin=-1)
[scipy.signal.fftconvolve(a, k, it) for it in ("full", "same", "valid")]
[scipy.signal.fftconvolve(k, a, it) for it in ("full", "same")]
scipy.signal.fftconvolve(a, a, axes=1)
scipy.signal.convolve(z, k, method="fft"), scipy.signal.correlate(z, np.tile(z, 2), "same", "fft")
""")

#: Where NaN spreads is not specified.
TRANSFORMS = _lines("""
scipy.fft.fft(z, 12), scipy.fft.ifft(z, 5, 0, "ortho"), scipy.fft.fft2(z, norm="forward")
scipy.fft.ifft2(z, (4, -1)), scipy.fft.fftn(z, axes=0), scipy.fft.ifftn(z, 7, workers=1)
[(scipy.fft.dct(a, it, axis=0), scipy.fft.idct(a, it, 6, 0, "ortho")) for it in (1, 2, 3, 4)]
[(scipy.fft.dst(a.T, it, 10), scipy.fft.idst(a.T, it, norm="forward")) for it in (1, 2, 3, 4)]
[(scipy.fft.dct(a, it), scipy.fft.dst(i, it)) for it in (1, 2, 3)]
scipy.fft.idctn(a, 1, orthogonalize=True), scipy.fft.dstn(a, 1, (4, 5)), scipy.fft.dctn(t.T)
scipy.fft.idstn(t, axes=(0, 2), norm="ortho")
""")

#: `jit` leaves these to SciPy, and `compile` plans them.
ONLY_COMPILED = _lines("""
scipy.fft.fft(a), scipy.fft.ifftn(t), scipy.fft.fft2(a, (5, 6)), scipy.fft.rfft(a, 12, 0, "ortho")
scipy.fft.rfft2(a), scipy.fft.rfftn(t, axes=(2, 0)), scipy.fft.ihfft(a), scipy.fft.ihfftn(a)
scipy.fft.irfft(z), scipy.fft.irfft2(z, (5, 7)), scipy.fft.irfftn(z), scipy.fft.ihfft2(a)
scipy.fft.hfft(z, 6), scipy.fft.hfft2(z, norm="forward"), scipy.fft.hfftn(z, axes=(1, 0))
scipy.fft.dctn(z), scipy.fft.dct(a, 4), scipy.fft.idst(a, 4, norm="forward")
scipy.linalg.lu_factor(a), scipy.linalg.lu_solve(scipy.linalg.lu_factor(g), a, 1)
[scipy.linalg.solve_banded((it, it), z[: 2 * it + 1, :8], a[:, 0]) for it in (1, 2, 3)]
scipy.linalg.lu_factor(a.T), scipy.linalg.lu_factor(a[:, :2])
scipy.linalg.lu_solve(scipy.linalg.lu_factor(z[:, :8]), a[:, 0], 2)
scipy.linalg.solve_banded((8, 9), np.vstack([a[:, :8], g[:1], g[::-1], g[:1]]), a)
[scipy.linalg.solve(g, a, True, assume_a=it) for it in ("sym", "her", "pos")]
""")

SOLVES = _lines("""
scipy.linalg.solve(g, a), scipy.linalg.solve(g, a[:, 0], transposed=True, assume_a="gen")
scipy.linalg.lu_factor(g[::-1]), scipy.linalg.lu_factor(i[:, :8], check_finite=False)
[scipy.linalg.lu_solve(scipy.linalg.lu_factor(g[::-1]), it) for it in (a, a[:, 0], a[:, :2])]
[scipy.linalg.solve_banded(it, g[: sum(it) + 1], a) for it in ((1, 2), (1, 1), (0, 0), (3, 0))]
[scipy.linalg.solve_banded((it, it), g[: 2 * it + 1], a[:, 0], check_finite=False) for it in (1, 2)]
""")

INTEGERS = _lines("""
scipy.ndimage.convolve(i, [[1, 2], [3, -4]], mode="wrap"), scipy.ndimage.correlate1d(i, i[0, :3])
scipy.ndimage.sobel(i), scipy.ndimage.laplace(i), scipy.ndimage.gaussian_filter(i, 0.5, 0, float)
scipy.ndimage.median_filter(i, 3), scipy.ndimage.maximum_filter(i, 4, mode="constant", cval=3)
scipy.signal.convolve(i, i[:2, :3], method="direct"), scipy.signal.fftconvolve(i, i[:3])
scipy.spatial.distance.cdist(i, a, "cityblock")
""")

#: `compile` refuses these.
NOT_COVERED = _lines("""
scipy.ndimage.gaussian_filter(i, 1)
scipy.ndimage.uniform_filter(i)
scipy.ndimage.convolve(z, k)
scipy.ndimage.gaussian_filter(a, 9)
scipy.ndimage.laplace(a, a)
scipy.ndimage.sobel(abs(i).astype(np.uint8))
scipy.ndimage.median_filter(a, 8)
scipy.ndimage.median_filter(i, 3, mode="constant", cval=0.5)
scipy.signal.convolve(i, i, method="fft")
scipy.spatial.distance.cdist(a, a, "correlation")
scipy.spatial.distance.cdist(a, a, w=abs(a[0]))
scipy.linalg.solve(np.stack([g, g]), a)
""")

MISTAKES = _lines("""
scipy.ndimage.laplace(a, mode="periodic")
scipy.ndimage.correlate(a, w)
scipy.ndimage.correlate1d(a, w, origin=3)
scipy.ndimage.gaussian_filter(a, (1, 1, 1))
scipy.ndimage.median_filter(a)
scipy.ndimage.rank_filter(a, 9, 3)
scipy.signal.convolve(a, w)
scipy.signal.fftconvolve(a, a.T, "valid")
scipy.spatial.distance.cdist(a, a.T)
scipy.fft.rfft(z)
scipy.fft.fftn(z, axes=(0, 0))
scipy.fft.dct(a, 5)
scipy.fft.fft(z, norm="none")
scipy.linalg.solve(g, w)
scipy.linalg.solve(g * 0, a)
scipy.linalg.solve(g * np.nan, a)
scipy.linalg.lu_factor(g * np.nan)
scipy.linalg.lu_solve(scipy.linalg.lu_factor(g), w)
scipy.linalg.solve_banded((1, 1), g[:4], a)
scipy.linalg.solve_banded((1, 1), g[:3], w)
scipy.linalg.solve_banded((1, 2), g[:4] * 0, a)
""")

ALL = ANY_VALUES + FINITE_VALUES + TRANSFORMS + ONLY_COMPILED + SOLVES
