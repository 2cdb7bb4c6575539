//! Chooses a group's tile and block shapes by the cost of lowering trial boxes.

use partita_base::{Region, Shape};
use partita_plan::{Operand, Role, Task};

use super::builder::Builder;
use super::group::Group;
use super::stream::Streamer;
use super::{MOST_STEP_SECONDS, Room, Tiling, cost, grid};

/// Blocks fold into a loop along one axis only, and each row of them takes time to plan.
const MOST_BRIEF_ROWS: usize = 64;

/// A group with no larger value is one block of one task.
const SINGLE_BLOCK_ELEMENTS: usize = 2048;

/// How often the bytes of a partial result count, since it must be combined with the others.
pub(super) const PARTIAL_WEIGHT: f64 = 4.0;

/// How often the bytes of a tile count if it shares its chunks, which may be decoded again for each.
const SPLIT_CHUNK_WEIGHT: f64 = 16.0;

/// The shapes of the group's tiles and of the blocks in them. With a `band`, tiles have that length
/// along the first axis, and are whole along the others.
pub(super) fn choose<'a>(
    streamer: &mut Streamer<'a>,
    builder: &mut Builder<'a>,
    group: &Group,
    tiling: &Tiling,
    band: Option<usize>,
) -> (Shape, Shape) {
    let whole = streamer.domain.shape();
    let is_small = group.size <= SINGLE_BLOCK_ELEMENTS && builder.room.tile_bytes.is_none();
    if tiling.tile.is_none() && (whole.is_empty() || is_small) {
        return (whole.clone(), whole);
    }
    let mut chooser = Chooser { streamer, builder };
    let tile = match (tiling.tile, band) {
        (Some(side), _) => whole.iter().map(|&len| len.min(side)).collect(),
        (None, Some(band)) => [band].into_iter().chain(whole[1..].iter().copied()).collect(),
        (None, None) => chooser.tile(group, tiling),
    };
    let tile = chooser.within_room(tile);
    let block = match tiling.block {
        Some(side) => tile.iter().map(|&len| len.min(side)).collect(),
        None => chooser.block(&tile),
    };
    let is_free = tiling.tile.is_none() && tiling.block.is_none() && band.is_none();
    match chooser.tile_of_one_chunk(&tile, &block).filter(|_| is_free) {
        Some(tile) => (tile.clone(), chooser.block(&tile)),
        None => (tile, block),
    }
}

pub(super) struct Chooser<'c, 'a> {
    pub streamer: &'c mut Streamer<'a>,
    pub builder: &'c mut Builder<'a>,
}

impl Chooser<'_, '_> {
    pub(super) fn trial(&mut self, shape: &[usize]) -> Task {
        let cell: Region = grid::middle(&self.streamer.domain, shape);
        self.streamer.trial(self.builder, &cell)
    }

    fn touched_bytes(&self, task: &Task, weight_of_writes: f64) -> f64 {
        let bytes = |access: &partita_plan::Access| {
            let weight = if access.mode.writes() { weight_of_writes } else { 1.0 };
            weight * cost::touched_bytes(self.builder.ty(access.array), &access.region)
        };
        task.accesses.iter().map(bytes).sum()
    }

    /// Cuts the domain into enough tiles for the machines, where that moves the fewest bytes.
    fn tile(&mut self, group: &Group, tiling: &Tiling) -> Shape {
        let whole = self.streamer.domain.shape();
        let seconds = cost::seconds(&self.trial(&whole).work);
        // Spare tiles let a core that is ahead take over, but each repacks a product's operands.
        let mut wanted = tiling.task_count(seconds, if group.is_compute_bound { 2 } else { 4 });
        let is_triangular = self.streamer.is_triangular() && !self.streamer.reduces_along(0);
        if is_triangular && seconds > 1e-3 {
            wanted = wanted.max(if group.is_compute_bound { 4 * tiling.machines - 3 } else { 16 });
        }
        self.cut(&whole, wanted.min(self.streamer.most_tiles()), PARTIAL_WEIGHT)
    }

