//! Clusters whose figures come from a description, and which may be somewhere else.

use std::path::Path;

use partita_error::{Error, ErrorKind, Result};
use partita_plan::Topology;

use crate::ranks::{Cluster, MOST_MACHINES, Ranks, Simulation};
use crate::shelf::Shelf;
use crate::site;

impl Cluster {
    /// The most cores that a cluster may have.
    pub const MAX_CORES: usize = MOST_MACHINES;

    /// The cluster in a TOML cluster file or a hostfile. See [`Cluster::described`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Cluster> {
        Cluster::described(site::read(path.as_ref())?)
    }

    /// The nodes of the Slurm job that this process is in. See [`Cluster::described`].
    pub fn from_slurm() -> Result<Cluster> {
        Cluster::described(site::from_slurm()?)
    }

    /// A cluster that can be planned for anywhere, and that runs wherever the job has as many
    /// ranks. In such a job this joins MPI, as [`Cluster::mpi`] does.
    pub fn described(topology: Topology) -> Result<Cluster> {
        validate(&topology)?;
        let size = match partita_comm::launcher() {
            None => return Cluster::described_alone(topology),
            Some(partita_comm::Launcher { size: Some(size), .. }) => size,
            Some(_) => Cluster::mpi()?.size(),
        };
        if size != topology.ranks.len() {
            return Ok(out_of_reach(topology, format!("the launcher started {size}")));
        }
        Cluster::mpi()?.described_as(topology)
    }

    /// As [`Cluster::described`], for code that the job's other ranks do not run.
    #[doc(hidden)]
    pub fn described_alone(topology: Topology) -> Result<Cluster> {
        validate(&topology)?;
        Ok(match topology.ranks.len() {
            1 => Cluster::new(topology, Ranks::Local(Shelf::default())),
            _ => out_of_reach(topology, "this process is alone".into()),
        })
    }

    /// This cluster's ranks, with the cores, speeds and links of `topology`.
    pub fn described_as(&self, topology: Topology) -> Result<Cluster> {
        validate(&topology)?;
        if self.size() != topology.ranks.len() {
            return Err(wrong_size(&topology, &format!("{self:?} has {}", self.size())));
        }
        Ok(Cluster::new(topology, self.same_ranks()?))
    }

    pub(crate) fn same_ranks(&self) -> Result<Ranks> {
        Ok(match self.ranks() {
            Ranks::Local(_) => Ranks::Local(Shelf::default()),
            Ranks::Simulated(Simulation { shuffle, .. }) => {
                let refusal = self.check_reach().err();
                Ranks::Simulated(Simulation { shuffle: *shuffle, refusal, ..Simulation::default() })
            }
            Ranks::Mpi(group) => Ranks::Mpi(Box::new(group.twin()?)),
        })
    }

    /// Fails if the ranks that this cluster describes are not those of this job.
    #[doc(hidden)]
    pub fn check_reach(&self) -> Result<()> {
        match self.ranks() {
            Ranks::Simulated(Simulation { refusal: Some(reason), .. }) => Err(reason.copy()),
            Ranks::Simulated(_) | Ranks::Local(_) | Ranks::Mpi(_) => Ok(()),
        }
    }

    /// Whether its ranks are threads of this process.
    #[doc(hidden)]
    pub fn is_simulated(&self) -> bool {
        match self.ranks() {
            Ranks::Simulated(simulation) => simulation.refusal.is_none(),
            Ranks::Mpi(_) => !self.uses_mpi(),
            Ranks::Local(_) => false,
        }
    }
}

fn validate(topology: &Topology) -> Result<()> {
    let cores = topology.ranks.iter().fold(0, |sum, rank| rank.cores.saturating_add(sum));
    let size = match cores <= MOST_MACHINES {
        true => Ok(()),
        false => Err(format!("a cluster may have at most {MOST_MACHINES} cores in all")),
    };
    topology.validate().and(size).map_err(|fault| Error::new(ErrorKind::Option, fault))
}

fn out_of_reach(topology: Topology, found: String) -> Cluster {
    let refusal = Some(wrong_size(&topology, &found));
    Cluster::new(topology, Ranks::Simulated(Simulation { refusal, ..Simulation::default() }))
}

fn wrong_size(topology: &Topology, found: &str) -> Error {
    let ranks = topology.ranks.len();
    let plural = if ranks == 1 { "" } else { "s" };
    let message = format!(
        "the plan is for {ranks} rank{plural}, but {found}: start it with `partita launch -n {ranks}`"
    );
    Error::new(ErrorKind::Option, message)
}
