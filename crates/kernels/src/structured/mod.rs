//! Every kernel that is not a map.

use partita_base::{Failure, Kernel};

use crate::{InvalidKernel, Layout};

#[derive(Default)]
pub struct Workspace {}

pub struct PreparedStructured {}

pub fn prepare(_: &Kernel, _: &[Layout]) -> Result<PreparedStructured, InvalidKernel> {
    Err(InvalidKernel("this build has no structured kernels".into()))
}

impl PreparedStructured {
    pub unsafe fn run(&self, _: &[*mut u8], _: &mut Workspace) -> Result<(), Failure> {
        Ok(())
    }
}
