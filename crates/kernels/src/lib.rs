//! CPU kernels over strided memory. This crate never sees a graph.
//!
//! [`prepare`] checks a kernel against its operands' layouts and decides everything that does not
//! depend on addresses, once. [`Prepared::run`] then does only the work.

#![warn(unreachable_pub)]

mod flags;
mod map;
mod structured;

use partita_base::{Failure, Kernel, Layout};
pub use partita_dense::Simd;

pub use crate::flags::take_float_flags;

/// The operands do not suit the kernel.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidKernel(pub String);

/// Memory that one thread's kernels keep between calls.
#[derive(Default)]
pub struct Workspace {
    map: map::Workspace,
    structured: structured::Workspace,
}

/// A kernel bound to the layouts of its operands. It is `Send` and `Sync`.
pub struct Prepared(Form);

enum Form {
    Map(map::PreparedMap),
    Structured(structured::PreparedStructured),
}

/// Binds `kernel` to `operands`. `calls` is how often one run of the plan will call it.
///
/// [`Kernel::Host`] is refused: the runtime makes that call itself.
pub fn prepare(
    kernel: &Kernel,
    operands: &[Layout],
    calls: usize,
) -> Result<Prepared, InvalidKernel> {
    Ok(Prepared(if let Kernel::Map(program) = kernel {
        Form::Map(map::prepare(program, operands, calls)?)
    } else {
        Form::Structured(structured::prepare(kernel, operands)?)
    }))
}

impl Prepared {
    /// Lets a kernel that [can](Kernel::starts_threads) share each call among so many threads.
    pub fn on_threads(mut self, threads: usize) -> Prepared {
        if let Form::Structured(kernel) = &mut self.0 {
            kernel.threads = threads;
        }
        self
    }

    /// Whether the kernel runs as machine code that was generated for it.
    pub fn is_generated(&self) -> bool {
        matches!(&self.0, Form::Map(map) if map.is_generated())
    }

    /// Runs the kernel on the calling thread, whose [flags](take_float_flags) get its errors.
    ///
    /// # Safety
    /// `pointers` holds the aligned address of each operand's first element. Every element of each
    /// layout is valid to read, and those of outputs are valid to write and used by no other thread.
    pub unsafe fn run(
        &self,
        pointers: &[*mut u8],
        workspace: &mut Workspace,
    ) -> Result<(), Failure> {
        match &self.0 {
            Form::Map(map) => {
                // SAFETY: the caller's contract is passed on unchanged.
                unsafe { map.run(pointers, &mut workspace.map) };
                Ok(())
            }
            // SAFETY: the caller's contract is passed on unchanged.
            Form::Structured(kernel) => unsafe { kernel.run(pointers, &mut workspace.structured) },
        }
    }

    /// Runs a map of one axis on its first `len` elements, for loops whose slices change length.
    ///
    /// # Safety
    /// As for [`Prepared::run`], but only those elements need be valid.
    ///
    /// # Panics
    /// If the kernel is no such map, or has fewer elements.
    #[inline]
    pub unsafe fn run_first(&self, len: usize, pointers: &[*mut u8], workspace: &mut Workspace) {
        let Form::Map(map) = &self.0 else { panic!("only a map can be shortened") };
        // SAFETY: the caller's contract is passed on unchanged.
        unsafe { map.run_first(len, pointers, &mut workspace.map) }
    }
}
