//! Starting MPI, or joining a host program that has, and stopping in good order.

use std::ffi::{c_int, c_void};
use std::os::unix::fs::FileTypeExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use libloading::os::unix::Library;

use super::abi::{Api, Handle, THREAD_MULTIPLE, THREAD_SERIALIZED, address, answer};
use super::link::Link;
use super::{Family, launcher, library, rma};
use crate::command::Command;
use crate::cores::Seat;
use crate::engine::{Engine, Turn};
use crate::matcher::Matcher;
use crate::transport::Transport;
use crate::{Communicator, Error, Result, Watch, lock};

/// How long a rank that exits with an error lets the others finish before it aborts the job.
const GRACE: Duration = Duration::from_secs(2);

/// A launcher that ends a job may drop the output that it has not yet forwarded, such as the reason.
const FORWARDING: Duration = Duration::from_millis(200);

static RANK_PROCESS: OnceLock<u32> = OnceLock::new();
/// Over TCP, MPICH hangs in `MPI_Finalize` if a peer answers its closing handshake before starting
/// its own, as one that still polls for our goodbye would. So all ranks first fall silent.
const SILENCE: Duration = Duration::from_millis(150);

static SPANS_HOSTS: AtomicBool = AtomicBool::new(false);
static SESSION: OnceLock<Session> = OnceLock::new();
static ABORTING: AtomicBool = AtomicBool::new(false);

pub(super) struct Session {
    pub api: &'static Api,
    initialised_here: bool,
    thread_level: c_int,
    /// A forked child inherits our exit hook, but is no rank.
    process: u32,
    engines: Mutex<Vec<Arc<Engine>>>,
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
        // `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, whoever calls it.
        // SAFETY: both callbacks fit their signatures, as they use no argument that differs.
        unsafe {
            let (copy, delete) = (never_copy as *mut c_void, before_finalize as *mut c_void);
            let key = answer(|key| api.comm_create_keyval(copy, delete, key, null_mut()))?;
            api.comm_set_attr(api.this_process, key, null_mut())?;
        }
        // Hooks run last first, so this one precedes any that the library has just registered.
        register_exit_hook();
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
    fn stop_engines(&self, limit: Option<Duration>) -> bool {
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

unsafe extern "C" fn never_copy(
    _: usize,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    copy: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes the address of its flag.
    unsafe { *copy = 0 };
    0
}

/// For a program that started MPI itself, to call just before `MPI_Finalize`.
///
/// MPICH 4.0 stops locking on entry to that function, before it runs any callback, and then aborts
/// if another thread was inside it. So there our threads end now, and whoever waits does their work.
pub fn prepare_to_finalize() {
    let Some(session) = SESSION.get() else { return };
    let is_rank = session.process == std::process::id();
    if is_rank && !session.initialised_here && session.api.family == Family::Mpich {
        let engines = lock(&session.engines).clone();
        engines.iter().for_each(|engine| engine.retire_thread());
    }
}

extern "C" fn before_finalize(_: usize, _: c_int, _: usize, _: usize) -> c_int {
    if let Some(session) = SESSION.get() {
        prepare_to_finalize();
        session.stop_engines(None);
        // SAFETY: this thread is inside `MPI_Finalize`, and all our peers have said goodbye.
        unsafe { rma::free_all() };
        if session.api.family == Family::Mpich && SPANS_HOSTS.load(SeqCst) {
            std::thread::sleep(SILENCE);
        }
    }
    0
}

/// Makes a failure of this process end the job, even before MPI has started.
pub(super) fn watch_exit() {
    RANK_PROCESS.get_or_init(|| {
        register_exit_hook();
        std::process::id()
    });
}

/// MPICH's launcher ignores the status of a rank that never started MPI, and leaves the others
/// waiting for it. It does heed a signal.
fn fail_before_start() {
    // A program that a rank starts inherits its variables, but not its link to the launcher.
    let link = std::env::var("PMI_FD").map(|fd| std::fs::metadata(format!("/dev/fd/{fd}")));
    let is_rank = RANK_PROCESS.get() == Some(&std::process::id())
        && link.is_ok_and(|link| link.is_ok_and(|link| link.file_type().is_socket()));
    let has_peers = launcher().is_some_and(|launcher| launcher.size != Some(1));
    if is_rank && has_peers && !library::mapped().is_some_and(|api| api.is_initialised()) {
        std::thread::sleep(FORWARDING);
        // SAFETY: both calls are valid at any time, and the process is ending anyway.
        unsafe {
            libc::signal(libc::SIGTERM, libc::SIG_DFL);
            libc::raise(libc::SIGTERM);
        }
    }
}

fn register_exit_hook() {
    type OnExit = unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), *mut c_void) -> c_int;
    extern "C" fn at_exit_without_status() {
        at_exit(0, null_mut());
    }
    // SAFETY: this is the signature of glibc's `on_exit`, and the hooks are never unloaded.
    unsafe {
        match address(&Library::this(), "on_exit") {
            Some(on_exit) => std::mem::transmute::<usize, OnExit>(on_exit)(at_exit, null_mut()),
            None => libc::atexit(at_exit_without_status),
        };
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let Some(session) = SESSION.get() else {
        if status != 0 {
            fail_before_start();
        }
        return;
    };
    if session.process != std::process::id() || ABORTING.load(SeqCst) || session.api.is_finalised()
    {
        return;
    }
    let stopped = session.stop_engines((status != 0).then_some(GRACE));
    if !stopped && status != 0 {
        let rank = launcher().and_then(|launcher| launcher.rank);
        let who = rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
        eprintln!("partita: {who} exited with status {status} before the others; ending the job");
        abort_job(status);
    }
    if stopped && session.initialised_here {
        // SAFETY: we started MPI, and no thread of ours is using it any more.
        if let Err(error) = unsafe { session.api.finalize() } {
            eprintln!("partita: {error}");
        }
    }
}

/// Ends every rank of the job now, with `code` as its status. Where MPI is not running, this
/// process exits, and its launcher ends the rest.
pub fn abort_job(code: i32) -> ! {
    ABORTING.store(true, SeqCst);
    let mapped = library::mapped();
    let api = SESSION.get().map(|session| session.api).or(mapped.as_ref());
    if let Some(api) = api.filter(|api| api.is_initialised() && !api.is_finalised()) {
        std::thread::sleep(FORWARDING);
        // SAFETY: MPI is running.
        let _ = unsafe { api.abort(api.world, code) };
    }
    std::process::exit(code)
}
