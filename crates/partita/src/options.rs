//! What a caller can choose.

use std::collections::BTreeMap;
use std::str::FromStr;

use partita_compile::order::Rule;
use partita_compile::pricing::Pricing;
use partita_compile::{Files, Rewrites, Scheduler};

use crate::memory::default_budget;
use crate::{Cluster, Error, ErrorKind, Peers};

/// How to plan and run a function.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` is [`Cluster::detect`].
    pub cluster: Option<Cluster>,
    /// How tasks are placed on machines.
    pub scheduler: Scheduler,
    /// The longest side of a tile, in elements. `None` chooses it by cost.
    pub tile: Option<usize>,
    /// The longest side of the blocks that a task streams through, for tests.
    pub block: Option<usize>,
    /// The most bytes that each rank may allocate. `None` is its share of the machine's memory.
    pub memory: Option<usize>,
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
    /// Set if each rank runs a function of its own, as with [`spmd`](crate::spmd).
    pub peers: Option<Peers>,
}

impl Options {
    pub(crate) fn for_compiler(&self, cluster: &Cluster, files: Files) -> partita_compile::Options {
        let Options { scheduler, tile, block, rewrites, .. } = *self;
        let memory = self.memory.or_else(|| default_budget(cluster));
        partita_compile::Options {
            scheduler,
            tile,
            block,
            rewrites,
            order: self.order.clone(),
            memory,
            files,
            pricing: self.pricing.clone(),
        }
    }
}

/// Whose values of the arguments count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
