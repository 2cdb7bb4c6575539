//! The closed set of operations.

use std::sync::Arc;

use partita_base::{
    ArrayType, Failure, Func, IndexMap, Outline, ReduceOp, Scalar, Shape, Triangle,
};
use serde::{Deserialize, Serialize};

use crate::{Control, Envelope};

/// An operation on immutable arrays. Nothing is implicit: no promotion and no broadcasting.
///
/// `...` stands for batch axes, the same on all operands. Indices are `I64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    /// The caller's array at this position, gapless and in C order.
    Input {
        index: u32,
        ty: ArrayType,
    },
    /// Fixed elements in C order.
    Constant {
        ty: ArrayType,
        bytes: Arc<[u8]>,
    },
    /// One value, with no axes. A view broadcasts it.
    Scalar(Scalar),
    /// The `I64` values `0..n`.
    Iota(usize),
    /// Applies a function to each element of operands of one shape.
    Map(Func),
    /// Reads the operand through a map of indices.
    View(IndexMap),
    /// The same elements in C order, under another shape.
    Reshape(Shape),
    /// `base, value`: the base with the value written through an injective map.
    Update(IndexMap),
    /// Joins its operands along an axis.
    Concat {
        axis: usize,
    },
    /// Combines elements along ascending `axes`, which the result lacks.
    Reduce {
        op: ReduceOp,
        axes: Shape,
    },
    /// The index of the first NaN or extreme along the last axis, which is not empty.
    ArgReduce {
        max: bool,
    },
    /// Running totals along the last axis.
    Scan(ReduceOp),
    /// A stable sort along the last axis, NaN last: the values, or their indices.
    Sort {
        indices: bool,
    },
    /// An unscaled complex transform along the last axis.
    Fft {
        inverse: bool,
    },
    /// An unscaled transform of `len` real values along the last axis into their `len / 2 + 1`
    /// frequencies, or back.
    RealFft {
        len: usize,
        inverse: bool,
    },
    /// `a[..., m, k], b[..., k, n]`.
    MatMul,
    /// `source[d1..dk, rest], index1[at]..indexk[at]` gives `[at, rest]`. Negative indices wrap.
    Gather,
    /// `base[d1..dk, rest], values[at, rest], index1[at]..indexk[at]`: the base with the values
    /// stored (the last one wins) or folded in.
    Scatter {
        fold: Option<ReduceOp>,
    },
    Linalg(Linalg),
    /// Raises if its operand, a bool with no axes, is true. It has no result.
    Check(Failure),
    /// Calls a function of the host program.
    Host(Arc<HostCall>),
    /// Starts a message, and gives a request that only a wait may use. A send's first operand is
    /// what it sends. The last is the request of the previous start on its channel, if there is one.
    Start(Arc<Envelope>),
    /// Ends a request: a receive gives its array, and a send the bool `true`.
    Wait(Arc<Envelope>),
    /// A mark of a loop or a branch. Each stretch of a graph between marks gets a plan of its own.
    Control(Control),
    /// `state[6]` gives floats from 0 up to 1, as NumPy's `Generator.random` draws them in C order.
    /// See [`partita_base::pcg64`].
    Pcg64(ArrayType),
    /// `matrix's arrays, x[n] or x[n, k]`: the product of a sparse matrix. Raises if that is not as
    /// outlined.
    Sparse(Arc<Outline>),
}

/// Matches the operations that turn each row of their one operand, along the last axis, into a row,
/// and cannot raise. All of them are tiled and fused alike.
#[macro_export]
macro_rules! along_rows {
    () => {
        $crate::Op::Scan(_)
            | $crate::Op::Sort { .. }
            | $crate::Op::Fft { .. }
            | $crate::Op::RealFft { .. }
    };
}

/// Factorisations and solves, on float or complex matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Linalg {
    /// `a[..., n, n], b[..., n, k]`. Raises on a singular matrix.
    Solve,
    /// `a[..., n, n]` gives the packed factors and the row swapped at each step. Never raises.
    Lu,
    /// `factors, pivots, b[..., n, k]`, after [`Linalg::Lu`]. Never raises.
    LuSolve,
    /// `a[..., n, n], b[..., n, k]`, reading one triangle of `a`. Never raises.
    TriangularSolve { triangle: Triangle, unit_diagonal: bool },
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// Gives `q` and `r`.
    Qr { complete: bool },
    /// Gives ascending eigenvalues and, if asked, vectors, from the lower triangle.
    Eigh { vectors: bool },
    /// Gives `s` and, if asked, `u` and `vh`.
    Svd { vectors: bool, full: bool },
    /// `bands[..., w, n], b[..., n, k]`. The matrix has `below` diagonals under its main one, and
    /// row `d` of `bands` holds diagonal `d` from the top, by columns. Raises if it is singular.
    BandedSolve { below: usize },
}

