//! A bundle that has been read, and what it says about itself.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use partita_base::ArrayType;
use partita_cluster::Cluster;
use partita_compile::{Compiled, Forecast};
use partita_error::Result;
use partita_plan::{Distribution, Location, Variable};
use partita_runtime::{Executable, Values};
use partita_session::{Function, Planned, Run};

use crate::Interface;
use crate::contents::Seat;
use crate::folder::Files;

/// An array that a call passes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct InputInfo<'a> {
    /// What the bundle calls it.
    pub name: &'a str,
    /// The dtype and shape that the plan is for.
    pub ty: &'a ArrayType,
    /// Whether every rank passes its values, and not only one.
    pub is_replicated: bool,
    /// The rank whose values count, if only one's do.
    pub rank: Option<usize>,
    /// How the plan expects it to be spread over the ranks, if it does.
    #[doc(hidden)]
    pub grid: Option<&'a Distribution>,
}

/// A file that a call loads or saves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileInfo<'a> {
    /// What the bundle calls it.
    pub name: &'a str,
    /// The dtype and shape that the plan is for.
    pub ty: ArrayType,
    /// As it was traced.
    pub path: &'a Path,
}

/// A saved plan that has been read and checked.
pub struct Bundle {
    pub(crate) function: Function,
    /// For arrays that are where the bundle expects them.
    pub(crate) planned: Arc<Planned>,
    pub(crate) interface: Interface,
    /// One for each input.
    pub(crate) captured: Mutex<Vec<Option<Arc<Values>>>>,
    /// Without the values of captured arrays.
    pub(crate) files: Files,
    /// What the times of a run say of `planned`, to show that they belong to it.
    pub(crate) id: u128,
    pub(crate) seat: Option<Seat>,
    /// Why every call fails, if it is another rank's.
    pub(crate) refusal: Option<String>,
    pub(crate) is_planned_again: bool,
    /// For each of the interface's `starts`, what copies that input to every rank.
    pub(crate) sharers: Vec<(usize, Function)>,
}

impl Bundle {
    /// With loops, the plan of the longest body.
    #[doc(hidden)]
    pub fn compiled(&self) -> &Arc<Compiled> {
        &self.planned.compiled().stages()[self.planned.compiled().main_stage()]
    }

    /// The plan of each stage. Without loops there is one.
    #[doc(hidden)]
    pub fn stages(&self) -> impl Iterator<Item = &Compiled> {
        self.planned.compiled().stages().iter().map(|stage| &**stage)
    }

    /// The predicted time and memory of one call.
    pub fn forecast(&self) -> Forecast {
        self.planned.compiled().forecast()
    }

    /// The plan of each stage and the reasons for it, in words.
    pub fn explain(&self) -> String {
        self.planned.compiled().explain()
    }

    /// Where calls run.
    pub fn cluster(&self) -> &Cluster {
        self.function.cluster()
    }

    /// Whether another build of Partita saved it, so that this one has made a plan of its own.
    pub fn is_planned_again(&self) -> bool {
        self.is_planned_again
    }

    /// The rank whose own function it is, if an `spmd` function was saved.
    pub fn own_rank(&self) -> Option<usize> {
        self.seat.map(|seat| seat.rank)
    }

    /// What the latest successful call measured.
    pub fn last_run(&self) -> Option<Arc<Run>> {
        self.function.last_run().map(|(_, run)| run)
    }

    #[doc(hidden)]
    pub fn function(&self) -> &Function {
        &self.function
    }

    #[doc(hidden)]
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// The arrays that a call passes.
    pub fn inputs(&self) -> impl Iterator<Item = InputInfo<'_>> {
        let variables = self.planned.compiled().script().input_variables();
        let passed = self.interface.inputs.iter().zip(variables).enumerate();
        passed.filter_map(|(input, (name, Variable { ty, location }))| {
            let name = name.as_deref().filter(|_| !location.is_file())?;
            let rank = location.only_rank().or(self.interface.starts.get(&input).copied());
            Some(InputInfo {
                name,
                ty,
                is_replicated: rank.is_none(),
                rank,
                grid: location.distribution(),
            })
        })
    }

    /// The name and type of each result.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &ArrayType)> {
        self.interface.outputs.iter().map(String::as_str).zip(self.function.returned_types())
    }

    /// Where each of [`Bundle::outputs`] ends.
    #[doc(hidden)]
    pub fn output_locations(&self) -> impl Iterator<Item = &Location> {
        let results = self.planned.compiled().script().result_variables();
        results.map(|variable| &variable.location).take(self.interface.outputs.len())
    }

    /// The files that a call reads.
    pub fn loads(&self) -> impl Iterator<Item = FileInfo<'_>> {
        let loaded = self.function.roles().loaded.iter().zip(&self.interface.loads);
        loaded.filter_map(|(&input, (path, is_transposed))| {
            let mut ty = self.function.input_types()[input].clone();
            if *is_transposed {
                ty.shape.reverse();
            }
            Some(FileInfo { name: self.interface.inputs[input].as_deref()?, ty, path })
        })
    }

    /// The files that a call writes.
    pub fn saves(&self) -> impl Iterator<Item = FileInfo<'_>> {
        let saves = self.interface.saves.iter().zip(self.function.saved_types());
        saves.map(|((name, path), ty)| FileInfo { name, ty: ty.clone(), path })
    }

    /// Shows that every step suits its kernel, which a run would otherwise find as it begins.
    /// That is left to the run for a rank that uses a device, which this host need not have.
    #[doc(hidden)]
    pub fn check_kernels(&self) -> Result<()> {
        for stage in self.stages() {
            for (rank, program) in stage.plan().programs.iter().enumerate() {
                if program.buffers.iter().all(|buffer| buffer.home.device().is_none()) {
                    Executable::check(stage.checked(), rank)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").field("cluster", self.cluster()).finish_non_exhaustive()
    }
}
