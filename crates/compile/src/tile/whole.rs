//! Tasks for operations that fuse with nothing: cut along batch axes and right-hand sides only.

use partita_base::{IndexMap, Kernel, Region, Span, Triangle};
use partita_ir::{Graph, Linalg, Node, Op, ValueId};
use partita_plan::{Operand, Owner, Step};
use smallvec::SmallVec;

use super::bands::Spread;
use super::block::Block;
use super::builder::{Body, Builder, array_view};
use super::ownership::overwritten_arg;
use super::scratch::empty_operand;
use super::stages::resolve;
use super::{
    Analysed, MOST_STEP_SECONDS, TileError, Tiling, cost, device, factor, grid, long_rows, loops,
    message, pieces, sweeps,
};

/// What a host function is taken to cost when the user gives no estimate.
const HOST_CALL_SECONDS: f64 = 1e-3;

/// No more tiles than this are made only so that a run can stop between them.
const MOST_BRIEF_TILES: usize = 64;

/// Fewer rows of a matrix do not repay another thread in finding its spectrum.
const SPECTRAL_ROWS: usize = 192;

/// Appends the tasks of `node`.
pub(super) fn emit<'a>(
    program: &'a Analysed,
    builder: &mut Builder<'a>,
    node: &'a Node,
    tiling: &Tiling,
    spread: Option<&Spread>,
) -> Result<(), TileError> {
    let graph = &program.graph;
    if let Op::Start(envelope) = &node.op {
        message::start(builder, node, envelope);
        return Ok(());
    }
    if let Op::Wait(envelope) = &node.op {
        message::wait(program, builder, node, envelope);
        return Ok(());
    }
    let is_uncut = device::takes_whole(graph, node, tiling);
    if (!is_uncut && factor::emit(program, builder, node, tiling)?)
        || sweeps::solve(program, builder, node, tiling)
        || pieces::emit(graph, builder, node, (tiling, spread))
        || long_rows::emit(graph, builder, node, (tiling, spread.map(|it| &it.rows)))
    {
        return Ok(());
    }
    let label = builder.label(vec![node.op.name()], node.source);
    let (domain, has_columns) = domain(graph, node);
    let whole = body(graph, builder, node, &domain, has_columns);
    let mut shape = domain.shape();
    if let Some(side) = tiling.tile {
        shape.iter_mut().for_each(|len| *len = side.min(*len));
    } else if let Some(axis) =
        (0..shape.len()).max_by_key(|&axis| (shape[axis] >= tiling.machines, usize::MAX - axis))
        && !is_uncut
    {
        let seconds = cost::seconds(&builder.task(whole, &label, Owner::default()).work);
        // Each tile of right-hand sides reads the whole matrix, which few columns cannot repay.
        let most = if has_columns && axis + 1 == shape.len() {
            shape[axis].div_ceil(64)
        } else {
            shape[axis]
        };
        // Thin tiles are slower, so these may be a few times longer than a block.
        let brief = ((seconds / (4.0 * MOST_STEP_SECONDS)) as usize).min(MOST_BRIEF_TILES);
        let parts = tiling.task_count(seconds, 2).max(brief / tiling.machines * tiling.machines);
        shape[axis] = grid::part_length(shape[axis], parts.min(most));
    }
    // On a large cluster, one task runs a rank's tiles.
    let block = shape.clone();
    let axis = (0..shape.len()).find(|&axis| tiling.is_wide && shape[axis] < domain[axis].len());
    axis.inspect(|&axis| shape[axis] = domain[axis].len().div_ceil(tiling.ranks).max(shape[axis]));
    let count = grid::count(&domain, &shape);
    super::check_task_count(builder, count)?;
    for (index, tile) in grid::boxes(&domain, &shape).enumerate() {
        let mut body = body(graph, builder, node, &tile, has_columns);
        if let Some(axis) = axis {
            body.loops.clear();
            loops::append_row(&mut body, tile[axis].len().div_ceil(block[axis]), true, |index| {
                let part = tile.with(axis, grid::part(tile[axis], block[axis], index));
                let steps =
                    self::body(graph, builder, node, &part, has_columns).loops.remove(0).steps;
                Block { steps, scratch_bytes: 0, sides: Vec::new() }
            });
        }
        // A device that cannot swap rows may still do the solves that follow.
        if tiling.devices.is_some_and(|it| !it.abilities.factors)
            && matches!(node.op, Op::Linalg(Linalg::LuSolve))
        {
            let swap = Body::once(vec![body.loops[0].steps.remove(0)]);
            builder.push(swap, &label, Owner { part: index, parts: count });
        }
        let task = builder.push(body, &label, Owner { part: index, parts: count });
        if let Op::Linalg(Linalg::Eigh { .. } | Linalg::Svd { .. }) = node.op
            && axis.is_none()
        {
            let order = graph.shape(node.args[0]).iter().rev().take(2).min().unwrap_or(&0);
            task.width =
                (order / SPECTRAL_ROWS).min(tiling.machines / count).clamp(1, tiling.cores());
        }
        if let Op::Host(call) = &node.op {
            task.work.fixed_seconds =
                call.nanoseconds.map_or(HOST_CALL_SECONDS, |ns| ns as f64 * 1e-9);
            task.ranks = call.ranks.clone();
        }
    }
    Ok(())
}

