//! Binds launches and transfers over a bus. A device is opened when the first of them needs it.

use partita_base::{ArrayType, IndexMap};
use partita_device::{BoxCopy, Compiler, Direction, Operand};
use partita_plan::{BufferId, BusCopy, DEVICE_ALIGNMENT, KernelId, Mirror, Step, TaskId};
use rustc_hash::FxHashMap;

use super::{Binder, UNAWAITED};
use crate::RunError;
use crate::device::{self, DeviceProgram, DeviceStep, DeviceWork, Job};
use crate::executable::{Address, Base, Bound};
use crate::mirrors::Wanted;

/// The routines that have been prepared for one device.
pub(super) struct DeviceRoutines {
    compiler: Compiler,
    known: FxHashMap<(KernelId, Vec<Operand>), usize>,
}

/// Which of its device's mirrors `address` lies in.
fn mirror_of(address: Address) -> Option<usize> {
    match address.base {
        Base::Table(position) => (position as usize).checked_sub(1),
        Base::Scratch | Base::Counter => None,
    }
}

impl Binder<'_> {
    pub(super) fn launch(
        &mut self,
        task: TaskId,
        device: usize,
        buffers: &[BufferId],
    ) -> Result<Bound, RunError> {
        self.open(device)?;
        self.bound.device_tasks += 1;
        let mut loops = Vec::new();
        for body in &self.plan.graph.tasks[task.index()].body {
            let steps = body.steps.iter().map(|step| self.device_step(step, device, buffers));
            loops.push((body.count, steps.collect::<Result<_, _>>()?));
        }
        let task = self.checked.number(task);
        Ok(Bound::Device(Job { device, work: DeviceWork::Launch { task, loops } }))
    }

    pub(super) fn bus_copy(
        &mut self,
        copy: &BusCopy,
        direction: Direction,
    ) -> Result<Bound, RunError> {
        let [near, far] = [copy.host, copy.device].map(|id| &self.program.buffers[id.index()]);
        let device = far.home.device().expect("the plan was checked");
        self.open(device)?;
        let window = IndexMap::window(&copy.region);
        let (host, layout) = self.view(copy.host, &window, &[]);
        let (address, region) = (self.view(copy.device, &window, &[]).0, copy.region.clone());
        let (mirror, offset) = (mirror_of(address), address.offset as usize);
        let (size, near, far) = (layout.dtype.size(), near.region.shape(), far.region.shape());
        let copy = BoxCopy::new(size, &layout.shape, &near, &far);
        let work =
            DeviceWork::Transfer { direction, copy, region, host, mirror, offset, wait: UNAWAITED };
        Ok(Bound::Device(Job { device, work }))
    }

    fn scratch_offset(&self, device: usize) -> usize {
        self.mirrors.arena_bytes(self.program, device).next_multiple_of(DEVICE_ALIGNMENT)
    }

    fn open(&mut self, position: usize) -> Result<(), RunError> {
        if self.device_routines.contains_key(&position) {
            return Ok(());
        }
        let described = &self.plan.topology.ranks[self.rank].devices;
        let device = device::open(&described[position])?;
        let bytes = self.scratch_offset(position) + self.plan.device_scratch(self.rank, position);
        let wanted = |mirror: &Mirror| {
            let buffer = &self.program.buffers[mirror.buffer.index()];
            let dtype = self.plan.graph.arrays[buffer.array.index()].ty.dtype;
            let ty = ArrayType::new(dtype, &buffer.region.shape());
            Wanted { mirror: mirror.clone(), region: buffer.region.clone(), ty }
        };
        let own = self.mirrors.list.iter().filter(|mirror| mirror.device == position);
        let mirrors: Vec<_> = own.map(wanted).collect();
        let largest = mirrors.iter().map(|it| it.ty.bytes()).fold(bytes, usize::max);
        let compiler = Compiler::new(device.clone(), largest, described[position].workspace());
        let known = FxHashMap::default();
        self.device_routines.insert(position, DeviceRoutines { compiler, known });
        self.bound.devices.resize_with(described.len(), || None);
        let (routines, budget) = (Vec::new(), described[position].budget());
        self.bound.devices[position] =
            Some(DeviceProgram { device, routines, bytes, mirrors, budget });
        Ok(())
    }

    fn device_step(
        &mut self,
        step: &Step,
        device: usize,
        buffers: &[BufferId],
    ) -> Result<DeviceStep, RunError> {
        let (mut operands, mut layouts) = (Vec::new(), Vec::new());
        for operand in &step.operands {
            let (address, layout) = self.operand(operand, buffers);
            let origin = match address.base {
                Base::Scratch => self.scratch_offset(device) as i64,
                Base::Table(_) | Base::Counter => 0,
            };
            operands.push((mirror_of(address), origin + address.offset, address.advance));
            let counter = matches!(address.base, Base::Counter);
            layouts.push(Operand { layout, counter });
        }
        let DeviceRoutines { compiler, known } =
            self.device_routines.get_mut(&device).expect("it is open");
        let (key, source) = ((step.kernel, layouts), step.source.index());
        if let Some(&routine) = known.get(&key) {
            return Ok(DeviceStep { routine, source, operands });
        }
        let routines = &mut self.bound.devices[device].as_mut().expect("it is open").routines;
        routines.push(compiler.prepare(&self.plan.graph.kernels[step.kernel.index()], &key.1)?);
        known.insert(key, routines.len() - 1);
        Ok(DeviceStep { routine: routines.len() - 1, source, operands })
    }
}
