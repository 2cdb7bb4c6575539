//! Cuts groups where spread arrays are cut, so that a rank's tiles need little but its pieces.

use partita_base::{ArrayType, Region, Shape};
use partita_ir::Graph;
use partita_plan::{ArrayInfo, Boundary, Cut, Distribution, Location, Owner, Role};

use super::builder::Builder;
use super::grid;
use super::partials::FAN_IN;
use super::stream::Streamer;
use crate::spreading::{SPREAD_BYTES, in_rows};

/// A grid may leave out one rank in so many.
const MOST_IDLE: usize = 12;

/// The spread inputs and outputs of a plan.
pub(super) struct Spread<'a> {
    boundary: &'a Boundary,
    /// The largest first, and each shape and grid once.
    arrays: Vec<(&'a ArrayType, &'a Distribution)>,
    /// The ranks' shares of one axis.
    pub rows: Cut,
}

/// A group's domain as one band for each rank, each with the shape of its tiles.
pub(super) struct Bands(Vec<(Region, Shape)>);

impl Bands {
    /// With no `spread`, or nothing large in the group, the whole domain is one band.
    pub(super) fn new<'a>(
        streamer: &mut Streamer<'a>,
        builder: &mut Builder<'a>,
        spread: Option<&Spread>,
        tile: Shape,
        may_grow: bool,
    ) -> Bands {
        let domain = streamer.domain.clone();
        let Some(grid) = spread.and_then(|spread| spread.grid(streamer, builder, false)) else {
            return Bands(vec![(domain, tile)]);
        };
        let band = |rank| {
            let band = grid.part(&domain, rank);
            let tile = fitted(tile.clone(), &band, &grid, may_grow);
            (band, tile)
        };
        Bands((0..grid.ranks()).map(band).collect())
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|(band, tile)| grid::count(band, tile)).fold(0, usize::saturating_add)
    }

    /// Each tile, as one of its band's run of parts.
    pub(super) fn tiles(&self) -> impl Iterator<Item = (Region, Owner)> + '_ {
        self.0.iter().enumerate().flat_map(move |(rank, (band, tile))| {
            let count = grid::count(band, tile);
            let owner = move |at| Owner { part: rank * count + at, parts: self.0.len() * count };
            grid::boxes(band, tile).enumerate().map(move |(at, tile)| (tile, owner(at)))
        })
    }
}

/// `tile`, so that it cuts `band` evenly along the axes of `grid`.
fn fitted(mut tile: Shape, band: &Region, grid: &Distribution, may_grow: bool) -> Shape {
    let is_cut = |axis: usize| grid.cuts.iter().any(|cut| cut.axis == axis);
    // Tiles that a band makes thinner grow along other axes, so that there are no more of them.
    let thinning = grid.cuts.iter().map(|cut| (tile[cut.axis] / band[cut.axis].len()).max(1));
    let mut growth = if may_grow { thinning.product() } else { 1 };
    let cut_last = (0..tile.len()).rev().filter(|&axis| !is_cut(axis));
    for axis in cut_last.chain(grid.cuts.iter().rev().map(|cut| cut.axis)) {
        let length = band[axis].len();
        let grown = tile[axis].saturating_mul(growth).min(length);
        growth = (growth * tile[axis].min(length) / grown).max(1);
        // One index more than its neighbours does not earn a band another tile.
        let count = (length - usize::from(may_grow)).div_ceil(grown).max(1);
        tile[axis] = if is_cut(axis) { length.div_ceil(count) } else { grown };
    }
    tile
}

/// The shorter side of a nearly square grid, which may leave a few ranks out.
fn square_side(ranks: usize) -> Option<usize> {
    let sides = 2..=ranks.isqrt();
    let exact = sides.clone().rfind(|&it| ranks.is_multiple_of(it) && 2 * it > ranks.isqrt());
    exact.or_else(|| sides.into_iter().rfind(|&it| ranks % it <= ranks / MOST_IDLE))
}

