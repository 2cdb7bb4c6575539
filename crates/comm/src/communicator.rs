//! A rank's end of a group.

mod transfers;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use crate::command::Command;
use crate::cores::{self, Seat};
use crate::engine::Engine;
use crate::launcher::launcher;
use crate::matcher::Matcher;
use crate::routes::Routes;
use crate::threads::Threads;
use crate::transport::{Context, DEFAULT_CHUNK_BYTES};
use crate::watch::Vigil;
use crate::{CoreShare, Error, Result, Watch, lock};

/// What a communicator shares with its duplicates.
struct Group {
    rank: usize,
    size: usize,
    /// Set as soon as the ranks have told each other, before anybody else sees the group.
    places: OnceLock<Places>,
    /// For the steps in which they do so.
    first_routes: OnceLock<Routes>,
    uses_mpi: bool,
    /// A forked child inherits the group, but must not talk to its ranks.
    process: u32,
    engine: Arc<Engine>,
}

struct Places {
    seats: Vec<Seat>,
    hosts: Vec<String>,
    routes: Routes,
    has_own_cpus: bool,
}

impl Drop for Group {
    fn drop(&mut self) {
        self.engine.submit(Command::Stop);
    }
}

struct Channel {
    group: Arc<Group>,
    context: Context,
    /// How many have been made for each purpose.
    duplicates: Mutex<BTreeMap<&'static str, u64>>,
    chunk_bytes: AtomicUsize,
    closed: AtomicBool,
    /// How many collective steps this rank has begun.
    steps: AtomicU32,
    /// Whether it serves only a window, so that no rank waits for another's messages.
    is_window: bool,
}

impl Channel {
    fn close(&self) {
        let Channel { group, context, .. } = self;
        match group.places.get().filter(|_| self.is_window) {
            _ if self.closed.swap(true, SeqCst) => {}
            Some(_) if group.process != std::process::id() => {}
            // While a window is on offer, the progress thread polls by itself.
            Some(places) => {
                group.engine.submit_attended(Command::Release(*context, places.routes.own.clone()))
            }
            None => group.engine.submit(Command::Close(*context)),
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}

/// One rank's end of a group of ranks. Clones are the same communicator.
///
/// # Transfers
/// A send meets a receive with the same peer and tag, in the order in which each side started
/// them. A send may not finish until its receive has started. A rank may send to itself.
///
/// Each `done` callback runs exactly once, errors included, on the progress thread or on a thread
/// inside [`wait_until`](Self::wait_until), [`progress`](Self::progress) or a collective step.
/// It runs inside the call that started the transfer only if MPI has already been finalised.
/// Callbacks run one at a time, in no promised order. They may start transfers but must not wait.
///
/// # Leaving
/// When a rank [closes](Self::close) its end, drops the last clone or exits, receives that wait
/// for it fail with [`Error::Left`], and what is sent to it is thrown away.
#[derive(Clone)]
pub struct Communicator {
    channel: Arc<Channel>,
    is_attended: bool,
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = if self.uses_mpi() { "MPI" } else { "threads" };
        write!(f, "Communicator(rank {} of {}, {transport})", self.rank(), self.size())
    }
}

impl Communicator {
    /// All ranks of a group inside this process, each to be given to a thread. Bytes are really
    /// copied, and [`send`](Self::send) never buffers.
    pub fn threads(size: usize) -> Result<Vec<Self>> {
        Self::in_process(size, None)
    }

    /// Like [`threads`](Self::threads), but transfers are delayed at random and so finish in any
    /// order that MPI allows. For tests.
    #[doc(hidden)]
    pub fn shuffled_threads(size: usize, seed: u64) -> Result<Vec<Self>> {
        Self::in_process(size, Some(seed))
    }

