//! Resolves one rank's program to prepared kernels and byte offsets, so that a run only adds.

mod device;
mod portions;

use std::ops::Range;

use partita_base::{ArrayType, DType, IndexMap, Kernel, Layout, MapProgram, Region, dense_strides};
use partita_device::Direction;
use partita_kernels::Prepared;
use partita_plan::{
    Action, ArrayId, BufferId, Checked, Home, KernelMemory, Message, Mirrors, Operand, Plan,
    Program, Role, Step, Task, TaskId, copy_width,
};
use rustc_hash::FxHashMap;

use crate::RunError;
use crate::buffer::Block;
use crate::executable::{
    Address, Base, Bound, BoundLoop, BoundStep, Compute, Executable, External, HostRoutine,
    Routine, Transfer,
};
use crate::file::{FileId, FileStep, Reads};

impl Executable {
    /// Binds the program of `rank`.
    pub fn new(checked: &Checked, rank: usize) -> Result<Executable, RunError> {
        let mut bound = Executable::bind(checked, rank, |binder| binder.prepare_routines())?;
        bound.footprint.arena_bytes = bound.arena_bytes();
        bound.footprint.result_bytes =
            bound.results.iter().flatten().map(ArrayType::bytes).collect();
        Ok(bound)
    }

    /// Shows that each step of `rank` suits its kernel, with no memory that grows with the arrays.
    pub fn check(checked: &Checked, rank: usize) -> Result<(), RunError> {
        Executable::bind(checked, rank, |binder| binder.check_routines()).map(drop)
    }

    fn bind(
        checked: &Checked,
        rank: usize,
        conclude: fn(Binder) -> Result<(), RunError>,
    ) -> Result<Executable, RunError> {
        let plan = checked.plan();
        if !checked.covers(rank) {
            return Err(RunError::BadCall(format!("the plan has no rank {rank}")));
        }
        let listed = plan.programs[rank].instructions.len();
        let program = plan.programs[rank].spelled_out(&plan.graph, rank);
        let ty =
            |array: &ArrayId| plan.boundary.external_type(&plan.graph.arrays[array.index()], rank);
        let returned = &plan.boundary.outputs[..plan.graph.outputs.len()];
        let given: Vec<bool> = returned.iter().map(|to| to.includes(rank)).collect();
        let results = plan.graph.outputs.iter().zip(&given);
        let mut bound = Executable {
            successors: vec![Vec::new(); program.instructions.len()],
            inputs: plan.graph.inputs.iter().map(ty).collect(),
            results: results.map(|(array, given)| given.then(|| ty(array))).collect(),
            donations: plan
                .boundary
                .donations
                .iter()
                .filter(|it| given[it.output])
                .copied()
                .collect(),
            given,
            listed,
            sources: plan.graph.sources.iter().map(ToString::to_string).collect(),
            cores: program.cores.max(1),
            scratch_offset: program.arena_bytes.next_multiple_of(64),
            ..Executable::default()
        };
        RunError::catch(|| {
            conclude(Binder::new(checked, (rank, &program), &mut bound)?.bind_all()?)
        })??;
        bound.reads = Reads::survey(&mut bound);
        Ok(bound)
    }
}

/// One kernel with every list of layouts that it is called on, and the routine for each.
struct Uses {
    kernel: Kernel,
    routines: FxHashMap<Vec<Layout>, u32>,
}

struct Binder<'a> {
    checked: &'a Checked,
    plan: &'a Plan,
    rank: usize,
    program: &'a Program,
    bound: &'a mut Executable,
    /// The first element of each buffer.
    origins: Vec<Address>,
    uses: Vec<Uses>,
    uses_by_kernel: FxHashMap<Kernel, usize>,
    /// For each routine, how often a run calls it.
    calls: Vec<usize>,
    /// For each routine that starts threads, how many.
    threads: FxHashMap<u32, usize>,
    /// Those of the step being bound.
    layouts: Vec<Layout>,
    /// By position among the bound steps. Each gets a routine of its own.
    file_steps: Vec<(usize, FileStep)>,
    /// By position among the rank's devices.
    device_routines: FxHashMap<usize, device::DeviceRoutines>,
    mirrors: Mirrors,
}

