//! Products in cache-sized blocks.
//!
//! A block of `b`, packed one tile's columns after another, stays in the second-level cache while
//! the rows of `a` stream past it. Those are read where they lie, unless they are not gapless.

use super::tile::{
    Factors, Strip, TILE_ROWS, for_tile_size, multiply_strip, next_tile_rows, tile_columns,
};
use super::{Part, Product, SKINNY, with_staged};
use crate::copy::{copy, copy_run};
use crate::matrix::chunks;
use crate::vector::{Vector, prefetch};
use crate::{Matrix, Workspace};

/// The longest run of the inner axis that one tile sums.
const DEPTH: usize = 256;
/// The most distant rows of `b` that are read where they lie, all at once.
const STREAMS: usize = 16;
/// The most rows of `a` that are copied at once.
const STAGED_ROWS: usize = 170 * TILE_ROWS;
/// An operand that spans no more bytes than this gains nothing from a copy.
const COMPACT_BYTES: usize = 128 << 10;

/// Half of the second-level cache that CPUs with vectors of this width have.
const fn block_bytes<V: Vector>() -> usize {
    if size_of::<V>() >= 64 { 512 << 10 } else { 256 << 10 }
}

/// The least multiple of `unit` that cuts `len` into no more pieces than `limit` does.
#[inline(always)]
fn even_step(len: usize, limit: usize, unit: usize) -> usize {
    if len <= limit { len } else { len.div_ceil(len.div_ceil(limit)).next_multiple_of(unit) }
}

/// Multiplies non-empty operands into an output with gapless rows.
#[inline]
pub(super) fn multiply<V: Vector>(
    [a, b, c]: [Matrix<'_, V::Element>; 3],
    how: Product,
    part: Part,
    workspace: &mut Workspace,
) {
    assert!(c.has_gapless_rows());
    let ([rows, columns], width) = (c.shape(), tile_columns::<V>());
    let size = size_of::<V::Element>();
    let mut depth = even_step(a.columns(), DEPTH, V::LANES);
    let is_compact = |stride: isize| depth * stride.unsigned_abs() * size <= COMPACT_BYTES;
    let (compact_a, compact_b) = (is_compact(a.column_stride()), is_compact(b.row_stride()));
    let stage_a = !a.has_gapless_rows() && !compact_a;
    let pack_b =
        !b.has_gapless_rows() || (rows > SKINNY && depth > STREAMS && (rows > 128 || !compact_b));
    if !pack_b && compact_a && compact_b && depth == a.columns() {
        let block = Block { a, c, how, part, diagonal: 0 };
        // SAFETY: `b` has gapless rows and suits `a` and `c`.
        return unsafe { block.multiply::<V>(b.address(0, 0), b.row_stride(), width) };
    }
    if !pack_b && !compact_b {
        depth = depth.min(STREAMS);
    }
    let mirrored = a.address(0, 0) == b.address(0, 0)
        && rows == columns
        && [a.row_stride(), a.column_stride()] == [b.column_stride(), b.row_stride()];
    let shared_depth = block_bytes::<V>() / (columns * size);
    if mirrored && stage_a && width >= 16 && shared_depth >= DEPTH / 4 {
        let depth = even_step(a.columns(), shared_depth.min(DEPTH), 1);
        for inner in chunks(a.columns(), depth) {
            multiply_gram::<V>(
                b.row_range(inner.clone()),
                c,
                how.continued(inner.start),
                part,
                workspace,
            );
        }
        return;
    }
    let row_step = if stage_a { even_step(rows, STAGED_ROWS, TILE_ROWS) } else { rows };
    let column_step = match depth * columns * size <= block_bytes::<V>() {
        true => columns,
        false => even_step(columns, block_bytes::<V>() / (depth * size), width),
    };
    for rows in chunks(rows, row_step) {
        for inner in chunks(a.columns(), depth) {
            let how = how.continued(inner.start);
            let a = a.block(rows.clone(), inner.clone());
            with_staged::<V>(a, stage_a, workspace, |a, workspace| {
                for columns in chunks(columns, column_step) {
                    let b = b.block(inner.clone(), columns.clone());
                    let c = c.block(rows.clone(), columns.clone());
                    let diagonal = rows.start as isize - columns.start as isize;
                    let block = Block { a, c, how, part, diagonal };
                    if pack_b {
                        with_packed::<V>(b, workspace, |packed| block.multiply_packed::<V>(packed));
                    } else {
                        // SAFETY: `b` has gapless rows and suits `a` and `c`.
                        unsafe { block.multiply::<V>(b.address(0, 0), b.row_stride(), width) };
                    }
                }
            });
        }
    }
}

/// Multiplies the transpose of `b` by `b`, with one packed copy serving as both factors.
fn multiply_gram<V: Vector>(
    b: Matrix<'_, V::Element>,
    c: Matrix<'_, V::Element>,
    how: Product,
    part: Part,
    workspace: &mut Workspace,
) {
    let (depth, width) = (b.rows(), tile_columns::<V>());
    assert!(c.shape() == [b.columns(); 2]);
    with_packed::<V>(b, workspace, |packed| {
        for (tile, rows) in chunks(c.rows(), width).enumerate() {
            let a = packed.block(tile * depth..(tile + 1) * depth, 0..rows.len()).transposed();
            let block = Block { a, diagonal: rows.start as isize, c: c.row_range(rows), how, part };
            block.multiply_packed::<V>(packed);
        }
    });
}

#[derive(Clone, Copy)]
struct Block<'a, T> {
    a: Matrix<'a, T>,
    c: Matrix<'a, T>,
    how: Product,
    part: Part,
    /// The column at which the whole output's diagonal crosses this block's first row.
    diagonal: isize,
}

