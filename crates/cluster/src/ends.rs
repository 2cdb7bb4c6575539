//! A simulated cluster as each of its ranks sees it.

use crate::group::Group;
use crate::rank_threads;
use crate::ranks::{Cluster, Ranks};
use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};

impl Cluster {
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
        self.check_reach()?;
        let communicators = match simulation.shuffle {
            Some(seed) => Communicator::shuffled_threads(self.size(), seed)?,
            None => Communicator::threads(self.size())?,
        };
        communicators.into_iter().map(end).collect()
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
            let spawn = |end| rank_threads::spawn(scope, move || run(end));
            let threads: Vec<_> = ends.into_iter().map(spawn).collect();
            threads.into_iter().map(|thread| thread.map(rank_threads::join)).collect()
        })
    }

    /// Tells the other ranks that this one makes no more calls, so that none waits for it.
    #[doc(hidden)]
    pub fn leave(&self) {
        self.communicator().iter().for_each(|communicator| communicator.close());
    }

    /// For a simulated cluster: calls `body` with each rank's end, which is kept for the next call.
    #[doc(hidden)]
    pub fn on_each_rank<T: Send>(
        &self,
        body: impl Fn(&Group) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let run = |ends: &mut Vec<Cluster>| {
            let groups: Vec<_> = ends.iter().filter_map(Cluster::group).collect();
            let root = &groups[0].communicator;
            let mut results = rank_threads::side_by_side(groups, root, body);
            // Only the rank on which an error arose has its cause.
            let origin =
                results[0].as_ref().err().and_then(Error::rank).filter(|&it| results[it].is_err());
            results.swap(0, origin.unwrap_or(0));
            results.into_iter().collect()
        };
        match self.ranks() {
            Ranks::Simulated(simulation) => simulation.ends.lend(|| self.ends(), run),
            Ranks::Local(_) | Ranks::Mpi(_) => self.ends().map(|_| Vec::new()),
        }
    }
}
