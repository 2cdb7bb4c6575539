//! Devices: machines with a memory of their own, which a bus joins to their rank's.

use partita_base::{BinaryFn, DType, Func, Kernel, MapProgram, ReduceOp, ScalarOp, UnaryFn};
use serde::{Deserialize, Serialize};

use crate::{Action, Link, Operand, Plan, Speed, Step, Task, TaskGraph};

/// The most operands that a map may have on a device, whose kernels take only so many arguments.
const MOST_OPERANDS: usize = 48;

/// A library factors the matrices of a stack one by one, which smaller ones do not repay.
const SMALLEST_IN_STACK: usize = 128;

/// Offsets in a device's arena are multiples of this many bytes.
pub const DEVICE_ALIGNMENT: usize = 512;

/// A GPU, or anything else with a CUDA or OpenCL driver. It runs one task at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Part of the name that its driver must give it. An empty one suits any.
    pub name: String,
    /// Its place among all the devices of its host.
    pub index: usize,
    /// Of the whole device. A step is one launch of a kernel.
    pub speed: Speed,
    /// The bytes that plans and their kernels may take.
    pub memory: usize,
    /// From its rank's memory to its own.
    pub upload: Link,
    /// From its own memory to its rank's.
    pub download: Link,
    /// Which tasks it can run.
    pub abilities: Abilities,
}

/// What varies between devices in the kernels that they have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abilities {
    /// Double precision.
    pub double: bool,
    /// Matrix products and triangular solves.
    pub products: bool,
    /// LU and Cholesky factorisations.
    pub factors: bool,
    /// Fourier transforms, and the arithmetic of complex numbers.
    pub transforms: bool,
}

/// Which way a box crosses a bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Up,
    Down,
}

#[doc(hidden)]
impl Abilities {
    /// Whether `kernel` can run on operands of these `dtypes`.
    pub fn allows(self, kernel: &Kernel, dtypes: &[DType]) -> bool {
        let has = |dtype: &DType| match dtype.is_complex() {
            true => self.transforms && self.double,
            false => self.double || *dtype != DType::F64,
        };
        let factors =
            |matrix: Option<&DType>| self.factors && matrix.is_none_or(|it| it.is_float());
        dtypes.iter().all(has)
            && match kernel {
                Kernel::Map(program) => {
                    dtypes.len() <= MOST_OPERANDS
                        && program.types().is_some_and(|types| {
                            types.iter().all(has) && is_plain_on_complex(program, &types)
                        })
                }
                Kernel::Iota => true,
                Kernel::ArgReduce { .. } => !dtypes.iter().any(|dtype| dtype.is_complex()),
                Kernel::MatMul { .. } | Kernel::TriangularSolve { .. } => {
                    self.products && dtypes.iter().all(|dtype| dtype.is_float())
                }
                Kernel::Lu { .. } | Kernel::Cholesky => factors(dtypes.first()),
                Kernel::SwapRows { .. } => factors(dtypes.last()),
                Kernel::Fft { .. } => self.transforms,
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
                | Kernel::Host { .. } => false,
            }
    }

    /// Whether a plan should offer `task` to the device, which combines elements only in a tree.
    pub fn suit(self, graph: &TaskGraph, task: &Task) -> bool {
        let needs_order = |step: &Step| {
            let Kernel::Map(program) = &graph.kernels[step.kernel.index()] else { return false };
            program.outputs.iter().any(|output| {
                let dtype = || program.types().map(|types| types[output.value.index()]);
                output.fold.is_some_and(|fold| dtype().is_some_and(|dtype| fold.is_ordered(dtype)))
            })
        };
        let is_small_stack = |step: &Step| {
            matches!(graph.kernels[step.kernel.index()], Kernel::Lu { .. } | Kernel::Cholesky)
                && step.operands[0].shape().split_last_chunk().is_some_and(|(batch, &[_, side])| {
                    side < SMALLEST_IN_STACK && batch.iter().any(|&len| len > 1)
                })
        };
        self.suffice_for(graph, task)
            && !task.steps().any(|it| needs_order(it) || is_small_stack(it))
    }

    /// Whether every step that `task` would take on a device can run, and it uses no file.
    pub fn suffice_for(self, graph: &TaskGraph, task: &Task) -> bool {
        let array = |access: usize| &graph.arrays[task.accesses[access].array.index()];
        let dtype = |operand| dtype_of(graph, task, operand);
        let body = task.on_device.as_ref().map_or(&task.body, |lowered| &lowered.body);
        task.message.is_none()
            && (0..task.accesses.len()).all(|access| !array(access).role.is_file())
            && body.iter().flat_map(|run| &run.steps).all(|step| {
                let dtypes: Vec<DType> = step.operands.iter().map(dtype).collect();
                self.allows(&graph.kernels[step.kernel.index()], &dtypes)
            })
    }
}

