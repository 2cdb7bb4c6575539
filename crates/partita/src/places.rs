//! Checks the ranks that a caller names for inputs and outputs.

use partita_ir::{Graph, Op};

use crate::{Error, ErrorKind, Options, Outputs, Result, Roles};

/// Checks `starts` and `ends` against a function and the size of its cluster.
pub(crate) fn check(graph: &Graph, options: &Options, roles: &Roles, ranks: usize) -> Result<()> {
    if !names_ranks(options) {
        return Ok(());
    }
    if options.peers.is_some() {
        return unsupported("spmd");
    }
    if graph.nodes().iter().any(|node| matches!(node.op, Op::Loop(_))) {
        return unsupported("loops");
    }
    let has_residents = options.outputs == Outputs::Resident || !roles.resident.is_empty();
    check_kinds(options, has_residents, || roles.saved > 0 || !roles.loaded.is_empty())?;
    let lists = [
        ("starts", &options.starts, "input", graph.inputs().len()),
        ("ends", &options.ends, "output", graph.outputs.len()),
    ];
    for (option, places, kind, count) in lists {
        if let Some(index) = places.keys().find(|&&index| index >= count) {
            return refuse(format!("{option} names {kind} {index}, but the function has {count}"));
        }
        if let Some(rank) = places.values().find(|&&rank| rank >= ranks) {
            let last = ranks - 1;
            return refuse(format!("{option} names rank {rank}, but the cluster's last is {last}"));
        }
    }
    match roles.written.iter().find(|output| options.ends.contains_key(output)) {
        Some(output) => refuse(format!("ends names output {output}, which changes an argument")),
        None => Ok(()),
    }
}

/// Refuses the kinds of array that cannot share a call with `starts` or `ends`.
pub(crate) fn check_kinds(
    options: &Options,
    has_residents: bool,
    has_files: impl FnOnce() -> bool,
) -> Result<()> {
    match names_ranks(options) {
        true if has_residents => unsupported("resident arrays"),
        true if has_files() => unsupported("files"),
        _ => Ok(()),
    }
}

fn names_ranks(options: &Options) -> bool {
    !(options.starts.is_empty() && options.ends.is_empty())
}

fn unsupported(what: &str) -> Result<()> {
    refuse(format!("starts and ends cannot be used with {what}"))
}

fn refuse(message: String) -> Result<()> {
    Err(Error::new(ErrorKind::Option, message))
}
