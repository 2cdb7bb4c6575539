//! Cuts a graph at its loops' marks into graphs without loops, and the steps that join them.

use partita_base::{ArrayType, DType};
use partita_compile::{Files, remakeable};
use partita_ir::{Graph, LoopMark, Node, NodeId, Op, ValueId};
use partita_plan::{Boundary, Outputs, spread_axis};
use rustc_hash::{FxHashMap, FxHashSet};

use super::script::{Script, Slot, Stage, Step};
use crate::{Error, ErrorKind, Result};

/// The nodes between two marks.
#[derive(Default)]
struct Stretch {
    nodes: std::ops::Range<usize>,
    /// The last stretch that can use its values: that of the loop around it.
    reach: usize,
    is_in_loop: bool,
    /// What later stretches and marks need of it, and the slots that they look in.
    exports: Vec<(ValueId, usize)>,
}

struct Cutter<'a> {
    graph: &'a Graph,
    ranks: usize,
    stretches: Vec<Stretch>,
    /// The stretch of each node. A mark counts to the one that it begins.
    stretch_of: Vec<usize>,
    /// The graph's inputs come first.
    slots: Vec<Slot>,
    /// The resident slot of each value that has one.
    slot_of: FxHashMap<ValueId, usize>,
    /// Set if memory is short: for each value, whether every stage that reads it makes it again.
    remade: Option<Vec<bool>>,
}

/// The script that computes `outputs` of `graph`, between the places that `boundary` gives, and
/// the graph of each stage. If what stages hand on would take over half of the `budget`, each makes
/// again the large values that it can. All ranks must give the same budget.
pub(crate) fn cut(
    graph: &Graph,
    outputs: &[ValueId],
    (boundary, files): (&Boundary, &Files),
    ranks: usize,
    budget: Option<usize>,
) -> Result<(Script, Vec<Graph>)> {
    let cut = |remade| cut_remaking(graph, outputs, (boundary, files), ranks, remade);
    let kept = |script: &Script| script.stages.iter().map(Stage::most_kept).max().unwrap_or(0);
    let usual = cut(None)?;
    let Some(budget) = budget.filter(|budget| kept(&usual.0) > budget / 2) else {
        return Ok(usual);
    };
    let lean = cut(Some(remakeable(graph, budget)))?;
    Ok(if kept(&lean.0) < kept(&usual.0) { lean } else { usual })
}

fn cut_remaking(
    graph: &Graph,
    outputs: &[ValueId],
    (boundary, files): (&Boundary, &Files),
    ranks: usize,
    remade: Option<Vec<bool>>,
) -> Result<(Script, Vec<Graph>)> {
    let input = |(index, &value): (usize, &ValueId)| Slot {
        ty: graph.ty(value).clone(),
        place: boundary.start(index),
        is_loaded: files.loaded.contains(&index),
    };
    let slots = graph.inputs().iter().enumerate().map(input).collect();
    let (stretches, stretch_of, slot_of) = Default::default();
    let mut cutter = Cutter { graph, ranks, stretches, stretch_of, slots, slot_of, remade };
    cutter.find_stretches()?;

    let last = cutter.stretches.len() - 1;
    let results = outputs.iter().zip(&boundary.outputs);
    let results = results.map(|(&value, &place)| cutter.provide(value, place, last)).collect();
    let (mut stages, mut bodies) = (Vec::new(), vec![Vec::new()]);
    // Backwards, since a stretch computes only what later ones ask of it.
    for index in (0..=last).rev() {
        let mark = graph.nodes().get(cutter.stretches[index].nodes.end);
        if let Some(mark) = mark {
            cutter.join(mark, index, &mut bodies);
        }
        let saved = if index == last { files.saved } else { 0 };
        let saved = &graph.outputs[graph.outputs.len() - saved..];
        if let Some(stage) = cutter.stage(index, saved, index == 0 && stages.is_empty())? {
            bodies.last_mut().expect("marks pair up").push(Step::Run(stages.len()));
            stages.push(stage);
        }
    }
    let steps = bodies.remove(0).into_iter().rev().collect();
    let (stages, graphs) = stages.into_iter().unzip();
    Ok((Script::new(cutter.slots, stages, steps, results, ranks), graphs))
}

