//! `x[mask]`, whose length is not known until it is computed.
//!
//! Its pending array has the shape of all of `x`, on which a plan works under the mask. That serves
//! for elementwise functions, reductions, and assignment under an equal mask. Any other use flushes.

use partita_base::DType;

use super::ndarray::Array;
use super::operands::{Key, Operands, Token};
use super::tape::Tape;

/// Equal for arrays that are sure to hold equal values.
pub(super) type Contents = u128;

/// What selects the elements of an array along its first axes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mask {
    pub contents: Contents,
    pub axes: usize,
}

impl Tape {
    fn mask_of(&self, array: Array) -> Option<Mask> {
        self.roots[self.position(array)?].mask
    }

    fn contents_of(&self, array: Array) -> Contents {
        let (root, mut key) = (array.root(), Key::default());
        let whole =
            self.position(root).map_or(root.identity() as u128, |at| self.roots[at].contents);
        key.add((whole, array.address().wrapping_sub(root.address()), array.layout()));
        key.digest()
    }

    /// Notes which operands are selections, and gives the one mask that a call involves. A
    /// subscript's own key counts. It fails if there are several.
    pub(super) fn common_mask(
        &self,
        operands: &mut Operands,
        is_subscript: bool,
    ) -> Result<Option<Mask>, ()> {
        let mut common = None;
        let accesses = operands.tokens.iter_mut().filter_map(Token::access_mut);
        for (at, (access, object)) in accesses.zip(&operands.arrays).enumerate() {
            let array = Array(object.as_borrowed());
            let mask = if array.is_selection() {
                let mask = self.mask_of(array).ok_or(())?;
                access.mask_axes = mask.axes;
                operands.key.add((at, mask.axes));
                mask
            } else if is_subscript && at == 1 && access.layout.dtype == DType::Bool {
                Mask { contents: self.contents_of(array), axes: array.shape().len() }
            } else {
                continue;
            };
            if *common.get_or_insert(mask) != mask {
                return Err(());
            }
        }
        Ok(common)
    }

    /// What identifies the results of a call, whose operands' roots are on the tape.
    pub(super) fn contents_from(&self, signature: u128, operands: &mut Operands) -> Contents {
        let key = &mut operands.key;
        key.restart(signature);
        for token in &operands.tokens {
            match token {
                Token::Array(access) => key.add((self.roots[access.root].contents, access.offset)),
                // The tape holds the object, so no other number has its address.
                Token::Number(number) => key.add(number.object.as_ptr().addr()),
                Token::Fixed(_) | Token::Tuple(_) | Token::List(_) | Token::Keyword(_) => {}
            }
        }
        key.digest()
    }
}
