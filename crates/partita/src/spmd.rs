//! Functions of which each rank runs its own, with hand-placed messages between them.
//!
//! Each rank plans for its own cores. A call opens with an exchange in which every rank names the
//! outline of its plan. If the ranks have not run those outlines together before, they send them
//! to each other, and each checks them all.

use std::sync::Mutex;

use partita_array::Array;
use partita_base::ArrayType;
use partita_comm::Communicator;
use partita_ir::{Graph, Op};
use partita_plan::{Outline, Topology, check_together};
use partita_runtime::{Call, Executor, Reserved, RunError};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::cluster::Ranks;
use crate::collective::{Group, Opening, split};
use crate::function::{Outcome, Planned};
use crate::round::watch;
use crate::sync::lock;
use crate::{Arguments, Cluster, Error, ErrorKind, Function, Options, Plan, Result};

/// Stands for the graph in the opening of every such call.
const OWN_GRAPH: u128 = 0;

/// How many checked combinations of plans a cluster remembers.
const REMEMBERED: usize = 1024;

/// Who is at the other end of a function's messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Peers {
    /// The cluster's ranks. Each makes every call, and their programs are checked together.
    Checked,
    /// Whatever runs on the other ranks of this communicator, such as
    /// [`Communicator::plain_world`].
    /// Nothing is agreed with them, and the cluster only gives the cores.
    External(Communicator),
}

/// As [`compile`](crate::compile), but the plan is this rank's alone, and `function` may send and
/// receive. The peers are [`Peers::Checked`] unless `options` say otherwise.
pub fn spmd<const N: usize, Returned: AsRef<[Array]>>(
    function: impl FnOnce([Array; N]) -> partita_array::Result<Returned>,
    inputs: [ArrayType; N],
    options: &Options,
) -> Result<Plan> {
    let peers = options.peers.clone().or(Some(Peers::Checked));
    crate::compile(function, inputs, &Options { peers, ..options.clone() })
}

/// Refuses messages in a graph that all ranks share, and ranks that have no caller of their own.
pub(crate) fn check_setting(graph: &Graph, options: &Options, cluster: &Cluster) -> Result<()> {
    let start = graph.nodes().iter().find(|node| matches!(node.op, Op::Start(_)));
    let problem = match (&options.peers, start, cluster.ranks()) {
        (None, Some(start), _) => {
            let line = &graph.sources()[start.source.index()];
            format!("the message at {line} needs a function of this rank's own: use spmd")
        }
        (Some(_), _, Ranks::Simulated(_)) => {
            "each rank makes its own spmd calls: put them in a function, and pass it to the \
             simulated cluster's `run`"
                .into()
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Option, problem))
}

/// This rank alone, with the slowest link that it has to another.
pub(crate) fn own_topology(cluster: &Cluster) -> Topology {
    let (whole, rank) = (cluster.topology(), cluster.rank());
    let links = (0..cluster.size()).map(|other| whole.link(rank, other));
    let slowest = links.min_by(|a, b| a.bandwidth.total_cmp(&b.bandwidth));
    let mut own = Topology::new(vec![whole.ranks[rank].clone()]);
    own.local_link = slowest.unwrap_or(whole.local_link);
    own
}

/// A plan's outline and its hash.
pub(crate) fn outline(planned: &Planned) -> Result<(Outline, u128)> {
    let outline = Outline::of(planned.compiled.checked());
    let id = xxh3_128(&postcard::to_stdvec(&outline)?);
    Ok((outline, id))
}

/// What a rank keeps between calls with hand-placed messages.
#[derive(Default)]
pub(crate) struct Checks(Mutex<Vec<u128>>);

pub(crate) fn run(function: &Function, peers: &Peers, arguments: &Arguments) -> Result<Outcome> {
    match (peers, function.cluster().ranks()) {
        (Peers::Checked, Ranks::Mpi(group)) => run_together(group, function, arguments),
        (Peers::External(outside), Ranks::Mpi(group)) => {
            run_alone(function, arguments, &mut *group.turn()?, Some(outside))
        }
        (_, Ranks::Local(shelf)) => {
            let outside = if let Peers::External(outside) = peers { Some(outside) } else { None };
            shelf.lend(|executor| run_alone(function, arguments, executor, outside))
        }
        (_, Ranks::Simulated(_)) => unreachable!("such a function is refused when it is made"),
    }
}

