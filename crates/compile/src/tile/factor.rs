//! Chooses the tiles for the LU or Cholesky factorisation of one large matrix, and makes a task of each for LU.
//!
//! The tasks are listed in textbook order. Look-ahead comes from the schedule.

use partita_base::{Kernel, Region, Span, Triangle};
use partita_ir::{Linalg, Node, Op};
use partita_plan::{ArrayId, Operand, Owner};

use super::builder::{Body, Builder, Label, array_box};
use super::{Analysed, TileError, Tiling, cholesky, grid, panels};

pub(super) const SUBTRACT_PRODUCT: Kernel =
    Kernel::MatMul { negate: true, accumulate: true, lower_only: false };

/// Along one side of a Cholesky factor, unless it is huge. Planning takes time as the cube of this.
const MOST_TILES: f64 = 80.0;
const MOST_WIDE_TILES: f64 = 48.0;

/// One core gains nothing from tiles, but a run can stop only between them.
const LARGEST_UNTILED: usize = 4096;
const MOST_TILES_ALONE: usize = 24;

/// Appends the tasks of `node` and gives true, if it is a factorisation worth tiling.
pub(super) fn emit<'a>(
    program: &'a Analysed,
    builder: &mut Builder<'a>,
    node: &'a Node,
    tiling: &Tiling,
) -> Result<bool, TileError> {
    let Op::Linalg(kind @ (Linalg::Lu | Linalg::Cholesky)) = node.op else { return Ok(false) };
    let ty = program.graph.ty(node.args[0]);
    let &[order, _] = &ty.shape[..] else { return Ok(false) };
    if kind == Linalg::Lu && panels::suits(order, tiling) {
        return panels::lu(builder, node, order, tiling).map(|()| true);
    }
    let machines = tiling.machines as f64;
    let side = tiling.tile.unwrap_or_else(|| {
        let side = if kind == Linalg::Lu {
            (order as f64 / (4.0 * machines)).clamp(128.0, 512.0)
        } else if tiling.is_wide {
            let tiles = (4.0 * (tiling.ranks as f64).sqrt()).clamp(16.0, MOST_WIDE_TILES);
            (order as f64 / tiles).max(192.0)
        } else {
            (order as f64 / (5.0 * machines.sqrt()).min(MOST_TILES)).clamp(192.0, 2048.0)
        };
        match tiling.machines {
            1 if order <= LARGEST_UNTILED => order,
            1 => (side as usize).max(order / MOST_TILES_ALONE).next_multiple_of(32),
            _ => (side as usize).next_multiple_of(32),
        }
    });
    // A tiled complex Cholesky would need conjugated products.
    if order <= side || (kind == Linalg::Cholesky && ty.dtype.is_complex()) {
        return Ok(false);
    }
    let count = order.div_ceil(side);
    let tasks =
        count.saturating_pow(2).saturating_mul(if kind == Linalg::Lu { 3 } else { count }) / 6;
    super::check_task_count(builder, tasks)?;
    let Some(pivots) = node.results().nth(1) else {
        let clears_upper = !program.demand.is_lower_only(node.result());
        cholesky::emit(builder, node, (order, side), tiling, clears_upper);
        return Ok(true);
    };
    let pivots = builder.array(pivots);
    let mut tiles = Tiles {
        matrix: builder.array(node.result()),
        label: builder.label(vec![node.op.name()], node.source),
        spans: grid::parts(Span::new(0, order), side),
        ranks: tiling.ranks,
        builder,
    };
    tiles.lu(pivots, order);
    Ok(true)
}

struct Tiles<'t, 'a> {
    builder: &'t mut Builder<'a>,
    matrix: ArrayId,
    label: Label,
    spans: Vec<Span>,
    ranks: usize,
}

impl Tiles<'_, '_> {
    fn tile(&self, rows: Span, columns: Span) -> Operand {
        array_box(self.matrix, &Region::from_iter([rows, columns]))
    }

    fn push(
        &mut self,
        calls: Vec<(Kernel, Vec<Operand>)>,
        defines: Option<(ArrayId, Region)>,
        owner: usize,
    ) {
        let step = |(kernel, operands)| self.builder.step(kernel, operands, self.label.source);
        let mut body = Body::once(calls.into_iter().map(step).collect());
        body.defines.extend(defines);
        self.builder.push(body, &self.label, Owner { part: owner, parts: self.ranks });
    }

    /// By panels of columns, each pivoted over all its rows, dealt to the ranks in turn.
    fn lu(&mut self, pivots: ArrayId, order: usize) {
        let spans = self.spans.clone();
        let swap = |this: &Self, steps: Span, columns: Span| {
            let rows = this.tile(Span::new(steps.start, order), columns);
            let operands = vec![array_box(pivots, &Region::from_iter([steps])), rows];
            (Kernel::SwapRows { first_row: steps.start }, operands)
        };
        for (k, &panel) in spans.iter().enumerate() {
            let (steps, below) = (Region::from_iter([panel]), Span::new(panel.end, order));
            let operands =
                vec![self.tile(Span::new(panel.start, order), panel), array_box(pivots, &steps)];
            self.push(
                vec![(Kernel::Lu { first_row: panel.start }, operands)],
                Some((pivots, steps)),
                k % self.ranks,
            );
            for (j, &columns) in spans.iter().enumerate().skip(k + 1) {
                let solve =
                    Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: true };
                let top = self.tile(panel, columns);
                let calls = vec![
                    swap(self, panel, columns),
                    (solve, vec![self.tile(panel, panel), top.clone()]),
                    (
                        SUBTRACT_PRODUCT,
                        vec![self.tile(below, panel), top, self.tile(below, columns)],
                    ),
                ];
                self.push(calls, None, j % self.ranks);
            }
        }
        for (j, &columns) in spans.iter().enumerate().filter(|(_, columns)| columns.end < order) {
            self.push(
                vec![swap(self, Span::new(columns.end, order), columns)],
                None,
                j % self.ranks,
            );
        }
    }
}
