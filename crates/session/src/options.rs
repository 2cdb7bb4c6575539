//! What a caller can choose.

use std::collections::BTreeMap;
use std::str::FromStr;

use partita_cluster::Cluster;
use partita_comm::Communicator;
use partita_compile::order::Rule;
use partita_compile::pricing::Pricing;
use partita_compile::{Chunking, Rewrites, Scheduler};
use partita_error::{Error, ErrorKind};

/// How to plan and run a function. Start from the default, and set fields or chain methods.
///
/// ```
/// use partita::{Cluster, Options};
///
/// let options = Options::default().with_cluster(Cluster::local(Some(2))?).with_memory(1 << 30);
/// assert_eq!(options.memory, Some(1 << 30));
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// `None` is [`Cluster::detect`].
    pub cluster: Option<Cluster>,
    /// How tasks are placed on machines.
    pub scheduler: Scheduler,
    /// The longest side of a tile, in elements. `None` chooses it by cost.
    pub tile: Option<usize>,
    /// The longest side of the blocks that a task streams through, for tests.
    #[doc(hidden)]
    pub block: Option<usize>,
    /// The most bytes that each rank may allocate. `None` is its share of the machine's memory.
    pub memory: Option<usize>,
    /// The bytes of that which the host program keeps for the libraries that read and write files.
    #[doc(hidden)]
    pub reserved: usize,
    /// How the files that it loads are cut into chunks.
    #[doc(hidden)]
    pub chunks: Vec<Chunking>,
    /// How many cores of a rank have room to decode those at once.
    #[doc(hidden)]
    pub most_cores: Option<usize>,
    /// Whether the program may be changed in ways that round differently.
    pub rewrites: Rewrites,
    /// Whose values of the arguments count.
    pub inputs: Inputs,
    /// Which ranks get the results.
    pub outputs: Outputs,
    /// By position, the inputs that start on one rank, and that rank. This overrides `inputs`.
    pub starts: BTreeMap<usize, usize>,
    /// By position, the outputs that end on one rank, and that rank. This overrides `outputs`.
    pub ends: BTreeMap<usize, usize>,
    /// Rules for the order of each rank's instructions, earlier over later.
    pub order: Vec<Rule>,
    /// The user's own costs, and their limit on the plan's time.
    pub pricing: Pricing,
    /// Set if each rank runs a function of its own, as with `spmd`.
    pub peers: Option<Peers>,
    /// Whether products of matrices and inverses stay in the written order.
    pub(crate) keeps_order: bool,
}

impl Options {
    /// Sets [`Options::cluster`].
    #[must_use]
    pub fn with_cluster(self, cluster: impl Into<Option<Cluster>>) -> Options {
        Options { cluster: cluster.into(), ..self }
    }

    /// Sets [`Options::scheduler`].
    #[must_use]
    pub fn with_scheduler(self, scheduler: Scheduler) -> Options {
        Options { scheduler, ..self }
    }

