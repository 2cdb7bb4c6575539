//! Matrix products: the choice of an orientation and a method.

mod blocked;
mod complex;
mod matvec;
pub(crate) mod tile;

pub(crate) use complex::complex_matmul;

use crate::copy::copy;
use crate::vector::Vector;
use crate::{Element, Matrix, Workspace};

/// A product whose output has a side this short is bound by memory.
const SKINNY: usize = 2 * tile::TILE_ROWS;

/// How a product reaches its output: `c = ±a @ b`, or `c += ±a @ b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Product {
    pub negate: bool,
    pub accumulate: bool,
    /// What lies above the diagonal may be left with any value.
    pub lower_only: bool,
}

impl Product {
    pub const STORE: Product = Product { negate: false, accumulate: false, lower_only: false };
    pub const SUBTRACT: Product = Product { negate: true, accumulate: true, lower_only: false };

    fn sign<T: Element>(self) -> T {
        if self.negate { -T::ONE } else { T::ONE }
    }

    /// The same product for a later part of the inner axis.
    fn continued(self, inner_start: usize) -> Product {
        Product { accumulate: self.accumulate || inner_start > 0, ..self }
    }
}

/// The part of the output that is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    All,
    Lower,
    Upper,
}

/// Checks the shapes, and does the whole product if it has no terms.
#[inline(always)]
fn is_trivial<T: Element>([a, b, c]: [Matrix<'_, T>; 3], how: Product) -> bool {
    assert!(a.columns() == b.rows() && c.shape() == [a.rows(), b.columns()]);
    if a.columns() == 0 && !how.accumulate {
        c.fill_with(|_, _| T::ZERO);
    }
    a.is_empty() || b.is_empty()
}

/// The product of `a` and `b` into `c`, for any element type.
#[inline]
pub(crate) fn matmul<V: Vector>(
    operands: [Matrix<'_, V::Element>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    if V::Element::COMPLEX {
        complex_matmul(operands, how, workspace);
    } else {
        real_matmul::<V>(operands, how, workspace);
    }
}

fn real_matmul<V: Vector>(
    [mut a, mut b, mut c]: [Matrix<'_, V::Element>; 3],
    how: Product,
    workspace: &mut Workspace,
) {
    if is_trivial([a, b, c], how) {
        return;
    }
    if a.column_stride() == -1 || b.row_stride() == -1 {
        (a, b) = (a.reversed_columns(), b.reversed_rows());
    }
    if !how.lower_only && (a.row_stride() == -1 || c.row_stride() == -1) {
        (a, c) = (a.reversed_rows(), c.reversed_rows());
    }
    if !how.lower_only && (b.column_stride() == -1 || c.column_stride() == -1) {
        (b, c) = (b.reversed_columns(), c.reversed_columns());
    }
    let [rows, columns] = c.shape();
    // Vectors run along the output's rows, so these should be gapless. A skinny product costs
    // about as much as a pass over its large factor, so there that factor's layout decides.
    let is_skinny = |short: usize, long: usize| {
        short <= SKINNY && long >= 4 * short && a.columns() >= 4 * short
    };
    let turn = match (rows, columns) {
        (_, 1) => false,
        (1, _) => true,
        _ if is_skinny(columns, rows) => !a.has_gapless_rows(),
        _ if is_skinny(rows, columns) => !b.has_gapless_rows(),
        _ => !c.has_gapless_rows(),
    };
    let mut part = if how.lower_only { Part::Lower } else { Part::All };
    if turn {
        (a, b, c) = (b.transposed(), a.transposed(), c.transposed());
        part = if how.lower_only { Part::Upper } else { Part::All };
    }
    if c.columns() == 1 {
        matvec::matvec::<V>([a, b, c], how, workspace);
    } else if c.columns() <= V::LANES / 4 && a.has_gapless_rows() && a.columns() >= 8 * V::LANES {
        matvec::column_by_column::<V>([a, b, c], how, workspace);
    } else if c.has_gapless_rows() {
        blocked::multiply::<V>([a, b, c], how, part, workspace);
    } else {
        workspace.with_matrix(c.shape(), |staged, workspace| {
            if how.accumulate {
                copy::<V>(c, staged);
            }
            blocked::multiply::<V>([a, b, staged], how, part, workspace);
            copy::<V>(staged, c);
        });
    }
}

/// Calls `body` with `matrix` itself, or, if `stage` is set, with a row-major copy.
#[inline(always)]
fn with_staged<V: Vector>(
    matrix: Matrix<'_, V::Element>,
    stage: bool,
    workspace: &mut Workspace,
    mut body: impl FnMut(Matrix<'_, V::Element>, &mut Workspace),
) {
    if stage {
        workspace.with_matrix(matrix.shape(), |staged, workspace| {
            copy::<V>(matrix, staged);
            body(staged, workspace);
        });
    } else {
        body(matrix, workspace);
    }
}
