//! Where each input is when a plan begins, and each output when it ends.

use partita_base::{ArrayType, Region};
use serde::{Deserialize, Serialize};

use crate::{ArrayInfo, Distribution, Lasting, Role};

/// Where an array is between runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Location {
    /// Whole, on every rank.
    All,
    /// Whole, on this rank alone.
    Rank(usize),
    /// In one piece for each rank.
    Spread(Distribution),
    /// In a file that only this rank can open, or else that all can.
    File(Option<usize>),
}

impl Location {
    /// The rank that has the array, if no other has any of it.
    pub fn only_rank(&self) -> Option<usize> {
        match *self {
            Location::All | Location::Spread(_) => None,
            Location::Rank(rank) => Some(rank),
            Location::File(reader) => reader,
        }
    }

    /// Whether `rank` has the array, or its piece of it.
    pub fn includes(&self, rank: usize) -> bool {
        self.only_rank().is_none_or(|only| only == rank)
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Location::File(_))
    }

    pub fn distribution(&self) -> Option<&Distribution> {
        match self {
            Location::Spread(distribution) => Some(distribution),
            Location::All | Location::Rank(_) | Location::File(_) => None,
        }
    }

    /// The box of an array that `rank` has, if it has any.
    pub fn piece(&self, ty: &ArrayType, rank: usize) -> Region {
        let whole = Region::whole(&ty.shape);
        self.distribution().map(|grid| grid.part(&whole, rank)).unwrap_or(whole)
    }

    /// The bytes of an array that are in the memory of `rank`.
    pub fn bytes(&self, ty: &ArrayType, rank: usize) -> usize {
        match self.includes(rank) && !self.is_file() {
            true => self.piece(ty, rank).elements() * ty.dtype.size(),
            false => 0,
        }
    }

    /// Whether an array of this type can be here, on a cluster of so many `ranks`.
    pub fn suits(&self, ty: &ArrayType, ranks: usize) -> bool {
        self.only_rank().is_none_or(|rank| rank < ranks)
            && self.distribution().is_none_or(|grid| grid.suits(&ty.shape, ranks))
    }
}

/// An input whose memory becomes an output's. That output begins with the input's elements, and
/// tasks find them only there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Donation {
    pub input: usize,
    pub output: usize,
}

/// Where a plan's inputs start and its outputs end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Boundary {
    pub inputs: Vec<Location>,
    /// Those in files come last. A task graph lists only the others as its outputs.
    pub outputs: Vec<Location>,
    pub donations: Vec<Donation>,
    pub lasting: Lasting,
}

impl Boundary {
    pub fn new(inputs: Vec<Location>, outputs: Vec<Location>) -> Boundary {
        Boundary { inputs, outputs, ..Boundary::default() }
    }

    /// How many outputs stay in memory.
    pub fn returned(&self) -> usize {
        self.outputs.iter().take_while(|location| !location.is_file()).count()
    }

    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// The ranks other than 0 on which alone an input starts or an output ends, with repeats.
    pub fn named_ranks(&self) -> impl Iterator<Item = usize> {
        self.locations().filter_map(Location::only_rank).filter(|&rank| rank > 0)
    }

    /// Whether any input or output is spread.
    pub fn is_spread(&self) -> bool {
        self.locations().any(|location| location.distribution().is_some())
    }

    /// Where an array of this role is, if it is an input or an output.
    pub fn location(&self, role: &Role) -> Option<&Location> {
        match *role {
            Role::Input(input) | Role::Loaded(input) => Some(&self.inputs[input as usize]),
            Role::Output(output) => Some(&self.outputs[output as usize]),
            Role::Constant(_) | Role::Temporary | Role::Saved(_) => None,
        }
    }

    /// The input that gives its memory to an array of this role.
    pub fn donor(&self, role: &Role) -> Option<usize> {
        let Role::Output(output) = *role else { return None };
        self.donations.iter().find(|it| it.output == output as usize).map(|it| it.input)
    }

    pub fn donates(&self, input: usize) -> bool {
        self.donations.iter().any(|donation| donation.input == input)
    }

    /// Whether an array of this role has values in memory before any task has run.
    pub fn is_given(&self, role: &Role) -> bool {
        matches!(role, Role::Input(_) | Role::Constant(_)) || self.donor(role).is_some()
    }

    /// Whether `rank` has an array of this role, or its piece of one, outside its arena.
    pub fn is_external(&self, role: &Role, rank: usize) -> bool {
        match *role {
            Role::Temporary => false,
            Role::Input(at) if self.donates(at as usize) || self.inputs[at as usize].is_file() => {
                false
            }
            _ => self.location(role).is_none_or(|location| location.includes(rank)),
        }
    }

    /// The box that `rank` has of an array, if it has that outside its arena.
    pub fn external_box(&self, array: &ArrayInfo, rank: usize) -> Region {
        self.location(&array.role).unwrap_or(&Location::All).piece(&array.ty, rank)
    }

    /// The type of that box.
    pub fn external_type(&self, array: &ArrayInfo, rank: usize) -> ArrayType {
        ArrayType::new(array.ty.dtype, &self.external_box(array, rank).shape())
    }
}
