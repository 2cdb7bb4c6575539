//! The reference interpreter: what each operation means, in the plainest code.
//!
//! It shares nothing with the kernels, so it can serve as their oracle. It is slow.

mod indexing;
mod linalg;
mod random;
mod rows;
mod sparse;
mod tensor;
#[cfg(test)]
mod tests;

use partita_base::{ArrayType, BinaryFn, DType, Failure, Func, Scalar};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use self::tensor::Tensor;
use crate::{Graph, Linalg, Node, NodeId, Op, SourceId, ValueId};

/// Why the interpreter gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InterpretError {
    /// The program raised.
    #[error("{failure}")]
    Failed { failure: Failure, at: SourceId },
    #[error("{op} is unsupported in the reference interpreter")]
    Unsupported { op: String, at: SourceId },
    /// The tensors do not match the graph's inputs, or a value depends on an input not given.
    #[error("{0}")]
    BadInput(String),
}

/// Runs every node in order and gives the graph's outputs. A value is kept until its last use.
pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, InterpretError> {
    if inputs.len() != graph.inputs().len() {
        let (wanted, found) = (graph.inputs().len(), inputs.len());
        return Err(InterpretError::BadInput(format!("expected {wanted} inputs, got {found}")));
    }
    let nodes: Vec<_> = (0..graph.nodes().len()).map(NodeId::new).collect();
    let mut last_use: FxHashMap<ValueId, Option<NodeId>> = FxHashMap::default();
    for &id in &nodes {
        last_use.extend(graph.node(id).args.iter().map(|&arg| (arg, Some(id))));
    }
    last_use.extend(graph.outputs.iter().map(|&output| (output, None)));

    let mut values: FxHashMap<ValueId, Tensor> = FxHashMap::default();
    for &id in &nodes {
        let node = graph.node(id);
        let args: Vec<&Tensor> = node.args.iter().map(|arg| &values[arg]).collect();
        let results = evaluate(graph, node, &args, inputs)?;
        values.extend(node.results().zip(results).filter(|(id, _)| last_use.contains_key(id)));
        for arg in node.args.iter().filter(|arg| last_use[arg] == Some(id)) {
            values.remove(arg);
        }
    }
    Ok(graph.outputs.iter().map(|output| values[output].clone()).collect())
}

fn evaluate(
    graph: &Graph,
    node: &Node,
    args: &[&Tensor],
    inputs: &[Tensor],
) -> Result<Vec<Tensor>, InterpretError> {
    let ty = || graph.ty(node.result()).clone();
    let failed = |failure| InterpretError::Failed { failure, at: node.source };
    let result = match &node.op {
        Op::Input { index, ty } => input(&inputs[*index as usize], *index, ty)?,
        Op::Constant { bytes, .. } => Tensor { ty: ty(), bytes: bytes.to_vec() },
        Op::Scalar(value) => Tensor::scalar(*value),
        Op::Iota(_) => Tensor::from_fn(ty(), |i| integer(i[0])),
        Op::Pcg64(_) => random::pcg64(args[0], ty()),
        Op::Map(func) => map(*func, args, ty()),
        Op::View(map) => args[0].view(map),
        Op::Reshape(_) => Tensor { ty: ty(), bytes: args[0].bytes.clone() },
        Op::Update(map) => indexing::update(args[0], args[1], map),
        Op::Concat { axis } => indexing::concat(args, *axis, ty()),
        Op::Reduce { op, axes } => rows::reduce(args[0], *op, axes, ty()),
        Op::ArgReduce { max } => rows::arg_reduce(args[0], *max, ty()),
        Op::Scan(op) => rows::scan(args[0], *op),
        Op::Sort { indices } => rows::sort(args[0], *indices, ty()),
        Op::Fft { inverse } => rows::fft(args[0], *inverse),
        Op::RealFft { len, inverse } => rows::real_fft(args[0], *len, *inverse, ty()),
        Op::MatMul => linalg::matmul(args[0], args[1], ty()),
        Op::Sparse(outline) => sparse::product(outline, args, ty()).map_err(failed)?,
        Op::Gather => indexing::gather(args[0], &args[1..], ty()).map_err(failed)?,
        Op::Scatter { fold } => {
            indexing::scatter(args[0], args[1], &args[2..], *fold).map_err(failed)?
        }
        Op::Linalg(Linalg::Solve) => linalg::solve(args[0], args[1]).map_err(failed)?,
        Op::Linalg(Linalg::BandedSolve { below }) => {
            linalg::banded_solve(args[0], args[1], *below).map_err(failed)?
        }
        Op::Linalg(Linalg::Lu) => return Ok(linalg::lu(args[0]).into()),
        Op::Linalg(Linalg::LuSolve) => {
            linalg::lu_solve(args[0], args[1], args[2]).map_err(failed)?
        }
        Op::Linalg(Linalg::TriangularSolve { triangle, unit_diagonal }) => {
            linalg::triangular_solve(args[0], args[1], *triangle, *unit_diagonal)
        }
        Op::Linalg(Linalg::Cholesky) => linalg::cholesky(args[0]).map_err(failed)?,
        Op::Check(failure) if args[0].get(0).is_true() => return Err(failed(failure.clone())),
        Op::Check(_) => return Ok(Vec::new()),
        Op::Linalg(Linalg::Qr { .. } | Linalg::Eigh { .. } | Linalg::Svd { .. })
        | Op::Host(_)
        | Op::Start(_)
        | Op::Control(_)
        | Op::Wait(_) => {
            return Err(InterpretError::Unsupported { op: node.op.name().into(), at: node.source });
        }
    };
    Ok(vec![result])
}

fn input(tensor: &Tensor, index: u32, ty: &ArrayType) -> Result<Tensor, InterpretError> {
    if tensor.ty == *ty && tensor.bytes.len() == ty.bytes() {
        return Ok(tensor.clone());
    }
    let (found, bytes) = (&tensor.ty, tensor.bytes.len());
    Err(InterpretError::BadInput(format!("input {index} is {found} in {bytes} bytes, not {ty}")))
}

fn map(func: Func, args: &[&Tensor], ty: ArrayType) -> Tensor {
    let values = (0..ty.elements()).map(|position| {
        let operands: SmallVec<[Scalar; 3]> = args.iter().map(|arg| arg.get(position)).collect();
        func.apply(&operands)
    });
    Tensor::from_scalars(ty, values)
}

fn binary(func: BinaryFn, left: Scalar, right: Scalar) -> Scalar {
    Func::Binary(func).apply(&[left, right])
}

fn integer(value: usize) -> Scalar {
    Scalar::from_int(DType::I64, value as i128)
}

/// The type in which sums of `dtype` accumulate.
fn widened(dtype: DType) -> DType {
    match dtype {
        DType::F32 => DType::F64,
        DType::C64 => DType::C128,
        other => other,
    }
}
