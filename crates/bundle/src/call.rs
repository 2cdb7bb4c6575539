//! Puts a call's arrays among the bundle's own and its files, and hands them to its function.

use std::path::Path;
use std::sync::Arc;

use partita_base::ArrayType;
use partita_cluster::{Interrupt, lock};
use partita_error::{Error, ErrorKind, Result};
use partita_runtime::{StoredArray, Values};
use partita_session::{Argument, Arguments, Input, Output, Results, with_inputs};

use crate::{Bundle, FileInfo, InputInfo};

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Argument, message))
}

impl Bundle {
    /// Runs the plan on one argument for each of [`Bundle::inputs`], and on the files that were
    /// traced. On an MPI cluster every rank must make the call.
    pub fn call(&self, arguments: &[&dyn Argument]) -> Result<Results> {
        let loads: Vec<_> = self.loads().map(|file| file.path).collect();
        let saves: Vec<_> = self.saves().map(|file| file.path).collect();
        self.call_with_files(arguments, &loads, &saves)
    }

    /// As [`Bundle::call`], with a path for each of [`Bundle::loads`] and [`Bundle::saves`].
    pub fn call_with_files(
        &self,
        arguments: &[&dyn Argument],
        loads: &[impl AsRef<Path>],
        saves: &[impl AsRef<Path>],
    ) -> Result<Results> {
        let types = arguments.iter().map(|argument| argument.spec());
        self.check_types(types).map_err(|error| self.function.abstain(error))?;
        with_inputs(arguments, |given| self.run(given, loads, saves, None)).map(Results)
    }

    /// Fails unless `found` are the types of [`Bundle::inputs`], as far as both go.
    fn check_types(&self, found: impl Iterator<Item = ArrayType>) -> Result<()> {
        match self.inputs().zip(found).find(|(input, found)| input.ty != found) {
            Some((InputInfo { name, ty, .. }, found)) => {
                refuse(format!("`{name}` was planned as {ty}, but is {found}"))
            }
            None => Ok(()),
        }
    }

    /// Fails if this process cannot take part in a call.
    #[doc(hidden)]
    pub fn check_reach(&self) -> Result<()> {
        self.cluster().check_reach()?;
        self.refusal.as_ref().map_or(Ok(()), |why| Err(Error::new(ErrorKind::Option, why)))
    }

    /// Whether this process has an array that is on `rank`, or else on all ranks.
    #[doc(hidden)]
    pub fn has(&self, rank: Option<usize>) -> bool {
        let cluster = self.cluster();
        !cluster.is_collective() || rank.is_none_or(|rank| rank == cluster.rank())
    }

    /// As [`Bundle::call_with_files`], for inputs of the right types.
    #[doc(hidden)]
    pub fn run(
        &self,
        given: &[Input],
        loads: &[impl AsRef<Path>],
        saves: &[impl AsRef<Path>],
        interrupted: Interrupt,
    ) -> Result<Vec<Option<Output>>> {
        let prepare = || {
            self.check_reach()?;
            match (self.inputs().count(), given.len()) {
                (wanted, given) if wanted == given => self.open_all(loads),
                (wanted, given) => {
                    refuse(format!("the plan takes {wanted} inputs, but got {given}"))
                }
            }
        };
        let opened = prepare().map_err(|error| self.function.abstain(error))?;
        let held = lock(&self.captured);
        let captured = held.clone();
        // Calls that change captured arrays take turns, so that no change is lost.
        let mut turn = (!self.interface.carried.is_empty()).then_some(held);

        let (mut given, mut opened) = (given.iter().copied(), opened.iter());
        let mut inputs = Vec::new();
        for (index, values) in captured.iter().enumerate() {
            let found = match values {
                Some(values) => Some(Input::Bytes(values.bytes())),
                None if self.function.roles().loaded.contains(&index) => {
                    opened.next().and_then(Option::as_ref).map(Input::File)
                }
                None => given.next(),
            };
            inputs.push(found.unwrap_or(Input::Absent));
        }
        let shared = self.share(&inputs, interrupted)?;
        for (input, values) in &shared {
            inputs[*input] = Input::Bytes(values.bytes());
        }
        let saves: Vec<_> = saves.iter().map(|path| path.as_ref().into()).collect();
        let arguments =
            Arguments { inputs: &inputs, saves: &saves, host_functions: &[], interrupted };
        let mut outputs = self.function.call(&arguments)?;
        for &(output, input) in &self.interface.carried {
            if let (Some(Output::Values(new)), Some(captured)) = (&outputs[output], &mut turn) {
                captured[input] = Some(Arc::new(Values::from_bytes(new.ty(), new.bytes())?));
            }
        }
        for (&output, &rank) in &self.interface.ends {
            outputs[output].take_if(|_| !self.has(Some(rank)));
        }
        Ok(outputs)
    }

    /// Each of [`Bundle::loads`], unless only another rank reads it.
    fn open_all(&self, paths: &[impl AsRef<Path>]) -> Result<Vec<Option<StoredArray>>> {
        let (wanted, given) = (self.interface.loads.len(), paths.len());
        if wanted != given {
            return refuse(format!("the plan loads {wanted} files, but got {given} paths"));
        }
        let variables = self.planned.compiled().script().input_variables();
        let open = |(at, planned): (usize, FileInfo)| {
            if !self.has(variables[self.function.roles().loaded[at]].location.only_rank()) {
                return Ok(None);
            }
            let file = StoredArray::open(&paths[at])?;
            if *file.ty() != planned.ty {
                let (name, ty, path) = (planned.name, planned.ty, paths[at].as_ref().display());
                return refuse(format!(
                    "`{name}` was planned as {ty}, but {path} holds {}",
                    file.ty()
                ));
            }
            let (_, is_transposed) = self.interface.loads[at];
            Ok(Some(if is_transposed { file.transposed() } else { file }))
        };
        self.loads().enumerate().map(open).collect()
    }
}
