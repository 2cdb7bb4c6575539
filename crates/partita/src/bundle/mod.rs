//! Plans saved in folders, to be run elsewhere. A bundle holds only data, and is checked when read.

mod folder;
mod run;

use std::path::Path;
use std::sync::{Arc, Mutex};

use partita_base::{ArrayType, Kernel};
use partita_compile::Compiled;
use partita_ir::Op;
use partita_plan::ArrayId;
use partita_runtime::{RunError, Values};
use serde::{Deserialize, Serialize};

use crate::function::Planned;
use crate::launch::{self, Starter};
use crate::{Cluster, Error, ErrorKind, Function, Plan, Result, Run, site};

/// The version of the format. It must rise with any change to how a plan is encoded or understood.
pub const FORMAT: u32 = 1;

/// What a bundle calls its inputs and outputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interface {
    /// One for each of the function's inputs; `None` for those whose values the bundle holds.
    pub inputs: Vec<Option<String>>,
    /// Each is also the name of a file.
    pub outputs: Vec<String>,
    /// Whatever the saving program needs to give calls their original form.
    pub signature: String,
}

/// The plan's file begins with this, and the stored inputs' bytes follow.
#[derive(Serialize, Deserialize)]
struct Contents {
    interface: Interface,
    is_simulated: bool,
    compiled: Arc<Compiled>,
}

/// A saved plan that has been read and checked.
pub struct Bundle {
    interface: Interface,
    planned: Planned,
    /// One for each input.
    stored: Vec<Option<Values>>,
    cluster: Cluster,
    last_run: Mutex<Option<Arc<Run>>>,
}

/// Reads a bundle. It runs on `cluster`, or by default wherever the job has its number of ranks.
pub fn load_plan(folder: impl AsRef<Path>, cluster: Option<&Cluster>) -> Result<Bundle> {
    Bundle::open(folder.as_ref(), cluster.map_or(Venue::Job, Venue::Cluster))
}

/// Where a bundle is to run.
#[derive(Clone, Copy)]
pub enum Venue<'a> {
    /// On the launcher's ranks, if there are any.
    Job,
    /// In this process, whatever the job's other ranks do.
    Alone,
    /// With every rank as threads of this process.
    Threads,
    Cluster(&'a Cluster),
}

impl Bundle {
    pub fn open(path: &Path, venue: Venue) -> Result<Bundle> {
        let bytes = folder::read(path)?;
        let damaged = |fault: String| folder::damaged(path, &fault);
        // Decoding a plan checks it, and the decoder drops the checker's reason.
        let (Contents { interface, is_simulated, compiled }, mut rest) =
            RunError::catch(|| postcard::take_from_bytes(&bytes))?
                .map_err(|_| damaged("its plan cannot be decoded, or is not sound".into()))?;
        check_portable(&compiled, &interface).map_err(damaged)?;
        let mut stored = Vec::new();
        for (name, ty) in
            interface.inputs.iter().zip(types(&compiled, &compiled.plan().graph.inputs))
        {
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
        let topology = compiled.plan().topology.clone();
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
        let planned = Planned::new(Arc::unwrap_or_clone(compiled), Some(id));
        Ok(Bundle { interface, planned, stored, cluster, last_run: Mutex::default() })
    }

    pub fn compiled(&self) -> &Arc<Compiled> {
        &self.planned.compiled
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// The name and type of each input that a call passes, and whether every rank needs it.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &ArrayType, bool)> {
        let plan = self.compiled().plan();
        let all = self.interface.inputs.iter().zip(types(self.compiled(), &plan.graph.inputs));
        let all = all.zip(&plan.boundary.replicated);
        all.filter_map(|((name, ty), &everywhere)| Some((name.as_deref()?, ty, everywhere)))
    }

    pub fn outputs(&self) -> impl Iterator<Item = (&str, &ArrayType)> {
        let types = types(self.compiled(), &self.compiled().plan().graph.outputs);
        self.interface.outputs.iter().map(String::as_str).zip(types)
    }

    /// Shows that every step suits its kernel, which a run would otherwise find as it begins.
    pub fn check_kernels(&self) -> Result<()> {
        let bind = |rank| partita_runtime::Executable::new(self.compiled().checked(), rank);
        Ok((0..self.cluster.size()).try_for_each(|rank| bind(rank).map(drop))?)
    }
}

fn types<'a>(compiled: &'a Compiled, arrays: &'a [ArrayId]) -> impl Iterator<Item = &'a ArrayType> {
    arrays.iter().map(|array| &compiled.plan().graph.arrays[array.index()].ty)
}

/// Names what keeps a plan from being run out of a file.
fn check_portable(compiled: &Compiled, interface: &Interface) -> Result<(), String> {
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
    if plan.graph.arrays.iter().any(|array| array.role.is_file()) {
        return Err("it loads or saves files; take and return arrays instead".into());
    }
    if let Some(rank) = plan.boundary.named_ranks().next() {
        return Err(format!("starts or ends names rank {rank}, and a bundle can name only rank 0"));
    }
    if plan.boundary.is_spread() {
        return Err("it has arrays that stay on their ranks".into());
    }
    let Interface { inputs, outputs, .. } = interface;
    if (inputs.len(), outputs.len()) != (plan.graph.inputs.len(), plan.graph.outputs.len()) {
        return Err("it needs one name for each input and each output".into());
    }
    for mut names in [inputs.iter().flatten().collect::<Vec<_>>(), outputs.iter().collect()] {
        names.sort_unstable();
        let is_plain = |name: &str| {
            (1..200).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        if let Some(name) = names.iter().find(|name| !is_plain(name)) {
            return Err(format!("the name {name:?} is not made of letters, digits and `_`"));
        }
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("the name {:?} is used twice", pair[0]));
        }
    }
    plan.topology.validate()?;
    compiled.checked().check_aliasing().map_err(|error| error.to_string())
}

