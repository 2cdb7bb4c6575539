//! The latency and bandwidth between two ranks, from plans that pass an array to and fro.

use std::collections::BTreeMap;

use ndarray::Array1;
use partita_array::Array;
use partita_cluster::Cluster;
use partita_error::Result;
use partita_plan::{Groups, Link, Topology};
use partita_session::{Argument, Options};
use partita_typed::spmd;

use super::gather;

/// Messages grow until one takes this long or is this large.
const LONG_ENOUGH: f64 = 0.015;
const MOST_BYTES: usize = 32 << 20;

/// The pairs of ranks that one link of a topology describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Local,
    Network,
    Between([usize; 2]),
}

impl Kind {
    pub(crate) fn describe(self, groups: &Groups) -> String {
        match self {
            Kind::Local => "messages within a host".into(),
            Kind::Network => "messages between hosts".into(),
            Kind::Between([a, b]) => {
                format!("messages from {} to {}", groups.names()[a], groups.names()[b])
            }
        }
    }

    pub(crate) fn set(self, topology: &mut Topology, link: Link) {
        match self {
            Kind::Local => topology.local_link = link,
            Kind::Network => topology.network_link = link,
            Kind::Between(groups) => _ = topology.groups.join(groups, link),
        }
    }
}

/// One pair of ranks for each kind of link that the topology's ranks have.
pub(super) fn kinds(topology: &Topology) -> BTreeMap<Kind, (usize, usize)> {
    let Topology { ranks, groups, .. } = topology;
    let (mut kinds, mut first_on_host) = (BTreeMap::new(), BTreeMap::new());
    // Two hosts of each group are enough to meet every kind.
    let mut delegates = BTreeMap::<_, Vec<usize>>::new();
    for (rank, host) in ranks.iter().map(|rank| &rank.host).enumerate() {
        let first = *first_on_host.entry(host).or_insert(rank);
        if first != rank {
            kinds.entry(Kind::Local).or_insert((first, rank));
        }
        let chosen = delegates.entry(groups.of_rank(rank)).or_default();
        if chosen.len() < 2 && chosen.iter().all(|&other| ranks[other].host != *host) {
            chosen.push(rank);
        }
    }
    let delegates: Vec<usize> = delegates.into_values().flatten().collect();
    for (at, &a) in delegates.iter().enumerate() {
        for &b in delegates[at + 1..].iter().filter(|&&b| ranks[a].host != ranks[b].host) {
            let named = groups.of_rank(a).zip(groups.of_rank(b));
            let kind = named.map_or(Kind::Network, |(a, b)| Kind::Between([a, b]));
            kinds.entry(kind).or_insert((a, b));
        }
    }
    kinds
}

/// Every rank must call this, and gets the same answer.
pub(super) fn fit(cluster: &Cluster, pair: (usize, usize)) -> Result<Link> {
    let latency = one_way(cluster, pair, 8, 16)?;
    let mut bytes = 128 << 10;
    loop {
        let seconds = one_way(cluster, pair, bytes, 1)?;
        if seconds > LONG_ENOUGH + 4.0 * latency || bytes >= MOST_BYTES {
            // The difference leaves out latency, and the burst that a shaped link lets through.
            let longer = one_way(cluster, pair, 3 * bytes, 1)?;
            let bandwidth = 2.0 * bytes as f64 / (longer - seconds).max(longer / 3.0);
            return Ok(Link { latency, bandwidth });
        }
        bytes *= 4;
    }
}

/// The median seconds of one message, in calls that each make some round trips.
fn one_way(cluster: &Cluster, (a, b): (usize, usize), bytes: usize, trips: usize) -> Result<f64> {
    let rank = cluster.rank();
    let input = Array1::<f64>::ones(if rank == a || rank == b { bytes / 8 } else { 1 });
    let rally = |[mut x]: [Array; 1]| {
        let tracer = x.tracer().clone();
        for _ in 0..trips {
            if rank == a {
                x.send(b, 0)?;
                x = tracer.recv(input.spec(), b, 0)?;
            } else if rank == b {
                tracer.recv(input.spec(), a, 0)?.send(a, 0)?;
            }
        }
        Ok([])
    };
    let options = Options::default().with_cluster(cluster.clone());
    let plan =
        spmd(rally, [input.spec()], &options).map_err(|error| cluster.abstain(error, None))?;
    let mut times = Vec::new();
    for _ in 0..5 {
        plan.call(&[&input])?;
        let run = plan.last_run().expect("a call has succeeded");
        times.push(run.timings[rank].iter().map(|timing| timing.end).fold(1e-9, f64::max));
    }
    times.sort_by(f64::total_cmp);
    Ok(gather(cluster, Ok(times[times.len() / 2]))?[a] / (2 * trips) as f64)
}

#[cfg(test)]
mod tests {
    use partita_plan::{Rank, Speed};

    use super::*;

    #[test]
    fn each_kind_of_link_gets_one_pair() {
        let ranks = ["a", "a", "b", "c", "d"].map(|host| Rank::new(host, 1, Speed::default()));
        let mut topology = Topology::new(ranks.into());
        assert_eq!(kinds(&topology), [(Kind::Local, (0, 1)), (Kind::Network, (0, 2))].into());
        topology.groups.add("rack", 0..3);
        topology.groups.add("far", 3..4);
        let expected = [
            (Kind::Local, (0, 1)),
            (Kind::Network, (4, 0)),
            (Kind::Between([0, 0]), (0, 2)),
            (Kind::Between([0, 1]), (0, 3)),
        ];
        assert_eq!(kinds(&topology), expected.into());
    }
}
