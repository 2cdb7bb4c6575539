//! Assembles the task graph: its arrays, its kernels, and tasks from their steps.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use partita_base::{ArrayType, IndexMap, Kernel, Region, Strides};
use partita_ir::{Graph, Op, SourceId, ValueId, along_rows};
use partita_plan::{
    Access, ArrayId, ArrayInfo, KernelId, Loop, Mode, Operand, Owner, Role, Step, Task, TaskGraph,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::staging::FileArrays;
use super::write_back::Slots;
use super::{Room, cost};
use crate::options::Chunking;

pub(super) struct Builder<'a> {
    graph: &'a Graph,
    pub tasks: TaskGraph,
    pub room: Room,
    pub files: FileArrays,
    pub chunks: Vec<Chunking>,
    pub band_slots: Slots,
    /// How many cores may share one task.
    pub cores: usize,
    pub is_wide: bool,
    /// Whether sums may be taken in another order than NumPy's.
    pub may_round: bool,
    /// Where each run of tasks ends that do alike work on different boxes.
    pub batches: Vec<usize>,
    /// By a hash of a body without its positions, which alike ranks share.
    widths: FxHashMap<u64, usize>,
    array_of: Vec<Option<ArrayId>>,
    kernel_ids: FxHashMap<Kernel, KernelId>,
    names: FxHashMap<Vec<&'a str>, Arc<[String]>>,
}

/// What a task is called in reports.
#[derive(Clone)]
pub(super) struct Label {
    pub operations: Arc<[String]>,
    pub source: SourceId,
}

/// A task's steps. Until [`Builder::task`] finds the accesses, array operands name arrays.
#[derive(Default)]
pub(super) struct Body {
    pub loops: Vec<Loop>,
    pub scratch_bytes: usize,
    /// The boxes that the task replaces whole.
    pub defines: Vec<(ArrayId, Region)>,
}

impl Body {
    /// Steps that run once and need no scratch.
    pub(super) fn once(steps: Vec<Step>) -> Body {
        Body { loops: vec![Loop { count: 1, steps }], ..Body::default() }
    }

    pub(super) fn defining(mut self, array: ArrayId, region: Region) -> Body {
        self.defines.push((array, region));
        self
    }
}

/// A view of an array as an operand of a [`Body`].
pub(super) fn array_view(array: ArrayId, view: IndexMap) -> Operand {
    Operand::Array { access: array.0, view, advance: Strides::new() }
}

/// A box of an array as an operand of a [`Body`].
pub(super) fn array_box(array: ArrayId, region: &Region) -> Operand {
    array_view(array, IndexMap::window(region))
}

/// Every operand of every step of `loops`.
pub(super) fn operands_mut(loops: &mut [Loop]) -> impl Iterator<Item = &mut Operand> {
    loops.iter_mut().flat_map(|run| &mut run.steps).flat_map(|step| &mut step.operands)
}

/// Points the array operands of `loops` at other accesses: `numbers[old]` is the new position.
pub(super) fn renumber_accesses(loops: &mut [Loop], numbers: &[u32]) {
    for operand in operands_mut(loops) {
        if let Operand::Array { access, .. } = operand {
            *access = numbers[*access as usize];
        }
    }
}

