//! The order of a map's loops, chosen so that neighbouring work-items touch neighbouring memory.

use partita_base::{LoopAxis, LoopNest};

use super::View;

/// Steps count elements.
pub(crate) struct Nest {
    /// It has at least one loop.
    pub kept: LoopNest,
    pub reduced: LoopNest,
    /// Whether the largest operand's closest elements lie along a reduced axis.
    pub reduces_inner: bool,
}

impl Nest {
    /// The axes along which the operand at position `reducing` stands still are reduced.
    pub(crate) fn new(views: &[View], reducing: Option<usize>) -> Nest {
        let shape = &views[0].shape;
        let footprint = |&at: &usize| {
            let moving = shape.iter().zip(&views[at].strides).filter(|&(_, &stride)| stride != 0);
            (!views[at].counter, moving.map(|(len, _)| len).product::<usize>())
        };
        // Of equals this is the last, so an output.
        let largest = (0..views.len()).max_by_key(footprint).expect("a map has an output");
        let loops = LoopNest::new(shape, |axis| views.iter().map(move |view| view.strides[axis]))
            .ordered_by(|axis| (axis.steps[largest] == 0, axis.steps[largest].abs()));
        let is_reduced = |axis: &LoopAxis| reducing.is_some_and(|at| axis.steps[at] == 0);
        let reduces_inner = loops.axes.last().is_some_and(is_reduced);
        let [reduced, mut kept] = loops.partition(is_reduced).map(LoopNest::merged_in_order);
        if kept.axes.is_empty() {
            kept.axes.push(LoopAxis { len: 1, steps: vec![0; views.len()].into() });
        }
        Nest { kept, reduced, reduces_inner }
    }
}
