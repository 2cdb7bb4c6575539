//! Plans saved in folders, to be run elsewhere. A bundle holds only data, and is checked when read.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod folder;
mod interface;
mod run;
mod timings;
mod write;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

#[doc(hidden)]
pub use interface::Interface;
use partita_base::{ArrayType, Kernel};
use partita_cluster::Cluster;
use partita_compile::Compiled;
use partita_compile::Forecast;
use partita_error::Result;
use partita_plan::Outputs;
use partita_runtime::{RunError, Values};
use partita_session::Run;
use serde::{Deserialize, Serialize};
pub(crate) use timings::TIMINGS;

use crate::function::Planned;
use crate::resident::{Script, StoredScript, saved_types, widest_topology};

/// The version of the format. It must rise with any change to how a plan is encoded or understood.
pub const FORMAT: u32 = 1;

/// An array that a call passes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct InputInfo<'a> {
    /// What the bundle calls it.
    pub name: &'a str,
    /// The dtype and shape that the plan is for.
    pub ty: &'a ArrayType,
    /// Whether every rank must pass its values, and not only rank 0.
    pub is_replicated: bool,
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

/// The plan's file begins with this, and the stored inputs' bytes follow.
#[derive(Serialize, Deserialize)]
struct Contents {
    interface: Interface,
    is_simulated: bool,
    script: StoredScript,
    /// One for each stage.
    plans: Vec<Arc<Compiled>>,
}

/// A saved plan that has been read and checked.
pub struct Bundle {
    interface: Interface,
    script: Script,
    plans: Vec<Arc<Planned>>,
    /// The hash of the plan's file.
    id: u128,
    /// One for each input.
    stored: Vec<Option<Values>>,
    /// The type of each file that a call saves.
    saved: Vec<ArrayType>,
    cluster: Cluster,
    last_run: Mutex<Option<Arc<Run>>>,
}

/// Reads a bundle. It runs on `cluster`, or by default wherever the job has its number of ranks.
pub fn load_plan(folder: impl AsRef<Path>, cluster: Option<&Cluster>) -> Result<Bundle> {
    Bundle::open(folder, cluster.map_or(Venue::Job, Venue::Cluster))
}

/// Where a bundle is to run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Venue<'a> {
    /// On the launcher's ranks, if there are any.
    Job,
    /// In this process, whatever the job's other ranks do.
    Alone,
    /// With every rank as threads of this process.
    Threads,
    /// On the ranks of this cluster.
    Cluster(&'a Cluster),
}

impl Bundle {
    /// Reads and checks the bundle in `folder`. [`load_plan`] does so for the usual venues.
    pub fn open(folder: impl AsRef<Path>, venue: Venue) -> Result<Bundle> {
        let path = folder.as_ref();
        let bytes = folder::read(path)?;
        let damaged = |fault: String| folder::damaged(path, &fault);
        // Decoding a plan checks it, and the decoder drops the checker's reason.
        let (Contents { interface, is_simulated, script, plans }, mut rest) =
            RunError::catch(|| postcard::take_from_bytes(&bytes))?
                .map_err(|_| damaged("its plan cannot be decoded, or is not sound".into()))?;
        let plan = |compiled| Arc::new(Planned::new(Arc::unwrap_or_clone(compiled), None));
        let plans: Vec<_> = plans.into_iter().map(plan).collect();
        let script = checked_script(script, &plans, &interface).map_err(damaged)?;
        let mut stored = Vec::new();
        for (name, ty) in interface.inputs.iter().zip(script.slots.iter().map(|slot| &slot.ty)) {
            let bytes = name.is_none().then(|| rest.split_off(..ty.bytes()).unwrap_or_default());
            stored.push(bytes.map(|bytes| Values::from_bytes(ty, bytes)).transpose().map_err(
                |error| match error {
                    RunError::BadCall(fault) => damaged(fault),
                    other => other.into(),
                },
            )?);
        }
        if !rest.is_empty() {
            return Err(damaged("bytes follow its plan".into()));
        }
        let topology = widest_topology(&plans).clone();
        let is_launched = matches!(venue, Venue::Job) && partita_comm::launcher().is_some();
        let threads = |topology: partita_plan::Topology| {
            Cluster::simulated(topology.ranks.len(), 1)?.described_as(topology)
        };
        let cluster = match venue {
            Venue::Cluster(cluster) => cluster.described_as(topology),
            Venue::Threads => threads(topology),
            Venue::Job if is_launched => Cluster::described(topology),
            Venue::Job | Venue::Alone if is_simulated => threads(topology),
            Venue::Job | Venue::Alone => Cluster::described_alone(topology),
        }?;
        let id = xxhash_rust::xxh3::xxh3_128(&bytes);
        let saved = saved_types(plans[0].compiled.plan()).cloned().collect();
        Ok(Bundle {
            interface,
            script,
            plans,
            id,
            stored,
            saved,
            cluster,
            last_run: Mutex::default(),
        })
    }

