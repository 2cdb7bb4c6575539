//! Lets a loop's write such as `history[:, step] = u` cost what it changes.
//!
//! Its plain form scatters into a copy of a view, and writes all of that view back.

use partita_base::{AxisMap, IndexMap, ReduceOp, Shape};
use partita_ir::{Op, ValueId};

use crate::Result;
use crate::storage::StorageId;
use crate::tracer::State;

/// Each element gets indices of its own, which pays if they are fewer than one in this many.
const FEW: usize = 8;

impl State {
    /// All of a storage after a scatter into its view `map`, unless the plain form is as good.
    pub(crate) fn scatter_directly(
        &mut self,
        (storage, map): (StorageId, &IndexMap),
        fold: Option<ReduceOp>,
        values: ValueId,
        picks: &[ValueId],
    ) -> Result<Option<ValueId>> {
        let old = self.refresh(storage)?;
        let lengths = Shape::from_slice(self.graph.shape(old));
        let is_whole = |axis: usize, view_axis: usize| {
            map.axes[axis] == AxisMap::along(view_axis, 0, 1)
                && map.shape[view_axis] == lengths[axis]
        };
        let followers = |view_axis| {
            (0..lengths.len()).filter(move |&it| map.axes[it].view_axis() == Some(view_axis))
        };
        // Only then does a negative or a wrong index mean the same for the whole array.
        let picks_whole_axes = (0..picks.len()).all(|pick| {
            followers(pick).count() == 1 && followers(pick).all(|axis| is_whole(axis, pick))
        });
        let is_few = self.graph.ty(values).elements() * FEW <= map.shape.iter().product();
        if self.loops.is_empty() || !picks_whole_axes || !is_few || map.is_identity(&lengths) {
            return Ok(None);
        }
        // Whole last axes need no indices.
        let rows = (1..=(map.shape.len() - picks.len()).min(lengths.len()))
            .take_while(|&back| is_whole(lengths.len() - back, map.shape.len() - back))
            .count();
        let shape = self.graph.shape(values);
        let (shape, picked_axes) =
            (Shape::from_slice(&shape[..shape.len() - rows]), self.graph.shape(picks[0]).len());
        let mut direct = vec![old, values];
        for (&along, &length) in map.axes.iter().zip(&lengths).take(lengths.len() - rows) {
            let (source, axes) = match along.view_axis() {
                Some(pick) if pick < picks.len() => {
                    (picks[pick], (0..picked_axes).map(|axis| AxisMap::along(axis, 0, 1)).collect())
                }
                view_axis => {
                    let from = view_axis.map(|it| (it - picks.len() + picked_axes) as u8);
                    (
                        self.value(Op::Iota(length), &[])?,
                        [AxisMap { from, ..along }].into_iter().collect(),
                    )
                }
            };
            direct.push(self.view(source, &IndexMap { shape: shape.clone(), axes })?);
        }
        self.value(Op::Scatter { fold }, &direct).map(Some)
    }
}
