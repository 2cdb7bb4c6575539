//! Transfers through two slots of pinned memory: the host fills or empties one while the bus
//! carries the other.
//!
//! Only pinned memory crosses beside kernels, and pinning each array would cost more than this copy.

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUdeviceptr, CUevent, CUresult, CUstream};

use super::api::driver;
use super::context::Context;
use crate::{DeviceError, Direction, Slab};

const SLOT_BYTES: usize = 2 << 20;
/// Waking a sleeping thread would lengthen a shorter wait than this most.
const SPIN: Duration = Duration::from_micros(200);

/// A point in a stream. Its context is current whenever it is used.
pub(super) struct Event(Context, CUevent);

impl Event {
    pub(super) fn new(context: Context) -> Result<Event, DeviceError> {
        let flags = CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32;
        let mut raw = std::ptr::null_mut();
        // SAFETY: it only writes the handle.
        context.check("make an event", unsafe { driver::cuEventCreate(&mut raw, flags) })?;
        Ok(Event(context, raw))
    }

    pub(super) fn record(&self, stream: CUstream) -> Result<(), DeviceError> {
        // SAFETY: both are alive, and of one context.
        self.0.check("run its commands", unsafe { driver::cuEventRecord(self.1, stream) })
    }

    /// Sleeps unless the wait is short, so that it takes no core from the plan.
    pub(super) fn wait(&self) -> Result<(), DeviceError> {
        let began = Instant::now();
        let status = loop {
            let is_brief = began.elapsed() < SPIN;
            let wait = if is_brief { &driver::cuEventQuery } else { &driver::cuEventSynchronize };
            // SAFETY: the event is alive.
            match unsafe { wait(self.1) } {
                CUresult::CUDA_ERROR_NOT_READY if is_brief => std::thread::yield_now(),
                status => break status,
            }
        };
        self.0.check("run its commands", status)
    }
}

/// Rows of bytes that fit one slot, where they have no gaps.
#[derive(Clone, Copy)]
struct Piece {
    width: usize,
    rows: usize,
    host: *mut u8,
    host_pitch: usize,
    device: CUdeviceptr,
    device_pitch: usize,
}

impl Piece {
    /// Copies it between the host's array and a slot.
    ///
    /// # Safety
    /// Both are valid, and the bus is not using the slot's bytes.
    unsafe fn restage(&self, direction: Direction, staged: *mut u8) {
        for row in 0..self.rows {
            // SAFETY: the row lies in both.
            unsafe {
                let (host, staged) =
                    (self.host.add(row * self.host_pitch), staged.add(row * self.width));
                match direction {
                    Direction::Upload => staged.copy_from_nonoverlapping(host, self.width),
                    Direction::Download => host.copy_from_nonoverlapping(staged, self.width),
                }
            }
        }
    }
}

struct Slot {
    memory: *mut u8,
    used: usize,
    /// Recorded when the slot is full.
    crossed: Event,
    /// The downloads that it holds or awaits, and where in it each lies.
    arrivals: Vec<(Piece, *mut u8)>,
}

impl Slot {
    /// Its transfers have ended, unless `has_arrived` is false.
    fn empty(&mut self, has_arrived: bool) {
        for (piece, staged) in self.arrivals.drain(..).filter(|_| has_arrived) {
            // SAFETY: the queue has not finished, so the host's bytes are still valid.
            unsafe { piece.restage(Direction::Download, staged) };
        }
        self.used = 0;
    }
}

/// Its context is current whenever it is used. It lasts as long as the process.
pub(super) struct Staging {
    context: Context,
    stream: CUstream,
    /// The one that is being filled comes last.
    slots: [Slot; 2],
}

impl Staging {
    pub(super) fn new(context: Context, stream: CUstream) -> Result<Staging, DeviceError> {
        let mut pinned = std::ptr::null_mut();
        // SAFETY: it only writes the address.
        let status = unsafe { driver::cuMemHostAlloc(&mut pinned, 2 * SLOT_BYTES, 0) };
        context.check("pin memory for its transfers", status)?;
        let slot = |offset| {
            let memory = pinned.cast::<u8>().wrapping_add(offset);
            Ok(Slot { memory, used: 0, crossed: Event::new(context)?, arrivals: Vec::new() })
        };
        let slots = slot(0).and_then(|first| Ok([first, slot(SLOT_BYTES)?]));
        if slots.is_err() {
            // SAFETY: nothing has used it.
            unsafe { driver::cuMemFreeHost(pinned) };
        }
        slots.map(|slots| Staging { context, stream, slots })
    }

