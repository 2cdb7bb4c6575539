//! The names of axes.

/// Names an axis: a letter, or a position in the ellipsis.
pub(super) type Label = usize;
/// One bit for each label.
pub(super) type LabelSet = u128;
pub(super) const LABELS: usize = LabelSet::BITS as usize;

pub(super) fn set_of(labels: &[Label]) -> LabelSet {
    labels.iter().fold(0, |set, label| set | 1 << label)
}
