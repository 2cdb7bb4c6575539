//! Turns one group into tasks: a task for each tile, whose body walks through the tile's blocks.

use partita_base::{Kernel, MapProgram, Outline, ReduceOp, Region, Shape, Span};
use partita_ir::{Node, Op, ValueId, along_rows};
use partita_plan::{Loop, Owner, Task};

use super::bands::{Bands, Spread};
use super::block::{Block, Lowerer, Share};
use super::builder::{Body, Builder, Label, array_box};
use super::chunks::Grain;
use super::follow::{is_reduced, result_of};
use super::group::{Group, Kind};
use super::ownership::overwritten_arg;
use super::partials::Partials;
use super::stages::Stages;
use super::write_back::{self, Replacement};
use super::{Analysed, TileError, Tiling, device, grid, loops, sparse, tally, wide};

/// A root, ready to be cut.
struct Cut<'a> {
    node: &'a Node,
    /// The part of its space that is needed.
    space: Region,
    /// For each axis of the space: the group's axis that it moves along, and its offset from it.
    moves: Vec<Option<(usize, isize)>>,
    /// How partial results combine.
    fold: Option<ReduceOp>,
    is_lower_only: bool,
}

pub(super) struct Streamer<'a> {
    lowerer: Lowerer<'a>,
    cuts: Vec<Cut<'a>>,
    /// The box that tiles and blocks are cut from.
    pub domain: Region,
    pub grain: Grain,
    label: Label,
    kind: Kind,
    is_linear: bool,
    /// Of the first sparse matrix that it multiplies by.
    outline: Option<&'a Outline>,
}

/// The box of one task, and the shape of its blocks.
pub(super) struct Tile {
    pub region: Region,
    pub block: Shape,
    pub owner: Owner,
    /// Whether it goes on from the totals that the tile before it has left.
    pub is_chained: bool,
}

/// Appends the tasks of a streamed or in-place group. Gives the values that it has replaced, of
/// those on offer.
pub(super) fn emit<'a>(
    program: &'a Analysed,
    builder: &mut Builder<'a>,
    group: &Group,
    tiling: &Tiling,
    spread: Option<&Spread>,
    offers: &[Replacement],
) -> Result<Vec<ValueId>, TileError> {
    let Some(mut streamer) = Streamer::new(program, builder, group) else { return Ok(Vec::new()) };
    streamer.grain = Grain::of(&mut streamer, builder);
    let first_task = builder.tasks.tasks.len();
    // Writing back redirects only the body for cores, and its thin bands do not suit a device.
    let offers =
        if spread.is_none() && tiling.devices.is_none() && !tiling.is_wide { offers } else { &[] };
    let band = write_back::band_length(&mut streamer, builder, offers, tiling);
    let (mut tiles, device_block) = if tiling.is_wide && streamer.domain.elements() > 1 {
        (wide::tiles(&mut streamer, builder, tiling, spread)?, None)
    } else {
        let (tile, block, device_block) =
            device::choose(&mut streamer, builder, group, tiling, band);
        let bands = Bands::new(&mut streamer, builder, spread, tile, tiling.tile.is_none());
        super::check_task_count(builder, bands.count())?;
        let tile =
            |(region, owner)| Tile { region, block: block.clone(), owner, is_chained: false };
        (bands.tiles().map(tile).collect(), device_block)
    };
    // Other cuts must stay as even as they have been made.
    let is_free = band.is_none() && tiling.tile.is_none() && builder.room.tile_bytes.is_none();
    if let Some(outline) = streamer.outline.filter(|_| is_free) {
        sparse::share_by_entries(outline, &streamer.domain, &mut tiles);
        if spread.is_some() && !tiling.is_wide {
            sparse::split_borders(outline, &streamer.domain, &mut tiles, tiling.ranks);
        }
    }
    let mut partials = Partials::new(tiling.is_wide && tiles.len() <= tiling.ranks);
    for Tile { region: tile, block, owner, is_chained } in tiles {
        let mut shares = streamer.shares(builder, &tile);
        let mut unfinished = Vec::new();
        for (root, (cut, share)) in streamer.cuts.iter().zip(&mut shares).enumerate() {
            if let Some(share) =
                share.as_mut().filter(|share| cut.is_partial(&share.space, &cut.space))
            {
                let total = share.array;
                if cut
                    .fold
                    .is_some_and(|fold| is_chained || fold.is_ordered(builder.ty(total).dtype))
                {
                    // Each tile goes on from the total that the one before it has left.
                    share.accumulates = cut.has_earlier_terms(&share.space);
                    continue;
                }
                share.array = Partials::new_array(builder, total);
                unfinished.push((root, total, share.array, result_of(cut.node, &share.space)));
            }
        }
        if shares.iter().any(Option::is_some) {
            let twin = device_block.as_ref().map(|block| {
                let body = streamer.body(builder, &tile, block, shares.clone());
                builder.task(body, &streamer.label, owner)
            });
            let body = streamer.body(builder, &tile, &block, shares);
            let task = builder.push(body, &streamer.label, owner);
            twin.into_iter().for_each(|twin| device::attach(task, twin));
        }
        for (root, total, partial, region) in unfinished {
            let fold = streamer.cuts[root].fold.expect("only a reduction is partial");
            partials.add(builder, (total, region), fold, partial, owner);
        }
    }
    partials.finish(builder);
    let takes = |&&offer: &&Replacement| {
        band.is_some() && write_back::apply(builder, first_task, offer, tiling)
    };
    Ok(offers.iter().filter(takes).map(|&(old, _)| old).collect())
}

