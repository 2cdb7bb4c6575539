//! Which ranks begin a call with each input, and which end it with each output.

use serde::{Deserialize, Serialize};

use crate::{Lasting, Role};

/// Which ranks have an output when a call ends, or an input when it begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outputs {
    #[default]
    All,
    Root,
    /// Each keeps its [`piece`](crate::piece).
    Spread,
    /// This one alone, which is not rank 0.
    Rank(usize),
}

impl Outputs {
    /// The place that is `rank` alone.
    pub fn on(rank: usize) -> Outputs {
        if rank == 0 { Outputs::Root } else { Outputs::Rank(rank) }
    }

    /// The rank that has the array, if no other has any of it.
    pub fn only_rank(self) -> Option<usize> {
        match self {
            Outputs::All | Outputs::Spread => None,
            Outputs::Root => Some(0),
            Outputs::Rank(rank) => Some(rank),
        }
    }

    /// Whether `rank` has the array, or its piece of it.
    pub fn includes(self, rank: usize) -> bool {
        self.only_rank().is_none_or(|only| only == rank)
    }
}

/// Where a call's inputs start and its outputs end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Boundary {
    /// For each input, whether every rank holds it; otherwise rank 0 alone does.
    pub replicated: Vec<bool>,
    /// The inputs that are spread, or on a rank other than 0, whatever is said above.
    pub placed: Vec<(usize, Outputs)>,
    /// One for each output.
    pub outputs: Vec<Outputs>,
    pub lasting: Lasting,
}

impl Boundary {
    /// Which ranks begin a call with `input`.
    pub fn start(&self, input: usize) -> Outputs {
        match self.placed.iter().find(|placed| placed.0 == input) {
            Some(&(_, place)) => place,
            None if self.replicated[input] => Outputs::All,
            None => Outputs::Root,
        }
    }

    /// The ranks other than 0 on which alone an input starts or an output ends, with repeats.
    pub fn named_ranks(&self) -> impl Iterator<Item = usize> {
        self.places().filter_map(Outputs::only_rank).filter(|&rank| rank > 0)
    }

    fn places(&self) -> impl Iterator<Item = Outputs> {
        self.placed.iter().map(|placed| placed.1).chain(self.outputs.iter().copied())
    }

    /// Whether each rank has only its [`piece`](crate::piece) of an array of this role.
    pub fn spreads(&self, role: &Role) -> bool {
        match role {
            Role::Input(input) => self.placed.contains(&(*input as usize, Outputs::Spread)),
            Role::Output(output) => self.outputs[*output as usize] == Outputs::Spread,
            Role::Constant(_) | Role::Temporary | Role::Loaded(_) | Role::Saved(_) => false,
        }
    }

    /// Whether any input or output is spread.
    pub fn is_spread(&self) -> bool {
        self.places().any(|place| place == Outputs::Spread)
    }
}