fn run_together(group: &Group, function: &Function, arguments: &Arguments) -> Result<Outcome> {
    let mut executor = group.turn()?;
    let watch = watch(arguments.interrupted);
    let call = Call { communicator: Some(&group.communicator), ..arguments.call() };
    let (planned, status) = split(function.planned_for_call(arguments), |_| ());
    let ready = status.and_then(|()| {
        let planned = planned.as_ref().expect("planning did not fail");
        let reserved: Reserved = executor.reserve(planned.executable(0)?, call)?;
        Ok((planned.outline()?, reserved))
    });
    let (ready, opening) = split(ready, |((_, id), _)| Opening::of_plan(OWN_GRAPH, *id));
    let openings = group.agree(opening, &group.arrival_watch(arguments.interrupted))?;
    let ((outline, _), reserved) = ready.expect("no rank has failed");
    if let Some(rank) = openings.iter().position(|opening| opening.graph != OWN_GRAPH) {
        let own = group.communicator.rank();
        let message = format!("rank {own} called an spmd function, but rank {rank} a shared one");
        return Err(Error::new(ErrorKind::Disagreement, message));
    }

    let mut hasher = Xxh3::new();
    openings.iter().flat_map(Opening::plan).for_each(|id| hasher.update(&id.to_le_bytes()));
    // All ranks have made the same calls, so they remember the same.
    let mut checked = lock(&group.checks.0);
    if !checked.contains(&hasher.digest128()) {
        check_together(&group.agree(Ok(outline.clone()), &watch)?)?;
        if checked.len() == REMEMBERED {
            checked.remove(0);
        }
        checked.push(hasher.digest128());
    }
    drop(checked);
    group.finish(reserved, &watch)
}

/// A call that no other rank agrees to. Without an `outside`, the only peer is this rank itself.
fn run_alone(
    function: &Function,
    arguments: &Arguments,
    executor: &mut Executor,
    outside: Option<&Communicator>,
) -> Result<Outcome> {
    function.run_here(arguments, |planned| {
        let (outline, _) = planned.outline()?;
        let communicator = match outside {
            Some(outside) => {
                outline.check_alone(outside.rank(), outside.size())?;
                let most = if outside.uses_mpi() { outside.chunk_bytes() } else { usize::MAX };
                let mut ends = outline.ends(outside.rank());
                if let Some(end) = ends.find(|end| end.envelope.ty.bytes() > most) {
                    let message = format!("{end} exceeds the {most} bytes of one plain message");
                    return Err(Error::new(ErrorKind::Message, message));
                }
                Some(if outside.uses_mpi() { outside.duplicate() } else { outside.clone() })
            }
            None => {
                check_together(std::slice::from_ref(outline))?;
                let is_needed = outline.ends(0).next().is_some();
                is_needed
                    .then(|| Communicator::threads(1))
                    .transpose()?
                    .and_then(|mut one| one.pop())
            }
        };
        // A peer that was never checked may never answer, so an interrupt gives up the receives.
        let interrupted = || {
            let stops = arguments.interrupted.is_some_and(|hook| hook());
            communicator.iter().filter(|_| stops).for_each(Communicator::close);
            stops
        };
        let (communicator, interrupted) = (communicator.as_ref(), Some(&interrupted as _));
        let call = Call { communicator, interrupted, ..arguments.call() };
        let finished = executor.reserve(planned.executable(0)?, call)?.run();
        Ok(vec![finished.map_err(|error| wrong_size(error, outline, communicator))?])
    })
}

/// Names the receive that met a message of another size, if that is what `error` is.
fn wrong_size(error: RunError, outline: &Outline, communicator: Option<&Communicator>) -> Error {
    let is_meant = |end: &partita_plan::End| match error {
        _ if end.envelope.sends() => false,
        RunError::PeerFailed(peer) => end.envelope.peer == peer,
        RunError::Transfer(partita_comm::Error::SizeMismatch { peer, tag, expected, .. }) => {
            (end.envelope.peer, end.envelope.tag, end.envelope.ty.bytes()) == (peer, tag, expected)
        }
        _ => false,
    };
    let ends: Vec<_> =
        outline.ends(communicator.map_or(0, Communicator::rank)).filter(is_meant).collect();
    let message = match (&error, &ends[..]) {
        (RunError::Transfer(cause), [end, ..]) => format!("{end} met the wrong size: {cause}"),
        (RunError::PeerFailed(_), [end]) => format!("{end} met the wrong size: an empty message"),
        (RunError::PeerFailed(peer), _) => {
            format!("a receive from rank {peer} met the wrong size: an empty message")
        }
        _ => return error.into(),
    };
    Error::new(ErrorKind::Message, message)
}
