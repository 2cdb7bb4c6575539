//! A description of a cluster: ranks, their cores, and the links between them.

use serde::{Deserialize, Serialize};

use crate::{CoreTime, Device, Groups, Work};

/// How fast one core, or one device, is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    /// Floating-point operations per second in a large matrix product of `f64`s.
    pub dense_flops: f64,
    /// Elementwise additions of `f64`s per second, on data that is in cache.
    pub map_ops: f64,
    /// Bytes per second to or from main memory, with the rank's other cores idle.
    pub memory_bandwidth: f64,
    /// Seconds to call a kernel.
    pub step_seconds: f64,
    /// Seconds to start a task.
    pub task_seconds: f64,
    /// Seconds that a call spends to wake the rank's other cores and to collect them again.
    pub wake_seconds: f64,
}

impl Default for Speed {
    fn default() -> Speed {
        Speed::for_vector_bits(256)
    }
}

impl Speed {
    /// A typical core whose widest vectors have this many bits.
    pub fn for_vector_bits(bits: usize) -> Speed {
        // Twice the width gives less than twice the speed: clocks drop, and caches stay as fast.
        let (dense_flops, map_ops) = match bits {
            ..128 => (5e9, 3e9),
            128..256 => (20e9, 7e9),
            256..512 => (45e9, 12e9),
            512.. => (70e9, 16e9),
        };
        Speed {
            dense_flops,
            map_ops,
            memory_bandwidth: 20e9,
            step_seconds: 60e-9,
            task_seconds: 1e-6,
            wake_seconds: 50e-6,
        }
    }

    /// The time that `work` takes on an otherwise idle rank, by cause.
    pub(crate) fn time(&self, work: &Work) -> CoreTime {
        let arithmetic = work.dense_flops / self.dense_flops + work.map_ops / self.map_ops;
        CoreTime {
            arithmetic: arithmetic + work.fixed_seconds,
            memory: work.memory_bytes / self.memory_bandwidth,
            overhead: work.steps * self.step_seconds + self.task_seconds,
        }
    }

    /// The time that `work` takes on an otherwise idle rank.
    #[doc(hidden)]
    pub fn seconds(&self, work: &Work) -> f64 {
        self.time(work).total()
    }
}

/// A process that owns some cores and one memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// The name of its computer. Ranks whose hosts are equal use the local link.
    pub host: String,
    /// How many tasks it runs at once, beside those on its devices.
    pub cores: usize,
    /// Of each core.
    pub speed: Speed,
    /// Bytes per second that all its cores together can move to or from main memory.
    pub memory_bandwidth: f64,
    /// The bytes that it may allocate, if a description of the cluster says.
    pub memory: Option<usize>,
    /// Those that it may use.
    pub devices: Vec<Device>,
}

impl Rank {
    /// A rank whose memory bandwidth grows with its cores as it typically does.
    pub fn new(host: impl Into<String>, cores: usize, speed: Speed) -> Rank {
        let memory_bandwidth = speed.memory_bandwidth * (cores as f64).powf(0.6);
        Rank {
            host: host.into(),
            cores,
            speed,
            memory_bandwidth,
            memory: None,
            devices: Vec::new(),
        }
    }

    /// How many of its cores can use memory at full speed at once.
    #[doc(hidden)]
    pub fn streams(&self) -> f64 {
        (self.memory_bandwidth / self.speed.memory_bandwidth).max(1.0)
    }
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
    /// The rank that owns it.
    pub rank: usize,
    /// Which of the rank's cores it is, or 0 for a device.
    pub core: usize,
    /// Which of the rank's devices it is, unless it is a core.
    pub device: Option<usize>,
}

impl Machine {
    /// One of a rank's cores.
    pub fn core(rank: usize, core: usize) -> Machine {
        Machine { rank, core, device: None }
    }

    /// One of a rank's devices.
    pub fn device(rank: usize, device: usize) -> Machine {
        Machine { rank, core: 0, device: Some(device) }
    }
}

