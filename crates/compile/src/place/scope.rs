//! The parts of a cluster that a plan may confine itself to.

use partita_plan::{Device, Machine, Topology};

/// The first ranks of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub ranks: usize,
    /// Whether each uses only its first core.
    pub one_core: bool,
    pub devices: Devices,
}

/// The part that those ranks' devices play.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Devices {
    Idle,
    /// Work is cut for cores and devices together.
    Equals,
    /// What devices can run is cut for them alone, as if each were this many machines.
    Favoured {
        shares: usize,
    },
}

impl Scope {
    pub(super) fn whole(topology: &Topology) -> Scope {
        let devices = if topology.has_devices() { Devices::Equals } else { Devices::Idle };
        Scope { ranks: topology.ranks.len(), one_core: false, devices }
    }

    /// The scopes with devices, and then those without: the whole cluster, each smaller power of
    /// two of its ranks, and one core.
    pub(super) fn narrowing(topology: &Topology) -> Vec<Scope> {
        let whole = Scope::whole(topology);
        let fewer = |&ranks: &usize| (ranks > 1).then(|| ranks.next_power_of_two() / 2);
        let counts = std::iter::successors(Some(whole.ranks), fewer);
        let mut scopes = Vec::new();
        for ranks in counts.clone().filter(|&ranks| ranks == whole.ranks || ranks == 1) {
            if topology.ranks[..ranks].iter().any(|rank| !rank.devices.is_empty()) {
                // Whole arrays take the fewest launches, but only tiles overlap with transfers.
                let favoured = [2, 1].map(|shares| Devices::Favoured { shares });
                let ways = [Devices::Equals].into_iter().chain(favoured);
                scopes.extend(ways.map(|devices| Scope { ranks, devices, ..whole }));
            }
        }
        let cores = Scope { devices: Devices::Idle, ..whole };
        scopes.extend(counts.map(|ranks| Scope { ranks, ..cores }));
        let last = Scope { ranks: 1, one_core: true, ..cores };
        scopes.extend((topology.ranks[0].cores > 1).then_some(last));
        scopes
    }

    pub(super) fn has_devices(self) -> bool {
        self.devices != Devices::Idle
    }

    pub(super) fn cores(self, topology: &Topology, rank: usize) -> usize {
        if self.one_core { 1 } else { topology.ranks[rank].cores }
    }

    pub(super) fn devices(self, topology: &Topology) -> impl Iterator<Item = (Machine, &Device)> {
        let is_inside =
            move |(machine, _): &(Machine, _)| self.has_devices() && machine.rank < self.ranks;
        topology.devices().take_while(is_inside)
    }

    /// Every core, and then every device.
    pub(super) fn machines(self, topology: &Topology) -> Vec<Machine> {
        let of = |rank| (0..self.cores(topology, rank)).map(move |core| Machine::core(rank, core));
        (0..self.ranks).flat_map(of).chain(self.devices(topology).map(|it| it.0)).collect()
    }

    /// One machine for each memory: each rank's first core, and then every device.
    pub(super) fn sites(self, topology: &Topology) -> Vec<Machine> {
        Scope { one_core: true, ..self }.machines(topology)
    }
}
