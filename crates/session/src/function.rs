//! A graph bound to a cluster and options, planned when first needed. It deals in bytes.

use std::sync::{Arc, Mutex, OnceLock};

use partita_base::ArrayType;
use partita_cluster::{Cluster, Ranks, get_or_try, lock};
use partita_compile::{CompiledScript, Request, may_reorder};
use partita_error::{Error, ErrorKind, Result};
use partita_ir::{Graph, Op};

use crate::options::{Options, Peers};
use crate::planned::{Planned, digest};
use crate::planning::Basis;
use crate::run::Run;
use crate::{planning, prediction};

/// For how many placements of its arguments a function keeps scripts.
const KEPT_SCRIPTS: usize = 4;

/// What a graph does not say about its inputs and outputs. Short lists are filled with defaults.
#[derive(Clone, Debug, Default)]
pub struct Roles {
    /// What errors call each input.
    pub names: Vec<String>,
    /// For each input, whether it is part of the program: on all ranks, even under `Inputs::Root`.
    pub captured: Vec<bool>,
    /// The outputs that this rank needs even under `Outputs::Root`, to change its arguments.
    pub written: Vec<usize>,
    /// The outputs that only repeat an argument, for ranks that lack rank 0's. When all ranks
    /// have every argument they are not computed, and a call gives `None` for them.
    pub echoes: Vec<usize>,
    /// The inputs that are expected to lie in files. A call may say otherwise.
    pub loaded: Vec<usize>,
    /// How many of the last outputs go to files. A call does not give them.
    pub saved: usize,
    /// The inputs that are expected to be resident. A call may say otherwise.
    pub resident: Vec<usize>,
}

/// A traced function that can be called.
pub struct Function {
    /// `None` if all that is left of it is one script.
    graph: Option<Arc<Graph>>,
    pub(crate) inputs: Vec<ArrayType>,
    pub(crate) outputs: Vec<ArrayType>,
    cluster: Cluster,
    pub(crate) options: Options,
    pub(crate) roles: Roles,
    fingerprint: OnceLock<(u128, u128)>,
    /// The latest to be used comes first.
    scripts: Mutex<Vec<Arc<Planned>>>,
    pub(crate) last_run: Mutex<Option<(Arc<Planned>, Arc<Run>)>>,
    in_written_order: OnceLock<Box<Function>>,
}

impl Function {
    pub fn new(graph: Arc<Graph>, options: &Options, roles: Roles) -> Result<Function> {
        let start = graph.nodes().iter().find(|node| matches!(node.op, Op::Start(_)));
        if let Some(start) = start.filter(|_| options.peers.is_none()) {
            let line = &graph.sources()[start.source.index()];
            let message =
                format!("the message at {line} needs a function of this rank's own: use spmd");
            return Err(Error::new(ErrorKind::Option, message));
        }
        // Only if nothing but its results shows that a call has run can it run again.
        let calls_host = graph.nodes().iter().any(|node| matches!(node.op, Op::Host(_)));
        let keeps_order = options.keeps_order || options.peers.is_some() || calls_host;
        let types = |values: &[_]| values.iter().map(|&value| graph.ty(value).clone()).collect();
        let ends = (types(graph.inputs()), types(&graph.outputs));
        Function::with(Some(graph), ends, Options { keeps_order, ..options.clone() }, roles)
    }

    /// A function that can only run `compiled`, which is what `options` and `roles` must ask for.
    pub fn of_script(
        compiled: CompiledScript,
        options: &Options,
        roles: Roles,
    ) -> Result<Function> {
        let script = compiled.script();
        let inputs = script.input_variables().iter().map(|it| it.ty.clone()).collect();
        let outputs = script.result_variables().map(|it| it.ty.clone()).collect();
        let function = Function::with(None, (inputs, outputs), options.clone(), roles)?;
        function.adopt(Planned::new(function.declared_request(), compiled, None)?);
        Ok(function)
    }