impl<T: crate::Element> Block<'_, T> {
    fn multiply_packed<V: Vector<Element = T>>(&self, packed: Matrix<'_, T>) {
        let (depth, width, columns) = (self.a.columns(), packed.columns(), self.c.columns());
        assert!(
            width >= tile_columns::<V>().min(columns)
                && packed.rows() >= columns.div_ceil(tile_columns::<V>()) * depth
        );
        // SAFETY: each tile's columns of `b` lie in `depth` rows of `width` elements.
        unsafe { self.multiply::<V>(packed.address(0, 0), width as isize, depth * width) };
    }

    /// # Safety
    /// For each tile's columns of `c`, `b` holds one valid gapless row per column of `a`.
    unsafe fn multiply<V: Vector<Element = T>>(
        &self,
        b: *const T,
        b_row_stride: isize,
        b_tile_stride: usize,
    ) {
        let (Block { a, c, how, .. }, width) = (*self, tile_columns::<V>());
        let mut row = 0;
        while row < c.rows() {
            let rows = next_tile_rows(c.rows() - row);
            let crossing = |row: usize| (self.diagonal + row as isize).max(0) as usize;
            let (mut start, end) = match self.part {
                Part::All => (0, c.columns()),
                Part::Lower => {
                    (0, crossing(row + rows).next_multiple_of(V::LANES).min(c.columns()))
                }
                Part::Upper => (crossing(row) / width * width, c.columns()),
            };
            while start < end {
                let (tiles, columns) = (((end - start) / width).max(1), width.min(end - start));
                let vectors = columns.div_ceil(V::LANES);
                let strip = Strip {
                    first: Factors {
                        depth: a.columns(),
                        a: a.address(row, 0),
                        a_row_stride: a.row_stride(),
                        a_column_stride: a.column_stride(),
                        b: b.wrapping_add(start / width * b_tile_stride),
                        b_row_stride,
                    },
                    tiles,
                    b_tile_stride,
                    last_lanes: columns - (vectors - 1) * V::LANES,
                    c: c.address(row, start),
                    c_row_stride: c.row_stride(),
                    sign: how.sign(),
                    accumulate: how.accumulate,
                };
                // SAFETY: the strip lies inside `a` and `c`, and the caller vouches for `b`.
                unsafe { for_tile_size!(multiply_strip::<V>(rows, vectors)(&strip)) };
                start += tiles * columns;
            }
            row += rows;
        }
    }
}

/// Calls `body` with the strips of `b` that tiles read, stacked in one gapless matrix.
fn with_packed<V: Vector>(
    b: Matrix<'_, V::Element>,
    workspace: &mut Workspace,
    body: impl FnOnce(Matrix<'_, V::Element>),
) {
    let width = tile_columns::<V>().min(b.columns().next_multiple_of(V::LANES));
    let rows = b.columns().div_ceil(width) * b.rows();
    workspace.with_slice(rows * width, |packed, _| {
        let packed = Matrix::row_major(packed, rows, width);
        pack::<V>(b, packed);
        body(packed);
    });
}

/// Cuts `b` into strips as wide as `packed`, and stacks them there.
fn pack<V: Vector>(b: Matrix<'_, V::Element>, packed: Matrix<'_, V::Element>) {
    let ([depth, columns], width) = (b.shape(), packed.columns());
    assert!(packed.rows() == columns.div_ceil(width) * depth && packed.has_gapless_rows());
    if !b.has_gapless_rows() {
        for (tile, columns) in chunks(columns, width).enumerate() {
            let strip = packed.block(tile * depth..(tile + 1) * depth, 0..columns.len());
            copy::<V>(b.column_range(columns), strip);
        }
        return;
    }
    V::enter(
        #[inline(always)]
        move || {
            let full = tile_columns::<V>();
            for row in 0..depth {
                for (tile, columns) in chunks(columns, width).enumerate() {
                    let from = b.address(row, columns.start);
                    let to = packed.address(tile * depth + row, 0);
                    for vector in 0..V::TILE_VECTORS {
                        prefetch(b.address(row + 4, columns.start + vector * V::LANES));
                    }
                    // SAFETY: the columns are inside `b`, and no wider than a row of `packed`.
                    unsafe {
                        if columns.len() == full {
                            copy_run::<V>(from, to, full);
                        } else {
                            copy_run::<V>(from, to, columns.len());
                        }
                    }
                }
            }
        },
    );
}
