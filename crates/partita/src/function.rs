//! A graph bound to a cluster and options, planned when first needed. It deals in bytes.

mod planned;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock};

use partita_compile::{Compiled, Files};
use partita_ir::Graph;
use partita_plan::Boundary;
use partita_runtime::{
    Call, CallFiles, DeviceUse, Finished, HostFunction, NewFile, Progress, Timing, Values,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

pub(crate) use self::planned::Planned;
use crate::cluster::Ranks;
use crate::in_process::outcome_of;
use crate::resident::Staging;
use crate::sync::lock;
use crate::{Cluster, Error, ErrorKind, Inputs, Options, Outputs, Result, places, saving, spmd};

/// Asked now and then on the calling thread, during a call. `true` stops it.
pub type Interrupt<'a> = Option<&'a (dyn Fn() -> bool + Sync)>;

/// What a graph does not say about its inputs and outputs. Short lists are filled with defaults.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Roles {
    /// What errors call each input.
    pub names: Vec<String>,
    /// For each input, whether it is part of the program: on every rank, and never compared.
    pub captured: Vec<bool>,
    /// The outputs that this rank needs even under [`Outputs::Root`], to change its arguments.
    pub written: Vec<usize>,
    /// The outputs that only repeat an argument, for ranks that lack rank 0's. When all ranks
    /// have every argument they are not computed, and a call gives `None` for them.
    pub echoes: Vec<usize>,
    /// The inputs that are expected to lie in files, ascending. A call may say otherwise.
    pub loaded: Vec<usize>,
    /// How many of the last outputs go to files. A call does not give them.
    pub saved: usize,
    /// The inputs that are expected to be resident, ascending. A call may say otherwise.
    pub resident: Vec<usize>,
}

/// What one call is given.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Arguments<'a> {
    /// Each input's elements: gapless, in C order and aligned. `None` where this rank lacks it.
    pub inputs: &'a [Option<&'a [u8]>],
    /// An input that has a file here is `None` above.
    pub files: CallFiles<'a>,
    pub host_functions: &'a [HostFunction],
    pub interrupted: Interrupt<'a>,
    /// Told now and then how far the call has come. By default a terminal shows that.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn call(&self) -> Call<'a> {
        let Arguments { inputs, files, host_functions, interrupted, progress } = *self;
        Call {
            inputs,
            files,
            host_functions,
            interrupted,
            progress,
            identities: &[],
            communicator: None,
            shuffle: None,
        }
    }
}

/// What was measured in one successful call.
#[derive(Clone, Debug)]
pub struct Run {
    /// From the start of the plan's first instruction until every rank had finished.
    pub seconds: f64,
    /// By all ranks together.
    pub bytes_sent: usize,
    /// Of all ranks together.
    pub devices: DeviceUse,
    /// For each rank, the bytes of arena, scratch and results that it held.
    pub peak_memory: Vec<usize>,
    /// For each rank, one for each instruction. Those of other processes are empty.
    pub timings: Vec<Vec<Timing>>,
    /// For a call that ran in stages, each of them in order. `timings` is then the main one's.
    pub stages: Vec<StageRun>,
}

/// What was measured of one stage of a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageRun {
    /// How often it ran.
    pub rounds: usize,
    /// Of all its rounds together.
    pub seconds: f64,
    /// Of its last round, as in [`Run::timings`].
    pub timings: Vec<Vec<Timing>>,
}

pub(crate) type Outcome = (Vec<Option<Values>>, Run);

/// A traced function that can be called. [`Plan`](crate::Plan) wraps it with typed arrays.
#[doc(hidden)]
pub struct Function {
    graph: Arc<Graph>,
    cluster: Cluster,
    pub(crate) options: Options,
    pub(crate) roles: Roles,
    pub(crate) staging: Staging,
    fingerprint: OnceLock<(u128, u64)>,
    planned: Mutex<Option<Arc<Planned>>>,
    last_run: Mutex<Option<Arc<Run>>>,
}

