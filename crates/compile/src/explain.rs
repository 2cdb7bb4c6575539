//! A plan's summary, in plain words.

use crate::Compiled;

impl Compiled {
    /// What the plan will cost and what limits it.
    pub fn explain(&self) -> String {
        format!("Predicted time: {:.3} s\n", self.makespan())
    }
}
