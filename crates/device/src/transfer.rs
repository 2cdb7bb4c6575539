//! A box between the host's memory and a device's, in as few commands as its gaps allow.

use crate::{Buffer, DeviceError, Direction, Queue, Slab};

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    host: usize,
    device: usize,
}

/// The layout of one box at both ends.
pub struct BoxCopy {
    /// In bytes, innermost first. There are at least three, and the first is gapless.
    axes: Vec<Axis>,
}

impl BoxCopy {
    /// A non-empty box of `shape`, inside arrays in C order of the shapes `host` and `device`.
    pub fn new(element_size: usize, shape: &[usize], host: &[usize], device: &[usize]) -> BoxCopy {
        let mut axes = vec![Axis { len: element_size, host: 1, device: 1 }];
        let mut next = Axis { len: 1, host: element_size, device: element_size };
        for (at, &len) in shape.iter().enumerate().rev() {
            let last = axes.last_mut().expect("there is one");
            if (last.len * last.host, last.len * last.device) == (next.host, next.device) {
                last.len *= len;
            } else if len > 1 {
                axes.push(Axis { len, ..next });
            }
            next.host *= host[at];
            next.device *= device[at];
        }
        while let [.., last] = axes[..]
            && axes.len() < 3
        {
            axes.push(Axis { len: 1, host: last.len * last.host, device: last.len * last.device });
        }
        BoxCopy { axes }
    }

    pub fn bytes(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// Starts to copy the box whose first elements are at `host`, and `offset` bytes into `buffer`.
    ///
    /// # Safety
    /// The box is valid on the host, and is left alone until the queue has finished.
    pub unsafe fn enqueue(
        &self,
        queue: &mut dyn Queue,
        direction: Direction,
        host: *mut u8,
        buffer: &Buffer,
        offset: usize,
    ) -> Result<(), DeviceError> {
        let ([bytes, rows, planes], outer) = self.axes.split_first_chunk().expect("three axes");
        for mut position in 0..outer.iter().map(|axis| axis.len).product() {
            let (mut host, mut offset) = (host, offset);
            for axis in outer {
                host = host.wrapping_add(position % axis.len * axis.host);
                offset += position % axis.len * axis.device;
                position /= axis.len;
            }
            let slab = Slab {
                offset,
                extent: [bytes.len, rows.len, planes.len],
                host_pitches: [rows.host, planes.host],
                device_pitches: [rows.device, planes.device],
            };
            // SAFETY: the slab is part of the box.
            unsafe { queue.copy(direction, buffer, host, &slab) }?;
        }
        Ok(())
    }
}
