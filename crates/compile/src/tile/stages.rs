//! Orders a group's members into kernels, inlining each map that has a single reader.

use partita_base::{Func, IndexMap, Kernel, MapOutput, MapProgram, ReduceOp, Reg, ScalarOp};
use partita_ir::{Graph, Node, NodeId, Op, ValueId, along_rows};
use partita_plan::KernelId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Analysed;
use super::builder::Builder;
use super::group::Group;

/// A member whose result is stored, in scratch or in an array.
pub(super) struct Stage {
    pub node: NodeId,
    /// Its position among the group's roots.
    pub root: Option<usize>,
}

/// Stages that may share one kernel: maps and reductions over one space, or a single other one.
#[derive(Default)]
pub(super) struct Cluster {
    pub stages: SmallVec<[usize; 2]>,
    depth: u32,
    is_open: bool,
}

/// A map kernel, and the stored values that it reads, as views from the space that it runs over.
pub(super) struct Expression {
    pub kernel: KernelId,
    pub leaves: Vec<(ValueId, IndexMap)>,
}

/// What an expression computes: values of one shape, each stored or folded.
pub(super) type Sinks = SmallVec<[(ValueId, Option<ReduceOp>); 2]>;

pub(super) struct Stages {
    pub stages: Vec<Stage>,
    pub clusters: Vec<Cluster>,
    /// The clusters, the last to run first.
    pub backwards: Vec<usize>,
    /// Each member's cluster, and its stage if it has one.
    members: FxHashMap<ValueId, (usize, Option<usize>)>,
}

/// A reading of a member, by a cluster.
#[derive(Clone)]
struct Reader {
    cluster: usize,
    /// For a reading inside an expression: which operand of the cluster, and through what view.
    inline: Option<(usize, IndexMap)>,
}

/// The value behind any views, and the view of it that `view` of `value` amounts to.
pub(super) fn resolve(
    graph: &Graph,
    mut value: ValueId,
    mut view: IndexMap,
) -> (ValueId, IndexMap) {
    while let Node { op: Op::View(map), args, .. } = graph.producer(value) {
        (value, view) = (args[0], map.compose(&view));
    }
    (value, view.canonical())
}

impl Stages {
    pub(super) fn of(graph: &Graph, group: &Group) -> Stages {
        let (stages, clusters, backwards, members) = Default::default();
        let mut this = Stages { stages, clusters, backwards, members };
        let mut readers: FxHashMap<ValueId, Vec<Reader>> = FxHashMap::default();
        let mut merged: Vec<usize> = Vec::new();
        for &id in group.members.iter().rev() {
            let node = graph.node(id);
            let root = group.roots.iter().position(|root| root.node == id);
            let mut mine = readers.remove(&node.result()).unwrap_or_default();
            mine.iter_mut().for_each(|reader| reader.cluster = find(&merged, reader.cluster));
            let inlined = this.try_inline(graph, node, &mine, root.is_some(), &mut merged);
            let (cluster, context, is_stored) = inlined.unwrap_or_else(|| {
                let depth = mine.iter().map(|r| this.clusters[r.cluster].depth + 1).max();
                let is_open = matches!(node.op, Op::Map(_) | Op::Reduce { .. });
                merged.push(this.clusters.len());
                this.clusters.push(Cluster {
                    depth: depth.unwrap_or(0),
                    is_open,
                    ..Cluster::default()
                });
                (this.clusters.len() - 1, None, true)
            });
            let stage = is_stored.then_some(this.stages.len());
            if let Some(stage) = stage {
                this.stages.push(Stage { node: id, root });
                this.clusters[cluster].stages.push(stage);
            }
            this.members.insert(node.result(), (cluster, stage));
            for (index, &arg) in node.args.iter().enumerate() {
                let whole = || IndexMap::identity(graph.shape(arg));
                let (operand, view) = if let Op::Map(_) = node.op {
                    context.clone().unwrap_or_else(|| (0, whole()))
                } else {
                    (index, whole())
                };
                let (value, view) = resolve(graph, arg, view);
                let takes_expression = matches!(
                    node.op,
                    Op::Map(_)
                        | Op::Reduce { .. }
                        | Op::Update(_)
                        | Op::Concat { .. }
                        | Op::Reshape(_)
                );
                if group.members.binary_search(&graph.producer_id(value)).is_ok() {
                    let inline = takes_expression.then_some((operand, view));
                    readers.entry(value).or_default().push(Reader { cluster, inline });
                }
            }
        }
        this.members.values_mut().for_each(|(cluster, _)| *cluster = find(&merged, *cluster));
        this.backwards = (0..merged.len()).filter(|&cluster| merged[cluster] == cluster).collect();
        this.backwards.sort_by_key(|&cluster| this.clusters[cluster].depth);
        this
    }

