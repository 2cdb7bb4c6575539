//! Cranelift, set up for this processor, and the memory that its code runs from.

use std::sync::OnceLock;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, Signature, UserFuncName, types};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use memmap2::{Mmap, MmapMut};

use crate::Refusal;

pub(crate) struct Machine {
    pub isa: OwnedTargetIsa,
    /// Calls its first argument on the second, and keeps every register. So a rare call from a
    /// tight loop does not make that loop keep its values in memory.
    pub careful_call: Mmap,
}

pub(crate) fn machine() -> Result<&'static Machine, Refusal> {
    static MACHINE: OnceLock<Result<Machine, Refusal>> = OnceLock::new();
    MACHINE.get_or_init(start).as_ref().map_err(Clone::clone)
}

fn unavailable(cause: impl std::fmt::Debug) -> Refusal {
    Refusal::NoMachineCode(format!("{cause:?}"))
}

fn start() -> Result<Machine, Refusal> {
    let mut flags = settings::builder();
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [("opt_level", "speed"), ("enable_verifier", verifies)] {
        flags.set(name, value).map_err(unavailable)?;
    }
    let native = cranelift_native::builder().map_err(unavailable)?;
    let isa = native.finish(settings::Flags::new(flags)).map_err(unavailable)?;
    let mut function = Function::with_name_signature(UserFuncName::default(), careful_signature());
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    let callee = builder.import_signature(signature(isa.default_call_conv(), &[types::I64], &[]));
    builder.ins().call_indirect(callee, params[0], &params[1..]);
    builder.ins().return_(&[]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    Ok(Machine { careful_call: assemble(&isa, function)?, isa })
}

pub(crate) fn signature(
    convention: CallConv,
    params: &[types::Type],
    returns: &[types::Type],
) -> Signature {
    let list = |types: &[types::Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature { params: list(params), returns: list(returns), call_conv: convention }
}

pub(crate) fn careful_signature() -> Signature {
    signature(CallConv::PreserveAll, &[types::I64; 2], &[])
}

/// The function's machine code, which starts at its first byte.
pub(crate) fn assemble(isa: &OwnedTargetIsa, function: Function) -> Result<Mmap, Refusal> {
    let mut context = cranelift_codegen::Context::for_function(function);
    let code = context.compile(&**isa, &mut ControlPlane::default());
    let code = code.map_err(|error| unavailable(error.inner))?;
    if !code.buffer.relocs().is_empty() {
        return Err(unavailable("the processor lacks an instruction"));
    }
    let mut memory = MmapMut::map_anon(code.code_buffer().len()).map_err(unavailable)?;
    memory.copy_from_slice(code.code_buffer());
    // Linux brings the instruction cache up to date when a page first becomes executable.
    memory.make_exec().map_err(unavailable)
}
