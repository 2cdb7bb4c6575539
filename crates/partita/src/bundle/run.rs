//! Calling a bundle. Its plan is fixed, so ranks have only to agree that they hold the same one.

use std::sync::{Arc, PoisonError};

use partita_base::ArrayType;
use partita_comm::Watch;
use partita_runtime::{Call, Values};
use xxhash_rust::xxh3::Xxh3;

use super::Bundle;
use crate::cluster::Ranks;
use crate::collective::{Group, Opening, split};
use crate::function::Outcome;
use crate::in_process::outcome_of;
use crate::{Argument, Arguments, Error, ErrorKind, Interrupt, Result, Results, Run};

/// An argument's type, and its elements unless this rank lacks them.
pub type Given<'a> = (ArrayType, Option<&'a [u8]>);

impl Bundle {
    /// Runs the plan on one argument for each of [`Bundle::inputs`]. On an MPI cluster every rank
    /// must make the call.
    pub fn call(&self, arguments: &[&dyn Argument]) -> Result<Results> {
        let held: Vec<_> = arguments.iter().map(|argument| argument.elements()).collect();
        let bytes = held.iter().map(|held| held.as_deref().map(AsRef::as_ref));
        let given: Vec<_> = arguments.iter().map(|argument| argument.spec()).zip(bytes).collect();
        let outputs = self.run(&given, None)?.into_iter();
        Ok(Results(outputs.map(|values| values.map(crate::Output::Values)).collect()))
    }

    /// As [`Bundle::call`], with elements that are gapless, in C order and aligned.
    pub fn run(&self, given: &[Given], interrupted: Interrupt) -> Result<Vec<Option<Values>>> {
        self.cluster.check_reach()?;
        let inputs =
            self.all_inputs(given).map_err(|error| self.cluster.abstain(error, interrupted))?;
        let arguments = Arguments { inputs: &inputs, interrupted, ..Arguments::default() };
        let (outputs, run) = match self.cluster.ranks() {
            Ranks::Mpi(group) => self.run_together(group, &arguments)?,
            Ranks::Simulated(simulation) => {
                outcome_of(&self.planned, |planned| simulation.run(planned, &arguments))?
            }
            Ranks::Local(shelf) => {
                outcome_of(&self.planned, |planned| shelf.run(planned, &arguments))?
            }
        };
        *self.last_run.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(run));
        Ok(outputs)
    }

    pub fn last_run(&self) -> Option<Arc<Run>> {
        self.last_run.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The given inputs among the stored ones.
    fn all_inputs<'a>(&'a self, given: &[Given<'a>]) -> Result<Vec<Option<&'a [u8]>>> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Argument, message));
        let wanted = self.inputs().count();
        if given.len() != wanted {
            return refuse(format!("the plan takes {wanted} inputs, but got {}", given.len()));
        }
        let is_root = self.cluster.rank() == 0;
        for ((name, ty, everywhere), (found, bytes)) in self.inputs().zip(given) {
            if ty != found {
                return refuse(format!("`{name}` was planned as {ty}, but is {found}"));
            }
            if bytes.is_none() && (is_root || everywhere) {
                return refuse(format!("the plan needs the values of `{name}` on this rank"));
            }
        }
        let mut given = given.iter().map(|(_, bytes)| *bytes);
        let inputs = self.stored.iter().zip(&self.compiled().plan().boundary.replicated);
        let choose = |(stored, &everywhere): (&'a Option<Values>, &bool)| {
            let bytes = stored.as_ref().map(Values::bytes).or_else(|| given.next()?);
            bytes.filter(|_| is_root || everywhere)
        };
        Ok(inputs.map(choose).collect())
    }

    fn run_together(&self, group: &Group, arguments: &Arguments) -> Result<Outcome> {
        let mut executor = group.turn()?;
        let call = Call { communicator: Some(&group.communicator), ..arguments.call() };
        let (mut shared, id) = (Xxh3::new(), self.planned.id()?);
        let inputs = arguments.inputs.iter().zip(&self.compiled().plan().boundary.replicated);
        inputs
            .filter_map(|(bytes, &all)| bytes.filter(|_| all))
            .for_each(|bytes| shared.update(bytes));
        let executable = self.planned.executable(group.communicator.rank());
        let reserved = executable.and_then(|executable| Ok(executor.reserve(executable, call)?));
        let (reserved, opening) = split(reserved, |_| Opening::of_plan(shared.digest128(), id));
        let openings = group.agree(opening, &group.arrival_watch(arguments.interrupted))?;
        let root = &openings[0];
        for (rank, opening) in openings.iter().enumerate() {
            let fault = match opening {
                _ if opening.plan() != root.plan() => "called different plans",
                _ if opening.graph != root.graph => "passed different values",
                _ => continue,
            };
            return Err(Error::new(ErrorKind::Disagreement, format!("ranks 0 and {rank} {fault}")));
        }
        let interrupted = arguments.interrupted.map(|hook| hook as _);
        group.finish(
            reserved.expect("no rank has failed"),
            &Watch { interrupted, ..Watch::default() },
        )
    }
}
