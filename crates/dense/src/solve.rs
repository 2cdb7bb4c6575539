//! Triangular solves.

use crate::copy::copy;
use crate::matrix::chunks;
use crate::product::matmul;
use crate::product::tile::{Factors, for_tile_size, next_tile_rows, tile_columns};
use crate::vector::Vector;
use crate::{Element, Matrix, Product, Workspace};

/// The largest triangle that is solved in register tiles, without splitting it further.
const TILED_SIDE: usize = 128;
/// The largest triangle that is solved element by element.
const SCALAR_SIDE: usize = 16;

/// Which elements of a square matrix a solve reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triangular {
    pub upper: bool,
    /// The diagonal is not read, and counts as ones.
    pub unit_diagonal: bool,
}

/// `b = inverse(a) @ b`.
pub(crate) fn solve<V: Vector>(
    mut a: Matrix<'_, V::Element>,
    mut b: Matrix<'_, V::Element>,
    form: Triangular,
    workspace: &mut Workspace,
) {
    assert!(a.shape() == [b.rows(); 2]);
    if form.upper {
        (a, b) = (a.reversed_rows().reversed_columns(), b.reversed_rows());
    }
    if !b.is_empty() {
        solve_lower::<V>(a, b, form.unit_diagonal, workspace);
    }
}

pub(crate) fn solve_lower<V: Vector>(
    a: Matrix<'_, V::Element>,
    b: Matrix<'_, V::Element>,
    unit: bool,
    workspace: &mut Workspace,
) {
    let n = a.rows();
    let tiled = b.columns() > 1 && !V::Element::COMPLEX;
    if tiled && n <= TILED_SIDE && solve_tiled::<V>(a, b, unit, workspace) {
        return;
    }
    if n <= SCALAR_SIDE {
        return substitute::<V>(a, b, unit);
    }
    let half = (n / 2).next_multiple_of(if n > TILED_SIDE { 48 } else { 8 });
    let (top, bottom) = (b.row_range(0..half), b.row_range(half..n));
    solve_lower::<V>(a.block(0..half, 0..half), top, unit, workspace);
    matmul::<V>([a.block(half..n, 0..half), top, bottom], Product::SUBTRACT, workspace);
    solve_lower::<V>(a.block(half..n, half..n), bottom, unit, workspace);
}

fn substitute<V: Vector>(a: Matrix<'_, V::Element>, b: Matrix<'_, V::Element>, unit: bool) {
    let mut solved = [V::Element::ZERO; SCALAR_SIDE];
    for column in 0..b.columns() {
        for row in 0..a.rows() {
            let terms = solved[..row].iter().enumerate();
            let rest = terms.fold(b.get(row, column), |rest, (k, &x)| rest - a.get(row, k) * x);
            solved[row] = if unit { rest } else { rest.over(a.get(row, row)) };
            b.set(row, column, solved[row]);
        }
    }
}

/// Solves one strip of columns after another in a gapless copy. It multiplies by the reciprocals
/// of the diagonal, so it does nothing and gives `false` if one of them overflows.
fn solve_tiled<V: Vector>(
    a: Matrix<'_, V::Element>,
    b: Matrix<'_, V::Element>,
    unit: bool,
    workspace: &mut Workspace,
) -> bool {
    let n = a.rows();
    workspace.with_slice(n * (tile_columns::<V>() + 1), |scratch, _| {
        let (scratch, scales) = scratch.split_at_mut(n * tile_columns::<V>());
        for (i, scale) in scales.iter_mut().enumerate() {
            match if unit { Some(V::Element::ONE) } else { a.get(i, i).reciprocal() } {
                Some(reciprocal) => *scale = reciprocal,
                None => return false,
            }
        }
        for columns in chunks(b.columns(), tile_columns::<V>()) {
            let (b, vectors) = (b.column_range(columns.clone()), columns.len().div_ceil(V::LANES));
            let strip = Matrix::row_major(scratch, n, vectors * V::LANES);
            // Stale padding could hold subnormals, which are slow.
            strip.column_range(b.columns()..strip.columns()).fill_with(|_, _| V::Element::ZERO);
            copy::<V>(b, strip.column_range(0..b.columns()));
            let mut row = 0;
            while row < n {
                let rows = next_tile_rows(n - row);
                for_tile_size!(solve_tile::<V>(rows, vectors)(&a, &strip, scales, row));
                row += rows;
            }
            copy::<V>(strip.column_range(0..b.columns()), b);
        }
        true
    })
}

/// Solves `ROWS` rows of the gapless `strip` from `first` on, given those above them.
#[inline(always)]
fn solve_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    a: &Matrix<'_, V::Element>,
    strip: &Matrix<'_, V::Element>,
    scales: &[V::Element],
    first: usize,
) {
    V::enter(
        #[inline(always)]
        move || {
            let (end, width) = (first + ROWS, VECTORS * V::LANES);
            let (corner, scales) = (a.block(first..end, first..end), &scales[first..end]);
            assert!(end <= strip.rows() && strip.columns() == width);
            let factors = Factors {
                depth: first,
                a: a.address(first, 0),
                a_row_stride: a.row_stride(),
                a_column_stride: a.column_stride(),
                b: strip.address(0, 0),
                b_row_stride: width as isize,
            };
            let place = strip.address(first, 0);
            // SAFETY: the tile's rows, and all above and left of them, are inside both views.
            unsafe {
                let mut tile = factors.multiply::<V, ROWS, VECTORS>(V::LANES, factors.upcoming(0));
                for i in 0..ROWS {
                    for j in 0..VECTORS {
                        let place = place.add(i * width + j * V::LANES);
                        let rest = V::load(place).sub_product(tile[i][j], V::splat(Element::ONE));
                        let solved = rest.mul(V::splat(scales[i]));
                        solved.store(place);
                        for (below, sums) in tile.iter_mut().enumerate() {
                            if below > i {
                                let factor = V::splat(corner.get(below, i));
                                sums[j] = sums[j].add_product(factor, solved);
                            }
                        }
                    }
                }
            }
        },
    );
}
