//! What one step of a task does to strided memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Failure, MapProgram, Outline, ReduceOp, Shape};

/// One half of a square matrix, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Triangle {
    /// The diagonal and what lies below it.
    Lower,
    /// The diagonal and what lies above it.
    Upper,
}

/// Where an operand lies in the table that indices refer to, along each indexed axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Piece {
    /// The index of its first element.
    pub starts: Shape,
    /// The lengths of the whole table.
    pub lens: Shape,
}

/// A kernel and the meaning of its operands: those before `->` are only read.
///
/// Operands may have any strides, negative and zero too. `...` stands for batch axes, which are
/// the same on all operands. Indices and pivots are `I64`. A written operand overlaps no other,
/// except that a stored output of a map may be exactly the same view as an input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kernel {
    /// `inputs -> outputs`, all of one shape.
    Map(MapProgram),
    /// `start[] -> out[n]`: `out[i] = start + i`.
    Iota,
    /// `a[..., m, k], b[..., k, n] -> c[..., m, n]`: `c = ±a @ b`, or `c += ±a @ b`.
    /// With `lower_only`, `c` is square and what lies above its diagonal is left unspecified.
    MatMul { negate: bool, accumulate: bool, lower_only: bool },
    /// `x[..., n] -> index[...]`: the first NaN, or else the first extreme.
    ArgReduce { max: bool },
    /// `x[..., n] -> out[..., n]`: running totals.
    Scan(ReduceOp),
    /// `x[..., n] -> out[..., n]`: the values in stable order with NaN last, or their indices.
    Sort { indices: bool },
    /// `source[d1..dk, rest], index1[at]..indexk[at] -> out[at, rest]`. Negative indices wrap.
    Gather,
    /// `values[at, rest], index1[at]..indexk[at] -> target[d1..dk, rest]`, in C order of `at`.
    Scatter { fold: Option<ReduceOp> },
    /// `x[..., n] -> out[..., n]`, complex and unscaled in both directions.
    Fft { inverse: bool },
    /// `-> a[..., m, n], pivots[..., n]`, `m >= n`: LU with partial pivoting, in place. Step `i`
    /// swaps row `i` with row `pivots[i] - first_row`. A zero pivot is passed over, as in LAPACK.
    Lu { first_row: usize },
    /// `pivots[..., k] -> a[..., m, n]`: replays the swaps of [`Kernel::Lu`], in place.
    SwapRows { first_row: usize },
    /// `-> a[..., n, n]`: reads the lower triangle, leaves the factor there and zeros above it.
    Cholesky,
    /// `a[..., n, n] -> b[..., n, k]`: `b = inverse(a) @ b`, reading only one triangle of `a`.
    TriangularSolve { triangle: Triangle, unit_diagonal: bool },
    /// `a[..., m, n] -> q[..., m, k], r[..., k, n]`, `k` being `m` or `min(m, n)`; LAPACK's signs.
    Qr,
    /// `a[..., n, n] -> values[..., n], vectors[..., n, n]`: ascending, from the lower triangle.
    /// The vectors may be left out.
    Eigh,
    /// `a[..., m, n] -> s[..., k], u[..., m, k or m], vh[..., k or n, n]`: descending.
    /// `u` and `vh` may be left out together.
    Svd,
    /// `failed[] ->`: raises if the bool is true.
    Check(Failure),
    /// `inputs -> outputs`: calls the host program's function with this index.
    Host { function: u32, inputs: u32 },
    /// `runs[k, r], first[] -> out[m]`: elements `first..first + m` of the stable merge of sorted rows
    /// of real numbers, which hold `len` in all. `out` may be a matrix, which is filled in C order.
    ///
    /// With `keys[len]` after `first`, row `i` holds the order of `keys[i * r..]`, and `out` that of all.
    /// `C128` rows hold what [`Kernel::Pair`] gives.
    Merge { len: usize },
    /// `x[n] -> out[n]`: floats as unsigned integers of their size, or back. Those order as the floats
    /// do, with NaN last, and differ wherever their bits do. Of a [pair](Kernel::Pair), its position.
    Ordinal,
    /// `x[n], order[n], first[] -> out[n]`: the key of `x[order[i]]` and the position `first + order[i]`,
    /// in the bits of a `C128`. No two pairs are equal, and zero comes after all.
    Pair,
    /// As [`Kernel::Gather`], from a piece of the source. What lies in other pieces is left as it is.
    GatherPiece(Box<Piece>),
    /// As [`Kernel::Scatter`], into a piece of the target. What belongs in other pieces is passed over.
    ScatterPiece { piece: Box<Piece>, fold: Option<ReduceOp> },
    /// `pivots[k] -> rows[k]`: the rows that the swaps of a [`Kernel::Lu`] from row 0 bring to the top.
    Winners,
    /// `finalists[k], rows[n] -> pivots[k]`: the swaps, as [`Kernel::Lu`] gives them, that bring row
    /// `finalists[i] / k * block + rows[finalists[i]]` to place `i`.
    Seats { first_row: usize, block: usize },
    /// `state[6], first[] -> out[at]`: the floats at positions `first + at · steps` of one
    /// [draw](crate::pcg64).
    Pcg64 { steps: Shape },
    /// `bands[..., w, n] -> b[..., n, k]`: `b = inverse(a) @ b` with partial pivoting, where
    /// `a[i, j]` is `bands[w - 1 - below + i - j, j]`. Raises if a pivot is zero.
    BandedSolve { below: usize },
    /// `x[..., n] -> half[..., n / 2 + 1]`: the unscaled transform of real values, or its inverse.
    RealFft { inverse: bool },
    /// `matrix's arrays, x[n] or x[n, k], first[] -> out[m] or out[m, k]`: rows `first..first + m` of a
    /// sparse matrix's product. The inputs are just the boxes that [`Outline::reach`] gives for those.
    /// With windows, there is an `x` for each.
    Sparse(Arc<Outline>),
}

