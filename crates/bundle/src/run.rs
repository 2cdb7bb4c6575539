//! Calling a bundle. Its plans are fixed, so ranks have only to agree that they hold the same.

use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use partita_base::ArrayType;
use partita_cluster::Interrupt;
use partita_cluster::lock;
use partita_error::{Error, ErrorKind, Result};
use partita_plan::Outputs;
use partita_runtime::{CallFiles, NewFile, Progress, StoredArray, Values};
use partita_session::{Argument, Arguments, Output, Results, Run};
use xxhash_rust::xxh3::Xxh3;

use super::{Bundle, InputInfo};
use crate::collective::{Group, Opening};
use crate::progress::Meter;
use crate::resident::{Driver, Held, Outcome, conclude_whole, drive_here};
use crate::saving;

/// An argument's type, and its elements unless this rank lacks them.
#[doc(hidden)]
pub(crate) type Given<'a> = (ArrayType, Option<&'a [u8]>);

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Argument, message))
}

impl Bundle {
    /// Runs the plan on one argument for each of [`Bundle::inputs`], and on the files that were
    /// traced. On an MPI cluster every rank must make the call.
    pub fn call(&self, arguments: &[&dyn Argument]) -> Result<Results> {
        let loads: Vec<_> = self.loads().map(|file| file.path).collect();
        let saves: Vec<_> = self.saves().map(|file| file.path).collect();
        self.call_with_files(arguments, &loads, &saves)
    }

    /// As [`Bundle::call`], with a path for each of [`Bundle::loads`] and [`Bundle::saves`].
    pub fn call_with_files(
        &self,
        arguments: &[&dyn Argument],
        loads: &[impl AsRef<Path>],
        saves: &[impl AsRef<Path>],
    ) -> Result<Results> {
        let held: Vec<_> = arguments.iter().map(|argument| argument.elements()).collect();
        let bytes = held.iter().map(|held| held.as_deref().map(AsRef::as_ref));
        let given: Vec<_> = arguments.iter().map(|argument| argument.spec()).zip(bytes).collect();
        let outputs = self.run(&given, loads, saves, None)?.into_iter();
        Ok(Results(outputs.map(|values| values.map(Output::Values)).collect()))
    }

    /// As [`Bundle::call_with_files`], with elements that are gapless, in C order and aligned.
    #[doc(hidden)]
    pub fn run(
        &self,
        given: &[Given],
        loads: &[impl AsRef<Path>],
        saves: &[impl AsRef<Path>],
        interrupted: Interrupt,
    ) -> Result<Vec<Option<Values>>> {
        self.cluster.check_reach()?;
        let prepared =
            self.all_inputs(given).and_then(|inputs| Ok((inputs, self.open_all(loads)?)));
        let (inputs, opened) =
            prepared.map_err(|error| self.cluster.abstain(error, interrupted))?;
        let loads: Vec<_> = opened.iter().map(Option::as_ref).collect();
        let saves: Vec<_> = saves.iter().map(|path| NewFile::new(path.as_ref())).collect();
        let meter = Meter::default();
        let show = |progress: Progress| meter.update(progress);
        let arguments = Arguments {
            inputs: &inputs,
            files: CallFiles { loads: &loads, saves: &saves },
            interrupted,
            progress: (self.cluster.rank() == 0).then_some(&show),
            ..Arguments::default()
        };
        let (outputs, run) = match self.cluster.group() {
            Some(group) => self.run_together(group, arguments)?,
            None => {
                let outcome =
                    saving::create(&self.saved, &saves).and_then(|_| self.run_here(arguments));
                saving::settle(&saves, outcome.is_ok()).and(outcome)?
            }
        };
        *lock(&self.last_run) = Some(Arc::new(run));
        Ok(outputs.into_iter().map(|output| output?.into_values()).collect())
    }

    /// What the latest successful call measured.
    pub fn last_run(&self) -> Option<Arc<Run>> {
        lock(&self.last_run).clone()
    }

