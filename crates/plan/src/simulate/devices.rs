//! One device, which runs a task at a time, and its bus, which carries a box each way at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::TransferTime;
use crate::Way;

#[derive(Clone, Default)]
pub(super) struct DeviceState {
    pub ready: BinaryHeap<Reverse<usize>>,
    pub is_busy: bool,
    /// When the bus is free, upwards and downwards.
    free_from: [f64; 2],
}

impl DeviceState {
    /// The instruction that an idle device takes next.
    pub(super) fn take(&mut self) -> Option<usize> {
        let Reverse(next) = if self.is_busy { None } else { self.ready.pop() }?;
        self.is_busy = true;
        Some(next)
    }

    /// When a box arrives that starts at `now`.
    pub(super) fn carry(&mut self, way: Way, time: TransferTime, now: f64) -> f64 {
        let free = &mut self.free_from[way as usize];
        *free = free.max(now) + time.occupancy;
        *free + time.latency
    }
}
