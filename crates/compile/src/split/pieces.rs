//! The buffers of arrays of which each rank keeps one piece between calls.
//!
//! Tasks use the piece itself where they can. Those that reach beyond it work in the arena, so the
//! part of an input that they share with the piece is copied there first, and that of an output is
//! copied back last. A donated array is both.

use partita_base::Region;
use partita_plan::{ArrayId, BufferId, Distribution, Home, Role};

use super::Job;
use super::draft::Drafter;

impl Job<'_> {
    pub(super) fn distribution(&self, array: ArrayId) -> Option<&Distribution> {
        self.boundary.location(&self.graph.arrays[array.index()].role)?.distribution()
    }

    /// Whether the array is an output that begins as an input.
    pub(super) fn is_donated(&self, array: ArrayId) -> bool {
        self.boundary.donor(&self.graph.arrays[array.index()].role).is_some()
    }

    /// The box that `rank` keeps of `array`, if that is spread.
    pub(super) fn piece(&self, rank: usize, array: ArrayId) -> Option<Region> {
        let grid = self.distribution(array)?;
        Some(grid.part(&Region::whole(&self.graph.arrays[array.index()].ty.shape), rank))
    }

    /// The piece of an input, if it holds all of `region`.
    pub(super) fn input_piece(
        &self,
        rank: usize,
        array: ArrayId,
        region: &Region,
    ) -> Option<Region> {
        let is_input = matches!(self.graph.arrays[array.index()].role, Role::Input(_));
        self.piece(rank, array).filter(|piece| is_input && piece.contains(region))
    }

    /// Each rank that keeps some of `region`, with that part, if the array is spread.
    pub(super) fn keepers(&self, array: ArrayId, region: &Region) -> Option<Vec<(usize, Region)>> {
        let whole = Region::whole(&self.graph.arrays[array.index()].ty.shape);
        Some(self.distribution(array)?.keepers(&whole, region))
    }
}

impl Drafter<'_> {
    /// Copies what this rank keeps of a box of an input to where a task is about to read it.
    pub(super) fn copy_from_piece(&mut self, array: ArrayId, region: &Region, time: f64) {
        let Role::Input(_) = self.job.graph.arrays[array.index()].role else { return };
        let piece = self.job.piece(self.rank, array).filter(|piece| !piece.contains(region));
        let Some(kept) = piece.and_then(|piece| piece.intersect(region)) else { return };
        let (from, to) = (self.buffer(array, &kept), self.buffer(array, region));
        for part in self.copied.entry(array).or_default().gaps(&kept) {
            self.copy(from, to, &part, time);
            self.copied.entry(array).or_default().push(part, ());
        }
    }

    /// Fills the arena's boxes of donated arrays with what this rank keeps of them.
    pub(super) fn copy_from_donated(&mut self) {
        let job = self.job;
        for &array in job.graph.outputs.iter().filter(|&&array| job.is_donated(array)) {
            for (piece, hull, part) in self.overhangs(array) {
                self.copy(piece, hull, &part, 0.0);
            }
        }
    }

    /// Completes the pieces of the outputs with what was made or received in the arena.
    pub(super) fn copy_to_pieces(&mut self) {
        let end = self.draft.touches.iter().fold(0.0, |end, touch| touch.end.max(end));
        for &array in &self.job.graph.outputs {
            for (piece, hull, part) in self.overhangs(array) {
                self.copy(hull, piece, &part, end);
            }
        }
    }

    /// The buffer of the piece, one that reaches beyond it, and what they share.
    fn overhangs(&mut self, array: ArrayId) -> Vec<(BufferId, BufferId, Region)> {
        let Some((piece, hulls)) = self.job.piece(self.rank, array).zip(self.hulls.get(&array))
        else {
            return Vec::new();
        };
        let hulls: Vec<_> = hulls.overlapping(&piece).map(|(hull, ())| hull.clone()).collect();
        let mut parts = Vec::new();
        for hull in hulls.into_iter().filter(|hull| !piece.contains(hull)) {
            let Some(kept) = hull.intersect(&piece) else { continue };
            let outer = self.buffer(array, &hull);
            let own = self.name(array, piece.clone(), Home::External);
            parts.push((own, outer, kept));
        }
        parts
    }
}
