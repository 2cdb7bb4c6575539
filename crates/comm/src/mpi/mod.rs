//! MPI, loaded at run time.

mod launcher;

pub use launcher::{Family, Launcher, launcher};

use crate::{Communicator, Error, Result};

pub(crate) fn world() -> Result<Communicator> {
    static ALONE: std::sync::OnceLock<Result<Communicator>> = std::sync::OnceLock::new();
    match launcher() {
        Some(_) => mpi_world(),
        None => ALONE.get_or_init(|| Ok(Communicator::threads(1)?.remove(0))).clone(),
    }
}

pub(crate) fn mpi_world() -> Result<Communicator> {
    Err(Error::Setup("this build has no MPI transport".into()))
}

pub(crate) unsafe fn adopt(_handle: usize) -> Result<Communicator> {
    mpi_world()
}

/// Ends every rank of the job now, with `code` as its status.
pub fn abort_job(code: i32) -> ! {
    std::process::exit(code)
}
