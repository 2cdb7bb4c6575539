//! Which rank holds which box of an array that is spread over a cluster.

use std::fmt;
use std::sync::Arc;

use partita_base::{Region, Span};
use serde::{Deserialize, Serialize};

/// One axis of a grid of ranks, and the axis of an array that it cuts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cut {
    pub axis: usize,
    /// For each block, its share and those of all before it.
    ends: Arc<[u32]>,
}

impl Cut {
    /// Blocks whose lengths follow `shares`, which must add up to a `u32`.
    pub fn new(axis: usize, shares: &[u32]) -> Cut {
        let is_even = shares.iter().all(|&share| share == shares[0]);
        let mut total: u32 = 0;
        let end = |&share: &u32| {
            total = total.saturating_add(if is_even { 1 } else { share });
            total
        };
        Cut { axis, ends: shares.iter().map(end).collect() }
    }

    pub fn even(axis: usize, blocks: usize) -> Cut {
        Cut::new(axis, &vec![1; blocks])
    }

    /// The same blocks, of another axis.
    pub fn along(&self, axis: usize) -> Cut {
        Cut { axis, ends: self.ends.clone() }
    }

    pub fn blocks(&self) -> usize {
        self.ends.len()
    }

    /// The share of each block.
    pub fn shares(&self) -> impl Iterator<Item = u32> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        self.ends.iter().zip(starts).map(|(end, start)| end - start)
    }

    /// If `span` has an index for each block, none is empty, however small its share.
    pub fn block(&self, span: Span, index: usize) -> Span {
        let given = usize::from(span.len() >= self.blocks());
        let shared = (span.len() - given * self.blocks()) as u128;
        let total = u128::from(self.ends[self.blocks() - 1]);
        let border = |at: usize| {
            let before = at.checked_sub(1).map_or(0, |last| u128::from(self.ends[last]));
            span.start + given * at + (shared * before / total) as usize
        };
        Span::new(border(index), border(index + 1))
    }
}

/// A grid of ranks laid over an array. Ranks count through it in C order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Distribution {
    pub cuts: Vec<Cut>,
}

impl Distribution {
    /// The most axes that a grid has.
    pub const MAX_CUTS: usize = 3;

    pub fn ranks(&self) -> usize {
        self.cuts.iter().map(Cut::blocks).fold(1, usize::saturating_mul)
    }

    /// Whether it gives each of so many `ranks` a part of an array of this shape.
    pub fn suits(&self, shape: &[usize], ranks: usize) -> bool {
        let is_sound = |(at, cut): (usize, &Cut)| {
            shape.get(cut.axis).is_some_and(|&len| len >= cut.blocks())
                && self.cuts[..at].iter().all(|earlier| earlier.axis != cut.axis)
                && [0].iter().chain(&*cut.ends).is_sorted_by(|a, b| a < b)
        };
        (1..=Distribution::MAX_CUTS).contains(&self.cuts.len())
            && self.ranks() == ranks
            && !shape.contains(&0)
            && self.cuts.iter().enumerate().all(is_sound)
    }

    /// Each rank that keeps some of `region`, in order, with that part.
    pub fn keepers(&self, whole: &Region, region: &Region) -> Vec<(usize, Region)> {
        let mut found = vec![(0, region.clone())];
        for cut in &self.cuts {
            let (block, wanted) = (|at| cut.block(whole[cut.axis], at), region[cut.axis]);
            let (mut first, mut last) = (0, cut.blocks());
            while first < last {
                let middle = first.midpoint(last);
                if block(middle).end <= wanted.start { first = middle + 1 } else { last = middle }
            }
            let met = (first..cut.blocks())
                .map(|at| (at, block(at)))
                .take_while(|it| it.1.start < wanted.end);
            let parts = |(rank, part): &(usize, Region)| -> Vec<_> {
                let inside = |(at, own): (usize, Span)| {
                    (rank * cut.blocks() + at, part.with(cut.axis, own.intersect(wanted)))
                };
                met.clone().map(inside).filter(|it| !it.1.is_empty()).collect()
            };
            found = found.iter().flat_map(parts).collect();
        }
        found
    }

    /// The part of `whole` that `rank` keeps.
    pub fn part(&self, whole: &Region, mut rank: usize) -> Region {
        let mut part = whole.clone();
        for cut in self.cuts.iter().rev() {
            part[cut.axis] = cut.block(whole[cut.axis], rank % cut.blocks());
            rank /= cut.blocks();
        }
        part
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, cut) in self.cuts.iter().enumerate() {
            let kind = if cut.shares().all(|share| share == 1) { "" } else { "uneven " };
            let joint = if index == 0 { "" } else { " by " };
            write!(f, "{joint}{} {kind}blocks along axis {}", cut.blocks(), cut.axis)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_any_grid_are_not_empty_and_tile_the_array() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let shape: Vec<_> = (0..3).map(|_| rng.usize(4..12)).collect();
            let mut axes = [0, 1, 2];
            rng.shuffle(&mut axes);
            let cuts = axes[..rng.usize(1..=3)].iter().map(|&axis| {
                let shares: Vec<_> = (0..rng.usize(1..=4)).map(|_| 1 << rng.u32(0..9)).collect();
                Cut::new(axis, &shares)
            });
            let grid = Distribution { cuts: cuts.collect() };
            assert!(grid.suits(&shape, grid.ranks()));
            let whole = Region::whole(&shape);
            let parts: Vec<_> = (0..grid.ranks()).map(|rank| grid.part(&whole, rank)).collect();
            assert_eq!(parts.iter().map(Region::elements).sum::<usize>(), whole.elements());
            let span = |&len: &usize| Span::new(rng.usize(..len / 2), rng.usize(len / 2..=len));
            let wanted: Region = shape.iter().map(span).collect();
            let kept = parts
                .iter()
                .enumerate()
                .filter_map(|(rank, it)| Some((rank, it.intersect(&wanted)?)));
            assert_eq!(grid.keepers(&whole, &wanted), kept.collect::<Vec<_>>());
            for (rank, part) in parts.iter().enumerate() {
                assert!(!part.is_empty() && whole.contains(part));
                assert!(parts[..rank].iter().all(|other| other.intersect(part).is_none()));
            }
        }
    }

    #[test]
    fn blocks_follow_their_shares() {
        let lengths = |cut: Cut, len| {
            (0..cut.blocks()).map(|at| cut.block(Span::new(0, len), at).len()).collect::<Vec<_>>()
        };
        assert_eq!(lengths(Cut::even(0, 3), 10), [3, 3, 4]);
        assert_eq!(lengths(Cut::new(0, &[3, 1]), 1002), [751, 251]);
    }
}
