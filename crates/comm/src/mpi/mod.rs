//! MPI, loaded at run time: Open MPI and MPICH from one binary.

mod abi;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod alias;
mod exit;
mod launcher;
mod library;
mod link;
mod plain;
mod rma;
mod session;
mod wire;

pub use exit::{abort_job, prepare_to_finalize};
pub use launcher::{Family, Launcher, launcher};
pub(crate) use rma::{Attached, Rma};

use std::sync::{Mutex, OnceLock};

use crate::{Communicator, Error, Result, lock};
use abi::{Handle, answer};
use session::Session;

/// The MPI library that this process uses, or would use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MpiLibrary {
    /// Its binary interface.
    pub family: Family,
    /// The file that it was loaded from.
    pub path: String,
}

/// Loads MPI without starting it: the library that `PARTITA_MPI_LIBRARY` names, else one that is
/// already in the process, else the launcher's.
pub fn load_mpi() -> Result<MpiLibrary> {
    library::load().map(|api| MpiLibrary { family: api.family, path: api.path.clone() })
}

/// Under a launcher, loads its MPI now, so that a later import of mpi4py finds the same library.
/// From then on, exiting with an error ends the job. Without a launcher it does nothing.
pub fn preload_mpi() -> Result<()> {
    if launcher().is_none() {
        return Ok(());
    }
    exit::watch_exit();
    load_mpi().map(drop)
}

pub(crate) fn world() -> Result<Communicator> {
    static ALONE: OnceLock<Result<Communicator>> = OnceLock::new();
    if ALONE.get().is_none() && (launcher().is_some() || host_program_has_peers()) {
        return mpi_world();
    }
    ALONE.get_or_init(|| Ok(Communicator::threads(1)?.remove(0))).clone()
}

/// Catches a launcher that we do not recognise, if the host program has started MPI under it.
fn host_program_has_peers() -> bool {
    library::mapped().filter(|api| api.is_initialised() && !api.is_finalised()).is_some_and(|api| {
        // SAFETY: MPI is running.
        answer(|size| unsafe { api.comm_size(api.world, size) }).is_ok_and(|size| size > 1)
    })
}

pub(crate) fn mpi_world() -> Result<Communicator> {
    static WORLD: Mutex<Option<Communicator>> = Mutex::new(None);
    let mut world = lock(&WORLD);
    if let Some(world) = &*world {
        return Ok(world.clone());
    }
    let session = Session::get()?;
    // SAFETY: `MPI_COMM_WORLD` is live while MPI runs.
    Ok(world.insert(unsafe { session.connect(session.api.world)? }).clone())
}

/// # Safety
/// `value` must be a live communicator of the running MPI, or its null communicator.
pub(crate) unsafe fn adopt(value: usize) -> Result<Communicator> {
    let handle = host_handle(value)?;
    // SAFETY: the caller's promise.
    unsafe { Session::get()?.connect(handle) }
}

/// # Safety
/// As for [`adopt`], while transfers use the communicator.
pub(crate) unsafe fn plain(value: Option<usize>) -> Result<Communicator> {
    let handle = value.map(host_handle).transpose()?;
    let session = Session::get()?;
    // SAFETY: the caller's promise; `get` has checked the thread.
    let link = unsafe { link::Link::borrowing(session.api, handle.unwrap_or(session.api.world))? };
    let (rank, size) = (link.rank, link.size);
    let comm = session.drive(rank, size, Box::new(plain::Plain::new(link)))?;
    comm.set_chunk_bytes(usize::MAX);
    Ok(comm.seated(vec![crate::cores::Seat::here(); size], fastrand::u64(..)))
}

fn host_handle(value: usize) -> Result<Handle> {
    let api = library::load()?;
    if !api.is_initialised() {
        return Err(Error::Setup(format!(
            "the communicator does not come from {} at {}, which has not been initialised",
            api.family, api.path
        )));
    }
    let handle = Handle::from_value(api.family, value);
    if value == 0 || handle.bits() == api.no_comm.bits() {
        return Err(Error::Invalid("the communicator is MPI_COMM_NULL".into()));
    }
    Ok(handle)
}
