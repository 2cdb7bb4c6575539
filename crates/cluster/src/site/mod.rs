//! Clusters that are described rather than found: cluster files, hostfiles and Slurm's variables.

mod cluster_file;
mod host_list;
mod hostfile;
mod machines;
mod slurm;
#[cfg(test)]
mod tests;
mod units;

use std::fmt::Display;
use std::path::Path;

pub use cluster_file::to_toml;
pub use machines::machines_in;
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Rank, Speed, Topology};

use crate::Cluster;

const MOST_MACHINES: usize = Cluster::MAX_CORES;

/// A file that names every host of the largest cluster is smaller than this.
const MOST_BYTES: u64 = 64 << 20;

/// What is wrong with a file, and on which line.
#[derive(Debug)]
struct Mistake {
    line: usize,
    problem: String,
}

/// The cluster in a TOML cluster file, or in a hostfile of Open MPI or MPICH.
pub fn read(path: &Path) -> Result<Topology> {
    let text =
        &partita_sched_io::read_text(path, MOST_BYTES).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => invalid(format!("{}: {error}", path.display())),
            _ => Error::at_path(path, &error),
        })?;
    let is_toml = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
        || text.lines().any(|line| line.trim_start().starts_with('['));
    let read = if is_toml { cluster_file::parse(text) } else { hostfile::parse(text) };
    read.map_err(|Mistake { line, problem }| {
        invalid(format!("{}, line {line}: {problem}", path.display()))
    })
}

/// The nodes of the Slurm job that this process is in.
pub fn from_slurm() -> Result<Topology> {
    slurm::parse(&|name| std::env::var(name).ok()).map_err(invalid)
}

fn invalid(problem: impl Display) -> Error {
    Error::new(ErrorKind::Option, problem)
}

/// What stands for the name of a node that a file only counts.
fn placeholder(group: &str, node: usize) -> String {
    format!("<{group} {}>", node + 1)
}

/// Whether a launcher could be sent to this host.
pub(crate) fn is_named(host: &str) -> bool {
    host_list::check_name(host).is_ok()
}

/// One host and the ranks that share it evenly.
#[derive(Clone, Copy)]
struct Node {
    ranks: usize,
    cores: usize,
    memory: Option<usize>,
    speed: Speed,
    /// Of all its cores together.
    memory_bandwidth: Option<f64>,
}

impl Node {
    fn typical(ranks: usize, cores: usize) -> Node {
        Node { ranks, cores, memory: None, speed: Speed::default(), memory_bandwidth: None }
    }
}

/// The ranks that have been read so far.
#[derive(Default)]
struct Roster {
    ranks: Vec<Rank>,
    cores: usize,
    devices: usize,
}

impl Roster {
    fn add(&mut self, host: &str, node: &Node) -> Result<(), String> {
        self.cores = self.cores.saturating_add(node.cores.max(node.ranks));
        if self.cores > MOST_MACHINES {
            return Err(format!("a cluster may have at most {MOST_MACHINES} cores in all"));
        }
        let typical = Rank::new(host, node.cores, node.speed).memory_bandwidth;
        let memory_bandwidth = node.memory_bandwidth.unwrap_or(typical) / node.ranks as f64;
        let alone = node.speed.memory_bandwidth.min(memory_bandwidth);
        self.ranks.extend((0..node.ranks).map(|rank| Rank {
            host: host.into(),
            cores: (node.cores + node.ranks - 1 - rank).max(node.ranks) / node.ranks,
            speed: Speed { memory_bandwidth: alone, ..node.speed },
            memory_bandwidth,
            memory: node.memory.map(|bytes| bytes / node.ranks),
            devices: Vec::new(),
        }));
        Ok(())
    }
}

/// Each run of ranks on one host.
pub fn nodes(topology: &Topology) -> impl Iterator<Item = &[Rank]> {
    topology.ranks.chunk_by(|a, b| a.host == b.host)
}

/// A count of at least 1.
fn count(what: &str, text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MOST_MACHINES).contains(count));
    count.ok_or_else(|| {
        format!("{what} must be a whole number from 1 to {MOST_MACHINES}, not {text}")
    })
}

/// Says that `key` is unknown, with the likeliest of `known`, or else all of them.
fn unknown_key(key: &str, known: &[&str]) -> String {
    let likeness = |other: &&str| strsim::jaro_winkler(&key.to_lowercase(), other);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) > 0.8 => {
            format!("unknown key `{key}`; did you mean `{best}`?")
        }
        _ => format!("unknown key `{key}`; the keys here are {}", known.join(", ")),
    }
}
