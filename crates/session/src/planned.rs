//! A script, and what is worked out from it only once.

use std::hash::Hash;
use std::sync::OnceLock;

use partita_cluster::get_or_try;
use partita_compile::{CompiledScript, Request};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{Location, Outline, Variable};
use partita_runtime::Runnable;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// A script, with what running it needs.
pub struct Planned {
    pub request: Request,
    pub compiled: CompiledScript,
    pub(crate) runnable: Runnable,
    /// `compiled`, with this machine's times.
    pub(crate) timed: OnceLock<CompiledScript>,
    id: OnceLock<u128>,
    outline: OnceLock<(Outline, u128)>,
}

pub(crate) fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

impl Planned {
    /// Fails unless `compiled` answers `request`. `id` is the hash of its serial form, if known.
    pub fn new(request: Request, compiled: CompiledScript, id: Option<u128>) -> Result<Planned> {
        let script = compiled.script();
        let answers = |(wanted, variable): (&Option<Location>, &Variable)| {
            wanted.as_ref().map_or(!variable.location.is_file(), |it| *it == variable.location)
        };
        let suits = (request.inputs.len(), request.outputs.len())
            == (script.inputs, script.results.len())
            && request.inputs.iter().zip(script.input_variables()).all(answers)
            && request.outputs.iter().zip(script.result_variables()).all(answers);
        if !suits {
            return Err(Error::new(ErrorKind::Format, "the plan has its arrays in other places"));
        }
        let (runnable, outline) = (Runnable::new(compiled.checked().clone()), OnceLock::new());
        Ok(Planned {
            request,
            compiled,
            runnable,
            timed: OnceLock::new(),
            id: id.map(OnceLock::from).unwrap_or_default(),
            outline,
        })
    }

    pub(crate) fn serves(&self, request: &Request) -> bool {
        let inputs = self.request.inputs.iter().zip(self.compiled.script().input_variables());
        let is_met =
            |(wanted, (own, variable)): (&Option<Location>, (&Option<Location>, &Variable))| {
                wanted == own || wanted.as_ref() == Some(&variable.location)
            };
        (&request.outputs, &request.handles) == (&self.request.outputs, &self.request.handles)
            && request.inputs.iter().zip(inputs).all(is_met)
    }

    /// The hash of its serial form, by which ranks know that they hold the same script.
    pub fn id(&self) -> Result<u128> {
        get_or_try(&self.id, || Ok(xxh3_128(&postcard::to_stdvec(&self.compiled)?))).copied()
    }

    /// What its peers need to know if it is the script of `rank` alone, and the hash of that.
    pub(crate) fn outline(&self, rank: usize) -> Result<&(Outline, u128)> {
        get_or_try(&self.outline, || {
            let outline = Outline::of(self.compiled.checked(), rank);
            let id = xxh3_128(&postcard::to_stdvec(&outline)?);
            Ok((outline, id))
        })
    }
}
