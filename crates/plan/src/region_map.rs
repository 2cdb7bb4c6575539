//! Values attached to boxes of one array, searchable by overlap.

use partita_base::Region;
use smallvec::SmallVec;

/// Up to this many entries, a scan beats a tree.
const SCAN_LIMIT: usize = 32;

/// The most entries under one leaf of a tree.
const LEAF_ENTRIES: usize = 8;

/// A collection of boxes with a value each. Queries list entries in a deterministic order.
///
/// New entries join a short list. A full list becomes a balanced tree and swallows the trees that
/// are no larger, so there are logarithmically many trees and none is ever rebalanced.
#[derive(Clone, Debug)]
pub struct RegionMap<T> {
    trees: Vec<Tree<T>>,
    recent: Vec<(Region, T)>,
}

impl<T> Default for RegionMap<T> {
    fn default() -> Self {
        RegionMap { trees: Vec::new(), recent: Vec::new() }
    }
}

impl<T> RegionMap<T> {
    pub fn iter(&self) -> impl Iterator<Item = &(Region, T)> {
        self.trees.iter().flat_map(|tree| tree.entries.iter().flatten()).chain(&self.recent)
    }

    /// Adds an entry, whatever it overlaps.
    pub fn push(&mut self, region: Region, value: T) {
        // Most maps never get a second entry.
        if self.recent.capacity() == 0 {
            self.recent.reserve_exact(1);
        }
        self.recent.push((region, value));
        if self.recent.len() > SCAN_LIMIT {
            let mut entries: Vec<_> = self.recent.drain(..).collect();
            while let Some(tree) = self.trees.pop_if(|tree| tree.live <= entries.len()) {
                entries.extend(tree.entries.into_iter().flatten());
            }
            self.trees.push(Tree::new(entries));
        }
    }

    /// The entries that share an element with `region`.
    pub fn overlapping(&self, region: &Region) -> impl Iterator<Item = &(Region, T)> + use<'_, T> {
        let mut found = SmallVec::new();
        for tree in &self.trees {
            tree.find(tree.root(), region, &mut found);
        }
        found.extend(self.recent.iter().filter(|(other, _)| meet(other, region)));
        found.into_iter()
    }

    /// Removes the entries that share an element with `region`, whole, and returns them.
    pub fn take_overlapping(&mut self, region: &Region) -> Vec<(Region, T)> {
        let mut taken = Vec::new();
        for tree in &mut self.trees {
            tree.take(tree.root(), region, &mut taken);
        }
        taken.extend(self.recent.extract_if(.., |(other, _)| meet(other, region)));
        taken
    }

    /// Disjoint boxes that cover the elements of `region` that no entry has.
    pub fn gaps(&self, region: &Region) -> Vec<Region> {
        let mut gaps = RegionMap::default();
        gaps.push(region.clone(), ());
        for (covered, _) in self.overlapping(region) {
            gaps.cut(covered);
        }
        gaps.iter().map(|(gap, ())| gap.clone()).collect()
    }
}

impl<T: Clone> RegionMap<T> {
    /// Cuts `region` out of every entry, and returns the parts that were cut out.
    pub fn cut(&mut self, region: &Region) -> Vec<(Region, T)> {
        let mut parts = self.take_overlapping(region);
        for (part, value) in parts.iter_mut().filter(|(part, _)| !region.contains(part)) {
            for rest in part.subtract(region) {
                self.push(rest, value.clone());
            }
            for (span, kept) in part.iter_mut().zip(region.iter()) {
                *span = span.intersect(*kept);
            }
        }
        parts
    }

    /// The parts of the entries that lie inside `region`.
    pub fn inside(&self, region: &Region) -> Vec<(Region, T)> {
        let part = |(other, value): &(Region, T)| Some((other.intersect(region)?, value.clone()));
        self.overlapping(region).filter_map(part).collect()
    }

    /// Gives `region` a new value, in place of whatever it had.
    pub fn assign(&mut self, region: Region, value: T) {
        self.cut(&region);
        self.push(region, value);
    }
}

/// [`Region::overlaps`], in a form that the searches can inline.
#[inline]
fn meet(a: &Region, b: &Region) -> bool {
    a.0.iter().zip(&b.0).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
}

/// A binary tree of bounding boxes over a fixed list of entries, which can only be removed.
#[derive(Clone, Debug)]
struct Tree<T> {
    entries: Vec<Option<(Region, T)>>,
    /// For each node, a box around its entries, or `None` once they are all gone.
    bounds: Vec<Option<Region>>,
    live: usize,
}

/// A node of a [`Tree`], over the entries `start..end`.
#[derive(Clone, Copy)]
struct Node {
    index: usize,
    start: usize,
    end: usize,
}

impl Node {
    fn children(self) -> Option<[Node; 2]> {
        let Node { index, start, end } = self;
        let middle = start.midpoint(end);
        (end - start > LEAF_ENTRIES).then_some([
            Node { index: 2 * index, start, end: middle },
            Node { index: 2 * index + 1, start: middle, end },
        ])
    }
}

