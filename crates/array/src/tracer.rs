//! The graph under construction.

use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use partita_base::{ArrayType, DType, Failure, IndexMap, ReduceOp, Scalar};
use partita_ir::{Graph, NodeId, Op, Source, SourceId, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::deferred::DeferredCheck;
use crate::error::ensure;
use crate::known::Known;
use crate::loops::OpenLoop;
use crate::storage::{Storage, StorageId};
use crate::{Array, Over, Placed, Result};

/// The most nodes that one trace may record, unless [`Tracer::with_max_nodes`] makes it.
pub const MAX_NODES: usize = 4_000_000;

/// Records operations on its arrays into one graph. Clones share that graph.
#[derive(Clone, Default)]
pub struct Tracer(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    pub graph: Graph,
    pub storages: Vec<Storage>,
    /// For each value, whether it depends on no input.
    pub constant: Vec<bool>,
    pub known: Known,
    /// The loops that are being recorded, innermost last.
    pub loops: Vec<OpenLoop>,
    pub input_storages: Vec<StorageId>,
    pub deferred: Vec<DeferredCheck>,
    /// Overlapping inputs, none of which has been written to.
    pub groups: Vec<Vec<Placed>>,
    /// The latest message that was started on each channel.
    pub requests: FxHashMap<partita_ir::Channel, ValueId>,
    /// The number of writes so far.
    pub clock: u64,
    scalars: FxHashMap<Scalar, ValueId>,
    pub source: Option<SourceId>,
    /// Whether lines come from [`Tracer::set_source`] instead of Rust's call sites.
    foreign_sources: bool,
    /// Operations recorded since [`Tracer::take_fallible`] that may raise when they run.
    pub fallible: Vec<Op>,
    max_nodes: Option<usize>,
    finished: bool,
}

impl State {
    pub(crate) fn ensure_open(&self) -> Result<()> {
        ensure!(!self.finished, Escaped, "this array belongs to a trace that has ended");
        Ok(())
    }

    pub(crate) fn push(&mut self, op: Op, args: &[ValueId]) -> Result<NodeId> {
        self.ensure_open()?;
        let most = self.max_nodes.unwrap_or(MAX_NODES);
        ensure!(
            self.graph.nodes().len() < most,
            TooLong,
            "the program unrolls into more than {most} nodes"
        );
        let constant = !op.is_opaque() && args.iter().all(|arg| self.constant[arg.index()]);
        let fallible = op.has_effect().then(|| op.clone());
        let node = self.graph.push(op, args, self.source.unwrap_or(SourceId(0)))?;
        self.fallible.extend(fallible);
        self.constant.resize(self.graph.value_count(), constant);
        Ok(node)
    }

    pub(crate) fn value(&mut self, op: Op, args: &[ValueId]) -> Result<ValueId> {
        self.push(op, args).map(|node| self.graph.node(node).result())
    }

    pub(crate) fn scalar(&mut self, scalar: Scalar) -> Result<ValueId> {
        if let Some(&value) = self.scalars.get(&scalar) {
            return Ok(value);
        }
        let value = self.value(Op::Scalar(scalar), &[])?;
        self.scalars.insert(scalar, value);
        Ok(value)
    }

    /// `value` through `map`, as at most one view of a value that is not itself a view.
    pub(crate) fn view(&mut self, value: ValueId, map: &IndexMap) -> Result<ValueId> {
        if map.is_identity(self.graph.shape(value)) {
            return Ok(value);
        }
        let producer = self.graph.producer(value);
        let (source, map) = if let Op::View(inner) = &producer.op {
            (producer.args[0], inner.compose(map))
        } else {
            (value, map.clone())
        };
        if map.is_identity(self.graph.shape(source)) {
            return Ok(source);
        }
        self.value(Op::View(map.canonical()), &[source])
    }

    pub(crate) fn reshape(&mut self, value: ValueId, shape: &[usize]) -> Result<ValueId> {
        let producer = self.graph.producer(value);
        let source = if matches!(producer.op, Op::Reshape(_)) { producer.args[0] } else { value };
        match [value, source].into_iter().find(|&same| self.graph.shape(same) == shape) {
            Some(same) => Ok(same),
            None => self.value(Op::Reshape(shape.into()), &[source]),
        }
    }
}

impl Tracer {
    /// A tracer whose graph is empty.
    pub fn new() -> Tracer {
        Tracer::default()
    }

    /// A tracer that refuses to record more than this many nodes.
    pub fn with_max_nodes(most: usize) -> Tracer {
        Tracer(Arc::new(Mutex::new(State { max_nodes: Some(most), ..State::default() })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The graph's next input, as a writable array in C order.
    #[track_caller]
    pub fn input(&self, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.note_caller();
        let index = self.state().graph.inputs().len() as u32;
        let input = self.emit(Op::Input { index, ty: ArrayType::new(dtype, shape) }, &[])?;
        self.state().input_storages.push(input.storage);
        Ok(input)
    }

    /// Ends the trace and gives the graph that computes `outputs`, as they are now.
    pub fn finish(&self, outputs: &[Array]) -> Result<Graph> {
        let outputs = self.read_all(outputs)?.into_vec();
        let mut state = self.close();
        state.ensure_open()?;
        state.record_deferred_checks(&outputs)?;
        let mut graph = state.graph;
        graph.outputs = outputs;
        Ok(graph)
    }

    /// Ends the trace and frees what it recorded.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.close();
    }

    fn close(&self) -> State {
        std::mem::replace(&mut self.state(), State { finished: true, ..State::default() })
    }

    /// Credits the following operations to a line of a program in another language.
    #[doc(hidden)]
    pub fn set_source(&self, source: Source) {
        let mut state = self.state();
        state.source = Some(state.graph.intern_source(source));
        state.foreign_sources = true;
    }

    /// Credits the following operations to the calling line, unless that lies in this crate.
    #[track_caller]
    pub(crate) fn note_caller(&self) {
        let caller = Location::caller();
        let mut state = self.state();
        if !state.foreign_sources
            && !caller.file().starts_with(file!().trim_end_matches("tracer.rs"))
        {
            let source = Source { file: caller.file().into(), line: caller.line() };
            state.source = Some(state.graph.intern_source(source));
        }
    }

    /// The operations recorded since the last call that may raise when they run.
    #[doc(hidden)]
    pub fn take_fallible(&self) -> Vec<Op> {
        std::mem::take(&mut self.state().fallible)
    }

    pub(crate) fn ensure_owns(&self, array: &Array) -> Result<()> {
        let same = Arc::ptr_eq(&self.0, &array.tracer().0);
        ensure!(same, Escaped, "this array belongs to another trace");
        Ok(())
    }

    fn read_all<'a>(
        &self,
        arrays: impl IntoIterator<Item = &'a Array>,
    ) -> Result<SmallVec<[ValueId; 4]>> {
        let read = |array: &Array| self.ensure_owns(array).and_then(|()| array.read());
        arrays.into_iter().map(read).collect()
    }

    /// Records `op`, with no promotion or broadcasting. Each result is a new array in C order.
    #[doc(hidden)]
    pub fn emit_all(&self, op: Op, args: &[&Array]) -> Result<Vec<Array>> {
        let args = self.read_all(args.iter().copied())?;
        let mut state = self.state();
        let node = state.push(op, &args)?;
        let results = state.graph.node(node).results();
        Ok(results.map(|value| Array::fresh(self, &mut state, value)).collect())
    }

    /// As [`Tracer::emit_all`], for an operation with one result.
    pub(crate) fn emit(&self, op: Op, args: &[&Array]) -> Result<Array> {
        let mut results = self.emit_all(op, args)?;
        ensure!(results.len() == 1, Value, "the operation has {} results", results.len());
        Ok(results.remove(0))
    }

    /// Makes the run fail if any element of `failed` is true.
    pub fn check(&self, failed: &Array, failure: Failure) -> Result<()> {
        let failed = failed.reduce(ReduceOp::Or, &Over::all(), Some(DType::Bool))?;
        self.emit_all(Op::Check(failure), &[&failed]).map(drop)
    }
}
