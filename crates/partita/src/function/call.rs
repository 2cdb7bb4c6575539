//! The steps of one call, and the choice of who runs it.

use std::cell::Cell;
use std::sync::Arc;

use partita_base::FloatFlags;
use partita_runtime::{CallFiles, Finished, NewFile, Progress, Values};

use super::Planned;
use crate::cluster::Ranks;
use crate::in_process::outcome_of;
use crate::progress::Meter;
use crate::resident::Staged;
use crate::sync::lock;
use crate::{Arguments, Error, Function, Outputs, Resident, Result, Run, saving, spmd};

pub(crate) type Outcome = (Vec<Option<Values>>, Run);

thread_local! {
    /// Threads may share a function, and so its latest run.
    static FLOAT_FLAGS: Cell<FloatFlags> = const { Cell::new(FloatFlags::NONE) };
}

/// One result of a call.
#[derive(Debug)]
#[doc(hidden)]
pub enum Output {
    Values(Values),
    Resident(Resident),
}

impl Output {
    /// The elements, unless they stay resident.
    pub fn into_values(self) -> Option<Values> {
        match self {
            Output::Values(values) => Some(values),
            Output::Resident(_) => None,
        }
    }
}

impl Function {
    /// Gives each output, or `None` for those that go only to another rank. On an MPI cluster
    /// every rank must make the call. `residents` stand in for the inputs at their
    /// positions.
    pub fn call(
        &self,
        arguments: &Arguments,
        residents: &[(usize, &Resident)],
    ) -> Result<Vec<Option<Output>>> {
        match self.call_as_planned(arguments, residents) {
            Err(error) if self.may_blame_order(&error) => {
                // The failed run has used up its drafts of the files.
                let saves = arguments.files.saves.iter().map(|file| NewFile::new(file.path()));
                let files = CallFiles { saves: &saves.collect::<Vec<_>>(), ..arguments.files };
                let function = self.in_written_order()?;
                let outputs = function.call(&Arguments { files, ..*arguments }, residents)?;
                *lock(&self.last_run) = function.last_run();
                Ok(outputs)
            }
            outcome => outcome,
        }
    }

    fn call_as_planned(
        &self,
        arguments: &Arguments,
        residents: &[(usize, &Resident)],
    ) -> Result<Vec<Option<Output>>> {
        let has_files = || !arguments.files.loaded().is_empty();
        crate::places::check_kinds(&self.options, !residents.is_empty(), has_files)
            .map_err(|error| self.abstain(error))?;
        let mut inputs = std::borrow::Cow::Borrowed(arguments.inputs);
        for &(input, array) in residents {
            self.check_resident(input, array, inputs.len()).map_err(|error| self.abstain(error))?;
            inputs.to_mut()[input] =
                Some(if array.is_spread() { &[] } else { array.piece(0).bytes() });
        }
        let meter = Meter::default();
        let show = |progress: Progress| meter.update(progress);
        let shows = self.own_rank().unwrap_or(self.cluster().rank()) == 0;
        let progress = arguments.progress.or(shows.then_some(&show));
        let arguments = Arguments { inputs: &inputs, progress, ..*arguments };
        let spread: Vec<_> = residents.iter().copied().filter(|(_, x)| x.is_spread()).collect();
        let handles = if self.mirrors_all() { residents.to_vec() } else { spread.clone() };
        let mut outputs = self.perform(arguments.files.saves, || {
            if self.staging.is_needed || !handles.is_empty() {
                return Staged { function: self, arguments, spread, handles }.run();
            }
            let (outputs, run) = self.run_on_cluster(&arguments)?;
            Ok((outputs.into_iter().map(|output| output.map(Output::Values)).collect(), run))
        })?;
        if self.options.outputs == Outputs::Resident {
            for (_, output) in
                outputs.iter_mut().enumerate().filter(|&(index, _)| self.keeps(index))
            {
                *output = output.take().map(|output| Output::Resident(self.handle(output)));
            }
        }
        Ok(outputs)
    }

    /// The [`Run::float_flags`] of this thread's latest successful call, of any function.
    pub fn latest_float_flags() -> FloatFlags {
        FLOAT_FLAGS.get()
    }

    /// As [`Function::call`], with no resident inputs. Resident outputs give `None`.
    pub fn run(&self, arguments: &Arguments) -> Result<Vec<Option<Values>>> {
        let outputs = self.call(arguments, &[])?;
        Ok(outputs.into_iter().map(|output| output?.into_values()).collect())
    }

    /// Does what comes before and after `run` in every call.
    fn perform<T>(
        &self,
        saves: &[NewFile],
        run: impl FnOnce() -> Result<(Vec<Option<T>>, Run)>,
    ) -> Result<Vec<Option<T>>> {
        let (mut outputs, run) = if self.options.peers.is_none() && self.cluster.is_collective() {
            run()?
        } else {
            let created =
                saving::create(&self.saved_types(), saves).map_err(|error| self.abstain(error));
            let outcome = created.and_then(|_| run());
            saving::settle(saves, outcome.is_ok()).and(outcome)?
        };
        if outputs.len() < self.returned() {
            self.roles.echoes.iter().for_each(|&echo| outputs.insert(echo, None));
        }
        FLOAT_FLAGS.set(run.float_flags);
        *lock(&self.last_run) = Some(Arc::new(run));
        Ok(outputs)
    }

    fn run_on_cluster(&self, arguments: &Arguments) -> Result<Outcome> {
        match (&self.options.peers, self.cluster.ranks()) {
            (Some(peers), _) => spmd::run(self, peers, arguments),
            (None, Ranks::Mpi(group)) => group.run(self, arguments),
            (None, Ranks::Local(shelf)) => {
                self.run_here(arguments, |planned| shelf.run(planned, arguments))
            }
            (None, Ranks::Simulated(simulation)) => {
                self.run_here(arguments, |planned| simulation.run(planned, arguments))
            }
        }
    }

    /// A call in which this process runs every rank.
    pub(crate) fn run_here(
        &self,
        arguments: &Arguments,
        run: impl FnOnce(&Planned) -> Result<Vec<Finished>>,
    ) -> Result<Outcome> {
        outcome_of(&*self.planned_for_call(arguments)?, run)
    }

    /// Takes this rank's turn in a call that it cannot make. See [`Cluster::abstain`].
    pub(crate) fn abstain(&self, reason: Error) -> Error {
        match self.options.peers {
            Some(spmd::Peers::External(_)) => reason,
            Some(spmd::Peers::Checked) | None => self.cluster.abstain(reason, None),
        }
    }
}
