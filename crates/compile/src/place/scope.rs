//! The parts of a cluster that a plan may confine itself to.

use partita_plan::{Machine, Topology};

/// The first ranks of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub ranks: usize,
    /// Whether each uses only its first core.
    pub one_core: bool,
}

impl Scope {
    pub fn whole(topology: &Topology) -> Scope {
        Scope { ranks: topology.ranks.len(), one_core: false }
    }

    /// The whole cluster, then each smaller power of two of its ranks, then one core.
    pub fn narrowing(topology: &Topology) -> Vec<Scope> {
        let fewer = |&ranks: &usize| (ranks > 1).then(|| ranks.next_power_of_two() / 2);
        let counts = std::iter::successors(Some(topology.ranks.len()), fewer);
        let last = (topology.ranks[0].cores > 1).then_some(Scope { ranks: 1, one_core: true });
        counts.map(|ranks| Scope { ranks, one_core: false }).chain(last).collect()
    }

    pub fn cores(self, topology: &Topology, rank: usize) -> usize {
        if self.one_core { 1 } else { topology.ranks[rank].cores }
    }

    pub fn machines(self, topology: &Topology) -> Vec<Machine> {
        let of = |rank| (0..self.cores(topology, rank)).map(move |core| Machine::core(rank, core));
        (0..self.ranks).flat_map(of).collect()
    }
}
