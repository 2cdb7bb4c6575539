//! What NumPy would spend on the recorded operations. It is counted, so every run decides alike.

use partita_base::{BinaryFn, Func, UnaryFn};
use partita_ir::{Graph, Linalg, Node, Op};

use crate::Tracer;

/// Rough nanoseconds on one core.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// What NumPy takes.
    pub work: f64,
    /// The part of it that a plan can be expected to save.
    pub saving: f64,
}

/// What NumPy takes for an operation on no elements.
const CALL: f64 = 300.0;

/// NumPy is faster on arrays of fewer bytes.
const CACHE: usize = 1 << 19;

fn per_element(func: Func) -> f64 {
    use {BinaryFn::*, UnaryFn::*};
    match func {
        Func::Unary(
            Neg | Abs | Sign | Not | BitCount | Conj | Real | Imag | Floor | Ceil | Trunc | Rint
            | IsNan | IsInf | IsFinite | SignBit | Bits,
        )
        | Func::Binary(
            Add | Sub | Mul | Min | Max | Fmin | Fmax | CopySign | And | Or | Xor | Shl | Shr | Eq
            | Ne | Lt | Le | Complex,
        )
        | Func::Cast(_) => 1.0,
        Func::Unary(Sqrt) | Func::Binary(Div) | Func::Select => 2.0,
        Func::Unary(
            Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Tan | Asin | Acos
            | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Erf | Erfc | LogGamma | Mantissa
            | Exponent,
        )
        | Func::Binary(
            FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | NextAfter | Ldexp | LogAddExp
            | LogAddExp2 | Gcd | Lcm,
        ) => 10.0,
    }
}

/// A node's work, and the share of it that fusion and more cores remove.
fn of_node(graph: &Graph, node: &Node) -> (f64, f64) {
    // An element counts by its width, since memory bounds most operations.
    let words = |value| match graph.ty(value).bytes() {
        bytes @ ..CACHE => bytes as f64 / 12.0,
        bytes => bytes as f64 / 8.0,
    };
    let result = node.results().map(words).sum::<f64>();
    let operand = |at: usize| words(node.args[at]);
    let row = || graph.shape(node.args[0]).last().map_or(1.0, |&len| len as f64);
    match &node.op {
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::View(_)
        | Op::Reshape(_)
        | Op::Check(_)
        | Op::Start(_)
        | Op::Wait(_)
        | Op::Control(_) => (-CALL * 0.75, 0.5),
        Op::Host(call) => (call.nanoseconds.unwrap_or(0) as f64, 0.5),
        Op::Map(func) => (result.max(operand(0)) * per_element(*func), 0.6),
        Op::Iota(_) | Op::Concat { .. } => (result, 0.5),
        Op::Pcg64(_) => (result * 2.0, 0.6),
        Op::Update(_) => (operand(1), 0.5),
        Op::Reduce { .. } | Op::ArgReduce { .. } => (operand(0) * 0.7, 0.5),
        Op::Scan(_) => (result * 3.0, 0.1),
        Op::Sort { indices: true } => (result * row().log2().max(1.0) * 2.0, 0.6),
        Op::Sort { indices: false } => (result * row().log2().max(1.0) * 0.5, 0.5),
        Op::Fft { .. } | Op::RealFft { .. } => (result * row().log2().max(1.0) * 0.4, 0.5),
        Op::MatMul => (result * row() / 15.0 + (operand(0) + operand(1)) * 0.3, 0.1),
        Op::Sparse(_) => {
            let width = graph.shape(node.result()).get(1).map_or(1.0, |&len| len as f64);
            (result + operand(0) * (0.5 + width / 2.0), 0.4)
        }
        Op::Gather => (result * 3.0, 0.3),
        Op::Scatter { .. } => (operand(1) * 3.0, 0.3),
        Op::Linalg(Linalg::Eigh { .. } | Linalg::Svd { .. } | Linalg::Qr { .. }) => {
            (operand(0) * row() * 0.5, 0.02)
        }
        Op::Linalg(Linalg::BandedSolve { .. }) => (5000.0 + (operand(0) + result) * 5.0, 0.3),
        Op::Linalg(Linalg::LuSolve) => (5000.0 + operand(0) * 0.3 + result * row() / 20.0, 0.2),
        Op::Linalg(
            Linalg::Solve | Linalg::Lu | Linalg::TriangularSolve { .. } | Linalg::Cholesky,
        ) => (5000.0 + (operand(0) + result) * (5.0 + row() / 20.0), 0.2),
    }
}

impl Tracer {
    /// The number of nodes so far, and the effort of those from `first` on.
    #[doc(hidden)]
    pub fn effort_since(&self, first: usize) -> (usize, Effort) {
        let graph = &self.state().graph;
        let mut effort = Effort::default();
        for node in graph.nodes().iter().skip(first) {
            let (work, share) = of_node(graph, node);
            effort.work += CALL + work;
            effort.saving += (CALL + work) * share;
        }
        (graph.nodes().len(), effort)
    }
}
