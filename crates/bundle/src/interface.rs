//! What a bundle calls its inputs, results and files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use partita_compile::Request;
use partita_plan::Location;
use partita_session::Function;

use crate::require;

/// What a bundle calls its inputs and outputs.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Interface {
    /// One for each of the function's inputs; `None` for those whose values the bundle holds.
    pub inputs: Vec<Option<String>>,
    /// Each is also the name of a file.
    pub outputs: Vec<String>,
    /// For each input that lies in a file: the path that was traced, and whether the input is the
    /// file's transpose.
    pub loads: Vec<(PathBuf, bool)>,
    /// For each file that a call saves: a name like an output's, and the path that was traced.
    pub saves: Vec<(String, PathBuf)>,
    /// Each output that replaces the values of an input without a name, and that input.
    pub carried: Vec<(usize, usize)>,
    /// For an spmd function, whose options name no rank: the inputs of which every rank works on a
    /// copy of one rank's, and that rank.
    pub starts: BTreeMap<usize, usize>,
    /// Likewise, the outputs that a call gives only on one rank.
    pub ends: BTreeMap<usize, usize>,
    /// Whatever the saving program needs to give calls their original form.
    pub signature: String,
}

impl Interface {
    /// Fails unless it names all that `function` takes and gives, which is where `request` says.
    pub(crate) fn check(&self, function: &Function, request: &Request) -> Result<(), String> {
        let (inputs, outputs) = (function.input_types(), function.returned_types());
        require(self.inputs.len() == inputs.len(), "it needs one name for each input")?;
        require(self.outputs.len() == outputs.len(), "it needs one name for each output")?;
        let loaded = &function.roles().loaded;
        require(
            loaded.iter().all(|&input| self.inputs[input].is_some())
                && loaded.len() == self.loads.len()
                && function.saved_types().len() == self.saves.len(),
            "it needs a name and a path for each file",
        )?;
        let can_replace = |&(output, input): &(usize, usize)| {
            self.inputs.get(input) == Some(&None)
                && outputs.get(output) == Some(&inputs[input])
                && request.outputs[output] == Some(Location::All)
        };
        let fault = "a captured array that it changes does not reach every rank";
        require(self.carried.iter().all(can_replace), fault)?;
        let is_passed = |input: &usize| {
            self.inputs.get(*input).is_some_and(Option::is_some) && !loaded.contains(input)
        };
        let is_returned = |&output: &usize| {
            output < outputs.len() && self.carried.iter().all(|carried| carried.0 != output)
        };
        let can_share = self.starts.keys().all(is_passed) && self.ends.keys().all(is_returned);
        require(can_share, "starts or ends names an array that no call passes or gets")?;
        self.check_spelling()
    }

    fn check_spelling(&self) -> Result<(), String> {
        let results = self.outputs.iter().chain(self.saves.iter().map(|(name, _)| name));
        for mut names in [self.inputs.iter().flatten().collect::<Vec<_>>(), results.collect()] {
            names.sort_unstable();
            let is_plain = |name: &str| {
                (1..200).contains(&name.len())
                    && name.chars().all(|c| c.is_alphanumeric() || c == '_')
            };
            if let Some(name) = names.iter().find(|name| !is_plain(name)) {
                return Err(format!("the name {name:?} is not made of letters, digits and `_`"));
            }
            if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(format!("the name {:?} is used twice", pair[0]));
            }
        }
        let loads = self.loads.iter().map(|(path, _)| path);
        let mut paths = loads.chain(self.saves.iter().map(|(_, path)| path));
        let odd = paths.find(|path| path.to_str().is_none());
        odd.map_or(Ok(()), |path| Err(format!("the path {path:?} is not UTF-8")))
    }
}
