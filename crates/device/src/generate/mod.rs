//! Every kernel as a list of generated maps and library calls.
//!
//! A program's source depends only on its operations, types and number of axes. Lengths, strides
//! and constants come from a table and offsets are arguments, so few programs are ever built.

mod complex;
mod factors;
mod functions;
mod map;
mod nest;
mod products;
mod solves;
mod source;
mod transforms;
mod view;

use std::sync::Arc;

use partita_base::{
    BinaryFn, DType, Func, Kernel, MapOutput, MapProgram, ReduceOp, Reg, Scalar, ScalarOp,
    dense_strides,
};

use self::products::Sum;
pub(crate) use self::view::View;
use crate::compiler::{Command, Origin, Place};
use crate::{Compiler, DeviceError, Prepared, Program, Routine};

/// Temporaries start at multiples of this, as libraries want their workspaces to.
const ALIGNMENT: usize = 256;
/// A broadcast operand takes no memory, but is still cut into pieces that each take a command.
const MOST_ELEMENTS: usize = 1 << 48;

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
                self.check_sizes(views)?;
                let sum = Sum { negate, accumulate, lower: lower_only };
                self.product([0, 1, 2].map(|at| &views[at]), sum)
            }
            Kernel::TriangularSolve { triangle, unit_diagonal } => {
                self.check_sizes(views)?;
                self.solve(&views[0], &views[1], triangle, unit_diagonal)
            }
            Kernel::Lu { first_row } => {
                self.check_sizes(&views[..1])?;
                self.lu(&views[0], &views[1], first_row)
            }
            Kernel::SwapRows { first_row } => self.swap_rows(&views[0], &views[1], first_row),
            Kernel::Cholesky => {
                self.check_sizes(views)?;
                self.cholesky(&views[0])
            }
            Kernel::Fft { inverse } => {
                self.check_sizes(views)?;
                self.transform(&views[0], &views[1], inverse)
            }
            Kernel::Scan(_)
            | Kernel::Sort { .. }
            | Kernel::RealFft { .. }
            | Kernel::Merge { .. }
            | Kernel::Ordinal
            | Kernel::Pair
            | Kernel::Sparse(_)
            | Kernel::Winners
            | Kernel::Seats { .. }
            | Kernel::Pcg64 { .. }
            | Kernel::BandedSolve { .. }
            | Kernel::Gather
            | Kernel::Scatter { .. }
            | Kernel::GatherPiece(_)
            | Kernel::ScatterPiece { .. }
            | Kernel::Qr
            | Kernel::Eigh
            | Kernel::Svd
            | Kernel::Check(_)
            | Kernel::Host { .. } => unreachable!("the device's capabilities were checked"),
        }
    }

    /// Bounds the commands for a library's work, which grow with its operands. The last is written.
    fn check_sizes(&self, operands: &[View]) -> Listed {
        if operands.iter().any(|view| view.elements() > MOST_ELEMENTS) {
            return Err(self.compiler.unsupported("a factor of more than 2^48 elements".into()));
        }
        let (bytes, info) = (operands.last().map_or(0, View::bytes), self.compiler.device.info());
        let memory = info.capabilities.memory;
        if bytes > memory {
            let action = format!("a result takes {bytes} bytes, and it offers {memory}");
            return Err(DeviceError::OutOfMemory { device: info.to_string(), action });
        }
        Ok(())
    }

    /// The bytes that more temporaries may take.
    fn free(&self) -> usize {
        self.compiler.room.saturating_sub(self.held)
    }

    /// Whether there is room for temporaries of all these sizes.
    fn has_room(&self, sizes: impl IntoIterator<Item = usize>) -> bool {
        let padded = sizes.into_iter().map(|bytes| bytes.div_ceil(ALIGNMENT));
        padded.fold(0, usize::saturating_add) <= self.free() / ALIGNMENT
    }

    /// A gapless array that lasts until `held` is set back.
    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        let place = Place { origin: Origin::Temporary, offset: self.held as i64 };
        self.held += (shape.iter().product::<usize>() * dtype.size()).next_multiple_of(ALIGNMENT);
        self.prepared.temporary_bytes = self.prepared.temporary_bytes.max(self.held);
        View { place, dtype, shape: shape.into(), strides: dense_strides(shape), counter: false }
    }

    /// Lets `list` call `routine`, whose workspace comes before any other temporary, and frees them.
    fn with_workspace(
        &mut self,
        routine: &Routine,
        list: impl FnOnce(&mut Self) -> Listed,
    ) -> Listed {
        assert_eq!(self.held, 0, "a library takes the start of the temporary memory");
        self.temporary(DType::U8, &[routine.workspace_bytes]);
        list(self)?;
        self.held = 0;
        Ok(())
    }

    fn call(&mut self, routine: &Arc<Routine>, operands: &[&View]) {
        let places = operands.iter().map(|view| view.place).collect();
        self.prepared.commands.push(Command::Call { routine: routine.clone(), places });
    }

    fn launch(
        &mut self,
        program: Arc<Program>,
        table: Vec<i64>,
        places: Vec<Place>,
        groups: [usize; 2],
    ) -> Listed {
        let table = self.compiler.table(table)?;
        self.prepared.commands.push(Command::Launch { program, table, places, groups });
        Ok(())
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
        let bytes = index.elements().saturating_mul(dtype.size());
        if let Some(cut) = index.shape.iter().position(|&len| len > 1)
            && bytes > ALIGNMENT
            && !self.has_room([bytes])
        {
            return halves(index.shape[cut]).into_iter().try_for_each(|half| {
                self.arg_reduce(&values.sliced(cut, half.clone()), &index.sliced(cut, half), max)
            });
        }
        let held = self.held;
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
        self.map(&program, &[values.clone(), extremes, View::positions(&values.shape), index])?;
        self.held = held;
        Ok(())
    }
}

/// Two parts of an axis of at least two indices. A long one is cut where libraries' tiles end.
fn halves(len: usize) -> [std::ops::Range<usize>; 2] {
    let middle = if len < 256 { len / 2 } else { (len / 2).next_multiple_of(64) };
    [0..middle, middle..len]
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
