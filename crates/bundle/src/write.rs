//! Saving a plan.

use std::path::Path;
use std::sync::Arc;

use partita_cluster::launch::{self, Starter};
use partita_cluster::{Cluster, site};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::Topology;
use partita_runtime::Values;
use partita_session::Function;
use partita_typed::Plan;

use super::{Bundle, Contents, Interface, checked_script, folder};
use crate::function::Planned;
use crate::resident::{StoredScript, widest_topology};

fn refuse(fault: String) -> Error {
    Error::new(ErrorKind::Option, format!("this plan cannot be saved: {fault}"))
}

fn save(
    path: &Path,
    (script, plans, cluster): (StoredScript, &[Arc<Planned>], &Cluster),
    interface: Interface,
    stored: &[&[u8]],
) -> Result<()> {
    let script = checked_script(script, plans, &interface).map_err(refuse)?;
    let unnamed = interface.inputs.iter().zip(&script.slots).filter(|(name, _)| name.is_none());
    if !unnamed.map(|(_, slot)| slot.ty.bytes()).eq(stored.iter().map(|bytes| bytes.len())) {
        return Err(refuse("each input needs a name, or values of its type".into()));
    }
    let topology = widest_topology(plans);
    let texts = [
        site::to_toml(topology),
        launch::hostfile(topology),
        launch::rankfile(topology),
        launch_script(topology, &interface),
    ];
    let mut bytes = postcard::to_stdvec(&Contents {
        interface,
        is_simulated: cluster.is_simulated(),
        script: StoredScript::of(&script),
        plans: plans.iter().map(|planned| planned.compiled.clone()).collect(),
    })?;
    stored.iter().for_each(|stored| bytes.extend_from_slice(stored));
    folder::write(path, bytes, texts)
}

/// The command that starts the bundle's ranks.
fn launch_script(topology: &Topology, interface: &Interface) -> String {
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
        // A bundle cannot plan again, so it gets plans that never need to.
        let (script, plans) = match self.sequence()? {
            Some(mut sequence) => {
                if sequence.plans()?.iter().any(|planned| planned.reorders()) {
                    sequence = self.in_written_order()?.sequence_like(&sequence)?;
                }
                (StoredScript::of(&sequence.script), sequence.plans()?)
            }
            None => {
                let mut planned = self.planned()?;
                if planned.reorders() {
                    let boundary = &planned.compiled.plan().boundary;
                    planned = self.in_written_order()?.planned_for(boundary, &planned.loaded)?;
                }
                (StoredScript::around(&planned), vec![planned])
            }
        };
        if interface.inputs.len() != self.graph().inputs().len() {
            return Err(refuse("it needs one name for each input".into()));
        }
        save(folder, (script, &plans, self.cluster()), interface, stored)
    }
}

impl Bundle {
    /// Writes the same bundle to another folder.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let stored: Vec<_> = self.stored.iter().flatten().map(Values::bytes).collect();
        let plan = (StoredScript::of(&self.script), &self.plans[..], &self.cluster);
        save(folder.as_ref(), plan, self.interface.clone(), &stored)
    }
}

impl Plan {
    /// Writes a bundle whose inputs are `input0`, `input1`, …, with loaded files last, whose
    /// outputs are `output0`, `output1`, …, and whose saved files are `saved0`, `saved1`, ….
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let function = self.function();
        let numbered = |stem: &'static str| (0..).map(move |index: usize| format!("{stem}{index}"));
        let interface = Interface {
            inputs: numbered("input").take(function.graph().inputs().len()).map(Some).collect(),
            outputs: numbered("output").take(function.returned()).collect(),
            loads: self.paths.loads.clone(),
            saves: numbered("saved").zip(self.paths.saves.iter().cloned()).collect(),
            signature: String::new(),
        };
        function.save(folder.as_ref(), interface, &[])
    }
}
