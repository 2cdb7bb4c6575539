//! Some rows of a sparse matrix's product. Each element adds its terms in the order of the entries,
//! as SciPy does, and every index is checked before it is used.

use std::hint::select_unpredictable;
use std::sync::Arc;

use partita_base::{Band, DType, Layout, Outline, Span, SparseFormat};

use super::number::{Number, with_inexact, with_type};
use super::{Body, require};

/// So many elements of the result stay in the first-level cache while all diagonals are added.
const DIAGONAL_RUN: usize = 1024;

/// See [`partita_base::Kernel::Sparse`].
pub(super) fn product(operands: &[Layout], outline: &Arc<Outline>) -> Option<Body> {
    let (matrix, [x, first_row, out]) = operands.split_last_chunk()?;
    let (values, indices) = matrix.split_first().filter(|_| matrix.len() == outline.arrays())?;
    let index = indices.first().map_or(DType::I32, |it| it.dtype);
    require(indices.iter().all(|it| it.dtype == index && it.shape.len() == 1))?;
    require(first_row.dtype == DType::I64 && first_row.shape.is_empty())?;
    require(x.dtype == values.dtype && out.dtype == values.dtype)?;
    require(matches!(x.shape.len(), 1 | 2) && out.shape.get(1..) == Some(&x.shape[1..]))?;
    require(match outline.format {
        SparseFormat::Diagonals => values.shape[..] == [outline.offsets.len(), x.shape[0]],
        _ => values.shape == indices[0].shape,
    })?;
    with_type!(index, I in [I32: i32, I64: i64] => {
        with_inexact!(values.dtype, T => Some(bind::<T, I>(operands, outline)), {
            with_type!(values.dtype, T in [I32 | U32: u32, I64 | U64: u64] => {
                Some(bind::<T, I>(operands, outline))
            }, None)
        })
    }, None)
}

fn bind<T: Number, I: Number + Into<i64>>(operands: &[Layout], outline: &Arc<Outline>) -> Body {
    let (layouts, outline, last) = (operands.to_vec(), outline.clone(), operands.len() - 1);
    // Diagonals have no indices, so they never look at these.
    let [minor, major] = if outline.arrays() == 3 { [1, 2] } else { [0, 0] };
    let across = |at: usize| operands[at].strides.get(1).copied().unwrap_or(0);
    let (width, across) =
        (operands[last].shape.get(1).map_or(1, |&it| it), [last - 2, last].map(across));
    let is_plain = width == 1
        && operands[0].strides.last() == Some(&1)
        && operands[1..].iter().all(|it| it.strides.first().is_none_or(|&by| by == 1));
    Box::new(move |addresses, _| {
        // SAFETY: the caller of `run` vouches for the operand, which is one `i64`.
        let first_row = unsafe { addresses.0[last - 1].cast::<i64>().read() } as usize;
        let rows = Span::new(first_row, first_row.saturating_add(layouts[last].shape[0]));
        let reach = outline.reach(rows).filter(|_| rows.end <= outline.rows);
        let Band { entries, columns, .. } = reach.ok_or_else(Outline::breach)?;
        let lane = |at: usize, axis: usize, start: usize| Lane {
            first: addresses.0[at],
            start,
            len: layouts[at].shape[axis],
            stride: layouts[at].strides[axis],
        };
        let major_start = match outline.format {
            SparseFormat::Rows => rows.start,
            SparseFormat::Columns => columns.start,
            SparseFormat::Coordinates | SparseFormat::Diagonals => entries.start,
        };
        let product = Product::<T, I> {
            values: lane(0, layouts[0].shape.len() - 1, entries.start).cast(),
            diagonal_stride: layouts[0].strides[0],
            minor: lane(minor, 0, entries.start).cast(),
            major: lane(major, 0, major_start).cast(),
            x: lane(last - 2, 0, columns.start).cast(),
            out: lane(last, 0, rows.start).cast(),
            width,
            across,
        };
        // SAFETY: the caller of `run` vouches for every element of the layouts, which the lanes
        // describe, and that `out` overlaps no other. Indices are as long as the values.
        let done =
            unsafe { if is_plain { product.plain().run(&outline) } else { product.run(&outline) } };
        done.ok_or_else(Outline::breach)
    })
}

