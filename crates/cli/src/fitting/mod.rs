//! Fits the cost model to a cluster, by running small plans on it.

mod devices;
mod links;
mod probes;

use partita_cluster::Ranks;
use partita_cluster::{Cluster, memory, site};
use partita_comm::Watch;
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Rank, Speed, Topology};

/// How often [`measure`] reports progress.
pub(crate) fn steps(cluster: &Cluster) -> usize {
    probes::STEPS
        + usize::from(cluster.topology().has_devices())
        + links::kinds(cluster.topology()).len()
}

/// Nodes whose speeds differ by less than this factor count as alike.
const ALIKE: f64 = 1.15;

/// The cluster's ranks, devices and links, as they perform now. Every rank must call this, and
/// all measure at once, so that ranks on one host compete as they will in a run.
pub(crate) fn measure(cluster: &Cluster, progress: &dyn Fn(&str)) -> Result<Topology> {
    if let Ranks::Simulated(_) = cluster.ranks() {
        return Err(Error::new(ErrorKind::Option, "only ranks that are here can be measured"));
    }
    let mut own = cluster.topology().ranks[cluster.rank()].clone();
    own.memory = memory::share_of_host(cluster);
    let own = probes::fit(own, &|step| {
        progress(step);
        gather(cluster, Ok(())).map(drop)
    });
    if cluster.topology().has_devices() {
        progress("devices");
    }
    let own = own.and_then(|own| {
        Ok(Rank { devices: own.devices.iter().map(devices::fit).collect::<Result<_>>()?, ..own })
    });
    let mut topology = Topology::new(gather(cluster, own)?);
    level(&mut topology);
    topology.groups = cluster.topology().groups.clone();
    for (kind, pair) in links::kinds(&topology) {
        progress(&kind.describe(&topology.groups));
        kind.set(&mut topology, links::fit(cluster, pair)?);
    }
    Ok(topology)
}

/// Every rank's value, or one error for all.
pub(crate) fn gather<T: serde::Serialize + serde::de::DeserializeOwned>(
    cluster: &Cluster,
    own: Result<T>,
) -> Result<Vec<T>> {
    match cluster.ranks() {
        Ranks::Mpi(group) => group.agree(own, &Watch::default()),
        Ranks::Local(_) | Ranks::Simulated(_) => Ok(vec![own?]),
    }
}

fn rates(rank: &Rank) -> [f64; 4] {
    let Speed { dense_flops, map_ops, memory_bandwidth, .. } = rank.speed;
    [dense_flops, map_ops, memory_bandwidth, rank.memory_bandwidth / rank.cores as f64]
}

/// Gives alike ranks the same figures, so that noise does not make a plan uneven.
fn level(topology: &mut Topology) {
    let mean = |ranks: &[&Rank]| -> [f64; 4] {
        let sum = |kind: usize| ranks.iter().map(|rank| rates(rank)[kind].ln()).sum::<f64>();
        std::array::from_fn(|kind| (sum(kind) / ranks.len() as f64).exp())
    };
    let overall = |rates: [f64; 4]| rates.iter().map(|rate| rate.ln()).sum::<f64>() / 4.0;
    // The ranks of a node are compared with each other first, and so with less noise later.
    let near = |a, b| (overall(a) - overall(b)).abs() < ALIKE.ln();
    let parts =
        site::nodes(topology).flat_map(|node| node.chunk_by(|a, b| near(rates(a), rates(b))));
    let (mut kinds, mut kind_of) = (Vec::<Vec<&Rank>>::new(), Vec::new());
    for part in parts {
        let part: Vec<_> = part.iter().collect();
        let kind =
            kinds.iter().position(|kind| near(mean(kind), mean(&part))).unwrap_or_else(|| {
                kinds.push(Vec::new());
                kinds.len() - 1
            });
        kind_of.extend(part.iter().map(|_| kind));
        kinds[kind].extend(part);
    }
    let means: Vec<_> = kinds.iter().map(|kind| mean(kind)).collect();
    for (rank, kind) in topology.ranks.iter_mut().zip(kind_of) {
        let [dense_flops, map_ops, memory_bandwidth, each] = means[kind];
        rank.speed = Speed { dense_flops, map_ops, memory_bandwidth, ..rank.speed };
        rank.memory_bandwidth = each * rank.cores as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_levelled_but_a_slow_rank_stays_slow() {
        let rank = |(host, factor): (&str, f64)| {
            let [dense_flops, map_ops, memory_bandwidth] = [4e10, 1e10, 2e10].map(|x| x * factor);
            Rank::new(host, 2, Speed { dense_flops, map_ops, memory_bandwidth, ..Speed::default() })
        };
        let mut topology =
            Topology::new([("a", 1.0), ("a", 0.5), ("b", 1.04), ("c", 0.97)].map(rank).into());
        level(&mut topology);
        let [first, slow, second, third] = [0, 1, 2, 3].map(|rank| topology.ranks[rank].speed);
        assert!(first == second && first == third);
        assert!((slow.map_ops / first.map_ops - 0.5).abs() < 0.01);
    }
}
