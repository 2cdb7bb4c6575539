//! Cholesky's factorisation by square tiles, which are dealt to a grid of ranks in turn along both axes.
//!
//! On a large cluster all the cores of a rank share each task, since the diagonal's follow one another.

use partita_base::{Kernel, MapProgram, Region, Scalar, Span, Triangle};
use partita_ir::Node;
use partita_plan::{ArrayId, Owner};

use super::builder::{Body, Builder, Label};
use super::factor::SUBTRACT_PRODUCT;
use super::rounds::{Calls, tile};
use super::tournament::transposed;
use super::{Tiling, grid};

/// Fewer rows do not repay another core.
const FEWEST_ROWS: usize = 16;
/// The least side of the squares into which cores cut a tile on the diagonal.
const SMALLEST_SQUARE: usize = 64;

struct Tiles<'t, 'a> {
    builder: &'t mut Builder<'a>,
    matrix: ArrayId,
    label: Label,
}

pub(super) fn emit<'a>(
    builder: &mut Builder<'a>,
    node: &'a Node,
    (order, side): (usize, usize),
    tiling: &Tiling,
    clears_upper: bool,
) {
    let (matrix, label) =
        (builder.array(node.result()), builder.label(vec![node.op.name()], node.source));
    let (spans, ranks) = (grid::parts(Span::new(0, order), side), tiling.ranks);
    let rows = (1..=ranks.isqrt()).rev().find(|&rows| ranks.is_multiple_of(rows)).unwrap_or(1);
    let mut this = Tiles { builder, matrix, label };
    let mut push = |(i, j): (usize, usize), work: &dyn Fn(&mut Tiles, &mut Body)| {
        let (mut body, part) = (Body::default(), (i % rows) * (ranks / rows) + j % (ranks / rows));
        work(&mut this, &mut body);
        this.builder.push(body, &this.label, Owner { part, parts: ranks });
    };
    for (k, &pivot) in spans.iter().enumerate() {
        push((k, k), &|this, body| this.factor(body, pivot));
        for (i, &row) in spans.iter().enumerate().skip(k + 1) {
            push((i, k), &|this, body| this.divide(body, pivot, row));
            if clears_upper {
                push((k, i), &|this, body| {
                    body.defines.push((matrix, Region::from_iter([pivot, row])));
                    this.clear(body, pivot, row);
                });
            }
        }
        for (j, &columns) in spans.iter().enumerate().skip(k + 1) {
            push((j, j), &|this, body| this.update_triangle(body, pivot, columns));
            for (i, &rows) in spans.iter().enumerate().skip(j + 1) {
                push((i, j), &|this, body| {
                    let product = |rows| product(matrix, SUBTRACT_PRODUCT, [pivot, rows, columns]);
                    this.shared(body, rows, &product);
                });
            }
        }
    }
}

fn product(matrix: ArrayId, kernel: Kernel, [pivot, rows, columns]: [Span; 3]) -> Calls {
    let factors = [tile(matrix, rows, pivot), transposed(matrix, columns, pivot)];
    vec![(kernel, factors.into_iter().chain([tile(matrix, rows, columns)]).collect())]
}

impl Tiles<'_, '_> {
    fn shared(&mut self, body: &mut Body, rows: Span, calls: &dyn Fn(Span) -> Calls) {
        let length = rows.len().div_ceil(self.builder.cores).max(FEWEST_ROWS);
        self.builder.append_rounds((body, &self.label), (rows, length), calls);
    }

    /// The side of squares that give each core about one in the lower half of a tile.
    fn square(&self, span: Span) -> usize {
        span.len().div_ceil((2 * self.builder.cores - 1).isqrt()).max(SMALLEST_SQUARE)
    }

    fn clear(&mut self, body: &mut Body, rows: Span, columns: Span) {
        let (matrix, dtype) = (self.matrix, self.builder.ty(self.matrix).dtype);
        let clear = Kernel::Map(MapProgram::fill(Scalar::from_int(dtype, 0)));
        self.shared(body, rows, &|rows| vec![(clear.clone(), vec![tile(matrix, rows, columns)])]);
    }

    fn divide(&mut self, body: &mut Body, pivot: Span, rows: Span) {
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: false };
        let matrix = self.matrix;
        self.shared(body, rows, &|rows| {
            vec![(solve.clone(), vec![tile(matrix, pivot, pivot), transposed(matrix, rows, pivot)])]
        });
    }

    /// One loop for each diagonal of squares.
    fn update_triangle(&mut self, body: &mut Body, pivot: Span, span: Span) {
        let (matrix, side) = (self.matrix, self.square(span));
        for below in (0..span.len()).step_by(side) {
            let kernel = Kernel::MatMul { negate: true, accumulate: true, lower_only: below == 0 };
            let rounds = (Span::new(span.start + below, span.end), side);
            self.builder.append_rounds((body, &self.label), rounds, &|rows| {
                let first = rows.start - below;
                let columns = Span::new(first, span.end.min(first + side));
                product(matrix, kernel.clone(), [pivot, rows, columns])
            });
        }
    }

    fn factor(&mut self, body: &mut Body, span: Span) {
        for pivot in grid::parts(span, self.square(span)) {
            let call = (Kernel::Cholesky, vec![tile(self.matrix, pivot, pivot)]);
            let once = (pivot, pivot.len());
            self.builder.append_rounds((body, &self.label), once, &|_| vec![call.clone()]);
            let rest = Span::new(pivot.end, span.end);
            if !rest.is_empty() {
                self.divide(body, pivot, rest);
                self.clear(body, pivot, rest);
                self.update_triangle(body, pivot, rest);
            }
        }
    }
}