    fn in_process(size: usize, seed: Option<u64>) -> Result<Vec<Self>> {
        if size == 0 {
            return Err(Error::Invalid("a group needs at least one rank".into()));
        }
        // Each rank keeps a table of all the others.
        const MOST_RANKS: usize = 2048;
        if size > MOST_RANKS {
            let fault = format!("one process can run at most {MOST_RANKS} ranks, not {size}");
            return Err(Error::Invalid(fault));
        }
        let (seat, name) = (Seat::here(), fastrand::u64(..));
        let start = |(rank, transport): (usize, Threads)| {
            let bell = transport.bell();
            let engine = Engine::start(Matcher::new(rank, size, Box::new(transport)), bell, None)?;
            Ok(Self::first_of(rank, size, false, engine).seated(vec![seat.clone(); size], name))
        };
        Threads::group(size, seed).into_iter().enumerate().map(start).collect()
    }

    pub(crate) fn first_of(rank: usize, size: usize, uses_mpi: bool, engine: Arc<Engine>) -> Self {
        let (places, first_routes) = Default::default();
        let group = Group {
            rank,
            size,
            places,
            first_routes,
            uses_mpi,
            process: std::process::id(),
            engine,
        };
        Self::open(Arc::new(group), 0, DEFAULT_CHUNK_BYTES, false)
    }

    /// `name` sets this group's communicators apart from those of every other.
    pub(crate) fn seated(self, seats: Vec<Seat>, name: Context) -> Self {
        let hosts = seats.iter().map(|seat| seat.host.clone()).collect();
        let routes = Routes::new(self.rank(), seats.iter().map(|seat| (&seat.host, &seat.kernel)));
        let has_own_cpus = cores::has_own_cpus(&seats, self.rank());
        self.channel.group.places.get_or_init(|| Places { seats, hosts, routes, has_own_cpus });
        Self::open(self.channel.group.clone(), name, DEFAULT_CHUNK_BYTES, false)
    }

    fn places(&self) -> &Places {
        self.channel.group.places.get().expect("a group is seated before it is handed out")
    }

    fn open(group: Arc<Group>, context: Context, chunk_bytes: usize, is_window: bool) -> Self {
        let channel = Arc::new(Channel {
            group,
            context,
            duplicates: Mutex::default(),
            chunk_bytes: AtomicUsize::new(chunk_bytes),
            closed: AtomicBool::new(false),
            steps: AtomicU32::new(0),
            is_window,
        });
        Communicator { channel, is_attended: false }
    }

    /// The same ranks, with messages and collective steps of their own. All ranks must make
    /// their duplicates of a communicator in the same order. It sends nothing, waits for nobody
    /// and uses up no MPI communicator.
    pub fn duplicate(&self) -> Self {
        self.duplicate_for("")
    }

    /// As [`duplicate`](Self::duplicate), but only those for one purpose need be made in order.
    #[doc(hidden)]
    pub fn duplicate_for(&self, purpose: &'static str) -> Self {
        self.derive(purpose, self.channel.is_window)
    }

    /// A duplicate that, like its own, serves only [`Window::offer`](crate::Window::offer). Leaving
    /// it takes as few messages as a barrier, and fails nobody's receives.
    #[doc(hidden)]
    pub fn duplicate_for_window(&self) -> Self {
        self.derive("offers", true)
    }

    fn derive(&self, purpose: &'static str, is_window: bool) -> Self {
        let made =
            *lock(&self.channel.duplicates).entry(purpose).and_modify(|n| *n += 1).or_default();
        let mut hasher = DefaultHasher::new();
        (self.channel.context, purpose, made).hash(&mut hasher);
        Self::open(self.channel.group.clone(), hasher.finish(), self.chunk_bytes(), is_window)
    }

    /// The same communicator, for a thread that will soon [wait](Self::wait_until) for each transfer
    /// that it starts. Those then wake no other thread.
    #[doc(hidden)]
    pub fn attended(self) -> Self {
        Communicator { is_attended: true, ..self }
    }

