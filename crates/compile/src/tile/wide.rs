//! A group's tiles on a large cluster: one or a few for each rank, in blocks that its cores share.

use partita_base::{ArrayType, AxisMap, Kernel, MapProgram, ReduceOp, Region, Shape, Span};
use partita_ir::SourceId;
use partita_plan::{ArrayId, Loop, Operand, Owner, Role, Task};
use rustc_hash::FxHashMap;

use super::bands::Spread;
use super::builder::{Body, Builder, array_box};
use super::partials::{for_each_layer, stacked};
use super::sizes::{Chooser, PARTIAL_WEIGHT};
use super::stream::{Streamer, Tile};
use super::{MIN_TASK_SECONDS, TileError, Tiling, cost, grid, loops};

/// A rank's terms come in several steps if they are more than this many times its share.
const MOST_SHARES: usize = 2;
/// A border that is thicker than this part of a tile is no halo.
const THINNEST: usize = 8;
/// The most bytes for the totals of a task's blocks.
const MOST_TOTALS: usize = 8 << 20;
/// Each turn through those totals is a loop of its own.
const MOST_TURNS: usize = 256;

pub(super) fn tiles<'a>(
    streamer: &mut Streamer<'a>,
    builder: &mut Builder<'a>,
    tiling: &Tiling,
    spread: Option<&Spread>,
) -> Result<Vec<Tile>, TileError> {
    let domain = streamer.domain.clone();
    let grid = spread.and_then(|spread| spread.grid(streamer, builder, true));
    let bordered = spread.filter(|_| streamer.may_have_borders(builder));
    let mut chooser = Chooser { streamer, builder };
    let bands: Vec<Region> = match grid {
        Some(grid) => (0..grid.ranks()).map(|rank| grid.part(&domain, rank)).collect(),
        None => {
            let seconds = cost::seconds(&chooser.trial(&domain.shape()).work);
            let affordable = (seconds / MIN_TASK_SECONDS) as usize / tiling.cores();
            let wanted = affordable.clamp(1, tiling.ranks).min(chooser.streamer.most_tiles());
            grid::boxes(&domain, &chooser.cut(&domain.shape(), wanted, PARTIAL_WEIGHT)).collect()
        }
    };
    let (mut tiles, mut shapes) = (Vec::new(), FxHashMap::<Shape, (Shape, bool)>::default());
    let mut blocks = FxHashMap::<Shape, Shape>::default();
    for (part, band) in bands.iter().enumerate() {
        let (step, is_chained) = shapes
            .entry(band.shape())
            .or_insert_with_key(|shape| chooser.step(shape, bands.len()))
            .clone();
        super::check_task_count(
            chooser.builder,
            bands.len().saturating_mul(grid::count(band, &step)),
        )?;
        let regions = match bordered.filter(|_| step == band.shape() && bands.len() == tiling.ranks)
        {
            Some(spread) => chooser.with_borders(band, spread, part),
            None => grid::boxes(band, &step).collect(),
        };
        for region in regions {
            let block = blocks
                .entry(region.shape())
                .or_insert_with_key(|shape| chooser.shared_block(shape, tiling.cores()));
            let owner = Owner { part, parts: bands.len() };
            tiles.push(Tile { region, block: block.clone(), owner, is_chained });
        }
    }
    Ok(tiles)
}

impl Chooser<'_, '_> {
    /// The shape of a tile's blocks, of which each core should get one at least.
    fn shared_block(&mut self, tile: &Shape, cores: usize) -> Shape {
        let task = self.trial(tile);
        let affordable = (4.0 * cost::seconds(&task.work) / MIN_TASK_SECONDS) as usize;
        let cores = if affordable < cores { 1 << affordable.max(1).ilog2() } else { cores };
        let written = task.accesses.iter().filter(|access| access.mode.writes());
        let written: usize = written.map(|it| self.builder.tasks.bytes(it.array, &it.region)).sum();
        // Blocks that add to one box take turns, unless there is room for a total of each.
        let weight = if written > MOST_TOTALS / cores { 1e9 } else { PARTIAL_WEIGHT };
        let of_core = self.cut(tile, cores, weight);
        self.block(&of_core)
    }

