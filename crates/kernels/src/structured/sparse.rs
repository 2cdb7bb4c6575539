//! Some rows of a sparse matrix's product. Each element adds its terms in the order of the entries,
//! as SciPy does, and every index is checked before it is used.

use std::ops::Range;
use std::sync::Arc;

use partita_base::{Band, DType, Layout, Outline, Span, SparseFormat};
use partita_dense::prefetch;

use super::number::{Number, with_inexact, with_type};
use super::{Body, require};

/// So many elements of the result stay in the first-level cache while all diagonals are added.
const DIAGONAL_RUN: usize = 512;
/// Entries are asked for so far ahead. Short rows leave the processor no room to run ahead by itself,
/// and this halves their time.
const AHEAD: usize = 512;
/// So many entries go between two such requests.
const STRETCH: usize = 8;
/// The terms that are set aside before they are added, where only some of a band's are wanted.
const WAITING: usize = 128;

/// See [`partita_base::Kernel::Sparse`].
pub(super) fn product(operands: &[Layout], outline: &Arc<Outline>) -> Option<Body> {
    let (inputs, [first_row, out]) = operands.split_last_chunk()?;
    let (matrix, sights) = inputs.split_at_checked(outline.arrays())?;
    require(sights.len() == outline.sights() && sights.len() <= Outline::MOST_WINDOWS)?;
    let ((values, indices), x) = (matrix.split_first()?, &sights[0]);
    let index = indices.first().map_or(DType::I32, |it| it.dtype);
    require(indices.iter().all(|it| it.dtype == index && it.shape.len() == 1))?;
    require(first_row.dtype == DType::I64 && first_row.shape.is_empty())?;
    require(sights.iter().chain([out]).all(|it| {
        let has_width = matches!(it.shape.len(), 1 | 2) && out.shape.get(1..) == it.shape.get(1..);
        it.dtype == values.dtype && has_width
    }))?;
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
    let (x, width) = (outline.arrays(), operands[last].shape.get(1).map_or(1, |&it| it));
    let is_plain = width == 1
        && operands[0].strides.last() == Some(&1)
        && operands[1..].iter().all(|it| it.strides.first().is_none_or(|&by| by == 1));
    Box::new(move |addresses, _| {
        // SAFETY: the caller of `run` vouches for the operand, which is one `i64`.
        let first_row = unsafe { addresses.0[last - 1].cast::<i64>().read() } as usize;
        let rows = Span::new(first_row, first_row.saturating_add(layouts[last].shape[0]));
        let reach = outline.reach(rows).filter(|_| rows.end <= outline.rows);
        let reach @ Band { entries, columns, .. } = reach.ok_or_else(Outline::breach)?;
        let across = |at: usize| layouts[at].strides.get(1).copied().unwrap_or(0);
        let lane = |at: usize, axis: usize, start: usize| {
            (addresses.0[at], start, layouts[at].shape[axis], layouts[at].strides[axis])
        };
        let major_start = match outline.format {
            SparseFormat::Rows => rows.start,
            SparseFormat::Columns => columns.start,
            SparseFormat::Coordinates | SparseFormat::Diagonals => entries.start,
        };
        let windows: [_; Outline::MOST_WINDOWS] = std::array::from_fn(|window| {
            let window = if window < outline.sights() { window } else { 0 };
            (Lane::new(lane(x + window, 0, outline.seen(&reach, window).start)), across(x + window))
        });
        let product = Product::<T, I> {
            values: Lane::new(lane(0, layouts[0].shape.len() - 1, entries.start)),
            diagonal_stride: layouts[0].strides[0],
            minor: Lane::new(lane(minor, 0, entries.start)),
            major: Lane::new(lane(major, 0, major_start)),
            x: windows[0].0,
            windows: &windows[1..outline.sights()],
            out: Lane::new(lane(last, 0, rows.start)),
            width,
            across: [x, last].map(across),
        };
        // SAFETY: the caller of `run` vouches for every element of the layouts, which the lanes
        // describe, and that `out` overlaps no other. Indices are as long as the values.
        let done = unsafe {
            if is_plain { product.run::<true>(&outline) } else { product.run::<false>(&outline) }
        };
        done.ok_or_else(Outline::breach)
    })
}

