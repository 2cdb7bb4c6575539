//! Prepares each kernel of a program, once for each layout of its operands.

use partita_base::{ArrayType, Kernel, Layout};
use partita_kernels::Prepared;
use partita_plan::KernelMemory;

use super::{Binder, Uses, copy_kernel, dense_layout};
use crate::RunError;
use crate::executable::{HostRoutine, Routine};
use crate::file::FileId;

impl Binder<'_> {
    pub(super) fn check_routines(self) -> Result<(), RunError> {
        for Uses { kernel, routines } in &self.uses {
            routines.keys().try_for_each(|layouts| match kernel {
                Kernel::Host { .. } => Ok(()),
                Kernel::Fft { .. } => prepare(kernel, &with_short_rows(layouts), 0).map(drop),
                Kernel::RealFft { inverse } => {
                    prepare(kernel, &with_short_real_rows(layouts, *inverse), 0).map(drop)
                }
                _ => prepare(kernel, layouts, 0).map(drop),
            })?;
        }
        Ok(())
    }

    pub(super) fn prepare_routines(self) -> Result<(), RunError> {
        ensure_available(self.plan.workspace(self.rank).bytes)?;
        let mut wanted = Vec::with_capacity(self.calls.len());
        for Uses { kernel, routines } in &self.uses {
            wanted.extend(routines.iter().map(|(layouts, &routine)| (routine, kernel, layouts)));
        }
        wanted.sort_unstable_by_key(|&(routine, ..)| routine);
        for ((number, kernel, layouts), &calls) in wanted.into_iter().zip(&self.calls) {
            let routine = if let Kernel::Host { function, inputs } = *kernel {
                self.bound.host_functions = self.bound.host_functions.max(function as usize + 1);
                Routine::Host(host_routine(function, layouts, inputs as usize, calls)?)
            } else if let Some(&threads) = self.threads.get(&number) {
                Routine::Roomy(prepare(kernel, layouts, calls)?.on_threads(threads))
            } else if is_roomy(kernel, layouts) {
                Routine::Roomy(prepare(kernel, layouts, calls)?)
            } else {
                Routine::Kernel(prepare(kernel, layouts, calls)?)
            };
            self.bound.routines.push(routine);
        }
        for (position, step) in self.file_steps {
            match step.file {
                FileId::Loaded(input) => self.bound.loads.push(input),
                FileId::Saved(save) => self.bound.saves = self.bound.saves.max(save + 1),
            }
            self.bound.steps[position].routine = self.bound.routines.len() as u32;
            self.bound.routines.push(Routine::File(step));
        }
        self.bound.loads.sort_unstable();
        self.bound.loads.dedup();
        Ok(())
    }
}

/// The largest workspace that a core keeps between kernels, among its panels. A plan counts a
/// workspace only while its task runs.
const KEPT_WORKSPACE: usize = 2 << 20;

fn is_roomy(kernel: &Kernel, layouts: &[Layout]) -> bool {
    !matches!(kernel, Kernel::Map(_))
        && KernelMemory::of(kernel, layouts).workspace > KEPT_WORKSPACE
}

/// Kernels would abort the process if the system refused them memory, so this asks it beforehand.
fn ensure_available(bytes: usize) -> Result<(), RunError> {
    const SURELY_AVAILABLE: usize = 64 << 20;
    if bytes > SURELY_AVAILABLE {
        let mut untouched = Vec::<u8>::new();
        untouched.try_reserve_exact(bytes).map_err(|_| RunError::OutOfMemory(bytes))?;
        std::hint::black_box(untouched);
    }
    Ok(())
}

/// Operands that suit a transform if these do, but for which it makes no long tables. It refuses
/// rows of unequal lengths before it makes any.
fn with_short_rows(layouts: &[Layout]) -> Vec<Layout> {
    let mut layouts = layouts.to_vec();
    if layouts.windows(2).all(|pair| pair[0].shape == pair[1].shape) {
        layouts.iter_mut().filter_map(|it| it.shape.last_mut()).for_each(|len| *len = 1);
    }
    layouts
}

fn host_routine(
    function: u32,
    layouts: &[Layout],
    input_count: usize,
    calls: usize,
) -> Result<HostRoutine, RunError> {
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for (position, layout) in layouts.iter().enumerate() {
        let ty = ArrayType::new(layout.dtype, &layout.shape);
        let (list, operands) = if position < input_count {
            (&mut inputs, [layout.clone(), dense_layout(&ty)])
        } else {
            (&mut outputs, [dense_layout(&ty), layout.clone()])
        };
        list.push((ty, prepare(&copy_kernel(layout.dtype), &operands, calls)?));
    }
    Ok(HostRoutine { function: function as usize, inputs, outputs })
}

fn prepare(kernel: &Kernel, layouts: &[Layout], calls: usize) -> Result<Prepared, RunError> {
    partita_kernels::prepare(kernel, layouts, calls)
        .map_err(|error| RunError::Internal(format!("a step does not suit its kernel: {error}")))
}

fn with_short_real_rows(layouts: &[Layout], inverse: bool) -> Vec<Layout> {
    let mut layouts = layouts.to_vec();
    if let [x, out] = &mut layouts[..]
        && let [signal, half] = if inverse { [out, x] } else { [x, out] }
        && let (Some(len @ 1..), Some(count)) = (signal.shape.last_mut(), half.shape.last_mut())
        && *count == *len / 2 + 1
    {
        (*len, *count) = (1, 1);
    }
    layouts
}
