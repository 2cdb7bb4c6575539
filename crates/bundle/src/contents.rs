//! What a bundle of any format says, in today's types.

use std::sync::Arc;

use partita_compile::CompiledScript;
use partita_ir::Graph;
use partita_plan::{Location, Topology};
use partita_session::{Options, Outputs, Roles};

use crate::{Interface, require};

pub(crate) struct Contents {
    pub code: Code,
    pub interface: Interface,
    pub places: Places,
    /// Those that shape a plan. They name no cluster and no places.
    pub options: Options,
    pub site: Site,
    /// Where in their file the values of captured arrays begin.
    pub captured_from: usize,
}

pub(crate) enum Code {
    /// Format 1 has no graph.
    Script(CompiledScript),
    Both(Arc<Graph>, CompiledScript),
    /// Its script is another build's.
    Graph(Arc<Graph>),
}

/// The cluster that a plan was made for.
pub(crate) struct Site {
    pub topology: Topology,
    pub is_simulated: bool,
    pub seat: Option<Seat>,
}

impl Site {
    /// Fails unless the ranks that `interface` names are checked peers.
    pub(crate) fn check_sharing(&self, interface: &Interface) -> Result<(), String> {
        let has_peers = self.seat.is_some_and(|seat| !seat.has_external_peers);
        let mut named = interface.starts.values().chain(interface.ends.values());
        let are_known = named.all(|&rank| has_peers && rank < self.topology.ranks.len());
        require(are_known, "starts or ends names a rank that takes no part")
    }
}

/// The rank whose own `spmd` function a bundle holds.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub rank: usize,
    /// If so, the topology has this rank alone.
    pub has_external_peers: bool,
}

/// Where an input starts or a result ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    All,
    Rank(usize),
    /// Wherever the script has it.
    Resident,
}

impl Place {
    /// A file is where its readers are.
    pub(crate) fn of(location: Option<&Location>) -> Place {
        match location {
            Some(Location::All | Location::File(None)) => Place::All,
            Some(&(Location::Rank(rank) | Location::File(Some(rank)))) => Place::Rank(rank),
            Some(Location::Spread(_)) | None => Place::Resident,
        }
    }
}

pub(crate) struct Places {
    pub inputs: Vec<Place>,
    /// Without the files that a call saves.
    pub outputs: Vec<Place>,
    /// The inputs that lie in files, ascending.
    pub loaded: Vec<usize>,
}

impl Places {
    /// The options and roles under which a function asks for just these places.
    pub(crate) fn pin(&self, options: Options, interface: &Interface) -> (Options, Roles) {
        let on_one_rank = |places: &[Place]| {
            let rank = |(at, place): (usize, &Place)| match *place {
                Place::Rank(rank) => Some((at, rank)),
                Place::All | Place::Resident => None,
            };
            places.iter().enumerate().filter_map(rank).collect::<Vec<_>>()
        };
        let positions = |places: &[Place], wanted| {
            (0..places.len()).filter(|&at| places[at] == wanted).collect()
        };
        let name = |name: &Option<String>| {
            name.as_ref().map_or("a captured array".into(), |name| format!("`{name}`"))
        };
        let stays = self.outputs.contains(&Place::Resident);
        let roles = Roles {
            names: interface.inputs.iter().map(name).collect(),
            captured: interface.inputs.iter().map(Option::is_none).collect(),
            written: if stays { positions(&self.outputs, Place::All) } else { Vec::new() },
            echoes: Vec::new(),
            loaded: self.loaded.clone(),
            saved: interface.saves.len(),
            resident: positions(&self.inputs, Place::Resident),
        };
        let options = options
            .with_starts(on_one_rank(&self.inputs))
            .with_ends(on_one_rank(&self.outputs))
            .with_outputs(if stays { Outputs::Resident } else { Outputs::All });
        (options, roles)
    }
}