impl Kernel {
    /// The piece of a table that it indexes, unless that is all of it.
    pub fn piece(&self) -> Option<&Piece> {
        match self {
            Kernel::GatherPiece(piece) | Kernel::ScatterPiece { piece, .. } => Some(piece),
            _ => None,
        }
    }

    /// Whether it can share one call among threads of its own, since no plan can cut it.
    pub fn starts_threads(&self) -> bool {
        matches!(self, Kernel::Eigh | Kernel::Svd)
    }

    /// Whether it sets every element of this output, whatever that held.
    pub fn replaces(&self, output: usize) -> bool {
        match self {
            Kernel::Map(program) => program.outputs[output].fold.is_none(),
            Kernel::MatMul { accumulate, lower_only, .. } => !accumulate && !lower_only,
            Kernel::ArgReduce { .. }
            | Kernel::Scan(_)
            | Kernel::Sort { .. }
            | Kernel::Fft { .. }
            | Kernel::RealFft { .. }
            | Kernel::Merge { .. }
            | Kernel::Ordinal
            | Kernel::Pair
            | Kernel::Winners
            | Kernel::Seats { .. }
            | Kernel::Iota
            | Kernel::Pcg64 { .. }
            | Kernel::Sparse(_)
            | Kernel::Gather => true,
            Kernel::Scatter { .. }
            | Kernel::GatherPiece(_)
            | Kernel::ScatterPiece { .. }
            | Kernel::Lu { .. }
            | Kernel::SwapRows { .. }
            | Kernel::Cholesky
            | Kernel::TriangularSolve { .. }
            | Kernel::BandedSolve { .. }
            | Kernel::Qr
            | Kernel::Eigh
            | Kernel::Svd
            | Kernel::Check(_)
            | Kernel::Host { .. } => false,
        }
    }

    /// How many of its `operands` the kernel only reads. It writes the rest.
    pub fn inputs(&self, operands: usize) -> usize {
        match self {
            Kernel::Map(program) => program.inputs.len(),
            Kernel::Lu { .. } | Kernel::Cholesky => 0,
            Kernel::Iota
            | Kernel::ArgReduce { .. }
            | Kernel::Scan(_)
            | Kernel::Sort { .. }
            | Kernel::Fft { .. }
            | Kernel::RealFft { .. }
            | Kernel::SwapRows { .. }
            | Kernel::TriangularSolve { .. }
            | Kernel::BandedSolve { .. }
            | Kernel::Qr
            | Kernel::Eigh
            | Kernel::Svd
            | Kernel::Ordinal
            | Kernel::Winners
            | Kernel::Check(_) => 1,
            Kernel::MatMul { .. } | Kernel::Seats { .. } => 2,
            Kernel::Pcg64 { .. } => 2,
            Kernel::Pair => 3,
            Kernel::Gather
            | Kernel::Scatter { .. }
            | Kernel::GatherPiece(_)
            | Kernel::Sparse(_)
            | Kernel::ScatterPiece { .. }
            | Kernel::Merge { .. } => operands.saturating_sub(1),
            Kernel::Host { inputs, .. } => *inputs as usize,
        }
    }
}
