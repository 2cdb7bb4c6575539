//! Chooses the grid of ranks over an array that stays on a cluster.

use partita_base::{ArrayType, Region};
use partita_plan::{Cut, Distribution, Link, Location, Topology};

/// A smaller array costs less to keep on every rank than to fetch in parts.
pub(crate) const SPREAD_BYTES: usize = 64 << 10;

/// An axis with this many indices for each rank cuts evenly enough.
const EVEN_ENOUGH: usize = 8;

/// A grid must be this many times cheaper than one of fewer axes, which keeps whole rows on a rank.
const MARGIN: f64 = 1.1;

/// How often a typical step reads or writes each element.
const PASSES: f64 = 3.0;

/// Only so many of an array's first axes are ever cut.
const MOST_AXES: usize = 4;

/// A rule that gives each array its place between plans.
#[derive(Clone)]
pub(crate) struct Spreading<'a> {
    pub topology: &'a Topology,
    /// One for each rank.
    pub shares: Vec<u32>,
    /// The arrays that arrive spread. Others of their shape follow them, and so line up.
    pub given: Vec<(&'a [usize], &'a Distribution)>,
    /// The axes of a grid, where an array has enough. `None` leaves that to the cost of a sweep.
    pub axes: Option<usize>,
}

/// One block for each rank, along the first axis that is long enough.
pub(crate) fn in_rows(shape: &[usize], rows: &Cut) -> Option<Distribution> {
    let first_of = |least: usize| shape.iter().position(|&len| len >= least);
    let axis = first_of(EVEN_ENOUGH * rows.blocks()).or_else(|| first_of(rows.blocks()))?;
    Some(Distribution { cuts: vec![rows.along(axis)] })
}

impl Spreading<'_> {
    pub(crate) fn location(&self, ty: &ArrayType) -> Location {
        if self.shares.len() < 2 || ty.bytes() < SPREAD_BYTES {
            return Location::All;
        }
        if let Some((_, grid)) = self.given.iter().find(|(shape, _)| *shape == &ty.shape[..]) {
            return Location::Spread((*grid).clone());
        }
        let rows = in_rows(&ty.shape, &Cut::new(0, &self.shares));
        let mut best = rows.map(|rows| (self.sweep_seconds(ty, &rows), rows));
        for axes in 2..=Distribution::MAX_CUTS {
            let grids = self.grids(&ty.shape, axes).into_iter();
            let priced = grids.map(|grid| (self.sweep_seconds(ty, &grid), grid));
            let Some(next) = priced.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let is_better = |(least, _): &(f64, _)| match self.axes {
                Some(wanted) => axes <= wanted,
                None => next.0 * MARGIN < *least,
            };
            if best.as_ref().is_none_or(is_better) {
                best = Some(next);
            }
        }
        best.map_or(Location::All, |(_, grid)| Location::Spread(grid))
    }

    /// Every grid of so many `axes` that suits `shape`.
    fn grids(&self, shape: &[usize], axes: usize) -> Vec<Distribution> {
        // Pairs of an axis and its blocks, with the ranks that are left for later axes.
        let mut partial = vec![(Vec::<(usize, usize)>::new(), self.shares.len())];
        for _ in 0..axes {
            let mut longer = Vec::new();
            for (cuts, left) in partial {
                let first = cuts.last().map_or(0, |last| last.0 + 1);
                for (axis, &len) in shape.iter().enumerate().take(MOST_AXES).skip(first) {
                    let counts = (2..=left.min(len)).filter(|blocks| left.is_multiple_of(*blocks));
                    longer
                        .extend(counts.map(|it| ([&cuts[..], &[(axis, it)]].concat(), left / it)));
                }
            }
            partial = longer;
        }
        partial.iter().filter(|(_, left)| *left == 1).map(|(cuts, _)| self.grid(cuts)).collect()
    }

    /// Each block along an axis has the shares of all the ranks in it.
    fn grid(&self, cuts: &[(usize, usize)]) -> Distribution {
        let mut stride = self.shares.len();
        let cut = |&(axis, blocks): &(usize, usize)| {
            stride /= blocks;
            let mut shares = vec![0; blocks];
            self.shares
                .iter()
                .enumerate()
                .for_each(|(rank, it)| shares[rank / stride % blocks] += it);
            Cut::new(axis, &shares)
        };
        Distribution { cuts: cuts.iter().map(cut).collect() }
    }

    /// The time of the slowest rank to pass over its piece, and to swap its faces with neighbours.
    fn sweep_seconds(&self, ty: &ArrayType, grid: &Distribution) -> f64 {
        let (whole, ranks) = (Region::whole(&ty.shape), self.shares.len());
        let Link { latency, bandwidth } = self.topology.link(0, ranks - 1);
        let speed = self.topology.ranks[0].memory_bandwidth / f64::from(self.shares[0]);
        let of_rank = |rank: usize| {
            let piece = grid.part(&whole, rank);
            let bytes = (piece.elements() * ty.dtype.size()) as f64;
            let faces = grid.cuts.iter().map(|cut| {
                let neighbours = (cut.blocks() - 1).min(2) as f64;
                neighbours * (latency + bytes / piece[cut.axis].len() as f64 / bandwidth)
            });
            PASSES * bytes / (speed * f64::from(self.shares[rank])) + faces.sum::<f64>()
        };
        (0..ranks).map(of_rank).fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use partita_base::DType;
    use partita_plan::{Rank, Speed};

    use super::*;

    /// The axis and the blocks of each cut, on hosts of 32 cores.
    fn chosen(shape: &[usize], ranks: usize) -> Vec<(usize, usize)> {
        let hosts = (0..ranks).map(|host| Rank::new(format!("n{host}"), 32, Speed::default()));
        let topology = &Topology::new(hosts.collect());
        let spreading =
            Spreading { topology, shares: vec![1; ranks], given: Vec::new(), axes: None };
        let location = spreading.location(&ArrayType::new(DType::F64, shape));
        let cuts = location.distribution().into_iter().flat_map(|grid| &grid.cuts);
        cuts.map(|cut| (cut.axis, cut.blocks())).collect()
    }

    #[test]
    fn grids_gain_axes_as_pieces_get_thin() {
        assert_eq!(chosen(&[50, 50], 4), []);
        assert_eq!(chosen(&[1 << 24], 64), [(0, 64)]);
        assert_eq!(chosen(&[100_000, 100_000], 4), [(0, 4)]);
        assert_eq!(chosen(&[3, 1 << 20], 16), [(1, 16)]);
        assert_eq!(chosen(&[65_536, 65_536], 1024), [(0, 32), (1, 32)]);
        assert_eq!(chosen(&[2048, 2048, 2048], 512), [(0, 8), (1, 8), (2, 8)]);
    }
}
