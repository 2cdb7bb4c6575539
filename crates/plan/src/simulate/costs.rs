//! The price of tasks and messages on an idle cluster.

use partita_base::Region;

use crate::{ArrayId, Link, TaskGraph, TaskId, Topology, Way, Work};

/// A kernel that starts threads gains their number to this power.
const THREADED_GAIN: f64 = 0.6;

/// Seconds on an otherwise idle rank.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CoreTime {
    pub arithmetic: f64,
    /// This part grows when the rank's cores together ask for more than its memory can deliver.
    pub memory: f64,
    pub overhead: f64,
}

impl CoreTime {
    pub fn total(&self) -> f64 {
        self.arithmetic + self.memory + self.overhead
    }

    pub(super) fn shared_by(self, cores: f64) -> CoreTime {
        let [arithmetic, memory, overhead] =
            [self.arithmetic, self.memory, self.overhead].map(|it| it / cores);
        CoreTime { arithmetic, memory, overhead }
    }
}

/// Seconds for one message between otherwise idle ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TransferTime {
    /// The part during which other messages can use the link.
    pub latency: f64,
    /// The part during which they cannot.
    pub occupancy: f64,
}

/// What the planner and the simulator ask about time. An infinite time means "cannot".
pub trait Costs {
    fn task(&self, task: TaskId, rank: usize) -> CoreTime;

    /// The time to copy a box within a rank, to pack or unpack a message.
    fn copy(&self, array: ArrayId, region: &Region, rank: usize) -> CoreTime;

    /// The seconds that a rank needs before it can use more than one core.
    fn wake(&self, rank: usize) -> f64;

    fn transfer(&self, array: ArrayId, region: &Region, from: usize, to: usize) -> TransferTime;

    /// Whether a core of the receiver spends a message's occupancy on copying it.
    fn is_copied(&self, from: usize, to: usize) -> bool;

    /// The time of a task on a device, whether or not the device has the kernels for it.
    fn launch(&self, task: TaskId, rank: usize, device: usize) -> CoreTime;

    fn bus(
        &self,
        array: ArrayId,
        region: &Region,
        device: (usize, usize),
        way: Way,
    ) -> TransferTime;
}

/// The costs that a topology's speeds and links give.
#[derive(Clone, Copy, Debug)]
pub struct ModelCosts<'a> {
    pub graph: &'a TaskGraph,
    pub topology: &'a Topology,
}

impl ModelCosts<'_> {
    /// How many of the rank's cores share a task.
    pub fn width(&self, task: TaskId, rank: usize) -> usize {
        self.graph.tasks[task.index()].width.clamp(1, self.topology.ranks[rank].cores)
    }
}

impl Costs for ModelCosts<'_> {
    fn launch(&self, task: TaskId, rank: usize, device: usize) -> CoreTime {
        let task = &self.graph.tasks[task.index()];
        let lowered = task.on_device.as_ref().map(|it| (it.work, it.scratch_bytes));
        let (mut work, scratch_bytes) = lowered.unwrap_or((task.work, task.scratch_bytes));
        // No cache holds a device's scratch, which is written and read again.
        work.memory_bytes += 2.0 * scratch_bytes as f64;
        self.topology.ranks[rank].devices[device].speed.time(&work)
    }

    fn bus(
        &self,
        array: ArrayId,
        region: &Region,
        (rank, device): (usize, usize),
        way: Way,
    ) -> TransferTime {
        let Link { latency, bandwidth } = self.topology.ranks[rank].devices[device].bus(way);
        TransferTime { latency, occupancy: self.graph.bytes(array, region) as f64 / bandwidth }
    }

    fn copy(&self, array: ArrayId, region: &Region, rank: usize) -> CoreTime {
        let memory_bytes = 2.0 * self.graph.bytes(array, region) as f64;
        self.topology.ranks[rank].speed.time(&Work { memory_bytes, ..Work::default() })
    }

    fn is_copied(&self, from: usize, to: usize) -> bool {
        self.topology.ranks[from].host == self.topology.ranks[to].host
    }

    fn wake(&self, rank: usize) -> f64 {
        self.topology.ranks[rank].speed.wake_seconds
    }

    fn task(&self, task: TaskId, rank: usize) -> CoreTime {
        let (width, task) = (self.width(task, rank), &self.graph.tasks[task.index()]);
        let speed = &self.topology.ranks[rank].speed;
        // Each core starts portions of its own.
        let work = Work {
            fixed_seconds: task.work.fixed_seconds + 2.0 * (width - 1) as f64 * speed.task_seconds,
            ..task.work
        };
        match task.message {
            Some(_) => CoreTime::default(),
            None if task.exchange.is_some() => CoreTime::default(),
            None if task.starts_threads(self.graph) => {
                speed.time(&work).shared_by((width as f64).powf(THREADED_GAIN))
            }
            None => speed.time(&work).shared_by(width as f64),
        }
    }

    fn transfer(&self, array: ArrayId, region: &Region, from: usize, to: usize) -> TransferTime {
        let Link { latency, bandwidth } = self.topology.link(from, to);
        TransferTime { latency, occupancy: self.graph.bytes(array, region) as f64 / bandwidth }
    }
}