/// A function that the compiler cannot see into.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostCall {
    /// The position in the table of functions that the caller passes to each run.
    pub function: u32,
    pub name: String,
    pub results: Vec<ArrayType>,
    /// The user's estimate of one call.
    pub nanoseconds: Option<u64>,
    /// The ranks that may run it, or `None` for all.
    pub ranks: Option<Vec<usize>>,
}

impl Op {
    /// Whether its results come from outside the graph, so that no two uses of it are the same.
    pub fn is_opaque(&self) -> bool {
        match self {
            Op::Input { .. } | Op::Host(_) | Op::Start(_) | Op::Wait(_) | Op::Control(_) => true,
            Op::Constant { .. }
            | Op::Scalar(_)
            | Op::Iota(_)
            | Op::Pcg64(_)
            | Op::Map(_)
            | Op::View(_)
            | Op::Reshape(_)
            | Op::Update(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | along_rows!()
            | Op::MatMul
            | Op::Gather
            | Op::Sparse(_)
            | Op::Scatter { .. }
            | Op::Linalg(_)
            | Op::Check(_) => false,
        }
    }

    /// Whether the operation can raise or act on the world, and so is never dead code.
    pub fn has_effect(&self) -> bool {
        match self {
            Op::Gather | Op::Scatter { .. } | Op::Check(_) | Op::Host(_) => true,
            Op::Start(_) | Op::Wait(_) | Op::Sparse(_) => true,
            Op::Linalg(kind) => match kind {
                Linalg::Solve | Linalg::Cholesky | Linalg::Eigh { .. } | Linalg::Svd { .. } => true,
                Linalg::BandedSolve { .. } => true,
                Linalg::Lu
                | Linalg::LuSolve
                | Linalg::TriangularSolve { .. }
                | Linalg::Qr { .. } => false,
            },
            Op::Input { .. }
            | Op::Constant { .. }
            | Op::Scalar(_)
            | Op::Iota(_)
            | Op::Pcg64(_)
            | Op::Map(_)
            | Op::View(_)
            | Op::Reshape(_)
            | Op::Update(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | along_rows!()
            | Op::Control(_)
            | Op::MatMul => false,
        }
    }

    /// A short name for messages and reports.
    pub fn name(&self) -> &str {
        match self {
            Op::Input { .. } => "input",
            Op::Constant { .. } | Op::Scalar(_) => "constant",
            Op::Iota(_) => "arange",
            Op::Pcg64(_) => "random",
            Op::Map(func) => func.name(),
            Op::View(_) => "view",
            Op::Reshape(_) => "reshape",
            Op::Update(_) => "update",
            Op::Concat { .. } => "concatenate",
            Op::Reduce { op, .. } => op.name(),
            Op::ArgReduce { max: true } => "argmax",
            Op::ArgReduce { max: false } => "argmin",
            Op::Scan(_) => "scan",
            Op::Sort { indices: true } => "argsort",
            Op::Sort { indices: false } => "sort",
            Op::Fft { .. } | Op::RealFft { .. } => "fft",
            Op::MatMul => "matmul",
            Op::Sparse(_) => "sparse matmul",
            Op::Gather => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Linalg(Linalg::Solve | Linalg::LuSolve) => "solve",
            Op::Linalg(Linalg::Lu) => "lu",
            Op::Linalg(Linalg::BandedSolve { .. }) => "solve_banded",
            Op::Linalg(Linalg::TriangularSolve { .. }) => "solve_triangular",
            Op::Linalg(Linalg::Cholesky) => "cholesky",
            Op::Linalg(Linalg::Qr { .. }) => "qr",
            Op::Linalg(Linalg::Eigh { .. }) => "eigh",
            Op::Linalg(Linalg::Svd { .. }) => "svd",
            Op::Check(_) => "check",
            Op::Host(call) => &call.name,
            Op::Start(envelope) if envelope.sends() => "isend",
            Op::Start(_) => "irecv",
            Op::Wait(_) => "wait",
            Op::Control(Control::While | Control::EndWhile) => "loop",
            Op::Control(Control::If | Control::Else | Control::EndIf) => "branch",
        }
    }
}