impl<'a> Binder<'a> {
    fn new(
        checked: &'a Checked,
        (rank, program): (usize, &'a Program),
        bound: &'a mut Executable,
    ) -> Result<Binder<'a>, RunError> {
        let plan = checked.plan();
        let mut origins = Vec::with_capacity(program.buffers.len());
        let mut bases: FxHashMap<ArrayId, u32> = FxHashMap::default();
        for buffer in &program.buffers {
            let (base, offset) = match buffer.home {
                Home::Arena { offset } | Home::Device { offset, .. } => (0, offset as i64),
                // No step takes an address in a file.
                Home::External if plan.graph.arrays[buffer.array.index()].role.is_file() => (0, 0),
                Home::External if bases.contains_key(&buffer.array) => (bases[&buffer.array], 0),
                Home::External => {
                    let external = external(plan, buffer.array, &mut bound.results)?;
                    bound.externals.push(external);
                    bases.insert(buffer.array, bound.externals.len() as u32);
                    (bound.externals.len() as u32, 0)
                }
            };
            origins.push(Address { base: Base::Table(base), offset, advance: 0 });
        }
        let mirrors = Mirrors::of(&plan.graph, &plan.boundary, program, rank);
        // A device's table is its arena and then its mirrors.
        let mut counts = vec![0; program.device_arenas.len()];
        for mirror in &mirrors.list {
            counts[mirror.device] += 1;
            let base = Base::Table(counts[mirror.device]);
            origins[mirror.buffer.index()] = Address { base, offset: 0, advance: 0 };
        }
        let (uses, uses_by_kernel, calls, layouts, file_steps) = Default::default();
        Ok(Binder {
            checked,
            plan,
            rank,
            program,
            bound,
            origins,
            uses,
            uses_by_kernel,
            calls,
            layouts,
            file_steps,
            device_routines: FxHashMap::default(),
            threads: FxHashMap::default(),
            mirrors,
        })
    }

    fn bind_all(mut self) -> Result<Self, RunError> {
        let graph = &self.plan.graph;
        let kernels: Vec<usize> = graph.kernels.iter().map(|kernel| self.intern(kernel)).collect();
        let mut wide = Vec::new();
        for (index, instruction) in self.program.instructions.iter().enumerate() {
            let mut awaited = instruction.after.len() as u32;
            for earlier in &instruction.after {
                self.bound.successors[earlier.index()].push(index as u32);
            }
            let bound = match &instruction.action {
                Action::Compute { task, buffers } => self.task(*task, buffers, &kernels),
                Action::Copy { from, to, region } => self.copy(*from, *to, region),
                Action::StartSend(message) => self.transfer(message, true),
                Action::StartReceive(message) => self.transfer(message, false),
                Action::Launch { task, device, buffers } => self.launch(*task, *device, buffers)?,
                Action::StartUpload(copy) => self.bus_copy(copy, Direction::Upload)?,
                Action::StartDownload(copy) => self.bus_copy(copy, Direction::Download)?,
                Action::StartGather(_) | Action::StartExchange(_) => Bound::Wait,
                Action::Wait(start)
                    if self.program.instructions[start.index()].action.starts_collective() =>
                {
                    let legs = instruction.after.iter().map(|it| it.index());
                    let legs = legs.filter(|&it| it > index).collect();
                    self.bound.collectives.push(([start.index(), index], legs));
                    Bound::Wait
                }
                Action::Wait(start) => {
                    match self.bound.instructions.get_mut(start.index()).and_then(Bound::wait_mut) {
                        Some(wait) if *wait == UNAWAITED => *wait = index as u32,
                        _ => {
                            return Err(RunError::Internal(format!("{start} is no open transfer")));
                        }
                    }
                    awaited += 1;
                    Bound::Wait
                }
            };
            if let Bound::Compute(Compute { loops, .. }) = &bound {
                let portions = self.portions(&instruction.action, loops.clone());
                wide.extend((portions.len() > 1).then_some((index, portions)));
            }
            self.bound.instructions.push(bound);
            self.bound.awaited.push(awaited);
        }
        if self.bound.instructions.iter_mut().filter_map(Bound::wait_mut).any(|w| *w == UNAWAITED) {
            return Err(RunError::Internal("a transfer has no wait".into()));
        }
        wide.into_iter().for_each(|(index, portions)| self.bound.widen(index, portions));
        Ok(self)
    }