impl<T> Tree<T> {
    fn new(mut entries: Vec<(Region, T)>) -> Tree<T> {
        let live = entries.len();
        let mut bounds = vec![None; 2 * live.div_ceil(LEAF_ENTRIES).next_power_of_two()];
        arrange(Node { index: 1, start: 0, end: live }, &mut entries, &mut bounds);
        Tree { entries: entries.into_iter().map(Some).collect(), bounds, live }
    }

    fn root(&self) -> Node {
        Node { index: 1, start: 0, end: self.entries.len() }
    }

    fn reaches(&self, node: Node, region: &Region) -> bool {
        self.bounds[node.index].as_ref().is_some_and(|bound| meet(bound, region))
    }

    fn find<'a>(&'a self, node: Node, region: &Region, found: &mut SmallVec<[&'a (Region, T); 8]>) {
        if !self.reaches(node, region) {
            return;
        }
        if let Some([left, right]) = node.children() {
            self.find(left, region, found);
            self.find(right, region, found);
        } else {
            let entries = self.entries[node.start..node.end].iter().flatten();
            found.extend(entries.filter(|(other, _)| meet(other, region)));
        }
    }

    fn take(&mut self, node: Node, region: &Region, taken: &mut Vec<(Region, T)>) {
        if !self.reaches(node, region) {
            return;
        }
        let emptied = if let Some([left, right]) = node.children() {
            self.take(left, region, taken);
            self.take(right, region, taken);
            self.bounds[left.index].is_none() && self.bounds[right.index].is_none()
        } else {
            let entries = &mut self.entries[node.start..node.end];
            for entry in entries.iter_mut() {
                if let Some(hit) = entry.take_if(|(other, _)| meet(other, region)) {
                    taken.push(hit);
                    self.live -= 1;
                }
            }
            entries.iter().all(Option::is_none)
        };
        if emptied {
            self.bounds[node.index] = None;
        }
    }
}

/// Orders the entries of `node` so that neighbours share nodes, and fills in the nodes' bounds.
fn arrange<T>(node: Node, entries: &mut [(Region, T)], bounds: &mut [Option<Region>]) {
    let own = &mut entries[node.start..node.end];
    let mut bound = own[0].0.clone();
    let mut lengths: SmallVec<[f64; 4]> = smallvec::smallvec![0.0; bound.len()];
    for (region, _) in own.iter() {
        for ((outer, length), span) in bound.0.iter_mut().zip(&mut lengths).zip(&region.0) {
            outer.start = outer.start.min(span.start);
            outer.end = outer.end.max(span.end);
            *length += span.end.saturating_sub(span.start) as f64;
        }
    }
    if let Some([left, right]) = node.children() {
        // The axis along which most entries fit side by side separates them best.
        let room = |axis: usize| bound[axis].len() as f64 / lengths[axis];
        if let Some(axis) = (0..bound.len()).max_by(|&a, &b| room(a).total_cmp(&room(b))) {
            own.select_nth_unstable_by_key(left.end - left.start, |(region, _)| {
                region.0.get(axis).map(|span| span.start.midpoint(span.end))
            });
        }
        arrange(left, entries, bounds);
        arrange(right, entries, bounds);
    }
    bounds[node.index] = Some(bound);
}

#[cfg(test)]
mod tests {
    use partita_base::Span;

    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        for axes in 0..5 {
            let mut rng = fastrand::Rng::with_seed(axes);
            let (mut map, mut list) = (RegionMap::default(), Vec::new());
            for value in 0..1500 {
                let span = |_| {
                    let start = rng.usize(..600 >> (axes + axes / 2));
                    Span::new(start, start + rng.usize(1..5))
                };
                let region: Region = (0..axes).map(span).collect();
                let hits =
                    list.iter().filter(|(other, _): &&(Region, i32)| other.overlaps(&region));
                let mut expected: Vec<_> = hits.cloned().collect();
                let mut found: Vec<_> = if rng.u8(..10) == 0 {
                    list.retain(|(other, _)| !other.overlaps(&region));
                    map.take_overlapping(&region)
                } else {
                    map.overlapping(&region).cloned().collect()
                };
                found.sort();
                expected.sort();
                assert_eq!(found, expected);
                list.push((region.clone(), value));
                map.push(region, value);
                assert_eq!(map.iter().count(), list.len());
            }
        }
    }

    #[test]
    fn assigned_boxes_and_gaps_tile_the_array() {
        const SIDE: usize = 40;
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut cells) = (RegionMap::default(), [[None; SIDE]; SIDE]);
        for value in 0..300 {
            let starts = [rng.usize(..SIDE - 5), rng.usize(..SIDE - 5)];
            let region: Region =
                starts.iter().map(|&i| Span::new(i, i + rng.usize(1..6))).collect();
            for row in &mut cells[region[0].start..region[0].end] {
                row[region[1].start..region[1].end].fill(Some(value));
            }
            map.assign(region, value);
        }
        let gaps = map.gaps(&Region::whole(&[SIDE, SIDE])).into_iter().map(|gap| (gap, None));
        let mut covered = 0;
        for (region, value) in map.iter().map(|(r, value)| (r.clone(), Some(*value))).chain(gaps) {
            covered += region.elements();
            for row in &cells[region[0].start..region[0].end] {
                assert!(row[region[1].start..region[1].end].iter().all(|&cell| cell == value));
            }
        }
        assert_eq!(covered, SIDE * SIDE);
    }
}
