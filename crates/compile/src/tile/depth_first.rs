//! Lists tasks so that a tile is used soon after it is made, and its memory is soon free again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use partita_plan::{Dependencies, Dependency, Mode, Role, Task, TaskGraph, TaskId};

/// The same tasks in another order with the same meaning. A task comes only when a final result
/// needs it, unless it takes in more than it leaves behind: then it comes as soon as it can.
pub(super) fn reorder(graph: &mut TaskGraph) {
    let (dependencies, count) = (Dependencies::new(graph), graph.tasks.len());
    let (mut before, mut after) = (Vec::with_capacity(count), vec![Vec::new(); count]);
    for task in 0..count {
        let awaited = dependencies.of(TaskId::new(task)).iter().filter_map(Dependency::task);
        let mut awaited: Vec<usize> = awaited.map(TaskId::index).collect();
        awaited.sort_unstable();
        awaited.dedup();
        awaited.iter().for_each(|&earlier| after[earlier].push(task));
        before.push(awaited);
    }
    let mut last: Vec<usize> = (0..count).filter(|&task| after[task].is_empty()).collect();
    last.sort_by_key(|&task| graph.tasks[task].owner.among(u32::MAX as usize));
    let needed_at = times_of_need(&last, &before);

    let entry = |task: usize| (shrinks(graph, &graph.tasks[task]), Reverse(needed_at[task]), task);
    let mut waiting: Vec<usize> = before.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..count).filter(|&t| waiting[t] == 0).map(entry).collect();
    let mut order = Vec::with_capacity(count);
    while let Some((.., task)) = ready.pop() {
        order.push(task);
        for &next in &after[task] {
            waiting[next] -= 1;
            ready.extend((waiting[next] == 0).then(|| entry(next)));
        }
    }
    let mut tasks: Vec<Option<Task>> = graph.tasks.drain(..).map(Some).collect();
    graph.tasks.extend(order.into_iter().filter_map(|task| tasks[task].take()));
}

/// Each task's turn, if the `last` ones are done one by one and nothing before it is needed.
fn times_of_need(last: &[usize], before: &[Vec<usize>]) -> Vec<usize> {
    let (mut times, mut clock) = (vec![0; before.len()], 0);
    let mut is_seen = vec![false; before.len()];
    let mut stack: Vec<_> = last.iter().rev().map(|&task| (task, before[task].iter())).collect();
    while let Some((task, awaited)) = stack.last_mut() {
        if let Some(&next) = awaited.find(|&&next| !std::mem::replace(&mut is_seen[next], true)) {
            stack.push((next, before[next].iter()));
        } else {
            (times[*task], clock) = (clock, clock + 1);
            stack.pop();
        }
    }
    times
}

/// Whether the task reads more bytes of temporaries than it adds.
fn shrinks(graph: &TaskGraph, task: &Task) -> bool {
    let growth = task.accesses.iter().map(|access| {
        let info = &graph.arrays[access.array.index()];
        let bytes = graph.bytes(access.array, &access.region) as i128;
        match (&info.role, access.mode) {
            (Role::Temporary, Mode::Write) => bytes,
            (Role::Temporary, Mode::Read) => -bytes,
            _ => 0,
        }
    });
    growth.sum::<i128>() < 0
}
