//! Keeps ranks that share a script in step.
//!
//! They agree before every stage and after the last. A rank that fails says so in its next
//! agreement and leaves, and the others meet that one whichever stage they have reached.

use partita_cluster::{Answers, Group, split};
use partita_comm::Watch;
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::{Escort, RunError, Usage};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Why a rank left a script.
pub(super) enum Stop {
    /// The other ranks have yet to hear of it.
    Own(Error),
    Agreed(Error),
    /// It began a script that the ranks turn out not to be ready for, and has run none of it.
    Unready,
}

impl From<RunError> for Stop {
    fn from(error: RunError) -> Stop {
        Stop::Own(error.into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lockstep<'a> {
    pub group: &'a Group,
    pub watch: &'a Watch<'a>,
    /// A hash of the decisions at loops and branches so far.
    pub way: u64,
}

impl Escort for Lockstep<'_> {
    type Error = Stop;

    fn before_stage(&mut self) -> Result<(), Stop> {
        self.agree(Ok(None)).map(drop).map_err(Stop::Agreed)
    }

    fn after_test(&mut self, _: usize, holds: bool) -> Result<(), Stop> {
        self.way = xxh3_64_with_seed(&[holds.into()], self.way);
        Ok(())
    }
}

impl Lockstep<'_> {
    /// A rank gives its usage once it has finished.
    fn agree(&self, own: Result<Option<Usage>>) -> Result<Answers<Result<Usage, u64>>> {
        let all = self.group.compare(own.map(|usage| usage.ok_or(self.way)), self.watch)?;
        if let Some(rank) = all.dissenter(|it| it.err()) {
            let message = format!(
                "ranks 0 and {rank} took different ways through the function's loops and branches"
            );
            return Err(Error::new(ErrorKind::Disagreement, message));
        }
        Ok(all)
    }

    /// The last agreement of a call. Gives this rank's value, and what every rank used.
    pub(super) fn close<T>(
        &self,
        own: Result<T, Stop>,
        usage: impl FnOnce(&T) -> Usage,
    ) -> Result<(T, Vec<Usage>)> {
        let own = match own {
            Ok(value) => Ok(value),
            Err(Stop::Own(error)) => Err(error),
            Err(Stop::Agreed(error)) => return Err(error),
            Err(Stop::Unready) => unreachable!("such a call begins again"),
        };
        let (value, status) = split(own, |value| Some(usage(value)));
        let all = self.agree(status)?;
        Ok((value.expect("no rank has failed"), all.by_rank().flatten().copied().collect()))
    }
}