    fn portions(&self, action: &Action, loops: Range<usize>) -> Vec<portions::BoundPortion> {
        let (graph, cores) = (&self.plan.graph, self.bound.cores);
        match action {
            Action::Compute { task, .. } if cores > 1 && graph.tasks[task.index()].width > 1 => {
                portions::bound(loops.start, graph.tasks[task.index()].portions(graph, cores))
            }
            Action::Copy { .. } => loops.map(|body| (body, 0..1, Vec::new())).collect(),
            _ => Vec::new(),
        }
    }

    fn intern(&mut self, kernel: &Kernel) -> usize {
        *self.uses_by_kernel.entry(kernel.clone()).or_insert_with(|| {
            self.uses.push(Uses { kernel: kernel.clone(), routines: FxHashMap::default() });
            self.uses.len() - 1
        })
    }

    fn task(&mut self, id: TaskId, buffers: &[BufferId], kernels: &[usize]) -> Bound {
        let task = &self.plan.graph.tasks[id.index()];
        let scratch = task.scratch_bytes.next_multiple_of(64);
        self.bound.scratch_bytes = self.bound.scratch_bytes.max(scratch);
        let first_loop = self.bound.loops.len();
        for body in &task.body {
            let first_step = self.bound.steps.len();
            for step in &body.steps {
                if self.file_step(task, step, buffers) {
                    continue;
                }
                for operand in &step.operands {
                    let (address, layout) = self.operand(operand, buffers);
                    self.push_operand(address, layout);
                }
                self.push_step(kernels[step.kernel.index()], step.source.0, body.count);
            }
            let steps = first_step..self.bound.steps.len();
            self.bound.loops.push(BoundLoop { count: body.count, steps });
        }
        if let Some(step) =
            self.bound.steps.last().filter(|_| task.starts_threads(&self.plan.graph))
        {
            self.threads.insert(step.routine, task.width.min(self.bound.cores));
        }
        let task = Some(self.checked.number(id));
        Bound::Compute(Compute { task, loops: first_loop..self.bound.loops.len() })
    }

    /// Binds `step` if it copies from or to a file.
    fn file_step(&mut self, task: &Task, step: &Step, buffers: &[BufferId]) -> bool {
        let [from, to] = &step.operands[..] else { return false };
        for (end, memory) in [(from, to), (to, from)] {
            let Operand::Array { access, view, advance } = end else { continue };
            let file =
                match self.plan.graph.arrays[task.accesses[*access as usize].array.index()].role {
                    Role::Loaded(input) => FileId::Loaded(input as usize),
                    Role::Saved(save) => FileId::Saved(save as usize),
                    _ => continue,
                };
            let (address, Layout { dtype, strides, .. }) = self.operand(memory, buffers);
            let elements = view.elements().try_into().unwrap_or(u32::MAX);
            let (view, advance) = (view.clone(), advance.clone());
            self.file_steps.push((
                self.bound.steps.len(),
                FileStep { file, view, advance, dtype, strides, reader: 0 },
            ));
            let first = self.bound.addresses.len() as u32;
            self.bound.addresses.push(address);
            let (addresses, source) = (first..first + 1, step.source.0);
            self.bound.steps.push(BoundStep { routine: 0, addresses, source, elements });
            self.bound.most_operands = self.bound.most_operands.max(1);
            return true;
        }
        false
    }

    fn copy(&mut self, from: BufferId, to: BufferId, region: &Region) -> Bound {
        let (array, first_loop) =
            (self.program.buffers[from.index()].array, self.bound.loops.len());
        let width = copy_width(self.plan.graph.bytes(array, region), self.bound.cores);
        for part in region.parts(width) {
            for buffer in [from, to] {
                let (address, layout) = self.view(buffer, &IndexMap::window(&part), &[]);
                self.push_operand(address, layout);
            }
            let kernel = self.intern(&copy_kernel(self.layouts[0].dtype));
            self.push_step(kernel, 0, 1);
            let steps = self.bound.steps.len();
            self.bound.loops.push(BoundLoop { count: 1, steps: steps - 1..steps });
        }
        Bound::Compute(Compute { task: None, loops: first_loop..self.bound.loops.len() })
    }

