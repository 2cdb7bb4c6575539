//! A program as a list of nodes, each after its operands.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use partita_base::{ArrayType, AxisMap, DType, define_id};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::types::result_types;
use crate::{Op, TypeError, along_rows};

define_id!(
    /// A node of a [`Graph`].
    NodeId,
    "n"
);
define_id!(
    /// One result of a node.
    ValueId,
    "v"
);
define_id!(
    /// A line of the user's program. Id 0 is the unknown line.
    SourceId,
    "s"
);

/// A line of the user's program.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    /// The path of the file, as the program gives it.
    pub file: Arc<str>,
    /// Counting from 1. It is 0 if it is not known.
    pub line: u32,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One use of an operation.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub args: SmallVec<[ValueId; 4]>,
    pub source: SourceId,
    results: std::ops::Range<u32>,
}

impl Node {
    pub fn results(&self) -> impl ExactSizeIterator<Item = ValueId> + use<> {
        self.results.clone().map(ValueId)
    }

    /// The first result, which most operations have as their only one.
    pub fn result(&self) -> ValueId {
        debug_assert!(!self.results.is_empty());
        ValueId(self.results.start)
    }
}

/// A well-typed program over immutable arrays. It displays as one line for each operation.
#[derive(Clone, Debug)]
pub struct Graph {
    nodes: Vec<Node>,
    values: Vec<(NodeId, ArrayType)>,
    inputs: Vec<ValueId>,
    sources: Vec<Source>,
    source_ids: FxHashMap<Source, SourceId>,
    /// What a call returns. A value may appear more than once.
    #[doc(hidden)]
    pub outputs: Vec<ValueId>,
}

impl Default for Graph {
    fn default() -> Graph {
        Graph::with_sources(vec![Source { file: "<unknown>".into(), line: 0 }])
    }
}

impl Graph {
    /// A hash of what the graph computes. Source lines do not count, as paths differ by host.
    pub fn fingerprint(&self) -> u128 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for node in &self.nodes {
            (&node.op, &node.args).hash(&mut hasher);
        }
        self.outputs.hash(&mut hasher);
        hasher.digest128()
    }
}

// For the tracer and the compiler.
#[doc(hidden)]
impl Graph {
    /// An empty graph in which the ids of another graph's lines stay valid.
    pub fn with_sources(sources: Vec<Source>) -> Graph {
        let source_ids = sources.iter().cloned().zip((0..).map(SourceId)).collect();
        let (nodes, values, inputs, outputs) = Default::default();
        Graph { nodes, values, inputs, sources, source_ids, outputs }
    }

    pub fn intern_source(&mut self, source: Source) -> SourceId {
        *self.source_ids.entry(source).or_insert_with_key(|source| {
            self.sources.push(source.clone());
            SourceId::new(self.sources.len() - 1)
        })
    }

    /// Appends the next input.
    pub fn input(&mut self, ty: ArrayType, source: SourceId) -> Result<ValueId, TypeError> {
        self.value(Op::Input { index: self.inputs.len() as u32, ty }, &[], source)
    }

    /// Appends a node, if its operands suit it.
    pub fn push(
        &mut self,
        op: Op,
        args: &[ValueId],
        source: SourceId,
    ) -> Result<NodeId, TypeError> {
        let arg_types: SmallVec<[&ArrayType; 4]> = args.iter().map(|&arg| self.ty(arg)).collect();
        let types = result_types(&op, &arg_types)?;
        drop(arg_types);
        let id = NodeId::new(self.nodes.len());
        let first = ValueId::new(self.values.len());
        if let Op::Input { index, .. } = op {
            if index as usize != self.inputs.len() {
                return Err(TypeError(format!("input {index} is out of order")));
            }
            self.inputs.push(first);
        }
        let results = first.0..first.0 + types.len() as u32;
        self.values.extend(types.into_iter().map(|ty| (id, ty)));
        self.nodes.push(Node { op, args: args.into(), source, results });
        Ok(id)
    }