/// The elements `start..start + len` of an array, along one axis.
#[derive(Clone, Copy)]
struct Lane<T> {
    first: *mut T,
    start: usize,
    len: usize,
    stride: isize,
}

impl<T> Lane<T> {
    fn cast<U>(self) -> Lane<U> {
        Lane { first: self.first.cast(), start: self.start, len: self.len, stride: self.stride }
    }

    #[inline(always)]
    fn holds(&self, index: usize) -> bool {
        index.wrapping_sub(self.start) < self.len
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *mut T {
        self.first
            .wrapping_offset((index.wrapping_sub(self.start) as isize).wrapping_mul(self.stride))
    }

    #[inline(always)]
    fn at(&self, index: usize) -> Option<*mut T> {
        self.holds(index).then(|| self.address(index))
    }

    fn span(&self) -> Span {
        Span::new(self.start, self.start + self.len)
    }

    #[inline(always)]
    fn covers(&self, start: usize, end: usize) -> bool {
        self.start <= start && start <= end && end - self.start <= self.len
    }
}

/// The operands of one call. Its methods give `None` for an index that the outline rules out, and
/// need all lanes to be valid.
#[derive(Clone, Copy)]
struct Product<T, I> {
    values: Lane<T>,
    diagonal_stride: isize,
    /// The matrix's second array, and its third.
    minor: Lane<I>,
    major: Lane<I>,
    x: Lane<T>,
    out: Lane<T>,
    /// The length of a row of `x` and of `out`, and their strides along it.
    width: usize,
    across: [isize; 2],
}

/// A negative index becomes one that no lane holds.
#[inline(always)]
unsafe fn index<I: Copy + Into<i64>>(address: *mut I) -> usize {
    // SAFETY: the caller's.
    let index: i64 = unsafe { address.read() }.into();
    index as usize
}

impl<T: Number, I: Copy + Into<i64>> Product<T, I> {
    /// The same, for gapless vectors, with strides that the compiler can see.
    #[inline(always)]
    fn plain(mut self) -> Self {
        (self.values.stride, self.minor.stride, self.major.stride) = (1, 1, 1);
        (self.x.stride, self.out.stride, self.width) = (1, 1, 1);
        self
    }

    #[inline(always)]
    unsafe fn run(self, outline: &Outline) -> Option<()> {
        // SAFETY: the caller's.
        unsafe {
            match outline.format {
                SparseFormat::Rows => self.by_rows(),
                SparseFormat::Diagonals => self.by_diagonals(outline),
                format => {
                    self.clear(self.out.span());
                    for band in outline.bands_in(self.out.span()) {
                        match band.rows.intersect(self.out.span()) == band.rows {
                            true => self.scatter::<true>(band, format)?,
                            false => self.scatter::<false>(band, format)?,
                        }
                    }
                    Some(())
                }
            }
        }
    }

    /// Sets some of the rows of `out` to zero.
    #[inline(always)]
    unsafe fn clear(self, rows: Span) {
        for row in rows.start..rows.end {
            for k in 0..self.width as isize {
                // SAFETY: it is an element of that row.
                unsafe { self.out.address(row).offset(k * self.across[1]).write(T::default()) };
            }
        }
    }

    /// Adds a multiple of a row of `x` to a row of `out`.
    #[inline(always)]
    unsafe fn add(self, factor: T, from: *mut T, to: *mut T) {
        let add = |[from_step, to_step]: [isize; 2]| {
            for k in 0..self.width as isize {
                // SAFETY: both rows have so many elements.
                unsafe {
                    let to = to.offset(k * to_step);
                    to.write(to.read().plus(factor.times(from.offset(k * from_step).read())));
                }
            }
        };
        if self.width == 1 || self.across == [1, 1] { add([1, 1]) } else { add(self.across) }
    }

