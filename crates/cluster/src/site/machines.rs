//! The machines in a file, as the scheduler of task graphs takes them.

use partita_error::{Error, ErrorKind, Result};
use partita_sched::Network;
use partita_sched_io::{Machines, Site};

use crate::site;

/// More ranks than this have too many cores for a problem, and too many links to list.
const MOST_RANKS: usize = 1024;

/// The machines in a file: a list if its name ends in `.json`, or else a cluster file or hostfile.
///
/// Each core of a cluster is a machine. The fastest has speed 1, and links take seconds and bytes.
pub fn machines_in(path: &std::path::Path) -> Result<Machines> {
    if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
        return Ok(Machines::File(path.into()));
    }
    let topology = site::read(path)?;
    let ranks = &topology.ranks;
    if ranks.len() > MOST_RANKS {
        let message =
            format!("{} has {} ranks; the limit is {MOST_RANKS}", path.display(), ranks.len());
        return Err(Error::new(ErrorKind::Option, message));
    }
    let fastest = ranks.iter().map(|rank| rank.speed.dense_flops).fold(0.0, f64::max);
    let sites = ranks.iter().enumerate().map(|(index, rank)| Site {
        name: format!("rank{index}"),
        machines: rank.cores,
        speed: rank.speed.dense_flops / fastest,
    });
    let network = Network::from_fn(ranks.len(), |from, to| {
        let link = topology.link(from, to);
        (link.latency, link.bandwidth)
    });
    Ok(Machines::Sites(sites.collect(), network))
}
