//! Loops, as two marks around the nodes that repeat.

use partita_base::{ArrayType, DType};
use serde::{Deserialize, Serialize};

/// One end of a loop. Loops nest, and the nodes listed between two ends are a loop's body.
///
/// Both ends take a *control* with no axes and then the state, and give the state. An `I64` control
/// is the number of rounds, and counts only at the entry. A bool says whether another round follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LoopMark {
    /// Takes the first state, and gives the one that each round starts with.
    Enter,
    /// Takes the state that a round ends with, and gives the last one.
    Leave,
}

/// The types of the state, if a mark may take these operands.
pub(crate) fn state<'a, 'b>(args: &'a [&'b ArrayType]) -> Option<&'a [&'b ArrayType]> {
    let (control, state) = args.split_first()?;
    (control.shape.is_empty() && matches!(control.dtype, DType::I64 | DType::Bool)).then_some(state)
}
