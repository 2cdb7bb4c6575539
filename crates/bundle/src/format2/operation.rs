//! One operation of a program. Each means what the like-named [`Op`] meant when it was released.

use std::sync::Arc;

use partita_base::{
    ArrayType, AxisMap, Band, Failure, Func, IndexMap, Outline, Scalar, Span, SparseFormat,
};
use partita_ir::{Control, Direction, Envelope, Linalg, Op};
use serde::{Deserialize, Serialize};

use super::words::{BinaryFn, DType, ReduceOp, Triangle, UnaryFn};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Operation {
    /// The next one.
    Input(Type),
    /// Its elements are the next in the file of constants, as is that of a scalar.
    Constant(Type),
    Scalar(DType),
    Arange(usize),
    Unary(UnaryFn),
    Binary(BinaryFn),
    Where,
    Cast(DType),
    View(Map),
    Reshape(Vec<usize>),
    Update(Map),
    Concatenate {
        axis: usize,
    },
    Reduce {
        by: ReduceOp,
        axes: Vec<usize>,
    },
    Argmin,
    Argmax,
    Scan(ReduceOp),
    Sort {
        indices: bool,
    },
    Fft {
        inverse: bool,
    },
    RealFft {
        len: usize,
        inverse: bool,
    },
    Matmul,
    SparseMatmul(Matrix),
    Gather,
    Scatter {
        by: Option<ReduceOp>,
    },
    Solve,
    Lu,
    LuSolve,
    SolveTriangular {
        triangle: Triangle,
        unit_diagonal: bool,
    },
    Cholesky,
    Qr {
        complete: bool,
    },
    Eigh {
        vectors: bool,
    },
    Svd {
        vectors: bool,
        full: bool,
    },
    SolveBanded {
        below: usize,
    },
    Check(Fault),
    Start(Message),
    Wait(Message),
    While,
    EndWhile,
    If,
    Else,
    EndIf,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Type {
    dtype: DType,
    shape: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Map {
    shape: Vec<usize>,
    /// For each axis of the source: its start, its step, and the view's axis that moves it.
    axes: Vec<(usize, isize, Option<u8>)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Matrix {
    format: Format,
    shape: [usize; 2],
    /// For each band: the start and the end of its entries, of its rows and of its columns.
    bands: Vec<[[usize; 2]; 3]>,
    offsets: Vec<isize>,
    /// For each window and each band: the start and the end of its columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    windows: Vec<Vec<[usize; 2]>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Csr,
    Csc,
    Coo,
    Dia,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Message {
    sends: bool,
    peer: usize,
    tag: u32,
    array: Type,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Fault {
    Singular,
    NotPositiveDefinite,
    NoConvergence(String),
    IndexOutOfRange { index: i64, size: usize },
    BadValue(String),
    Overflow(String),
    ZeroDivision(String),
}

impl Operation {
    /// Fails with what to call `op`, if the format has no word for it.
    pub(super) fn of(op: &Op, constants: &mut Vec<u8>) -> Result<Operation, &'static str> {
        Ok(match *op {
            Op::Input { ref ty, .. } => Operation::Input(Type::of(ty)),
            Op::Constant { ref ty, ref bytes } => {
                constants.extend_from_slice(bytes);
                Operation::Constant(Type::of(ty))
            }
            Op::Scalar(value) => {
                constants.extend_from_slice(value.as_bytes());
                Operation::Scalar(value.dtype().into())
            }
            Op::Iota(len) => Operation::Arange(len),
            Op::Map(Func::Unary(func)) => Operation::Unary(func.into()),
            Op::Map(Func::Binary(func)) => Operation::Binary(func.into()),
            Op::Map(Func::Select) => Operation::Where,
            Op::Map(Func::Cast(dtype)) => Operation::Cast(dtype.into()),
            Op::View(ref map) => Operation::View(Map::of(map)),
            Op::Reshape(ref shape) => Operation::Reshape(shape.to_vec()),
            Op::Update(ref map) => Operation::Update(Map::of(map)),
            Op::Concat { axis } => Operation::Concatenate { axis },
            Op::Reduce { op, ref axes } => Operation::Reduce { by: op.into(), axes: axes.to_vec() },
            Op::ArgReduce { max: false } => Operation::Argmin,
            Op::ArgReduce { max: true } => Operation::Argmax,
            Op::Scan(op) => Operation::Scan(op.into()),
            Op::Sort { indices } => Operation::Sort { indices },
            Op::Fft { inverse } => Operation::Fft { inverse },
            Op::RealFft { len, inverse } => Operation::RealFft { len, inverse },
            Op::MatMul => Operation::Matmul,
            Op::Sparse(ref outline) => Operation::SparseMatmul(Matrix::of(outline)),
            Op::Gather => Operation::Gather,
            Op::Scatter { fold } => Operation::Scatter { by: fold.map(Into::into) },
            Op::Linalg(Linalg::Solve) => Operation::Solve,
            Op::Pcg64(_) => return Err("draw of random numbers"),
            Op::Linalg(Linalg::BandedSolve { below }) => Operation::SolveBanded { below },
            Op::Linalg(Linalg::Lu) => Operation::Lu,
            Op::Linalg(Linalg::LuSolve) => Operation::LuSolve,
            Op::Linalg(Linalg::TriangularSolve { triangle, unit_diagonal }) => {
                Operation::SolveTriangular { triangle: triangle.into(), unit_diagonal }
            }
            Op::Linalg(Linalg::Cholesky) => Operation::Cholesky,
            Op::Linalg(Linalg::Qr { complete }) => Operation::Qr { complete },
            Op::Linalg(Linalg::Eigh { vectors }) => Operation::Eigh { vectors },
            Op::Linalg(Linalg::Svd { vectors, full }) => Operation::Svd { vectors, full },
            Op::Check(ref failure) => Operation::Check(Fault::of(failure).ok_or("check")?),
            Op::Host(_) => return Err("op"),
            Op::Start(ref envelope) => Operation::Start(Message::of(envelope)),
            Op::Wait(ref envelope) => Operation::Wait(Message::of(envelope)),
            Op::Control(Control::While) => Operation::While,
            Op::Control(Control::EndWhile) => Operation::EndWhile,
            Op::Control(Control::If) => Operation::If,
            Op::Control(Control::Else) => Operation::Else,
            Op::Control(Control::EndIf) => Operation::EndIf,
        })
    }

    /// It follows so many `inputs`, and takes its elements off the front of `constants`.
    pub(super) fn restore(self, inputs: usize, constants: &mut &[u8]) -> Result<Op, &'static str> {
        let mut elements = |ty: &ArrayType| {
            let bytes = ty.shape.iter().fold(ty.dtype.size(), |n, &len| n.saturating_mul(len));
            constants.split_off(..bytes).ok_or("its constants are cut short")
        };
        Ok(match self {
            Operation::Input(ty) => Op::Input { index: inputs as u32, ty: ty.restore() },
            Operation::Constant(ty) => {
                let ty = ty.restore();
                Op::Constant { bytes: elements(&ty)?.into(), ty }
            }
            Operation::Scalar(dtype) => {
                let ty = ArrayType::new(dtype.into(), &[]);
                Op::Scalar(Scalar::from_bytes(ty.dtype, elements(&ty)?))
            }
            Operation::Arange(len) => Op::Iota(len),
            Operation::Unary(func) => Op::Map(Func::Unary(func.into())),
            Operation::Binary(func) => Op::Map(Func::Binary(func.into())),
            Operation::Where => Op::Map(Func::Select),
            Operation::Cast(dtype) => Op::Map(Func::Cast(dtype.into())),
            Operation::View(map) => Op::View(map.restore()),
            Operation::Reshape(shape) => Op::Reshape(shape.into()),
            Operation::Update(map) => Op::Update(map.restore()),
            Operation::Concatenate { axis } => Op::Concat { axis },
            Operation::Reduce { by, axes } => Op::Reduce { op: by.into(), axes: axes.into() },
            Operation::Argmin => Op::ArgReduce { max: false },
            Operation::Argmax => Op::ArgReduce { max: true },
            Operation::Scan(op) => Op::Scan(op.into()),
            Operation::Sort { indices } => Op::Sort { indices },
            Operation::Fft { inverse } => Op::Fft { inverse },
            Operation::RealFft { len, inverse } => Op::RealFft { len, inverse },
            Operation::Matmul => Op::MatMul,
            Operation::SparseMatmul(matrix) => Op::Sparse(matrix.restore()),
            Operation::Gather => Op::Gather,
            Operation::Scatter { by } => Op::Scatter { fold: by.map(Into::into) },
            Operation::Solve => Op::Linalg(Linalg::Solve),
            Operation::SolveBanded { below } => Op::Linalg(Linalg::BandedSolve { below }),
            Operation::Lu => Op::Linalg(Linalg::Lu),
            Operation::LuSolve => Op::Linalg(Linalg::LuSolve),
            Operation::SolveTriangular { triangle, unit_diagonal } => {
                Op::Linalg(Linalg::TriangularSolve { triangle: triangle.into(), unit_diagonal })
            }
            Operation::Cholesky => Op::Linalg(Linalg::Cholesky),
            Operation::Qr { complete } => Op::Linalg(Linalg::Qr { complete }),
            Operation::Eigh { vectors } => Op::Linalg(Linalg::Eigh { vectors }),
            Operation::Svd { vectors, full } => Op::Linalg(Linalg::Svd { vectors, full }),
            Operation::Check(fault) => Op::Check(fault.restore()),
            Operation::Start(message) => Op::Start(message.restore()),
            Operation::Wait(message) => Op::Wait(message.restore()),
            Operation::While => Op::Control(Control::While),
            Operation::EndWhile => Op::Control(Control::EndWhile),
            Operation::If => Op::Control(Control::If),
            Operation::Else => Op::Control(Control::Else),
            Operation::EndIf => Op::Control(Control::EndIf),
        })
    }
}

impl Type {
    fn of(ArrayType { dtype, shape }: &ArrayType) -> Type {
        Type { dtype: (*dtype).into(), shape: shape.to_vec() }
    }

    fn restore(self) -> ArrayType {
        ArrayType::new(self.dtype.into(), &self.shape)
    }
}

impl Map {
    fn of(IndexMap { shape, axes }: &IndexMap) -> Map {
        let axes = axes.iter().map(|&AxisMap { start, step, from }| (start, step, from));
        Map { shape: shape.to_vec(), axes: axes.collect() }
    }

    fn restore(self) -> IndexMap {
        let axes = self.axes.into_iter().map(|(start, step, from)| AxisMap { start, step, from });
        IndexMap { shape: self.shape.into(), axes: axes.collect() }
    }
}

impl Matrix {
    fn of(Outline { format, rows, columns, bands, offsets, windows }: &Outline) -> Matrix {
        let format = match format {
            SparseFormat::Rows => Format::Csr,
            SparseFormat::Columns => Format::Csc,
            SparseFormat::Coordinates => Format::Coo,
            SparseFormat::Diagonals => Format::Dia,
        };
        let bounds = |it: &Band| [it.entries, it.rows, it.columns].map(|it| [it.start, it.end]);
        let bands = bands.iter().map(bounds).collect();
        let window = |spans: &Vec<Span>| spans.iter().map(|it| [it.start, it.end]).collect();
        let windows = windows.iter().map(window).collect();
        Matrix { format, shape: [*rows, *columns], bands, offsets: offsets.clone(), windows }
    }

    fn restore(self) -> Arc<Outline> {
        let format = match self.format {
            Format::Csr => SparseFormat::Rows,
            Format::Csc => SparseFormat::Columns,
            Format::Coo => SparseFormat::Coordinates,
            Format::Dia => SparseFormat::Diagonals,
        };
        let band = |bounds: [[usize; 2]; 3]| {
            let [entries, rows, columns] = bounds.map(|[start, end]| Span::new(start, end));
            Band { entries, rows, columns }
        };
        let ([rows, columns], bands) = (self.shape, self.bands.into_iter().map(band).collect());
        let window =
            |spans: &Vec<[usize; 2]>| spans.iter().map(|&[a, b]| Span::new(a, b)).collect();
        let windows = self.windows.iter().map(window).collect();
        Arc::new(Outline { format, rows, columns, bands, offsets: self.offsets, windows })
    }
}

impl Message {
    fn of(envelope: &Envelope) -> Message {
        let Envelope { peer, tag, ref ty, .. } = *envelope;
        Message { sends: envelope.sends(), peer, tag, array: Type::of(ty) }
    }

    fn restore(self) -> Arc<Envelope> {
        let direction = if self.sends { Direction::Send } else { Direction::Receive };
        Arc::new(Envelope { direction, peer: self.peer, tag: self.tag, ty: self.array.restore() })
    }
}

impl Fault {
    /// Other failures arise only in the compiler's own checks.
    fn of(failure: &Failure) -> Option<Fault> {
        Some(match failure.clone() {
            Failure::Singular => Fault::Singular,
            Failure::NotPositiveDefinite => Fault::NotPositiveDefinite,
            Failure::NoConvergence(what) => Fault::NoConvergence(what),
            Failure::IndexOutOfRange { index, size } => Fault::IndexOutOfRange { index, size },
            Failure::BadValue(message) => Fault::BadValue(message),
            Failure::Overflow(message) => Fault::Overflow(message),
            Failure::ZeroDivision(message) => Fault::ZeroDivision(message),
            _ => return None,
        })
    }

    fn restore(self) -> Failure {
        match self {
            Fault::Singular => Failure::Singular,
            Fault::NotPositiveDefinite => Failure::NotPositiveDefinite,
            Fault::NoConvergence(what) => Failure::NoConvergence(what),
            Fault::IndexOutOfRange { index, size } => Failure::IndexOutOfRange { index, size },
            Fault::BadValue(message) => Failure::BadValue(message),
            Fault::Overflow(message) => Failure::Overflow(message),
            Fault::ZeroDivision(message) => Failure::ZeroDivision(message),
        }
    }
}
