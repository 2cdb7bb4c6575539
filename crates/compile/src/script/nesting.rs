//! Finds the stretches of a graph between its marks, and which marks belong together.

use partita_ir::{Control, Graph, Node, NodeId, Op};
use rustc_hash::FxHashMap;

use crate::error::CompileError;

/// The nodes between two marks.
#[derive(Default)]
pub(super) struct Stretch {
    pub nodes: Vec<NodeId>,
    /// The mark after it, unless it is the last.
    pub end: Option<NodeId>,
    /// The last stretch that can use its values: that of the body around it.
    pub reach: usize,
    pub is_in_loop: bool,
}

pub(super) struct Nesting {
    pub stretches: Vec<Stretch>,
    /// The stretch of each node. A mark counts to the one that it begins.
    pub stretch_of: Vec<usize>,
    /// For an `EndWhile` its `While`, and for an `Else` its `EndIf`.
    pub partners: FxHashMap<NodeId, NodeId>,
}

pub(super) fn refusal(graph: &Graph, node: &Node, problem: &'static str) -> CompileError {
    CompileError::Control { line: graph.sources()[node.source.index()].clone(), problem }
}

impl Nesting {
    pub(super) fn of(graph: &Graph) -> Result<Nesting, CompileError> {
        let (mut stretches, mut stretch_of) = (vec![Stretch::default()], Vec::new());
        let mut partners = FxHashMap::default();
        // For each open body, the mark before it and its own stretches.
        let (mut open, mut outermost) = (Vec::<(NodeId, Vec<usize>)>::new(), vec![0]);
        let kind = |id: NodeId| &graph.node(id).op;
        let types = |id: NodeId| graph.node(id).args.iter().map(|&arg| graph.ty(arg));
        for (id, node) in (0..).map(NodeId).zip(graph.nodes()) {
            let current = stretches.len() - 1;
            let Op::Control(mark) = node.op else {
                // A message ends in the plan that starts it.
                let start = matches!(node.op, Op::Wait(_)).then(|| graph.producer_id(node.args[0]));
                let stretch = start.map_or(current, |start| stretch_of[start.index()]);
                stretches[stretch].nodes.push(id);
                stretch_of.push(stretch);
                continue;
            };
            let opener = match mark {
                Control::While | Control::If => None,
                Control::EndWhile => Some(Control::While),
                Control::Else => Some(Control::If),
                Control::EndIf => Some(Control::Else),
            };
            if let Some(opener) = opener {
                let suits = |&(first, _): &(NodeId, _)| {
                    *kind(first) == Op::Control(opener)
                        && (mark == Control::Else || types(first).eq(types(id)))
                };
                let unlike =
                    || refusal(graph, node, "a loop or a branch ends that does not begin alike");
                let (first, own) = open.pop().filter(suits).ok_or_else(unlike)?;
                own.into_iter().for_each(|stretch| stretches[stretch].reach = current);
                partners.extend((mark == Control::EndWhile).then_some((id, first)));
                partners.extend((mark == Control::EndIf).then_some((first, id)));
            }
            if matches!(mark, Control::While | Control::If | Control::Else) {
                open.push((id, Vec::new()));
            }
            let is_in_loop =
                open.iter().any(|&(first, _)| *kind(first) == Op::Control(Control::While));
            stretches[current].end = Some(id);
            stretches.push(Stretch { is_in_loop, ..Stretch::default() });
            open.last_mut().map_or(&mut outermost, |body| &mut body.1).push(current + 1);
            stretch_of.push(current + 1);
        }
        if let Some((first, _)) = open.pop() {
            return Err(refusal(
                graph,
                graph.node(first),
                "a loop or a branch begins that does not end",
            ));
        }
        outermost.into_iter().for_each(|stretch| stretches[stretch].reach = usize::MAX);
        Ok(Nesting { stretches, stretch_of, partners })
    }
}
