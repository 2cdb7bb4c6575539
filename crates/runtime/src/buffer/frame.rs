//! The addresses of one run, and the instructions that use them.
//!
//! The checker has proved that every operand lies inside its buffer, and that edges order all
//! conflicting accesses. What is left to its callers is to follow those edges, and that is why
//! running an instruction is `unsafe`.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering};

use partita_base::{Failure, FloatFlags};
use partita_comm::Communicator;
use partita_kernels::{Prepared, Workspace, take_float_flags};
use smallvec::{SmallVec, smallvec};

use super::{Block, Values};
use crate::device::Stations;
use crate::executable::{
    Address, Base, BoundStep, Compute, External, HostRoutine, Routine, Transfer,
};
use crate::executor::Admitted;
use crate::file::{FileId, FileStep, Reader};
use crate::{CallFiles, Executable, HostError, HostFunction, RunError};

/// A task works on this many elements between asking whether to go on, which reads the clock.
const ASK_EVERY: u64 = 1 << 17;

pub(crate) struct Frame<'a> {
    pub(crate) executable: &'a Executable,
    pub(super) stations: &'a Stations,
    host_functions: &'a [HostFunction],
    files: CallFiles<'a>,
    /// Present if the program reads files.
    reader: Option<Reader<'a>>,
    /// The arena, then each external array.
    bases: SmallVec<[*mut u8; 16]>,
    /// The bits of the errors that tasks have raised.
    float_flags: AtomicU8,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: only `unsafe` functions use the addresses, and by their terms threads that share a frame touch disjoint bytes or only read.
unsafe impl Sync for Frame<'_> {}

/// Why a step stopped its task.
enum Stop {
    Data(Failure),
    Host(HostError),
    Run(RunError),
}