/// The elements `start..start + len` of an array, along one axis.
#[derive(Clone, Copy)]
struct Lane<T> {
    /// Where element 0 would be.
    origin: *mut T,
    start: usize,
    len: usize,
    stride: isize,
}

impl<T> Lane<T> {
    fn new((first, start, len, stride): (*mut u8, usize, usize, isize)) -> Lane<T> {
        let before = (start as isize).wrapping_mul(stride).wrapping_neg();
        Lane { origin: first.cast::<T>().wrapping_offset(before), start, len, stride }
    }

    #[inline(always)]
    fn holds(&self, index: usize) -> bool {
        index.wrapping_sub(self.start) < self.len
    }

    #[inline(always)]
    fn covers(&self, run: &Range<usize>) -> bool {
        self.start <= run.start && run.start <= run.end && run.end - self.start <= self.len
    }

    #[inline(always)]
    fn address(&self, index: usize) -> *mut T {
        self.origin.wrapping_offset((index as isize).wrapping_mul(self.stride))
    }

    #[inline(always)]
    fn at(&self, index: usize) -> Option<*mut T> {
        self.holds(index).then(|| self.address(index))
    }

    #[inline(always)]
    fn expect(&self, index: usize) {
        prefetch(self.address(index.wrapping_add(AHEAD)));
    }

    fn span(&self) -> Span {
        Span::new(self.start, self.start + self.len)
    }
}

/// The operands of one call. Its methods give `None` for an index that the outline rules out, and
/// need all lanes to be valid. With `IS_PLAIN`, those must be gapless vectors.
#[derive(Clone, Copy)]
struct Product<'a, T, I> {
    values: Lane<T>,
    diagonal_stride: isize,
    /// The matrix's second array, and its third.
    minor: Lane<I>,
    major: Lane<I>,
    x: Lane<T>,
    /// Other parts of `x`, each with its stride along a row.
    windows: &'a [(Lane<T>, isize)],
    out: Lane<T>,
    /// The length of a row of `x` and of `out`, and their strides along it.
    width: usize,
    across: [isize; 2],
}

/// Apart from the loop over entries, which then keeps its registers.
#[cold]
#[inline(never)]
fn far_row<T>(windows: &[(Lane<T>, isize)], row: usize) -> Option<(*mut T, isize)> {
    windows.iter().find_map(|(lane, stride)| Some((lane.at(row)?, *stride)))
}

/// A negative index becomes one that no lane holds.
#[inline(always)]
unsafe fn index<I: Copy + Into<i64>>(address: *mut I) -> usize {
    // SAFETY: the caller's.
    let index: i64 = unsafe { address.read() }.into();
    index as usize
}