fn refuse(fault: String) -> Error {
    Error::new(ErrorKind::Option, format!("this plan cannot be saved: {fault}"))
}

fn save(
    path: &Path,
    (compiled, cluster): (Arc<Compiled>, &Cluster),
    interface: Interface,
    stored: &[&[u8]],
) -> Result<()> {
    check_portable(&compiled, &interface).map_err(refuse)?;
    let inputs = interface.inputs.iter().zip(types(&compiled, &compiled.plan().graph.inputs));
    let wanted = inputs.filter(|(name, _)| name.is_none()).map(|(_, ty)| ty.bytes());
    if !wanted.eq(stored.iter().map(|bytes| bytes.len())) {
        return Err(refuse("each input needs a name, or values of its type".into()));
    }
    let topology = compiled.plan().topology.clone();
    let script = script(&topology, &interface);
    let contents = Contents { interface, is_simulated: cluster.is_simulated(), compiled };
    let mut plan = postcard::to_stdvec(&contents)?;
    stored.iter().for_each(|bytes| plan.extend_from_slice(bytes));
    let texts = [
        site::to_toml(&topology),
        launch::hostfile(&topology),
        launch::rankfile(&topology),
        script,
    ];
    folder::write(path, plan, texts)
}

/// The command that starts the bundle's ranks.
fn script(topology: &partita_plan::Topology, interface: &Interface) -> String {
    let inputs = interface.inputs.iter().flatten().map(|name| format!("--input {name}=FILE.npy "));
    let command = |starter: Starter, program: &str| {
        let options = launch::shell_words(&starter.options(&launch::Job::on(topology)));
        format!("{program} {options} partita run FOLDER ...")
    };
    format!(
        "#!/bin/sh\n# Usage: sh launch.sh {}--output DIR\n#\n# By hand, that is one of:\n#   {}\n#   {}\n#   {}\n\
         bundle=$(cd \"$(dirname \"$0\")\" && pwd)\n\
         exec partita launch --cluster \"$bundle/cluster.toml\" partita run \"$bundle\" \"$@\"\n",
        inputs.collect::<String>(),
        command(Starter::OpenMpi, "mpiexec"),
        command(Starter::Mpich, "mpiexec"),
        command(Starter::Srun, "srun"),
    )
}

impl Function {
    /// Writes a bundle, which appears whole or not at all. `stored` has the elements of the inputs
    /// that have no name. No other rank takes part.
    pub fn save(&self, folder: &Path, interface: Interface, stored: &[&[u8]]) -> Result<()> {
        let graph = self.graph();
        if let Some(node) = graph.nodes().iter().find(|node| matches!(node.op, Op::Loop(_))) {
            let line = &graph.sources()[node.source.index()];
            return Err(refuse(format!("the loop at {line} takes more than one plan to run")));
        }
        save(folder, (self.compiled()?, self.cluster()), interface, stored)
    }
}

impl Bundle {
    /// Writes the same bundle to another folder.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let stored: Vec<_> = self.stored.iter().flatten().map(Values::bytes).collect();
        save(folder, (self.compiled().clone(), &self.cluster), self.interface.clone(), &stored)
    }
}

impl Plan {
    /// Writes a bundle whose inputs are `input0`, `input1`, … and outputs `output0`, `output1`, ….
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let compiled = self.compiled();
        let graph = &compiled.plan().graph;
        let interface = Interface {
            inputs: (0..graph.inputs.len()).map(|index| Some(format!("input{index}"))).collect(),
            outputs: (0..graph.outputs.len()).map(|index| format!("output{index}")).collect(),
            signature: String::new(),
        };
        self.function().save(folder.as_ref(), interface, &[])
    }
}
