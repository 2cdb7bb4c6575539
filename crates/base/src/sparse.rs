//! Roughly where a sparse matrix has its entries: enough to say what a range of its rows needs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Failure, Region, Span};

/// How the arrays of a sparse matrix are to be read. Indices are all `I32` or all `I64`. They may
/// come in any order, and entries in one place add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SparseFormat {
    /// `values[e], columns[e], starts[m + 1]`: row `i` has the entries `starts[i]..starts[i + 1]`.
    Rows,
    /// `values[e], rows[e], starts[n + 1]`, likewise.
    Columns,
    /// `values[e], rows[e], columns[e]`.
    Coordinates,
    /// `values[d, n]`: element `[i, j]` lies in column `j`, and in row `j - offsets[i]` if there is one.
    Diagonals,
}

/// Consecutive entries of a matrix, and a box that holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Band {
    pub entries: Span,
    pub rows: Span,
    pub columns: Span,
}

/// A claim about a matrix. A product that finds it untrue fails with [`Outline::breach`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Outline {
    pub format: SparseFormat,
    pub rows: usize,
    pub columns: usize,
    /// In order, with no gap along the axis that the format walks. Diagonals have none.
    pub bands: Vec<Band>,
    /// Of each diagonal.
    pub offsets: Vec<isize>,
    /// For rows whose entries lie far apart, as a periodic grid's do. Each window has some columns of
    /// each band, maybe none, and the product takes `x` once for each. The first is nearest the diagonal.
    pub windows: Vec<Vec<Span>>,
}

fn hull(a: Span, b: Span) -> Span {
    Span::new(a.start.min(b.start), a.end.max(b.end))
}

impl Outline {
    pub const MOST_WINDOWS: usize = 5;

    pub fn breach() -> Failure {
        Failure::BadValue("the sparse matrix's indices are not those that were planned for".into())
    }

    /// How many arrays the matrix has.
    pub fn arrays(&self) -> usize {
        if self.format == SparseFormat::Diagonals { 1 } else { 3 }
    }

    /// How many times a product takes `x`, after the arrays.
    pub fn sights(&self) -> usize {
        self.windows.len().max(1)
    }

    /// Whether it could be true of a matrix whose indices have so many `entries`.
    pub fn is_sound(&self, entries: usize) -> bool {
        let covers = |along: fn(&Band) -> Span, len: usize| {
            let next = |end, band| (along(band).start == end).then_some(along(band).end);
            self.bands.iter().try_fold(0, next) == Some(len)
        };
        let fits = |band: &Band| {
            let sides =
                [(band.entries, entries), (band.rows, self.rows), (band.columns, self.columns)];
            sides.iter().all(|&(span, len)| !span.is_empty() && span.end <= len)
        };
        let is_window = |window: &Vec<Span>| {
            let is_inside = |span: &Span| span.start <= span.end && span.end <= self.columns;
            window.len() == self.bands.len() && window.iter().all(is_inside)
        };
        let most_windows = if self.format == SparseFormat::Rows { Self::MOST_WINDOWS } else { 0 };
        let lengths = [self.rows, self.columns];
        lengths.iter().all(|len| (1..isize::MAX as usize / 4).contains(len))
            && self.bands.iter().all(fits)
            && self.windows.len() <= most_windows
            && self.windows.iter().all(is_window)
            && match self.format {
                SparseFormat::Rows => covers(|band| band.rows, self.rows),
                SparseFormat::Columns => covers(|band| band.columns, self.columns),
                SparseFormat::Coordinates => covers(|band| band.entries, entries),
                SparseFormat::Diagonals => !self.offsets.is_empty(),
            }
    }

    /// The bands that may have entries in these rows.
    pub fn bands_in(&self, rows: Span) -> impl Iterator<Item = &Band> {
        let bands = self.bands[self.candidates(rows)].iter();
        bands.filter(move |band| band.rows.start < rows.end && rows.start < band.rows.end)
    }

    fn candidates(&self, rows: Span) -> Range<usize> {
        if self.format != SparseFormat::Rows {
            return 0..self.bands.len();
        }
        let first = self.bands.partition_point(|band| band.rows.end <= rows.start);
        first..first + self.bands[first..].partition_point(|band| band.rows.start < rows.end)
    }

    /// The rows of `x` that a [reach](Outline::reach) needs through one window. Where that shows
    /// nothing, they are those of the first.
    pub fn seen(&self, reach: &Band, window: usize) -> Span {
        let spans = self.windows.get(window).map_or(&[][..], |it| &it[self.candidates(reach.rows)]);
        spans.iter().copied().filter(|it| !it.is_empty()).reduce(hull).unwrap_or(reach.columns)
    }

    /// The columns in which a diagonal crosses these rows.
    pub fn crossing(&self, offset: isize, rows: Span) -> Span {
        let column = |row: usize| row.saturating_add_signed(offset).min(self.columns);
        Span::new(column(rows.start), column(rows.end))
    }

    /// The entries and the columns that these rows need, unless they have no entry. The entries of
    /// diagonals go by their columns. With windows, the columns are those of the first.
    pub fn reach(&self, rows: Span) -> Option<Band> {
        let diagonals = self.offsets.iter().map(|&offset| self.crossing(offset, rows));
        let diagonals = diagonals.filter(|columns| !columns.is_empty()).map(|it| (it, it));
        let parts = self.bands_in(rows).map(|band| (band.entries, band.columns)).chain(diagonals);
        let (entries, columns) = parts.reduce(|a, b| (hull(a.0, b.0), hull(a.1, b.1)))?;
        Some(Band { entries, rows, columns: self.seen(&Band { entries, rows, columns }, 0) })
    }

    /// The box of one of the matrix's arrays that holds what a [reach](Outline::reach) needs.
    pub fn region(&self, reach: &Band, array: usize) -> Region {
        let with_end = |span: Span| Span::new(span.start, span.end + 1);
        match (self.format, array) {
            (SparseFormat::Diagonals, _) => {
                [Span::new(0, self.offsets.len()), reach.entries].into_iter().collect()
            }
            (SparseFormat::Rows, 2) => [with_end(reach.rows)].into_iter().collect(),
            (SparseFormat::Columns, 2) => [with_end(reach.columns)].into_iter().collect(),
            _ => [reach.entries].into_iter().collect(),
        }
    }
}