    /// The shape that cuts a box of this one into so many, where that moves the fewest bytes.
    pub(super) fn cut(&mut self, whole: &Shape, wanted: usize, partial_weight: f64) -> Shape {
        let mut parts: Shape = smallvec::smallvec![1; whole.len()];
        let unit = self.streamer.grain.unit(whole, wanted);
        let length = |axis: usize, parts: usize| match unit[axis] {
            1 => grid::part_length(whole[axis], parts),
            unit => whole[axis].min(whole[axis].div_ceil(parts).next_multiple_of(unit)),
        };
        let shape_of = |parts: &[usize]| -> Shape {
            parts.iter().enumerate().map(|(axis, &parts)| length(axis, parts)).collect()
        };
        for factor in prime_factors(wanted) {
            let mut best: Option<(f64, usize)> = None;
            for axis in (0..whole.len()).filter(|&axis| parts[axis] * unit[axis] < whole[axis]) {
                let mut finer = parts.clone();
                finer[axis] *= factor;
                let shape = shape_of(&finer);
                let is_partial =
                    (0..whole.len()).any(|a| finer[a] > 1 && self.streamer.reduces_along(a));
                let task = self.trial(&shape);
                let bytes =
                    self.touched_bytes(&task, if is_partial { partial_weight } else { 1.0 });
                // On a near tie the outer axis wins, so that successive groups cut alike.
                if best.is_none_or(|(least, _)| bytes < 0.9 * least) {
                    best = Some((bytes, axis));
                }
            }
            if let Some((_, axis)) = best {
                parts[axis] *= factor;
            }
        }
        shape_of(&parts)
    }

    /// Halves a tile until it touches little enough of each large temporary. Its cuts then fall on
    /// powers of two, so that the tiles of successive groups nest instead of chaining into one buffer.
    pub(super) fn within_room(&mut self, tile: Shape) -> Shape {
        let Some(limit) = self.builder.room.tile_bytes else { return tile };
        let whole = self.streamer.domain.shape();
        let task = self.trial(&whole);
        if self.bytes_over(&task, limit) == 0 {
            return tile;
        }
        let grain = self.streamer.grain.clone();
        let nested = |(axis, &len)| if len < whole[axis] { grain.nested(axis, len) } else { len };
        let mut shape: Shape = tile.iter().enumerate().map(nested).collect();
        loop {
            let task = self.trial(&shape);
            let excess = self.bytes_over(&task, limit);
            let mut best: Option<(f64, Shape)> = None;
            for axis in (0..shape.len()).filter(|&axis| excess > 0 && shape[axis] > 1) {
                let mut finer = shape.clone();
                finer[axis] = grain.nested(axis, shape[axis] - 1);
                let task = self.trial(&finer);
                let weight = if self.streamer.reduces_along(axis) { PARTIAL_WEIGHT } else { 1.0 };
                let kept = finer[axis] as f64 / shape[axis] as f64;
                let helps =
                    self.bytes_over(&task, limit) as f64 <= excess as f64 * (4.0 + kept) / 5.0;
                let splits_chunks = grain.along(axis).is_some_and(|chunk| finer[axis] < chunk);
                let bytes = self.touched_bytes(&task, weight) / kept;
                let bytes = if splits_chunks { SPLIT_CHUNK_WEIGHT * bytes } else { bytes };
                if helps && best.as_ref().is_none_or(|(least, _)| bytes < 0.9 * least) {
                    best = Some((bytes, finer));
                }
            }
            let Some((_, finer)) = best else { return shape };
            shape = finer;
        }
    }

    /// The bytes of the boxes, each larger than `limit`, that may need room in the arena.
    fn bytes_over(&self, task: &Task, limit: usize) -> usize {
        let bytes = |access: &partita_plan::Access| {
            let info = &self.builder.tasks.arrays[access.array.index()];
            let is_held = matches!(info.role, Role::Temporary | Role::Saved(_));
            is_held.then(|| self.builder.tasks.bytes(access.array, &access.region))
        };
        task.accesses.iter().filter_map(bytes).filter(|&bytes| bytes > limit).sum()
    }

    pub(super) fn block(&mut self, tile: &Shape) -> Shape {
        let task = self.trial(tile);
        let shape = match self.streamer.is_single_stage() && task.scratch_bytes == 0 {
            true => tile.clone(),
            false => self.cached_block(tile, &task),
        };
        let shape = self.block_of_chunks(tile, &shape).unwrap_or(shape);
        if cost::seconds(&task.work) > MOST_STEP_SECONDS { self.brief(tile, shape) } else { shape }
    }

