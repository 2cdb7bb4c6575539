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

/// A time during which one rank has data for another all along.
#[derive(Clone, Copy, Default)]
struct Burst {
    began: f64,
    ends: f64,
}

/// Each rank has a port in and a port out for its own host, and each host a pair for the network.
pub(super) struct Links {
    /// For each rank, the index of its host's ports. Those below the count of ranks are theirs.
    hosts: Vec<usize>,
    outward: Vec<Port>,
    inward: Vec<Port>,
    /// The latest from each rank to each on another host.
    bursts: FxHashMap<(usize, usize), Burst>,
}

impl Links {
    pub(super) fn new(topology: &Topology) -> Links {
        let count = topology.ranks.len();
        let mut first_ranks = FxHashMap::default();
        let ranks = topology.ranks.iter().enumerate();
        let hosts = ranks.map(|(i, rank)| count + *first_ranks.entry(&rank.host).or_insert(i));
        let ports = vec![Port::default(); 2 * count];
        Links {
            hosts: hosts.collect(),
            outward: ports.clone(),
            inward: ports,
            bursts: FxHashMap::default(),
        }
    }

    /// The ports that `rank` shares with its host.
    pub(super) fn host(&self, rank: usize) -> usize {
        self.hosts[rank]
    }

    /// Occupies a port outwards and inwards for so many seconds, and gives when both are free.
    pub(super) fn load(&mut self, port: usize, [outward, inward]: [f64; 2], now: f64) -> f64 {
        self.outward[port].carry(now, outward).max(self.inward[port].carry(now, inward))
    }

    /// When a message arrives that both ranks are ready for at `now`.
    pub(super) fn carry(&mut self, from: usize, to: usize, time: TransferTime, now: f64) -> f64 {
        let hosts = (self.hosts[from], self.hosts[to]);
        if hosts.0 == hosts.1 {
            return self.pass((from, to), time, now) + time.latency;
        }
        // While it waits for its answer, the ports carry other messages.
        let end =
            self.pass(hosts, time, now).max(self.cleared(from, to, time, now) + time.occupancy);
        let burst = self.bursts.entry((from, to)).or_default();
        *burst = Burst { began: if burst.ends > now { burst.began } else { now }, ends: end };
        end + time.latency
    }

    fn pass(&mut self, (from, to): (usize, usize), time: TransferTime, now: f64) -> f64 {
        let sent = self.outward[from].carry(now, time.occupancy);
        sent.max(self.inward[to].carry(now, time.occupancy))
    }

    /// When a message may start. MPI sends a large one only once the receiver has answered, and the
    /// answer queues behind whatever the receiver is already sending on the same connection.
    fn cleared(&self, from: usize, to: usize, time: TransferTime, now: f64) -> f64 {
        let is_large = time.occupancy > time.latency;
        let oncoming = self.bursts.get(&(to, from)).filter(|it| it.began + time.latency < now);
        oncoming.filter(|_| is_large).map_or(now, |burst| burst.ends.max(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rank, Speed};

    #[test]
    fn a_large_message_waits_for_one_that_is_already_coming_the_other_way() {
        let hosts = ["a", "b", "c"].map(|host| Rank::new(host, 1, Speed::default()));
        let arrival = |to: usize, occupancy: f64, now: f64| {
            let mut links = Links::new(&Topology::new(hosts.to_vec()));
            assert_eq!(links.carry(0, 1, TransferTime { latency: 1.0, occupancy: 8.0 }, 0.0), 9.0);
            links.carry(1, to, TransferTime { latency: 1.0, occupancy }, now)
        };
        assert_eq!(arrival(0, 4.0, 2.0), 13.0);
        assert_eq!(arrival(0, 4.0, 0.0), 5.0, "both answers left before any data");
        assert_eq!(arrival(0, 0.5, 2.0), 3.5, "a small message needs no answer");
        assert_eq!(arrival(2, 4.0, 2.0), 7.0, "another peer has its own connection");
    }
}
