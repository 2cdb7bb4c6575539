//! Indexing by arrays of integers, and by integers known only when the program runs.

use partita_base::{DType, IndexMap, ReduceOp, Shape};
use partita_ir::Op;

use crate::axes::broadcast_shapes;
use crate::error::{ensure, error, tuple};
use crate::index::{has_arrays, has_ellipsis, resolve_position};
use crate::storage::Face;
use crate::{Array, Form, Index, Operand, Result};

/// Constant indices up to this many are checked while tracing, and the others when the program runs.
const CHECKED_EARLY: usize = 1 << 16;

/// What a key with arrays in it addresses.
pub(crate) struct Addressed {
    /// The view given by the key's other entries, with the axes that the arrays address first.
    pub view: Array,
    /// The arrays, each with the first axis that it addresses in the subscripted array.
    pub arrays: Vec<(usize, Array)>,
    /// Where the arrays' own axes lie in the result.
    pub position: usize,
}

/// A key of integer arrays, ready for a gather or a scatter.
struct Picks {
    view: Array,
    /// Of type `int64` and of one shape.
    indices: Vec<Array>,
    position: usize,
    in_range: bool,
}

impl Picks {
    /// Moves the axes of the indices between the front and their place in NumPy's result.
    fn order(&self, to_front: bool) -> Shape {
        let count = self.indices[0].ndim();
        let mut order: Shape = (0..self.view.ndim() - self.indices.len() + count).collect();
        order[..count + self.position].rotate_left(if to_front { self.position } else { count });
        order
    }

    fn result_shape(&self) -> Shape {
        let (before, after) = self.view.shape()[self.indices.len()..].split_at(self.position);
        [before, self.indices[0].shape(), after].concat().into()
    }

    fn emit(&self, op: Op, values: Option<&Array>) -> Result<Array> {
        let args: Vec<_> = [&self.view].into_iter().chain(values).chain(&self.indices).collect();
        let result = self.view.tracer().emit(op, &args)?;
        if self.in_range {
            self.view.tracer().state().fallible.pop();
        }
        Ok(result)
    }

    fn scatter_directly(&self, values: &Array, fold: Option<ReduceOp>) -> Result<bool> {
        if self.view.tracer().state().loops.is_empty() {
            return Ok(false);
        }
        let indices: Vec<_> = self.indices.iter().map(Array::read).collect::<Result<_>>()?;
        let (values, Array { storage, map, .. }) = (values.read()?, &self.view);
        let mut state = self.view.tracer().state();
        let Some(all) = state.scatter_directly((*storage, map), fold, values, &indices)? else {
            return Ok(false);
        };
        let whole = IndexMap::identity(state.graph.shape(all));
        state.write(*storage, &whole, all).map(|()| true)
    }

    /// The view that integers select, which aliases the array although they are not known yet.
    fn aliasing_view(&self) -> Result<Array> {
        let indices = self.indices.iter().map(Array::read).collect::<Result<_>>()?;
        let (picked, kept) = self.view.strides().split_at(self.indices.len());
        self.view.faced(Face::Picked { indices, strides: picked.into() }, kept.into())
    }
}

/// The key with plain integers in place of constant scalars.
pub(crate) fn settle(key: &[Index]) -> Result<Vec<Index>> {
    let settled = |entry: &Index| match entry {
        Index::Array(x)
            if x.form() != Form::Array && x.dtype().is_integer() && x.is_constant()? =>
        {
            Ok(Index::At(x.evaluate()?.get(0).to_int().try_into().unwrap_or(i64::MAX)))
        }
        other => Ok(other.clone()),
    };
    key.iter().map(settled).collect()
}

