//! A graph bound to a cluster and options, planned when first needed. It deals in bytes.

mod arguments;
mod call;
mod planned;
mod plans;
mod written_order;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock};

use partita_ir::Graph;
use xxhash_rust::xxh3::Xxh3;

pub use self::arguments::{Arguments, Interrupt};
pub(crate) use self::call::Outcome;
pub use self::call::Output;
pub(crate) use self::planned::Planned;
use crate::resident::Staging;
use crate::sync::lock;
use crate::{Cluster, Options, Peers, Result, Run, places, spmd};

/// What a graph does not say about its inputs and outputs. Short lists are filled with defaults.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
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
    /// The inputs that are expected to lie in files, ascending. A call may say otherwise.
    pub loaded: Vec<usize>,
    /// How many of the last outputs go to files. A call does not give them.
    pub saved: usize,
    /// The inputs that are expected to be resident, ascending. A call may say otherwise.
    pub resident: Vec<usize>,
}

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
    in_written_order: OnceLock<Box<Function>>,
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
        let (fingerprint, planned, last_run, in_written_order) = Default::default();
        let keeps_order = options.keeps_order || !written_order::can_run_twice(&graph, options);
        Ok(Function {
            staging: Staging::new(&graph, options, cluster.topology())?,
            graph,
            cluster,
            options: Options { keeps_order, ..options.clone() },
            roles,
            fingerprint,
            planned,
            last_run,
            in_written_order,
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

    pub fn last_run(&self) -> Option<Arc<Run>> {
        lock(&self.last_run).clone()
    }

    /// This rank, if the plan is its own and not one that all ranks share.
    pub(crate) fn own_rank(&self) -> Option<usize> {
        Some(match self.options.peers.as_ref()? {
            Peers::Checked => self.cluster().rank(),
            Peers::External(outside) => outside.rank(),
        })
    }

    /// The rank that must have the values of `input`.
    pub(crate) fn home(&self, input: usize) -> usize {
        self.options.starts.get(&input).copied().unwrap_or(0)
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
                keeps_order,
            } = &self.options;
            let mut hasher = Xxh3::new();
            (
                scheduler,
                tile,
                block,
                (rewrites, keeps_order),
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
}
