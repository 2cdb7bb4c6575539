//! This process's place in its job.

use crate::Cluster;
use partita_error::Result;

/// The ranks that the launcher started; without one, this process alone.
#[derive(Clone, Debug)]
pub struct World(Cluster);

/// Under a launcher the first call starts MPI, and every rank must make it.
pub fn world() -> Result<World> {
    Cluster::detect().map(World)
}

impl World {
    /// This process's rank, counted from 0.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Whether messages go through an MPI library.
    pub fn uses_mpi(&self) -> bool {
        self.0.uses_mpi()
    }

    /// Waits until every rank has called this.
    pub fn barrier(&self) -> Result<()> {
        self.0.barrier()
    }
}
