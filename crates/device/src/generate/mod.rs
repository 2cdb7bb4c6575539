//! Every kernel as a list of generated maps and library calls.
//!
//! A program's source depends only on its operations, types and number of axes. Lengths, strides
//! and constants come from a table and offsets are arguments, so few programs are ever built.

mod functions;
mod linalg;
mod map;
mod nest;
mod source;
mod view;

use partita_base::{
    BinaryFn, DType, Func, Kernel, MapOutput, MapProgram, ReduceOp, Reg, Scalar, ScalarOp,
    dense_strides,
};

pub(crate) use self::view::View;
use crate::compiler::{Origin, Place};
use crate::{Compiler, DeviceError, Prepared};

/// The commands of one kernel, while they are being listed.
pub(crate) struct Recipe<'a> {
    compiler: &'a mut Compiler,
    pub prepared: Prepared,
    /// The bytes of temporaries that later commands still need.
    held: usize,
}

type Listed = Result<(), DeviceError>;

impl Recipe<'_> {
    pub(crate) fn new(compiler: &mut Compiler) -> Recipe<'_> {
        Recipe { compiler, prepared: Prepared::default(), held: 0 }
    }

    /// The device can run `kernel`, and `views` suit it.
    pub(crate) fn kernel(&mut self, kernel: &Kernel, views: &[View]) -> Listed {
        match *kernel {
            Kernel::Map(ref program) => self.map(program, views),
            Kernel::Iota => self.iota(&views[0], &views[1]),
            Kernel::ArgReduce { max } => self.arg_reduce(&views[0], &views[1], max),
            Kernel::MatMul { negate, accumulate, lower_only } => {
                let [a, b, c] = [0, 1, 2].map(|at| &views[at]);
                self.check_sizes(views)?;
                if !accumulate {
                    self.fill(c, Scalar::from_int(c.dtype, 0))?;
                }
                self.add_product([a, b, c], negate, lower_only)
            }
            Kernel::TriangularSolve { triangle, unit_diagonal } => {
                self.check_sizes(views)?;
                self.solve(&views[0], &views[1], triangle, unit_diagonal)
            }
            Kernel::Scan(_)
            | Kernel::Sort { .. }
            | Kernel::Merge { .. }
            | Kernel::Ordinal
            | Kernel::Pair
            | Kernel::Winners
            | Kernel::Seats { .. }
            | Kernel::Gather
            | Kernel::Scatter { .. }
            | Kernel::GatherPiece(_)
            | Kernel::ScatterPiece { .. }
            | Kernel::Fft { .. }
            | Kernel::Lu { .. }
            | Kernel::SwapRows { .. }
            | Kernel::Cholesky
            | Kernel::Qr
            | Kernel::Eigh
            | Kernel::Svd
            | Kernel::Check(_)
            | Kernel::Host { .. } => unreachable!("the device's capabilities were checked"),
        }
    }

    /// A gapless array that lasts until `held` is set back.
    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        let place = Place { origin: Origin::Temporary, offset: self.held as i64 };
        self.held += (shape.iter().product::<usize>() * dtype.size()).next_multiple_of(256);
        self.prepared.temporary_bytes = self.prepared.temporary_bytes.max(self.held);
        View { place, dtype, shape: shape.into(), strides: dense_strides(shape), counter: false }
    }

    fn fill(&mut self, target: &View, value: Scalar) -> Listed {
        self.map(&MapProgram::fill(value), std::slice::from_ref(target))
    }

    fn copy(&mut self, from: &View, to: &View, fold: Option<ReduceOp>) -> Listed {
        self.map(&MapProgram::copy(from.dtype, fold), &[from.clone(), to.clone()])
    }

    fn iota(&mut self, start: &View, out: &View) -> Listed {
        let program = formula(&[DType::I64; 2], [binary(BinaryFn::Add, 0, 1)], None);
        let start = start.repeated(0, out.shape[0]);
        self.map(&program, &[start, View::positions(&out.shape), out.clone()])
    }

    /// Finds each row's extreme, which is NaN if any value is, and then its first position.
    fn arg_reduce(&mut self, values: &View, index: &View, max: bool) -> Listed {
        let (dtype, axis) = (values.dtype, index.shape.len());
        let op = if max { ReduceOp::Max } else { ReduceOp::Min };
        let extremes = self.temporary(dtype, &index.shape);
        self.fill(&extremes, op.identity(dtype))?;
        let extremes = extremes.repeated(axis, values.shape[axis]);
        self.copy(values, &extremes, Some(op))?;
        let nowhere = ReduceOp::Min.identity(DType::I64);
        self.fill(index, nowhere)?;
        let ops = [
            binary(BinaryFn::Eq, 0, 1),
            binary(BinaryFn::Ne, 0, 0),
            binary(BinaryFn::Or, 3, 4),
            ScalarOp::Constant(nowhere),
            apply(Func::Select, &[5, 2, 6]),
        ];
        let program = formula(&[dtype, dtype, DType::I64], ops, Some(ReduceOp::Min));
        let index = index.repeated(axis, values.shape[axis]);
        self.map(&program, &[values.clone(), extremes, View::positions(&values.shape), index])
    }
}

/// Loads each input, does `ops`, and gives the last one's value.
fn formula(
    inputs: &[DType],
    ops: impl IntoIterator<Item = ScalarOp>,
    fold: Option<ReduceOp>,
) -> MapProgram {
    let ops: Vec<_> = (0..inputs.len() as u32).map(ScalarOp::Load).chain(ops).collect();
    let outputs = vec![MapOutput { value: Reg(ops.len() as u32 - 1), fold }];
    MapProgram { inputs: inputs.to_vec(), ops, outputs, reserved: false }
}

fn apply(func: Func, args: &[u32]) -> ScalarOp {
    ScalarOp::Apply(func, args.iter().copied().map(Reg).collect())
}

fn binary(func: BinaryFn, left: u32, right: u32) -> ScalarOp {
    apply(Func::Binary(func), &[left, right])
}
