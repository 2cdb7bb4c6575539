//! Roughly where a sparse matrix has its entries: enough to say what a range of its rows needs.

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
}

impl Outline {
    pub fn breach() -> Failure {
        Failure::BadValue("the sparse matrix's indices are not those that were planned for".into())
    }

    /// How many arrays the matrix has.
    pub fn arrays(&self) -> usize {
        if self.format == SparseFormat::Diagonals { 1 } else { 3 }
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
        let lengths = [self.rows, self.columns];
        lengths.iter().all(|len| (1..isize::MAX as usize / 4).contains(len))
            && self.bands.iter().all(fits)
            && match self.format {
                SparseFormat::Rows => covers(|band| band.rows, self.rows),
                SparseFormat::Columns => covers(|band| band.columns, self.columns),
                SparseFormat::Coordinates => covers(|band| band.entries, entries),
                SparseFormat::Diagonals => !self.offsets.is_empty(),
            }
    }

    /// The bands that may have entries in these rows.
    pub fn bands_in(&self, rows: Span) -> impl Iterator<Item = &Band> {
        let mut bands = &self.bands[..];
        if self.format == SparseFormat::Rows {
            bands = &bands[bands.partition_point(|band| band.rows.end <= rows.start)..];
            bands = &bands[..bands.partition_point(|band| band.rows.start < rows.end)];
        }
        bands.iter().filter(move |band| band.rows.start < rows.end && rows.start < band.rows.end)
    }

    /// The columns in which a diagonal crosses these rows.
    pub fn crossing(&self, offset: isize, rows: Span) -> Span {
        let column = |row: usize| row.saturating_add_signed(offset).min(self.columns);
        Span::new(column(rows.start), column(rows.end))
    }

    /// The entries and the columns that these rows need, unless they have no entry. The entries of
    /// diagonals go by their columns.
    pub fn reach(&self, rows: Span) -> Option<Band> {
        let diagonals = self.offsets.iter().map(|&offset| self.crossing(offset, rows));
        let diagonals = diagonals.filter(|columns| !columns.is_empty()).map(|it| (it, it));
        let parts = self.bands_in(rows).map(|band| (band.entries, band.columns)).chain(diagonals);
        let hull = |a: Span, b: Span| Span::new(a.start.min(b.start), a.end.max(b.end));
        let (entries, columns) = parts.reduce(|a, b| (hull(a.0, b.0), hull(a.1, b.1)))?;
        Some(Band { entries, rows, columns })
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
