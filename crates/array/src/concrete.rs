//! Computing, while tracing, the values that the program needs at once.

use std::sync::Arc;

use partita_ir::{Graph, NodeId, Op, SourceId, Tensor, ValueId, interpret};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{ensure, error};
use crate::tracer::State;
use crate::{Array, Result, Tracer};

/// The largest array that is computed whole so that reading it piece by piece is cheap.
const WHOLE_BYTES: usize = 8 << 20;
/// The largest array that may be computed while tracing.
const LIMIT_BYTES: usize = 1 << 30;

impl State {
    /// The nodes, in order, that lie between `value` and what is known.
    fn unknown_nodes(&self, value: ValueId) -> Vec<NodeId> {
        let (mut nodes, mut pending) = (FxHashSet::default(), vec![value]);
        while let Some(next) = pending.pop() {
            if self.known.get(next).is_none() && nodes.insert(self.graph.producer_id(next)) {
                pending.extend(&self.graph.producer(next).args);
            }
        }
        let mut nodes: Vec<_> = nodes.into_iter().collect();
        nodes.sort_unstable();
        nodes
    }

    fn compute(&mut self, value: ValueId) -> Result<Arc<Tensor>> {
        if let Some(tensor) = self.known.get(value) {
            return Ok(tensor.clone());
        }
        let (mut part, mut inputs) = (Graph::default(), Vec::new());
        let mut renamed: FxHashMap<ValueId, ValueId> = FxHashMap::default();
        for id in self.unknown_nodes(value) {
            let node = self.graph.node(id);
            let opaque = node.op.is_opaque();
            ensure!(!opaque, Unsupported, "this value is not known until the program runs");
            for &arg in &node.args {
                if let (false, Some(tensor)) = (renamed.contains_key(&arg), self.known.get(arg)) {
                    renamed.insert(arg, part.input(tensor.ty.clone(), SourceId(0))?);
                    inputs.push(Tensor::clone(tensor));
                }
            }
            for ty in node.results().map(|result| self.graph.ty(result)) {
                ensure!(
                    ty.bytes() <= LIMIT_BYTES,
                    Unsupported,
                    "{ty} is too large to compute while tracing"
                );
            }
            let args: Vec<_> = node.args.iter().map(|arg| renamed[arg]).collect();
            let copy = part.push(node.op.clone(), &args, SourceId(0))?;
            renamed.extend(node.results().zip(part.node(copy).results()));
        }
        part.outputs = vec![renamed[&value]];
        let tensor = Arc::new(interpret(&part, &inputs)?.remove(0));
        self.known.remember(value, tensor.clone());
        Ok(tensor)
    }

    fn evaluate(&mut self, value: ValueId) -> Result<Arc<Tensor>> {
        let node = self.graph.producer(value);
        let (Op::View(map), &[source]) = (&node.op, &node.args[..]) else {
            return self.compute(value);
        };
        if self.graph.ty(source).bytes().max(self.graph.ty(value).bytes()) > WHOLE_BYTES {
            return self.compute(value);
        }
        let map = map.clone();
        Ok(Arc::new(self.compute(source)?.view(&map)))
    }
}

#[doc(hidden)]
impl Tracer {
    /// Lets [`Array::evaluate`] use these elements for an input. The graph is then right only for
    /// calls that pass them.
    pub fn fix_input(&self, index: usize, tensor: Tensor) -> Result<()> {
        let mut state = self.state();
        let input = state.graph.inputs().get(index).copied();
        let input = input.filter(|&input| *state.graph.ty(input) == tensor.ty);
        let input = input.ok_or_else(|| error!(Value, "input {index} is not a {}", tensor.ty))?;
        state.known.fix_input(input, tensor);
        Ok(())
    }
}

#[doc(hidden)]
impl Array {
    /// Whether the elements depend on no input.
    pub fn is_constant(&self) -> Result<bool> {
        let mut state = self.tracer().state();
        let value = state.refresh(self.storage)?;
        Ok(state.constant[value.index()])
    }

    /// The inputs that must be fixed before [`Array::evaluate`] works, or `None` if the elements
    /// come from a host function or a message.
    pub fn unfixed_inputs(&self) -> Result<Option<Vec<usize>>> {
        if self.is_constant()? {
            return Ok(Some(Vec::new()));
        }
        let value = self.read()?;
        let state = self.tracer().state();
        let mut inputs = Vec::new();
        for id in state.unknown_nodes(value) {
            let op = &state.graph.node(id).op;
            if let Op::Input { index, .. } = op {
                inputs.push(*index as usize);
            } else if op.is_opaque() {
                return Ok(None);
            }
        }
        Ok(Some(inputs))
    }

    /// The elements, if they follow from constants and fixed inputs.
    pub fn evaluate(&self) -> Result<Arc<Tensor>> {
        let value = self.read()?;
        self.tracer().state().evaluate(value)
    }
}
