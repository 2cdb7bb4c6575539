//! Cuts a group along the chunks of its files, each of which can only be decoded whole.

use partita_base::{Region, Shape, Span};
use partita_plan::{ArrayId, Role, Task};

use super::builder::Builder;
use super::grid;
use super::sizes::Chooser;
use super::stream::Streamer;

/// How many tiles may share a chunk, where chunks are too few for the machines.
const MOST_SHARERS: usize = 4;
/// Tiles are not made single chunks beyond this number.
const MOST_CHUNK_TILES: usize = 1 << 14;

/// A block of twice the size must take less than this share of the time.
const WORTH_WIDENING: f64 = 0.75;

/// For each axis of a group, how far it goes within one chunk.
#[derive(Clone, Default)]
pub(super) struct Grain {
    /// `None` along an axis that moves through no chunked array. Empty if there is no such array.
    lengths: Vec<Option<usize>>,
    /// Whether the group decodes chunks itself. Others only cut alike, so that their tiles nest.
    decodes: bool,
}

impl Grain {
    /// Finds it by seeing which boxes shrink with each axis.
    pub(super) fn of<'a>(streamer: &mut Streamer<'a>, builder: &mut Builder<'a>) -> Grain {
        if builder.chunks.is_empty() {
            return Grain::default();
        }
        let domain = streamer.domain.clone();
        let whole = streamer.trial(builder, &domain);
        let mut grain = Grain { lengths: vec![None; domain.len()], decodes: false };
        for (axis, span) in domain.iter().enumerate().filter(|(_, span)| span.len() > 1) {
            let removed = span.len() / 2;
            let half = domain.with(axis, Span::new(span.start, span.end - removed));
            let half = streamer.trial(builder, &half);
            for access in &whole.accesses {
                let info = &builder.tasks.arrays[access.array.index()];
                let chunkings = builder.chunks.iter().filter(|it| it.shape == info.ty.shape);
                let (Some(before), Some(after)) =
                    (reach(&whole, access.array), reach(&half, access.array))
                else {
                    continue;
                };
                for (along, &chunk) in chunkings.flat_map(|it| it.chunk.iter().enumerate()) {
                    let lost = before[along].len().saturating_sub(after[along].len());
                    let length = match lost as f64 / removed as f64 {
                        0.0 => continue,
                        step if step >= 0.75 => chunk.div_ceil(step.round() as usize),
                        step => chunk.saturating_mul(step.recip().round() as usize),
                    };
                    let length = Some(length.clamp(1, span.len()));
                    grain.lengths[axis] = grain.lengths[axis].max(length);
                    grain.decodes |= matches!(info.role, Role::Loaded(_));
                }
            }
        }
        grain
    }

    pub(super) fn along(&self, axis: usize) -> Option<usize> {
        self.lengths.get(axis).copied().flatten()
    }

    /// The shape that cuts of `whole` should keep together, if it is `wanted` in so many parts.
    pub(super) fn unit(&self, whole: &[usize], wanted: usize) -> Shape {
        let mut unit: Shape =
            (0..whole.len()).map(|axis| self.along(axis).unwrap_or(1).min(whole[axis])).collect();
        while grid::count(&Region::whole(whole), &unit) < wanted.div_ceil(MOST_SHARERS)
            && let Some(len) = unit.iter_mut().find(|len| **len > 1)
        {
            *len = len.div_ceil(2);
        }
        unit
    }

    /// The longest length up to `most` that is a power of two of chunks, or else of elements.
    pub(super) fn nested(&self, axis: usize, most: usize) -> usize {
        let unit = self.along(axis).filter(|&unit| unit <= most).unwrap_or(1);
        unit << (most / unit).ilog2()
    }
}

/// The box that holds all that `task` touches of `array`.
fn reach(task: &Task, array: ArrayId) -> Option<Region> {
    let boxes = task.accesses.iter().filter(|it| it.array == array).map(|it| it.region.clone());
    boxes.reduce(|all, more| all.hull(&more))
}

impl Chooser<'_, '_> {
    /// A block of whole chunks that is near the `usual` one in size, if there is room for it.
    pub(super) fn block_of_chunks(&mut self, tile: &Shape, usual: &Shape) -> Option<Shape> {
        let grain = Some(self.streamer.grain.clone()).filter(|grain| grain.decodes)?;
        let unit = grain.unit(tile, 1);
        let mut counts: Shape =
            usual.iter().zip(&unit).map(|(len, it)| len.div_ceil(*it)).collect();
        let most = usual.iter().product::<usize>().saturating_mul(2);
        loop {
            let shape: Shape =
                (0..tile.len()).map(|axis| tile[axis].min(counts[axis] * unit[axis])).collect();
            let fits = self.trial(&shape).scratch_bytes <= self.builder.room.scratch_bytes;
            let several = (0..tile.len()).filter(|&axis| counts[axis] > 1);
            let longest = several
                .filter(|&axis| !fits || grain.along(axis).is_some())
                .max_by_key(|&axis| (grain.along(axis).is_some(), counts[axis]));
            match longest {
                Some(axis) if !fits || shape.iter().product::<usize>() > most => {
                    counts[axis] = counts[axis].div_ceil(2);
                }
                _ => return fits.then(|| self.widened(tile, shape)),
            }
        }
    }

    /// Doubles a block while that pays, as it does where narrow chunks meet the rows of a file.
    fn widened(&mut self, tile: &Shape, mut shape: Shape) -> Shape {
        loop {
            let task = self.trial(&shape);
            let mut best = (WORTH_WIDENING * self.judge(&task, &shape, tile).0, None);
            for axis in (0..tile.len()).filter(|&axis| shape[axis] < tile[axis]) {
                let mut wider = shape.clone();
                wider[axis] = tile[axis].min(2 * shape[axis]);
                let task = self.trial(&wider);
                let (time, _) = self.judge(&task, &wider, tile);
                if time < best.0 && task.scratch_bytes <= self.builder.room.scratch_bytes {
                    best = (time, Some(wider));
                }
            }
            let Some(wider) = best.1 else { return shape };
            shape = wider;
        }
    }

    /// Where blocks are parts of chunks, the tile of a single chunk. Its task then needs no other
    /// to stay decoded.
    pub(super) fn tile_of_one_chunk(&self, tile: &Shape, block: &Shape) -> Option<Shape> {
        let grain = Some(&self.streamer.grain).filter(|grain| grain.decodes)?;
        let length = |axis: usize| grain.along(axis).map_or(tile[axis], |it| it.min(tile[axis]));
        let single: Shape = (0..tile.len()).map(length).collect();
        let splits = |axis: usize| grain.along(axis).is_some() && block[axis] < single[axis];
        let most = MOST_CHUNK_TILES.min(self.streamer.most_tiles());
        let is_affordable = grid::count(&self.streamer.domain, &single) <= most;
        ((0..tile.len()).any(splits) && is_affordable).then_some(single)
    }
}