    fn transfer(&mut self, message: &Message, sends: bool) -> Bound {
        let (address, layout) = self.view(message.buffer, &IndexMap::window(&message.region), &[]);
        let placed = message.task.and_then(|id| self.plan.graph.tasks[id.index()].message.as_ref());
        let is_empty = placed.is_some_and(|envelope| envelope.ty.shape.contains(&0));
        let bytes = if is_empty { 0 } else { message.region.elements() * layout.dtype.size() };
        self.bound.transfers = true;
        let Message { peer, tag, .. } = *message;
        Bound::Start(Transfer { sends, address, bytes, peer, tag, wait: UNAWAITED })
    }

    fn operand(&self, operand: &Operand, buffers: &[BufferId]) -> (Address, Layout) {
        match operand {
            Operand::Array { access, view, advance } => {
                self.view(buffers[*access as usize], view, advance)
            }
            Operand::Scratch { dtype, offset, shape, strides } => (
                Address { base: Base::Scratch, offset: *offset as i64, advance: 0 },
                Layout { dtype: *dtype, shape: shape.clone(), strides: strides.clone() },
            ),
            &Operand::Counter { start, advance } => (
                Address { base: Base::Counter, offset: start, advance },
                dense_layout(&ArrayType::new(DType::I64, &[])),
            ),
        }
    }

    fn view(&self, id: BufferId, view: &IndexMap, advance: &[isize]) -> (Address, Layout) {
        let buffer = &self.program.buffers[id.index()];
        let dtype = self.plan.graph.arrays[buffer.array.index()].ty.dtype;
        let buffer_strides = dense_strides(&buffer.region.shape());
        let (first, strides) = view.locate(&buffer.region, &buffer_strides);
        let advance: isize = advance.iter().zip(&buffer_strides).map(|(a, s)| a * s).sum();
        let Address { base, offset, .. } = self.origins[id.index()];
        let size = dtype.size() as i64;
        let address =
            Address { base, offset: offset + first as i64 * size, advance: advance as i64 * size };
        (address, Layout { dtype, shape: view.shape.clone(), strides })
    }

    fn push_operand(&mut self, address: Address, layout: Layout) {
        self.bound.addresses.push(address);
        self.layouts.push(layout);
    }

    /// Ends a step whose operands have been pushed.
    fn push_step(&mut self, kernel: usize, source: u32, calls: usize) {
        let routines = &mut self.uses[kernel].routines;
        let routine = routines.get(&self.layouts).copied().unwrap_or_else(|| {
            routines.insert(self.layouts.clone(), self.calls.len() as u32);
            self.calls.push(0);
            self.calls.len() as u32 - 1
        });
        self.calls[routine as usize] = self.calls[routine as usize].saturating_add(calls);
        let end = u32::try_from(self.bound.addresses.len()).expect("fewer than 2^32 operands");
        let addresses = end - self.layouts.len() as u32..end;
        let count = |layout: &Layout| layout.shape.iter().copied().fold(1, usize::saturating_mul);
        let elements = self.layouts.iter().map(count).max().unwrap_or(0);
        let elements = elements.try_into().unwrap_or(u32::MAX);
        self.bound.steps.push(BoundStep { routine, addresses, source, elements });
        self.bound.most_operands = self.bound.most_operands.max(self.layouts.len());
        self.layouts.clear();
    }

    fn check_routines(self) -> Result<(), RunError> {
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

    fn prepare_routines(self) -> Result<(), RunError> {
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

const UNAWAITED: u32 = u32::MAX;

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

fn external(
    plan: &Plan,
    array: ArrayId,
    results: &mut [Option<ArrayType>],
) -> Result<External, RunError> {
    let info = &plan.graph.arrays[array.index()];
    match &info.role {
        Role::Input(index) => Ok(External::Input(*index as usize)),
        // The plan's own copy need not be aligned.
        Role::Constant(bytes) => {
            let mut block = Block::new(info.ty.bytes())?;
            block.copy_from_slice(bytes);
            Ok(External::Constant(block))
        }
        Role::Output(index) => {
            results[*index as usize].get_or_insert_with(|| info.ty.clone());
            Ok(External::Result(*index as usize))
        }
        Role::Temporary | Role::Loaded(_) | Role::Saved(_) => {
            Err(RunError::Internal(format!("{array} lies outside the arena")))
        }
    }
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

fn copy_kernel(dtype: DType) -> Kernel {
    Kernel::Map(MapProgram::copy(dtype, None))
}

fn dense_layout(ty: &ArrayType) -> Layout {
    Layout { dtype: ty.dtype, shape: ty.shape.clone(), strides: dense_strides(&ty.shape) }
}