    /// Puts a map into the kernel of its earliest readers, if they all read it alike.
    /// Gives that cluster, how it reads the map, and whether the map is stored as well.
    #[expect(clippy::type_complexity)]
    fn try_inline(
        &mut self,
        graph: &Graph,
        node: &Node,
        readers: &[Reader],
        is_root: bool,
        merged: &mut [usize],
    ) -> Option<(usize, Option<(usize, IndexMap)>, bool)> {
        let Op::Map(_) = node.op else { return None };
        let depth = |reader: &Reader| self.clusters[reader.cluster].depth;
        let deepest = readers.iter().map(depth).max()?;
        let earliest: SmallVec<[&Reader; 4]> =
            readers.iter().filter(|r| depth(r) == deepest).collect();
        let (cluster, context) = (earliest[0].cluster, earliest[0].inline.as_ref()?);
        let is_stored = is_root || earliest.len() < readers.len();
        let is_open = |reader: &&Reader| self.clusters[reader.cluster].is_open;
        let can_share = earliest.iter().all(is_open);
        let fits = earliest.iter().all(|reader| reader.inline.as_ref() == Some(context))
            && context.1.is_injective()
            && (can_share || earliest.iter().all(|reader| reader.cluster == cluster))
            && (!is_stored || can_share && context.1.is_identity(graph.shape(node.result())));
        if !fits {
            return None;
        }
        for reader in earliest.iter().filter(|reader| reader.cluster != cluster) {
            merged[reader.cluster] = cluster;
            let moved = std::mem::take(&mut self.clusters[reader.cluster].stages);
            self.clusters[cluster].stages.extend(moved);
        }
        Some((cluster, Some(context.clone()), is_stored))
    }

    /// The stage that stores `value`, if the group computes it.
    pub(super) fn stage_of(&self, value: ValueId) -> Option<usize> {
        self.members.get(&value).map(|(_, stage)| stage.expect("an inlined map is never a leaf"))
    }

    /// The kernel that computes `sinks` with the maps of `cluster` inlined.
    pub(super) fn expression(
        &self,
        analysed: &Analysed,
        builder: &mut Builder,
        cluster: usize,
        sinks: &Sinks,
    ) -> Expression {
        let graph = &analysed.graph;
        let (program, leaves, known) = Default::default();
        let mut writer = Writer { graph, stages: self, cluster, program, leaves, known };
        for &(value, fold) in sinks {
            let value = writer.visit(value, IndexMap::identity(graph.shape(value)));
            writer.program.outputs.push(MapOutput { value, fold });
        }
        Expression { kernel: builder.kernel(Kernel::Map(writer.program)), leaves: writer.leaves }
    }
}

fn find(merged: &[usize], mut cluster: usize) -> usize {
    while merged[cluster] != cluster {
        cluster = merged[cluster];
    }
    cluster
}

struct Writer<'a> {
    graph: &'a Graph,
    stages: &'a Stages,
    cluster: usize,
    program: MapProgram,
    leaves: Vec<(ValueId, IndexMap)>,
    known: FxHashMap<(ValueId, IndexMap), Reg>,
}

impl Writer<'_> {
    /// Recursion is as deep as a group is large, which is bounded.
    fn visit(&mut self, value: ValueId, view: IndexMap) -> Reg {
        let key = resolve(self.graph, value, view);
        if let Some(&reg) = self.known.get(&key) {
            return reg;
        }
        let (value, view) = &key;
        let node = self.graph.producer(*value);
        let is_inlined = self.stages.members.get(value).is_some_and(|m| m.0 == self.cluster);
        let op = match node.op {
            Op::Scalar(constant) => ScalarOp::Constant(constant),
            Op::Map(Func::Cast(dtype)) if is_inlined && dtype == self.graph.dtype(node.args[0]) => {
                return self.visit(node.args[0], view.clone());
            }
            Op::Map(func) if is_inlined => {
                let args = node.args.iter().map(|&arg| self.visit(arg, view.clone()));
                ScalarOp::Apply(func, args.collect())
            }
            Op::Input { .. }
            | Op::Constant { .. }
            | Op::Iota(_)
            | Op::Map(_)
            | Op::View(_)
            | Op::Reshape(_)
            | Op::Update(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | along_rows!()
            | Op::MatMul
            | Op::Gather
            | Op::Pcg64(_)
            | Op::Sparse(_)
            | Op::Scatter { .. }
            | Op::Linalg(_)
            | Op::Check(_)
            | Op::Host(_)
            | Op::Start(_)
            | Op::Wait(_)
            | Op::Control(_) => {
                self.program.inputs.push(self.graph.dtype(*value));
                self.leaves.push(key.clone());
                ScalarOp::Load(self.leaves.len() as u32 - 1)
            }
        };
        let reg = self.push(op);
        self.known.insert(key, reg);
        reg
    }

    fn push(&mut self, op: ScalarOp) -> Reg {
        self.program.ops.push(op);
        Reg::new(self.program.ops.len() - 1)
    }
}