/// The machines that a plan may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// By number.
    pub ranks: Vec<Rank>,
    /// Between ranks on one host.
    pub local_link: Link,
    /// Between hosts whose groups have no link of their own.
    pub network_link: Link,
    /// Racks or sites, which may have links of their own.
    pub groups: Groups,
}

impl Topology {
    /// Alike ranks on one host, with default speeds.
    pub fn uniform(ranks: usize, cores: usize) -> Topology {
        Topology::new(vec![Rank::new("localhost", cores, Speed::default()); ranks])
    }

    /// These ranks, with typical links.
    pub fn new(ranks: Vec<Rank>) -> Topology {
        Topology {
            ranks,
            local_link: Link { latency: 20e-6, bandwidth: 5e9 },
            network_link: Link { latency: 100e-6, bandwidth: 1.25e9 },
            groups: Groups::default(),
        }
    }

    /// Names the first figure that no cluster could have.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), String> {
        let rate = |name: &str, value: f64| match value >= 1e-9 {
            true => Ok(()),
            false => Err(format!("{name} must be above zero, not {value}")),
        };
        let delay = |name: &str, value: f64| match (0.0..=1e9).contains(&value) {
            true => Ok(()),
            false => Err(format!("{name} must be a number of seconds, not {value}")),
        };
        if self.ranks.is_empty() {
            return Err("a cluster needs at least one rank".into());
        }
        for (Machine { rank, .. }, Device { speed, upload, download, .. }) in self.devices() {
            rate("dense_flops", speed.dense_flops)
                .and(rate("map_ops", speed.map_ops))
                .and(rate("memory_bandwidth", speed.memory_bandwidth))
                .and(delay("step_seconds", speed.step_seconds))
                .and(delay("task_seconds", speed.task_seconds))
                .and(delay("latency", upload.latency).and(delay("latency", download.latency)))
                .and(rate("bandwidth", upload.bandwidth).and(rate("bandwidth", download.bandwidth)))
                .map_err(|fault| format!("a device of rank {rank}: {fault}"))?;
        }
        for (index, Rank { cores, speed, memory_bandwidth, .. }) in self.ranks.iter().enumerate() {
            rate("cores", *cores as f64)
                .and(rate("memory_bandwidth", *memory_bandwidth))
                .and(rate("a core's memory_bandwidth", speed.memory_bandwidth))
                .and(rate("dense_flops", speed.dense_flops))
                .and(rate("map_ops", speed.map_ops))
                .and(delay("step_seconds", speed.step_seconds))
                .and(delay("task_seconds", speed.task_seconds))
                .and(delay("wake_seconds", speed.wake_seconds))
                .map_err(|fault| format!("rank {index}: {fault}"))?;
        }
        if !self.groups.are_named() {
            return Err("a rank or a link belongs to a group that does not exist".into());
        }
        let of_groups = self.groups.links().map(|(_, link)| link);
        for link in of_groups.chain([self.local_link, self.network_link]) {
            delay("latency", link.latency).and(rate("bandwidth", link.bandwidth))?;
        }
        Ok(())
    }

    /// Every core, rank by rank.
    pub fn cores(&self) -> Vec<Machine> {
        let cores =
            |(rank, r): (usize, &Rank)| (0..r.cores).map(move |core| Machine::core(rank, core));
        self.ranks.iter().enumerate().flat_map(cores).collect()
    }

    /// Whether any rank has a device.
    pub fn has_devices(&self) -> bool {
        self.ranks.iter().any(|rank| !rank.devices.is_empty())
    }

    /// Every device, rank by rank.
    pub fn devices(&self) -> impl Iterator<Item = (Machine, &Device)> {
        self.ranks.iter().enumerate().flat_map(|(rank, of)| {
            let devices = of.devices.iter().enumerate();
            devices.map(move |(index, device)| (Machine::device(rank, index), device))
        })
    }

    /// The link between two different ranks.
    pub fn link(&self, from: usize, to: usize) -> Link {
        if self.ranks[from].host == self.ranks[to].host {
            self.local_link
        } else {
            self.groups.link(from, to).unwrap_or(self.network_link)
        }
    }
}
