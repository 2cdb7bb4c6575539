//! What every reader makes: tasks and edges by name, perhaps without machines.

use partita_sched::{Builder, Network, Problem};
use rustc_hash::FxHashMap;

use super::json_values::Numbers;
use super::platform::{Listing, Machines, Platform};
use super::{ReadError, Result, fail};

pub(super) const MOST_TASKS: usize = 5_000_000;
pub(super) const MOST_EDGES: usize = 20_000_000;
const MOST_TASKS_TIMES_MACHINES: usize = 1 << 27;

/// Where something stands in its file.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Line(usize),
    /// In a JSON list of this name.
    Entry(&'static str, usize),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Place::Line(line) => write!(f, "line {line}"),
            Place::Entry(list, index) => write!(f, "{list}[{index}]"),
        }
    }
}

pub(super) struct Task {
    pub id: String,
    /// One amount of work, which a machine's speed divides, or a time for each machine.
    pub cost: Numbers,
    pub release: f64,
    pub place: Place,
}

pub(super) enum Transfer {
    Size(f64),
    /// By pair of machines.
    Times(Numbers),
}

/// The task at one end of an edge.
pub(super) enum End {
    Id(String),
    /// Among the draft's tasks. One statement may make many edges, which must not each copy an id.
    Position(usize),
}

impl std::fmt::Display for End {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            End::Id(id) => write!(f, "{id:?}"),
            End::Position(position) => write!(f, "{position}"),
        }
    }
}

pub(super) struct Edge {
    pub from: End,
    pub to: End,
    pub transfer: Transfer,
    pub place: Place,
}

#[derive(Default)]
pub(super) struct Draft {
    pub tasks: Vec<Task>,
    pub edges: Vec<Edge>,
    pub listing: Option<Listing>,
    /// The bandwidth to assume, if the format's units make 1 absurd.
    pub bandwidth: Option<f64>,
}

pub(super) fn check_limit(what: &str, count: usize, most: usize) -> Result<()> {
    if count > most { fail(format!("it has {count} {what}; the limit is {most}")) } else { Ok(()) }
}

impl Draft {
    pub(super) fn build(self, machines: &Machines) -> Result<Problem> {
        let Draft { tasks, edges, listing, bandwidth } = self;
        let Platform { mut machines, speeds, network } =
            machines.platform(listing, bandwidth.unwrap_or(1.0))?;
        let count = machines.len();
        check_limit("tasks", tasks.len(), MOST_TASKS)?;
        check_limit("edges", edges.len(), MOST_EDGES)?;
        check_limit("tasks times machines", tasks.len() * count, MOST_TASKS_TIMES_MACHINES)?;
        // One column of costs then serves all machines.
        if tasks.iter().all(|task| matches!(task.cost, Numbers::One(_)))
            && speeds.iter().all(|&speed| speed == speeds[0])
        {
            machines.iter_mut().for_each(|machine| machine.kind = 0);
        }
        let mut builder = Builder::new(machines);
        let network = builder.network(network);
        let mut numbers = FxHashMap::default();
        // An edge with one time needs no table of its own: it is a size on one of these.
        let (mut timed, mut barred) = (None, None);
        for Task { id, cost, release, place } in tasks {
            let number = match cost {
                Numbers::One(work) => builder.task(&id, |kind| work / speeds[kind]),
                times => {
                    let times = times.list(count, "cost");
                    let times = times.map_err(|e| e.within(format!("{place}, task {id:?}")))?;
                    builder.task(&id, |kind| times[kind])
                }
            };
            builder.release(number, release);
            if let Some((_, first)) = numbers.get(&id) {
                return fail(format!("{place}: the id {id:?} is a duplicate of that at {first}"));
            }
            numbers.insert(id, (number, place));
        }
        for Edge { from, to, transfer, place } in edges {
            let number = |end: &End| match end {
                End::Position(number) => Ok(*number),
                End::Id(id) => match numbers.get(id) {
                    Some(&(number, _)) => Ok(number),
                    None => fail(format!(
                        "{place}: the edge {from} -> {to} names the unknown task {end}"
                    )),
                },
            };
            let (from, to) = (number(&from)?, number(&to)?);
            match transfer {
                Transfer::Size(size) => builder.edge(from, to, size, network),
                Transfer::Times(Numbers::One(time)) => {
                    let (shared, latency, size) = match time {
                        f64::INFINITY => (&mut barred, time, 0.0),
                        0.0.. => (&mut timed, 0.0, time),
                        _ => return fail(format!("{place}: time is {time}; it must be 0 or more")),
                    };
                    let add = || builder.network(Network::uniform(count, latency, 1.0));
                    let network = *shared.get_or_insert_with(add);
                    builder.edge(from, to, size, network);
                }
                Transfer::Times(times) => {
                    let times = times.matrix(count, "time").map_err(|error| error.within(place))?;
                    builder.edge_with(from, to, |source, target| times[source][target]);
                }
            }
        }
        builder.build().map_err(|error| ReadError(error.to_string()))
    }
}