fn dtype_of(graph: &TaskGraph, task: &Task, operand: &Operand) -> DType {
    match operand {
        Operand::Array { access, .. } => {
            graph.arrays[task.accesses[*access as usize].array.index()].ty.dtype
        }
        Operand::Scratch { dtype, .. } => *dtype,
        Operand::Counter { .. } => DType::I64,
    }
}

/// Whether `program` does no more with complex numbers than devices have formulae for.
fn is_plain_on_complex(program: &MapProgram, types: &[DType]) -> bool {
    use {BinaryFn::*, UnaryFn::*};
    let is_plain = |op: &ScalarOp| match op {
        ScalarOp::Apply(func, args) if types[args[0].index()].is_complex() => match func {
            Func::Unary(it) => {
                matches!(it, Neg | Abs | Conj | Real | Imag | Exp | IsNan | IsInf | IsFinite)
            }
            Func::Binary(it) => matches!(it, Add | Sub | Mul | Div | Eq | Ne),
            Func::Select | Func::Cast(_) => true,
        },
        ScalarOp::Apply(..) | ScalarOp::Load(_) | ScalarOp::Constant(_) => true,
    };
    let mut complex = program.outputs.iter().filter(|it| types[it.value.index()].is_complex());
    program.ops.iter().all(is_plain)
        && complex.all(|it| matches!(it.fold, None | Some(ReduceOp::Sum)))
}

/// The temporaries of a call of `kernel` on an array of this `shape` that no cut can spare.
#[doc(hidden)]
pub fn least_device_workspace(kernel: &Kernel, dtype: DType, shape: &[usize]) -> usize {
    let bytes =
        |axes| shape.iter().rev().take(axes).fold(dtype.size(), |n, &len| len.saturating_mul(n));
    if matches!(kernel, Kernel::Lu { .. } | Kernel::Cholesky) {
        // A copy by columns, and as much again for cuSOLVER.
        bytes(2).saturating_mul(2)
    } else if matches!(kernel, Kernel::Fft { .. }) {
        // A copy of one row, and up to eight for cuFFT where the length has a large prime factor.
        bytes(1).saturating_mul(9)
    } else {
        0
    }
}

impl Device {
    /// A middling card on a PCIe bus.
    pub fn typical(name: impl Into<String>, index: usize) -> Device {
        let bus = Link { latency: 15e-6, bandwidth: 10e9 };
        Device {
            name: name.into(),
            index,
            speed: Speed {
                dense_flops: 1e12,
                map_ops: 500e9,
                memory_bandwidth: 400e9,
                step_seconds: 10e-6,
                task_seconds: 20e-6,
                ..Speed::default()
            },
            memory: 4 << 30,
            upload: bus,
            download: bus,
            abilities: Abilities {
                double: true,
                products: true,
                factors: false,
                transforms: false,
            },
        }
    }

    /// The bytes for a plan's arena and scratch.
    #[doc(hidden)]
    pub fn budget(&self) -> usize {
        self.memory - self.workspace()
    }

    /// The bytes for the temporaries of kernels and their libraries.
    #[doc(hidden)]
    pub fn workspace(&self) -> usize {
        self.memory / 10
    }

    /// Whether each step of `task` can be cut so that its temporaries fit.
    #[doc(hidden)]
    pub fn has_workspace_for(&self, graph: &TaskGraph, task: &Task) -> bool {
        task.steps().all(|step| {
            let (kernel, first) = (&graph.kernels[step.kernel.index()], step.operands.first());
            let least = |it| least_device_workspace(kernel, dtype_of(graph, task, it), it.shape());
            first.map_or(0, least) <= self.workspace()
        })
    }

    #[doc(hidden)]
    pub fn bus(&self, way: Way) -> Link {
        match way {
            Way::Up => self.upload,
            Way::Down => self.download,
        }
    }
}

impl Plan {
    /// The tasks that devices run, each with its rank and its device.
    pub fn launches(&self) -> impl Iterator<Item = (&Task, usize, usize)> {
        self.programs.iter().enumerate().flat_map(move |(rank, program)| {
            program.instructions.iter().filter_map(move |instruction| match instruction.action {
                Action::Launch { task, device, .. } => {
                    Some((&self.graph.tasks[task.index()], rank, device))
                }
                _ => None,
            })
        })
    }

    /// The bytes of scratch that a device needs beside its arena.
    pub fn device_scratch(&self, rank: usize, device: usize) -> usize {
        let own = self.launches().filter(|launch| (launch.1, launch.2) == (rank, device));
        own.map(|(task, ..)| task.scratch_bytes).max().unwrap_or(0)
    }
}
