//! A program's inputs, results and files: their names, and where they are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Interface;
use crate::contents::{self, Places};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ends {
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    /// The graph's last outputs.
    saves: Vec<Save>,
    signature: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    /// `None` for a captured array.
    name: Option<String>,
    place: Place,
    file: Option<Load>,
    /// For an spmd function, the rank whose values all ranks work on.
    shared_by: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Load {
    path: PathBuf,
    transposed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Output {
    name: String,
    place: Place,
    /// The captured input that has these values in the next call.
    replaces: Option<usize>,
    /// For an spmd function, the one rank that gives its own.
    kept_by: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Save {
    name: String,
    path: PathBuf,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    All,
    Rank(usize),
    Resident,
}

impl Place {
    fn of(place: contents::Place) -> Place {
        match place {
            contents::Place::All => Place::All,
            contents::Place::Rank(rank) => Place::Rank(rank),
            contents::Place::Resident => Place::Resident,
        }
    }

    fn restore(self) -> contents::Place {
        match self {
            Place::All => contents::Place::All,
            Place::Rank(rank) => contents::Place::Rank(rank),
            Place::Resident => contents::Place::Resident,
        }
    }
}

impl Ends {
    pub(super) fn of(interface: &Interface, places: &Places) -> Ends {
        let Interface { inputs, outputs, loads, saves, carried, starts, ends, signature } =
            interface.clone();
        let input = |(at, name)| Input {
            name,
            place: Place::of(places.inputs[at]),
            shared_by: starts.get(&at).copied(),
            file: places.loaded.iter().position(|&loaded| loaded == at).map(|load| {
                let (path, transposed) = loads[load].clone();
                Load { path, transposed }
            }),
        };
        let output = |(at, name)| Output {
            name,
            place: Place::of(places.outputs[at]),
            kept_by: ends.get(&at).copied(),
            replaces: carried.iter().find(|&&(output, _)| output == at).map(|&(_, input)| input),
        };
        Ends {
            inputs: inputs.into_iter().enumerate().map(input).collect(),
            outputs: outputs.into_iter().enumerate().map(output).collect(),
            saves: saves.into_iter().map(|(name, path)| Save { name, path }).collect(),
            signature,
        }
    }

    pub(super) fn restore(self) -> (Interface, Places) {
        let Ends { inputs, outputs, saves, signature } = self;
        let places = Places {
            inputs: inputs.iter().map(|input| input.place.restore()).collect(),
            outputs: outputs.iter().map(|output| output.place.restore()).collect(),
            loaded: (0..inputs.len()).filter(|&at| inputs[at].file.is_some()).collect(),
        };
        let files = inputs.iter().filter_map(|input| input.file.as_ref());
        let carried = outputs.iter().enumerate().filter_map(|(at, it)| Some((at, it.replaces?)));
        let interface = Interface {
            loads: files.map(|file| (file.path.clone(), file.transposed)).collect(),
            carried: carried.collect(),
            starts: (0..inputs.len()).filter_map(|at| Some((at, inputs[at].shared_by?))).collect(),
            ends: (0..outputs.len()).filter_map(|at| Some((at, outputs[at].kept_by?))).collect(),
            inputs: inputs.into_iter().map(|input| input.name).collect(),
            outputs: outputs.into_iter().map(|output| output.name).collect(),
            saves: saves.into_iter().map(|Save { name, path }| (name, path)).collect(),
            signature,
        };
        (interface, places)
    }
}
