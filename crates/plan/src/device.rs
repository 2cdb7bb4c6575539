//! Devices: machines with a memory of their own, which a bus joins to their rank's.

use partita_base::{DType, Kernel};
use serde::{Deserialize, Serialize};

use crate::{Action, Link, Operand, Plan, Speed, Step, Task, TaskGraph};

/// The most operands that a map may have on a device, whose kernels take only so many arguments.
const MOST_OPERANDS: usize = 48;

/// Offsets in a device's arena are multiples of this many bytes.
pub const DEVICE_ALIGNMENT: usize = 512;

/// A GPU, or anything else with an OpenCL driver. It runs one task at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Part of the name that its driver must give it. An empty one suits any.
    pub name: String,
    /// Its place among all the devices of its host.
    pub index: usize,
    /// Of the whole device. A step is one launch of a kernel.
    pub speed: Speed,
    /// The bytes that one allocation may have.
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
        let has = |dtype: &DType| !dtype.is_complex() && (self.double || *dtype != DType::F64);
        dtypes.iter().all(has)
            && match kernel {
                Kernel::Map(program) => {
                    dtypes.len() <= MOST_OPERANDS
                        && program.types().is_some_and(|types| types.iter().all(has))
                }
                Kernel::Iota | Kernel::ArgReduce { .. } => true,
                Kernel::MatMul { .. } | Kernel::TriangularSolve { .. } => {
                    self.products && dtypes.iter().all(|dtype| dtype.is_float())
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
        self.suffice_for(graph, task) && !task.steps().any(needs_order)
    }

    /// Whether every step that `task` would take on a device can run, and it uses no file.
    pub fn suffice_for(self, graph: &TaskGraph, task: &Task) -> bool {
        let array = |access: usize| &graph.arrays[task.accesses[access].array.index()];
        let dtype = |operand: &Operand| match operand {
            Operand::Array { access, .. } => array(*access as usize).ty.dtype,
            Operand::Scratch { dtype, .. } => *dtype,
            Operand::Counter { .. } => DType::I64,
        };
        let body = task.on_device.as_ref().map_or(&task.body, |lowered| &lowered.body);
        task.message.is_none()
            && (0..task.accesses.len()).all(|access| !array(access).role.is_file())
            && body.iter().flat_map(|run| &run.steps).all(|step| {
                let dtypes: Vec<DType> = step.operands.iter().map(dtype).collect();
                self.allows(&graph.kernels[step.kernel.index()], &dtypes)
            })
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
            abilities: Abilities { double: true, products: true },
        }
    }

    /// The bytes for a plan's arena and scratch. The rest is for the kernels' own workspaces.
    #[doc(hidden)]
    pub fn budget(&self) -> usize {
        self.memory - self.memory / 10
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
