//! The one step by which ranks tell each other how they fare, so that all fail or none does.

use std::time::Duration;

use partita_comm::{Census, Communicator, Watch};
use partita_error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Asked now and then on the calling thread, during a call. `true` stops it.
pub type Interrupt<'a> = Option<&'a (dyn Fn() -> bool + Sync)>;

/// Ranks may work alone for long between two rounds, so absence is never an error.
const WARN_AFTER: Duration = Duration::from_secs(600);

/// Room for the value of nearly any agreement.
const USUAL_BYTES: usize = 192;

/// A wait that only Ctrl-C ends.
pub fn watch(interrupted: Interrupt<'_>) -> Watch<'_> {
    Watch { interrupted: interrupted.map(|hook| hook as _), ..Watch::default() }
}

/// What the ranks said in an agreement in which none has failed. Equal values are there only once.
pub struct Answers<T> {
    census: Census,
    values: Vec<T>,
}

impl<T> Answers<T> {
    /// That of rank 0.
    pub fn first(&self) -> &T {
        &self.values[0]
    }

    pub fn of(&self, rank: usize) -> &T {
        &self.values[self.census.position_of(rank)]
    }

    /// Each value with the lowest rank that gave it, in order of rank.
    pub fn distinct(&self) -> impl Iterator<Item = (usize, &T)> + Clone {
        self.census.distinct().map(|(rank, _)| rank).zip(&self.values)
    }

    /// The lowest rank whose value differs from rank 0's in `part`.
    pub fn dissenter<'a, P: PartialEq>(&'a self, part: impl Fn(&'a T) -> P) -> Option<usize> {
        self.distinct().skip(1).find(|(_, it)| part(it) != part(self.first())).map(|(rank, _)| rank)
    }

    pub fn by_rank(&self) -> impl Iterator<Item = &T> {
        self.census.positions().into_iter().map(|position| &self.values[position])
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Answers<U> {
        Answers { census: self.census, values: self.values.into_iter().map(change).collect() }
    }
}

/// An agreement whose messages have all arrived. A rank that has failed may have skipped ahead to
/// another agreement, whose values are of another type.
pub(crate) struct Heard<T> {
    census: Census,
    rank: usize,
    own: Result<T>,
}

impl<T: Serialize + DeserializeOwned> Heard<T> {
    pub(crate) fn new(
        communicator: &Communicator,
        own: Result<T>,
        watch: &Watch,
        on_timeout: impl FnOnce(partita_comm::Error) -> Error,
    ) -> Result<Heard<T>> {
        match communicator
            .census(postcard::to_extend(&own, Vec::with_capacity(USUAL_BYTES))?, watch)
        {
            Err(error @ partita_comm::Error::Timeout(_)) => Err(on_timeout(error)),
            census => Ok(Heard { census: census?, rank: communicator.rank(), own }),
        }
    }

    fn read(bytes: &[u8]) -> Result<T> {
        postcard::from_bytes::<Result<T>>(bytes).map_err(|it| Error::from(it).into_consequence())?
    }

    /// Every rank's value, or one error for all.
    pub(crate) fn by_rank(self) -> Result<Vec<T>> {
        let mut all: Vec<_> = self.census.by_rank().map(Self::read).collect();
        // This one keeps what cannot travel.
        all[self.rank] = self.own;
        Error::of_ranks(all)
    }

    /// The same, in a time that grows only with the number of different values.
    pub(crate) fn answers(self) -> Result<Answers<T>> {
        if self.census.is_unanimous() && self.own.is_ok() {
            return Ok(Answers { census: self.census, values: vec![self.own?] });
        }
        let values = self.census.distinct().map(|(_, bytes)| Self::read(bytes));
        match values.collect::<Result<_>>() {
            Ok(values) => Ok(Answers { census: self.census, values }),
            Err(error) => Err(self.by_rank().err().unwrap_or(error)),
        }
    }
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
            return Heard::new(&self.comm, own, &self.watch, Error::from)?.by_rank();
        }
        self.comm.leave_all_gather(postcard::to_stdvec(&own)?);
        own.map(|_| Vec::new())
    }
}
