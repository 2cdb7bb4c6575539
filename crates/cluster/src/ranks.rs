//! The machines that calls run on, with the threads and memory that they keep between calls.

use std::fmt;
use std::sync::{Arc, OnceLock};

use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};
use partita_kernels::Simd;
use partita_plan::{Rank, Speed, Topology};
use partita_runtime::Executor;

use crate::agreement::{Interrupt, watch};
use crate::arrival::start_mpi;
use crate::group::Group;
use crate::pulse;
use crate::shelf::{RankShelf, Shelf};
use crate::sync::get_or_try;

/// More threads than this are surely a slip.
pub(crate) const MOST_MACHINES: usize = 1 << 18;

/// Ranks and their cores. Clones share one arena and one set of threads.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    topology: Topology,
    ranks: Ranks,
    /// Whether its cores are those of this job, for which nobody has given speeds.
    is_found: bool,
}

/// Who runs a cluster's ranks.
pub enum Ranks {
    Local(Shelf<Executor>),
    Simulated(Simulation),
    /// This process is one of them.
    Mpi(Box<Group>),
}

/// Ranks as threads of this process. They start with the first run, so there may be many.
#[derive(Default)]
pub struct Simulation {
    pub(crate) ends: RankShelf<Vec<Cluster>>,
    /// For tests: the seed of the order in which instructions run and transfers end.
    pub shuffle: Option<u64>,
    /// Why nothing may run, if these ranks only describe real ones.
    pub(crate) refusal: Option<Error>,
}

impl Cluster {
    /// This process alone, with `cores` threads, or one for each core that it may use.
    pub fn local(cores: Option<usize>) -> Result<Cluster> {
        let cores = cores.unwrap_or_else(partita_comm::usable_cores);
        Ok(Cluster::found(uniform(1, cores)?, Ranks::Local(Shelf::default())))
    }

    /// Ranks as threads of this process that really exchange messages.
    pub fn simulated(ranks: usize, cores: usize) -> Result<Cluster> {
        Ok(Cluster::new(uniform(ranks, cores)?, Ranks::Simulated(Simulation::default())))
    }

    /// As [`Cluster::simulated`], but ready instructions run and transfers end in an order drawn
    /// from `seed`. For tests.
    #[doc(hidden)]
    pub fn shuffled(ranks: usize, cores: usize, seed: u64) -> Result<Cluster> {
        let simulation = Simulation { shuffle: Some(seed), ..Simulation::default() };
        Ok(Cluster::new(uniform(ranks, cores)?, Ranks::Simulated(simulation)))
    }

    /// Every rank of the MPI job. The first call is collective; later ones give the same cluster.
    pub fn mpi() -> Result<Cluster> {
        static JOB: OnceLock<Cluster> = OnceLock::new();
        let join = || {
            let world = start_mpi()?;
            pulse::start(&world)?;
            Cluster::over(world)
        };
        get_or_try(&JOB, join).cloned()
    }

    /// The ranks of a communicator, which the cluster takes for its own. Each host's cores are
    /// shared among its ranks.
    pub fn over(communicator: Communicator) -> Result<Cluster> {
        let seats = communicator.hosts().iter().zip(communicator.core_share().cores);
        let ranks = seats.map(|(host, cores)| Rank::new(host, cores, speed_here()));
        let topology = Topology::new(ranks.collect());
        let make = if communicator.uses_mpi() { Cluster::found } else { Cluster::new };
        Ok(make(topology, Ranks::Mpi(Box::new(Group::new(communicator)?))))
    }

    /// This rank's end of a collective cluster.
    pub fn communicator(&self) -> Option<&Communicator> {
        self.group().map(|group| &group.communicator)
    }

    /// [`Cluster::mpi`] under a launcher, and otherwise one shared [`Cluster::local`].
    pub fn detect() -> Result<Cluster> {
        if partita_comm::launcher().is_some() { Cluster::mpi() } else { Cluster::this_process() }
    }

    /// One shared [`Cluster::local`] with every core.
    fn this_process() -> Result<Cluster> {
        static PROCESS: OnceLock<Cluster> = OnceLock::new();
        get_or_try(&PROCESS, || Cluster::local(None)).cloned()
    }

    pub(crate) fn new(topology: Topology, ranks: Ranks) -> Cluster {
        Cluster(Arc::new(Shared { topology, ranks, is_found: false }))
    }