    /// The entries of a row or a column, all of which `values` and `minor` hold.
    #[inline(always)]
    unsafe fn entries(self, at: usize) -> Option<std::ops::Range<usize>> {
        // SAFETY: `at` gives only elements of the lane.
        let (start, end) = unsafe { (index(self.major.at(at)?), index(self.major.at(at + 1)?)) };
        self.values.covers(start, end).then_some(start..end)
    }

    #[inline(always)]
    unsafe fn by_rows(self) -> Option<()> {
        for row in self.out.start..self.out.start + self.out.len {
            // SAFETY: the entries and the columns have been checked.
            unsafe {
                let term = |entry| {
                    let from = self.x.at(index(self.minor.address(entry)))?;
                    Some((self.values.address(entry).read(), from))
                };
                if self.width == 1 {
                    let mut sum = T::default();
                    for entry in self.entries(row)? {
                        let (factor, from) = term(entry)?;
                        sum = sum.plus(factor.times(from.read()));
                    }
                    self.out.address(row).write(sum);
                    continue;
                }
                self.clear(Span::new(row, row + 1));
                for entry in self.entries(row)? {
                    let (factor, from) = term(entry)?;
                    self.add(factor, from, self.out.address(row));
                }
            }
        }
        Some(())
    }

    /// Adds those entries of a band that lie in the rows of `out`, as all do if it `IS_INSIDE`.
    #[inline(always)]
    unsafe fn scatter<const IS_INSIDE: bool>(
        self,
        band: &Band,
        format: SparseFormat,
    ) -> Option<()> {
        let mut spare = T::default();
        // SAFETY: each entry is checked before it is read, and each index before it is followed.
        unsafe {
            let mut add = |entry: usize, from: *mut T| {
                let (factor, row) =
                    (self.values.address(entry).read(), index(self.minor.address(entry)));
                // No other call would look for it here.
                require(row.wrapping_sub(band.rows.start) < band.rows.len())?;
                let to = self.out.address(row);
                if !IS_INSIDE && self.width == 1 {
                    self.add(
                        factor,
                        from,
                        select_unpredictable(self.out.holds(row), to, &raw mut spare),
                    );
                } else if IS_INSIDE || self.out.holds(row) {
                    self.add(factor, from, to);
                }
                Some(())
            };
            if format == SparseFormat::Columns {
                for column in band.columns.start..band.columns.end {
                    let from = self.x.at(column)?;
                    for entry in self.entries(column)? {
                        add(entry, from)?;
                    }
                }
                return Some(());
            }
            let Span { start, end } = band.entries;
            require(self.values.covers(start, end) && self.major.covers(start, end))?;
            for entry in start..end {
                add(entry, self.x.at(index(self.major.address(entry)))?)?;
            }
        }
        Some(())
    }

    #[inline(always)]
    unsafe fn by_diagonals(self, outline: &Outline) -> Option<()> {
        let (all, run) = (self.out.span(), DIAGONAL_RUN.div_ceil(self.width.max(1)));
        for first in (all.start..all.end).step_by(run) {
            let rows = Span::new(first, all.end.min(first + run));
            // SAFETY: a crossing has columns only for these rows, and both lanes cover it.
            unsafe {
                self.clear(rows);
                for (diagonal, &offset) in outline.offsets.iter().enumerate() {
                    let Span { start, end } = outline.crossing(offset, rows);
                    require(
                        start == end || self.x.covers(start, end) && self.values.covers(start, end),
                    )?;
                    let down = diagonal as isize * self.diagonal_stride;
                    for column in start..end {
                        let factor = self.values.address(column).offset(down).read();
                        let to = self.out.address(column.wrapping_sub(offset as usize));
                        self.add(factor, self.x.address(column), to);
                    }
                }
            }
        }
        Some(())
    }
}
