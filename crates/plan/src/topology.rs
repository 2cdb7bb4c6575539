//! A description of a cluster: ranks, their cores, and the links between them.

use serde::{Deserialize, Serialize};

use crate::Work;

/// How fast one core is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    /// [`Work::dense_flops`] per second.
    pub dense_flops: f64,
    /// [`Work::map_ops`] per second.
    pub map_ops: f64,
    /// Bytes per second to or from main memory, with the rank's other cores idle.
    pub memory_bandwidth: f64,
    /// Seconds to call a kernel.
    pub step_seconds: f64,
    /// Seconds to start a task.
    pub task_seconds: f64,
}

impl Default for Speed {
    fn default() -> Speed {
        Speed {
            dense_flops: 45e9,
            map_ops: 12e9,
            memory_bandwidth: 20e9,
            step_seconds: 60e-9,
            task_seconds: 1e-6,
        }
    }
}

impl Speed {
    /// The time that `work` takes on an otherwise idle rank.
    pub fn seconds(&self, work: &Work) -> f64 {
        let compute = work.dense_flops / self.dense_flops + work.map_ops / self.map_ops;
        let overhead = work.steps * self.step_seconds + work.fixed_seconds + self.task_seconds;
        compute + work.memory_bytes / self.memory_bandwidth + overhead
    }
}

/// A process that owns some cores and one memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub host: String,
    pub cores: usize,
    pub speed: Speed,
    /// Bytes per second that all its cores together can move to or from main memory.
    pub memory_bandwidth: f64,
}

/// The cost of a message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// Seconds.
    pub latency: f64,
    /// Bytes per second.
    pub bandwidth: f64,
}

/// What runs one task at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Machine {
    pub rank: usize,
    pub core: usize,
}

/// The machines that a plan may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    pub ranks: Vec<Rank>,
    /// Between ranks on one host.
    pub local_link: Link,
    /// Between hosts.
    pub network_link: Link,
}

impl Topology {
    /// Alike ranks on one host, with default speeds.
    pub fn uniform(ranks: usize, cores: usize) -> Topology {
        let speed = Speed::default();
        let memory_bandwidth = speed.memory_bandwidth * (cores as f64).powf(0.6);
        Topology {
            ranks: vec![Rank { host: "localhost".into(), cores, speed, memory_bandwidth }; ranks],
            local_link: Link { latency: 20e-6, bandwidth: 5e9 },
            network_link: Link { latency: 100e-6, bandwidth: 1.25e9 },
        }
    }

    /// Every machine, rank by rank.
    pub fn machines(&self) -> Vec<Machine> {
        let cores =
            |(rank, r): (usize, &Rank)| (0..r.cores).map(move |core| Machine { rank, core });
        self.ranks.iter().enumerate().flat_map(cores).collect()
    }

    /// The link between two different ranks.
    pub fn link(&self, from: usize, to: usize) -> Link {
        if self.ranks[from].host == self.ranks[to].host {
            self.local_link
        } else {
            self.network_link
        }
    }
}
