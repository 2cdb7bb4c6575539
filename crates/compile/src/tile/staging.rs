//! Moves the boxes of files through scratch.
//!
//! Just before a body becomes a task, each of its operands in a file is moved to memory, with a step
//! that copies it from or to there. So a task reads only the block that it is at, and reads it again
//! rather than keep it.

use partita_base::{DType, IndexMap, Region, Strides, dense_strides};
use partita_ir::SourceId;
use partita_plan::{ArrayId, KernelId, Loop, Operand, Step, TaskGraph, Work};
use rustc_hash::FxHashMap;

use super::builder::{Body, array_box, is_compact, operands_mut};

/// How much slower than in memory a byte moves from, and to, the system's cache of a file.
pub(crate) const SLOWDOWN: [f64; 2] = [3.0, 10.0];

/// What one system call that reads, and one that writes, costs in calls of kernels.
const CALL_STEPS: [f64; 2] = [10.0, 60.0];

/// The runtime reads runs that start this close together in one call, with their gaps.
const NEAR_BYTES: usize = 4096;

/// An array in a file.
struct File {
    copy: KernelId,
    /// For a saved array: the one in memory that gathers a tile which its task visits repeatedly.
    twin: Option<ArrayId>,
}

/// The arrays of a task graph that lie in files.
#[derive(Default)]
pub(super) struct FileArrays(FxHashMap<ArrayId, File>);

/// A part of a file that moves to or from scratch in each round of a loop.
struct Parcel {
    array: ArrayId,
    view: IndexMap,
    advance: Strides,
    /// The box that the view is, unless it skips most of that.
    frame: Option<Region>,
    source: SourceId,
    offset: usize,
}

struct Stager<'s> {
    files: &'s FileArrays,
    graph: &'s TaskGraph,
    /// Of scratch, in the current loop.
    end: usize,
    work: Work,
}

impl FileArrays {
    /// `copy` is the kernel that copies its elements. Only a saved array has a `twin`.
    pub(super) fn add(&mut self, array: ArrayId, copy: KernelId, twin: Option<ArrayId>) {
        self.0.insert(array, File { copy, twin });
    }

    /// Leaves `body` with no operand in a file but those of copies, and gives what these cost.
    pub(super) fn stage(&self, graph: &TaskGraph, body: &mut Body) -> Work {
        let mut stager = Stager { files: self, graph, end: 0, work: Work::default() };
        if self.0.is_empty() {
            return stager.work;
        }
        let last_writes = stager.gather_tiles(body);
        let start = body.scratch_bytes;
        for mut run in std::mem::take(&mut body.loops) {
            stager.end = start;
            let once = stager.read_blocks(&mut run);
            stager.write_blocks(&mut run);
            body.loops.extend([Loop { count: 1, steps: once }, run]);
            body.scratch_bytes = body.scratch_bytes.max(stager.end);
        }
        body.loops.push(Loop { count: 1, steps: last_writes });
        body.loops.retain(|run| !run.steps.is_empty());
        stager.work
    }
}

