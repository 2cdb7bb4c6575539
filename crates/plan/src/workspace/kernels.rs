//! Bounds on what kernels allocate for themselves, beside their operands.
//!
//! They count all that grows with the operands. The panels of a product do not, and are left out.
//! The runtime's tests hold each bound against what the kernel really takes.

use partita_base::{Kernel, Layout};

/// The most bytes that a kernel allocates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelMemory {
    /// While it runs.
    pub workspace: usize,
    /// From when it is prepared, for as long as its program is kept.
    pub tables: usize,
}

impl KernelMemory {
    /// It is nothing if the operands do not suit the kernel, since that then never runs.
    pub fn of(kernel: &Kernel, operands: &[Layout]) -> KernelMemory {
        // Sizes are worked out as floats, which cannot overflow.
        let (workspace, tables) = bounds(kernel, operands).unwrap_or_default();
        KernelMemory { workspace: workspace.ceil() as usize, tables: tables.ceil() as usize }
    }
}

/// There faer and rustfft use other algorithms, which allocate more.
const IS_ARM: bool = cfg!(target_arch = "aarch64");

fn lacks_avx() -> bool {
    #[cfg(target_arch = "x86_64")]
    return !(is_x86_feature_detected!("avx") && is_x86_feature_detected!("fma"));
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// The last two axes of an operand.
#[derive(Clone, Copy)]
struct Matrix {
    rows: f64,
    columns: f64,
    gapless_rows: bool,
    gapless_columns: bool,
}

impl Matrix {
    fn of(operand: &Layout) -> Option<Matrix> {
        let (&[rows, columns], &[down, across]) =
            (operand.shape.last_chunk()?, operand.strides.last_chunk()?);
        Some(Matrix {
            rows: rows as f64,
            columns: columns as f64,
            gapless_rows: columns <= 1 || across == 1,
            gapless_columns: rows <= 1 || down == 1,
        })
    }

    fn transposed(self) -> Matrix {
        let Matrix { rows, columns, gapless_rows, gapless_columns } = self;
        let (gapless_rows, gapless_columns) = (gapless_columns, gapless_rows);
        Matrix { rows: columns, columns: rows, gapless_rows, gapless_columns }
    }
}

/// The bytes of `rows` of `len` elements. Kernels pad each row by up to two cache lines.
fn padded(rows: f64, len: f64, size: f64) -> f64 {
    let lines = (len * size / 64.0).ceil();
    rows * 64.0 * if lines > 4.0 { lines + 1.0 } else { lines }
}

/// The workspace and the tables.
fn bounds(kernel: &Kernel, operands: &[Layout]) -> Option<(f64, f64)> {
    let matrix = |position: usize| Matrix::of(operands.get(position)?);
    let bytes = |x: &Layout| x.shape.iter().fold(x.dtype.size() as f64, |n, &len| n * len as f64);
    if let Kernel::Host { .. } = kernel {
        // The function gets arrays of its own.
        return Some((operands.iter().map(bytes).sum(), 0.0));
    }
    let first = operands.first()?;
    let (size, is_complex) = (first.dtype.size() as f64, first.dtype.is_complex());
    // QR and the spectra are computed in double precision.
    let wide = if is_complex { 16.0 } else { 8.0 };
    let len = || first.shape.last().map(|&len| len as f64);
    let workspace = match kernel {
        Kernel::Map(_) | Kernel::Host { .. } | Kernel::Iota | Kernel::Check(_) => 0.0,
        Kernel::ArgReduce { .. } | Kernel::Scan(_) | Kernel::Gather | Kernel::Scatter { .. } => 0.0,
        Kernel::Sort { .. } if is_complex => 32.0 * len()?,
        Kernel::Sort { indices: true } => 8.0 * len()?,
        // Keys of at least four bytes, or a count for each value, unless the result can hold the keys.
        Kernel::Sort { .. } if size < 4.0 && len()? < 2_f64.powi(31) => {
            4.0 * len()?.min(256_f64.powf(size))
        }
        Kernel::Sort { .. } if size >= 4.0 && operands.get(1)?.strides.last() == Some(&1) => 0.0,
        Kernel::Sort { .. } => size.max(4.0) * len()?,
        // Two lists of keys and places, and some numbers for each run.
        Kernel::Merge { .. } => {
            4.0 * wide * (64.0 * matrix(0)?.rows).max(8192.0) + 128.0 * matrix(0)?.rows
        }
        Kernel::Ordinal | Kernel::Pair | Kernel::GatherPiece(_) | Kernel::ScatterPiece { .. } => {
            0.0
        }
        Kernel::Winners | Kernel::Seats { .. } | Kernel::Pcg64 { .. } | Kernel::Sparse(_) => 0.0,
        Kernel::BandedSolve { .. } => matrix(0)?.rows * matrix(0)?.columns * size + 8.0,
        Kernel::Fft { .. } => return Some(fft(*first.shape.last()?, size)),
        Kernel::RealFft { inverse } => {
            let signal = operands.get(usize::from(*inverse))?;
            return Some(real_fft(*signal.shape.last()?, 2.0 * signal.dtype.size() as f64));
        }
        // The list of pivots grows by doubling.
        Kernel::SwapRows { .. } => 24.0 * len()?,
        Kernel::MatMul { lower_only, .. } if is_complex => {
            complex_product([matrix(0)?, matrix(1)?, matrix(2)?], *lower_only, size)
        }
        Kernel::MatMul { .. } if !first.dtype.is_float() => 0.0,
        Kernel::MatMul { .. } => real_product(operands, size)?,
        Kernel::Lu { .. } => {
            let a = matrix(0)?;
            padded(a.columns.min(32.0), a.rows, size) + 8.0 * a.columns + updates(a, a, first)
        }
        Kernel::Cholesky => {
            let a = matrix(0)?;
            padded((a.rows / 2.0).min(256.0), a.rows, size) + updates(a, a, first)
        }
        Kernel::TriangularSolve { .. } => updates(matrix(0)?, matrix(1)?, first),
        Kernel::Qr => qr(matrix(0)?, matrix(1)?.columns, wide),
        Kernel::Eigh => eigh(matrix(0)?.rows, operands.len() > 2, wide),
        Kernel::Svd => {
            let counts = matrix(2).zip(matrix(3)).map(|(u, vh)| [u.columns, vh.rows]);
            svd(matrix(0)?, counts, wide)
        }
    };
    Some((workspace, 0.0))
}

/// A product works along the rows of its result, or of its transpose, and on a copy if those have
/// gaps. Where a side of the result is short, the layout of the large factor decides which.
fn real_product(operands: &[Layout], size: f64) -> Option<f64> {
    let [a, b, c] = operands else { return None };
    let is_reversed = |x: &Layout| x.strides.iter().rev().take(2).any(|&stride| stride < 0);
    let is_plain = !operands.iter().any(is_reversed);
    let (a, b, c) = (Matrix::of(a)?, Matrix::of(b)?, Matrix::of(c)?);
    let is_skinny = |short: f64, long: f64| short <= 12.0 && long.min(a.columns) >= 4.0 * short;
    let turns = match () {
        _ if c.rows <= 1.0 || c.columns <= 1.0 => return Some(0.0),
        _ if is_skinny(c.columns, c.rows) => !a.gapless_rows,
        _ if is_skinny(c.rows, c.columns) => !b.gapless_rows,
        _ => !c.gapless_rows,
    };
    let copy = |c: Matrix| if c.gapless_rows { 0.0 } else { padded(c.rows, c.columns, size) };
    Some(match is_plain {
        true => copy(if turns { c.transposed() } else { c }),
        // Flipping the operands may make or break any gapless axis.
        false => any_copy(c, size),
    })
}

/// A copy in either orientation.
fn any_copy(x: Matrix, size: f64) -> f64 {
    padded(x.rows, x.columns, size).max(padded(x.columns, x.rows, size))
}

/// A complex product copies a result whose rows have gaps, and a band of such a left factor.
fn complex_product([a, b, c]: [Matrix; 3], lower_only: bool, size: f64) -> f64 {
    let lies_by_rows = c.rows > 1.0 && b.gapless_rows && c.gapless_rows;
    let is_flat = c.columns > c.rows && c.rows < 8.0 && !lies_by_rows;
    let turns = is_flat || !c.gapless_rows && c.gapless_columns && c.columns >= 8.0;
    let (a, c) = if turns && !lower_only { (b.transposed(), c.transposed()) } else { (a, c) };
    if c.columns == 1.0 && !a.gapless_rows && a.gapless_columns {
        return padded(2.0, a.rows, size);
    }
    let band = if a.gapless_rows { 0.0 } else { padded(a.rows, a.columns.min(128.0), size) };
    band + if c.gapless_rows { 0.0 } else { padded(c.rows, c.columns, size) }
}

/// What the products inside a solve or a factorisation of `a` take to update parts of `b`. The
/// parts differ in size, and each larger copy is made before the last is freed.
fn updates(a: Matrix, b: Matrix, first: &Layout) -> f64 {
    let (size, is_complex) = (first.dtype.size() as f64, first.dtype.is_complex());
    let longest = b.rows.max(b.columns);
    let band = if a.gapless_rows && b.gapless_rows { 0.0 } else { a.columns.min(128.0) };
    let copies = match () {
        _ if is_complex => band + if b.gapless_rows { 8.0 } else { b.rows.min(b.columns) },
        _ if b.gapless_rows || b.gapless_columns => b.rows.min(b.columns).min(12.0),
        _ => b.rows.min(b.columns),
    };
    let is_direct = !is_complex && (b.columns <= 1.0 || a.gapless_rows && b.gapless_rows);
    if is_direct { 0.0 } else { 2.0 * padded(longest, copies, size) }
}

/// Copies of `a` and of `q`, which has `k` columns, and two of a panel of reflectors. The room for
/// those grows with the panel, so two may exist at once.
fn qr(a: Matrix, k: f64, size: f64) -> f64 {
    let (m, n) = (a.rows, a.columns);
    let panel = m.min(n).min(64.0);
    let reflectors = padded(2.0 * panel, m + panel + n.max(k), size);
    let products = if size > 8.0 { padded(m.max(n), panel, size) } else { 0.0 };
    padded(n + k, m, size) + 2.0 * reflectors + 2.0 * products + 2.0 * size * m.min(n)
}

/// The most reflectors that faer applies as one block to a matrix with this many elements.
fn block_size(elements: f64, shorter: f64) -> f64 {
    let side = elements.sqrt();
    shorter.min(if side > 8192.0 {
        256.0
    } else if side > 2048.0 {
        128.0
    } else {
        64.0
    })
}

/// Each of up to `n / 64` threads has a column of its own.
fn eigh(n: f64, vectors: bool, size: f64) -> f64 {
    let (square, real_square) = (padded(n, n, size), padded(n, n, 8.0));
    let values = 2.0 * square + padded(block_size(n * n, n) + 16.0 + n / 64.0, n, size);
    // The vectors twice, and two matrices to divide and conquer in. Complex vectors are first found
    // as real ones.
    let real_squares = if size > 8.0 { 2.0 } else { 0.0 };
    values
        + if vectors {
            4.0 * square + real_squares * real_square + padded(32.0, n, size)
        } else {
            0.0
        }
}

/// `counts` are those of the left and the right vectors, if any are wanted.
fn svd(a: Matrix, counts: Option<[f64; 2]>, size: f64) -> f64 {
    let (long, short) = (a.rows.max(a.columns), a.rows.min(a.columns));
    let (square, real_square) =
        (padded(short + 1.0, short + 1.0, size), padded(short + 1.0, short + 1.0, 8.0));
    let block = block_size(long * short, short);
    let copies = padded(a.columns, a.rows, size) + padded(short, long, size);
    // A tall matrix is first reduced to a triangle, which is then copied.
    let triangle = if long > 11.0 / 6.0 * short { 2.0 * square } else { 0.0 };
    let small = padded(3.0 * block + 32.0, short, size) + padded(2.0, long, size);
    let inner = match counts {
        None => real_square,
        Some([left, right]) => {
            let vectors = padded(left, a.rows, size) + padded(right, a.columns, size);
            let real_squares = if size > 8.0 { 6.0 } else { 4.0 };
            let reflecting =
                padded(left.max(right), block, size) + padded(16_f64.min(short / 4.0), long, size);
            vectors + 2.0 * square + real_squares * real_square + reflecting
        }
    };
    let widest = counts.map_or(0.0, |[left, right]| left.max(right));
    let packed = if IS_ARM { padded(block + widest, long.min(1024.0), size) } else { 0.0 };
    copies + triangle + small + inner + packed
}

/// An even number of real values go through a complex transform of half as many. Both operands' rows
/// may be copied. `size` is that of a complex number.
fn real_fft(len: usize, size: f64) -> (f64, f64) {
    let (workspace, tables) = fft(if len.is_multiple_of(2) { len / 2 } else { len }, size);
    (workspace + len as f64 * size, tables + len as f64 / 4.0 * size)
}

/// The workspace and the tables for rows of `len` elements. The part of a length that has no small
/// factor goes through a transform of at least twice its size.
fn fft(len: usize, size: f64) -> (f64, f64) {
    let mut rough = len.max(1);
    for factor in [2, 3, 5, 7, 11] {
        while rough.is_multiple_of(factor) {
            rough /= factor;
        }
    }
    let inner = if rough > 1 { (2.0 * rough as f64).log2().ceil().exp2() } else { 0.0 };
    // NEON's and SSE's tables for the power of two in the length, times any 3, start far too large.
    let even = 2_f64.powi(len.max(1).trailing_zeros() as i32)
        * if len.is_multiple_of(3) { 3.0 } else { 1.0 };
    let planning = if lacks_avx() { 32.0 * even } else { 0.0 };
    let (len, rough) = (len as f64, rough as f64);
    // Short rows are transformed several at a time.
    let staged = if len < 4096.0 { len + 4096.0 } else { len };
    (planning.max((staged + len + 2.0 * inner) * size), (1.25 * len + rough + 2.0 * inner) * size)
}
