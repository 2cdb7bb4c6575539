//! Finds what the rounds of a unit's own loop share, for [`crate::spreading`].

use super::Emitter;
use super::value::{Array, Source, Value, Word};
use crate::Register;
use crate::spreading::{Access, Slab};

/// An integer that is another in each round: the item of a range or else the round's number, and
/// an offset from that.
pub(super) type Index = (Option<Register>, i64);

impl Emitter<'_> {
    /// The rounds must run in their order.
    pub(super) fn note_dependence(&mut self) {
        self.parts.sharing = None;
    }

    /// `item` is that of a sequence at this position.
    pub(super) fn note_item(&mut self, sequence: &Value, position: Word, item: Option<Word>) {
        if self.round_indices.get(&position) != Some(&(None, 0)) || self.loops.len() != 1 {
            return;
        }
        let register = self.fixed.iter().filter(|(_, it)| *it == sequence).map(|(at, _)| *at).min();
        if let Some((sharing, register)) = self.parts.sharing.as_mut().zip(register) {
            sharing.sequences.push(register);
            self.round_indices
                .extend(item.filter(|&it| it != position).map(|it| (it, (Some(register), 0))));
        }
    }

    /// `sum` is `word` plus a constant.
    pub(super) fn note_offset(&mut self, sum: Word, word: Word, by: i64) {
        let known = self.round_indices.get(&word).copied();
        let shifted = known.and_then(|(range, offset)| Some((range, offset.checked_add(by)?)));
        self.round_indices.extend(shifted.map(|it| (sum, it)));
    }

    /// Where the part of `array` at an index along one axis lies, if the index narrows that down.
    pub(super) fn source_at(&self, array: &Array, axis: usize, index: Word) -> Option<Source> {
        let (Source::Input(register), &(range, offset)) =
            (array.source, self.round_indices.get(&index)?)
        else {
            return None;
        };
        Some(Source::Part(register, Some(Slab { axis, range, offset })))
    }

    pub(super) fn note_access(&mut self, array: &Array, is_write: bool) {
        let (array, slab) = match array.source {
            Source::Private => return,
            Source::Unknown => return self.note_dependence(),
            Source::Input(register) => (register, None),
            Source::Part(register, slab) => (register, slab),
        };
        let access = Access { array, slab, is_write };
        match &mut self.parts.sharing {
            _ if is_write && slab.is_none() => self.note_dependence(),
            Some(sharing) if !sharing.accesses.contains(&access) => sharing.accesses.push(access),
            _ => {}
        }
    }
}
