//! A program's work on devices, and the memory and threads that a rank keeps for it.
//!
//! Each device has three *lanes*: kernels, uploads and downloads. A lane is a queue with a thread
//! that feeds it and sleeps while the device works, so none takes a core from the plan.

use std::sync::{Arc, mpsc};

use partita_device::{BoxCopy, Buffer, Direction, Prepared};
pub use partita_device::{
    Capabilities, Device, DeviceError, DeviceInfo, DeviceKind, Selection, discover,
    kernel_cache_folder,
};
use partita_plan::TaskId;

pub use crate::buffer::Stopwatch;
use crate::dataflow::Dataflow;
use crate::executable::Address;
use crate::{Executable, RunError};

pub(crate) const LANES: usize = 3;

/// Opens the device that a plan describes, if this host has it.
pub fn open(wanted: &partita_plan::Device) -> Result<Arc<dyn Device>, DeviceError> {
    let device = partita_device::open(wanted.index)?;
    if !Selection::Named(wanted.name.clone()).includes(device.info()) {
        return Err(DeviceError::NotFound {
            wanted: format!("device {} named {:?}", wanted.index, wanted.name),
            found: list(&discover(&Selection::All)?),
        });
    }
    Ok(device)
}

fn list(devices: &[DeviceInfo]) -> String {
    devices.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// What one executable needs of one device.
pub(crate) struct DeviceProgram {
    pub device: Arc<dyn Device>,
    pub routines: Vec<Prepared>,
    /// The arena and then the scratch.
    pub bytes: usize,
}

/// An instruction for one of the rank's devices.
pub(crate) struct Job {
    pub device: usize,
    pub work: DeviceWork,
}

pub(crate) enum DeviceWork {
    Launch { task: TaskId, loops: Vec<(usize, Vec<DeviceStep>)> },
    Transfer { direction: Direction, copy: BoxCopy, host: Address, offset: usize, wait: u32 },
}

pub(crate) struct DeviceStep {
    pub routine: usize,
    /// For each operand, its offset in the first round and how far it moves in each.
    pub operands: Vec<(i64, i64)>,
}

impl Job {
    /// Among the lanes of all the rank's devices.
    pub fn lane(&self) -> usize {
        let own = match self.work {
            DeviceWork::Launch { .. } => 0,
            DeviceWork::Transfer { direction: Direction::Upload, .. } => 1,
            DeviceWork::Transfer { direction: Direction::Download, .. } => 2,
        };
        LANES * self.device + own
    }
}

/// What a rank keeps for one device between runs. Its threads end when it is dropped.
pub(crate) struct Station {
    device: Arc<dyn Device>,
    lanes: Vec<mpsc::Sender<Arc<Dataflow>>>,
    pub arena: Option<Buffer>,
    pub temporary: Option<Buffer>,
}

impl Station {
    fn new(device: &Arc<dyn Device>, position: usize) -> Result<Station, RunError> {
        let start = |lane| {
            let (mut queue, (sender, runs)) = (device.queue()?, mpsc::channel::<Arc<Dataflow>>());
            let serve = move || runs.iter().for_each(|run| run.serve_lane(lane, &mut *queue));
            (std::thread::Builder::new().name(format!("partita-lane-{lane}")).spawn(serve))
                .map_err(|error| RunError::Internal(format!("cannot start a thread: {error}")))?;
            Ok(sender)
        };
        let lanes = (LANES * position..).take(LANES).map(start).collect::<Result<_, RunError>>()?;
        Ok(Station { device: device.clone(), lanes, arena: None, temporary: None })
    }

    fn provide(&mut self, program: &DeviceProgram) -> Result<(), DeviceError> {
        let temporary = program.routines.iter().map(Prepared::temporary_bytes).max().unwrap_or(0);
        for (buffer, bytes) in [(&mut self.arena, program.bytes), (&mut self.temporary, temporary)]
        {
            // Both may not fit at once.
            buffer.take_if(|buffer| buffer.bytes() < bytes);
            if buffer.is_none() {
                *buffer = Some(self.device.allocate(bytes)?);
            }
        }
        Ok(())
    }
}

/// One for each of a rank's devices that a run has used.
#[derive(Default)]
pub(crate) struct Stations {
    stations: Vec<Option<Station>>,
    process: u32,
}

impl Stations {
    /// Allocates all that `executable` needs on its devices.
    pub fn provide(&mut self, executable: &Executable) -> Result<(), RunError> {
        for (position, program) in executable.device_programs() {
            // This refuses a forked process.
            partita_device::open(program.device.info().index)?;
            self.process = std::process::id();
            self.stations.resize_with(self.stations.len().max(position + 1), || None);
            let station = match &mut self.stations[position] {
                Some(station) if Arc::ptr_eq(&station.device, &program.device) => station,
                other => other.insert(Station::new(&program.device, position)?),
            };
            station.provide(program)?;
        }
        Ok(())
    }

    pub fn get(&self, position: usize) -> &Station {
        self.stations[position].as_ref().expect("it was provided")
    }

    /// Sets the lanes to work on `run`.
    pub fn enlist(&self, executable: &Executable, run: &Arc<Dataflow>) {
        for lane in executable.device_programs().flat_map(|(at, _)| &self.get(at).lanes) {
            lane.send(run.clone()).expect("a lane outlives its station");
        }
    }
}

impl Drop for Stations {
    fn drop(&mut self) {
        // A forked process must leave its parent's driver alone.
        if self.process != std::process::id() {
            std::mem::forget(std::mem::take(&mut self.stations));
        }
    }
}

impl Executable {
    /// Those of the rank's devices that the program uses.
    pub(crate) fn device_programs(&self) -> impl Iterator<Item = (usize, &DeviceProgram)> {
        self.devices.iter().enumerate().filter_map(|(at, program)| Some((at, program.as_ref()?)))
    }
}