    /// The shape of a band's tiles, and whether each goes on from the total of the one before it.
    ///
    /// A rank's part of a product reads whole rows and columns. In steps along those, it holds only a
    /// few pieces of them at a time, and computes while the next ones arrive.
    fn step(&mut self, band: &Shape, ranks: usize) -> (Shape, bool) {
        let (mut step, whole) = (band.clone(), self.streamer.domain.shape());
        let reduced: Vec<_> =
            (0..band.len()).filter(|&it| self.streamer.reduces_along(it)).collect();
        let is_whole = reduced.iter().all(|&axis| band[axis] == whole[axis]);
        if let Some(&axis) = reduced.iter().max_by_key(|&&axis| band[axis]).filter(|_| is_whole) {
            let task = self.trial(band);
            let reads = task.accesses.iter().filter(|access| !access.mode.writes());
            let graph = &self.builder.tasks;
            let (read, all) = reads.fold((0, 0), |(read, all), it| {
                let whole = graph.arrays[it.array.index()].ty.bytes();
                (read + graph.bytes(it.array, &it.region), all + whole)
            });
            let shares = (read as f64 * ranks as f64 / all.max(1) as f64).round() as usize;
            if shares > MOST_SHARES {
                step[axis] = band[axis].div_ceil(shares.min(ranks.isqrt() * 2));
            }
        }
        let step = self.within_room(step);
        let is_chained = is_whole && step != *band;
        (step, is_chained)
    }

    /// The inside of a band, which needs nothing beyond the rank's pieces, and then its borders. Only
    /// the borders wait for neighbours, and only they are copied to lie beside their halos.
    fn with_borders(&mut self, band: &Region, spread: &Spread, rank: usize) -> Vec<Region> {
        let (task, mut inside): (Task, _) = (self.streamer.trial(self.builder, band), band.clone());
        for access in task.accesses.iter().filter(|access| access.region.len() == band.len()) {
            let info = &self.builder.tasks.arrays[access.array.index()];
            let Some(piece) = spread.piece_of_input(info, rank) else { continue };
            for (axis, span) in inside.iter_mut().enumerate() {
                let (own, needed, all) = (piece[axis], access.region[axis], band[axis]);
                let (before, after) =
                    (own.start.saturating_sub(needed.start), needed.end.saturating_sub(own.end));
                if THINNEST * (before + after) > all.len() {
                    return vec![band.clone()];
                }
                *span = span.intersect(Span::new(all.start + before, all.end - after));
            }
        }
        [inside.clone()].into_iter().chain(band.subtract(&inside)).collect()
    }
}

/// Gives the rounds of `body` totals of their own for a box that they all fold into, and adds a last step
/// that combines those. The rounds then no longer wait for each other. If there is no room for one each,
/// they take the totals in turn.
pub(super) fn separate_totals(
    builder: &mut Builder,
    body: &mut Body,
    (array, region): (ArrayId, &Region),
    (fold, source): (ReduceOp, SourceId),
) {
    let is_total = |it: &Operand| matches!(it, Operand::Array { access, .. } if *access == array.0);
    let is_read = |step: &partita_plan::Step| {
        let inputs = builder.tasks.kernels[step.kernel.index()].inputs(step.operands.len());
        step.operands[..inputs].iter().any(is_total)
    };
    let adds = |run: &Loop| run.steps.iter().flat_map(|step| &step.operands).any(is_total);
    let rounds: usize = body.loops.iter().filter(|run| adds(run)).skip(1).map(|it| it.count).sum();
    let count = rounds.min(MOST_TOTALS / builder.tasks.bytes(array, region));
    if count < 2
        || rounds > count * MOST_TURNS
        || body.loops.iter().flat_map(|run| &run.steps).any(is_read)
    {
        return;
    }
    let ArrayType { dtype, shape } = builder.ty(array).clone();
    let shape: Shape = [count].into_iter().chain(shape).collect();
    let totals = builder.new_array(ArrayType::new(dtype, &shape), Role::Temporary, source);
    let fill = Kernel::Map(MapProgram::fill(fold.identity(dtype)));
    // The first loop that touches the box fills it with the identity.
    let first = body.loops.iter().position(adds).expect("it has rounds");
    let mut round = 0;
    for run in body.loops.split_off(first + 1) {
        if !adds(&run) {
            body.loops.push(run);
            continue;
        }
        let mut made = 0;
        while made < run.count {
            let mut part =
                loops::rounds_of(&run, made..run.count.min(made + count - round % count));
            if round < count {
                let clear = builder.step(fill.clone(), vec![array_box(array, region)], source);
                part.steps.insert(0, clear);
            }
            let operands = part.steps.iter_mut().flat_map(|step| &mut step.operands);
            for operand in operands.filter(|it| is_total(it)) {
                if let Operand::Array { access, view, advance } = operand {
                    advance.resize(view.axes.len(), 0);
                    advance.insert(0, 1);
                    view.axes.insert(0, AxisMap::fixed(round % count));
                    *access = totals.0;
                }
            }
            (made, round) = (made + part.count, round + part.count);
            body.loops.push(part);
        }
    }
    let all = stacked(Span::new(0, count), region);
    let operands = vec![array_box(totals, &all), for_each_layer(array, region, count)];
    let last = builder.step(Kernel::Map(MapProgram::copy(dtype, Some(fold))), operands, source);
    body.loops.push(Loop { count: 1, steps: vec![last] });
    body.defines.push((totals, all));
}
