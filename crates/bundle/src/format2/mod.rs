//! Format 2: a program in JSON that every later version reads, and one build's script for it.
//!
//! The types here are the format, and follow no other. A name, once released, keeps its meaning.

mod cluster;
mod ends;
mod graph;
mod operation;
mod words;

use std::sync::Arc;

use partita_compile::{BUILD, CompiledScript};
use partita_ir::Graph;
use partita_session::{Inputs, Options};
use serde::{Deserialize, Serialize};

use crate::Interface;
use crate::contents::{Code, Contents, Places, Site};
use crate::folder::{CONSTANTS, Files, PLAN, PROGRAM};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Program {
    interface: ends::Ends,
    options: Choices,
    cluster: cluster::Cluster,
    graph: graph::Graph,
}

/// Rules of order and functions of cost are code, and a limit on time was for the first plan.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Choices {
    /// These two have the names that users give them.
    scheduler: String,
    rewrites: String,
    tile: Option<usize>,
    block: Option<usize>,
    memory: Option<usize>,
    compares_inputs: bool,
}

impl Choices {
    fn of(options: &Options) -> Choices {
        Choices {
            scheduler: options.scheduler.to_string(),
            rewrites: options.rewrites.to_string(),
            tile: options.tile,
            block: options.block,
            memory: options.memory,
            compares_inputs: options.inputs != Inputs::Replicated,
        }
    }

    fn restore(self) -> Result<Options, partita_compile::CompileError> {
        let Choices { scheduler, rewrites, tile, block, memory, compares_inputs } = self;
        Ok(Options::default()
            .with_scheduler(scheduler.parse()?)
            .with_rewrites(rewrites.parse()?)
            .with_tile(tile)
            .with_block(block)
            .with_memory(memory)
            .with_inputs(if compares_inputs { Inputs::Auto } else { Inputs::Replicated }))
    }
}

/// The program's file, and that of its constants.
pub(crate) fn program(
    graph: &Graph,
    interface: &Interface,
    places: &Places,
    options: &Options,
    site: &Site,
) -> Result<(Vec<u8>, Vec<u8>), String> {
    let mut constants = Vec::new();
    let program = Program {
        interface: ends::Ends::of(interface, places),
        options: Choices::of(options),
        cluster: cluster::Cluster::of(site),
        graph: graph::Graph::of(graph, &mut constants)?,
    };
    let text = serde_json::to_string(&program).map_err(|error| error.to_string())?;
    Ok(((text + "\n").into_bytes(), constants))
}

/// The plan's file: a line with the build, and then the script as that build encodes it.
pub(crate) fn tagged(script: &CompiledScript) -> partita_error::Result<Vec<u8>> {
    Ok(postcard::to_extend(script, format!("{BUILD}\n").into_bytes())?)
}

/// The script in the plan's file, if this build wrote it.
pub(crate) fn untagged(file: &[u8]) -> Option<&[u8]> {
    file.strip_prefix(BUILD.as_bytes())?.strip_prefix(b"\n")
}

pub(crate) fn read(files: &Files) -> Result<Contents, String> {
    let Program { interface, options, cluster, graph } =
        serde_json::from_slice(&files.contents[PROGRAM])
            .map_err(|error| format!("{PROGRAM}: {error}"))?;
    let graph = Arc::new(graph.restore(&files.contents[CONSTANTS])?);
    let (interface, places) = interface.restore();
    let counts = (interface.inputs.len(), interface.outputs.len() + interface.saves.len());
    let suits = counts == (graph.inputs().len(), graph.outputs.len());
    crate::require(suits, "it needs one name for each input and each output")?;
    // Decoding a script checks it, and the decoder drops the checker's reason.
    let code = match untagged(&files.contents[PLAN]).map(postcard::take_from_bytes) {
        None => Code::Graph(graph),
        Some(Ok((script, []))) => Code::Both(graph, script),
        Some(_) => return Err("its plan cannot be decoded, or is not sound".into()),
    };
    let options = options.restore().map_err(|error| error.to_string())?;
    Ok(Contents { code, interface, places, options, site: cluster.restore()?, captured_from: 0 })
}