    /// Appends a node and gives its first result.
    pub fn value(
        &mut self,
        op: Op,
        args: &[ValueId],
        source: SourceId,
    ) -> Result<ValueId, TypeError> {
        self.push(op, args, source).map(|id| self.node(id).result())
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn producer_id(&self, value: ValueId) -> NodeId {
        self.values[value.index()].0
    }

    pub fn producer(&self, value: ValueId) -> &Node {
        self.node(self.producer_id(value))
    }

    pub fn ty(&self, value: ValueId) -> &ArrayType {
        &self.values[value.index()].1
    }

    pub fn shape(&self, value: ValueId) -> &[usize] {
        &self.ty(value).shape
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.ty(value).dtype
    }

    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Whether it has a loop or a branch.
    pub fn has_control(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Control(_)))
    }

    /// How often each value is an operand or an output.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut uses = vec![0; self.value_count()];
        let operands = self.nodes.iter().flat_map(|node| &node.args);
        operands.chain(&self.outputs).for_each(|value| uses[value.index()] += 1);
        uses
    }

    /// Whether each element of `value` is its own index along `axis`.
    pub fn is_index_along(&self, value: ValueId, axis: usize) -> bool {
        let Node { op: Op::View(map), args, .. } = self.producer(value) else { return false };
        matches!(self.producer(args[0]).op, Op::Iota(_))
            && map.axes[0] == AxisMap::along(axis, 0, 1)
    }
}

/// Its lines, its operations with their operands, and its outputs.
type Written = (Vec<Source>, Vec<(Op, Vec<u32>, usize)>, Vec<u32>);

/// For another process of the same build. Bundles have a format that lasts.
impl Serialize for Graph {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let numbers = |values: &[ValueId]| values.iter().map(|it| it.0).collect::<Vec<_>>();
        let nodes = self.nodes.iter().map(|it| (&it.op, numbers(&it.args), it.source.index()));
        (&self.sources, nodes.collect::<Vec<_>>(), numbers(&self.outputs)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Graph {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Graph, D::Error> {
        use serde::de::Error;
        let (sources, nodes, outputs) = Written::deserialize(deserializer)?;
        let mut graph = Graph::with_sources(sources);
        let values = |graph: &Graph, numbers: Vec<u32>| {
            let known = |it: u32| ((it as usize) < graph.value_count()).then_some(ValueId(it));
            let values = numbers.into_iter().map(known).collect::<Option<Vec<_>>>();
            values.ok_or_else(|| D::Error::custom("a value is used before it is made"))
        };
        for (op, args, source) in nodes {
            let source = SourceId::new(if source < graph.sources.len() { source } else { 0 });
            graph.push(op, &values(&graph, args)?, source).map_err(D::Error::custom)?;
        }
        graph.outputs = values(&graph, outputs)?;
        Ok(graph)
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for node in &self.nodes {
            for value in node.results() {
                write!(f, "{value}: {} ", self.ty(value))?;
            }
            let op = &node.op;
            match op {
                Op::Input { .. }
                | Op::Constant { .. }
                | Op::Map(_)
                | Op::Host(_)
                | Op::Sparse(_) => {
                    writeln!(f, "= {} {:?}", node.op.name(), node.args)?;
                }
                Op::Start(envelope) => writeln!(f, "= start {envelope} {:?}", node.args)?,
                Op::Wait(envelope) => writeln!(f, "= wait for {envelope} {:?}", node.args)?,
                Op::Scalar(_)
                | Op::Iota(_)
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
                | Op::Scatter { .. }
                | Op::Linalg(_)
                | Op::Check(_)
                | Op::Control(_) => writeln!(f, "= {op:?} {:?}", node.args)?,
            }
        }
        writeln!(f, "return {:?}", self.outputs)
    }
}
