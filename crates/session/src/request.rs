//! Gives each input and output of a call its one location.

use partita_compile::Request;
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Distribution, Location};

use crate::argument::Input;
use crate::function::Function;
use crate::options::{Inputs, Outputs};

/// How the ranks have one input.
#[derive(Clone, Copy)]
pub(crate) enum Presence<'a> {
    /// In memory: on every rank, or at least on the one where it may start.
    Whole {
        is_everywhere: bool,
    },
    File {
        is_everywhere: bool,
    },
    /// In a handle of which every rank has all, so that no option need say whose values count.
    Replicated,
    Spread(&'a Distribution),
    /// Resident, wherever the compiler puts it.
    Declared,
}

impl<'a> Presence<'a> {
    pub(crate) fn of(input: &Input<'a>, is_everywhere: bool) -> Presence<'a> {
        match input {
            Input::File(_) => Presence::File { is_everywhere },
            Input::Resident(array) if let Some(grid) = array.distribution() => {
                Presence::Spread(grid)
            }
            Input::Resident(_) => Presence::Replicated,
            Input::Absent | Input::Bytes(_) => Presence::Whole { is_everywhere },
        }
    }
}

impl Function {
    /// The rank that must have the values of `input`.
    pub(crate) fn home(&self, input: usize) -> usize {
        self.options.starts.get(&input).copied().unwrap_or(0)
    }

    /// Of a call in which all ranks pass every argument, in the way that the roles say.
    pub fn declared_request(&self) -> Request {
        let is_handle = |input: usize| self.roles.resident.contains(&input);
        let presence = |input| match is_handle(input) && !self.options.starts.contains_key(&input) {
            true => Presence::Declared,
            false if self.roles.loaded.contains(&input) => Presence::File { is_everywhere: true },
            false => Presence::Whole { is_everywhere: true },
        };
        self.request(presence, is_handle, &self.roles.written)
    }

    /// Of a call in which every rank has these `inputs`.
    pub(crate) fn request_of(&self, inputs: &[Input]) -> Request {
        let is_handle = |input: usize| matches!(inputs[input], Input::Resident(_));
        self.request(|input| Presence::of(&inputs[input], true), is_handle, &self.roles.written)
    }

    /// The `needed` outputs go to every rank, whatever the options say.
    pub(crate) fn request<'a>(
        &self,
        presence: impl Fn(usize) -> Presence<'a>,
        is_handle: impl Fn(usize) -> bool,
        needed: impl IntoIterator<Item = &'a usize>,
    ) -> Request {
        let location = |input: usize| {
            let counts = self.roles.captured[input] || self.options.inputs != Inputs::Root;
            let counts = counts && !self.options.starts.contains_key(&input);
            let home = |is_everywhere: bool| (!(counts && is_everywhere)).then(|| self.home(input));
            match presence(input) {
                Presence::Whole { is_everywhere } => {
                    Some(home(is_everywhere).map_or(Location::All, Location::Rank))
                }
                Presence::File { is_everywhere } => Some(Location::File(home(is_everywhere))),
                Presence::Replicated => Some(
                    self.options.starts.get(&input).map_or(Location::All, |&it| Location::Rank(it)),
                ),
                Presence::Spread(grid) => Some(Location::Spread(grid.clone())),
                Presence::Declared => None,
            }
        };
        let inputs: Vec<_> = (0..self.inputs.len()).map(location).collect();

        let usual = |output: usize| match (self.options.ends.get(&output), self.options.outputs) {
            // One name for the one rank spares a loop's state a last copy.
            (Some(0), _) | (None, Outputs::Root) if self.cluster().topology().ranks.len() == 1 => {
                Some(Location::All)
            }
            (Some(&rank), _) => Some(Location::Rank(rank)),
            (None, Outputs::Root) => Some(Location::Rank(0)),
            (None, Outputs::Resident) if !self.roles.echoes.contains(&output) => None,
            (None, Outputs::All | Outputs::Resident) => Some(Location::All),
        };
        let mut outputs: Vec<_> = (0..self.returned_types().len()).map(usual).collect();
        for &output in needed {
            outputs.get_mut(output).into_iter().for_each(|it| *it = Some(Location::All));
        }
        outputs.resize(self.outputs.len(), Some(Location::File(None)));
        if inputs.iter().flatten().all(|location| location.only_rank().is_none()) {
            self.remove_echoes(&mut outputs);
        }

        // Several ranks could disagree on which arguments are handles, unless those are spread.
        let topology = self.cluster().topology();
        let is_alone = topology.ranks.len() == 1 || self.options.peers.is_some();
        let are_kept = is_alone && topology.has_devices() && self.graph().is_some();
        let handles = (0..inputs.len()).filter(|&input| are_kept && is_handle(input)).collect();
        Request { inputs, outputs, handles }
    }

    pub(crate) fn remove_echoes<T>(&self, outputs: &mut Vec<T>) {
        for &echo in self.roles.echoes.iter().rev() {
            outputs.remove(echo);
        }
    }

    /// Checks the ranks that the options name.
    pub(crate) fn check_places(&self) -> Result<()> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Option, message));
        let (options, last) = (&self.options, self.cluster().size() - 1);
        let is_shared = options.inputs == Inputs::Root || options.outputs == Outputs::Root;
        if options.peers.is_some()
            && (is_shared || !options.starts.is_empty() || !options.ends.is_empty())
        {
            return refuse(
                "each rank of an spmd function has its own inputs and outputs: send them".into(),
            );
        }
        let lists = [
            ("starts", &options.starts, "input", self.inputs.len()),
            ("ends", &options.ends, "output", self.returned_types().len()),
        ];
        for (option, places, kind, count) in lists {
            if let Some(index) = places.keys().find(|&&index| index >= count) {
                return refuse(format!(
                    "{option} names {kind} {index}, but the function has {count}"
                ));
            }
            if let Some(rank) = places.values().find(|&&rank| rank > last) {
                return refuse(format!(
                    "{option} names rank {rank}, but the cluster's last is {last}"
                ));
            }
        }
        match self.roles.written.iter().find(|output| options.ends.contains_key(output)) {
            Some(output) => {
                refuse(format!("ends names output {output}, which changes an argument"))
            }
            None => Ok(()),
        }
    }
}
