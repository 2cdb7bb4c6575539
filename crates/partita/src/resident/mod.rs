//! Arrays that stay on their ranks, and loops.
//!
//! Both rest on one layout, [`partita_plan::piece`]. A graph is cut at its loops into stages, each
//! planned once with resident inputs and outputs, and every rank walks through them by itself.

mod call;
mod cut;
mod drive;
mod handle;
mod lasting;
mod script;
mod sequence;
mod stored;

use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use call::{Outcome, Staged, conclude_whole, drive_here};
pub(crate) use drive::{Driver, Held};
pub use handle::Resident;
use partita_compile::Files;
use partita_ir::{Graph, Op};
use partita_plan::{Boundary, Topology, spread_axis};
pub(crate) use script::Script;
pub(crate) use stored::{StoredScript, saved_types, widest_topology};

use self::sequence::Sequence;
use crate::memory::common_budget;
use crate::sync::lock;
use crate::{Argument, Error, ErrorKind, Function, Options, Output, Outputs, Result, compile};

/// For how many placements of its arguments a function keeps plans.
const SEQUENCES: usize = 4;

/// Places an array on the cluster of `options`, once. On an MPI cluster every rank must call this.
pub fn put(array: &dyn Argument, options: &Options) -> Result<Resident> {
    let options = Options { outputs: Outputs::Resident, ..options.clone() };
    compile(|[x]| Ok([x]), [array.spec()], &options)?.call(&[array])?.resident(0)
}

/// What a function needs for calls that run in stages.
pub(crate) struct Staging {
    /// Whether all of its calls do.
    pub is_needed: bool,
    /// The latest to be used comes first.
    sequences: Mutex<Vec<Arc<Sequence>>>,
}

/// Whether devices keep even the handles that are not spread. Several ranks could disagree on
/// which arguments are such handles, and those are small.
fn mirrors_all(topology: &Topology) -> bool {
    topology.ranks.len() == 1 && topology.has_devices()
}

impl Staging {
    pub(crate) fn new(graph: &Graph, options: &Options, topology: &Topology) -> Result<Staging> {
        let has_loops = graph.nodes().iter().any(|node| matches!(node.op, Op::Loop(_)));
        let is_resident = options.outputs == Outputs::Resident;
        if options.peers.is_some() && (has_loops || is_resident) {
            let message = "an spmd function can have neither loops nor resident outputs";
            return Err(Error::new(ErrorKind::Option, message));
        }
        let spreads = |&output: &_| spread_axis(graph.ty(output), topology.ranks.len()).is_some();
        let has_handles = || mirrors_all(topology) || graph.outputs.iter().any(spreads);
        let is_needed = has_loops || (is_resident && has_handles());
        Ok(Staging { is_needed, sequences: Mutex::default() })
    }

    fn sequences(&self) -> MutexGuard<'_, Vec<Arc<Sequence>>> {
        lock(&self.sequences)
    }
}

impl Function {
    pub(crate) fn mirrors_all(&self) -> bool {
        self.options.peers.is_none() && mirrors_all(self.cluster().topology())
    }

    pub(crate) fn handle(&self, output: Output) -> Resident {
        match output {
            Output::Resident(array) => array,
            Output::Values(all) => {
                Resident::here(all.ty().clone(), self.cluster().clone(), vec![Arc::new(all)])
            }
        }
    }

    /// Whether an output may stay resident, since the caller's own arrays do not depend on it.
    pub(crate) fn keeps(&self, output: usize) -> bool {
        !self.roles.written.contains(&output) && !self.roles.echoes.contains(&output)
    }

    /// `boundary`, with these inputs spread, and the outputs too if they stay resident. Devices keep
    /// the `handles`.
    fn with_residents(
        &self,
        mut boundary: Boundary,
        spread: Vec<usize>,
        handles: Vec<usize>,
    ) -> Boundary {
        boundary.lasting.inputs = handles;
        spread.iter().for_each(|&input| boundary.replicated[input] = true);
        for (at, index) in self.computed_outputs(&boundary).enumerate() {
            if self.options.outputs == Outputs::Resident && self.keeps(index) {
                let ty = self.graph().ty(self.graph().outputs[index]);
                boundary.outputs[at] = cut::resident_place(ty, self.cluster().size());
                boundary.lasting.outputs.push(at);
            }
        }
        let placed = spread.into_iter().map(|input| (input, partita_plan::Outputs::Spread));
        Boundary { placed: placed.collect(), ..boundary }
    }

    /// The outputs of the graph that `boundary` places.
    fn computed_outputs(&self, boundary: &Boundary) -> impl Iterator<Item = usize> + use<'_> {
        let count = self.returned();
        let has_echoes = boundary.outputs.len() == count;
        (0..count).filter(move |output| has_echoes || !self.roles.echoes.contains(output))
    }

    /// The stages of the latest call that had any, or else of one whose arguments are as declared.
    pub(crate) fn sequence(&self) -> Result<Option<Arc<Sequence>>> {
        if let Some(latest) = self.latest_sequence() {
            return Ok(Some(latest));
        }
        let (graph, ranks) = (self.graph(), self.cluster().size());
        let spreads = |&input: &usize| {
            graph.inputs().get(input).is_some_and(|&x| spread_axis(graph.ty(x), ranks).is_some())
        };
        let spread: Vec<_> = self.roles.resident.iter().copied().filter(spreads).collect();
        let handles = if self.mirrors_all() { self.roles.resident.clone() } else { spread.clone() };
        if self.options.peers.is_some() || !self.staging.is_needed && handles.is_empty() {
            return Ok(None);
        }
        let boundary = self.boundary(|_| true, &self.roles.written);
        self.sequence_for(self.with_residents(boundary, spread, handles), self.roles.loaded.clone())
            .map(Some)
    }

    fn latest_sequence(&self) -> Option<Arc<Sequence>> {
        self.staging.sequences().first().cloned()
    }

    /// The stages for the same placement of arguments as `other`, which another function has.
    pub(crate) fn sequence_like(&self, other: &Sequence) -> Result<Arc<Sequence>> {
        self.sequence_for(other.boundary.clone(), other.loaded.clone())
    }

    fn sequence_for(&self, boundary: Boundary, loaded: Vec<usize>) -> Result<Arc<Sequence>> {
        let mut sequences = self.staging.sequences();
        let sequence = match sequences.iter().position(|known| known.suits(&boundary, &loaded)) {
            Some(position) => sequences.remove(position),
            None => {
                let graph = self.graph();
                let outputs: Vec<_> =
                    self.computed_outputs(&boundary).map(|i| graph.outputs[i]).collect();
                let files = Files { loaded, saved: self.roles.saved };
                let budget = self.options.memory.or_else(|| common_budget(self.cluster()));
                let stages =
                    cut::cut(graph, &outputs, (&boundary, &files), self.cluster().size(), budget)?;
                Arc::new(Sequence::new(self, (boundary, files.loaded), stages)?)
            }
        };
        sequences.insert(0, sequence.clone());
        sequences.truncate(SEQUENCES);
        Ok(sequence)
    }
}
