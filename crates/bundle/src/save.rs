//! Saving a function, or a bundle once more.

use std::path::Path;
use std::sync::Arc;

use partita_cluster::lock;
use partita_cluster::memory::default_budget;
use partita_compile::Request;
use partita_error::{Error, ErrorKind, Result};
use partita_plan::Location;
use partita_session::{Function, Peers, Planned, own_topology};

use crate::contents::{Place, Places, Seat, Site};
use crate::folder::{self, CAPTURED, CONSTANTS, Files, LAUNCHING, PLAN, PROGRAM};
use crate::{Bundle, FORMAT, Interface, format2, launching};

fn refuse(fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Option, format!("this plan cannot be saved: {fault}"))
}

/// Writes a bundle, which appears whole or not at all. `stored` has the elements of the inputs
/// that have no name. No other rank takes part.
pub fn save(
    function: &Function,
    folder: &Path,
    interface: Interface,
    stored: &[&[u8]],
) -> Result<()> {
    let graph = function.graph().ok_or_else(|| refuse("it has no graph"))?;
    let planned = script_to_save(function)?;
    if planned.request.outputs.len() != graph.outputs.len() {
        return Err(refuse("it leaves out results that repeat its arguments"));
    }
    interface.check(function, &planned.request).map_err(refuse)?;
    let inputs = interface.inputs.iter().zip(function.input_types());
    let unnamed = inputs.filter(|(name, _)| name.is_none()).map(|(_, ty)| ty.bytes());
    if !unnamed.eq(stored.iter().map(|bytes| bytes.len())) {
        return Err(refuse("each input needs a name, or values of its type"));
    }
    let (site, options) = (site_of(function), function.options());
    let options =
        options.clone().with_memory(options.memory.or(default_budget(function.cluster())));
    site.check_sharing(&interface).map_err(refuse)?;
    let places = places_of(function, &planned.request);
    let (program, constants) =
        format2::program(graph, &interface, &places, &options, &site).map_err(refuse)?;
    let own = [
        (PROGRAM, program),
        (CONSTANTS, constants),
        (CAPTURED, stored.concat()),
        (PLAN, format2::tagged(planned.compiled())?),
    ];
    let texts =
        LAUNCHING.into_iter().zip(launching::texts(&site, &interface).map(String::into_bytes));
    folder::write(
        folder,
        &Files { format: FORMAT, contents: own.into_iter().chain(texts).collect() },
    )
}

/// That of the latest call, unless that had other inputs in files than the function declares.
fn script_to_save(function: &Function) -> Result<Arc<Planned>> {
    let (latest, declared) = (function.planned()?, function.declared_request());
    let is_file = |location: &Option<Location>| location.as_ref().is_some_and(Location::is_file);
    match latest.request.inputs.iter().map(is_file).eq(declared.inputs.iter().map(is_file)) {
        true => Ok(latest),
        false => function.planned_for(&declared),
    }
}

fn places_of(function: &Function, request: &Request) -> Places {
    let roles = function.roles();
    let input = |(input, location): (usize, &Option<Location>)| match Place::of(location.as_ref()) {
        Place::All if roles.resident.contains(&input) => Place::Resident,
        place => place,
    };
    let outputs = request.outputs[..function.returned_types().len()].iter();
    Places {
        inputs: request.inputs.iter().enumerate().map(input).collect(),
        outputs: outputs.map(|location| Place::of(location.as_ref())).collect(),
        loaded: roles.loaded.clone(),
    }
}

fn site_of(function: &Function) -> Site {
    let cluster = function.cluster();
    let has_external_peers = matches!(function.options().peers, Some(Peers::External(_)));
    Site {
        topology: match has_external_peers {
            true => own_topology(cluster.topology(), cluster.rank()),
            false => cluster.topology().clone(),
        },
        is_simulated: cluster.is_simulated(),
        seat: function.own_rank().map(|rank| Seat { rank, has_external_peers }),
    }
}

impl Bundle {
    /// Writes the same bundle to another folder, with captured arrays as its calls have left them.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut files = self.files.clone();
        for values in lock(&self.captured).iter().flatten() {
            files.with_captured().extend_from_slice(values.bytes());
        }
        folder::write(folder.as_ref(), &files)
    }
}