    /// With loops, the plan of the longest body.
    #[doc(hidden)]
    pub fn compiled(&self) -> &Arc<Compiled> {
        &self.plans[self.script.main_stage(&self.plans)].compiled
    }

    /// The plan of each stage. Without loops there is one.
    #[doc(hidden)]
    pub fn stages(&self) -> impl Iterator<Item = &Compiled> {
        self.plans.iter().map(|planned| &*planned.compiled)
    }

    /// The predicted time and memory of one call.
    pub fn forecast(&self) -> Forecast {
        self.script.forecast(&self.plans)
    }

    /// The plan of each stage and the reasons for it, in words.
    pub fn explain(&self) -> String {
        self.script.explain(&self.plans)
    }

    /// Where calls run.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    #[doc(hidden)]
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// The arrays that a call passes.
    pub fn inputs(&self) -> impl Iterator<Item = InputInfo<'_>> {
        let passed = self.interface.inputs.iter().zip(&self.script.slots);
        passed.filter(|(_, slot)| !slot.is_loaded).filter_map(|(name, slot)| {
            let is_replicated = slot.place == Outputs::All;
            Some(InputInfo { name: name.as_deref()?, ty: &slot.ty, is_replicated })
        })
    }

    /// The name and type of each result.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &ArrayType)> {
        let types = self.script.results.iter().map(|&slot| &self.script.slots[slot].ty);
        self.interface.outputs.iter().map(String::as_str).zip(types)
    }

    /// The files that a call reads.
    pub fn loads(&self) -> impl Iterator<Item = FileInfo<'_>> {
        let loaded = self.interface.inputs.iter().zip(&self.script.slots);
        let loaded = loaded.filter(|(_, slot)| slot.is_loaded).zip(&self.interface.loads);
        loaded.filter_map(|((name, slot), (path, is_transposed))| {
            let mut ty = slot.ty.clone();
            if *is_transposed {
                ty.shape.reverse();
            }
            Some(FileInfo { name: name.as_deref()?, ty, path })
        })
    }

    /// The files that a call writes.
    pub fn saves(&self) -> impl Iterator<Item = FileInfo<'_>> {
        let saves = self.interface.saves.iter().zip(&self.saved);
        saves.map(|((name, path), ty)| FileInfo { name, ty: ty.clone(), path })
    }

    /// Shows that every step suits its kernel, which a run would otherwise find as it begins.
    /// That is left to the run for a rank that uses a device, which this host need not have.
    #[doc(hidden)]
    pub fn check_kernels(&self) -> Result<()> {
        for planned in &self.plans {
            for (rank, program) in planned.compiled.plan().programs.iter().enumerate() {
                if program.buffers.iter().all(|buffer| buffer.home.device().is_none()) {
                    partita_runtime::Executable::check(planned.compiled.checked(), rank)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}

/// The script, or what keeps it from being run out of a file.
fn checked_script(
    script: StoredScript,
    plans: &[Arc<Planned>],
    interface: &Interface,
) -> Result<Script, String> {
    plans.iter().try_for_each(|planned| check_portable(&planned.compiled))?;
    if script.ends(interface.inputs.len()).any(|slot| slot.place == Outputs::Spread) {
        return Err("it has arrays that stay on their ranks".into());
    }
    if script.ends(interface.inputs.len()).any(|slot| !slot.place.includes(0)) {
        return Err("starts or ends names a rank, and a bundle can name only rank 0".into());
    }
    if script.results() != interface.outputs.len() {
        return Err("it needs one name for each output".into());
    }
    let script = script.check(interface.inputs.len(), plans)?;
    let loaded = interface.inputs.iter().zip(&script.slots).filter(|(_, slot)| slot.is_loaded);
    if loaded.clone().any(|(name, _)| name.is_none())
        || loaded.count() != interface.loads.len()
        || saved_types(plans[0].compiled.plan()).count() != interface.saves.len()
    {
        return Err("it needs a name and a path for each file".into());
    }
    interface.check().map(|()| script)
}

fn check_portable(compiled: &Compiled) -> Result<(), String> {
    let plan = compiled.plan();
    let line = |source: partita_ir::SourceId| &plan.graph.sources[source.index()];
    for task in &plan.graph.tasks {
        if task.message.is_some() {
            return Err(format!(
                "the message at {} has its partner in another plan",
                line(task.source)
            ));
        }
        let mut steps = task.body.iter().flat_map(|run| &run.steps);
        let calls_host = |step: &&partita_plan::Step| {
            matches!(plan.graph.kernels[step.kernel.index()], Kernel::Host { .. })
        };
        if let Some(step) = steps.find(calls_host) {
            return Err(format!(
                "the op at {} is code, and a bundle holds none",
                line(step.source)
            ));
        }
    }
    if let Some(rank) = plan.boundary.named_ranks().next() {
        return Err(format!("starts or ends names rank {rank}, and a bundle can name only rank 0"));
    }
    plan.topology.validate()?;
    compiled.checked().check_aliasing().map_err(|error| error.to_string())
}