impl Cut<'_> {
    /// The part of `within` that belongs to `cell` of the grid over `outer`. The outermost cells
    /// reach to the ends of `within`, so the cells' parts are a partition of it.
    fn owned(&self, within: &Region, outer: &Region, cell: &Region) -> Option<Region> {
        let span = |(all, moves): (&Span, &Option<(usize, isize)>)| {
            let Some((axis, offset)) = *moves else { return *all };
            let cut = |at: usize| match at {
                _ if at == outer[axis].start => all.start,
                _ if at == outer[axis].end => all.end,
                _ => at.saturating_add_signed(offset).clamp(all.start, all.end),
            };
            Span::new(cut(cell[axis].start), cut(cell[axis].end))
        };
        Some(within.iter().zip(&self.moves).map(span).collect::<Region>())
            .filter(|part| !part.is_empty())
    }

    /// Whether some terms come before those of `part`.
    fn has_earlier_terms(&self, part: &Region) -> bool {
        let is_later = |axis: usize| part[axis].start > self.space[axis].start;
        (0..part.len()).any(|axis| is_reduced(self.node, axis, part.len()) && is_later(axis))
    }

    /// Whether `part` holds only some of the terms that `all` combines.
    fn is_partial(&self, part: &Region, all: &Region) -> bool {
        (0..all.len()).any(|axis| is_reduced(self.node, axis, all.len()) && part[axis] != all[axis])
    }
}

