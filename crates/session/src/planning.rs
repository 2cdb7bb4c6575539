//! Gets a script from the cache on disk, or else from the compiler, in a way that Ctrl-C can stop.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use partita_cache::Cache;
use partita_cluster::memory::default_budget;
use partita_cluster::{Cluster, parse_bytes};
use partita_compile::{BUILD, CompiledScript, Request};
use partita_error::{Error, ErrorKind, Result};
use partita_ir::Graph;
use partita_plan::Topology;
use partita_runtime::RunError;
use serde::{Deserialize, Serialize};

use crate::options::Options;
use crate::planned::digest;

const POLL: Duration = Duration::from_millis(50);

/// A script that is made sooner is not worth a file.
const WORTH_KEEPING: Duration = Duration::from_millis(50);

const SIZE_VARIABLE: &str = "PARTITA_CACHE_SIZE";

static INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Makes every thread that waits for a plan ask `interrupted` now and then, and give up on `true`.
///
/// Only the first function that a process gives counts.
pub fn interrupt_planning_when(interrupted: fn() -> bool) {
    INTERRUPTED.get_or_init(|| interrupted);
}

/// Where scripts are kept between processes, unless that is turned off.
pub fn plan_cache() -> Result<Option<Cache>> {
    let size = std::env::var(SIZE_VARIABLE).unwrap_or_default();
    let most_bytes = match size.trim() {
        "" => partita_cache::USUAL_BYTES,
        "0" => return Ok(None),
        size => parse_bytes(size).map_err(|_| {
            let message =
                format!("{SIZE_VARIABLE} must be 0 or an amount such as \"256 MiB\", not {size:?}");
            Error::new(ErrorKind::Option, message)
        })? as u64,
    };
    Ok(Cache::named("plans").map(|cache| Cache { most_bytes, ..cache }))
}

/// All that shapes a script.
struct Order {
    graph: Arc<Graph>,
    topology: Topology,
    request: Request,
    options: partita_compile::Options,
}

impl Order {
    /// The user's lines count, since errors and reports name them.
    fn key(&self) -> Result<u128> {
        let Order { graph, topology, request, options } = self;
        let lines: Vec<_> = graph.nodes().iter().map(|node| node.source).collect();
        let program = (graph.fingerprint(), lines, graph.sources());
        Ok(digest((BUILD, program, postcard::to_stdvec(topology)?, request, options)))
    }

    fn fill(&self, cache: Option<Cache>) -> Result<CompiledScript> {
        let entry = cache.map(|cache| self.key().map(|key| (cache, key))).transpose()?;
        // Reading a script checks it. One that fails is made again, and replaced.
        let read = |(cache, key): &(Cache, u128)| {
            let bytes = cache.read(*key)?;
            RunError::catch(|| postcard::from_bytes(&bytes)).ok()?.ok()
        };
        if let Some(found) = entry.as_ref().and_then(read) {
            return Ok(found);
        }
        let (Order { graph, topology, request, options }, began) = (self, Instant::now());
        let compiled =
            RunError::catch(|| partita_compile::compile(graph, topology, request, options))??;
        if let Some((cache, key)) = entry.filter(|_| began.elapsed() >= WORTH_KEEPING) {
            cache.write(key, &postcard::to_stdvec(&compiled)?);
        }
        Ok(compiled)
    }
}

/// `rank` alone, with the slowest link that it has to another.
pub fn own_topology(whole: &Topology, rank: usize) -> Topology {
    let links = (0..whole.ranks.len()).map(|other| whole.link(rank, other));
    let slowest = links.min_by(|a, b| a.bandwidth.total_cmp(&b.bandwidth));
    let mut own = Topology::new(vec![whole.ranks[rank].clone()]);
    own.local_link = slowest.unwrap_or(whole.local_link);
    own
}

/// The second-level cache. It is always that of the first CPU, so that a program's bits do not
/// depend on which kind of core plans it.
fn own_cache_bytes() -> Option<usize> {
    static BYTES: OnceLock<Option<usize>> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let text =
            std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
        let kibibytes: usize = text.trim().strip_suffix('K')?.parse().ok()?;
        // A larger one is shared by several cores.
        Some(kibibytes.clamp(256, 2048) << 10)
    })
}

/// What a script owes to the machine that plans it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Basis {
    budget: Option<usize>,
    cache_bytes: Option<usize>,
}

impl Basis {
    pub(crate) fn here(cluster: &Cluster) -> Basis {
        let cache_bytes = own_cache_bytes().filter(|_| cluster.is_found());
        Basis { budget: default_budget(cluster), cache_bytes }
    }
}

pub(crate) fn plan(
    graph: Arc<Graph>,
    (cluster, Basis { budget, cache_bytes }): (&Cluster, Basis),
    request: &Request,
    options: &Options,
) -> Result<CompiledScript> {
    let whole = cluster.topology();
    let topology =
        if options.peers.is_some() { own_topology(whole, cluster.rank()) } else { whole.clone() };
    let order = Order {
        graph,
        topology,
        request: request.clone(),
        options: partita_compile::Options { cache_bytes, ..options.for_compiler(budget) },
    };
    // The caller's functions must not outlive the call, and they notice an interrupt themselves.
    if order.options.calls_back() {
        return order.fill(None);
    }
    let cache = plan_cache()?;
    match INTERRUPTED.get() {
        Some(interrupted) => unless(*interrupted, move || order.fill(cache)),
        None => order.fill(cache),
    }
}

/// The compiler knows no clock, so it gets a thread of its own, which an interrupt leaves behind.
fn unless(
    interrupted: fn() -> bool,
    plan: impl FnOnce() -> Result<CompiledScript> + Send + 'static,
) -> Result<CompiledScript> {
    let (sender, receiver) = channel();
    let builder = std::thread::Builder::new().name("partita-planner".into()).stack_size(8 << 20);
    let planner = builder.spawn(move || drop(sender.send(plan())));
    let planner =
        planner.map_err(|error| RunError::Internal(format!("cannot start a thread: {error}")))?;
    loop {
        match receiver.recv_timeout(POLL) {
            Ok(compiled) => {
                // So that a fork finds no thread halfway through its exit.
                drop(planner.join());
                return compiled;
            }
            Err(RecvTimeoutError::Timeout) if !interrupted() => {}
            Err(RecvTimeoutError::Timeout) => {
                return Err(Error::new(ErrorKind::Interrupted, "planning was interrupted"));
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(ErrorKind::Internal, "the planner's thread was lost"));
            }
        }
    }
}