    /// # Safety
    /// The slab's bytes from `host` on are valid, and are left alone until [`Staging::conclude`].
    pub(super) unsafe fn copy(
        &mut self,
        direction: Direction,
        device: CUdeviceptr,
        host: *mut u8,
        slab: &Slab,
    ) -> Result<(), DeviceError> {
        // Commands run in order, so an upload must see what earlier downloads bring.
        if direction == Direction::Upload && self.slots.iter().any(|it| !it.arrivals.is_empty()) {
            self.turn()?;
            self.turn()?;
        }
        let Slab { extent: [bytes, rows, planes], host_pitches, device_pitches, .. } = *slab;
        let ([host_pitch, host_plane], [device_pitch, device_plane]) =
            (host_pitches, device_pitches);
        let has_pitch = device_pitch <= self.context.card.most_pitch;
        let together = if has_pitch { (SLOT_BYTES / bytes).max(1) } else { 1 };
        for plane in 0..planes {
            for row in (0..rows).step_by(together) {
                for start in (0..bytes).step_by(SLOT_BYTES) {
                    let piece = Piece {
                        width: SLOT_BYTES.min(bytes - start),
                        rows: together.min(rows - row),
                        host: host.wrapping_add(plane * host_plane + row * host_pitch + start),
                        host_pitch,
                        device: device + (plane * device_plane + row * device_pitch + start) as u64,
                        device_pitch,
                    };
                    // SAFETY: the piece is part of the slab.
                    unsafe { self.send(direction, piece) }?;
                }
            }
        }
        Ok(())
    }

    /// Ends all transfers. Their stream has run to its end, unless `has_arrived` is false.
    pub(super) fn conclude(&mut self, has_arrived: bool) {
        self.slots.iter_mut().for_each(|slot| slot.empty(has_arrived));
    }

    /// Leaves the slot that is being filled to the bus, and takes the other once that is done.
    fn turn(&mut self) -> Result<(), DeviceError> {
        let [older, full] = &mut self.slots;
        full.crossed.record(self.stream)?;
        older.crossed.wait()?;
        older.empty(true);
        self.slots.reverse();
        Ok(())
    }

    /// # Safety
    /// As for [`Staging::copy`].
    unsafe fn send(&mut self, direction: Direction, piece: Piece) -> Result<(), DeviceError> {
        let Piece { width, rows, device, device_pitch, .. } = piece;
        let bytes = width * rows;
        if self.slots[1].used + bytes > SLOT_BYTES {
            self.turn()?;
        }
        let ([_, slot], stream) = (&mut self.slots, self.stream);
        let staged = slot.memory.wrapping_add(slot.used);
        slot.used += bytes;
        // SAFETY: these bytes of the slot serve nothing else until its event or its stream has passed.
        let status = unsafe {
            if direction == Direction::Upload {
                piece.restage(direction, staged);
            }
            match (direction, rows == 1 || device_pitch == width) {
                (Direction::Upload, true) => {
                    driver::cuMemcpyHtoDAsync_v2(device, staged.cast(), bytes, stream)
                }
                (Direction::Download, true) => {
                    driver::cuMemcpyDtoHAsync_v2(staged.cast(), device, bytes, stream)
                }
                (_, false) => {
                    driver::cuMemcpy2DAsync_v2(&with_gaps(direction, piece, staged), stream)
                }
            }
        };
        self.context.check("start a transfer", status)?;
        slot.arrivals.extend((direction == Direction::Download).then_some((piece, staged)));
        Ok(())
    }
}

fn with_gaps(direction: Direction, piece: Piece, staged: *mut u8) -> CUDA_MEMCPY2D {
    let near = (CU_MEMORYTYPE_HOST, staged, 0, piece.width);
    let far = (CU_MEMORYTYPE_DEVICE, std::ptr::null_mut(), piece.device, piece.device_pitch);
    let (from, to) = if direction == Direction::Upload { (near, far) } else { (far, near) };
    CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: from.0,
        srcHost: from.1.cast(),
        srcDevice: from.2,
        srcArray: std::ptr::null_mut(),
        srcPitch: from.3,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: to.0,
        dstHost: to.1.cast(),
        dstDevice: to.2,
        dstArray: std::ptr::null_mut(),
        dstPitch: to.3,
        WidthInBytes: piece.width,
        Height: piece.rows,
    }
}
