//! Loops and branches, as marks around the nodes that they govern.

use partita_base::{ArrayType, DType};
use serde::{Deserialize, Serialize};

/// One mark of a loop or a branch. They nest, and the nodes between two marks are a body.
///
/// Both ends of a loop take a *control* with no axes and then the state, and give the state. An
/// `I64` control is the number of rounds, and counts only at the start. A bool says whether another
/// round follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Control {
    /// Takes the first state, and gives the one that each round starts with.
    While,
    /// Takes the state that a round ends with, and gives the last one.
    EndWhile,
    /// Takes a bool with no axes. The nodes up to `Else` run only if it is true.
    If,
    /// Takes the results for that case. The nodes up to `EndIf` run in the other.
    Else,
    /// Takes the results for the other case, and gives those of the case that held.
    EndIf,
}

impl Control {
    /// The types of its results, if it may take these operands.
    pub(crate) fn results<'a, 'b>(self, args: &'a [&'b ArrayType]) -> Option<&'a [&'b ArrayType]> {
        let is_one = |ty: &ArrayType, dtype| ty.shape.is_empty() && ty.dtype == dtype;
        match (self, args) {
            (Control::While | Control::EndWhile, [control, state @ ..]) => {
                (is_one(control, DType::I64) || is_one(control, DType::Bool)).then_some(state)
            }
            (Control::If, [condition]) => is_one(condition, DType::Bool).then_some(&[]),
            (Control::Else, _) => Some(&[]),
            (Control::EndIf, results) => Some(results),
            (Control::While | Control::EndWhile | Control::If, _) => None,
        }
    }
}
