//! Work along one span in alike rounds: one wide task, or else a task for each round.

use partita_base::{IndexMap, Kernel, MapProgram, Region, Span};
use partita_plan::{ArrayId, Operand, Owner};

use super::block::Block;
use super::builder::{Body, Builder, Label, array_box, array_view};
use super::{grid, loops};

/// A shorter round of a copy does not repay another core.
const COPIED_ELEMENTS: usize = 1 << 14;

pub(super) type Calls = Vec<(Kernel, Vec<Operand>)>;

/// A span, and the length of each round's part of it.
pub(super) type Rounds = (Span, usize);

/// The view of `span` of the last axis, at these indices along the others.
pub(super) fn row(array: ArrayId, indices: &[usize], span: Span) -> Operand {
    let fixed = indices.iter().map(|&index| partita_base::AxisMap::fixed(index));
    let axes = fixed.chain([partita_base::AxisMap::along(0, span.start, 1)]).collect();
    array_view(array, IndexMap { shape: smallvec::smallvec![span.len()], axes })
}

pub(super) fn tile(array: ArrayId, rows: Span, columns: Span) -> Operand {
    array_box(array, &Region::from_iter([rows, columns]))
}

pub(super) fn single(index: usize) -> Span {
    Span::new(index, index + 1)
}

impl Builder<'_> {
    /// Adds the rounds to `body`. Their calls may differ only in position, but for the first and last.
    pub(super) fn append_rounds(
        &mut self,
        (body, label): (&mut Body, &Label),
        (span, length): Rounds,
        calls: &dyn Fn(Span) -> Calls,
    ) {
        loops::append_row(body, span.len().div_ceil(length), true, |index| {
            let calls = calls(grid::part(span, length, index)).into_iter();
            let steps = calls.map(|(kernel, operands)| self.step(kernel, operands, label.source));
            Block { steps: steps.collect(), scratch_bytes: 0, sides: Vec::new() }
        });
    }

    /// `defines` gives the boxes that the rounds of a span replace whole.
    pub(super) fn push_rounds(
        &mut self,
        (label, owner): (&Label, Owner),
        (span, length): Rounds,
        defines: &dyn Fn(Span) -> Vec<(ArrayId, Region)>,
        calls: &dyn Fn(Span) -> Calls,
    ) {
        for part in grid::parts(span, if self.cores > 1 { span.len().max(1) } else { length }) {
            let mut body = Body { defines: defines(part), ..Body::default() };
            self.append_rounds((&mut body, label), (part, length), calls);
            self.push(body, label, owner);
        }
    }

    /// Adds a copy of one box to `body`, in rounds for the cores of a rank.
    pub(super) fn append_copy(
        &mut self,
        body: (&mut Body, &Label),
        [from, to]: [ArrayId; 2],
        region: &Region,
    ) {
        let parts = (region.elements() / COPIED_ELEMENTS).clamp(1, self.cores);
        let axis = region.axis_for(parts).expect("a copied box has axes");
        let copy = Kernel::Map(MapProgram::copy(self.ty(from).dtype, None));
        let calls = |span| {
            vec![(
                copy.clone(),
                [from, to].map(|it| array_box(it, &region.with(axis, span))).into(),
            )]
        };
        self.append_rounds(body, (region[axis], region[axis].len().div_ceil(parts)), &calls);
    }
}
