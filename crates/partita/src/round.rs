//! One collective operation of a dictionary or a pool, which fails on every rank or on none.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use partita_comm::{Communicator, Watch};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Interrupt, Result};

/// Ranks may work alone for long between these operations, so absence is never an error.
const WARN_AFTER: Duration = Duration::from_secs(600);

const EXCUSE_TAG: u32 = 0;
/// For the bytes that the operation moves.
pub(crate) const DATA_TAG: u32 = 1;

/// A wait that only Ctrl-C ends.
pub(crate) fn watch(interrupted: Interrupt<'_>) -> Watch<'_> {
    Watch { interrupted: interrupted.map(|hook| hook as _), ..Watch::default() }
}

/// It has a communicator of its own, so however it ends, nothing is left over for the next.
pub(crate) struct Round<'a> {
    pub comm: Communicator,
    pub watch: Watch<'a>,
}

impl<'a> Round<'a> {
    pub(crate) fn new(parent: &Communicator, interrupted: Interrupt<'a>) -> Self {
        let watch = Watch { warn_after: Some(WARN_AFTER), ..watch(interrupted) };
        Round { comm: parent.duplicate(), watch }
    }

    /// Every rank's value, or the error of the lowest rank that has one.
    ///
    /// A rank with an error leaves at once, so that it can end the job while others compute.
    pub(crate) fn share<T: Serialize + DeserializeOwned>(&self, mine: Result<T>) -> Result<Vec<T>> {
        let bytes = mine.and_then(|value| Ok(postcard::to_stdvec(&value)?));
        let bytes = bytes.inspect_err(|error| self.excuse(error))?;
        match self.comm.duplicate_for("share").all_gather(bytes, &self.watch) {
            Ok(all) => all.iter().map(|bytes| Ok(postcard::from_bytes(bytes)?)).collect(),
            Err(left @ partita_comm::Error::Left(_)) => {
                Err(self.first_excuse()?.unwrap_or(left.into()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn excuse(&self, error: &Error) {
        self.tell_others(postcard::to_stdvec(error).unwrap_or_default());
        self.comm.duplicate_for("share").close();
        // The caller has an error already, and the others also notice that this rank has left.
        let _ = self.comm.progress();
    }

    fn tell_others(&self, bytes: Vec<u8>) {
        let bytes = Arc::new(bytes);
        for peer in (0..self.comm.size()).filter(|&peer| peer != self.comm.rank()) {
            self.comm.send_bytes(peer, EXCUSE_TAG, bytes.clone(), drop);
        }
    }

    fn first_excuse(&self) -> Result<Option<Error>> {
        self.tell_others(Vec::new());
        let mut results = Vec::new();
        for peer in 0..self.comm.size() {
            let said = Arc::new(OnceLock::new());
            if peer != self.comm.rank() {
                let slot = said.clone();
                self.comm.recv_bytes(peer, EXCUSE_TAG, move |bytes| drop(slot.set(bytes)));
                self.comm.wait_until(|| said.get().is_some(), &self.watch)?;
            }
            results.push(match said.get() {
                Some(Ok(bytes)) if !bytes.is_empty() => Err(postcard::from_bytes::<Error>(bytes)?),
                _ => Ok(()),
            });
        }
        Ok(Error::of_ranks(results).err())
    }
}
