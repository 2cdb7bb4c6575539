//! Rewrites a graph into one that gives the same results with less work.

mod algebra;
mod by_sorting;
mod chain;
mod elementwise;
mod half_spectra;
mod integers;
mod inverse;
pub(crate) mod lean;
mod long_search;
mod long_transform;
mod periodic;
mod range;
mod real_transform;
mod short_axes;
mod spread_tables;
mod structure;
mod tall;
mod without_copies;

use partita_base::{DType, IndexMap, Scalar};
use partita_ir::{Graph, Linalg, Node, NodeId, Op, SourceId, ValueId};
use partita_plan::Topology;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::options::{Options, Rewrites};

pub(crate) use self::spread_tables::keep_tables_spread;

type Args = SmallVec<[ValueId; 4]>;

/// When a rule applies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Always: tiling relies on the form that it gives.
    Required,
    /// It changes no bit of any result.
    Exact,
    /// It may round differently.
    Rounds,
}

/// Gives another way to compute an operation with one result, if it knows one.
type Rule = fn(&mut Rewriter, &Op, &[ValueId]) -> Option<ValueId>;

/// The first rule that answers wins.
const RULES: &[(Class, Rule)] = &[
    (Class::Required, structure::compose_views),
    (Class::Required, structure::drop_empty_work),
    (Class::Required, structure::simplify_reshape),
    (Class::Required, elementwise::bools_as_bits),
    (Class::Exact, structure::drop_whole_update),
    (Class::Exact, structure::forward_written_value),
    (Class::Exact, elementwise::drop_same_cast),
    (Class::Exact, elementwise::fold_constants),
    (Class::Exact, elementwise::map_before_broadcast),
    (Class::Required, elementwise::sum_in_double),
    (Class::Rounds, elementwise::multiply_out_power),
    (Class::Exact, elementwise::multiply_by_reciprocal),
    (Class::Exact, integers::divide_by_bits),
    (Class::Exact, long_search::search_by_reductions),
    (Class::Exact, without_copies::search_rows_first),
    (Class::Exact, without_copies::join_as_stored),
    (Class::Exact, structure::close_windows),
    (Class::Required, real_transform::as_complex),
    (Class::Rounds, short_axes::unroll_reduced_axis),
    (Class::Rounds, short_axes::unroll_kept_axis),
    (Class::Rounds, algebra::solve_with_triangular_factor),
    (Class::Required, algebra::factorise_then_solve),
    (Class::Rounds, algebra::product_as_map),
    (Class::Rounds, short_axes::unroll_tiny_products),
    (Class::Rounds, algebra::mirror_symmetric_product),
    (Class::Rounds, long_transform::transform_as_matrix),
];

/// Whether a plan of `graph` may reorder products, and so fail with `Failure::Reordered`.
pub fn may_reorder(graph: &Graph, level: Rewrites) -> bool {
    level == Rewrites::Fast && (inverse::has_inverses(graph) || chain::has_chains(graph))
}

/// The rewritten graph, without repeated or dead nodes. It has the same inputs.
pub(crate) fn rewrite(graph: &Graph, options: &Options, topology: &Topology) -> Graph {
    let (mut result, level) = (without_dead_code(graph), options.rewrites);
    let machine = (topology, options.memory.unwrap_or(usize::MAX));
    let reorders = !options.keeps_order && may_reorder(&result, level);
    if reorders && inverse::has_inverses(&result) {
        result = inverse::solve_instead(&result);
    }
    if reorders && chain::has_chains(&result) {
        // Shared products must be known before chains are reordered, and whole until then.
        result =
            chain::reorder(&without_dead_code(&apply_rules(&result, Rewrites::Exact, machine)));
    }
    result = without_dead_code(&apply_rules(&result, level, machine));
    // Between ranks, each mirror image would be one more exchange.
    if level == Rewrites::Fast && topology.ranks.len() == 1 && !topology.has_devices() {
        result = half_spectra::halve(result);
    }
    match periodic::unroll(&result).filter(|_| level != Rewrites::None) {
        Some(unrolled) => without_dead_code(&unrolled),
        None => result,
    }
}

fn apply_rules(graph: &Graph, level: Rewrites, (topology, budget): (&Topology, usize)) -> Graph {
    let cores = topology.ranks.iter().map(|rank| rank.cores).sum();
    let (ranks, has_devices) = (topology.ranks.len(), topology.has_devices());
    let mut rewriter =
        Rewriter { cores, ranks, has_devices, budget, ..Rewriter::new(graph, level) };
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    for node in graph.nodes() {
        rewriter.source = node.source;
        let args: Args = node.args.iter().map(|arg| renamed[arg.index()]).collect();
        renamed.extend(rewriter.emit_like(node, &args));
    }
    rewriter.graph.outputs = graph.outputs.iter().map(|output| renamed[output.index()]).collect();
    rewriter.graph
}

fn without_dead_code(graph: &Graph) -> Graph {
    let mut is_live = vec![false; graph.nodes().len()];
    graph.outputs.iter().for_each(|&output| is_live[graph.producer_id(output).index()] = true);
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        is_live[index] |= node.op.has_effect() || matches!(node.op, Op::Input { .. });
        if is_live[index] {
            node.args.iter().for_each(|&arg| is_live[graph.producer_id(arg).index()] = true);
        }
    }
    rebuild(graph, |id, _, _| is_live[id.index()].into())
}

