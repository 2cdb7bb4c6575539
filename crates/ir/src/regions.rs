//! The region rule of each operation: which box of an operand does a box of the result need?

use partita_base::{Region, Span, dense_strides};

use crate::{Graph, Linalg, Node, Op, along_rows};

/// The box of operand `arg` that a non-empty `region` of the node's first result depends on,
/// or `None` if it depends on no element of it.
pub fn needed_region(graph: &Graph, node: &Node, region: &Region, arg: usize) -> Option<Region> {
    let shape = graph.shape(node.args[arg]);
    if shape.contains(&0) {
        return None;
    }
    // The result's first `count` axes carry over; the operand's others are needed whole.
    let leading = |count: usize| {
        let mut needed = Region::whole(shape);
        needed[..count].copy_from_slice(&region[..count]);
        needed
    };
    let last = shape.len().saturating_sub(1);
    Some(match &node.op {
        Op::Input { .. } | Op::Constant { .. } | Op::Scalar(_) | Op::Iota(_) => return None,
        Op::Pcg64(_) => Region::whole(shape),
        Op::Map(_) => region.clone(),
        Op::View(map) => map.image(region),
        Op::Reshape(result) => reshaped(shape, result, region),
        Op::Update(map) if arg == 1 => map.preimage(region)?,
        Op::Update(map) => match map.footprint().filter(|box_| box_.elements() == map.elements()) {
            Some(written) => region.subtract(&written).into_iter().reduce(|a, b| a.hull(&b))?,
            None => region.clone(),
        },
        Op::Concat { axis } => {
            let start: usize = node.args[..arg].iter().map(|&part| graph.shape(part)[*axis]).sum();
            let common = region[*axis].intersect(Span::new(start, start + shape[*axis]));
            if common.is_empty() {
                return None;
            }
            region.with(*axis, Span::new(common.start - start, common.end - start))
        }
        Op::Reduce { axes, .. } => {
            let mut needed = Region::whole(shape);
            let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
            kept.zip(region.iter()).for_each(|(axis, &span)| needed[axis] = span);
            needed
        }
        Op::ArgReduce { .. } | along_rows!() => leading(last),
        Op::MatMul if arg == 0 => leading(last),
        Op::MatMul => leading(last - 1).with(last, region[last]),
        Op::Sparse(outline) => match outline.reach(region[0])? {
            reach if arg < outline.arrays() => outline.region(&reach, arg),
            reach => region.with(0, outline.seen(&reach, arg - outline.arrays())),
        },
        Op::Gather if arg > 0 => leading(shape.len()),
        Op::Gather => {
            let indexed = node.args.len() - 1;
            let mut needed = Region::whole(shape);
            needed[indexed..].copy_from_slice(&region[graph.shape(node.args[1]).len()..]);
            needed
        }
        Op::Linalg(Linalg::Solve | Linalg::LuSolve | Linalg::TriangularSolve { .. }) => {
            let needed = leading(region.len() - 2);
            if arg + 1 == node.args.len() { needed.with(last, region[last]) } else { needed }
        }
        Op::Scatter { .. } | Op::Linalg(_) | Op::Check(_) | Op::Host(_) => Region::whole(shape),
        Op::Start(_) | Op::Wait(_) | Op::Control(_) => Region::whole(shape),
    })
}

/// How many leading axes a reshape leaves as they are.
pub fn shared_axes(source: &[usize], result: &[usize]) -> usize {
    source.iter().zip(result).take_while(|(a, b)| a == b).count()
}

/// A box of `source` that holds `region` of its reshaped form as one run per leading index.
fn reshaped(source: &[usize], result: &[usize], region: &Region) -> Region {
    let shared = shared_axes(source, result);
    let mut needed = Region::whole(source);
    needed[..shared].copy_from_slice(&region[..shared]);
    if shared < source.len() {
        let strides = dense_strides(result);
        let flat = |index: fn(&Span) -> usize| -> usize {
            (shared..result.len()).map(|axis| index(&region[axis]) * strides[axis] as usize).sum()
        };
        let row: usize = source[shared + 1..].iter().product();
        needed[shared] = Span::new(flat(|s| s.start) / row, flat(|s| s.end - 1) / row + 1);
    }
    needed
}