    /// Halves a block of `tile` until it is soon done, or another cut would cost too much.
    fn brief(&mut self, tile: &[usize], mut shape: Shape) -> Shape {
        let rows = |shape: &Shape| {
            let counts = tile.iter().zip(shape).map(|(all, &len)| all.div_ceil(len));
            counts.clone().fold(1, usize::saturating_mul) / counts.max().unwrap_or(1)
        };
        let mut seconds = cost::seconds(&self.trial(&shape).work);
        while seconds > MOST_STEP_SECONDS {
            let halves = (0..shape.len()).filter(|&axis| shape[axis] > 1).map(|axis| {
                let mut half = shape.clone();
                half[axis] = half[axis].div_ceil(2);
                half
            });
            let timed = halves
                .filter(|half| rows(half) <= MOST_BRIEF_ROWS.max(rows(&shape)))
                .map(|half| (cost::seconds(&self.trial(&half).work), half));
            let best = timed.min_by(|a, b| a.0.total_cmp(&b.0));
            let Some(best) = best.filter(|half| half.0 < 0.53 * seconds) else { break };
            (seconds, shape) = best;
        }
        shape
    }

    /// Halves the tile, whose `task` is one block, and keeps the shape with the least time per element.
    fn cached_block(&mut self, tile: &Shape, task: &Task) -> Shape {
        let (time, mut resident) = self.judge(task, tile, tile);
        let mut best = (time, tile.clone());
        let mut parts: Shape = smallvec::smallvec![1; tile.len()];
        let mut shape = tile.clone();
        let (mut scratch, room) = (task.scratch_bytes, self.builder.room.scratch_bytes);
        let cache = self.builder.room.cache_bytes as f64;
        while resident > cache / 4.0 || scratch > room {
            // Far from the cache's size, larger strides save trials.
            let factor = if resident > 64.0 * cache { 4 } else { 2 };
            let mut step: Option<(f64, f64, usize, Shape, usize)> = None;
            for axis in (0..tile.len()).filter(|&axis| shape[axis] > 1) {
                let mut finer = shape.clone();
                finer[axis] = grid::part_length(tile[axis], parts[axis] * factor);
                let task = self.trial(&finer);
                let (time, resident) = self.judge(&task, &finer, tile);
                let helps = scratch <= room || task.scratch_bytes < scratch - scratch / 8;
                if helps && step.as_ref().is_none_or(|(least, ..)| time < *least) {
                    step = Some((time, resident, axis, finer, task.scratch_bytes));
                }
            }
            let Some((time, next_resident, axis, finer, next_scratch)) =
                step.filter(|step| step.0 < 2.0 * best.0 || scratch > room)
            else {
                break;
            };
            parts[axis] *= factor;
            (shape, resident) = (finer, next_resident);
            if time < best.0 || scratch > room {
                best = (time, shape.clone());
            }
            scratch = next_scratch;
        }
        best.1
    }

    /// The time of a tile made of such blocks, and the bytes that one block keeps at hand.
    pub(super) fn judge(&self, block: &Task, shape: &[usize], tile: &[usize]) -> (f64, f64) {
        let touched = self.touched_bytes(block, 1.0);
        let resident = touched + block.scratch_bytes as f64;
        let operands = block.steps().flat_map(|step| &step.operands);
        let passed: f64 = operands.map(|operand| operand_bytes(self.builder, block, operand)).sum();
        // What is passed again should come from cache, and does so less as the block outgrows it.
        let Room { cache_bytes, speed, .. } = self.builder.room;
        let missed = ((resident / cache_bytes as f64).log2() / 8.0).max(0.0);
        let spilled =
            missed * (passed - touched).max(block.scratch_bytes as f64) / speed.memory_bandwidth;
        let blocks: f64 =
            tile.iter().zip(shape).map(|(&all, &len)| all as f64 / len as f64).product();
        (blocks * (speed.seconds(&block.work) - speed.task_seconds + spilled), resident)
    }
}

fn operand_bytes(builder: &Builder, task: &Task, operand: &Operand) -> f64 {
    let (dtype, elements) = match operand {
        Operand::Array { access, view, .. } => {
            let footprint = view.footprint().map_or(0, |region| region.elements());
            (
                builder.ty(task.accesses[*access as usize].array).dtype,
                footprint.min(view.elements()),
            )
        }
        Operand::Scratch { dtype, shape, strides, .. } => (
            *dtype,
            shape.iter().zip(strides).filter(|(_, s)| **s != 0).map(|(len, _)| len).product(),
        ),
        Operand::Counter { .. } => return 0.0,
    };
    (elements * dtype.size()) as f64
}

/// Largest first.
fn prime_factors(mut number: usize) -> Vec<usize> {
    let mut factors = Vec::new();
    let mut factor = 2;
    while number > 1 {
        if number.is_multiple_of(factor) {
            factors.push(factor);
            number /= factor;
        } else {
            factor += 1;
        }
    }
    factors.reverse();
    factors
}