    fn with(
        graph: Option<Arc<Graph>>,
        (inputs, outputs): (Vec<ArrayType>, Vec<ArrayType>),
        options: Options,
        mut roles: Roles,
    ) -> Result<Function> {
        let cluster = options.cluster.clone().map_or_else(Cluster::detect, Ok)?;
        if options.peers.is_some() && matches!(cluster.ranks(), Ranks::Simulated(_)) {
            let message = "each rank makes its own spmd calls: put them in a function, and pass it \
                           to the simulated cluster's `run`";
            return Err(Error::new(ErrorKind::Option, message));
        }
        roles.names.extend((roles.names.len()..inputs.len()).map(|index| format!("input {index}")));
        roles.captured.resize(inputs.len(), false);
        roles.saved = roles.saved.min(outputs.len());
        let returned = outputs.len() - roles.saved;
        roles.written.retain(|&output| output < returned);
        roles.echoes.retain(|&output| output < returned);
        roles.echoes.sort_unstable();
        roles.echoes.dedup();
        let (fingerprint, scripts, last_run, in_written_order) = Default::default();
        let function = Function {
            graph,
            inputs,
            outputs,
            cluster,
            options,
            roles,
            fingerprint,
            scripts,
            last_run,
            in_written_order,
        };
        function.check_places().map(|()| function)
    }

    pub fn graph(&self) -> Option<&Arc<Graph>> {
        self.graph.as_ref()
    }

    pub fn input_types(&self) -> &[ArrayType] {
        &self.inputs
    }

    /// Of the outputs that a call gives.
    pub fn returned_types(&self) -> &[ArrayType] {
        &self.outputs[..self.outputs.len() - self.roles.saved]
    }