    pub(crate) fn found(topology: Topology, ranks: Ranks) -> Cluster {
        Cluster(Arc::new(Shared { topology, ranks, is_found: true }))
    }

    /// Whether predictions for it come from timing this machine, and not from a description.
    #[doc(hidden)]
    pub fn is_found(&self) -> bool {
        self.0.is_found
    }

    /// The cores, devices, speeds and links that plans are made for.
    pub fn topology(&self) -> &Topology {
        &self.0.topology
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.topology().ranks.len()
    }

    /// The rank whose results a call returns to this process.
    pub fn rank(&self) -> usize {
        self.group().map_or(0, |group| group.communicator.rank())
    }

    /// Whether every rank makes each call, rather than one caller for all.
    pub fn is_collective(&self) -> bool {
        self.group().is_some()
    }

    /// Whether its messages go through an MPI library.
    pub fn uses_mpi(&self) -> bool {
        self.group().is_some_and(|group| group.communicator.uses_mpi())
    }

    /// Waits until every rank of a collective cluster has called this.
    pub fn barrier(&self) -> Result<()> {
        self.barrier_unless(None)
    }

    #[doc(hidden)]
    pub fn barrier_unless(&self, interrupted: Interrupt) -> Result<()> {
        let Some(group) = self.group() else { return Ok(()) };
        Ok(group.communicator.barrier(&watch(interrupted))?)
    }

    /// Takes this rank's turn in a collective call that it cannot make, so that the other ranks
    /// fail with its reason and all stay in step. Gives the reason back.
    #[doc(hidden)]
    pub fn abstain(&self, reason: Error, interrupted: Interrupt) -> Error {
        if let Some(group) = self.group() {
            group.abstain(&reason, interrupted);
        }
        reason
    }

    /// What slows this cluster down and how to mend it, in words for its user.
    pub fn warnings(&self) -> Vec<String> {
        // One rank of a larger job cannot tell who uses the other cores.
        let is_whole_job = || partita_comm::launcher().is_some_and(|job| job.size == Some(1));
        let group = self.group().filter(|_| self.size() > 1 || is_whole_job());
        let Some(Group { communicator, .. }) = group else {
            return Vec::new();
        };
        let threads = (self.size() > 1 && !communicator.has_progress_thread()).then(|| {
            "MPI was started without MPI_THREAD_MULTIPLE, so messages move only between tasks"
                .to_owned()
        });
        communicator.core_share().warning.into_iter().chain(threads).collect()
    }

    #[doc(hidden)]
    pub fn ranks(&self) -> &Ranks {
        &self.0.ranks
    }

    /// Whether calls on `other` can take the arrays that are spread over this cluster.
    #[doc(hidden)]
    pub fn shares_arrays(&self, other: &Cluster) -> bool {
        match (self.group(), other.group()) {
            (Some(own), Some(other)) => own.is_twin_of(other),
            (None, None) => self.size() == other.size(),
            (Some(_), None) | (None, Some(_)) => false,
        }
    }

    #[doc(hidden)]
    pub fn group(&self) -> Option<&Group> {
        match self.ranks() {
            Ranks::Mpi(group) => Some(group),
            Ranks::Local(_) | Ranks::Simulated(_) => None,
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, cores) = (self.size(), self.topology().ranks[0].cores);
        match self.ranks() {
            Ranks::Local(_) => write!(f, "Cluster.local(cores={cores})"),
            Ranks::Simulated(_) if !self.is_simulated() => {
                write!(f, "<Cluster: {size} ranks elsewhere>")
            }
            Ranks::Simulated(_) => write!(f, "Cluster.simulated({size}, cores={cores})"),
            Ranks::Mpi(_) if !self.uses_mpi() => {
                write!(f, "<Cluster.simulated: rank {} of {size}>", self.rank())
            }
            Ranks::Mpi(_) => write!(f, "<Cluster.mpi: rank {} of {size}>", self.rank()),
        }
    }
}

fn uniform(ranks: usize, cores: usize) -> Result<Topology> {
    if !(1..=MOST_MACHINES).contains(&ranks.saturating_mul(cores)) {
        let message = format!(
            "a cluster needs from 1 to {MOST_MACHINES} cores in all, not {ranks} ranks of {cores}"
        );
        return Err(Error::new(ErrorKind::Option, message));
    }
    Ok(Topology::new(vec![Rank::new("localhost", cores, speed_here()); ranks]))
}

fn speed_here() -> Speed {
    Speed::for_vector_bits(Simd::widest().bytes() * 8)
}