    /// How many messages this rank has sent, of its own and of the protocol's, on all duplicates.
    #[doc(hidden)]
    pub fn messages_sent(&self) -> u64 {
        self.engine().inspect(|matcher| matcher.sent)
    }

    /// Whether no other rank may run on any of this one's CPUs.
    #[doc(hidden)]
    pub fn has_own_cpus(&self) -> bool {
        self.places().has_own_cpus
    }

    /// Equal on all ranks, and different for each communicator.
    #[doc(hidden)]
    pub fn context(&self) -> u64 {
        self.channel.context
    }

    /// This end's number in the group, from 0.
    pub fn rank(&self) -> usize {
        self.channel.group.rank
    }

    /// How many ranks the group has.
    pub fn size(&self) -> usize {
        self.channel.group.size
    }

    /// The name of each rank's host.
    pub fn hosts(&self) -> &[String] {
        &self.places().hosts
    }

    /// Whether its ranks talk over MPI, and not between threads.
    pub fn uses_mpi(&self) -> bool {
        self.channel.group.uses_mpi
    }

    /// How many compute threads each rank should run so that no host is oversubscribed. Every
    /// rank gets the same answer, and nothing is sent.
    #[doc(hidden)]
    pub fn core_share(&self) -> CoreShare {
        cores::share(&self.places().seats, launcher().as_ref())
    }

    /// False if the host program started MPI with less than `MPI_THREAD_MULTIPLE`. Any thread may
    /// still start transfers, but they only move while the thread that may call MPI is inside
    /// [`wait_until`](Self::wait_until), [`progress`](Self::progress) or a collective step.
    pub fn has_progress_thread(&self) -> bool {
        self.engine().has_thread()
    }

    /// The largest piece in which this rank sends.
    pub fn chunk_bytes(&self) -> usize {
        self.channel.chunk_bytes.load(SeqCst)
    }

    /// Sets the largest piece in which this rank sends. Ranks need not agree on it.
    #[doc(hidden)]
    pub fn set_chunk_bytes(&self, bytes: usize) {
        self.channel.chunk_bytes.store(bytes.clamp(1, i32::MAX as usize), SeqCst);
    }

    /// Drives transfers on this thread until `ready` holds: the quickest way to wait for them.
    /// After a millisecond it sleeps, and looks again after each callback, on
    /// [`wake`](Self::wake), and every 10 ms. An error leaves transfers running.
    pub fn wait_until(&self, mut ready: impl FnMut() -> bool, watch: &Watch) -> Result<()> {
        let mut vigil = Vigil::new(watch, self.rank());
        self.engine().wait(&mut ready, &mut || vigil.check(&Vec::new))
    }

    /// Makes threads in [`wait_until`](Self::wait_until) look at their condition again.
    pub fn wake(&self) {
        self.engine().wake();
    }

    /// Drives transfers once, without waiting.
    pub fn progress(&self) -> Result<()> {
        self.engine().progress().map(drop)
    }

    /// Leaves this communicator, for all its clones but not its duplicates. Receives that have
    /// not met their message, and all later transfers, fail with [`Error::Closed`].
    pub fn close(&self) {
        self.channel.close();
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.channel.group.engine
    }

    pub(crate) fn routes(&self) -> &Routes {
        let Group { rank, size, places, first_routes, .. } = &*self.channel.group;
        let first = || first_routes.get_or_init(|| Routes::new(*rank, 0..*size));
        places.get().map_or_else(first, |places| &places.routes)
    }

    /// The number of a new collective step.
    pub(crate) fn count_step(&self) -> u32 {
        self.channel.steps.fetch_add(1, SeqCst)
    }

    pub(crate) fn shares_host_with(&self, rank: usize) -> bool {
        let [ours, theirs] = [self.rank(), rank].map(|rank| &self.places().seats[rank]);
        ours.host == theirs.host && ours.kernel == theirs.kernel
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() { Ok(()) } else { Err(Error::BadRank { rank, size: self.size() }) }
    }
}