    /// Of the outputs that go to files.
    pub fn saved_types(&self) -> &[ArrayType] {
        &self.outputs[self.outputs.len() - self.roles.saved..]
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn roles(&self) -> &Roles {
        &self.roles
    }

    /// The script of the latest successful call, and what was measured.
    pub fn last_run(&self) -> Option<(Arc<Planned>, Arc<Run>)> {
        lock(&self.last_run).clone()
    }

    /// This rank, if the script is its own and not one that all ranks share.
    pub fn own_rank(&self) -> Option<usize> {
        Some(match self.options.peers.as_ref()? {
            Peers::Checked => self.cluster.rank(),
            Peers::External(outside) => outside.rank(),
        })
    }

    /// The script of the latest call, or else one for ranks that all pass every argument as it
    /// was declared. It involves no other rank.
    pub fn planned(&self) -> Result<Arc<Planned>> {
        let latest = self.latest().map(|latest| self.whole(&latest).map(drop).map(|()| latest));
        latest.unwrap_or_else(|| self.planned_for(&self.declared_request()))
    }

    pub fn planned_for(&self, request: &Request) -> Result<Arc<Planned>> {
        if let Some(held) = self.held(request) {
            return self.whole(&held).map(drop).map(|()| held);
        }
        let basis = Basis::here(&self.cluster);
        let mut planned = Planned::new(request.clone(), self.plan(request, basis)?, None)?;
        planned.basis = Some(basis);
        if let Some(limit) = self.shown_limit() {
            self.predicted(&planned)?.check_time(limit)?;
        }
        Ok(self.adopt(planned))
    }

    /// The limit on its time, if that applies to the time that the user is shown and not to the planner's.
    fn shown_limit(&self) -> Option<f64> {
        self.options.pricing.max_makespan.filter(|&it| self.is_timed() && it >= 0.0)
    }

    fn plan(&self, request: &Request, basis: Basis) -> Result<CompiledScript> {
        let Some(mut graph) = self.graph.clone() else { return Err(self.cannot_plan(request)) };
        if request.outputs.len() < graph.outputs.len() {
            self.remove_echoes(&mut Arc::make_mut(&mut graph).outputs);
        }
        let mut options = self.options.clone();
        options.pricing.max_makespan.take_if(|_| self.shown_limit().is_some());
        planning::plan(graph, (&self.cluster, basis), request, &options)
            .map_err(|error| options.with_word_of_reserve(error))
    }

    /// All of one of its scripts. With rank 0's basis, the planner makes what it made there.
    fn whole<'a>(&self, planned: &'a Planned) -> Result<&'a CompiledScript> {
        let basis = || planned.basis.expect("a part comes with its basis");
        get_or_try(&planned.whole, || self.plan(&planned.request, basis()))
    }

    /// One of its scripts, with the times to show. The first call may time kernels for a moment.
    pub fn predicted<'a>(&self, planned: &'a Planned) -> Result<&'a CompiledScript> {
        let whole = self.whole(planned)?;
        match self.is_timed() {
            true => get_or_try(&planned.timed, || prediction::timed(whole, &self.cluster)),
            false => Ok(whole),
        }
    }

    fn is_timed(&self) -> bool {
        let pricing = &self.options.pricing;
        self.cluster.is_found() && pricing.comptime.is_none() && pricing.commtime.is_none()
    }

    fn cannot_plan(&self, request: &Request) -> Error {
        let planned = self.latest().map(|held| held.request.inputs.clone()).unwrap_or_default();
        let input =
            planned.iter().zip(&request.inputs).position(|(planned, given)| planned != given);
        let name = input.map_or("each input", |input| &self.roles.names[input]);
        let message =
            format!("the plan needs the values of {name}, as an ordinary array, on every rank");
        Error::new(ErrorKind::Argument, message)
    }

    pub(crate) fn latest(&self) -> Option<Arc<Planned>> {
        lock(&self.scripts).first().cloned()
    }

    pub(crate) fn held(&self, request: &Request) -> Option<Arc<Planned>> {
        let mut scripts = lock(&self.scripts);
        let position = scripts.iter().position(|held| held.serves(request))?;
        scripts[..=position].rotate_right(1);
        Some(scripts[0].clone())
    }

    /// Makes later calls take this script, which must have been made for the same graph and options.
    pub fn adopt(&self, planned: Planned) -> Arc<Planned> {
        let mut scripts = lock(&self.scripts);
        scripts.retain(|held| held.request != planned.request);
        scripts.insert(0, Arc::new(planned));
        scripts.truncate(KEPT_SCRIPTS);
        scripts[0].clone()
    }

    /// Hashes of the graph and of the options, which are equal on ranks that make the same call.
    pub(crate) fn fingerprint(&self) -> Result<(u128, u128)> {
        let hash = || {
            let Options { inputs, outputs, starts, ends, .. } = &self.options;
            let Roles { captured, echoes, saved, .. } = &self.roles;
            let places = (inputs, outputs, starts, ends, captured, echoes, saved);
            let graph = self
                .graph
                .as_ref()
                .map_or_else(|| self.planned()?.id(), |it| Ok(it.fingerprint()))?;
            Ok((graph, digest((self.options.for_compiler(None), places))))
        };
        get_or_try(&self.fingerprint, hash).copied()
    }

    /// The same function with scripts that reorder nothing, if reordered products may have caused
    /// `error` by leaving the range of floats. A NaN can fail a later task before the check finds
    /// it. All ranks have the same error, so they answer alike.
    pub(crate) fn in_written_order(&self, error: &Error) -> Option<Result<&Function>> {
        matches!(error.kind(), ErrorKind::Data(_)).then(|| self.unreordered())?
    }

    /// The same function with scripts that reorder nothing, unless its own never do.
    pub fn unreordered(&self) -> Option<Result<&Function>> {
        let Options { keeps_order, rewrites, .. } = self.options;
        let graph = self.graph.as_ref().filter(|it| !keeps_order && may_reorder(it, rewrites))?;
        let make = || {
            let cluster = Some(self.cluster.clone());
            let options = Options { cluster, keeps_order: true, ..self.options.clone() };
            Function::new(graph.clone(), &options, self.roles.clone()).map(Box::new)
        };
        Some(get_or_try(&self.in_written_order, make).map(|function| &**function))
    }
}
