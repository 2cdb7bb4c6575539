//! The passes that make one plan, in their order.

use partita_ir::Graph;
use partita_plan::{Boundary, TaskGraph, Topology};

use crate::compiled::Compiled;
use crate::error::CompileError;
use crate::options::Options;
use crate::tile::Offer;
use crate::{budget, place, rewrite};

/// Plans a graph that has no loop or branch.
pub(crate) fn plan(
    graph: &Graph,
    topology: &Topology,
    ends: (&Boundary, &Offer),
    options: &Options,
) -> Result<Compiled, CompileError> {
    let graph = rewrite::rewrite(graph, options, topology);
    let graph = rewrite::keep_tables_spread(graph, topology, ends.0, options);
    // `budget` repeats the rest until it fits: group, tile, place, split, simulate and check.
    budget::plan(&graph, topology, ends, options)
}

/// Plans tasks that have already been cut, whatever `options` say of tiles and rewrites.
pub fn compile_tasks(
    graph: &TaskGraph,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    validate(topology, options)?;
    if let Some(rank) = boundary.named_ranks().find(|&rank| rank >= topology.ranks.len()) {
        return Err(CompileError::Option(format!("the cluster has no rank {rank}")));
    }
    let (inputs, outputs) = (graph.inputs.len(), graph.outputs.len());
    if (boundary.inputs.len(), boundary.returned()) != (inputs, outputs) {
        return Err(CompileError::Option(format!(
            "the graph has {inputs} inputs and {outputs} outputs, but the boundary places {} and {}",
            boundary.inputs.len(),
            boundary.returned()
        )));
    }
    let is_wide = place::is_wide(topology, boundary, options, 0);
    place::plan(&|_, _| Ok(graph.clone()), topology, boundary, options, is_wide)
}

pub(crate) fn validate(topology: &Topology, options: &Options) -> Result<(), CompileError> {
    topology.validate().map_err(CompileError::Option)?;
    if options.tile == Some(0) || options.block == Some(0) {
        return Err(CompileError::Option("tile must be at least 1".into()));
    }
    match options.pricing.max_makespan.filter(|most| most.is_nan() || *most < 0.0) {
        Some(most) => Err(CompileError::Option(format!("max_makespan cannot be {most}"))),
        None => Ok(()),
    }
}
