//! Overlapping windows along an axis, which no index map describes.

use partita_base::{AxisMap, IndexMap, Strides};
use partita_ir::{Op, ValueId};

use crate::axes::{ensure_addressable, resolve_axis};
use crate::error::ensure;
use crate::storage::Face;
use crate::tracer::State;
use crate::{Array, Result};

impl Array {
    /// NumPy's `sliding_window_view` along one axis: a read-only view with a new last axis of `len`.
    pub fn sliding_windows(&self, len: usize, axis: isize) -> Result<Array> {
        let axis = resolve_axis(axis, self.ndim())?;
        let whole = self.shape()[axis];
        ensure!(len <= whole, Value, "window shape cannot be larger than input array shape");
        let count = whole - len + 1;
        let mut shape = [self.shape(), &[len]].concat();
        shape[axis] = count;
        ensure_addressable(&shape, self.dtype().size())?;
        if len == 0 {
            return Ok(self.tracer().zeros(self.dtype(), &shape)?.read_only());
        }
        // A window and a position in it play the same part, so the fewer of them become the shifts.
        let strides: Strides = [&[self.strides()[axis]], self.strides()].concat().into();
        let shifted = self.faced(Face::Shifted { axis, shifts: len.min(count) }, strides)?;
        let shifted =
            if len <= count { shifted } else { shifted.swapaxes(0, axis as isize + 1)? };
        Ok(shifted.moveaxis(&[0], &[-1])?.read_only())
    }
}

impl State {
    /// The value of [`Face::Shifted`]. Slices fuse with what reads them, as a gather would not.
    pub(crate) fn shifted(
        &mut self,
        value: ValueId,
        axis: usize,
        shifts: usize,
    ) -> Result<ValueId> {
        let mut map = IndexMap::identity(self.graph.shape(value));
        map.shape[axis] -= shifts - 1;
        map.shape.insert(0, 1);
        let slice = |shift| {
            for (own, entry) in map.axes.iter_mut().enumerate() {
                *entry = AxisMap::along(own + 1, if own == axis { shift } else { 0 }, 1);
            }
            self.view(value, &map)
        };
        let slices = (0..shifts).map(slice).collect::<Result<Vec<_>>>()?;
        if shifts == 1 { Ok(slices[0]) } else { self.value(Op::Concat { axis: 0 }, &slices) }
    }
}
