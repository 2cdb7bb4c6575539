//! How the operands of kernels lie in memory.

use crate::{DType, Shape, Strides, dense_strides};

/// How one operand lies in memory, relative to its first element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Shape,
    pub strides: Strides,
}

impl Layout {
    /// Gapless, in C order.
    pub fn dense(dtype: DType, shape: &[usize]) -> Layout {
        Layout { dtype, shape: shape.into(), strides: dense_strides(shape) }
    }
}
