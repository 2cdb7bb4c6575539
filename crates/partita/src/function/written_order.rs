//! The way back from a plan whose reordered products have left the range of floats.

use std::sync::Arc;

use partita_base::{Failure, Kernel};
use partita_compile::may_reorder;
use partita_ir::{Graph, Op};

use super::Planned;
use crate::sync::get_or_try;
use crate::{Error, ErrorKind, Function, Options, Result};

/// Whether nothing but its results shows that a call has run.
pub(super) fn can_run_twice(graph: &Graph, options: &Options) -> bool {
    options.peers.is_none() && !graph.nodes().iter().any(|node| matches!(node.op, Op::Host(_)))
}

impl Planned {
    pub(crate) fn reorders(&self) -> bool {
        self.compiled.plan().graph.kernels.contains(&Kernel::Check(Failure::Reordered))
    }
}

impl Function {
    /// Whether reordering may have caused `error`. A NaN can fail a later task before the check
    /// finds it. All ranks have the same error, so they answer alike.
    pub(super) fn may_blame_order(&self, error: &Error) -> bool {
        matches!(error.kind(), ErrorKind::Data(_))
            && !self.options.keeps_order
            && may_reorder(&self.graph, self.options.rewrites)
    }

    /// The function in the written order, if the latest call fell back to it.
    pub(crate) fn latest_stand_in(&self) -> Option<&Function> {
        let function = self.in_written_order.get()?;
        Arc::ptr_eq(&function.last_run()?, &self.last_run()?).then_some(function)
    }

    /// The same function, with plans of its own that reorder nothing.
    pub(crate) fn in_written_order(&self) -> Result<&Function> {
        let make = || {
            let cluster = Some(self.cluster.clone());
            let options = Options { cluster, keeps_order: true, ..self.options.clone() };
            Function::new(Arc::clone(&self.graph), &options, self.roles.clone()).map(Box::new)
        };
        get_or_try(&self.in_written_order, make).map(|function| &**function)
    }
}
