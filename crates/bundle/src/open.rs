//! Reads a bundle, checks that its parts belong together, and makes a function of them.

use std::path::Path;
use std::sync::{Arc, Mutex};

use partita_base::Kernel;
use partita_cluster::Cluster;
use partita_compile::CompiledScript;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::{RunError, Values};
use partita_session::{Function, Planned};
use xxhash_rust::xxh3::xxh3_128;

use crate::contents::{Code, Contents, Site};
use crate::folder::{self, PLAN, damaged};
use crate::venue::Binding;
use crate::{Bundle, Interface, Venue, format1, format2, require};

/// Reads a bundle. It runs on `cluster`, or by default wherever the job has its number of ranks.
pub fn load_plan(folder: impl AsRef<Path>, cluster: Option<&Cluster>) -> Result<Bundle> {
    Bundle::open(folder, cluster.map_or(Venue::Job, Venue::Cluster))
}

impl Bundle {
    /// Reads and checks the bundle in `folder`. [`load_plan`] does so for the usual venues.
    pub fn open(folder: impl AsRef<Path>, venue: Venue) -> Result<Bundle> {
        let path = folder.as_ref();
        let mut files = folder::read(path)?;
        let damaged = |fault: String| damaged(path, &fault);
        let unsuited = |error: Error| match error.kind() {
            ErrorKind::Option | ErrorKind::Format => damaged(error.message().into()),
            _ => error,
        };
        let read = if files.format == 1 { format1::read } else { format2::read };
        let Contents { code, interface, places, options, site, captured_from } =
            RunError::catch(|| read(&files))?.map_err(damaged)?;
        site.check_sharing(&interface).map_err(damaged)?;
        if let Code::Script(script) | Code::Both(_, script) = &code {
            check_portable(script, &site).map_err(damaged)?;
        }

        let Binding { cluster, peers, refusal } = venue.bind(&site)?;
        let (options, roles) =
            places.pin(options.with_cluster(cluster).with_peers(peers), &interface);
        let function = match &code {
            Code::Script(script) => Function::of_script(script.clone(), &options, roles),
            Code::Both(graph, _) | Code::Graph(graph) => {
                Function::new(graph.clone(), &options, roles)
            }
        };
        let function = function.map_err(unsuited)?;
        interface.check(&function, &function.declared_request()).map_err(damaged)?;
        let held = &files.with_captured()[captured_from..];
        let captured = captured(&function, &interface, held)?.map_err(damaged)?;

        let is_planned_again = matches!(code, Code::Graph(_));
        if let Code::Both(_, script) = code {
            check_types(&script, &function).map_err(damaged)?;
            let request = function.declared_request();
            function.adopt(Planned::new(request, script, None).map_err(unsuited)?);
        }
        let planned = function.planned().map_err(|error| match error.kind() {
            ErrorKind::Interrupted => error,
            _ => {
                let message = format!("{} cannot be planned again: {error}", path.display());
                Error::new(ErrorKind::Format, message)
            }
        })?;
        if is_planned_again {
            files.contents.insert(PLAN, format2::tagged(planned.compiled())?);
        }
        let id = match files.format {
            1 => xxh3_128(&files.contents[PLAN]),
            _ => xxh3_128(format2::untagged(&files.contents[PLAN]).unwrap_or_default()),
        };
        *files.with_captured() = files.with_captured()[..captured_from].to_vec();
        let bundle = Bundle {
            function,
            planned,
            interface,
            captured: Mutex::new(captured),
            files,
            id,
            seat: site.seat,
            refusal,
            is_planned_again,
            sharers: Vec::new(),
        };
        Ok(Bundle { sharers: bundle.plan_sharing()?, ..bundle })
    }
}

/// Fails if `script` needs more than a bundle for `site` can have.
fn check_portable(script: &CompiledScript, site: &Site) -> Result<(), String> {
    let ranks = match site.seat {
        Some(seat) if !seat.has_external_peers => &site.topology.ranks[seat.rank..=seat.rank],
        Some(_) | None => &site.topology.ranks[..],
    };
    for plan in script.stages().iter().map(|stage| stage.plan()) {
        plan.topology.validate()?;
        let fits = plan.topology.ranks.len() == ranks.len()
            && plan.topology.ranks.iter().zip(ranks).all(|(used, rank)| used.cores <= rank.cores);
        require(fits, "its plan is for another cluster")?;
        let sends = plan.graph.tasks.iter().any(|task| task.message.is_some());
        require(!sends || site.seat.is_some(), "a message has its partner in another plan")?;
        let calls_host = plan.graph.kernels.iter().any(|it| matches!(it, Kernel::Host { .. }));
        require(!calls_host, "an op is code, and a bundle holds none")?;
    }
    Ok(())
}

fn check_types(compiled: &CompiledScript, function: &Function) -> Result<(), String> {
    let script = compiled.script();
    let outputs = function.returned_types().iter().chain(function.saved_types());
    let suits = script.input_variables().iter().map(|it| &it.ty).eq(function.input_types())
        && script.result_variables().map(|it| &it.ty).eq(outputs);
    require(suits, "its plan is not that of its program")
}

/// The values of each input that has no name. The inner error is a fault of the bundle.
fn captured(
    function: &Function,
    interface: &Interface,
    mut bytes: &[u8],
) -> Result<Result<Vec<Option<Arc<Values>>>, String>> {
    let mut all = Vec::new();
    for (name, ty) in interface.inputs.iter().zip(function.input_types()) {
        let own = name.is_none().then(|| bytes.split_off(..ty.bytes()));
        all.push(match own {
            None => None,
            Some(None) => return Ok(Err("the values of a captured array are cut short".into())),
            Some(Some(own)) => Some(Arc::new(Values::from_bytes(ty, own)?)),
        });
    }
    Ok(require(bytes.is_empty(), "bytes follow its captured arrays").map(|()| all))
}
