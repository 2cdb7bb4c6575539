//! Boolean masks, wherever the number of selected elements does not decide a shape.

use partita_base::{DType, Failure, ReduceOp, Shape};
use partita_ir::{Tensor, ValueId};
use rustc_hash::FxHashSet;

use crate::error::ensure;
use crate::fancy::{Addressed, settle};
use crate::{Array, Index, Operand, Over, Result};

/// Everything that a key with one mask could select.
pub struct Masked {
    /// A view that has the mask's axes where the selection has its one.
    pub view: Array,
    /// True where an element is selected.
    pub mask: Array,
    /// The number of axes after those.
    pub trailing: usize,
}

impl Masked {
    /// Writes the elements of `full`, which broadcasts to the view, where the mask is true.
    pub fn assign_full(&self, full: &Operand) -> Result<()> {
        let full = self.view.assignable(full, self.view.shape())?;
        let shape: Shape =
            self.mask.shape().iter().copied().chain(vec![1; self.trailing]).collect();
        self.view.assign(self.view.tracer().select(
            self.mask.reshape_to(&shape)?,
            full,
            &self.view,
        )?)
    }

    /// Writes `value`, which is the same for all selected places or has an entry for each.
    pub(crate) fn assign(&self, value: &Operand) -> Result<()> {
        let value = value.assigned_as(self.view.tracer(), self.view.dtype())?;
        let Some(axis) = value.ndim().checked_sub(self.trailing + 1) else {
            return self.assign_full(&value.into());
        };
        let (count, ndim) = (value.shape()[axis], self.mask.ndim());
        if count == 1 {
            let shape = [&value.shape()[..axis], &vec![1; ndim], &value.shape()[axis + 1..]];
            return self.assign_full(&value.reshape_to(&shape.concat())?.into());
        }
        let message = format!("cannot assign {count} values to the places where the mask is true");
        let miscounted = self.mask.sum(&Over::all())?.ne(count)?;
        self.view.tracer().check(&miscounted, Failure::BadValue(message))?;
        if count == 0 {
            return Ok(());
        }
        let rank = (self.mask.accumulate(ReduceOp::Sum, None, None)? - 1)?;
        let rank = rank.maximum(0)?.minimum(count - 1)?.reshape_to(self.mask.shape())?;
        let mut key = vec![Index::ALL; axis];
        key.push(Index::Array(rank));
        let full = value.get(&key)?;
        self.view.tracer().state().fallible.pop();
        self.assign_full(&full.into())
    }
}

impl Array {
    /// What `key` addresses, if its only array is a mask.
    #[doc(hidden)]
    pub fn masked(&self, key: &[Index]) -> Result<Option<Masked>> {
        let Addressed { view, arrays, position } = self.addressed(&settle(key)?)?;
        let [(_, mask)] = &arrays[..] else { return Ok(None) };
        if mask.dtype() != DType::Bool {
            return Ok(None);
        }
        let mut order: Shape = (0..view.ndim()).collect();
        order[..mask.ndim() + position].rotate_left(mask.ndim());
        let trailing = view.ndim() - mask.ndim() - position;
        Ok(Some(Masked { view: view.permuted(&order), mask: mask.clone(), trailing }))
    }

    /// The positions of the true elements of a constant array, along each axis.
    pub(crate) fn nonzero(&self) -> Result<Vec<Array>> {
        ensure!(
            self.is_constant()?,
            DynamicShape,
            "the shape of what this mask selects depends on the data; keep the full shape with `where`"
        );
        ensure!(
            self.ndim() > 0,
            Unsupported,
            "a boolean scalar must be the only array in a subscript"
        );
        let mask = self.evaluate()?;
        let found: Vec<_> = (0..self.size()).filter(|&i| mask.get(i).is_true()).collect();
        let along = |axis: usize| {
            let (len, inner) =
                (self.shape()[axis], self.shape()[axis + 1..].iter().product::<usize>());
            let positions: Vec<_> = found.iter().map(|i| (i / inner % len) as i64).collect();
            let tensor = Tensor::from_i64(DType::I64, &[found.len()], &positions);
            self.tracer().constant(DType::I64, &[found.len()], tensor.bytes.into())
        };
        (0..self.ndim()).map(along).collect()
    }

    /// Whether the same steps computed both arrays, so that they are sure to be equal.
    #[doc(hidden)]
    pub fn is_same_computation(&self, other: &Array) -> Result<bool> {
        self.tracer().ensure_owns(other)?;
        let mut pending = vec![(self.read()?, other.read()?)];
        let mut compared: FxHashSet<(ValueId, ValueId)> = FxHashSet::default();
        let graph = &self.tracer().state().graph;
        while let Some((a, b)) = pending.pop() {
            if a == b || !compared.insert((a, b)) {
                continue;
            }
            let (first, second) = (graph.producer(a), graph.producer(b));
            let same_result = a.0 - first.result().0 == b.0 - second.result().0;
            let same_op = first.op == second.op && !first.op.is_opaque();
            if !(same_op && same_result && first.args.len() == second.args.len()) {
                return Ok(false);
            }
            pending.extend(first.args.iter().copied().zip(second.args.iter().copied()));
        }
        Ok(true)
    }
}