/// The axes along which the node can be cut, and whether the last is the right-hand sides.
fn domain(graph: &Graph, node: &Node) -> (Region, bool) {
    let Op::Linalg(kind) = node.op else { return (Region::default(), false) };
    let shape = graph.shape(node.args[node.args.len() - 1]);
    if shape.contains(&0) {
        return (Region::default(), false);
    }
    let mut domain = Region::whole(&shape[..shape.len() - 2]);
    let has_columns = matches!(
        kind,
        Linalg::LuSolve | Linalg::TriangularSolve { .. } | Linalg::BandedSolve { .. }
    );
    if has_columns {
        domain.0.push(Span::new(0, shape[shape.len() - 1]));
    }
    (domain, has_columns)
}

fn body(
    graph: &Graph,
    builder: &mut Builder,
    node: &Node,
    tile: &Region,
    has_columns: bool,
) -> Body {
    let batch = &tile[..tile.len() - usize::from(has_columns)];
    let overwritten = overwritten_arg(graph, node);
    let mut body = Body::default();
    let region_of = |value: ValueId, is_solution: bool| {
        let mut region = Region::whole(graph.shape(value));
        region[..batch.len()].copy_from_slice(batch);
        match is_solution && has_columns {
            true => region.with(region.len() - 1, tile[batch.len()]),
            false => region,
        }
    };
    let mut operand = |value: ValueId, region: &Region| match region.is_empty() {
        true => empty_operand(graph.dtype(value), &region.shape()),
        false => {
            let (value, view) = resolve(graph, value, IndexMap::window(region));
            array_view(builder.array(value), view)
        }
    };
    let args: SmallVec<[Operand; 3]> = (node.args.iter().enumerate())
        .map(|(index, &arg)| operand(arg, &region_of(arg, overwritten == Some(index))))
        .collect();
    let fresh: Vec<_> = node.results().skip(usize::from(overwritten.is_some())).collect();
    let results = fresh.iter().map(|&result| operand(result, &region_of(result, false)));
    let all: Vec<Operand> = args.iter().cloned().chain(results).collect();
    for result in fresh {
        let region = region_of(result, false);
        if !region.is_empty() {
            body.defines.push((builder.array(result), region));
        }
    }
    let calls = calls(node, all);
    let steps: Vec<Step> = calls
        .into_iter()
        .map(|(kernel, operands)| builder.step(kernel, operands, node.source))
        .collect();
    Body { defines: body.defines, ..Body::once(steps) }
}

/// The kernels that compute `node`, given its operands and then its results that are not in place.
fn calls(node: &Node, mut operands: Vec<Operand>) -> Vec<(Kernel, Vec<Operand>)> {
    let kernel = match &node.op {
        Op::Scatter { fold } => {
            operands.rotate_left(1);
            Kernel::Scatter { fold: *fold }
        }
        &Op::Scan(op) => Kernel::Scan(op),
        &Op::Sort { indices } => Kernel::Sort { indices },
        Op::Check(failure) => Kernel::Check(failure.clone()),
        Op::Host(call) => Kernel::Host { function: call.function, inputs: node.args.len() as u32 },
        Op::Linalg(Linalg::Lu) => Kernel::Lu { first_row: 0 },
        Op::Linalg(Linalg::LuSolve) => {
            let solve =
                |triangle, unit_diagonal| Kernel::TriangularSolve { triangle, unit_diagonal };
            let system = vec![operands[0].clone(), operands[2].clone()];
            return vec![
                (Kernel::SwapRows { first_row: 0 }, operands.split_off(1)),
                (solve(Triangle::Lower, true), system.clone()),
                (solve(Triangle::Upper, false), system),
            ];
        }
        &Op::Linalg(Linalg::TriangularSolve { triangle, unit_diagonal }) => {
            Kernel::TriangularSolve { triangle, unit_diagonal }
        }
        &Op::Linalg(Linalg::BandedSolve { below }) => Kernel::BandedSolve { below },
        Op::Linalg(Linalg::Cholesky) => Kernel::Cholesky,
        Op::Linalg(Linalg::Qr { .. }) => Kernel::Qr,
        Op::Linalg(Linalg::Eigh { .. }) => Kernel::Eigh,
        Op::Linalg(Linalg::Svd { .. }) => Kernel::Svd,
        Op::Control(_) => unreachable!("a graph is cut at its marks"),
        Op::Start(_) | Op::Wait(_) => unreachable!("a message calls no kernel"),
        Op::Linalg(Linalg::Solve) => unreachable!("rewriting expands every solve"),
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(_)
        | Op::Iota(_)
        | Op::Pcg64(_)
        | Op::Map(_)
        | Op::View(_)
        | Op::Reshape(_)
        | Op::Update(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | Op::Fft { .. }
        | Op::RealFft { .. }
        | Op::MatMul
        | Op::Sparse(_)
        | Op::Gather => unreachable!("{} is streamed", node.op.name()),
    };
    vec![(kernel, operands)]
}
