//! The one step by which ranks tell each other how they fare, so that all fail or none does.

use std::time::Duration;

use partita_comm::{Communicator, Watch};
use partita_error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Asked now and then on the calling thread, during a call. `true` stops it.
pub type Interrupt<'a> = Option<&'a (dyn Fn() -> bool + Sync)>;

/// Ranks may work alone for long between two rounds, so absence is never an error.
const WARN_AFTER: Duration = Duration::from_secs(600);

/// A wait that only Ctrl-C ends.
pub fn watch(interrupted: Interrupt<'_>) -> Watch<'_> {
    Watch { interrupted: interrupted.map(|hook| hook as _), ..Watch::default() }
}

/// Every rank's value, or one error for all. A rank that has failed may have skipped ahead to
/// another agreement, whose values are of another type.
pub(crate) fn agree<T: Serialize + DeserializeOwned>(
    communicator: &Communicator,
    own: Result<T>,
    watch: &Watch,
    on_timeout: impl FnOnce(partita_comm::Error) -> Error,
) -> Result<Vec<T>> {
    let gathered = match communicator.all_gather(postcard::to_stdvec(&own)?, watch) {
        Err(error @ partita_comm::Error::Timeout(_)) => return Err(on_timeout(error)),
        gathered => gathered?,
    };
    let read = |bytes: &Vec<u8>| {
        postcard::from_bytes::<Result<T>>(bytes).map_err(|it| Error::from(it).into_consequence())?
    };
    let mut all: Vec<Result<T>> = gathered.iter().map(read).collect();
    // This one keeps what cannot travel.
    all[communicator.rank()] = own;
    Error::of_ranks(all)
}

/// Parts a result into the value that stays here and what the other ranks are told.
pub fn split<T, S>(result: Result<T>, summary: impl FnOnce(&T) -> S) -> (Option<T>, Result<S>) {
    match result {
        Ok(value) => {
            let summary = summary(&value);
            (Some(value), Ok(summary))
        }
        Err(error) => (None, Err(error)),
    }
}

/// One collective operation of a dictionary or a pool. It has a communicator of its own, so however
/// it ends, nothing is left over for the next.
pub struct Round<'a> {
    pub comm: Communicator,
    pub watch: Watch<'a>,
}

impl<'a> Round<'a> {
    pub fn new(parent: &Communicator, interrupted: Interrupt<'a>) -> Self {
        let watch = Watch { warn_after: Some(WARN_AFTER), ..watch(interrupted) };
        Round { comm: parent.duplicate(), watch }
    }

    /// Every rank's value, or the error of the lowest rank that has one. A rank with an error does
    /// not wait for the others, so that it can end the job while they compute.
    pub fn agree<T: Serialize + DeserializeOwned>(&self, own: Result<T>) -> Result<Vec<T>> {
        if own.is_ok() {
            return agree(&self.comm, own, &self.watch, Error::from);
        }
        self.comm.leave_all_gather(postcard::to_stdvec(&own)?);
        own.map(|_| Vec::new())
    }
}