impl Array {
    pub(crate) fn addressed(&self, key: &[Index]) -> Result<Addressed> {
        let view = self.basic_view(key)?;
        let unaddressed = self.unaddressed_axes(key)?;
        let (mut arrays, mut order, mut position) = (Vec::new(), Shape::new(), None);
        let (mut axis, mut view_axis) = (0, 0);
        for entry in key {
            let (used, kept) = match entry {
                Index::At(_) => (1, 0),
                Index::NewAxis => (0, 1),
                Index::Ellipsis => (unaddressed, unaddressed),
                Index::Slice { .. } | Index::Array(_) => (entry.axes(), entry.axes()),
            };
            if let Index::Array(array) = entry {
                self.tracer().ensure_owns(array)?;
                ensure!(
                    !array.dtype().is_inexact(),
                    Index,
                    "arrays used as indices must be of integer (or boolean) type"
                );
                let addressed = &self.shape()[axis..axis + used];
                ensure!(
                    array.dtype() != DType::Bool || array.shape() == addressed,
                    Index,
                    "boolean index did not match indexed array along axis {axis}: the axes have \
                     shape {} but the boolean index has shape {}",
                    tuple(addressed),
                    tuple(array.shape())
                );
                position.get_or_insert(view_axis);
                order.extend(view_axis..view_axis + kept);
                arrays.push((axis, array.clone()));
            }
            (axis, view_axis) = (axis + used, view_axis + kept);
        }
        let others: Shape = (0..view.ndim()).filter(|axis| !order.contains(axis)).collect();
        order.extend(others);
        // If another entry lies between two arrays or integers, NumPy puts the arrays' axes first.
        let picks = |entry: &Index| matches!(entry, Index::At(_) | Index::Array(_));
        let runs = key.chunk_by(|a, b| picks(a) == picks(b)).filter(|run| picks(&run[0])).count();
        let position = position.filter(|_| runs == 1).unwrap_or(0);
        Ok(Addressed { view: view.permuted(&order), arrays, position })
    }

    fn picks(&self, key: &[Index]) -> Result<Picks> {
        let Addressed { view, arrays, position } = self.addressed(key)?;
        let mut indices = Vec::new();
        for (axis, array) in arrays {
            match array.dtype() {
                DType::Bool => indices.extend((axis..).zip(array.nonzero()?)),
                _ => indices.push((axis, array.cast(DType::I64)?)),
            }
        }
        let shapes: Vec<_> = indices.iter().map(|(_, index)| index.shape()).collect();
        let shape = broadcast_shapes(&shapes).map_err(|_| {
            let shapes: Vec<_> = shapes.iter().map(|shape| tuple(shape)).collect();
            let shapes = shapes.join(" ");
            error!(Index, "shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}")
        })?;
        let mut in_range = true;
        for (axis, index) in indices.iter().filter(|_| !shape.contains(&0)) {
            let has_elements = self.shape()[*axis] > 0;
            ensure!(
                has_elements,
                Index,
                "every index is out of bounds for axis {axis} with size 0"
            );
            if index.size() > CHECKED_EARLY || !index.is_constant()? {
                in_range = false;
                continue;
            }
            for position in index.evaluate()?.scalars() {
                resolve_position(position.to_int() as i64, *axis, self.shape()[*axis])?;
            }
        }
        let indices = indices.iter().map(|(_, index)| index.broadcast_to(&shape));
        Ok(Picks { view, indices: indices.collect::<Result<_>>()?, position, in_range })
    }

    pub(crate) fn gather(&self, key: &[Index]) -> Result<Array> {
        let picks = self.as_array()?.picks(key)?;
        let is_element = picks.result_shape().is_empty() && !has_ellipsis(key);
        let is_integer = |x: &Array| x.form() != Form::Array && x.dtype().is_integer();
        let only_integers =
            !key.iter().any(|entry| matches!(entry, Index::Array(x) if !is_integer(x)));
        if only_integers && !is_element {
            return picks.aliasing_view();
        }
        let picked = picks.emit(Op::Gather, None)?.permuted(&picks.order(false));
        Ok(if is_element { picked.into_result() } else { picked })
    }

    /// Writes `value` at the places that `key` picks. Where one is picked more than once, the last
    /// value wins, or with `fold` all are combined with the old one, as by NumPy's `ufunc.at`.
    #[track_caller]
    pub fn scatter(&self, key: &[Index], value: &Operand, fold: Option<ReduceOp>) -> Result<()> {
        self.tracer().note_caller();
        let key = settle(key)?;
        if !has_arrays(&key) {
            let view = self.basic_view(&key)?;
            return match fold {
                Some(op) => view.assign(view.combine(op, value)?),
                None => view.assign(value),
            };
        }
        let picks = self.picks(&key)?;
        let values = self.assignable(value, &picks.result_shape())?.permuted(&picks.order(true));
        if picks.scatter_directly(&values, fold)? {
            return Ok(());
        }
        picks.view.write(&picks.emit(Op::Scatter { fold }, Some(&values))?)
    }
}
