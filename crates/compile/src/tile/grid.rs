//! Cuts spans and boxes into parts.

use partita_base::{Region, Span};

/// Cuts fall on multiples of this where parts are long, which keeps vectors whole.
const ALIGNMENT: usize = 16;

/// The length that cuts `len` into `parts` nearly equal ones, the last being the shortest.
pub(super) fn part_length(len: usize, parts: usize) -> usize {
    let exact = len.div_ceil(parts.max(1)).max(1);
    let aligned = exact.next_multiple_of(ALIGNMENT);
    if (aligned - exact) * parts.min(4) * 8 <= exact { aligned.min(len) } else { exact }
}

/// Part `index` of `span`, cut every `length`.
pub(super) fn part(span: Span, length: usize, index: usize) -> Span {
    let start = span.start + index * length;
    Span::new(start, span.end.min(start.saturating_add(length)))
}

/// `span`, cut every `length`.
pub(super) fn parts(span: Span, length: usize) -> Vec<Span> {
    (0..span.len().div_ceil(length)).map(|index| part(span, length, index)).collect()
}

/// How many boxes of `shape` cover `region`.
pub(super) fn count(region: &Region, shape: &[usize]) -> usize {
    let along = region.iter().zip(shape).map(|(span, &length)| span.len().div_ceil(length));
    along.fold(1, usize::saturating_mul)
}

/// The boxes of `shape` that cover `region`, in C order.
pub(super) fn boxes<'a>(
    region: &'a Region,
    shape: &'a [usize],
) -> impl Iterator<Item = Region> + 'a {
    (0..count(region, shape)).map(move |mut index| {
        let mut cell = region.clone();
        for (span, &length) in cell.iter_mut().zip(shape).rev() {
            let along = span.len().div_ceil(length);
            *span = part(*span, length, index % along);
            index /= along;
        }
        cell
    })
}

/// A box of `shape` from the middle of the grid over `region`, where edges have no effect.
pub(super) fn middle(region: &Region, shape: &[usize]) -> Region {
    let cell = |(span, &length): (&Span, &usize)| {
        part(*span, length, (span.len() / length).saturating_sub(1).div_ceil(2))
    };
    region.iter().zip(shape).map(cell).collect()
}
