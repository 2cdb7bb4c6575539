//! Writing to a whole view.

use partita_base::IndexMap;

use crate::error::{ensure, error, tuple};
use crate::{Array, Index, Operand, Result};

impl Array {
    /// `value` converted and broadcast as for an assignment to a part with `shape`.
    pub(crate) fn assignable(&self, value: &Operand, shape: &[usize]) -> Result<Array> {
        ensure!(self.is_writable(), Value, "assignment destination is read-only");
        let mut value = value.assigned_as(self.tracer(), self.dtype())?;
        let given = value.map.shape.clone();
        while value.ndim() > shape.len() && value.shape()[0] == 1 {
            value = value.basic_view(&[Index::At(0)])?;
        }
        let map = IndexMap::broadcast(value.shape(), shape).ok_or_else(|| {
            let (from, to) = (tuple(&given), tuple(shape));
            error!(Value, "could not broadcast input array from shape {from} into shape {to}")
        })?;
        Ok(value.view(&map))
    }

    /// `self[...] = value`. Every view of the same memory sees the change.
    #[track_caller]
    pub fn assign(&self, value: impl Into<Operand>) -> Result<()> {
        self.tracer().note_caller();
        self.write(&self.assignable(&value.into(), self.shape())?)
    }

    /// Stores an array of the same type and shape.
    pub(crate) fn write(&self, value: &Array) -> Result<()> {
        // Python ends `x[key] += y` by assigning the changed view to itself.
        if value.storage == self.storage
            && value.map.clone().canonical() == self.map.clone().canonical()
        {
            return Ok(());
        }
        let value = value.read()?;
        self.tracer().join_overlapping(self)?;
        self.tracer().state().write(self.storage, &self.map, value)
    }
}
