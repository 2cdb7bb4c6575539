//! The innermost loop: a tile of a product that stays in registers.

use crate::vector::{Vector, prefetch};
use crate::workspace::LINE;

/// The most rows in a tile.
pub(crate) const TILE_ROWS: usize = 6;

/// The most columns in a tile.
pub(crate) const fn tile_columns<V: Vector>() -> usize {
    V::TILE_VECTORS * V::LANES
}

/// The rows of the next tile. The last ones share evenly, as a short tile cannot hide latency.
#[inline(always)]
pub(crate) fn next_tile_rows(remaining: usize) -> usize {
    match remaining.div_ceil(TILE_ROWS) {
        ..=1 => remaining,
        2 => remaining.div_ceil(2),
        tiles if remaining <= tiles * (TILE_ROWS - 1) => TILE_ROWS - 1,
        _ => TILE_ROWS,
    }
}

/// Calls `$kernel::<$vector, ROWS, VECTORS>` for a tile whose size is known only at run time.
macro_rules! for_tile_size {
    ($kernel:ident::<$vector:ty>($rows:expr, $vectors:expr) $args:tt) => {
        match $vectors {
            1 => for_tile_size!(@rows $kernel, $vector, $rows, 1, $args),
            3 if const { <$vector>::TILE_VECTORS > 2 } => {
                for_tile_size!(@rows $kernel, $vector, $rows, 3, $args)
            }
            4 if const { <$vector>::TILE_VECTORS > 2 } => {
                for_tile_size!(@rows $kernel, $vector, $rows, 4, $args)
            }
            _ => for_tile_size!(@rows $kernel, $vector, $rows, 2, $args),
        }
    };
    (@rows $kernel:ident, $vector:ty, $rows:expr, $vectors:literal, $args:tt) => {
        match $rows {
            1 => $kernel::<$vector, 1, $vectors> $args,
            2 => $kernel::<$vector, 2, $vectors> $args,
            3 => $kernel::<$vector, 3, $vectors> $args,
            4 => $kernel::<$vector, 4, $vectors> $args,
            5 => $kernel::<$vector, 5, $vectors> $args,
            _ => $kernel::<$vector, 6, $vectors> $args,
        }
    };
}
pub(crate) use for_tile_size;

/// The factors of one tile: `a` with any strides, and `b` with gapless rows.
#[derive(Clone, Copy)]
pub(crate) struct Factors<T> {
    pub depth: usize,
    pub a: *const T,
    pub a_row_stride: isize,
    pub a_column_stride: isize,
    pub b: *const T,
    pub b_row_stride: isize,
}

impl<T: Copy> Factors<T> {
    /// What this tile of a strip should prefetch of the rows of `a` that later strips read.
    #[inline(always)]
    pub(crate) fn upcoming(self, tile: usize) -> (*const T, isize) {
        let row = |row: usize| self.a.wrapping_offset(row as isize * self.a_row_stride);
        if self.a_row_stride == self.depth as isize {
            // The rows are one run, so a single tile covers a whole strip's.
            (row(TILE_ROWS * (2 + tile.min(1))), TILE_ROWS as isize)
        } else {
            (row(TILE_ROWS + tile.min(TILE_ROWS - 1)), self.a_column_stride)
        }
    }

    /// Multiplies, reading `last_lanes` elements of the last vector in each row of `b`.
    /// Meanwhile it prefetches from `upcoming` on, one `upcoming_step` for each row of `b`.
    ///
    /// # Safety
    /// `a` has `ROWS` valid rows of `depth` elements, and `b` has `depth` valid rows.
    #[inline(always)]
    pub(crate) unsafe fn multiply<
        V: Vector<Element = T>,
        const ROWS: usize,
        const VECTORS: usize,
    >(
        self,
        last_lanes: usize,
        (mut upcoming, upcoming_step): (*const T, isize),
    ) -> [[V; VECTORS]; ROWS] {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        let (mut rows, mut offset, mut b) = ([self.a; ROWS], 0, self.b);
        for (i, row) in rows.iter_mut().enumerate() {
            *row = opaque(self.a.wrapping_offset(i as isize * self.a_row_stride));
        }
        for _ in 0..self.depth {
            let mut b_row = [V::zero(); VECTORS];
            for (j, vector) in b_row.iter_mut().enumerate() {
                let lanes = if j + 1 == VECTORS { last_lanes } else { V::LANES };
                // SAFETY: this is part of one of the rows of `b`.
                *vector = unsafe { V::load_up_to(b.add(j * V::LANES), lanes) };
            }
            for (i, row) in sums.iter_mut().enumerate() {
                // SAFETY: this is an element of one of the rows of `a`.
                let factor = V::splat(unsafe { *rows[i].offset(offset) });
                for j in 0..VECTORS {
                    row[j] = row[j].add_product(factor, b_row[j]);
                }
            }
            if ROWS == TILE_ROWS {
                prefetch(upcoming);
            }
            upcoming = upcoming.wrapping_offset(upcoming_step);
            offset += self.a_column_stride;
            b = b.wrapping_offset(self.b_row_stride);
        }
        sums
    }
}