/// What [`rebuild`] does with a node.
enum Fate {
    Drop,
    Keep,
    Replace(ValueId),
}

impl From<bool> for Fate {
    fn from(keep: bool) -> Fate {
        if keep { Fate::Keep } else { Fate::Drop }
    }
}

/// Copies a graph. `decide` sees each node, the copy so far, and the copies of earlier values.
fn rebuild(graph: &Graph, mut decide: impl FnMut(NodeId, &mut Graph, &[ValueId]) -> Fate) -> Graph {
    let mut copy = Graph::with_sources(graph.sources().to_vec());
    let mut renamed: Vec<ValueId> = Vec::with_capacity(graph.value_count());
    for (index, node) in graph.nodes().iter().enumerate() {
        match decide(NodeId::new(index), &mut copy, &renamed) {
            Fate::Drop => renamed.extend(node.results().map(|_| ValueId(u32::MAX))),
            Fate::Replace(value) => renamed.push(value),
            Fate::Keep => {
                let args: Args = node.args.iter().map(|arg| renamed[arg.index()]).collect();
                let id =
                    copy.push(node.op.clone(), &args, node.source).expect("a copy keeps types");
                renamed.extend(copy.node(id).results());
            }
        }
    }
    copy.outputs = graph.outputs.iter().map(|output| renamed[output.index()]).collect();
    copy
}

/// Builds a graph in which no rule applies and no node is repeated.
struct Rewriter {
    graph: Graph,
    level: Rewrites,
    /// Of the whole cluster.
    cores: usize,
    ranks: usize,
    has_devices: bool,
    /// Of each rank, in bytes.
    budget: usize,
    known: FxHashMap<(Op, Args), NodeId>,
    source: SourceId,
}

impl Rewriter {
    /// One for a graph with the source lines of `old`.
    fn new(old: &Graph, level: Rewrites) -> Rewriter {
        let graph = Graph::with_sources(old.sources().to_vec());
        Rewriter {
            graph,
            level,
            cores: 1,
            ranks: 1,
            has_devices: false,
            budget: usize::MAX,
            known: FxHashMap::default(),
            source: SourceId(0),
        }
    }

    /// The results of a node's operation on other operands.
    fn emit_like(&mut self, node: &Node, args: &[ValueId]) -> Args {
        match node.results().len() {
            1 if !matches!(node.op, Op::Linalg(Linalg::Svd { .. })) => {
                smallvec::smallvec![self.emit(node.op.clone(), args)]
            }
            _ => self.emit_all(node.op.clone(), args),
        }
    }

    /// The results of an operation that may have several.
    fn emit_all(&mut self, op: Op, args: &[ValueId]) -> Args {
        let blocked =
            (self.level == Rewrites::Fast).then(|| tall::factorise_blocks(self, &op, args));
        blocked.flatten().unwrap_or_else(|| {
            let id = self.intern(op, args);
            self.graph.node(id).results().collect()
        })
    }

    /// The result of `op`, after every rule.
    fn emit(&mut self, op: Op, args: &[ValueId]) -> ValueId {
        for &(class, rule) in RULES {
            let applies = match class {
                Class::Required => true,
                Class::Exact => self.level != Rewrites::None,
                Class::Rounds => self.level == Rewrites::Fast,
            };
            if applies && let Some(value) = rule(self, &op, args) {
                return value;
            }
        }
        let id = self.intern(op, args);
        self.graph.node(id).result()
    }

    /// The node for `op` as it stands.
    fn intern(&mut self, op: Op, args: &[ValueId]) -> NodeId {
        let mut push = |op: Op| self.graph.push(op, args, self.source).expect("rules keep types");
        if op.is_opaque() {
            return push(op);
        }
        *self.known.entry((op, args.into())).or_insert_with_key(|(op, _)| push(op.clone()))
    }

    fn producer(&self, value: ValueId) -> &Node {
        self.graph.producer(value)
    }

    fn view(&mut self, value: ValueId, map: IndexMap) -> ValueId {
        self.emit(Op::View(map), &[value])
    }

    /// `value` as a view of something that is not one.
    fn as_view(&self, value: ValueId) -> (ValueId, IndexMap) {
        match self.producer(value) {
            Node { op: Op::View(map), args, .. } => (args[0], map.clone()),
            _ => (value, IndexMap::identity(self.graph.shape(value)).canonical()),
        }
    }

    fn fill(&mut self, value: Scalar, shape: &[usize]) -> ValueId {
        let scalar = self.emit(Op::Scalar(value), &[]);
        self.view(scalar, IndexMap { shape: shape.into(), axes: SmallVec::new() })
    }

    fn zeros(&mut self, dtype: DType, shape: &[usize]) -> ValueId {
        self.fill(Scalar::from_int(dtype, 0), shape)
    }

    /// The value of every element, if it is one known constant.
    fn constant(&self, value: ValueId) -> Option<Scalar> {
        let node = self.producer(value);
        let node = if let Op::View(_) = node.op { self.producer(node.args[0]) } else { node };
        if let Op::Scalar(constant) = node.op { Some(constant) } else { None }
    }
}
