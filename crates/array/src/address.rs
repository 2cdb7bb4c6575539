//! Where NumPy's array would lie in memory, so that a caller can make results alias as its do.

use crate::storage::Face;
use crate::{Array, Result};

/// The place of an array's first element.
pub struct Address {
    /// A number for the input or the new array of which it is a view.
    pub origin: usize,
    /// The bytes from the first element of that one, if every pick is zero.
    pub offset: isize,
    /// The indices that move it further.
    pub picks: Vec<Pick>,
}

/// An integer index that is known only when the program runs.
pub struct Pick {
    /// It may count from the end.
    pub index: Array,
    /// The length of the axis that it indexes.
    pub len: usize,
    /// That axis's stride in bytes.
    pub stride: isize,
}

impl Array {
    /// With [`Array::strides`], this says which memory NumPy's array would see.
    #[doc(hidden)]
    pub fn address(&self) -> Result<Address> {
        let mut state = self.tracer().state();
        state.ensure_open()?;
        let mut picks = Vec::new();
        for link in state.links(self.storage) {
            let Face::Picked { indices, strides } = link.face else { continue };
            for ((index, &len), stride) in indices.into_iter().zip(&link.map.shape).zip(strides) {
                picks.push(Pick {
                    index: Array::fresh(self.tracer(), &mut state, index),
                    len,
                    stride,
                });
            }
        }
        Ok(Address { origin: self.origin.index(), offset: self.offset, picks })
    }
}
