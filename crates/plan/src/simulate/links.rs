//! Messages that compete for links.

use rustc_hash::FxHashMap;

use super::TransferTime;
use crate::Topology;

/// One direction of a link, which carries one message at a time.
#[derive(Clone, Copy, Default)]
struct Port {
    free_from: f64,
}

impl Port {
    fn carry(&mut self, now: f64, seconds: f64) -> f64 {
        self.free_from = self.free_from.max(now) + seconds;
        self.free_from
    }
}

/// Each rank has a port in and a port out for its own host, and each host a pair for the network.
pub(super) struct Links {
    /// For each rank, the index of its host's ports. Those below the count of ranks are theirs.
    hosts: Vec<usize>,
    outward: Vec<Port>,
    inward: Vec<Port>,
}

impl Links {
    pub fn new(topology: &Topology) -> Links {
        let count = topology.ranks.len();
        let mut first_ranks = FxHashMap::default();
        let ranks = topology.ranks.iter().enumerate();
        let hosts = ranks.map(|(i, rank)| count + *first_ranks.entry(&rank.host).or_insert(i));
        let ports = vec![Port::default(); 2 * count];
        Links { hosts: hosts.collect(), outward: ports.clone(), inward: ports }
    }

    /// When a message arrives that both ranks are ready for at `now`.
    pub fn carry(&mut self, from: usize, to: usize, time: TransferTime, now: f64) -> f64 {
        let hosts = (self.hosts[from], self.hosts[to]);
        let (from, to) = if hosts.0 == hosts.1 { (from, to) } else { hosts };
        let sent = self.outward[from].carry(now, time.occupancy);
        sent.max(self.inward[to].carry(now, time.occupancy)) + time.latency
    }
}
