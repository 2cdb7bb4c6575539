//! Values attached to boxes of one array, searchable by overlap.

use partita_base::Region;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};
use smallvec::SmallVec;

/// Up to this many entries, a scan beats a tree.
const SCAN_LIMIT: usize = 48;

/// The tree sees the first three axes; the exact test follows it.
type Point = [f64; 3];
type Leaf = GeomWithData<Rectangle<Point>, usize>;

/// A collection of boxes with a value each. Queries list entries in a deterministic order.
#[derive(Clone, Debug)]
pub struct RegionMap<T> {
    entries: Vec<(Region, T)>,
    tree: Option<Box<RTree<Leaf>>>,
}

impl<T> Default for RegionMap<T> {
    fn default() -> Self {
        RegionMap { entries: Vec::new(), tree: None }
    }
}

/// Corners pulled in by a quarter, so that boxes that merely touch do not intersect.
fn corners(region: &Region) -> (Point, Point) {
    let low = |axis: usize| region.get(axis).map_or(0.0, |span| span.start as f64) + 0.25;
    let high = |axis: usize| region.get(axis).map_or(1.0, |span| span.end as f64) - 0.25;
    (std::array::from_fn(low), std::array::from_fn(high))
}

fn leaf(region: &Region, index: usize) -> Leaf {
    let (low, high) = corners(region);
    GeomWithData::new(Rectangle::from_corners(low, high), index)
}

impl<T> RegionMap<T> {
    pub fn iter(&self) -> impl Iterator<Item = &(Region, T)> {
        self.entries.iter()
    }

    /// Adds an entry, whatever it overlaps.
    pub fn push(&mut self, region: Region, value: T) {
        if let Some(tree) = &mut self.tree {
            tree.insert(leaf(&region, self.entries.len()));
        }
        self.entries.push((region, value));
        if self.tree.is_none() && self.entries.len() > SCAN_LIMIT {
            let leaves = self.entries.iter().enumerate().map(|(i, (region, _))| leaf(region, i));
            self.tree = Some(Box::new(RTree::bulk_load(leaves.collect())));
        }
    }

    fn find(&self, region: &Region) -> SmallVec<[usize; 8]> {
        let hit = |&index: &usize| self.entries[index].0.overlaps(region);
        let Some(tree) = &self.tree else {
            return (0..self.entries.len()).filter(hit).collect();
        };
        let (low, high) = corners(region);
        let near = tree.locate_in_envelope_intersecting(&AABB::from_corners(low, high));
        let mut found: SmallVec<_> = near.map(|leaf| leaf.data).filter(hit).collect();
        found.sort_unstable();
        found
    }

    /// The entries that share an element with `region`.
    pub fn overlapping(&self, region: &Region) -> impl Iterator<Item = &(Region, T)> + use<'_, T> {
        self.find(region).into_iter().map(|index| &self.entries[index])
    }

    /// Removes the entries that share an element with `region`, whole, and returns them.
    pub fn take_overlapping(&mut self, region: &Region) -> Vec<(Region, T)> {
        let mut taken: Vec<_> =
            self.find(region).into_iter().rev().map(|i| self.remove(i)).collect();
        taken.reverse();
        taken
    }

    fn remove(&mut self, index: usize) -> (Region, T) {
        let last = self.entries.len() - 1;
        if let Some(tree) = &mut self.tree {
            tree.remove(&leaf(&self.entries[index].0, index));
            if index != last {
                tree.remove(&leaf(&self.entries[last].0, last));
                tree.insert(leaf(&self.entries[last].0, index));
            }
        }
        self.entries.swap_remove(index)
    }
}

impl<T: Clone> RegionMap<T> {
    /// Cuts `region` out of every entry, and returns the parts that were cut out.
    pub fn cut(&mut self, region: &Region) -> Vec<(Region, T)> {
        let mut parts = Vec::new();
        for (old, value) in self.take_overlapping(region) {
            for rest in old.subtract(region) {
                self.push(rest, value.clone());
            }
            parts.extend(old.intersect(region).map(|common| (common, value)));
        }
        parts
    }

    /// Gives `region` a new value, in place of whatever it had.
    pub fn assign(&mut self, region: Region, value: T) {
        self.cut(&region);
        self.push(region, value);
    }
}
