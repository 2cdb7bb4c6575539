//! The order of a map's axes, chosen so that neighbouring work-items touch neighbouring memory.

use super::View;

#[derive(Clone)]
pub(crate) struct Axis {
    pub len: usize,
    /// One for each operand.
    pub strides: Vec<isize>,
}

/// Axes, innermost first, with those merged that every operand walks as one.
pub(crate) struct Nest {
    pub kept: Vec<Axis>,
    pub reduced: Vec<Axis>,
    /// Whether the largest operand's closest elements lie along a reduced axis.
    pub reduces_inner: bool,
}

impl Nest {
    /// `reduced` marks axes of the operands' common shape.
    pub(crate) fn new(views: &[View], reduced: &[bool]) -> Nest {
        let shape = &views[0].shape;
        let footprint = |view: &&View| {
            let moving = shape.iter().zip(&view.strides).filter(|&(_, &stride)| stride != 0);
            (!view.counter, moving.map(|(len, _)| len).product::<usize>())
        };
        // Of equals this is the last, so an output.
        let largest = views.iter().max_by_key(footprint).expect("a map has an output");
        let mut order: Vec<usize> = (0..shape.len()).rev().filter(|&at| shape[at] > 1).collect();
        order.sort_by_key(|&at| (largest.strides[at] == 0, largest.strides[at].abs()));
        let reduces_inner = order.first().is_some_and(|&at| reduced[at]);
        let mut nest = Nest { kept: Vec::new(), reduced: Vec::new(), reduces_inner };
        for at in order {
            let axes = if reduced[at] { &mut nest.reduced } else { &mut nest.kept };
            let strides: Vec<isize> = views.iter().map(|view| view.strides[at]).collect();
            let continues = |inner: &&mut Axis| {
                inner.strides.iter().zip(&strides).all(|(&a, &b)| a * inner.len as isize == b)
            };
            match axes.last_mut().filter(continues) {
                Some(inner) => inner.len *= shape[at],
                None => axes.push(Axis { len: shape[at], strides }),
            }
        }
        if nest.kept.is_empty() {
            nest.kept.push(Axis { len: 1, strides: vec![0; views.len()] });
        }
        nest
    }
}

pub(crate) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}
