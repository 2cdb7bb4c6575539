//! What a call is given, and whether that is all that its function needs.

use partita_runtime::{Call, CallFiles, HostFunction, Progress};

use crate::{Error, ErrorKind, Function, Resident, Result};

/// Asked now and then on the calling thread, during a call. `true` stops it.
pub type Interrupt<'a> = Option<&'a (dyn Fn() -> bool + Sync)>;

/// What one call is given.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Arguments<'a> {
    /// Each input's elements: gapless, in C order and aligned. `None` where this rank lacks it.
    pub inputs: &'a [Option<&'a [u8]>],
    /// An input that has a file here is `None` above.
    pub files: CallFiles<'a>,
    pub host_functions: &'a [HostFunction],
    pub interrupted: Interrupt<'a>,
    /// Told now and then how far the call has come. By default a terminal shows that.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn call(&self) -> Call<'a> {
        let Arguments { inputs, files, host_functions, interrupted, progress } = *self;
        Call {
            inputs,
            files,
            host_functions,
            interrupted,
            progress,
            identities: &[],
            communicator: None,
            shuffle: None,
        }
    }
}

impl Function {
    pub(crate) fn check_count(&self, given: usize) -> Result<()> {
        match self.graph.inputs().len() {
            wanted if wanted == given => Ok(()),
            wanted => {
                let message = format!("the function takes {wanted} inputs, but got {given}");
                Err(Error::new(ErrorKind::Argument, message))
            }
        }
    }

    pub(crate) fn check_present(&self, arguments: &Arguments) -> Result<()> {
        self.check_count(arguments.inputs.len())?;
        let Arguments { inputs, files, .. } = arguments;
        let is_absent = |&input: &usize| inputs[input].is_none() && files.load(input).is_none();
        (0..inputs.len()).find(is_absent).map_or(Ok(()), |input| Err(self.lacks_values(input)))
    }

    pub(super) fn check_resident(
        &self,
        input: usize,
        array: &Resident,
        given: usize,
    ) -> Result<()> {
        self.check_count(given)?;
        let refuse = |message| Err(Error::new(ErrorKind::Argument, message));
        let (graph, home) = (self.graph(), array.cluster());
        if graph.inputs().get(input).is_none_or(|&value| graph.ty(value) != array.ty()) {
            return refuse(format!("the function takes no {} as input {input}", array.ty()));
        }
        if array.is_spread()
            && (self.options.peers.is_some() || !home.shares_arrays(self.cluster()))
        {
            return refuse(format!(
                "{} is spread over {home:?}, and this call does not share its work among those \
                 ranks: pass that cluster as an option, or pass a copy of the values",
                self.roles.names[input]
            ));
        }
        Ok(())
    }

    pub(crate) fn lacks_values(&self, input: usize) -> Error {
        let (name, home) = (&self.roles.names[input], self.home(input));
        let message = format!(
            "{name} is a spec, which has no values: in a call, only MPI ranks other than {home} may \
             pass one"
        );
        Error::new(ErrorKind::Argument, message)
    }
}
