//! This rank's end of a cluster whose ranks each make every call.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use partita_comm::{Communicator, Watch};
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::Executor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agreement::{Answers, Heard, Interrupt, watch};
use crate::arrival::{TIMEOUT_VARIABLE, arrival_timeout, warning_time};

pub struct Group {
    pub communicator: Communicator,
    /// The hashes of the latest sets of scripts, one for each rank, whose messages fit together.
    pub proven: Arc<Mutex<VecDeque<u128>>>,
    /// For such scripts' messages and decisions, between calls. Leaving one would tell every rank.
    pub channels: Arc<Mutex<Option<[Communicator; 2]>>>,
    executor: Mutex<Executor>,
    timeout: Duration,
    process: u32,
}

impl Group {
    pub(crate) fn new(communicator: Communicator) -> Result<Group> {
        let (timeout, process) = (arrival_timeout()?, std::process::id());
        Ok(Group {
            communicator,
            proven: Arc::default(),
            channels: Arc::default(),
            executor: Mutex::default(),
            timeout,
            process,
        })
    }

    /// The same ranks, for another description of them.
    pub(crate) fn twin(&self) -> Result<Group> {
        let (proven, channels) = (self.proven.clone(), self.channels.clone());
        Ok(Group { proven, channels, ..Group::new(self.communicator.clone())? })
    }

    pub(crate) fn is_twin_of(&self, other: &Group) -> bool {
        Arc::ptr_eq(&self.proven, &other.proven)
    }

    pub(crate) fn abstain(&self, reason: &Error, interrupted: Interrupt) {
        if let Ok(_turn) = self.turn() {
            // The caller has its own error to report, whatever the others say.
            let _ = self.agree::<()>(Err(reason.copy()), &self.arrival_watch(interrupted));
        }
    }

    /// Whoever holds it may take collective steps.
    pub fn turn(&self) -> Result<MutexGuard<'_, Executor>> {
        if std::process::id() != self.process {
            let message =
                "a forked process is no rank of its parent's cluster: use Cluster.local()";
            return Err(Error::new(ErrorKind::Communication, message));
        }
        match self.executor.try_lock() {
            Ok(executor) => Ok(executor),
            Err(TryLockError::Poisoned(executor)) => Ok(executor.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::Disagreement,
                "another call is running on this MPI cluster, and ranks must make their calls \
                 one at a time: use Cluster.local() for calls from threads or inside an op",
            )),
        }
    }

    /// For the first agreement of a call, to which a rank may never come.
    pub fn arrival_watch<'a>(&self, interrupted: Interrupt<'a>) -> Watch<'a> {
        Watch {
            warn_after: Some(warning_time(self.timeout)),
            fail_after: Some(self.timeout),
            ..watch(interrupted)
        }
    }

    /// Every rank's value, or one error for all.
    pub fn agree<T: Serialize + DeserializeOwned>(
        &self,
        own: Result<T>,
        watch: &Watch,
    ) -> Result<Vec<T>> {
        self.hear(own, watch)?.by_rank()
    }

    /// As [`Group::agree`], and the same step, for values that most ranks share.
    pub fn compare<T: Serialize + DeserializeOwned>(
        &self,
        own: Result<T>,
        watch: &Watch,
    ) -> Result<Answers<T>> {
        self.hear(own, watch)?.answers()
    }

    fn hear<T: Serialize + DeserializeOwned>(
        &self,
        own: Result<T>,
        watch: &Watch,
    ) -> Result<Heard<T>> {
        Heard::new(&self.communicator, own, watch, |error| {
            let advice =
                format!("every rank must make each call; {TIMEOUT_VARIABLE} sets the wait");
            Error::new(ErrorKind::Communication, format!("{error} ({advice})"))
        })
    }
}
