//! Cuts groups where resident arrays are cut, so that a rank's tiles need little but its pieces.

use partita_base::{Region, Shape};
use partita_plan::{Boundary, Role, block_of, piece, spread_axis};

use super::builder::Builder;
use super::grid;
use super::stream::Streamer;

/// The ranks over which a plan's resident arrays are spread.
#[derive(Clone, Copy)]
pub(crate) struct Spread<'a> {
    pub ranks: usize,
    pub boundary: &'a Boundary,
}

/// A group's domain as one band for each rank, each cut into tiles.
pub(super) struct Bands {
    bands: Vec<Region>,
    tile: Shape,
}

impl Bands {
    /// With no `spread`, or nothing large in the group, the whole domain is one band.
    pub(super) fn new<'a>(
        streamer: &mut Streamer<'a>,
        builder: &mut Builder<'a>,
        spread: Option<Spread>,
        mut tile: Shape,
        may_grow: bool,
    ) -> Bands {
        let domain = streamer.domain.clone();
        let chosen =
            spread.and_then(|spread| Some((spread.axis(streamer, builder)?, spread.ranks)));
        let Some((axis, ranks)) = chosen else { return Bands { bands: vec![domain], tile } };
        let length = domain[axis].len().div_ceil(ranks);
        // Tiles that a band makes thinner grow along other axes, so that there are no more of them.
        let mut growth = if may_grow { (tile[axis] / length).max(1) } else { 1 };
        for other in (0..tile.len()).rev().filter(|&other| other != axis) {
            let grown = (tile[other] * growth).min(domain[other].len());
            growth = (growth * tile[other] / grown).max(1);
            tile[other] = grown;
        }
        tile[axis] = length.div_ceil(length.div_ceil(tile[axis]));
        let band = |rank| domain.with(axis, block_of(domain[axis], rank, ranks));
        Bands { bands: (0..ranks).map(band).collect(), tile }
    }

    pub(super) fn count(&self) -> usize {
        self.bands.iter().map(|band| grid::count(band, &self.tile)).fold(0, usize::saturating_add)
    }

    /// Each tile, with a position in its band's stretch.
    pub(super) fn tiles(&self) -> impl Iterator<Item = (Region, f32)> + '_ {
        self.bands.iter().enumerate().flat_map(move |(rank, band)| {
            let count = grid::count(band, &self.tile);
            let position =
                move |index| grid::position(rank * count + index, self.bands.len() * count);
            grid::boxes(band, &self.tile).enumerate().map(move |(i, tile)| (tile, position(i)))
        })
    }
}

impl Spread<'_> {
    /// The axis of the domain whose bands reach least beyond their rank's pieces, if the group
    /// touches an array that is spread or would be.
    fn axis<'a>(&self, streamer: &mut Streamer<'a>, builder: &mut Builder<'a>) -> Option<usize> {
        let (domain, rank) = (streamer.domain.clone(), self.ranks / 2);
        let mut best: Option<(usize, usize)> = None;
        for axis in (0..domain.len()).filter(|&axis| domain[axis].len() >= self.ranks) {
            let band = domain.with(axis, block_of(domain[axis], rank, self.ranks));
            let (mut moved, mut is_large) = (0, false);
            for access in streamer.trial(builder, &band).accesses {
                let info = &builder.tasks.arrays[access.array.index()];
                let is_cut = spread_axis(&info.ty, self.ranks).is_some();
                is_large |= is_cut;
                let is_everywhere = !self.boundary.spreads(&info.role)
                    && !matches!(info.role, Role::Temporary | Role::Output(_));
                let kept = piece(&info.ty, rank, self.ranks).intersect(&access.region);
                let kept = kept.filter(|_| is_cut).map_or(0, |kept| kept.elements());
                if !is_everywhere {
                    moved += (access.region.elements() - kept) * info.ty.dtype.size();
                }
            }
            if is_large && best.is_none_or(|(least, _)| moved < least) {
                best = Some((moved, axis));
            }
        }
        best.map(|(_, axis)| axis)
    }
}
