//! Lets a stencil replace the array that it reads, so that a chain of sweeps needs only one.
//!
//! The group is cut into bands. Each is computed into one of a few small arrays, and copied over
//! the old values once the last band that reads them has run.

use std::collections::VecDeque;

use partita_base::{ArrayType, Kernel, MapProgram, Region, Span};
use partita_ir::ValueId;
use partita_plan::{ArrayId, Mode, Operand, Owner, Role, Task};
use rustc_hash::FxHashMap;

use super::builder::{Body, Builder, array_box, operands_mut};
use super::stream::Streamer;
use super::{Tiling, grid};

/// Smaller arrays are not worth the copies.
const MIN_BYTES: usize = 16 << 20;

/// With less arithmetic for each element written, the copies would slow the group down.
const MIN_OPERATIONS: f64 = 50.0;

/// The bands in flight take at most one part in this many of the array. Thicker bands, which
/// save less, are for wide halos.
const SAVINGS: [usize; 2] = [4, 2];

/// A value that dies in a group, and the result of the same type that may replace it.
pub(super) type Replacement = (ValueId, ValueId);

/// The small arrays of each type through which an array is replaced. Successive sweeps share them.
pub(super) type Slots = FxHashMap<(ArrayId, ArrayType), VecDeque<ArrayId>>;

/// The bands that may be in flight: one for each machine, and those that wait for a neighbour.
fn slots(tiling: &Tiling) -> usize {
    if tiling.machines == 1 { 2 } else { tiling.machines + 2 }
}

/// The length of the bands, along the domain's first axis, if writing back pays.
pub(super) fn band_length<'a>(
    streamer: &mut Streamer<'a>,
    builder: &mut Builder<'a>,
    replacements: &[Replacement],
    tiling: &Tiling,
) -> Option<usize> {
    let arrays = arrays(builder, replacements);
    let is_large = builder.ty(arrays.first()?.0).bytes() >= MIN_BYTES;
    let mut shape = streamer.domain.shape();
    if !is_large || shape.is_empty() || tiling.ranks > 1 || tiling.tile.is_some() {
        return None;
    }
    let rows = shape[0];
    SAVINGS.into_iter().map(|saving| grid::part_length(rows, saving * slots(tiling))).find(|&len| {
        shape[0] = len;
        let band = streamer.trial(builder, &grid::middle(&streamer.domain, &shape));
        let elements = |array| boxes(&band, array).map(Region::elements).sum::<usize>();
        let written: usize = arrays.iter().map(|&(_, new)| elements(new)).sum();
        let has_thin_halo = |&(old, new): &(_, _)| 4 * elements(old) <= 5 * elements(new);
        let pays = band.work.map_ops >= MIN_OPERATIONS * written as f64;
        pays && written > 0 && arrays.iter().all(has_thin_halo)
    })
}

fn arrays(builder: &mut Builder, replacements: &[Replacement]) -> Vec<(ArrayId, ArrayId)> {
    replacements.iter().map(|&(old, new)| (builder.array(old), builder.array(new))).collect()
}

fn boxes(task: &Task, array: ArrayId) -> impl Iterator<Item = &Region> {
    task.accesses.iter().filter(move |access| access.array == array).map(|access| &access.region)
}

/// Makes the tasks from `first` on leave `new` in the array of `old`, if little of it has to wait
/// at any time. Says whether it did.
pub(super) fn apply(
    builder: &mut Builder,
    first: usize,
    (old, new): Replacement,
    tiling: &Tiling,
) -> bool {
    let (from, into) = (builder.array(new), builder.array(old));
    let Some(bands) = bands(&builder.tasks.tasks[first..], from, into) else { return false };
    let waiting = |at| bands.iter().filter(|band| (band.task..=band.due).contains(&at)).count();
    if bands.iter().map(|band| waiting(band.task)).max().is_none_or(|most| 2 * most > bands.len()) {
        return false;
    }
    let mut ty: ArrayType = builder.ty(from).clone();
    for (axis, len) in ty.shape.iter_mut().enumerate() {
        *len = bands.iter().map(|band| band.region[axis].len()).max().unwrap_or(0);
    }
    let source = builder.tasks.arrays[from.index()].source;
    let label = builder.label(vec!["copy"], source);
    let mut free = builder.band_slots.remove(&(into, ty.clone())).unwrap_or_else(|| {
        (0..slots(tiling)).map(|_| builder.new_array(ty.clone(), Role::Temporary, source)).collect()
    });
    let mut held: Vec<(&Band, ArrayId, Owner)> = Vec::new();
    for (index, mut task) in builder.tasks.tasks.split_off(first).into_iter().enumerate() {
        if let Some(band) = bands.iter().find(|band| band.task == index) {
            let slot = free.pop_front();
            let slot =
                slot.unwrap_or_else(|| builder.new_array(ty.clone(), Role::Temporary, source));
            redirect(&mut task, from, slot);
            held.push((band, slot, task.owner));
        }
        builder.tasks.tasks.push(task);
        for (band, slot, owner) in held.extract_if(.., |(band, ..)| band.due == index) {
            let stored = array_box(slot, &Region::whole(&band.region.shape()));
            let operands = vec![stored, array_box(into, &band.region)];
            let step =
                builder.step(Kernel::Map(MapProgram::copy(ty.dtype, None)), operands, source);
            let body = Body::once(vec![step]).defining(into, band.region.clone());
            // Both boxes were touched a moment ago, so only the writes reach memory.
            builder.push(body, &label, owner).work.memory_bytes = 0.0;
            free.push_back(slot);
        }
    }
    builder.band_slots.insert((into, ty), free);
    builder.overwrite(old, new);
    true
}

/// One task's part of the result.
struct Band {
    task: usize,
    region: Region,
    /// The task after which it may be copied.
    due: usize,
}

/// `None` unless each task that touches `from` only replaces one box of it.
fn bands(tasks: &[Task], from: ArrayId, into: ArrayId) -> Option<Vec<Band>> {
    let mut bands = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        let mut accesses = task.accesses.iter().filter(|access| access.array == from);
        let Some(access) = accesses.next() else { continue };
        if access.mode != Mode::Write || accesses.next().is_some() {
            return None;
        }
        let overlaps = |region: &Region| region.intersect(&access.region).is_some();
        let last_reader = tasks.iter().rposition(|task| boxes(task, into).any(overlaps));
        let due = last_reader.unwrap_or(0).max(index);
        bands.push(Band { task: index, region: access.region.clone(), due });
    }
    Some(bands)
}

/// Moves the task's box of `from` to the start of `slot`.
fn redirect(task: &mut Task, from: ArrayId, slot: ArrayId) {
    let at = task.accesses.iter().position(|access| access.array == from).expect("it has a band");
    let moved = &mut task.accesses[at];
    for operand in operands_mut(&mut task.body) {
        if let Operand::Array { access, view, .. } = operand
            && *access as usize == at
        {
            view.axes
                .iter_mut()
                .zip(moved.region.iter())
                .for_each(|(a, span)| a.start -= span.start);
        }
    }
    moved.array = slot;
    moved.region = moved.region.iter().map(|span| Span::new(0, span.len())).collect();
}