/// Hides where a pointer came from. The compiler would otherwise derive each row's address from
/// the one before, in a chain of additions that takes as long as the arithmetic.
#[inline(always)]
fn opaque<T>(pointer: *const T) -> *const T {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    let pointer = {
        let mut pointer = pointer;
        // SAFETY: there is no instruction, so the register keeps its value.
        unsafe {
            std::arch::asm!(
                "/* {0} */",
                inout(reg) pointer,
                options(pure, readonly, nostack, preserves_flags),
            )
        };
        pointer
    };
    pointer
}

/// Tiles of one size that lie side by side in the output.
#[derive(Clone, Copy)]
pub(crate) struct Strip<T> {
    pub first: Factors<T>,
    pub tiles: usize,
    /// The distance from one tile's part of `b` to the next one's.
    pub b_tile_stride: usize,
    /// The elements in the last vector of each tile's rows.
    pub last_lanes: usize,
    pub c: *mut T,
    pub c_row_stride: isize,
    pub sign: T,
    pub accumulate: bool,
}

/// # Safety
/// Every tile's factors suit [`Factors::multiply`], and its gapless rows of `c` are valid to write.
#[inline(always)]
pub(crate) unsafe fn multiply_strip<V: Vector, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip<V::Element>,
) {
    V::enter(
        #[inline(always)]
        move || {
            let Strip { mut first, mut c, c_row_stride, last_lanes, .. } = *strip;
            for tile in 0..strip.tiles {
                if first.depth >= 32 {
                    for i in 0..ROWS as isize {
                        let row = c.wrapping_offset(i * c_row_stride).cast::<u8>();
                        for line in 0..=(VECTORS * size_of::<V>()).div_ceil(LINE) {
                            prefetch(row.wrapping_add(line * LINE));
                        }
                    }
                }
                let upcoming = first.upcoming(tile);
                // SAFETY: the caller vouches for the tile.
                unsafe {
                    // Two copies, so that whole vectors need no mask.
                    if last_lanes == V::LANES {
                        let sums = first.multiply::<V, ROWS, VECTORS>(V::LANES, upcoming);
                        store(sums, c, V::LANES, strip);
                    } else {
                        let lanes = last_lanes.min(V::LANES - 1);
                        store(first.multiply::<V, ROWS, VECTORS>(lanes, upcoming), c, lanes, strip);
                    }
                }
                first.b = first.b.wrapping_add(strip.b_tile_stride);
                c = c.wrapping_add(VECTORS * V::LANES);
            }
        },
    );
}

/// # Safety
/// The tile at `c` is valid to write.
#[inline(always)]
unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
    mut sums: [[V; VECTORS]; ROWS],
    c: *mut V::Element,
    last_lanes: usize,
    strip: &Strip<V::Element>,
) {
    let (sign, stride) = (V::splat(strip.sign), strip.c_row_stride);
    let place =
        |i: usize, j: usize| c.wrapping_offset(i as isize * stride + (j * V::LANES) as isize);
    let lanes = |j: usize| if j + 1 == VECTORS { last_lanes } else { V::LANES };
    if strip.accumulate {
        for (i, row) in sums.iter_mut().enumerate() {
            for (j, sum) in row.iter_mut().enumerate() {
                // SAFETY: these lanes are inside the tile.
                *sum = unsafe { V::load_up_to(place(i, j), lanes(j)) }.add_product(sign, *sum);
            }
        }
    } else {
        for row in &mut sums {
            for sum in row {
                *sum = sum.mul(sign);
            }
        }
    }
    for (i, row) in sums.iter().enumerate() {
        for (j, sum) in row.iter().enumerate() {
            // SAFETY: these lanes are inside the tile.
            unsafe { sum.store_up_to(place(i, j), lanes(j)) };
        }
    }
}