impl<'b> Spread<'b> {
    pub(super) fn of(graph: &'b Graph, boundary: &'b Boundary) -> Option<Spread<'b>> {
        let ends = graph.inputs().iter().chain(&graph.outputs).zip(boundary.locations());
        let mut arrays: Vec<(&ArrayType, &Distribution)> = Vec::new();
        for (ty, grid) in
            ends.filter_map(|(&value, at)| Some((graph.ty(value), at.distribution()?)))
        {
            if !arrays.iter().any(|known| known.0.shape == ty.shape && known.1 == grid) {
                arrays.push((ty, grid));
            }
        }
        arrays.sort_by_key(|(ty, _)| std::cmp::Reverse(ty.bytes()));
        let even = Cut::even(0, arrays.first()?.1.ranks());
        let rows = arrays.iter().find(|(_, grid)| grid.cuts.len() == 1);
        let rows = rows.map_or(even, |(_, grid)| grid.cuts[0].clone());
        Some(Spread { boundary, arrays, rows })
    }

    pub(super) fn piece_of_input(&self, array: &ArrayInfo, rank: usize) -> Option<Region> {
        let location =
            self.boundary.location(&array.role).filter(|_| matches!(array.role, Role::Input(_)));
        Some(location?.distribution()?.part(&Region::whole(&array.ty.shape), rank))
    }

    /// Each rank's piece, unless the array is small or some rank is given all of it.
    pub(super) fn pieces(&self, array: &ArrayInfo) -> Option<Vec<Region>> {
        let location = self.boundary.location(&array.role);
        let grid = self
            .distribution(array)
            .filter(|_| location.is_none_or(|it| it.distribution().is_some()))?;
        let whole = Region::whole(&array.ty.shape);
        Some((0..grid.ranks()).map(|rank| grid.part(&whole, rank)).collect())
    }

    /// How an array is spread, or how a temporary most likely is. `None` if it is small.
    fn distribution(&self, array: &ArrayInfo) -> Option<Distribution> {
        let (shape, ranks) = (&array.ty.shape, self.rows.blocks());
        let own = self.boundary.location(&array.role).and_then(Location::distribution);
        let is_similar = |(ty, grid): &&(&ArrayType, &Distribution)| {
            let is_near = |(a, b): (&usize, &usize)| a.abs_diff(*b) <= a / 4;
            ty.shape.len() == shape.len()
                && ty.shape.iter().zip(shape).all(is_near)
                && grid.suits(shape, ranks)
        };
        let similar = || Some(self.arrays.iter().find(is_similar)?.1.clone());
        let likely = || similar().or_else(|| in_rows(shape, &self.rows));
        own.cloned().or_else(|| (array.ty.bytes() >= SPREAD_BYTES).then(likely)?)
    }

    /// Each grid of the plan, laid over the domain's axes in every way.
    fn candidates(&self, shape: &[usize], tries_square: bool) -> Vec<Distribution> {
        let ranks = self.rows.blocks();
        let side = square_side(ranks);
        let are_alike = self.rows.shares().all(|share| share == 1);
        let square = side
            .filter(|_| tries_square && are_alike)
            .map(|it| [Cut::even(0, it), Cut::even(1, ranks / it)]);
        let grids = self.arrays.iter().map(|(_, grid)| &grid.cuts[..]);
        let mut candidates = Vec::new();
        for cuts in
            grids.chain([std::slice::from_ref(&self.rows)]).chain(square.as_ref().map(|it| &it[..]))
        {
            let mut laid = vec![Vec::<Cut>::new()];
            for cut in cuts {
                let extend = |first: &Vec<Cut>| {
                    let is_free = |&axis: &usize| {
                        shape[axis] >= cut.blocks() && first.iter().all(|it| it.axis != axis)
                    };
                    let axes = (0..shape.len()).filter(is_free);
                    axes.map(|axis| [&first[..], &[cut.along(axis)]].concat()).collect::<Vec<_>>()
                };
                laid = laid.iter().flat_map(extend).collect();
            }
            for grid in laid.into_iter().map(|cuts| Distribution { cuts }) {
                if !candidates.contains(&grid) {
                    candidates.push(grid);
                }
            }
        }
        candidates
    }

    /// The grid over the domain whose bands reach least beyond their rank's pieces, if the group
    /// touches an array that is spread or would be.
    pub(super) fn grid<'a>(
        &self,
        streamer: &mut Streamer<'a>,
        builder: &mut Builder<'a>,
        tries_square: bool,
    ) -> Option<Distribution> {
        let (domain, middle) = (streamer.domain.clone(), self.rows.blocks() / 2);
        // The middle rank may lie on a diagonal, where a grid and its transpose agree.
        let has_grids = self.arrays.iter().any(|(_, grid)| grid.cuts.len() > 1);
        let samples = [Some(middle), has_grids.then_some(middle - 1)];
        let mut best: Option<(usize, Distribution)> = None;
        for candidate in self.candidates(&domain.shape(), tries_square) {
            let (mut moved, mut is_large) = (0, false);
            // On a large cluster, one rank would hold and add up several others' totals.
            let is_partial = candidate.cuts.iter().any(|cut| streamer.reduces_along(cut.axis));
            let weight = if tries_square && is_partial { FAN_IN } else { 1 };
            for rank in samples.into_iter().flatten() {
                for access in streamer.trial(builder, &candidate.part(&domain, rank)).accesses {
                    let info = &builder.tasks.arrays[access.array.index()];
                    let grid = self.distribution(info);
                    is_large |= grid.is_some();
                    let is_spread = self
                        .boundary
                        .location(&info.role)
                        .is_some_and(|it| it.distribution().is_some());
                    let piece = grid.map(|grid| grid.part(&Region::whole(&info.ty.shape), rank));
                    let kept = piece.and_then(|piece| piece.intersect(&access.region));
                    if is_spread || matches!(info.role, Role::Temporary | Role::Output(_)) {
                        let kept = kept.map_or(0, |kept| kept.elements());
                        let bytes = (access.region.elements() - kept) * info.ty.dtype.size();
                        moved +=
                            if access.mode.writes() { bytes.saturating_mul(weight) } else { bytes };
                    }
                }
            }
            if is_large && best.as_ref().is_none_or(|(least, _)| moved < *least) {
                best = Some((moved, candidate));
            }
        }
        best.map(|(_, grid)| grid)
    }
}
