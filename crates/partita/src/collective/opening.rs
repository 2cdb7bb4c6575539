//! What each rank says as it arrives at a call, and whether they all mean the same call.

use std::hash::Hash;

use partita_plan::Boundary;
use partita_runtime::NewFile;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::Group;
use crate::function::Planned;
use crate::{Arguments, Error, ErrorKind, Function, Inputs, Interrupt, Result};

/// What a rank says as it arrives.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub graph: u128,
    options: u64,
    inputs: Vec<Holding>,
    /// The outputs that it needs even if the results go only to rank 0.
    needed: Vec<usize>,
    /// The plan for which it has reserved memory.
    ready: Option<u128>,
    /// A hash of the paths that it saves to.
    saves: u128,
    /// Where it is in its program, if it only meets the others and makes no call.
    place: Option<String>,
}

impl Opening {
    /// For a call that compares nothing but plans.
    pub(crate) fn of_plan(graph: u128, plan: u128) -> Opening {
        Opening { graph, ready: Some(plan), ..Opening::default() }
    }

    /// The inputs that lie in files, ascending.
    pub(crate) fn loaded(&self) -> Vec<usize> {
        (0..self.inputs.len()).filter(|&at| matches!(self.inputs[at], Holding::File(_))).collect()
    }

    pub(crate) fn plan(&self) -> Option<u128> {
        self.ready
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Holding {
    Absent,
    Trusted,
    Hashed(u128),
    /// It lies in a file, with this identity unless that is trusted.
    File(Option<u128>),
    /// It is the spread array with this identity.
    Spread(u64),
}

impl Group {
    /// Waits for the other ranks, which must have come to the same place.
    pub(crate) fn meet(&self, place: &str, interrupted: Interrupt) -> Result<()> {
        let _turn = self.turn()?;
        let opening = Opening { place: Some(place.to_owned()), ..Opening::default() };
        same_place(&self.agree(Ok(opening), &self.arrival_watch(interrupted))?)
    }

    pub(super) fn opening(
        &self,
        function: &Function,
        arguments: &Arguments,
        ready: Option<&Planned>,
    ) -> Result<Opening> {
        function.check_count(arguments.inputs.len())?;
        let holding = |input: usize| {
            let is_compared = function.options.inputs == Inputs::Auto
                && !function.options.starts.contains_key(&input)
                && self.communicator.size() > 1;
            match (arguments.files.load(input), arguments.inputs[input]) {
                (Some(file), _) => Holding::File(is_compared.then(|| digest(file.identity()))),
                (None, Some(bytes)) if is_compared => Holding::Hashed(xxh3_128(bytes)),
                (None, Some(_)) => Holding::Trusted,
                (None, None) => Holding::Absent,
            }
        };
        let (graph, options) = function.fingerprint();
        Ok(Opening {
            graph,
            options,
            inputs: (0..arguments.inputs.len()).map(holding).collect(),
            place: None,
            saves: digest(arguments.files.saves.iter().map(NewFile::path).collect::<Vec<_>>()),
            needed: function.roles.written.clone(),
            ready: ready.map(Planned::id).transpose()?,
        })
    }

    /// For a call in stages: with the identities of its `spread` inputs, and of the plans at hand.
    pub(crate) fn staged_opening(
        &self,
        function: &Function,
        arguments: &Arguments,
        spread: &[(usize, u64)],
        ready: Option<u128>,
    ) -> Result<Opening> {
        let mut opening = self.opening(function, arguments, None)?;
        spread.iter().for_each(|&(input, id)| opening.inputs[input] = Holding::Spread(id));
        Ok(Opening { ready, ..opening })
    }
}

fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

fn same_place(openings: &[Opening]) -> Result<()> {
    let Some(rank) = openings.iter().position(|it| it.place != openings[0].place) else {
        return Ok(());
    };
    let [first, other] =
        [0, rank].map(|at| openings[at].place.as_deref().unwrap_or("another call"));
    let message = format!(
        "the ranks took different paths through a jitted function: rank 0 came to {first}, and \
         rank {rank} to {other}. Its large operations run on all ranks together, so they must all \
         need the values at the same lines. To let each rank go its own way, use \
         cluster=Cluster.local()"
    );
    Err(Error::new(ErrorKind::Disagreement, message))
}

/// Where inputs start and outputs end, if the ranks agree on the call.
pub(crate) fn common_boundary(function: &Function, openings: &[Opening]) -> Result<Boundary> {
    same_place(openings)?;
    let root = &openings[0];
    let refuse = |message: String| Err(Error::new(ErrorKind::Disagreement, message));
    if let Some(rank) = openings.iter().position(|opening| opening.graph != root.graph) {
        return refuse(format!(
            "ranks 0 and {rank} made different calls: the function differs, or the shape, dtype \
             or fixed value of an argument. {SHARDS}"
        ));
    }
    if let Some(rank) = openings.iter().position(|opening| opening.options != root.options) {
        return refuse(format!("ranks 0 and {rank} made the same call with different options"));
    }
    if let Some(rank) = openings.iter().position(|opening| opening.saves != root.saves) {
        return refuse(format!("ranks 0 and {rank} save to different paths. {SHARDS}"));
    }
    let mut everywhere = Vec::with_capacity(root.inputs.len());
    for (input, &own) in root.inputs.iter().enumerate() {
        if openings[function.home(input)].inputs[input] == Holding::Absent {
            return Err(function.lacks_values(input));
        }
        let mut holdings = openings.iter().map(|opening| opening.inputs[input]);
        let is_spread = |holding| matches!(holding, Holding::Spread(_));
        let is_other = |holding| holding != own && (is_spread(own) || is_spread(holding));
        if let Some(rank) = holdings.clone().position(is_other) {
            let name = &function.roles.names[input];
            return refuse(format!(
                "ranks 0 and {rank} did not pass the same resident array for {name}"
            ));
        }
        let is_file = |holding| matches!(holding, Holding::File(_));
        everywhere.push(
            holdings
                .clone()
                .all(|holding| holding != Holding::Absent && is_file(holding) == is_file(own)),
        );
        let is_compared = |holding| matches!(holding, Holding::Hashed(_) | Holding::File(Some(_)));
        let differs = |holding| is_compared(own) && is_compared(holding) && holding != own;
        if let Some(rank) = holdings.position(differs) {
            let name = &function.roles.names[input];
            let has_file = is_file(own) || is_file(openings[rank].inputs[input]);
            let what = if has_file { "files" } else { "values" };
            return refuse(format!(
                "ranks 0 and {rank} passed different {what} for {name}. {SHARDS}"
            ));
        }
    }
    let needed = openings[1..].iter().flat_map(|opening| &opening.needed);
    Ok(function.boundary(|input| everywhere[input], needed))
}

const SHARDS: &str = "A call on an MPI cluster is one computation that all ranks share. To let each \
    rank work on its own data, use cluster=Cluster.local(), or spmd if they exchange messages; to \
    use rank 0's values, pass inputs=\"root\"";
