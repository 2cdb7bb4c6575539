//! The machines that calls run on, with the threads and memory that they keep between calls.

mod described;
mod devices;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use partita_comm::Communicator;
use partita_plan::{Rank, Speed, Topology};
use partita_runtime::Executor;

use crate::collective::{Group, start_mpi};
use crate::round::watch;
use crate::simulated::Simulation;
use crate::{Error, ErrorKind, Interrupt, Result, pulse};

/// More threads than this are surely a slip.
const MOST_MACHINES: usize = 1 << 16;

/// Ranks and their cores. Clones share one arena and one set of threads.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    topology: Topology,
    ranks: Ranks,
    /// For a simulated cluster's calls that run in stages, with the process that made them.
    ends: Shelf<(Vec<Cluster>, u32)>,
}

pub(crate) enum Ranks {
    Local(Shelf<Executor>),
    Simulated(Simulation),
    /// This process is one of them.
    Mpi(Box<Group>),
}

impl Cluster {
    /// This process alone, with `cores` threads, or one for each core that it may use.
    pub fn local(cores: Option<usize>) -> Result<Cluster> {
        let cores =
            cores.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Cluster::new(uniform(1, cores)?, Ranks::Local(Shelf::default())))
    }

    /// Ranks as threads of this process that really exchange messages.
    pub fn simulated(ranks: usize, cores: usize) -> Result<Cluster> {
        Ok(Cluster::new(uniform(ranks, cores)?, Ranks::Simulated(Simulation::new(None))))
    }

    /// As [`Cluster::simulated`], but ready instructions run and transfers end in an order drawn
    /// from `seed`. For tests.
    #[doc(hidden)]
    pub fn shuffled(ranks: usize, cores: usize, seed: u64) -> Result<Cluster> {
        Ok(Cluster::new(uniform(ranks, cores)?, Ranks::Simulated(Simulation::new(Some(seed)))))
    }

    /// Every rank of the MPI job. The first call is collective; later ones give the same cluster.
    pub fn mpi() -> Result<Cluster> {
        static JOB: OnceLock<Cluster> = OnceLock::new();
        once(&JOB, || {
            let world = start_mpi()?;
            pulse::start(&world)?;
            Cluster::over(world)
        })
    }

    /// The ranks of a communicator, which the cluster takes for its own. Each host's cores are
    /// shared among its ranks.
    pub fn over(communicator: Communicator) -> Result<Cluster> {
        let seats = communicator.hosts().iter().zip(communicator.core_share().cores);
        let ranks = seats.map(|(host, cores)| Rank::new(host, cores, speed_here()));
        let topology = Topology::new(ranks.collect());
        Ok(Cluster::new(topology, Ranks::Mpi(Box::new(Group::new(communicator)?))))
    }

    /// For a simulated cluster: each rank's own end of it, to be given to a thread. There it works
    /// as an MPI cluster does in each process. A rank whose end is dropped has left.
    #[doc(hidden)]
    pub fn ends(&self) -> Result<Vec<Cluster>> {
        let Ranks::Simulated(simulation) = self.ranks() else {
            return Err(Error::new(ErrorKind::Option, format!("{self:?} is not simulated")));
        };
        let end = |communicator| {
            let ranks = Ranks::Mpi(Box::new(Group::new(communicator)?));
            Ok(Cluster::new(self.topology().clone(), ranks))
        };
        simulation.communicators(self.size())?.into_iter().map(end).collect()
    }

    /// For a simulated cluster: calls `body` on a thread for each rank, with a cluster that works
    /// there as an MPI cluster does in each process. Gives the results by rank.
    pub fn run<T: Send>(&self, body: impl Fn(Cluster) -> T + Sync) -> Result<Vec<T>> {
        struct Leaving(Cluster);
        impl Drop for Leaving {
            fn drop(&mut self) {
                self.0.leave();
            }
        }
        let ends: Vec<_> = self.ends()?.into_iter().map(Leaving).collect();
        let run = |end: Leaving| body(end.0.clone());
        std::thread::scope(|scope| {
            let spawn = |end| {
                let builder = std::thread::Builder::new().stack_size(8 << 20);
                builder.spawn_scoped(scope, move || run(end)).map_err(|error| {
                    Error::new(ErrorKind::Communication, format!("cannot start a thread: {error}"))
                })
            };
            let threads: Vec<_> = ends.into_iter().map(spawn).collect();
            let join = |thread: Result<std::thread::ScopedJoinHandle<T>>| {
                Ok(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            };
            threads.into_iter().map(join).collect()
        })
    }

    /// Tells the other ranks that this one makes no more calls, so that none waits for it.
    #[doc(hidden)]
    pub fn leave(&self) {
        self.communicator().iter().for_each(|communicator| communicator.close());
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
        once(&PROCESS, || Cluster::local(None))
    }

    fn new(topology: Topology, ranks: Ranks) -> Cluster {
        Cluster(Arc::new(Shared { topology, ranks, ends: Shelf::default() }))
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
    pub fn barrier(&self, interrupted: Interrupt) -> Result<()> {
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
        let Some(Group { communicator, .. }) = self.group().filter(|_| self.size() > 1) else {
            return Vec::new();
        };
        let threads = (!communicator.has_progress_thread()).then(|| {
            "MPI was started without MPI_THREAD_MULTIPLE, so messages move only between tasks"
                .to_owned()
        });
        communicator.core_share().warning.into_iter().chain(threads).collect()
    }

    pub(crate) fn ranks(&self) -> &Ranks {
        &self.0.ranks
    }

    /// The [`ends`](Cluster::ends) that were last put back, or else new ones.
    pub(crate) fn take_ends(&self) -> Result<Vec<Cluster>> {
        match self.0.ends.take() {
            Some(ends) if ends.1 == std::process::id() => return Ok(ends.0),
            // Their threads stayed behind in the parent of a fork.
            inherited => std::mem::forget(inherited),
        }
        self.ends()
    }

    pub(crate) fn put_ends(&self, ends: Vec<Cluster>) {
        self.0.ends.put(Box::new((ends, std::process::id())));
    }

    /// Whether calls on `other` can take the arrays that are spread over this cluster.
    pub(crate) fn shares_arrays(&self, other: &Cluster) -> bool {
        let are_here = !self.is_collective() && !other.is_collective();
        Arc::ptr_eq(&self.0, &other.0) || (are_here && self.size() == other.size())
    }

    pub(crate) fn group(&self) -> Option<&Group> {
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

fn once(cell: &OnceLock<Cluster>, make: impl FnOnce() -> Result<Cluster>) -> Result<Cluster> {
    if let Some(cluster) = cell.get() {
        return Ok(cluster.clone());
    }
    let made = make()?;
    Ok(cell.get_or_init(|| made).clone())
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
    #[cfg(target_arch = "x86_64")]
    for (present, bits) in
        [(is_x86_feature_detected!("avx512f"), 512), (is_x86_feature_detected!("avx2"), 256)]
    {
        if present {
            return Speed::for_vector_bits(bits);
        }
    }
    Speed::for_vector_bits(128)
}

/// Keeps one value between uses. A caller that finds it gone makes its own, so calls from several
/// threads, from inside a host function or after a fork never wait for each other.
pub(crate) struct Shelf<T>(Mutex<Option<Box<T>>>);

impl<T> Default for Shelf<T> {
    fn default() -> Shelf<T> {
        Shelf(Mutex::new(None))
    }
}

impl<T> Shelf<T> {
    pub fn take(&self) -> Option<Box<T>> {
        self.0.try_lock().ok()?.take()
    }

    pub fn put(&self, value: Box<T>) {
        if let Ok(mut slot) = self.0.try_lock() {
            *slot = Some(value);
        }
    }
}
