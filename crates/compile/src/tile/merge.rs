//! Merges runs of tiny tasks, which would cost more to hand out than to run.

use partita_plan::{Access, ArrayId, Mode, Task};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::{is_compact, renumber_accesses};
use super::{MIN_TASK_SECONDS, cost};

/// Past this many separate boxes of one array, a merged task takes their hull.
const MAX_BOXES: usize = 4;

/// The most operations that a merged task lists by name.
const MAX_NAMES: usize = 12;

/// The same work in the same order, with neighbours that are tiny joined, if they are of the same
/// `classes` and belong to the same of so many `bands`.
pub(super) fn merge_tiny(
    tasks: Vec<Task>,
    classes: &[impl PartialEq],
    may_merge: &dyn Fn(ArrayId) -> bool,
    bands: usize,
) -> Vec<Task> {
    let band = |task: &Task| task.owner.among(bands);
    let is_tiny = |task: &Task| {
        cost::seconds(&task.work) < MIN_TASK_SECONDS / 2.0
            && task.width == 1
            && task.ranks.is_none()
            && task.message.is_none()
            && task.accesses.iter().all(|access| may_merge(access.array))
    };
    let mut merged: Vec<Task> = Vec::new();
    // The accesses to each array of the last merged task, while that can still grow.
    let mut open: Option<FxHashMap<ArrayId, SmallVec<[u32; MAX_BOXES]>>> = None;
    for (index, task) in tasks.into_iter().enumerate() {
        open.take_if(|_| {
            classes[index] != classes[index - 1] || merged.last().map(band) != Some(band(&task))
        });
        if !is_tiny(&task) {
            open = None;
            merged.push(task);
            continue;
        }
        let boxes = open.get_or_insert_with(|| {
            let (accesses, body, work) = Default::default();
            let operations = task.operations.clone();
            merged.push(Task {
                accesses,
                body,
                work,
                operations,
                ranks: None,
                message: None,
                exchange: None,
                on_device: None,
                ..task
            });
            FxHashMap::default()
        });
        let run = merged.last_mut().expect("an open run is in the list");
        append(run, task, boxes);
        if cost::seconds(&run.work) > 8.0 * MIN_TASK_SECONDS {
            open = None;
        }
    }
    merged
}

fn append(
    run: &mut Task,
    mut task: Task,
    boxes: &mut FxHashMap<ArrayId, SmallVec<[u32; MAX_BOXES]>>,
) {
    let renumber = |access: Access| {
        let known = boxes.entry(access.array).or_default();
        let near =
            known.iter().find(|&&i| is_compact(&run.accesses[i as usize].region, &access.region));
        let Some(&index) = near.or(known.get(MAX_BOXES - 1)) else {
            known.push(run.accesses.len() as u32);
            run.accesses.push(access);
            return run.accesses.len() as u32 - 1;
        };
        let old = &mut run.accesses[index as usize];
        old.mode = match (old.mode, access.mode) {
            (Mode::Read, Mode::Read) => Mode::Read,
            (Mode::Write, _) if old.region.contains(&access.region) => Mode::Write,
            _ => Mode::Update,
        };
        old.region = old.region.hull(&access.region);
        index
    };
    let numbers: SmallVec<[u32; 8]> = task.accesses.into_iter().map(renumber).collect();
    renumber_accesses(&mut task.body, &numbers);
    for mut next in task.body {
        match run.body.last_mut() {
            Some(last) if last.count == 1 && next.count == 1 => last.steps.append(&mut next.steps),
            _ => run.body.push(next),
        }
    }
    run.scratch_bytes = run.scratch_bytes.max(task.scratch_bytes);
    run.work.add(&task.work, 1.0);
    if run.operations.len() < MAX_NAMES
        && task.operations.iter().any(|name| !run.operations.contains(name))
    {
        let new = task.operations.iter().filter(|name| !run.operations.contains(name));
        run.operations = run.operations.iter().chain(new).take(MAX_NAMES).cloned().collect();
    }
}