impl<'a> Frame<'a> {
    /// Panics unless the memory suits the executable.
    pub(crate) fn new(
        executable: &'a Executable,
        Admitted { call, .. }: &Admitted<'a>,
        arena: &'a mut Block,
        stations: &'a Stations,
        results: &'a mut [Option<Values>],
    ) -> Frame<'a> {
        assert!(arena.len() >= executable.arena_bytes());
        let mut bases = smallvec![arena.as_mut_ptr()];
        for external in &executable.externals {
            bases.push(match external {
                // The call was checked, so nothing uses an absent one: a device has it.
                External::Input(index) => {
                    call.inputs[*index].unwrap_or_default().as_ptr().cast_mut()
                }
                External::Constant(block) => block.as_ptr().cast_mut(),
                External::Result(index) => {
                    let values = results[*index].as_mut().expect("it was reserved");
                    assert_eq!(Some(values.ty()), executable.results[*index].as_ref());
                    values.bytes_mut().as_mut_ptr()
                }
            });
        }
        Frame {
            executable,
            stations,
            host_functions: call.host_functions,
            files: call.files,
            reader: executable.reads.as_ref().map(|reads| Reader::new(reads, call.files)),
            bases,
            float_flags: AtomicU8::new(0),
            memory: PhantomData,
        }
    }

    /// Lets threads that outlive the frame use it until `scope` returns.
    pub(crate) fn lend<T>(&self, scope: impl FnOnce(Loan) -> T) -> T {
        struct NoUnwinding;
        impl Drop for NoUnwinding {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    // A core or a transfer may still be writing to memory that unwinding would free.
                    std::process::abort();
                }
            }
        }
        let _guard = NoUnwinding;
        scope(Loan(std::ptr::from_ref(self).cast()))
    }

    /// Runs a task or a copy on the calling thread. A long one asks now and then whether to `go_on`.
    ///
    /// # Safety
    /// The instruction must be one of the frame's executable. All that it lists must have ended,
    /// and none that lists it may have begun. No other thread may be using `core`.
    pub(crate) unsafe fn compute(
        &self,
        compute: &Compute,
        core: usize,
        workspace: &mut Workspace,
        go_on: &mut dyn FnMut() -> Result<(), RunError>,
    ) -> Result<(), RunError> {
        let executable = self.executable;
        assert!(core < executable.cores);
        let scratch = executable.scratch_offset + core * executable.scratch_bytes;
        let scratch = self.bases[0].wrapping_add(scratch);
        let mut pointers: SmallVec<[*mut u8; 32]> = smallvec![scratch; executable.most_operands];
        let mut counters: SmallVec<[i64; 32]> = smallvec![0; executable.most_operands];
        let (pointers, counters) = (&mut pointers[..], &mut counters[..]);
        let mut unasked = 0;
        take_float_flags();
        for body in &executable.loops[compute.loops.clone()] {
            let steps = &executable.steps[body.steps.clone()];
            for round in 0..body.count as i64 {
                for step in steps {
                    if unasked >= ASK_EVERY {
                        self.apart_from_flags(&mut *go_on)?;
                        unasked = 0;
                    }
                    unasked += u64::from(step.elements) + 1;
                    let range = step.addresses.start as usize..step.addresses.end as usize;
                    let addresses = &executable.addresses[range];
                    let slots = pointers.iter_mut().zip(counters.iter_mut());
                    for (address, (pointer, counter)) in addresses.iter().zip(slots) {
                        let offset =
                            address.offset.wrapping_add(address.advance.wrapping_mul(round));
                        *pointer = match address.base {
                            Base::Table(base) => {
                                self.bases[base as usize].wrapping_offset(offset as isize)
                            }
                            Base::Scratch => scratch.wrapping_offset(offset as isize),
                            Base::Counter => {
                                *counter = offset;
                                std::ptr::from_mut(counter).cast()
                            }
                        };
                    }
                    let operands = &pointers[..addresses.len()];
                    match &executable.routines[step.routine as usize] {
                        Routine::Kernel(kernel) => run_kernel(kernel, operands, workspace),
                        Routine::Roomy(kernel) => run_in_own_workspace(kernel, operands),
                        Routine::Host(host) => self.run_host(host, operands, workspace),
                        Routine::File(copy) => self.run_file(copy, round as isize, operands[0]),
                    }
                    .map_err(|stop| self.explain(stop, compute, step))?;
                }
            }
        }
        self.keep_flags();
        Ok(())
    }

    /// The errors of the tasks that have ended.
    pub(crate) fn float_flags(&self) -> FloatFlags {
        FloatFlags::from_bits(self.float_flags.load(Ordering::Relaxed))
    }

    fn keep_flags(&self) {
        let raised = take_float_flags();
        if raised != FloatFlags::NONE {
            self.float_flags.fetch_or(raised.bits(), Ordering::Relaxed);
        }
    }

    /// Runs the host program's code, which clears and raises flags for its own ends.
    fn apart_from_flags<T>(&self, foreign: impl FnOnce() -> T) -> T {
        self.keep_flags();
        let result = foreign();
        take_float_flags();
        result
    }

    fn run_file(&self, step: &FileStep, round: isize, memory: *mut u8) -> Result<(), Stop> {
        let view = step.view_in(round);
        let copied = match step.file {
            FileId::Loaded(input) => {
                let file = self.files.load(input).expect("the call was checked");
                let bytes = view.elements() * file.ty().dtype.size();
                // SAFETY: the operand is gapless scratch of this core, of the view's shape and type.
                let target = unsafe { std::slice::from_raw_parts_mut(memory, bytes) };
                let reader = self.reader.as_ref().expect("the reads were surveyed");
                let mut read = || reader.read(step, (file, &view), target);
                if file.is_encoded() { self.apart_from_flags(read) } else { read() }
            }
            FileId::Saved(save) => {
                self.files.saves[save].write(&view, (step.dtype, &step.strides), |offset, bytes| {
                    // SAFETY: these are elements of the operand, which nothing writes meanwhile.
                    unsafe { std::slice::from_raw_parts(memory.wrapping_offset(offset), bytes) }
                })
            }
        };
        copied.map_err(|error| Stop::Run(error.into()))
    }

    #[cold]
    fn run_host(
        &self,
        host: &HostRoutine,
        operands: &[*mut u8],
        workspace: &mut Workspace,
    ) -> Result<(), Stop> {
        let allocate = |list: &[(_, Prepared)]| {
            list.iter().map(|(ty, _)| Values::new(ty)).collect::<Result<Vec<_>, _>>()
        };
        let mut inputs = allocate(&host.inputs).map_err(Stop::Run)?;
        let mut outputs = allocate(&host.outputs).map_err(Stop::Run)?;
        let (sources, targets) = operands.split_at(inputs.len());
        for (((_, copy), &source), input) in host.inputs.iter().zip(sources).zip(&mut inputs) {
            run_kernel(copy, &[source, input.bytes_mut().as_mut_ptr()], workspace)?;
        }
        let function = &self.host_functions[host.function];
        self.apart_from_flags(|| function(inputs, &mut outputs)).map_err(Stop::Host)?;
        for (((ty, copy), &target), output) in host.outputs.iter().zip(targets).zip(&mut outputs) {
            if output.ty() != ty {
                return Err(Stop::Host(format!("an output must stay {ty}").into()));
            }
            run_kernel(copy, &[output.bytes_mut().as_mut_ptr(), target], workspace)?;
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, stop: Stop, compute: &Compute, step: &BoundStep) -> RunError {
        let line = self.executable.sources.get(step.source as usize);
        let line = line.map_or("an unknown line", String::as_str).to_owned();
        match (stop, compute.task) {
            (Stop::Data(failure), Some(task)) => RunError::Data { failure, task, line },
            (Stop::Host(error), Some(task)) => RunError::Host { error, task, line },
            (Stop::Run(error), _) => error,
            (_, None) => RunError::Internal("a copy failed".into()),
        }
    }

    /// The first element of a box that a transfer moves.
    pub(super) fn locate(&self, address: Address) -> *mut u8 {
        let Address { base: Base::Table(base), offset, .. } = address else {
            unreachable!("transfers use only buffers");
        };
        self.bases[base as usize].wrapping_offset(offset as isize)
    }

    /// Starts a transfer. A send from a rank that has `failed` carries no bytes.
    ///
    /// # Safety
    /// As for [`Frame::compute`]. The frame must last, and the transfer's wait must not end, until
    /// `done` has run.
    pub(crate) unsafe fn start(
        &self,
        communicator: &Communicator,
        transfer: &Transfer,
        failed: bool,
        done: impl FnOnce(Result<(), partita_comm::Error>) + Send + 'static,
    ) {
        let &Transfer { sends, address, bytes, peer, tag, .. } = transfer;
        let start = self.locate(address);
        if sends {
            // SAFETY: the box lies in its buffer, and nothing writes it until the wait has ended.
            unsafe { communicator.send(peer, tag, start, if failed { 0 } else { bytes }, done) };
        } else {
            // SAFETY: the box lies in its buffer, and nothing uses it until the wait has ended.
            unsafe { communicator.recv(peer, tag, start, bytes, done) };
        }
    }
}

#[inline]
fn run_kernel(
    kernel: &Prepared,
    operands: &[*mut u8],
    workspace: &mut Workspace,
) -> Result<(), Stop> {
    // SAFETY: the kernel was prepared for these operands' layouts; see [`Frame::compute`].
    unsafe { kernel.run(operands, workspace) }.map_err(Stop::Data)
}

#[cold]
fn run_in_own_workspace(kernel: &Prepared, operands: &[*mut u8]) -> Result<(), Stop> {
    run_kernel(kernel, operands, &mut Workspace::default())
}

/// A frame on loan to other threads.
pub(crate) struct Loan(*const Frame<'static>);

// SAFETY: it stands for a shared reference to a frame, which is `Sync`.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    /// Uses the frame, turning a panic into an error.
    ///
    /// # Safety
    /// The scope that was given the loan must not return before this does.
    pub(crate) unsafe fn with(
        &self,
        user: impl FnOnce(&Frame) -> Result<(), RunError>,
    ) -> Result<(), RunError> {
        // SAFETY: the caller's promise.
        RunError::catch(|| user(unsafe { &*self.0 }))?
    }
}
