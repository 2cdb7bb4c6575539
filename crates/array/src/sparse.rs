//! Products with sparse matrices.

use partita_base::Outline;
use partita_ir::Op;

use crate::{Array, Result};

impl Array {
    /// The product with this vector or matrix of the sparse one that has these `arrays`.
    #[doc(hidden)]
    #[track_caller]
    pub fn after_sparse(&self, outline: Outline, arrays: &[Array]) -> Result<Array> {
        self.tracer().note_caller();
        let args: Vec<_> =
            arrays.iter().chain(std::iter::repeat_n(self, outline.sights())).collect();
        self.tracer().emit(Op::Sparse(outline.into()), &args)
    }
}