    /// Sets [`Options::tile`].
    #[must_use]
    pub fn with_tile(self, tile: impl Into<Option<usize>>) -> Options {
        Options { tile: tile.into(), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_block(self, block: impl Into<Option<usize>>) -> Options {
        Options { block: block.into(), ..self }
    }

    /// Sets [`Options::memory`].
    #[must_use]
    pub fn with_memory(self, memory: impl Into<Option<usize>>) -> Options {
        Options { memory: memory.into(), ..self }
    }

    /// Sets [`Options::rewrites`].
    #[must_use]
    pub fn with_rewrites(self, rewrites: Rewrites) -> Options {
        Options { rewrites, ..self }
    }

    /// Sets [`Options::inputs`].
    #[must_use]
    pub fn with_inputs(self, inputs: Inputs) -> Options {
        Options { inputs, ..self }
    }

    /// Sets [`Options::outputs`].
    #[must_use]
    pub fn with_outputs(self, outputs: Outputs) -> Options {
        Options { outputs, ..self }
    }

    /// Sets [`Options::starts`].
    #[must_use]
    pub fn with_starts(self, starts: impl IntoIterator<Item = (usize, usize)>) -> Options {
        Options { starts: starts.into_iter().collect(), ..self }
    }

    /// Sets [`Options::ends`].
    #[must_use]
    pub fn with_ends(self, ends: impl IntoIterator<Item = (usize, usize)>) -> Options {
        Options { ends: ends.into_iter().collect(), ..self }
    }

    /// Sets [`Options::order`].
    #[must_use]
    pub fn with_order(self, order: impl IntoIterator<Item = Rule>) -> Options {
        Options { order: order.into_iter().collect(), ..self }
    }

    /// Sets [`Options::pricing`].
    #[must_use]
    pub fn with_pricing(self, pricing: Pricing) -> Options {
        Options { pricing, ..self }
    }

    /// Sets [`Options::peers`].
    #[must_use]
    pub fn with_peers(self, peers: impl Into<Option<Peers>>) -> Options {
        Options { peers: peers.into(), ..self }
    }

    /// A refusal names the budget that the compiler had, which is less than the user gave.
    pub(crate) fn with_word_of_reserve(&self, error: Error) -> Error {
        if self.reserved == 0 || *error.kind() != ErrorKind::Infeasible {
            return error;
        }
        let mebibytes = self.reserved as f64 / f64::from(1 << 20);
        let note = "of the budget go to the libraries that decode and encode chunks";
        Error::new(ErrorKind::Infeasible, format!("{error}. Another {mebibytes:.2} MiB {note}"))
    }

    /// `budget` is the memory of a rank, unless the options say.
    pub(crate) fn for_compiler(&self, budget: Option<usize>) -> partita_compile::Options {
        let Options { scheduler, tile, block, rewrites, keeps_order, .. } = *self;
        let memory = self.memory.or(budget).map(|all| all.saturating_sub(self.reserved));
        partita_compile::Options {
            scheduler,
            tile,
            block,
            cache_bytes: None,
            rewrites,
            keeps_order,
            order: self.order.clone(),
            memory,
            chunks: self.chunks.clone(),
            most_cores: self.most_cores,
            pricing: self.pricing.clone(),
        }
    }
}

/// Who is at the other end of a function's messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Peers {
    /// The cluster's ranks. Each makes every call, and their programs are checked together.
    Checked,
    /// Whatever runs on the other ranks of this communicator, such as
    /// [`Communicator::plain_world`].
    /// Nothing is agreed with them, and the cluster only gives the cores.
    External(Communicator),
}

/// Whose values of the arguments count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Inputs {
    /// An argument that every rank passes is compared by a hash and never sent. One that some
    /// rank lacks comes from rank 0.
    #[default]
    Auto,
    /// Rank 0's, whatever the others hold.
    Root,
    /// As `Auto`, but the ranks' values are trusted to be equal.
    Replicated,
}

/// Which ranks get the results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outputs {
    /// Every rank.
    #[default]
    All,
    /// Only rank 0.
    Root,
    /// They stay spread over the ranks, as [`Resident`](crate::Resident) arrays.
    Resident,
}

impl FromStr for Inputs {
    type Err = Error;

    fn from_str(name: &str) -> Result<Inputs, Error> {
        match name {
            "auto" => Ok(Inputs::Auto),
            "root" => Ok(Inputs::Root),
            "replicated" => Ok(Inputs::Replicated),
            _ => Err(unknown("inputs", r#""auto", "root", "replicated""#, name)),
        }
    }
}

impl FromStr for Outputs {
    type Err = Error;

    fn from_str(name: &str) -> Result<Outputs, Error> {
        match name {
            "all" => Ok(Outputs::All),
            "root" => Ok(Outputs::Root),
            "resident" => Ok(Outputs::Resident),
            _ => Err(unknown("outputs", r#""all", "root", "resident""#, name)),
        }
    }
}

fn unknown(option: &str, choices: &str, name: &str) -> Error {
    Error::new(ErrorKind::Option, format!("{option} must be one of {choices}, not {name:?}"))
}
