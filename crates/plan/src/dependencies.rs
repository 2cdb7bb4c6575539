//! Which tasks must wait for which, found from the boxes that they touch.

use partita_base::Region;
use rustc_hash::FxHashMap;

use crate::{ArrayId, RegionMap, Role, Task, TaskGraph, TaskId};

/// Where a task's wait, or a part of an output, comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// The task reads a box of an input.
    Input { array: ArrayId, region: Region },
    /// The task reads a box that `writer` wrote last.
    Data { writer: TaskId, array: ArrayId, region: Region },
    /// The task overwrites something that this one reads or writes. No bytes move.
    Order(TaskId),
}

impl Dependency {
    /// The task to wait for.
    pub fn task(&self) -> Option<TaskId> {
        match *self {
            Dependency::Input { .. } => None,
            Dependency::Data { writer: task, .. } | Dependency::Order(task) => Some(task),
        }
    }

    /// The box that has to reach the task.
    pub fn data(&self) -> Option<(ArrayId, &Region)> {
        match self {
            Dependency::Input { array, region } | Dependency::Data { array, region, .. } => {
                Some((*array, region))
            }
            Dependency::Order(_) => None,
        }
    }
}

/// The dependencies of every task of a graph. Together they order all conflicting accesses.
#[derive(Clone, Debug)]
pub struct Dependencies {
    starts: Vec<usize>,
    all: Vec<Dependency>,
    outputs: Vec<Vec<Dependency>>,
}

#[derive(Clone, Default)]
struct History {
    writers: RegionMap<TaskId>,
    /// Those since the last write, kept only while another write is to come.
    readers: RegionMap<TaskId>,
    last_writer: Option<TaskId>,
}

/// What a task reads, as boxes that do not overlap, so that no byte counts twice.
fn disjoint_reads(task: &Task) -> Vec<(ArrayId, Region)> {
    let mut reads: Vec<_> = task.accesses.iter().filter(|access| access.mode.reads()).collect();
    reads.sort_by_key(|access| access.array);
    let mut disjoint = Vec::with_capacity(reads.len());
    for same_array in reads.chunk_by(|a, b| a.array == b.array) {
        let array = same_array[0].array;
        if let [only] = same_array {
            disjoint.push((array, only.region.clone()));
            continue;
        }
        let mut union = RegionMap::default();
        same_array.iter().for_each(|access| union.assign(access.region.clone(), ()));
        disjoint.extend(union.iter().map(|(region, ())| (array, region.clone())));
    }
    disjoint
}

impl History {
    fn sources(&self, array: ArrayId, read: &Region) -> impl Iterator<Item = Dependency> {
        self.writers.overlapping(read).filter_map(move |(written, writer)| {
            Some(Dependency::Data { writer: *writer, array, region: written.intersect(read)? })
        })
    }
}

impl Dependencies {
    pub fn new(graph: &TaskGraph) -> Dependencies {
        let tasks = || graph.tasks.iter().enumerate().map(|(i, task)| (TaskId::new(i), task));
        let mut histories = vec![History::default(); graph.arrays.len()];
        for (id, task) in tasks() {
            for access in task.accesses.iter().filter(|access| access.mode.writes()) {
                histories[access.array.index()].last_writer = Some(id);
            }
        }
        let (mut starts, mut all) = (vec![0], Vec::new());
        // The latest task that was made to wait for each one.
        let mut awaited_by = vec![None; graph.tasks.len()];
        let mut channels = FxHashMap::default();
        let mut members = vec![Vec::new(); graph.exchanges.len()];
        for (id, task) in tasks() {
            task.exchange.into_iter().for_each(|number| members[number as usize].push(id));
        }
        let members_with = |task: &Task| task.exchange.map_or(&[][..], |it| &members[it as usize]);
        for (id, task) in tasks() {
            awaited_by[id.index()] = Some(id);
            let first = all.len();
            for (array, region) in disjoint_reads(task) {
                if let Role::Input(_) = graph.arrays[array.index()].role {
                    all.push(Dependency::Input { array, region });
                    continue;
                }
                let history = &mut histories[array.index()];
                all.extend(history.sources(array, &region));
                if history.last_writer > Some(id) {
                    history.readers.push(region, id);
                }
            }
            for writer in all[first..].iter().filter_map(Dependency::task) {
                awaited_by[writer.index()] = Some(id);
            }
            // The members of an exchange form a chain, after all that any gives and before all that any takes.
            let (team, mut others) = (members_with(task), Vec::new());
            match team.binary_search(&id) {
                Ok(0) => {
                    for given in team.iter().map(|it| &graph.tasks[it.index()].accesses[0]) {
                        let writers = &histories[given.array.index()].writers;
                        others.extend(writers.overlapping(&given.region).map(|it| it.1));
                    }
                }
                Ok(place) => others.push(team[place - 1]),
                Err(_) => {}
            }
            let writers = all[first..].iter().filter_map(Dependency::task).chain(others.clone());
            let ends = writers.filter_map(|it| members_with(&graph.tasks[it.index()]).last());
            others.extend(ends.filter(|&&last| last < id));
            for other in others {
                if awaited_by[other.index()].replace(id) != Some(id) {
                    all.push(Dependency::Order(other));
                }
            }
            for access in task.accesses.iter().filter(|access| access.mode.writes()) {
                let History { writers, readers, .. } = &mut histories[access.array.index()];
                let earlier = readers.cut(&access.region).into_iter();
                for (_, other) in earlier.chain(writers.cut(&access.region)) {
                    if awaited_by[other.index()].replace(id) != Some(id) {
                        all.push(Dependency::Order(other));
                    }
                }
                writers.push(access.region.clone(), id);
            }
            if let Some(envelope) = &task.message {
                all.extend(channels.insert(envelope.channel(), id).map(Dependency::Order));
            }
            starts.push(all.len());
        }
        let parts = |&array: &ArrayId| {
            let whole = Region::whole(&graph.arrays[array.index()].ty.shape);
            histories[array.index()].sources(array, &whole).collect()
        };
        Dependencies { starts, all, outputs: graph.outputs.iter().map(parts).collect() }
    }

    /// What `task` waits for. One task may appear several times, with boxes that do not overlap.
    pub fn of(&self, task: TaskId) -> &[Dependency] {
        &self.all[self.starts[task.index()]..self.starts[task.index() + 1]]
    }

    /// The parts of an output, each with the task that writes it last.
    pub fn of_output(&self, output: usize) -> &[Dependency] {
        &self.outputs[output]
    }
}
