//! Adds the tasks that move an array from one way of cutting it to another, on a large cluster.
//!
//! - Where every rank would send to every other, they [exchange](super::exchange) it by a collective.
//! - Where many ranks read one box that lies in many parts, one of them puts it together for the others.
//! - Boxes of one array that overlap share a buffer, so a rank that has written rows and reads columns
//!   would hold all of it. It gathers the columns into another array first.

use std::collections::BTreeMap;

use partita_base::Region;
use partita_plan::{ArrayId, Boundary, Location, Mode, Owner, RegionMap, Role, Task};
use rustc_hash::FxHashMap;

use super::builder::{Body, Builder, Label};
use crate::place::shares::Owning;
use crate::split::cover;

/// Up to so many messages for one array go straight to their readers.
const MOST_DIRECT: usize = 100_000;
/// Fewer readers, or fewer parts, do not repay putting a box together.
const FEWEST_SHARERS: usize = 3;
/// A buffer should not be this many times as large as the boxes that it joins.
const MOST_WASTE: usize = 2;

pub(super) struct Regrouper<'b, 'a> {
    pub builder: &'b mut Builder<'a>,
    pub owning: &'b Owning,
    boundary: &'b Boundary,
    /// The boxes that tasks have written, by array, with their ranks.
    written: FxHashMap<ArrayId, RegionMap<usize>>,
    /// The buffers of each array on each rank.
    held: FxHashMap<(ArrayId, usize), RegionMap<()>>,
}

pub(super) fn insert_moves(builder: &mut Builder, boundary: &Boundary, owning: &Owning) {
    let (mut tasks, ends) =
        (std::mem::take(&mut builder.tasks.tasks).into_iter(), builder.batches.clone());
    let (written, held) = Default::default();
    let mut this = Regrouper { builder, boundary, owning, written, held };
    for (start, end) in [0].iter().chain(&ends).zip(&ends) {
        let mut batch: Vec<Task> = tasks.by_ref().take(end - start).collect();
        let middle = batch.get(batch.len() / 2).map_or(Vec::new(), |task| task.accesses.clone());
        for access in middle.iter().filter(|access| access.mode == Mode::Read) {
            let parts = this.holders(access.array, &access.region).len();
            let must = parts * batch.len() > MOST_DIRECT;
            if parts >= FEWEST_SHARERS && !this.exchange(&mut batch, access, must) && must {
                this.assemble(&mut batch, access.array);
            }
        }
        batch.into_iter().for_each(|task| this.push(task));
    }
}

pub(super) fn label_of(task: &Task) -> Label {
    Label { operations: task.operations.clone(), source: task.source }
}

impl Regrouper<'_, '_> {
    fn location(&self, array: ArrayId) -> Option<&Location> {
        self.boundary.location(&self.builder.tasks.arrays[array.index()].role)
    }

    pub(super) fn twin(&mut self, array: ArrayId) -> ArrayId {
        let info = &self.builder.tasks.arrays[array.index()];
        self.builder.new_array(info.ty.clone(), Role::Temporary, info.source)
    }

    /// The boxes that meet `region` and lie in different places, each with its rank.
    pub(super) fn holders(&self, array: ArrayId, region: &Region) -> Vec<(Region, usize)> {
        let whole = Region::whole(&self.builder.ty(array).shape);
        match (self.written.get(&array), self.location(array).and_then(Location::distribution)) {
            (Some(written), _) => written.overlapping(region).cloned().collect(),
            (None, Some(grid)) => (grid.keepers(&whole, region).into_iter())
                .map(|(rank, _)| (grid.part(&whole, rank), rank))
                .collect(),
            (None, None) => Vec::new(),
        }
    }

    fn assemble(&mut self, batch: &mut [Task], array: ArrayId) {
        let mut readers = BTreeMap::<Region, Vec<(usize, usize)>>::new();
        for (task, Task { accesses, .. }) in batch.iter().enumerate() {
            for (at, access) in accesses.iter().enumerate().filter(|(_, it)| it.array == array) {
                if access.mode.writes() {
                    return;
                }
                readers.entry(access.region.clone()).or_default().push((task, at));
            }
        }
        // The work goes round, and so does the memory for it.
        let mut made = vec![0; self.owning.all_ranks];
        for (region, readers) in readers.iter().filter(|(_, it)| it.len() >= FEWEST_SHARERS) {
            let (twin, owning) = (self.twin(array), self.owning);
            let tasks = readers.iter().map(|&(task, _)| &batch[task]);
            let maker = tasks.min_by_key(|it| made[owning.rank(it.owner)]).expect("it has readers");
            made[owning.rank(maker.owner)] += 1;
            self.push_copy([array, twin], region, (&label_of(maker), maker.owner));
            readers.iter().for_each(|&(task, at)| batch[task].accesses[at].array = twin);
        }
    }

    /// If one buffer for `region` and all that it meets would be wasteful, boxes that make it up.
    fn apart(&self, array: ArrayId, region: &Region, rank: usize) -> Option<Vec<Region>> {
        let held = self.held.get(&(array, rank))?;
        let met = || held.overlapping(region).map(|(other, ())| other);
        let joined = met().fold(region.clone(), |hull, other| hull.hull(other));
        let apart = met().map(Region::elements).sum::<usize>() + region.elements();
        let inside = || held.inside(region).into_iter().map(|it| it.0);
        (joined.elements() >= MOST_WASTE * apart)
            .then(|| inside().chain(held.gaps(region)).collect())
    }

    fn push_copy(
        &mut self,
        arrays: [ArrayId; 2],
        region: &Region,
        (label, owner): (&Label, Owner),
    ) {
        let parts = self.apart(arrays[0], region, self.owning.rank(owner));
        // One task would join the boxes again.
        for part in parts.unwrap_or_else(|| vec![region.clone()]) {
            let mut body = Body::default().defining(arrays[1], part.clone());
            self.builder.append_copy((&mut body, label), arrays, &part);
            self.builder.push(body, label, owner);
            let copy = self.builder.tasks.tasks.pop().expect("it was just pushed");
            self.record(copy);
        }
        cover(self.held.entry((arrays[1], self.owning.rank(owner))).or_default(), region);
    }

    fn push(&mut self, mut task: Task) {
        let rank = self.owning.rank(task.owner);
        for at in 0..task.accesses.len() {
            let (array, region) = (task.accesses[at].array, task.accesses[at].region.clone());
            let is_written = task.accesses.iter().any(|it| it.array == array && it.mode.writes());
            if !is_written && self.apart(array, &region, rank).is_some() {
                task.accesses[at].array = self.twin(array);
                let arrays = [array, task.accesses[at].array];
                self.push_copy(arrays, &region, (&label_of(&task), task.owner));
            }
        }
        self.record(task);
    }

    pub(super) fn record(&mut self, task: Task) {
        let rank = self.owning.rank(task.owner);
        for access in &task.accesses {
            let role = &self.builder.tasks.arrays[access.array.index()].role;
            if matches!(role, Role::Temporary | Role::Output(_)) {
                cover(self.held.entry((access.array, rank)).or_default(), &access.region);
            }
            // Work in place leaves the boxes where they were.
            if access.mode == Mode::Write {
                self.written.entry(access.array).or_default().assign(access.region.clone(), rank);
            }
        }
        self.builder.tasks.tasks.push(task);
    }
}
