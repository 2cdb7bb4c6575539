//! What master and workers say to each other.

use std::collections::VecDeque;
use std::time::Duration;

use partita_error::Error;
use serde::{Deserialize, Serialize};

/// How many callables a worker keeps.
const KEPT_CALLABLES: usize = 4;

/// Names a callable by its bytes.
pub(crate) type Digest = u128;

#[derive(Serialize, Deserialize)]
pub(super) enum ToWorker {
    Callable(Digest),
    Batch(Digest),
    Notice,
}

/// The answer to a worker's oldest batch: how many of its tasks ran, and for how long.
pub(super) type ToMaster = Result<(usize, Duration), Error>;

/// A worker's callables. The master keeps a copy of the list, and so knows what to send.
pub(super) struct Kept<C>(VecDeque<(Digest, C)>);

impl<C> Default for Kept<C> {
    fn default() -> Self {
        Kept(VecDeque::new())
    }
}

impl<C> Kept<C> {
    /// Finds a callable, and makes it the last to be forgotten.
    pub(crate) fn touch(&mut self, digest: Digest) -> Option<&mut C> {
        let found = self.0.remove(self.0.iter().position(|kept| kept.0 == digest)?)?;
        self.0.push_back(found);
        self.0.back_mut().map(|kept| &mut kept.1)
    }

    pub(crate) fn add(&mut self, digest: Digest, callable: C) {
        if self.0.len() == KEPT_CALLABLES {
            self.0.pop_front();
        }
        self.0.push_back((digest, callable));
    }
}
