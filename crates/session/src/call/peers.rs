//! A call in which each rank runs a script of its own, with hand-placed messages between them.
//!
//! If the ranks have not run those scripts together before, they send each other their outlines,
//! and each checks them all. That proof holds if ranks that share a loop or a branch decide alike,
//! so they tell each other as they go.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use partita_cluster::{Group, lock, split, watch};
use partita_comm::{Communicator, Watch};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Outline, Statement, check_together};
use partita_runtime::{Driven, Escort, Executor};

use super::Call;
use super::lockstep::{Lockstep, Stop};
use super::opening::open_own;
use super::outcome::Outcome;
use crate::planned::{Planned, digest};

/// How many checked combinations of scripts a cluster remembers.
const REMEMBERED: usize = 1024;

/// Opens a call that is one plan, once that has its memory. If all ranks are as far, no failure can
/// leave a message unanswered.
struct Opener<'a> {
    call: &'a Call<'a>,
    group: &'a Group,
    outline: u128,
    began: Option<Instant>,
}

impl Escort for Opener<'_> {
    type Error = Stop;

    fn before_stage(&mut self) -> Result<(), Stop> {
        let ready = open_own(self.group, Some(self.outline), self.call.setting.interrupted);
        self.began = Some(Instant::now());
        match ready.map_err(Stop::Agreed)? {
            Some(outlines) if lock(&self.group.proven).contains(&digest(&outlines)) => Ok(()),
            _ => Err(Stop::Unready),
        }
    }

    fn after_test(&mut self, _: usize, _: bool) -> Result<(), Stop> {
        unreachable!("one plan has no loop or branch")
    }
}

/// Compares each decision of a loop or a branch with those of the ranks that share it.
struct Partners<'a> {
    planned: &'a Planned,
    outline: &'a Outline,
    channel: Communicator,
    watch: &'a Watch<'a>,
}

impl Escort for Partners<'_> {
    type Error = Stop;

    fn before_stage(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    fn after_test(&mut self, line: usize, holds: bool) -> Result<(), Stop> {
        for peer in self.outline.partners(line) {
            self.channel.send_bytes(peer, 0, vec![u8::from(holds)], drop);
        }
        for peer in self.outline.partners(line) {
            let answer = Arc::new(OnceLock::new());
            let slot = answer.clone();
            self.channel.recv_bytes(peer, 0, move |bytes| drop(slot.set(bytes)));
            self.channel
                .wait_until(|| answer.get().is_some(), self.watch)
                .map_err(|it| Stop::Own(it.into()))?;
            match answer.get().expect("the wait is over") {
                Ok(bytes) if bytes[..] == [u8::from(holds)] => {}
                Ok(_) => return Err(Stop::Own(self.disagreement(line, peer, holds))),
                Err(error) => return Err(Stop::Own(Error::from(error.clone()).into_consequence())),
            }
        }
        Ok(())
    }
}

impl Partners<'_> {
    fn disagreement(&self, line: usize, peer: usize, holds: bool) -> Error {
        let what = match &self.planned.checked.script().statements[line] {
            Statement::While { source, .. } if holds => {
                format!("goes on with the loop at {source}")
            }
            Statement::While { source, .. } => format!("ends the loop at {source}"),
            Statement::If { source, .. } => {
                format!("finds the condition at {source} to be {holds}")
            }
            _ => unreachable!("only those have a test"),
        };
        let rank = self.channel.rank();
        let message = format!(
            "rank {rank} {what}, but rank {peer}, with which it exchanges messages there, does not"
        );
        Error::new(ErrorKind::Message, message)
    }
}

impl Call<'_> {
    pub(super) fn run_beside_peers(&self, group: &Group) -> Result<Outcome> {
        let mut executor = group.turn()?;
        let lockstep = Lockstep { group, watch: &watch(self.setting.interrupted), way: 0 };
        let (function, rank) = (self.function, group.communicator.rank());
        let prepare = || {
            let planned = function.planned_for(&function.request_of(self.inputs))?;
            planned.runnable.bind(0)?;
            planned.outline(rank)?;
            self.create_saves().map(|()| planned)
        };
        let planned = match split(prepare(), |_| ()) {
            (Some(planned), _) => planned,
            (None, failure) => {
                let arrival = group.arrival_watch(self.setting.interrupted);
                return group
                    .agree(failure, &arrival)
                    .map(|_| unreachable!("this rank has failed"));
            }
        };
        let driven = self.drive_beside_peers(&planned, &mut executor, lockstep);
        let ((driven, began, channels), usages) = lockstep.close(driven, |(it, ..)| it.usage)?;
        if channels.is_some() {
            *lock(&group.channels) = channels;
        }
        self.publish(&driven.saved)?;
        let outputs = self.outputs_apart(&planned, driven.results, None)?;
        Ok(Outcome::of_rank(rank, planned, (outputs, driven.stages), &usages, began))
    }

    /// Also gives the channels that it used, which serve again if no rank has failed.
    fn drive_beside_peers(
        &self,
        planned: &Planned,
        executor: &mut Executor,
        lockstep: Lockstep,
    ) -> Result<(Driven, Instant, Option<[Communicator; 2]>), Stop> {
        let (Lockstep { group, watch, .. }, communicator) =
            (lockstep, &lockstep.group.communicator);
        let (outline, id) = planned.outline(communicator.rank()).map_err(Stop::Own)?;
        let mut opener = Opener { call: self, group, outline: *id, began: None };
        if planned.checked.script().statements.len() == 1 {
            match (
                self.drive(planned, executor, self.on(0, Some(communicator)), &mut opener),
                opener.began,
            ) {
                (Err(Stop::Unready), _) | (_, None) => {}
                (driven, Some(began)) => return Ok((driven?, began, None)),
            }
        }
        if opener.began.is_none() {
            open_own(group, None, self.setting.interrupted).map_err(Stop::Agreed)?;
        }
        prove(lockstep, outline, *id).map_err(Stop::Agreed)?;
        // Dropping these tells the ranks that still wait for this one that it has left.
        let make = || [(); 2].map(|()| communicator.duplicate_for("spmd"));
        let [messages, channel] = lock(&group.channels).take().unwrap_or_else(make);
        let (mut partners, began) = (Partners { planned, outline, channel, watch }, Instant::now());
        let driven = self.drive(planned, executor, self.on(0, Some(&messages)), &mut partners)?;
        Ok((driven, began, Some([messages, partners.channel])))
    }
}

fn prove(Lockstep { group, watch, .. }: Lockstep, outline: &Outline, id: u128) -> Result<()> {
    let together = digest(group.agree(Ok(id), watch)?);
    // All ranks have made the same calls, so they remember the same.
    let mut proven = lock(&group.proven);
    if !proven.contains(&together) {
        check_together(&group.agree(Ok(outline.clone()), watch)?)?;
        proven.truncate(REMEMBERED - 1);
        proven.push_front(together);
    }
    Ok(())
}
