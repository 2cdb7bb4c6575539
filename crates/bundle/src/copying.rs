//! Calls beside a bundle's own that only copy an array: to its ranks, or from them to a file.

use std::path::Path;
use std::sync::Arc;

use partita_base::ArrayType;
use partita_cluster::Interrupt;
use partita_compile::Request;
use partita_error::{Error, ErrorKind, Result};
use partita_ir::{Graph, SourceId};
use partita_plan::{Distribution, Location};
use partita_runtime::{StoredArray, Values};
use partita_session::{
    Arguments, Function, Input, Options, Output, Outputs, Planned, Resident, Roles,
};

use crate::Bundle;

#[doc(hidden)]
impl Bundle {
    /// Reads `file` into a resident array that is spread by `grid`. Every rank must take part.
    pub fn load_resident(&self, file: &StoredArray, grid: &Distribution) -> Result<Resident> {
        let options = Options::default().with_outputs(Outputs::Resident);
        let copy =
            self.copier(file.ty(), options, Roles { loaded: vec![0], ..Roles::default() })?;
        // Left to itself, the compiler might choose another grid than the bundle's.
        let request = copy.declared_request();
        let fixed =
            Request { outputs: vec![Some(Location::Spread(grid.clone()))], ..request.clone() };
        copy.adopt(Planned::new(request, copy.planned_for(&fixed)?.compiled().clone(), None)?);
        let inputs = &[Input::File(file)];
        match copy.call(&Arguments { inputs, ..Arguments::default() })?.pop().flatten() {
            Some(Output::Resident(array)) => Ok(array),
            Some(Output::Values(_)) | None => {
                Err(Error::new(ErrorKind::Internal, "a loaded array did not stay resident"))
            }
        }
    }

    /// Writes a spread `array` as a `.npy` file. Every rank must take part.
    pub fn save_resident(&self, array: &Resident, path: &Path) -> Result<()> {
        let copy =
            self.copier(array.ty(), Options::default(), Roles { saved: 1, ..Roles::default() })?;
        let (inputs, saves) = (&[Input::Resident(array)], &[path.into()]);
        copy.call(&Arguments { inputs, saves, ..Arguments::default() }).map(drop)
    }

    /// For each input of an spmd function that one rank gives to all, a copy of that rank's.
    pub(crate) fn share(
        &self,
        inputs: &[Input],
        interrupted: Interrupt,
    ) -> Result<Vec<(usize, Values)>> {
        let share = |(input, copy): &(usize, Function)| {
            let arguments =
                Arguments { inputs: &inputs[*input..=*input], interrupted, ..Arguments::default() };
            let values = copy.call(&arguments)?.pop().flatten().and_then(Output::into_values);
            let lost = || Error::new(ErrorKind::Internal, "a shared array did not arrive");
            Ok((*input, values.ok_or_else(lost)?))
        };
        self.sharers.iter().map(share).collect()
    }

    /// The functions that [`Bundle::share`] calls.
    pub(crate) fn plan_sharing(&self) -> Result<Vec<(usize, Function)>> {
        let sharer = |(&input, &rank): (&usize, &usize)| {
            let names = vec![self.function.roles().names[input].clone()];
            let (ty, options) = (&self.function.input_types()[input], Options::default());
            let roles = Roles { names, ..Roles::default() };
            Ok((input, self.copier(ty, options.with_starts([(0, rank)]), roles)?))
        };
        self.interface.starts.iter().filter(|_| self.refusal.is_none()).map(sharer).collect()
    }

    fn copier(&self, ty: &ArrayType, options: Options, roles: Roles) -> Result<Function> {
        let mut graph = Graph::default();
        let input = graph.input(ty.clone(), SourceId(0));
        graph.outputs.push(input.map_err(|error| Error::new(ErrorKind::Internal, error))?);
        let memory = self.function.options().memory;
        let options = options.with_cluster(self.cluster().clone()).with_memory(memory);
        Function::new(Arc::new(graph), &options, roles)
    }
}