    /// The given inputs among the stored ones. Those in files are `None`.
    fn all_inputs<'a>(&'a self, given: &[Given<'a>]) -> Result<Vec<Option<&'a [u8]>>> {
        let wanted = self.inputs().count();
        if given.len() != wanted {
            return refuse(format!("the plan takes {wanted} inputs, but got {}", given.len()));
        }
        let is_root = self.cluster.rank() == 0;
        for (InputInfo { name, ty, is_replicated }, (found, bytes)) in self.inputs().zip(given) {
            if ty != found || bytes.is_some_and(|bytes| bytes.len() != ty.bytes()) {
                return refuse(format!("`{name}` was planned as {ty}, but is {found}"));
            }
            if bytes.is_none() && (is_root || is_replicated) {
                return refuse(format!("the plan needs the values of `{name}` on this rank"));
            }
        }
        let mut given = given.iter().map(|(_, bytes)| *bytes);
        let inputs =
            self.stored.iter().zip(&self.script.slots).map(|(stored, slot)| match stored {
                Some(values) => Some(values.bytes()),
                None if slot.is_loaded => None,
                None => given.next()?,
            });
        Ok(inputs.collect())
    }

    /// For each input, its file if it has one that this rank reads.
    fn open_all(&self, paths: &[impl AsRef<Path>]) -> Result<Vec<Option<StoredArray>>> {
        let (wanted, given) = (self.interface.loads.len(), paths.len());
        if wanted != given {
            return refuse(format!("the plan loads {wanted} files, but got {given} paths"));
        }
        let mut files = self.loads().zip(&self.interface.loads).zip(paths);
        let slots = self.script.slots[..self.stored.len()].iter();
        let opened = slots.map(|slot| {
            let file = slot.is_loaded.then(|| files.next()).flatten();
            let file = file.filter(|_| slot.place.includes(self.cluster.rank()));
            let Some(((planned, &(_, is_transposed)), path)) = file else { return Ok(None) };
            let file = StoredArray::open(path)?;
            if *file.ty() != planned.ty {
                let (name, ty, path) = (planned.name, planned.ty, path.as_ref().display());
                return refuse(format!(
                    "`{name}` was planned as {ty}, but {path} holds {}",
                    file.ty()
                ));
            }
            Ok(Some(if is_transposed { file.transposed() } else { file }))
        });
        opened.collect()
    }

    fn held<'a>(&self, arguments: &Arguments<'a>, rank: usize) -> Vec<Option<Held<'a>>> {
        let inputs = arguments.inputs.iter().zip(&self.script.slots);
        inputs
            .map(|(bytes, slot)| bytes.filter(|_| slot.place.includes(rank)).map(Held::lent))
            .collect()
    }

    fn run_here(&self, arguments: Arguments) -> Result<Outcome> {
        for planned in &self.plans {
            (0..self.cluster.size()).try_for_each(|rank| planned.executable(rank).map(drop))?;
        }
        let (began, held) = (Instant::now(), |rank| self.held(&arguments, rank));
        let (mut parts, tallies) =
            drive_here(&self.cluster, (&self.script, &self.plans), arguments, held)?;
        conclude_whole(parts.swap_remove(0), tallies, self.script.main_stage(&self.plans), began)
    }

    fn run_together(&self, group: &Group, arguments: Arguments) -> Result<Outcome> {
        let mut executor = group.turn()?;
        let (rank, saves) = (group.communicator.rank(), arguments.files.saves);
        let mut shared = Xxh3::new();
        for (input, (bytes, slot)) in arguments.inputs.iter().zip(&self.script.slots).enumerate() {
            if slot.place == Outputs::All {
                (bytes, arguments.files.load(input).map(StoredArray::identity)).hash(&mut shared);
            }
        }
        saves.iter().for_each(|file| file.path().hash(&mut shared));
        let bound = self.plans.iter().try_for_each(|planned| planned.executable(rank).map(drop));
        let opening = bound.map(|()| Opening::of_plan(shared.digest128(), self.id));
        let openings = group.agree(opening, &group.arrival_watch(arguments.interrupted))?;
        let root = &openings[0];
        for (rank, opening) in openings.iter().enumerate() {
            let fault = match opening {
                _ if opening.plan() != root.plan() => "called different plans",
                _ if opening.graph != root.graph => "passed different values or files",
                _ => continue,
            };
            return Err(Error::new(ErrorKind::Disagreement, format!("ranks 0 and {rank} {fault}")));
        }
        let watch = &partita_cluster::watch(arguments.interrupted);
        let files = (arguments.files, self.script.slots.iter().any(|slot| slot.is_loaded));
        let outcome = group.open_files(files, &self.saved, watch).and_then(|()| {
            let (script, plans, began) = (&self.script, &self.plans[..], Instant::now());
            let driver = Driver { script, plans, group: Some(group), arguments, watch };
            let (parts, tallies) =
                driver.drive(&mut executor, self.held(&arguments, rank), |parts| parts)?;
            conclude_whole(parts, tallies, script.main_stage(plans), began)
        });
        group.settle_saves(&self.saved, saves, outcome, watch)
    }
}