impl Stager<'_> {
    fn dtype(&self, array: ArrayId) -> DType {
        self.graph.arrays[array.index()].ty.dtype
    }

    /// The part of a file that `operand` is, if that is saved or loaded as asked.
    fn parcel(&self, operand: &Operand, is_saved: bool, source: SourceId) -> Option<Parcel> {
        let Operand::Array { access, view, advance } = operand else { return None };
        let array = ArrayId(*access);
        self.files.0.get(&array).filter(|file| file.twin.is_some() == is_saved)?;
        let footprint = view.footprint().expect("an empty operand is passed as scratch");
        let mut distinct = view.clone().canonical();
        for axis in 0..view.shape.len() {
            if distinct.axes.iter().all(|along| along.view_axis() != Some(axis)) {
                distinct.shape[axis] = 1;
            }
        }
        let frame = (footprint.elements() <= 2 * distinct.elements()).then_some(footprint);
        let view = frame.as_ref().map_or(distinct, IndexMap::window);
        Some(Parcel { array, view, advance: advance.clone(), frame, source, offset: 0 })
    }

    fn allocate(&mut self, parcel: &mut Parcel) {
        parcel.offset = self.end.next_multiple_of(64);
        self.end = parcel.offset + parcel.view.elements() * self.dtype(parcel.array).size();
    }

    /// Points `operand` at its elements in the scratch of `parcel`.
    fn redirect(&self, operand: &mut Operand, parcel: &Parcel) {
        let Operand::Array { view, .. } = operand else { return };
        let (dtype, mut dense) = (self.dtype(parcel.array), dense_strides(&parcel.view.shape));
        let (first, strides) = match &parcel.frame {
            Some(frame) => view.locate(frame, &dense),
            None => {
                let axes = dense.iter_mut().zip(&parcel.view.shape);
                axes.filter(|(_, len)| **len == 1).for_each(|(stride, _)| *stride = 0);
                (0, dense)
            }
        };
        let offset = parcel.offset + first as usize * dtype.size();
        *operand = Operand::Scratch { dtype, offset, shape: view.shape.clone(), strides };
    }

    fn transfer(&mut self, parcel: Parcel, rounds: usize) -> Step {
        let Parcel { array, view, advance, source, offset, .. } = parcel;
        let File { copy, twin } = self.files.0[&array];
        self.charge(array, &view, rounds);
        let (shape, strides) = (view.shape.clone(), dense_strides(&view.shape));
        let mut operands = vec![
            Operand::Array { access: array.0, view, advance },
            Operand::Scratch { dtype: self.dtype(array), offset, shape, strides },
        ];
        if twin.is_some() {
            operands.reverse();
        }
        Step { kernel: copy, operands, source }
    }

    fn charge(&mut self, array: ArrayId, view: &IndexMap, rounds: usize) {
        let (ty, writes) =
            (&self.graph.arrays[array.index()].ty, self.files.0[&array].twin.is_some());
        let (_, strides) = view.locate(&Region::whole(&ty.shape), &dense_strides(&ty.shape));
        let axes = strides.iter().map(|stride| stride.unsigned_abs()).zip(&view.shape);
        let mut axes: Vec<_> = axes.filter(|(_, len)| **len > 1).collect();
        axes.sort_unstable();
        let (mut run, mut spacing) = (1, usize::MAX);
        for (stride, len) in axes {
            if stride != run {
                spacing = stride.saturating_mul(ty.dtype.size());
                break;
            }
            run *= len;
        }
        let runs = (view.elements() / run) as f64;
        let (bytes, steps) = match spacing <= NEAR_BYTES && !writes {
            true => (runs * spacing as f64, runs / 8.0),
            false => {
                (runs * (run * ty.dtype.size()) as f64, runs * CALL_STEPS[usize::from(writes)])
            }
        };
        let memory_bytes = bytes * SLOWDOWN[usize::from(writes)];
        self.work.add(&Work { memory_bytes, steps, ..Work::default() }, rounds as f64);
    }

    /// Starts each round with its reads. Gives those that are the same in every round instead.
    fn read_blocks(&mut self, run: &mut Loop) -> Vec<Step> {
        let (mut parcels, mut readers) = (Vec::<Parcel>::new(), Vec::new());
        for Step { operands, source, .. } in &mut run.steps {
            for operand in operands {
                let Some(new) = self.parcel(operand, false, *source) else { continue };
                let shared = parcels.iter_mut().position(|parcel| parcel.absorb(&new));
                readers.push((operand, shared.unwrap_or(parcels.len())));
                parcels.extend(shared.is_none().then_some(new));
            }
        }
        parcels.iter_mut().for_each(|parcel| self.allocate(parcel));
        readers.into_iter().for_each(|(operand, at)| self.redirect(operand, &parcels[at]));
        let (fixed, moving): (Vec<_>, Vec<_>) =
            parcels.into_iter().partition(|parcel| parcel.advance.is_empty());
        let rounds = run.count;
        run.steps.splice(..0, moving.into_iter().map(|parcel| self.transfer(parcel, rounds)));
        fixed.into_iter().map(|parcel| self.transfer(parcel, 1)).collect()
    }

    /// Follows each step that stores a block of a file with the write of that block.
    fn write_blocks(&mut self, run: &mut Loop) {
        for mut step in std::mem::take(&mut run.steps) {
            let mut writes = Vec::new();
            for operand in &mut step.operands {
                let Some(mut parcel) = self.parcel(operand, true, step.source) else { continue };
                self.allocate(&mut parcel);
                self.redirect(operand, &parcel);
                writes.push(self.transfer(parcel, run.count));
            }
            run.steps.push(step);
            run.steps.append(&mut writes);
        }
    }

    /// Moves to memory the saved tiles that are not simply stored, block by block. Gives the steps
    /// that write them once they are complete.
    fn gather_tiles(&mut self, body: &mut Body) -> Vec<Step> {
        let mut writes = Vec::new();
        for (array, region) in body.defines.clone() {
            let Some(&File { copy, twin: Some(twin) }) = self.files.0.get(&array) else { continue };
            let mut steps = body.loops.iter().flat_map(|run| &run.steps);
            let Some(step) = steps.find(|step| !self.only_stores(step, array)) else { continue };
            let operands = vec![array_box(twin, &region), array_box(array, &region)];
            writes.push(Step { kernel: copy, operands, source: step.source });
            self.charge(array, &IndexMap::window(&region), 1);
            body.defines.push((twin, region));
            for operand in operands_mut(&mut body.loops) {
                match operand {
                    Operand::Array { access, .. } if *access == array.0 => *access = twin.0,
                    _ => {}
                }
            }
        }
        writes
    }

    /// Whether all that `step` does with `array` is to replace whole boxes of it.
    fn only_stores(&self, step: &Step, array: ArrayId) -> bool {
        let kernel = &self.graph.kernels[step.kernel.index()];
        let inputs = kernel.inputs(step.operands.len());
        step.operands.iter().enumerate().all(|(position, operand)| match operand {
            Operand::Array { access, view, .. } if *access == array.0 => {
                let fills = view.footprint().is_some_and(|all| all.elements() == view.elements());
                fills && position.checked_sub(inputs).is_some_and(|it| kernel.replaces(it))
            }
            _ => true,
        })
    }
}

impl Parcel {
    /// Grows to hold `other` too, if one read of both wastes little.
    fn absorb(&mut self, other: &Parcel) -> bool {
        if (self.array, &self.advance) != (other.array, &other.advance) {
            return false;
        }
        match (&mut self.frame, &other.frame) {
            (Some(frame), Some(more)) if is_compact(frame, more) => {
                *frame = frame.hull(more);
                self.view = IndexMap::window(frame);
                true
            }
            (None, None) => self.view == other.view,
            _ => false,
        }
    }
}
