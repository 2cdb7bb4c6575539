//! Which elements of each value anything depends on. No task computes the others.

use partita_base::{AxisMap, BinaryFn, Func, IndexMap, Region, Triangle};
use partita_ir::{Graph, Linalg, Node, Op, ValueId, along_rows, needed_region};

use super::ownership::is_whole;

pub(super) struct Demand {
    regions: Vec<Option<Region>>,
    above_diagonal: Vec<bool>,
    read_whole: Vec<bool>,
}

impl Demand {
    pub(super) fn of(graph: &Graph) -> Demand {
        let count = graph.value_count();
        let [above_diagonal, read_whole] = [(); 2].map(|()| vec![false; count]);
        let mut demand = Demand { regions: vec![None; count], above_diagonal, read_whole };
        for &output in &graph.outputs {
            demand.read_whole[output.index()] = true;
            demand.add(output, Region::whole(graph.shape(output)), true);
        }
        for node in graph.nodes().iter().rev() {
            if !demand.is_live(node) {
                continue;
            }
            if let Some(lower) = mirrored(graph, node) {
                // The transposed view reads through to `lower`, and only below its diagonal.
                let whole = Region::whole(graph.shape(lower));
                demand.add(node.args[0], whole.clone(), true);
                demand.add(lower, whole, false);
                continue;
            }
            let runs_whole = is_whole(graph, node) || node.op.has_effect();
            if runs_whole && !matches!(node.op, Op::Wait(_)) {
                for result in node.results() {
                    demand.add(result, Region::whole(graph.shape(result)), false);
                }
            }
            for (index, &arg) in node.args.iter().enumerate() {
                let needed = match node.results().next().and_then(|result| demand.region(result)) {
                    Some(region) if !runs_whole => needed_region(graph, node, region, index),
                    _ => Some(Region::whole(graph.shape(arg))),
                };
                if let Some(needed) = needed {
                    let above = !demand.reads_lower_only(graph, node, index);
                    demand.add(arg, needed, above);
                    demand.read_whole[arg.index()] |= demand.reads_whole(graph, node, index);
                }
            }
        }
        demand
    }

    /// Whether the node has to run.
    pub(super) fn is_live(&self, node: &Node) -> bool {
        node.op.has_effect() || node.results().any(|result| self.region(result).is_some())
    }

    /// A box that holds every needed element.
    pub(super) fn region(&self, value: ValueId) -> Option<&Region> {
        self.regions[value.index()].as_ref()
    }

    /// Whether the value is a matrix of which only the lower triangle is needed.
    pub(super) fn is_lower_only(&self, value: ValueId) -> bool {
        !self.above_diagonal[value.index()] && self.region(value).is_some_and(|r| r.len() == 2)
    }

    /// Whether it is certain that something reads every element of the value, with no gaps.
    pub(super) fn is_read_whole(&self, value: ValueId) -> bool {
        self.read_whole[value.index()]
    }

    fn reads_whole(&self, graph: &Graph, node: &Node, arg: usize) -> bool {
        let covers = match &node.op {
            Op::Gather | Op::Scatter { .. } => {
                return arg > 0 && self.region(node.result()).is_some();
            }
            Op::View(map) => {
                let is_unit = |axis: &AxisMap| axis.step.abs() <= 1;
                let is_own = |(at, axis): (usize, &AxisMap)| {
                    axis.from.is_none() || map.axes[..at].iter().all(|a| a.from != axis.from)
                };
                map.axes.iter().all(is_unit)
                    && map.axes.iter().enumerate().all(is_own)
                    && map.footprint() == Some(Region::whole(graph.shape(node.args[0])))
            }
            Op::Update(_) => arg == 1,
            Op::Map(_)
            | Op::Reshape(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | Op::MatMul => true,
            along_rows!()
            | Op::Sparse(_)
            | Op::Input { .. }
            | Op::Constant { .. }
            | Op::Scalar(_)
            | Op::Iota(_)
            | Op::Pcg64(_)
            | Op::Linalg(_)
            | Op::Check(_)
            | Op::Host(_)
            | Op::Start(_)
            | Op::Wait(_)
            | Op::Control(_) => false,
        };
        covers && self.is_read_whole(node.result()) && self.region(node.result()).is_some()
    }

    fn add(&mut self, value: ValueId, region: Region, above_diagonal: bool) {
        if region.is_empty() {
            return;
        }
        self.above_diagonal[value.index()] |= above_diagonal;
        let known = &mut self.regions[value.index()];
        *known = Some(known.as_ref().map_or_else(|| region.clone(), |known| known.hull(&region)));
    }

    fn reads_lower_only(&self, graph: &Graph, node: &Node, arg: usize) -> bool {
        if graph.shape(node.args[arg]).len() != 2 {
            return false;
        }
        match &node.op {
            Op::Linalg(Linalg::Cholesky) => true,
            Op::Linalg(Linalg::TriangularSolve { triangle, .. }) => {
                arg == 0 && *triangle == Triangle::Lower
            }
            Op::Map(_) => self.is_lower_only(node.result()),
            Op::View(map) if map.axes[0] == map.axes[1] => true,
            Op::Reshape(_)
            | Op::Update(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::ArgReduce { .. }
            | along_rows!()
            | Op::MatMul
            | Op::Gather
            | Op::Pcg64(_)
            | Op::Sparse(_)
            | Op::Scatter { .. }
            | never_a_stage!() => false,
        }
    }
}

/// The matrix whose lower triangle the node copies to both halves, if it is such a node.
fn mirrored(graph: &Graph, node: &Node) -> Option<ValueId> {
    let (Op::Map(Func::Select), &[mask, lower, upper]) = (&node.op, &node.args[..]) else {
        return None;
    };
    let shape = graph.shape(lower);
    let (mask, upper) = (graph.producer(mask), graph.producer(upper));
    let is_mirror = shape.len() == 2
        && mask.op == Op::Map(Func::Binary(BinaryFn::Le))
        && graph.is_index_along(mask.args[0], 1)
        && graph.is_index_along(mask.args[1], 0)
        && upper.op == Op::View(IndexMap::matrix_transpose(shape))
        && upper.args[0] == lower;
    is_mirror.then_some(lower)
}
