//! A script, and what is worked out from it only once.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use partita_cluster::get_or_try;
use partita_compile::{CompiledScript, Request};
use partita_error::{Error, ErrorKind, Result};
use partita_plan::{CheckedScript, Location, Outline, Variable};
use partita_runtime::Runnable;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::planning::Basis;

/// A script, with what running it needs.
pub struct Planned {
    pub request: Request,
    /// All of it, or else the part that this rank was sent.
    pub(crate) checked: Arc<CheckedScript>,
    pub(crate) main_stage: usize,
    pub(crate) runnable: Runnable,
    /// A rank that was sent a part plans the whole again, if it is asked about that.
    pub(crate) whole: OnceLock<CompiledScript>,
    /// With which it can be made again, unless it was read from a bundle.
    pub(crate) basis: Option<Basis>,
    /// The whole, with this machine's times.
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
        let own =
            Planned::of_part(request, (compiled.checked().clone(), compiled.main_stage()), id);
        Ok(Planned { whole: compiled.into(), ..own? })
    }

    /// `id` is that of the whole script.
    pub(crate) fn of_part(
        request: Request,
        (checked, main_stage): (Arc<CheckedScript>, usize),
        id: Option<u128>,
    ) -> Result<Planned> {
        let script = checked.script();
        let answers = |(wanted, variable): (&Option<Location>, &Variable)| {
            wanted.as_ref().map_or(!variable.location.is_file(), |it| *it == variable.location)
        };
        let suits = (request.inputs.len(), request.outputs.len())
            == (script.inputs, script.results.len())
            && main_stage < script.stages.len()
            && request.inputs.iter().zip(script.input_variables()).all(answers)
            && request.outputs.iter().zip(script.result_variables()).all(answers);
        if !suits {
            return Err(Error::new(ErrorKind::Format, "the plan has its arrays in other places"));
        }
        let (runnable, outline) = (Runnable::new(checked.clone()), OnceLock::new());
        Ok(Planned {
            request,
            checked,
            main_stage,
            runnable,
            whole: OnceLock::new(),
            basis: None,
            timed: OnceLock::new(),
            id: id.map(OnceLock::from).unwrap_or_default(),
            outline,
        })
    }

    /// What [`Function::planned`](crate::Function::planned) gives has it. That of a run may not.
    pub fn compiled(&self) -> &CompiledScript {
        self.whole.get().expect("a part is completed before it is shown")
    }

    pub(crate) fn serves(&self, request: &Request) -> bool {
        let inputs = self.request.inputs.iter().zip(self.checked.script().input_variables());
        let is_met =
            |(wanted, (own, variable)): (&Option<Location>, (&Option<Location>, &Variable))| {
                wanted == own || wanted.as_ref() == Some(&variable.location)
            };
        (&request.outputs, &request.handles) == (&self.request.outputs, &self.request.handles)
            && request.inputs.iter().zip(inputs).all(is_met)
    }

    /// The hash of its serial form, by which ranks know that they hold the same script.
    pub fn id(&self) -> Result<u128> {
        get_or_try(&self.id, || Ok(xxh3_128(&postcard::to_stdvec(self.compiled())?))).copied()
    }

    /// What its peers need to know if it is the script of `rank` alone, and the hash of that.
    pub(crate) fn outline(&self, rank: usize) -> Result<&(Outline, u128)> {
        get_or_try(&self.outline, || {
            let outline = Outline::of(&self.checked, rank);
            let id = xxh3_128(&postcard::to_stdvec(&outline)?);
            Ok((outline, id))
        })
    }
}