impl<'a> Builder<'a> {
    pub(super) fn new(graph: &'a Graph, room: Room) -> Builder<'a> {
        let tasks = TaskGraph { sources: graph.sources().to_vec(), ..TaskGraph::default() };
        let array_of = vec![None; graph.value_count()];
        let (files, band_slots, kernel_ids, names, batches, widths) = Default::default();
        let mut builder = Builder {
            graph,
            tasks,
            room,
            files,
            chunks: Vec::new(),
            band_slots,
            cores: 1,
            is_wide: false,
            may_round: false,
            batches,
            widths,
            array_of,
            kernel_ids,
            names,
        };
        builder.tasks.inputs = graph.inputs().iter().map(|&input| builder.array(input)).collect();
        builder
    }

    pub(super) fn finish(&mut self, outputs: &[ValueId]) {
        for (index, &output) in outputs.iter().enumerate() {
            let array = self.array(output);
            self.tasks.arrays[array.index()].role = Role::Output(index as u32);
            self.tasks.outputs.push(array);
        }
    }

    pub(super) fn end_batch(&mut self) {
        self.batches.push(self.tasks.tasks.len());
    }

    /// The array that holds `value`.
    pub(super) fn array(&mut self, value: ValueId) -> ArrayId {
        if let Some(array) = self.array_of[value.index()] {
            return array;
        }
        let node = self.graph.producer(value);
        let role = match &node.op {
            Op::Input { index, .. } => Role::Input(*index),
            Op::Constant { bytes, .. } => Role::Constant(bytes.clone()),
            Op::Scalar(_)
            | Op::Iota(_)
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
            | Op::Pcg64(_)
            | Op::Sparse(_)
            | Op::Scatter { .. }
            | Op::Linalg(_)
            | Op::Check(_)
            | Op::Host(_)
            | Op::Start(_)
            | Op::Wait(_)
            | Op::Control(_) => Role::Temporary,
        };
        let array = self.new_array(self.graph.ty(value).clone(), role, node.source);
        *self.array_of[value.index()].insert(array)
    }

    pub(super) fn assign(&mut self, value: ValueId, array: ArrayId) {
        self.array_of[value.index()] = Some(array);
    }

    /// Gives `result` the array of the operand that it overwrites.
    pub(super) fn overwrite(&mut self, operand: ValueId, result: ValueId) {
        self.array_of[result.index()] = Some(self.array(operand));
    }

    pub(super) fn new_array(&mut self, ty: ArrayType, role: Role, source: SourceId) -> ArrayId {
        self.tasks.arrays.push(ArrayInfo { ty, role, source });
        ArrayId::new(self.tasks.arrays.len() - 1)
    }

    pub(super) fn ty(&self, array: ArrayId) -> &ArrayType {
        &self.tasks.arrays[array.index()].ty
    }

    pub(super) fn kernel(&mut self, kernel: Kernel) -> KernelId {
        *self.kernel_ids.entry(kernel).or_insert_with_key(|kernel| {
            self.tasks.kernels.push(kernel.clone());
            KernelId::new(self.tasks.kernels.len() - 1)
        })
    }

    pub(super) fn step(
        &mut self,
        kernel: Kernel,
        operands: Vec<Operand>,
        source: SourceId,
    ) -> Step {
        Step { kernel: self.kernel(kernel), operands, source }
    }

    pub(super) fn label(&mut self, names: Vec<&'a str>, source: SourceId) -> Label {
        let owned = |names: &Vec<&str>| names.iter().map(ToString::to_string).collect();
        Label { operations: self.names.entry(names).or_insert_with_key(owned).clone(), source }
    }

    /// Appends a task.
    pub(super) fn push(&mut self, body: Body, label: &Label, owner: Owner) -> &mut Task {
        let mut task = self.task(body, label, owner);
        if self.cores > 1 && cost::seconds(&task.work) >= super::MIN_TASK_SECONDS {
            let speed_up = || task.speed_up(&self.tasks, self.cores).round() as usize;
            task.width = *self.widths.entry(outline(&task)).or_insert_with(speed_up);
        }
        self.tasks.tasks.push(task);
        self.tasks.tasks.last_mut().expect("just pushed")
    }

    /// Finds what `body` touches and what it costs.
    pub(super) fn task(&self, mut body: Body, label: &Label, owner: Owner) -> Task {
        let mut work = self.files.stage(&self.tasks, &mut body);
        let define = |(array, region)| Access { array, region, mode: Mode::Write };
        let mut accesses: Vec<Access> = body.defines.into_iter().map(define).collect();
        let mut is_written: SmallVec<[bool; 4]> = smallvec::smallvec![false; accesses.len()];
        // Finite for an array that is touched only where indices point.
        let mut most_bytes: SmallVec<[f64; 4]> = smallvec::smallvec![f64::INFINITY; accesses.len()];

        for Loop { count, steps } in &mut body.loops {
            for step in steps {
                let kernel = &self.tasks.kernels[step.kernel.index()];
                let dtype = match step.operands.first() {
                    Some(Operand::Array { access, .. }) => self.ty(ArrayId(*access)).dtype,
                    Some(Operand::Scratch { dtype, .. }) => *dtype,
                    Some(Operand::Counter { .. }) | None => partita_base::DType::I64,
                };
                work.add(&cost::step_work(kernel, &step.operands, dtype), *count as f64);
                let inputs = kernel.inputs(step.operands.len());
                let picked = cost::picked(kernel, &step.operands);
                for (index, operand) in step.operands.iter_mut().enumerate() {
                    if let Operand::Array { access, view, advance } = operand {
                        let mode = if index < inputs { Mode::Read } else { Mode::Update };
                        let region = view.swept(advance, 0..*count);
                        let picks = picked.filter(|(table, _)| *table == index);
                        let dtype = self.ty(ArrayId(*access)).dtype;
                        *access = add_access(&mut accesses, ArrayId(*access), region, mode);
                        most_bytes.resize(accesses.len(), 0.0);
                        most_bytes[*access as usize] +=
                            picks.map_or(f64::INFINITY, |(_, it)| it.bytes(dtype) * *count as f64);
                        match is_written.get_mut(*access as usize) {
                            Some(written) if mode.writes() => *written = true,
                            // A map that works in place reads the box that it replaces.
                            Some(false) => accesses[*access as usize].mode = Mode::Update,
                            Some(true) | None => {}
                        }
                    }
                }
            }
        }
        for (access, most) in accesses.iter().zip(most_bytes) {
            let bytes = cost::memory_bytes(self.ty(access.array), &access.region);
            work.memory_bytes += access.mode.passes() * bytes.min(most);
        }
        Task {
            accesses,
            body: body.loops,
            scratch_bytes: body.scratch_bytes,
            work,
            width: 1,
            operations: label.operations.clone(),
            source: label.source,
            owner,
            ranks: None,
            message: None,
            exchange: None,
            on_device: None,
        }
    }
}

/// Tasks whose lengths agree in their first two bits are about as wide.
fn outline(task: &Task) -> u64 {
    let rough = |len: usize| (len.leading_zeros(), len >> len.max(2).ilog2().saturating_sub(1));
    let mut hasher = rustc_hash::FxHasher::default();
    for Loop { count, steps } in &task.body {
        (rough(*count), steps.len()).hash(&mut hasher);
        for operand in steps.iter().flat_map(|step| &step.operands) {
            operand.shape().iter().for_each(|&len| rough(len).hash(&mut hasher));
            if let Operand::Array { advance, .. } = operand {
                advance.iter().for_each(|&by| (by == 0).hash(&mut hasher));
            }
        }
    }
    hasher.finish()
}

/// The index of an access that covers `region`. Nearby boxes share one; distant ones do not,
/// since what lies between them would be sent and waited for in vain.
fn add_access(accesses: &mut Vec<Access>, array: ArrayId, region: Region, mode: Mode) -> u32 {
    for (index, access) in accesses.iter_mut().enumerate().filter(|(_, a)| a.array == array) {
        if access.region.contains(&region) && (access.mode.writes() || !mode.writes()) {
            return index as u32;
        }
        if access.mode == mode && is_compact(&access.region, &region) {
            access.region = access.region.hull(&region);
            return index as u32;
        }
    }
    accesses.push(Access { array, region, mode });
    accesses.len() as u32 - 1
}

/// Whether the hull of two boxes holds little that neither does.
pub(super) fn is_compact(a: &Region, b: &Region) -> bool {
    let apart = a.elements() + b.elements();
    a.hull(b).elements() <= apart + apart / 8
}
