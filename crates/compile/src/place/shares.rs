//! How finely to cut work so that unequal machines can take unequal shares of it.

use partita_plan::{Boundary, Owner, Rank, Speed, Topology, Work};

use super::scope::{Devices, Scope};

/// Shares may leave this much of the cluster's speed unused.
const TOLERANCE: f64 = 0.08;

/// There are at most this many shares for each taker, on average.
const FINEST: usize = 4;

/// The share of a spread array that the fastest of unlike ranks has.
const RANK_SHARES: f64 = 256.0;

/// Some of every kind of work, by which cores are compared.
const MIXTURE: Work =
    Work { dense_flops: 4e9, map_ops: 1e9, memory_bytes: 1e9, steps: 0.0, fixed_seconds: 0.0 };

/// How many equal shares the scope's machines need, and how many its ranks do. Alike ones need one each.
pub(super) fn count(topology: &Topology, scope: Scope) -> (usize, usize) {
    let devices = scope.devices(topology).filter(|_| scope.devices == Devices::Equals);
    let devices: Vec<_> = devices.map(|(_, device)| 1.0 / device.speed.seconds(&MIXTURE)).collect();
    let scope = Scope { devices: Devices::Idle, ..scope };
    let speed = |rank: usize| 1.0 / topology.ranks[rank].speed.seconds(&MIXTURE);
    let cores: Vec<_> = scope.machines(topology).iter().map(|core| speed(core.rank)).collect();
    let of_rank = |rank| speed(rank) * scope.cores(topology, rank) as f64;
    (fewest(&[cores, devices].concat()), fewest(&(0..scope.ranks).map(of_rank).collect::<Vec<_>>()))
}

/// Each rank's share of an array that is spread. Ranks that are nearly alike get equal ones.
pub(crate) fn of_ranks(topology: &Topology) -> Vec<u32> {
    let speed = |rank: &Rank| {
        let memory_bandwidth =
            rank.speed.memory_bandwidth.min(rank.memory_bandwidth / rank.cores as f64);
        rank.cores as f64 / Speed { memory_bandwidth, ..rank.speed }.seconds(&MIXTURE)
    };
    let speeds: Vec<f64> = topology.ranks.iter().map(speed).collect();
    let fastest = speeds.iter().copied().fold(0.0, f64::max);
    let are_alike = speeds.iter().all(|speed| *speed >= fastest * (1.0 - TOLERANCE));
    let share = |speed: &f64| ((speed / fastest * RANK_SHARES).round() as u32).max(1);
    speeds.iter().map(|speed| if are_alike { 1 } else { share(speed) }).collect()
}

/// Which rank of a large cluster runs each part of an operation.
pub(crate) struct Owning {
    /// For each rank that takes part, its share and those of all before it.
    ends: Vec<usize>,
    /// Those that idle too.
    pub all_ranks: usize,
}

impl Owning {
    pub(crate) fn new(topology: &Topology, boundary: &Boundary, used: usize) -> Owning {
        // The pieces of spread arrays already follow the ranks' speeds.
        let (mut total, is_spread) = (0, boundary.is_spread());
        let end = |share: u32| {
            total += if is_spread { 1 } else { share as usize };
            total
        };
        let ends = of_ranks(topology).into_iter().take(used).map(end).collect();
        Owning { ends, all_ranks: topology.ranks.len() }
    }

    pub(crate) fn rank(&self, owner: Owner) -> usize {
        let share = owner.among(self.ends[self.ends.len() - 1]);
        self.ends.partition_point(|&end| end <= share)
    }
}

/// The fewest shares that can be dealt out nearly in proportion to `speeds`, or else the best.
fn fewest(speeds: &[f64]) -> usize {
    let (total, fastest) = (speeds.iter().sum::<f64>(), speeds.iter().copied().fold(0.0, f64::max));
    let mut best = (f64::INFINITY, speeds.len());
    for most in 1..=2 * FINEST {
        let shares = |speed: f64| (speed / fastest * most as f64).round();
        let count: f64 = speeds.iter().map(|&speed| shares(speed)).sum();
        let time = speeds.iter().map(|&speed| shares(speed) / speed).fold(0.0, f64::max);
        let waste = time * total / count - 1.0;
        if count as usize >= speeds.len() && count as usize <= FINEST * speeds.len() {
            if waste <= TOLERANCE {
                return count as usize;
            }
            if waste < best.0 {
                best = (waste, count as usize);
            }
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::fewest;

    #[test]
    fn shares_follow_the_ratio_of_speeds() {
        assert_eq!(fewest(&[1.0; 7]), 7);
        assert_eq!(fewest(&[1.0, 0.96]), 2);
        assert_eq!(fewest(&[1.0, 0.5]), 3);
        assert_eq!(fewest(&[3.0, 2.0, 2.0]), 7);
        assert_eq!(fewest(&[1.0, 1e-6]), 2);
    }
}
