//! Starting MPI, or joining a host program that has.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::abi::{Api, Handle, THREAD_MULTIPLE, THREAD_SERIALIZED, answer};
use super::exit::{self, SPANS_HOSTS};
use super::link::Link;
use super::{launcher, library, rma};
use crate::command::Command;
use crate::cores::Seat;
use crate::engine::{Engine, Turn};
use crate::matcher::Matcher;
use crate::transport::Transport;
use crate::{Communicator, Error, Result, Watch, lock};

pub(super) static SESSION: OnceLock<Session> = OnceLock::new();

pub(super) struct Session {
    pub api: &'static Api,
    pub initialised_here: bool,
    thread_level: c_int,
    /// A forked child inherits our exit hook, but is no rank.
    pub process: u32,
    pub engines: Mutex<Vec<Arc<Engine>>>,
}

impl Session {
    pub(super) fn get() -> Result<&'static Session> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = lock(&STARTING);
        let api = library::load()?;
        if api.is_finalised() {
            return Err(Error::Setup("MPI has already been finalised".into()));
        }
        let session = match SESSION.get() {
            Some(session) => session,
            None => Session::start(api)?,
        };
        session.check_thread()?;
        session.check_launcher()?;
        Ok(session)
    }

    fn start(api: &'static Api) -> Result<&'static Session> {
        let initialised_here = !api.is_initialised();
        // SAFETY: MPI is initialised at most once, and any thread may ask for its level.
        let thread_level = answer(|level| unsafe {
            match initialised_here {
                true => api.init_thread(null_mut(), null_mut(), THREAD_MULTIPLE, level),
                false => api.query_thread(level),
            }
        })?;
        let (process, engines) = (std::process::id(), Mutex::default());
        let session = Session { api, initialised_here, thread_level, process, engines };
        session.check_thread()?;
        // SAFETY: MPI is running, and this thread may call it.
        unsafe { exit::install_hooks(api)? };
        Ok(SESSION.get_or_init(|| session))
    }

    /// Under the wrong launcher most libraries make each process rank 0 of 1, without a word.
    fn check_launcher(&self) -> Result<()> {
        let api = self.api;
        // SAFETY: MPI is running, and this thread may call it.
        let size = answer(|size| unsafe { api.comm_size(api.world, size) })? as usize;
        let Some(launcher) = launcher() else { return Ok(()) };
        let Some(started) = launcher.size.filter(|&started| started != size) else { return Ok(()) };
        let fix = match launcher.family {
            Some(family) if family != api.family && !launcher.is_srun => format!(
                "Launch with {}'s mpiexec, or load {family}'s library: set {} to its path, and \
                 import partita before mpi4py",
                api.family,
                library::SETTING
            ),
            _ => format!(
                "Use the launcher that came with the library (or `srun --mpi=` to suit it), or \
                 set {} to the library that suits this launcher",
                library::SETTING
            ),
        };
        Err(Error::Setup(format!(
            "{launcher} started {started} ranks, but the MPI library, {} at {}, sees {size}: they \
             do not belong together. {fix}",
            api.family, api.path
        )))
    }

    fn check_thread(&self) -> Result<()> {
        // SAFETY: any thread may ask this.
        let is_main = || answer(|flag| unsafe { self.api.is_thread_main(flag) });
        if self.thread_level >= THREAD_SERIALIZED || is_main()? != 0 {
            return Ok(());
        }
        Err(Error::Setup(
            "MPI was started without support for threads, so only the thread that started it can \
             talk to other ranks. Call from that thread, or start MPI with MPI_THREAD_MULTIPLE"
                .into(),
        ))
    }

    /// Collective over `parent`.
    ///
    /// # Safety
    /// `parent` must be a live communicator.
    pub(super) unsafe fn connect(&self, parent: Handle) -> Result<Communicator> {
        // SAFETY: the caller's promise; `get` has checked the thread.
        let link = unsafe { Link::duplicating(self.api, parent)? };
        let (rank, size, handle) = (link.rank, link.size, link.comm);
        let comm = self.drive(rank, size, Box::new(link))?;
        rma::offer(comm.engine(), self.api, handle);
        let seats = comm.all_gather(Seat::here().encode(), &Watch::default())?;
        let seats = seats.iter().map(|seat| Seat::decode(seat)).collect::<Option<_>>();
        let mixed = || Error::Invalid("the ranks seem to run different versions of Partita".into());
        let name = comm.broadcast(0, fastrand::u64(..).to_le_bytes().into(), &Watch::default())?;
        let name = u64::from_le_bytes(name.try_into().map_err(|_| mixed())?);
        let comm = comm.seated(seats.ok_or_else(mixed)?, name);
        SPANS_HOSTS.fetch_or((0..size).any(|rank| !comm.shares_host_with(rank)), SeqCst);
        Ok(comm)
    }

    /// A communicator over `transport` that has yet to be seated, and stops before MPI does.
    pub(super) fn drive(
        &self,
        rank: usize,
        size: usize,
        transport: Box<dyn Transport>,
    ) -> Result<Communicator> {
        let drive_all = (self.thread_level < THREAD_MULTIPLE).then_some(drive_all as fn() -> _);
        let engine = Engine::start(Matcher::new(rank, size, transport), Arc::default(), drive_all)?;
        let mut engines = lock(&self.engines);
        engines.retain(|engine| !engine.is_stopped());
        engines.push(engine.clone());
        Ok(Communicator::first_of(rank, size, true, engine))
    }

    /// Says goodbye, and waits for every peer to do the same. Returns whether all did in time.
    pub(super) fn stop_engines(&self, limit: Option<Duration>) -> bool {
        let start = Instant::now();
        let engines = lock(&self.engines).clone();
        engines.iter().for_each(|engine| engine.submit(Command::Stop));
        while !engines.iter().all(|engine| engine.is_stopped()) {
            let stuck = engines.iter().any(|engine| !engine.has_thread()) && drive_all().is_err();
            if stuck || limit.is_some_and(|limit| start.elapsed() > limit) {
                return false;
            }
            std::thread::sleep((start.elapsed() / 4).min(Duration::from_millis(2)));
        }
        true
    }
}

/// Without progress threads, a wait on one communicator must keep the others moving.
fn drive_all() -> Result<Turn> {
    static DRIVING: Mutex<()> = Mutex::new(());
    let session = SESSION.get().expect("an engine over MPI has a session");
    session.check_thread()?;
    let Ok(_driving) = DRIVING.try_lock() else {
        return Ok(Turn { needs_polls: true, ..Turn::default() });
    };
    let engines = lock(&session.engines).clone();
    Ok(engines.iter().filter_map(|engine| engine.try_turn()).fold(Turn::default(), |a, b| Turn {
        moved: a.moved || b.moved,
        needs_polls: a.needs_polls || b.needs_polls,
        transferring: a.transferring || b.transferring,
    }))
}