impl<'a> Streamer<'a> {
    /// `None` if the group has nothing to write.
    fn new(
        program: &'a Analysed,
        builder: &mut Builder<'a>,
        group: &Group,
    ) -> Option<Streamer<'a>> {
        let graph = &program.graph;
        let mut cuts = Vec::with_capacity(group.roots.len());
        for root in &group.roots {
            let node = graph.node(root.node);
            let moves = root.follow.iter().map(|track| {
                let track = track.as_ref()?;
                let axis = group.axes.iter().position(|axis| axis.id == track.axis)?;
                Some((axis, (track.low + track.high) / 2))
            });
            let fold = match node.op {
                Op::Reduce { op, .. } => Some(op),
                Op::MatMul => Some(ReduceOp::Sum),
                Op::Scatter { fold } => fold,
                Op::Map(_)
                | Op::Reshape(_)
                | Op::Update(_)
                | Op::Concat { .. }
                | Op::ArgReduce { .. }
                | along_rows!()
                | Op::Gather
                | Op::Pcg64(_)
                | Op::Sparse(_)
                | never_a_stage!() => None,
            };
            let is_lower_only = matches!(node.op, Op::Map(_) | Op::MatMul)
                && program.demand.is_lower_only(node.result());
            cuts.push(Cut {
                node,
                space: program.space(node)?,
                moves: moves.collect(),
                fold,
                is_lower_only,
            });
        }
        let nodes = || group.members.iter().map(|&member| graph.node(member));
        let is_linear = nodes().all(|node| match &node.op {
            Op::Reshape(_) => false,
            Op::Sparse(_) => false,
            Op::Update(map) if overwritten_arg(graph, node).is_some() => {
                map.axes.iter().all(|axis| axis.step.abs() <= 1)
            }
            // Blocks meet a write with gaps, such as a diagonal, in no regular way.
            Op::Update(map) => map.footprint().is_none_or(|all| all.elements() == map.elements()),
            Op::Map(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | along_rows!()
            | Op::MatMul
            | Op::Gather
            | Op::Pcg64(_)
            | Op::Scatter { .. }
            | never_a_stage!() => true,
        });
        let mut names: Vec<&str> = Vec::new();
        for name in nodes().map(|node| node.op.name()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Some(Streamer {
            lowerer: Lowerer::new(program, Stages::of(graph, group)),
            label: builder.label(names, cuts[0].node.source),
            cuts,
            domain: group.axes.iter().map(|axis| axis.span).collect(),
            grain: Grain::default(),
            kind: group.kind,
            is_linear,
            outline: nodes().find_map(|node| {
                if let Op::Sparse(outline) = &node.op { Some(&**outline) } else { None }
            }),
        })
    }

    /// Whether tiles above the diagonal can be skipped.
    pub(super) fn is_triangular(&self) -> bool {
        self.cuts.iter().all(|cut| cut.is_lower_only)
    }

    /// The most tiles that its tallies and its sparse matrix can afford.
    pub(super) fn most_tiles(&self) -> usize {
        let most = |cut: &Cut| tally::most_tiles(&self.lowerer.program.graph, cut.node);
        self.cuts
            .iter()
            .map(most)
            .chain(self.outline.map(sparse::most_tiles))
            .min()
            .unwrap_or(usize::MAX)
    }

    /// Whether the group is a single kernel, which blocks could only slow down.
    pub(super) fn is_single_stage(&self) -> bool {
        self.lowerer.stages.backwards.len() == 1
    }

    /// Whether cutting the domain along `axis` leaves partial results to combine.
    pub(super) fn reduces_along(&self, axis: usize) -> bool {
        self.cuts.iter().any(|cut| {
            let along = cut.moves.iter().position(|moves| moves.is_some_and(|(a, _)| a == axis));
            along.is_some_and(|along| is_reduced(cut.node, along, cut.space.len()))
        })
    }

    /// Whether a band may be cut into its inside and then its borders. A fold that goes on from tile to
    /// tile needs those in order, and one that keeps an axis is combined fastest if all ranks cut that alike.
    pub(super) fn may_have_borders(&self, builder: &mut Builder) -> bool {
        self.cuts.iter().all(|cut| {
            let total = builder.array(cut.node.result());
            let (axes, dtype) = (cut.space.len(), builder.ty(total).dtype);
            let is_kept =
                |axis: usize| cut.moves[axis].is_some() && !is_reduced(cut.node, axis, axes);
            let is_reduction = (0..axes).any(|axis| is_reduced(cut.node, axis, axes));
            !is_reduction
                || cut.fold.is_none_or(|it| !it.is_ordered(dtype)) && !(0..axes).any(is_kept)
        })
    }

    fn shares(&self, builder: &mut Builder, tile: &Region) -> Vec<Option<Share>> {
        let share = |cut: &Cut| {
            let mut space = cut.owned(&cut.space, &self.domain, tile)?;
            if cut.is_lower_only {
                space[1] = space[1].intersect(Span::new(0, space[0].end));
            }
            let array = builder.array(cut.node.result());
            (!space.is_empty()).then_some(Share { space, array, accumulates: false })
        };
        self.cuts.iter().map(share).collect()
    }

    /// The task that would compute `cell` as one block, for its costs.
    pub(super) fn trial(&mut self, builder: &mut Builder<'a>, cell: &Region) -> Task {
        let share = |cut: &Cut| {
            let space = cut.owned(&cut.space, &self.domain, cell)?;
            Some(Share { space, array: builder.array(cut.node.result()), accumulates: false })
        };
        let shares = self.cuts.iter().map(share).collect();
        let body = self.body(builder, cell, &cell.shape(), shares);
        builder.task(body, &self.label, Owner::default())
    }

    fn body(
        &mut self,
        builder: &mut Builder<'a>,
        tile: &Region,
        block_shape: &[usize],
        mut shares: Vec<Option<Share>>,
    ) -> Body {
        let (mut body, mut totals) = (Body::default(), Vec::new());
        let counts: Shape =
            tile.iter().zip(block_shape).map(|(s, &len)| s.len().div_ceil(len)).collect();
        for (root, (cut, share)) in self.cuts.iter().zip(&mut shares).enumerate() {
            let Some(share) = share.as_mut().filter(|share| !share.accumulates) else { continue };
            let region = result_of(cut.node, &share.space);
            let is_split =
                |axis: usize| cut.moves[axis].is_some_and(|(along, _)| counts[along] > 1);
            let axes = cut.space.len();
            share.accumulates =
                (0..axes).any(|axis| is_reduced(cut.node, axis, axes) && is_split(axis));
            if let Some(fold) = cut.fold.filter(|_| share.accumulates) {
                let start = MapProgram::fill(fold.identity(builder.ty(share.array).dtype));
                let step = builder.step(
                    Kernel::Map(start),
                    vec![array_box(share.array, &region)],
                    cut.node.source,
                );
                body.loops.push(Loop { count: 1, steps: vec![step] });
                let may_part = builder.cores > 1 && !fold.is_ordered(builder.ty(share.array).dtype);
                totals.extend(
                    may_part.then(|| (share.array, region.clone(), (fold, cut.node.source))),
                );
            }
            if root > 0 || self.kind != Kind::InPlace {
                body.defines.push((share.array, region));
            }
        }
        let Some(along) =
            (0..counts.len()).max_by_key(|&axis| counts[axis]).filter(|&a| counts[a] > 1)
        else {
            loops::append_row(&mut body, 1, true, |_| self.lowerer.block(builder, &shares));
            return body;
        };
        let mut row_shape: Shape = block_shape.into();
        row_shape[along] = tile[along].len();
        for row in grid::boxes(tile, &row_shape) {
            loops::append_row(&mut body, counts[along], self.is_linear, |index| {
                let cell = row.with(along, grid::part(row[along], block_shape[along], index));
                self.block(builder, tile, &cell, &shares)
            });
        }
        for (array, region, fold) in totals {
            wide::separate_totals(builder, &mut body, (array, &region), fold);
        }
        body
    }

    fn block(
        &mut self,
        builder: &mut Builder<'a>,
        tile: &Region,
        cell: &Region,
        of_tile: &[Option<Share>],
    ) -> Block {
        let mut sides = Vec::new();
        let share = |(cut, all): (&Cut, &Option<Share>)| {
            let all = all.as_ref()?;
            // An empty part may lie before the root's box or after it.
            for (span, (axis, offset)) in
                all.space.iter().zip(&cut.moves).filter_map(|(s, m)| Some((s, (*m)?)))
            {
                let (start, end) =
                    (cell[axis].start as isize + offset, cell[axis].end as isize + offset);
                sides.extend(
                    [start >= span.end as isize, end <= span.start as isize]
                        .map(|past| past.cmp(&false)),
                );
            }
            Some(Share { space: cut.owned(&all.space, tile, cell)?, ..*all })
        };
        let shares: Vec<_> = self.cuts.iter().zip(of_tile).map(share).collect();
        let mut block = self.lowerer.block(builder, &shares);
        block.sides.append(&mut sides);
        block
    }
}
