//! Shapes and boxes of indices.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::DType;

/// The length of each axis.
pub type Shape = SmallVec<[usize; 4]>;

/// The distance, in elements, between neighbours along each axis.
pub type Strides = SmallVec<[isize; 4]>;

/// The strides of a gapless array in C order.
pub fn dense_strides(shape: &[usize]) -> Strides {
    let mut strides: Strides = smallvec::smallvec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as isize;
    }
    strides
}

/// An array's element type and shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArrayType {
    /// The type of each element.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
}

impl ArrayType {
    /// Such as `ArrayType::new(DType::F64, &[1000, 3])`.
    pub fn new(dtype: DType, shape: &[usize]) -> ArrayType {
        ArrayType { dtype, shape: shape.into() }
    }

    /// How many elements such an array has.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of such an array, with no gaps.
    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

impl fmt::Display for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The indices `start..end` along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Span {
        Span { start, end: end.max(start) }
    }

    pub fn len(self) -> usize {
        self.end.saturating_sub(self.start)
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn intersect(self, other: Span) -> Span {
        Span::new(self.start.max(other.start), self.end.min(other.end))
    }
}

/// A box of indices: one span per axis. With no axes it holds one element.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Region(pub SmallVec<[Span; 3]>);

impl Region {
    pub fn whole(shape: &[usize]) -> Region {
        shape.iter().map(|&len| Span::new(0, len)).collect()
    }

    pub fn shape(&self) -> Shape {
        self.iter().map(|span| span.len()).collect()
    }

    pub fn elements(&self) -> usize {
        self.iter().map(|span| span.len()).product()
    }

    /// Whether the box holds no element.
    pub fn is_empty(&self) -> bool {
        self.iter().any(|span| span.is_empty())
    }

    pub fn contains(&self, other: &Region) -> bool {
        let inside = |(a, b): (&Span, &Span)| a.start <= b.start && b.end <= a.end;
        other.is_empty() || self.iter().zip(other.iter()).all(inside)
    }

    pub fn overlaps(&self, other: &Region) -> bool {
        self.iter().zip(other.iter()).all(|(a, b)| !a.intersect(*b).is_empty())
    }

    /// The common part, unless there is none.
    pub fn intersect(&self, other: &Region) -> Option<Region> {
        let spans = self.iter().zip(other.iter()).map(|(a, b)| a.intersect(*b));
        self.overlaps(other).then(|| spans.collect())
    }

    /// The smallest box that holds both. Neither may be empty.
    pub fn hull(&self, other: &Region) -> Region {
        let join = |(a, b): (&Span, &Span)| Span::new(a.start.min(b.start), a.end.max(b.end));
        self.iter().zip(other.iter()).map(join).collect()
    }

    /// Disjoint boxes that cover what lies outside `other`.
    pub fn subtract(&self, other: &Region) -> Vec<Region> {
        let Some(common) = self.intersect(other) else {
            return if self.is_empty() { Vec::new() } else { vec![self.clone()] };
        };
        let mut rest = self.clone();
        let mut parts = Vec::new();
        for (axis, &kept) in common.iter().enumerate() {
            let Span { start, end } = rest[axis];
            for side in [Span::new(start, kept.start), Span::new(kept.end, end)] {
                if !side.is_empty() {
                    parts.push(rest.with(axis, side));
                }
            }
            rest[axis] = kept;
        }
        parts
    }

    /// The same box with another span on one axis.
    pub fn with(&self, axis: usize, span: Span) -> Region {
        let mut changed = self.clone();
        changed[axis] = span;
        changed
    }

    /// The first axis that has an index for each of so many parts, or else the longest.
    pub fn axis_for(&self, parts: usize) -> Option<usize> {
        (0..self.len()).rev().max_by_key(|&axis| self[axis].len().min(parts))
    }

    /// At most so many nearly equal boxes that make it up.
    pub fn parts(&self, parts: usize) -> Vec<Region> {
        let Some(axis) = self.axis_for(parts) else { return vec![self.clone()] };
        let (span, parts) = (self[axis], parts.min(self[axis].len()));
        let border = |at: usize| span.start + at * span.len() / parts;
        (0..parts).map(|at| self.with(axis, Span::new(border(at), border(at + 1)))).collect()
    }

    /// Whether this part of a C-ordered array over `frame` is one gapless run of memory.
    pub fn is_contiguous_in(&self, frame: &Region) -> bool {
        let first_long = self.iter().position(|span| span.len() > 1).unwrap_or(self.len());
        self.iter().zip(frame.iter()).skip(first_long + 1).all(|(part, whole)| part == whole)
    }
}

impl std::ops::Deref for Region {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        &self.0
    }
}

impl std::ops::DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [Span] {
        &mut self.0
    }
}

impl FromIterator<Span> for Region {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Region {
        Region(spans.into_iter().collect())
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans: Vec<_> = self.iter().map(|s| format!("{}:{}", s.start, s.end)).collect();
        write!(f, "[{}]", spans.join(", "))
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