/// Where an array stays between stages and between calls.
pub(crate) fn resident_place(ty: &ArrayType, ranks: usize) -> Outputs {
    spread_axis(ty, ranks).map_or(Outputs::All, |_| Outputs::Spread)
}

/// Whether a stage had better repeat the operation than be given its result.
fn is_free(op: &Op) -> bool {
    matches!(op, Op::View(_) | Op::Scalar(_) | Op::Iota(_) | Op::Constant { .. })
}

impl Cutter<'_> {
    fn find_stretches(&mut self) -> Result<()> {
        let graph = self.graph;
        self.stretches.push(Stretch::default());
        // For each open loop, its entry and its own stretches. The first stands for the graph.
        let mut open: Vec<(Option<&Node>, Vec<usize>)> = vec![(None, vec![0])];
        for (position, node) in graph.nodes().iter().enumerate() {
            let current = self.stretches.len() - 1;
            let Op::Loop(mark) = node.op else {
                self.stretches[current].nodes.end = position + 1;
                self.stretch_of.push(current);
                continue;
            };
            if mark == LoopMark::Enter {
                for value in node.results() {
                    let slot = self.new_slot(value, self.resident_place(value));
                    self.slot_of.insert(value, slot);
                }
                open.push((Some(node), Vec::new()));
            } else {
                let types =
                    |mark: &Node| mark.args.iter().map(|&v| graph.ty(v)).collect::<Vec<_>>();
                let (entry, own) = open.pop().expect("the graph stays open");
                let Some(entry) = entry.filter(|entry| types(entry) == types(node)) else {
                    return Err(self.refusal(node, "a loop ends that does not begin alike"));
                };
                own.into_iter().for_each(|stretch| self.stretches[stretch].reach = current);
                for (inside, after) in entry.results().zip(node.results()) {
                    self.slot_of.insert(after, self.slot_of[&inside]);
                }
            }
            let nodes = position + 1..position + 1;
            self.stretches.push(Stretch {
                nodes,
                is_in_loop: open.len() > 1,
                ..Stretch::default()
            });
            open.last_mut().expect("the graph stays open").1.push(current + 1);
            self.stretch_of.push(current + 1);
        }
        let (entry, own) = open.pop().expect("the graph stays open");
        own.into_iter().for_each(|stretch| self.stretches[stretch].reach = usize::MAX);
        entry.map_or(Ok(()), |entry| Err(self.refusal(entry, "a loop begins that does not end")))
    }

    fn refusal(&self, node: &Node, problem: &str) -> Error {
        let line = &self.graph.sources()[node.source.index()];
        Error::new(ErrorKind::Trace, format!("{line}: {problem}"))
    }

    fn resident_place(&self, value: ValueId) -> Outputs {
        resident_place(self.graph.ty(value), self.ranks)
    }

    fn new_slot(&mut self, value: ValueId, place: Outputs) -> usize {
        self.slots.push(Slot { ty: self.graph.ty(value).clone(), place, is_loaded: false });
        self.slots.len() - 1
    }

    /// Adds the steps of the mark that ends stretch `index`, to lists that run backwards.
    fn join(&mut self, mark: &Node, index: usize, bodies: &mut Vec<Vec<Step>>) {
        let is_counted = self.graph.dtype(mark.args[0]) == DType::I64;
        let source =
            |this: &mut Self, value| this.provide(value, this.resident_place(value), index);
        let state = mark.args[1..].iter().zip(mark.results());
        let mut moves: Vec<_> =
            state.map(|(&from, to)| (source(self, from), self.slot_of[&to])).collect();
        if mark.op == Op::Loop(LoopMark::Leave) {
            let control = self.new_slot(mark.args[0], Outputs::All);
            if !is_counted {
                moves.push((source(self, mark.args[0]), control));
            }
            let source = self.graph.sources()[mark.source.index()].clone();
            let step = Step::Loop { control, body: Vec::new(), source };
            bodies.last_mut().expect("marks pair up").push(step);
            return bodies.push(vec![Step::Assign(moves)]);
        }
        let steps = bodies.pop().expect("marks pair up");
        let outer = bodies.last_mut().expect("marks pair up");
        let Some(Step::Loop { control, body, .. }) = outer.last_mut() else {
            unreachable!("a loop's end comes first");
        };
        body.extend(steps.into_iter().rev());
        moves.push((source(self, mark.args[0]), *control));
        outer.push(Step::Assign(moves));
    }

    /// A slot that holds `value` in `place` once stretch `index` has run.
    fn provide(&mut self, value: ValueId, place: Outputs, index: usize) -> usize {
        let stored = (place == self.resident_place(value)).then(|| self.stored(value, index));
        let suits = |&slot: &usize| self.slots[slot].place == place && !self.slots[slot].is_loaded;
        stored.flatten().filter(suits).unwrap_or_else(|| {
            let slot = self.new_slot(value, place);
            self.stretches[index].exports.push((value, slot));
            slot
        })
    }

    /// The slot in which stretch `index` finds `value`, unless it has to compute that itself.
    fn stored(&mut self, value: ValueId, index: usize) -> Option<usize> {
        let mut home = self.stretch_of[self.graph.producer_id(value).index()];
        let op = &self.graph.producer(value).op;
        if let Op::Input { index: input, .. } = *op {
            // What only rank 0 has would otherwise be sent in every round.
            let Slot { place, is_loaded, .. } = self.slots[input as usize];
            let is_sent = place == Outputs::Root && !(is_loaded && self.remade.is_some());
            if !(is_sent && self.stretches[index].is_in_loop) {
                return Some(input as usize);
            }
            home = 0;
        } else if is_free(op)
            || self.remade.as_ref().is_some_and(|remade| remade[value.index()])
            || self.stretches[home].reach < index
        {
            return None;
        }
        if !self.slot_of.contains_key(&value) {
            let slot = self.new_slot(value, self.resident_place(value));
            self.stretches[home].exports.push((value, slot));
            self.slot_of.insert(value, slot);
        }
        Some(self.slot_of[&value])
    }

    /// The graph of a stretch, unless it has nothing to do and is not `required`.
    fn stage(
        &mut self,
        index: usize,
        saved: &[ValueId],
        required: bool,
    ) -> Result<Option<(Stage, Graph)>> {
        let (graph, own) = (self.graph, self.stretches[index].nodes.clone());
        let exports = std::mem::take(&mut self.stretches[index].exports);
        let effects = own.clone().map(NodeId::new).filter(|&id| graph.node(id).op.has_effect());
        let mut nodes: FxHashSet<NodeId> = effects.collect();
        if nodes.is_empty() && exports.is_empty() && saved.is_empty() && !required {
            return Ok(None);
        }
        let results = || exports.iter().map(|(value, _)| value).chain(saved);
        let mut pending: Vec<ValueId> = results().copied().collect();
        pending.extend(nodes.iter().flat_map(|&id| &graph.node(id).args));
        let mut imports = std::collections::BTreeMap::new();
        while let Some(value) = pending.pop() {
            let (id, node) = (graph.producer_id(value), graph.producer(value));
            let is_own = own.contains(&id.index()) && !matches!(node.op, Op::Input { .. });
            if let Some(slot) = (!is_own).then(|| self.stored(value, index)).flatten() {
                imports.insert(value, slot);
            } else if !is_own && node.op.is_opaque() {
                let problem =
                    "a value from inside this loop is used after it; return it in the state";
                return Err(self.refusal(node, problem));
            } else if nodes.insert(id) {
                pending.extend(&node.args);
            }
        }

        let mut part = Graph::with_sources(graph.sources().to_vec());
        let mut renamed: FxHashMap<ValueId, ValueId> = FxHashMap::default();
        for &value in imports.keys() {
            let input = part.input(graph.ty(value).clone(), graph.producer(value).source);
            renamed.insert(value, input.expect("the type was valid"));
        }
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_unstable();
        for node in nodes.into_iter().map(|id| graph.node(id)) {
            let args: Vec<_> = node.args.iter().map(|arg| renamed[arg]).collect();
            let copy = part.push(node.op.clone(), &args, node.source).expect("types are kept");
            renamed.extend(node.results().zip(part.node(copy).results()));
        }
        part.outputs = results().map(|value| renamed[value]).collect();
        let outputs = exports.into_iter().map(|(_, slot)| slot).collect();
        let inputs: Vec<_> = imports.into_values().collect();
        let loaded =
            (0..inputs.len()).filter(|&input| self.slots[inputs[input]].is_loaded).collect();
        Ok(Some((Stage::new(inputs, outputs, Files { loaded, saved: saved.len() }), part)))
    }
}