impl Function {
    pub fn new(graph: Arc<Graph>, options: &Options, mut roles: Roles) -> Result<Function> {
        let cluster = options.cluster.clone().map_or_else(Cluster::detect, Ok)?;
        spmd::check_setting(&graph, options, &cluster)?;
        let inputs = graph.inputs().len();
        roles.names.extend((roles.names.len()..inputs).map(|index| format!("input {index}")));
        roles.captured.resize(inputs, false);
        roles.saved = roles.saved.min(graph.outputs.len());
        let returned = graph.outputs.len() - roles.saved;
        roles.written.retain(|&output| output < returned);
        roles.echoes.retain(|&output| output < returned);
        roles.echoes.sort_unstable();
        roles.echoes.dedup();
        places::check(&graph, options, &roles, cluster.size())?;
        let (fingerprint, planned, last_run) = Default::default();
        Ok(Function {
            staging: Staging::new(&graph, options, cluster.topology())?,
            graph,
            cluster,
            options: options.clone(),
            roles,
            fingerprint,
            planned,
            last_run,
        })
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// How many of the graph's outputs a call gives.
    pub(crate) fn returned(&self) -> usize {
        self.graph.outputs.len() - self.roles.saved
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The plan of the latest call, or else one for ranks that all pass every argument.
    /// It involves no other rank. With loops, it is the plan of the longest body.
    pub fn compiled(&self) -> Result<Arc<Compiled>> {
        match self.sequence()? {
            Some(sequence) => sequence.compiled(),
            None => Ok(self.planned()?.compiled.clone()),
        }
    }

    pub fn last_run(&self) -> Option<Arc<Run>> {
        lock(&self.last_run).clone()
    }

    /// As [`Function::call`], with no resident inputs. Resident outputs give `None`.
    pub fn run(&self, arguments: &Arguments) -> Result<Vec<Option<Values>>> {
        let outputs = self.call(arguments, &[])?;
        Ok(outputs.into_iter().map(|output| output?.into_values()).collect())
    }

    /// Does what comes before and after `run` in every call.
    pub(crate) fn perform<T>(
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
        *lock(&self.last_run) = Some(Arc::new(run));
        Ok(outputs)
    }

    pub(crate) fn run_on_cluster(&self, arguments: &Arguments) -> Result<Outcome> {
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

    /// The plan of a call that is given every input.
    pub(crate) fn planned_for_call(&self, arguments: &Arguments) -> Result<Arc<Planned>> {
        self.check_present(arguments)?;
        self.planned_loading(&arguments.files.loaded())
    }

    pub(crate) fn check_present(&self, arguments: &Arguments) -> Result<()> {
        self.check_count(arguments.inputs.len())?;
        let Arguments { inputs, files, .. } = arguments;
        let is_absent = |&input: &usize| inputs[input].is_none() && files.load(input).is_none();
        (0..inputs.len()).find(is_absent).map_or(Ok(()), |input| Err(self.lacks_values(input)))
    }

    /// Takes this rank's turn in a call that it cannot make. See [`Cluster::abstain`].
    pub(crate) fn abstain(&self, reason: Error) -> Error {
        match self.options.peers {
            Some(spmd::Peers::External(_)) => reason,
            Some(spmd::Peers::Checked) | None => self.cluster.abstain(reason, None),
        }
    }

    pub(crate) fn planned(&self) -> Result<Arc<Planned>> {
        self.current().map_or_else(|| self.planned_loading(&self.roles.loaded), Ok)
    }

    fn planned_loading(&self, loaded: &[usize]) -> Result<Arc<Planned>> {
        let usual = || self.planned_for(&self.boundary(|_| true, &self.roles.written), loaded);
        self.current().filter(|held| held.loaded == loaded).map_or_else(usual, Ok)
    }

    pub(crate) fn current(&self) -> Option<Arc<Planned>> {
        lock(&self.planned).clone()
    }

    pub(crate) fn planned_for(
        &self,
        boundary: &Boundary,
        loaded: &[usize],
    ) -> Result<Arc<Planned>> {
        if let Some(held) = self.current().filter(|held| held.suits(boundary, loaded)) {
            return Ok(held);
        }
        let own = self.options.peers.as_ref().map(|_| spmd::own_topology(&self.cluster));
        let topology = own.as_ref().unwrap_or(self.cluster.topology());
        let files = Files { loaded: loaded.to_vec(), saved: self.roles.saved };
        let options = self.options.for_compiler(&self.cluster, files);
        let mut graph = self.graph.clone();
        if boundary.outputs.len() < self.returned() {
            self.remove_echoes(&mut Arc::make_mut(&mut graph).outputs);
        }
        let compiled = crate::planning::compile(graph, topology, boundary, options)?;
        Ok(self.adopt(Planned::new(compiled, None)))
    }

    pub(crate) fn adopt(&self, planned: Planned) -> Arc<Planned> {
        lock(&self.planned).insert(Arc::new(planned)).clone()
    }

    /// The boundary of a call, given which inputs all ranks pass and which outputs they need.
    pub(crate) fn boundary<'a>(
        &self,
        everywhere: impl Fn(usize) -> bool,
        needed: impl IntoIterator<Item = &'a usize>,
    ) -> Boundary {
        let counts = |input| self.roles.captured[input] || self.options.inputs != Inputs::Root;
        let Options { starts, ends, .. } = &self.options;
        let is_replicated = |i| counts(i) && everywhere(i) && !starts.contains_key(&i);
        let replicated: Vec<_> = (0..self.graph.inputs().len()).map(is_replicated).collect();
        let elsewhere = starts.iter().filter(|&(_, &rank)| rank > 0);
        let placed = elsewhere.map(|(&input, &rank)| (input, partita_plan::Outputs::on(rank)));
        let usual = match self.options.outputs {
            Outputs::All | Outputs::Resident => partita_plan::Outputs::All,
            Outputs::Root => partita_plan::Outputs::Root,
        };
        let mut outputs = vec![usual; self.returned()];
        for (&output, &rank) in ends {
            outputs[output] = partita_plan::Outputs::on(rank);
        }
        for &output in needed {
            outputs[output] = partita_plan::Outputs::All;
        }
        if !replicated.contains(&false) {
            self.remove_echoes(&mut outputs);
        }
        Boundary { replicated, placed: placed.collect(), outputs, lasting: Default::default() }
    }

    /// The rank that must have the values of `input`.
    pub(crate) fn home(&self, input: usize) -> usize {
        self.options.starts.get(&input).copied().unwrap_or(0)
    }

    fn remove_echoes<T>(&self, outputs: &mut Vec<T>) {
        for &echo in self.roles.echoes.iter().rev() {
            outputs.remove(echo);
        }
    }

    /// Hashes of the graph and of the options, which are equal on ranks that make the same call.
    pub(crate) fn fingerprint(&self) -> (u128, u64) {
        *self.fingerprint.get_or_init(|| {
            let Options {
                cluster: _,
                peers: _,
                scheduler,
                tile,
                block,
                rewrites,
                inputs,
                outputs,
                starts,
                ends,
                order,
                memory,
                pricing,
            } = &self.options;
            let mut hasher = Xxh3::new();
            (
                scheduler,
                tile,
                block,
                rewrites,
                inputs,
                (outputs, starts, ends),
                order,
                (memory, self.roles.saved),
                pricing,
                &self.roles.captured,
                &self.roles.echoes,
            )
                .hash(&mut hasher);
            (self.graph.fingerprint(), hasher.finish())
        })
    }

    pub(crate) fn check_count(&self, given: usize) -> Result<()> {
        match self.graph.inputs().len() {
            wanted if wanted == given => Ok(()),
            wanted => {
                let message = format!("the function takes {wanted} inputs, but got {given}");
                Err(Error::new(ErrorKind::Argument, message))
            }
        }
    }

    pub(crate) fn lacks_values(&self, input: usize) -> Error {
        let (name, home) = (&self.roles.names[input], self.home(input));
        let message = format!(
            "{name} is a spec, which has no values: in a call, only MPI ranks other than {home} may \
             pass one"
        );
        Error::new(ErrorKind::Argument, message)
    }
}
