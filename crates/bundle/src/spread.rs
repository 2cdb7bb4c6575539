//! Moves resident arrays from and to files, with each rank handling only its own piece.

use std::path::Path;
use std::sync::Arc;

use partita_base::ArrayType;
use partita_compile::Request;
use partita_error::{Error, ErrorKind, Result};
use partita_ir::{Graph, SourceId};
use partita_plan::Location;
use partita_runtime::StoredArray;
use partita_session::{
    Arguments, Function, Input, Options, Output, Outputs, Planned, Resident, Roles,
};

use crate::Bundle;

#[doc(hidden)]
impl Bundle {
    /// Reads `file` into a resident array at `location`. Every rank must take part.
    pub fn load_resident(&self, file: &StoredArray, location: &Location) -> Result<Resident> {
        let copy = self.copier(file.ty(), Roles { loaded: vec![0], ..Roles::default() })?;
        // Left to itself, the compiler might choose another grid than the bundle's.
        let request = copy.declared_request();
        let fixed = Request { outputs: vec![Some(location.clone())], ..request.clone() };
        copy.adopt(Planned::new(request, copy.planned_for(&fixed)?.compiled.clone(), None)?);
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
        let copy = self.copier(array.ty(), Roles { saved: 1, ..Roles::default() })?;
        let (inputs, saves) = (&[Input::Resident(array)], &[path.into()]);
        copy.call(&Arguments { inputs, saves, ..Arguments::default() }).map(drop)
    }

    fn copier(&self, ty: &ArrayType, roles: Roles) -> Result<Function> {
        let mut graph = Graph::default();
        let input = graph.input(ty.clone(), SourceId(0));
        graph.outputs.push(input.map_err(|error| Error::new(ErrorKind::Internal, error))?);
        let options = Options::default()
            .with_cluster(self.cluster().clone())
            .with_memory(self.function.options().memory)
            .with_outputs(Outputs::Resident);
        Function::new(Arc::new(graph), &options, roles)
    }
}
