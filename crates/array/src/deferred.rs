//! Checks that count only if the program uses the value that they guard.

use partita_base::Failure;
use partita_ir::{Op, ValueId};
use rustc_hash::FxHashSet;

use crate::tracer::State;
use crate::{Array, Result};

pub(crate) struct DeferredCheck {
    guarded: ValueId,
    failed: ValueId,
    failure: Failure,
    source: Option<partita_ir::SourceId>,
}

impl Array {
    /// Makes the run fail if the scalar `failed` is true and anything reads this new array.
    pub(crate) fn check_if_used(&self, failed: &Array, failure: Failure) -> Result<()> {
        let (guarded, failed) = (self.read()?, failed.read()?);
        let mut state = self.tracer().state();
        let source = state.source;
        state.deferred.push(DeferredCheck { guarded, failed, failure, source });
        Ok(())
    }
}

impl State {
    pub(crate) fn record_deferred_checks(&mut self, outputs: &[ValueId]) -> Result<()> {
        if self.deferred.is_empty() {
            return Ok(());
        }
        let read = self.graph.nodes().iter().flat_map(|node| &node.args);
        let used: FxHashSet<ValueId> = read.chain(outputs).copied().collect();
        for check in std::mem::take(&mut self.deferred) {
            if used.contains(&check.guarded) {
                self.source = check.source;
                self.push(Op::Check(check.failure), &[check.failed])?;
            }
        }
        Ok(())
    }
}