impl<T: Number, I: Copy + Into<i64>> Product<'_, T, I> {
    /// The same, with strides that the compiler can see.
    #[inline(always)]
    fn known<const IS_PLAIN: bool>(&self) -> Self {
        let mut it = *self;
        if IS_PLAIN {
            (it.values.stride, it.minor.stride, it.major.stride) = (1, 1, 1);
            (it.x.stride, it.out.stride, it.width) = (1, 1, 1);
        }
        it
    }

    unsafe fn run<const IS_PLAIN: bool>(&self, outline: &Outline) -> Option<()> {
        let rows = self.out.span();
        // SAFETY: the caller's.
        unsafe {
            match outline.format {
                SparseFormat::Rows if self.width == 1 => self.sum_rows::<IS_PLAIN>(),
                SparseFormat::Rows => self.combine_rows(),
                SparseFormat::Diagonals => self.add_diagonals::<IS_PLAIN>(outline),
                format => {
                    self.known::<IS_PLAIN>().clear(rows.start..rows.end);
                    outline.bands_in(rows).try_for_each(|band| {
                        match (band.rows.intersect(rows) == band.rows, IS_PLAIN) {
                            (false, true) => self.sift(band, format),
                            _ => self.scatter::<IS_PLAIN>(band, format),
                        }
                    })
                }
            }
        }
    }

    /// Sets some of the rows of `out` to zero.
    #[inline(always)]
    unsafe fn clear(&self, rows: Range<usize>) {
        for row in rows {
            for k in 0..self.width as isize {
                // SAFETY: it is an element of that row.
                unsafe { self.out.address(row).offset(k * self.across[1]).write(T::default()) };
            }
        }
    }

    /// A row of `x` in whichever window shows it, and the stride along it.
    #[inline(always)]
    fn row_of_x(&self, row: usize) -> Option<(*mut T, isize)> {
        if self.x.holds(row) {
            return Some((self.x.address(row), self.across[0]));
        }
        far_row(self.windows, row)
    }

    /// Adds a multiple of a row of `x` to a row of `out`.
    #[inline(always)]
    unsafe fn add(&self, factor: T, (from, stride): (*mut T, isize), to: *mut T) {
        let add = |[from_step, to_step]: [isize; 2]| {
            for k in 0..self.width as isize {
                // SAFETY: both rows have so many elements.
                unsafe {
                    let to = to.offset(k * to_step);
                    to.write(to.read().plus(factor.times(from.offset(k * from_step).read())));
                }
            }
        };
        let strides = [stride, self.across[1]];
        if self.width == 1 || strides == [1, 1] { add([1, 1]) } else { add(strides) }
    }

    /// Gives `visit` the value and the index of each entry of one of the rows or columns.
    #[inline(always)]
    unsafe fn along(&self, at: usize, mut visit: impl FnMut(T, usize) -> Option<()>) -> Option<()> {
        // SAFETY: the caller has made sure that `major` covers both. `minor` is as long as `values`.
        unsafe {
            let mut left = index(self.major.address(at))..index(self.major.address(at + 1));
            require(self.values.covers(&left))?;
            let mut visit =
                |at| visit(self.values.address(at).read(), index(self.minor.address(at)));
            loop {
                self.values.expect(left.start);
                self.minor.expect(left.start);
                if left.end - left.start < STRETCH {
                    return left.try_for_each(visit);
                }
                (0..STRETCH).try_for_each(|next| visit(left.start + next))?;
                left.start += STRETCH;
            }
        }
    }

    /// Those of `out`, if `major` has their starts and ends.
    fn rows(&self) -> Option<Range<usize>> {
        (self.major.len > self.out.len).then_some(self.out.start..self.out.start + self.out.len)
    }

    #[inline(never)]
    unsafe fn sum_rows<const IS_PLAIN: bool>(&self) -> Option<()> {
        let it = self.known::<IS_PLAIN>();
        for row in self.rows()? {
            let mut sum = T::default();
            // SAFETY: the rows and the columns have been checked.
            unsafe {
                it.along(row, |factor, column| {
                    sum = sum.plus(factor.times(it.row_of_x(column)?.0.read()));
                    Some(())
                })?;
                it.out.address(row).write(sum);
            }
        }
        Some(())
    }

    #[inline(never)]
    unsafe fn combine_rows(&self) -> Option<()> {
        let it = *self;
        for row in self.rows()? {
            // SAFETY: the rows and the columns have been checked.
            unsafe {
                it.clear(row..row + 1);
                it.along(row, |factor, column| {
                    it.add(factor, it.row_of_x(column)?, it.out.address(row));
                    Some(())
                })?;
            }
        }
        Some(())
    }

    /// Gives `visit` the value of each entry of a band, its row of `x`, and the number of its own row.
    #[inline(always)]
    unsafe fn through(
        &self,
        band: &Band,
        format: SparseFormat,
        mut visit: impl FnMut(T, *mut T, usize),
    ) -> Option<()> {
        let (first, rows) = (band.rows.start, band.rows.len());
        // No other call would look for an entry here that lies outside the band's rows.
        let mut visit = |factor, from, row: usize| {
            (row.wrapping_sub(first) < rows).then(|| visit(factor, from, row))
        };
        // SAFETY: each entry is checked before it is read, and each index before it is followed.
        unsafe {
            if format == SparseFormat::Columns {
                let mut columns = band.columns.start..band.columns.end;
                require(self.x.covers(&columns) && self.major.len > self.x.len)?;
                return columns.try_for_each(|column| {
                    self.along(column, |factor, row| visit(factor, self.x.address(column), row))
                });
            }
            let entries = band.entries.start..band.entries.end;
            require(self.values.covers(&entries) && self.major.covers(&entries))?;
            for first in entries.clone().step_by(STRETCH) {
                self.values.expect(first);
                self.minor.expect(first);
                self.major.expect(first);
                for at in first..entries.end.min(first + STRETCH) {
                    let from = self.x.at(index(self.major.address(at)))?;
                    visit(self.values.address(at).read(), from, index(self.minor.address(at)))?;
                }
            }
        }
        Some(())
    }

    /// Adds those entries of a band that lie in the rows of `out`, as all do if it `IS_PLAIN`.
    #[inline(never)]
    unsafe fn scatter<const IS_PLAIN: bool>(
        &self,
        band: &Band,
        format: SparseFormat,
    ) -> Option<()> {
        let it = self.known::<IS_PLAIN>();
        // SAFETY: `through` has checked the column, and that the row is one of the band's.
        unsafe {
            it.through(band, format, |factor, from, row| {
                if IS_PLAIN || it.out.holds(row) {
                    it.add(factor, (from, it.across[0]), it.out.address(row));
                }
            })
        }
    }

    /// As `scatter`, for gapless vectors, with no branch on the row: that may be anywhere.
    #[inline(never)]
    unsafe fn sift(&self, band: &Band, format: SparseFormat) -> Option<()> {
        let it = self.known::<true>();
        let (mut waiting, mut count) = ([(0, T::default()); WAITING], 0);
        // SAFETY: `through` has checked the column, and only rows of `out` are counted.
        unsafe {
            let add = |terms: &[(usize, T)]| {
                for &(row, term) in terms {
                    it.out.address(row).write(it.out.address(row).read().plus(term));
                }
            };
            it.through(band, format, |factor, from, row| {
                waiting[count % WAITING] = (row, factor.times(from.read()));
                count += usize::from(it.out.holds(row));
                if count == WAITING {
                    add(&waiting);
                    count = 0;
                }
            })?;
            add(&waiting[..count]);
        }
        Some(())
    }

    #[inline(never)]
    unsafe fn add_diagonals<const IS_PLAIN: bool>(&self, outline: &Outline) -> Option<()> {
        let (it, all) = (self.known::<IS_PLAIN>(), self.out.span());
        let run = DIAGONAL_RUN.div_ceil(it.width.max(1));
        for first in (all.start..all.end).step_by(run) {
            let rows = Span::new(first, all.end.min(first + run));
            // SAFETY: a crossing has columns only for these rows, and both lanes cover it.
            unsafe {
                it.clear(rows.start..rows.end);
                let mut values = it.values;
                for &offset in &outline.offsets {
                    let Span { start, end } = outline.crossing(offset, rows);
                    require(
                        start == end || it.x.covers(&(start..end)) && values.covers(&(start..end)),
                    )?;
                    for first in (start..end).step_by(8 * STRETCH) {
                        (0..8).for_each(|line| values.expect(first + line * STRETCH));
                        for column in first..end.min(first + 8 * STRETCH) {
                            let to = it.out.address(column.wrapping_sub(offset as usize));
                            let from = (it.x.address(column), it.across[0]);
                            it.add(values.address(column).read(), from, to);
                        }
                    }
                    values.origin = values.origin.wrapping_offset(it.diagonal_stride);
                }
            }
        }
        Some(())
    }
}
