//! Finds the ranks on which a bundle runs.

use partita_cluster::{Cluster, Ranks};
use partita_comm::Communicator;
use partita_error::Result;
use partita_plan::Topology;
use partita_session::{Peers, own_topology};

use crate::contents::{Seat, Site};

/// Where a bundle is to run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Venue<'a> {
    /// On the launcher's ranks, if there are any.
    Job,
    /// In this process, whatever the job's other ranks do.
    Alone,
    /// With every rank as threads of this process.
    Threads,
    /// On the ranks of this cluster.
    Cluster(&'a Cluster),
    /// The same, with the way to external peers if they are not the whole job.
    #[doc(hidden)]
    Beside(&'a Cluster, &'a Communicator),
}

/// What a bundle's function is bound to.
pub(crate) struct Binding {
    pub cluster: Cluster,
    pub peers: Option<Peers>,
    /// Why it can only be looked at, if it is a rank's own and this is not that rank.
    pub refusal: Option<String>,
}

impl Venue<'_> {
    pub(crate) fn bind(self, site: &Site) -> Result<Binding> {
        let Some(seat) = site.seat else {
            return Ok(Binding { cluster: self.cluster(site)?, peers: None, refusal: None });
        };
        let own = if seat.has_external_peers { 0 } else { seat.rank };
        let alone = || Cluster::described_alone(own_topology(&site.topology, own));
        let (cluster, peers, rank) = if seat.has_external_peers {
            let outside = self.outside()?;
            let rank = outside.as_ref().map(Communicator::rank);
            (alone()?, outside.map(Peers::External), rank)
        } else {
            let cluster = self.cluster(site)?;
            let is_one_rank = !matches!(cluster.ranks(), Ranks::Simulated(_));
            let rank = (is_one_rank || cluster.size() == 1).then(|| cluster.rank());
            (if is_one_rank { cluster } else { alone()? }, Some(Peers::Checked), rank)
        };
        if rank == Some(seat.rank) {
            return Ok(Binding { cluster, peers, refusal: None });
        }
        // Other ranks that are there must learn of the refusal, so their cluster stays.
        let peers = if seat.has_external_peers { Some(Peers::Checked) } else { peers };
        Ok(Binding { cluster, peers, refusal: Some(misplaced(seat, rank)) })
    }

    fn is_launched(self) -> bool {
        matches!(self, Venue::Job) && partita_comm::launcher().is_some()
    }

    fn cluster(self, site: &Site) -> Result<Cluster> {
        let topology = site.topology.clone();
        let threads = |topology: Topology| {
            Cluster::simulated(topology.ranks.len(), 1)?.described_as(topology)
        };
        match self {
            Venue::Cluster(cluster) | Venue::Beside(cluster, _) => cluster.described_as(topology),
            Venue::Threads => threads(topology),
            Venue::Job if self.is_launched() => Cluster::described(topology),
            Venue::Job | Venue::Alone if site.is_simulated => threads(topology),
            Venue::Job | Venue::Alone => Cluster::described_alone(topology),
        }
    }

    /// The way to peers that agree to nothing: a simulated cluster's ranks, or else the job's.
    fn outside(self) -> Result<Option<Communicator>> {
        Ok(match self {
            Venue::Beside(_, peers) => Some(peers.clone()),
            Venue::Cluster(cluster) if cluster.is_simulated() => cluster.communicator().cloned(),
            Venue::Cluster(_) | Venue::Job if partita_comm::launcher().is_some() => {
                Some(Communicator::plain_world()?)
            }
            Venue::Cluster(_) | Venue::Job | Venue::Alone | Venue::Threads => None,
        })
    }
}

fn misplaced(Seat { rank, .. }: Seat, found: Option<usize>) -> String {
    let found = found.map_or("no rank of such a job".into(), |found| format!("rank {found}"));
    format!(
        "the plan is the spmd function of rank {rank}, but this is {found}: each rank must load \
         the bundle that it saved"
    )
}
