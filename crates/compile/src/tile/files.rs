//! Inputs and outputs that lie in files.
//!
//! Once these copies and arrays are made, grouping treats them as any others. `staging` then turns
//! each task's use of them into reads and writes.

use partita_base::{Kernel, MapProgram};
use partita_ir::{Graph, Op, ValueId};
use partita_plan::{Boundary, Role};

use super::builder::Builder;
use super::ownership::{copy, is_computed, is_whole, overwritten_arg, viewed};

/// An equal graph in which only streamed operations read loaded inputs, and each saved output
/// comes from a streamed operation that nothing reads.
pub(super) fn insert_copies(graph: &Graph, boundary: &Boundary) -> Graph {
    let mut result = Graph::with_sources(graph.sources().to_vec());
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    let uses = graph.use_counts();
    for node in graph.nodes() {
        let operand = |&arg: &ValueId| {
            let is_loaded = matches!(
                graph.producer(viewed(graph, arg)).op,
                Op::Input { index, .. } if boundary.inputs[index as usize].is_file()
            );
            let arg = renamed[arg.index()];
            if is_loaded && is_whole(graph, node) { copy(&mut result, arg) } else { arg }
        };
        let args: Vec<ValueId> = node.args.iter().map(operand).collect();
        let id = result.push(node.op.clone(), &args, node.source).expect("copies keep types");
        renamed.extend(result.node(id).results());
    }

    for (index, &output) in graph.outputs.iter().enumerate() {
        let node = graph.producer(output);
        let streams = is_computed(&node.op)
            && !is_whole(graph, node)
            && overwritten_arg(graph, node).is_none();
        let is_returned = !boundary.outputs[index].is_file();
        let value = match is_returned || streams && uses[output.index()] == 1 {
            true => renamed[output.index()],
            false => copy(&mut result, renamed[output.index()]),
        };
        result.outputs.push(value);
    }
    result
}

/// Gives the values in files their arrays.
pub(super) fn declare(graph: &Graph, builder: &mut Builder, boundary: &Boundary) {
    let loaded = (0..boundary.inputs.len()).filter(|&at| boundary.inputs[at].is_file());
    let loaded = loaded.map(|at| (graph.inputs()[at], Role::Loaded(at as u32)));
    let saved = graph.outputs[boundary.returned()..].iter().copied();
    for (value, role) in loaded.chain(saved.zip((0..).map(Role::Saved))) {
        let (ty, source) = (graph.ty(value), graph.producer(value).source);
        let is_saved = matches!(role, Role::Saved(_));
        let twin = is_saved.then(|| builder.new_array(ty.clone(), Role::Temporary, source));
        let copy = builder.kernel(Kernel::Map(MapProgram::copy(ty.dtype, None)));
        let array = builder.new_array(ty.clone(), role, source);
        builder.assign(value, array);
        builder.files.add(array, copy, twin);
    }
}
