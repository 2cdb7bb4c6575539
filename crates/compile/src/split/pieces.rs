//! The buffers of arrays of which each rank keeps one piece between calls.
//!
//! Tasks use the piece itself where they can. Those that reach beyond it work in the arena, so the
//! part of an input that they share with the piece is copied there first, and that of an output is
//! copied back last.

use partita_base::Region;
use partita_plan::{ArrayId, Home, Role, block_of, piece};

use super::Job;
use super::draft::Drafter;

impl Job<'_> {
    /// The box that `rank` keeps of `array`, if that is spread.
    pub(super) fn piece(&self, rank: usize, array: ArrayId) -> Option<Region> {
        let info = &self.graph.arrays[array.index()];
        self.boundary.spreads(&info.role).then(|| piece(&info.ty, rank, self.topology.ranks.len()))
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
        let part = |rank| Some((rank, self.piece(rank, array)?.intersect(region)?));
        self.piece(0, array).map(|_| (0..self.topology.ranks.len()).filter_map(part).collect())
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

    /// Completes the pieces of the outputs with what was made or received in the arena.
    pub(super) fn copy_to_pieces(&mut self) {
        let cores = self.job.topology.ranks[self.rank].cores;
        let end = self.draft.touches.iter().fold(0.0, |end, touch| touch.end.max(end));
        for &array in &self.job.graph.outputs {
            let Some(piece) = self.job.piece(self.rank, array) else { continue };
            let hulls = self.hulls[&array].overlapping(&piece).map(|(hull, ())| hull.clone());
            for hull in hulls.filter(|hull| !piece.contains(hull)).collect::<Vec<_>>() {
                let Some(kept) = hull.intersect(&piece) else { continue };
                let from = self.buffer(array, &hull);
                let to = self.name(array, piece.clone(), Home::External);
                for core in 0..cores {
                    let part = kept.with(0, block_of(kept[0], core, cores));
                    if !part.is_empty() {
                        self.copy(from, to, &part, end);
                    }
                }
            }
        }
    }
}
