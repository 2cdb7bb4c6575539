//! Fused maps and reductions.

use partita_base::MapProgram;

use crate::{InvalidKernel, Layout};

#[derive(Default)]
pub struct Workspace {}

pub struct PreparedMap {}

pub fn prepare(_: &MapProgram, _: &[Layout], _: usize) -> Result<PreparedMap, InvalidKernel> {
    Err(InvalidKernel("this build has no map kernels".into()))
}

impl PreparedMap {
    pub unsafe fn run(&self, _: &[*mut u8], _: &mut Workspace) {}
}
