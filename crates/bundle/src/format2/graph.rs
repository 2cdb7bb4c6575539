//! A program's operations, in order. Their results are numbered from 0 as they appear.

use partita_ir::{Source, SourceId, ValueId};
use serde::{Deserialize, Serialize};

use super::operation::Operation;
use crate::require;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Graph {
    /// The user's files and lines. The first stands for the unknown one.
    lines: Vec<(String, u32)>,
    nodes: Vec<Node>,
    outputs: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    op: Operation,
    args: Vec<u32>,
    line: u32,
}

impl Graph {
    /// Appends the elements of each constant to `constants`.
    pub(super) fn of(graph: &partita_ir::Graph, constants: &mut Vec<u8>) -> Result<Graph, String> {
        let numbers = |values: &[ValueId]| values.iter().map(|value| value.0).collect();
        let node = |node: &partita_ir::Node| {
            let op = Operation::of(&node.op, constants).map_err(|what| {
                let line = &graph.sources()[node.source.index()];
                format!("the {what} at {line} is code, and a bundle holds none")
            })?;
            Ok(Node { op, args: numbers(&node.args), line: node.source.0 })
        };
        Ok(Graph {
            lines: graph.sources().iter().map(|it| (it.file.to_string(), it.line)).collect(),
            nodes: graph.nodes().iter().map(node).collect::<Result<_, String>>()?,
            outputs: numbers(&graph.outputs),
        })
    }

    pub(super) fn restore(self, mut constants: &[u8]) -> Result<partita_ir::Graph, String> {
        let values = |graph: &partita_ir::Graph, numbers: Vec<u32>| {
            let are_known = numbers.iter().all(|&number| (number as usize) < graph.value_count());
            require(are_known, "its program uses a value that it lacks")?;
            Ok::<Vec<_>, String>(numbers.into_iter().map(ValueId).collect())
        };
        let sources = self.lines.into_iter().map(|(file, line)| Source { file: file.into(), line });
        let mut graph = partita_ir::Graph::with_sources(sources.collect());
        let has_line = |line: u32| (line as usize) < graph.sources().len();
        let are_known = has_line(0) && self.nodes.iter().all(|node| has_line(node.line));
        require(are_known, "its program names an unknown line")?;
        for Node { op, args, line } in self.nodes {
            let (op, args) =
                (op.restore(graph.inputs().len(), &mut constants)?, values(&graph, args)?);
            graph.push(op, &args, SourceId(line)).map_err(|fault| fault.to_string())?;
        }
        graph.outputs = values(&graph, self.outputs)?;
        require(constants.is_empty(), "bytes follow its constants").map(|()| graph)
    }
}
