//! A call that every rank makes, of one script.
//!
//! It opens with one agreement, in which each rank says what it was asked, what it holds and which
//! script it is ready to run. A rank that has a script reserves the first stage's memory before
//! that, so a repeated call needs no other agreement until it ends. Only if some rank is not ready
//! does rank 0 make the script and [hand it out](super::handout).

use std::sync::Arc;
use std::time::Instant;

use partita_cluster::{Group, watch};
use partita_comm::Communicator;
use partita_compile::Request;
use partita_error::Result;
use partita_runtime::{Driven, Escort, Executor};

use super::Call;
use super::lockstep::{Lockstep, Stop};
use super::outcome::Outcome;
use crate::planned::Planned;

/// What the ranks have agreed as a call opens.
struct Opened {
    request: Request,
    /// For the results that stay spread.
    channel: Option<Communicator>,
    began: Instant,
}

/// Opens the call when its script first needs the other ranks.
struct Opener<'a> {
    call: &'a Call<'a>,
    lockstep: Lockstep<'a>,
    /// The script that is being driven, if the call is not yet open.
    hoped: Option<&'a Planned>,
    opened: Option<Opened>,
}

impl Opener<'_> {
    /// Fails with [`Stop::Unready`] unless all ranks are ready with the right script.
    fn open(&mut self) -> Result<(), Stop> {
        let (call, group, hoped) = (self.call, self.lockstep.group, self.hoped.take());
        let (request, all_ready) = call.open_shared(group, hoped).map_err(Stop::Agreed)?;
        // Every rank makes it, whether or not it gets as far as using it.
        let channel =
            request.outputs.contains(&None).then(|| group.communicator.duplicate_for_window());
        let is_ready = all_ready && hoped.is_some_and(|planned| planned.serves(&request));
        let opened = self.opened.insert(Opened { request, channel, began: Instant::now() });
        call.open_files(self.lockstep, &opened.request).map_err(Stop::Agreed)?;
        if is_ready { Ok(()) } else { Err(Stop::Unready) }
    }
}

impl Escort for Opener<'_> {
    type Error = Stop;

    fn before_stage(&mut self) -> Result<(), Stop> {
        if self.opened.is_none() { self.open() } else { self.lockstep.before_stage() }
    }

    fn after_test(&mut self, line: usize, holds: bool) -> Result<(), Stop> {
        if self.opened.is_none() {
            self.open()?;
        }
        self.lockstep.after_test(line, holds)
    }
}

impl Call<'_> {
    pub(super) fn run_shared(&self, group: &Group) -> Result<Outcome> {
        let mut executor = group.turn()?;
        let lockstep = Lockstep { group, watch: &watch(self.setting.interrupted), way: 0 };
        let latest = self.function.latest();
        let mut opener = Opener { call: self, lockstep, hoped: latest.as_deref(), opened: None };
        let driven = self.drive_shared(latest.clone(), &mut executor, &mut opener);
        let Some(Opened { channel, began, .. }) = opener.opened else {
            return lockstep
                .close(driven, |(_, driven)| driven.usage)
                .map(|_| unreachable!("a call that succeeds has opened"));
        };
        // Pieces are on offer before the closing agreement lets any rank ask for one.
        let offered = driven.and_then(|(planned, mut driven)| {
            let outputs =
                self.outputs_apart(&planned, std::mem::take(&mut driven.results), channel);
            Ok((outputs.map_err(Stop::Own)?, planned, driven))
        });
        let closed = lockstep.close(offered, |(.., driven)| driven.usage);
        let saved = closed.as_ref().ok().map(|((.., driven), _)| driven.saved.clone());
        let ((outputs, planned, driven), usages) =
            self.publish_together(lockstep, saved, closed)?;
        Ok(Outcome::of_rank(
            group.communicator.rank(),
            planned,
            (outputs, driven.stages),
            &usages,
            began,
        ))
    }

    fn drive_shared(
        &self,
        latest: Option<Arc<Planned>>,
        executor: &mut Executor,
        opener: &mut Opener,
    ) -> Result<(Arc<Planned>, Driven), Stop> {
        let communicator = &opener.lockstep.group.communicator;
        let setting = self.on(communicator.rank(), Some(communicator));
        if let Some(planned) = latest {
            match self.drive(&planned, executor, setting, opener) {
                Err(Stop::Unready) => {}
                // Whatever kept it from starting comes up again if this is the right script.
                Err(Stop::Own(_)) if opener.opened.is_none() => opener.hoped = None,
                driven => return Ok((planned, driven?)),
            }
        }
        if let Some(Err(Stop::Agreed(error))) = opener.opened.is_none().then(|| opener.open()) {
            return Err(Stop::Agreed(error));
        }
        let opened = opener.opened.as_mut().expect("the call has opened");
        let planned = self.share_script(opener.lockstep, &opened.request)?;
        planned.runnable.bind(setting.rank)?;
        opened.began = Instant::now();
        let driven = self.drive(&planned, executor, setting, opener)?;
        Ok((planned, driven))
    }
}
