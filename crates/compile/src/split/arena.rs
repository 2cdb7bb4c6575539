//! Gives each buffer of a rank its offset in the arena of the host or of a device.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use partita_plan::{
    ARENA_ALIGNMENT, Buffer, BufferId, DEVICE_ALIGNMENT, Home, InstructionId, TaskGraph,
};

use super::draft::{Draft, Touch};

pub(super) struct Arena {
    /// Of the host's arena, and then of each device's.
    pub bytes: Vec<usize>,
    /// For each buffer, those that used its bytes just before it.
    pub previous_tenants: Vec<Vec<BufferId>>,
}

/// When a buffer is in use, by instruction and by planned seconds.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub buffer: BufferId,
    pub first: InstructionId,
    pub last: InstructionId,
    pub start: f64,
    pub end: f64,
}

impl Arena {
    /// Lays out each of the rank's memories with `lay_out`, which gives the bytes that it took.
    pub(super) fn of(
        draft: &mut Draft,
        mut lay_out: impl FnMut(&mut Draft, Option<usize>, &mut [Vec<BufferId>]) -> usize,
    ) -> Arena {
        let mut previous_tenants = vec![Vec::new(); draft.buffers.len()];
        let memories = std::iter::once(None).chain((0..draft.devices).map(Some));
        let bytes = memories.map(|device| lay_out(draft, device, &mut previous_tenants)).collect();
        Arena { bytes, previous_tenants }
    }

    /// Puts each mirror on top of its device's arena, where it shares no bytes.
    pub(super) fn add_mirrors(&mut self, graph: &TaskGraph, draft: &mut Draft) {
        for id in &draft.mirrors {
            let buffer = &mut draft.buffers[id.index()];
            let device = buffer.home.device().expect("a mirror is on a device");
            buffer.home = Home::Device { device, offset: self.bytes[1 + device] };
            self.bytes[1 + device] += bytes_of(graph, buffer);
        }
    }
}

/// The place at `offset` in the arena of `device`, or else of the host.
pub(super) fn home(device: Option<usize>, offset: usize) -> Home {
    device.map_or(Home::Arena { offset }, |device| Home::Device { device, offset })
}

pub(super) fn lay_out(graph: &TaskGraph, draft: &mut Draft) -> Arena {
    Arena::of(draft, |draft, device, tenants| lay_out_memory(graph, draft, device, tenants))
}

/// Bytes are reused only once their last user is both earlier in the list and planned to have
/// ended, so that the edges for reuse hold no core up.
fn lay_out_memory(
    graph: &TaskGraph,
    draft: &mut Draft,
    device: Option<usize>,
    previous_tenants: &mut [Vec<BufferId>],
) -> usize {
    let lifetimes = lifetimes(draft, device);
    let mut space = Space::default();
    // A buffer leaves the first queue after its last instruction, and the second at its time.
    let mut in_use: BinaryHeap<Reverse<(InstructionId, usize)>> = BinaryHeap::new();
    let mut ending: BinaryHeap<Reverse<(u64, usize)>> = BinaryHeap::new();
    let mut blocks = Vec::with_capacity(lifetimes.len());
    for (index, life) in lifetimes.iter().enumerate() {
        while let Some(&Reverse((last, old))) = in_use.peek()
            && last < life.first
        {
            in_use.pop();
            ending.push(Reverse((ticks(lifetimes[old].end), old)));
        }
        while let Some(&Reverse((end, old))) = ending.peek()
            && end <= ticks(life.start)
        {
            ending.pop();
            let (offset, bytes) = blocks[old];
            space.release(offset, bytes);
        }
        let buffer = &mut draft.buffers[life.buffer.index()];
        let bytes = bytes_of(graph, buffer);
        let offset = space.claim(bytes);
        buffer.home = home(device, offset);
        previous_tenants[life.buffer.index()] = space.move_in(life.buffer, offset, offset + bytes);
        blocks.push((offset, bytes));
        in_use.push(Reverse((life.last, index)));
    }
    space.top
}

/// The bytes that `buffer` takes in the arena.
pub(super) fn bytes_of(graph: &TaskGraph, buffer: &Buffer) -> usize {
    let alignment = if buffer.home.device().is_some() { DEVICE_ALIGNMENT } else { ARENA_ALIGNMENT };
    graph.bytes(buffer.array, &buffer.region).next_multiple_of(alignment)
}

/// Whole nanoseconds, which can be ordered and which hide the rounding of sums of seconds.
pub(super) fn ticks(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

/// One arena's buffers by first instruction, with starts brought forward so that they ascend too.
pub(super) fn lifetimes(draft: &Draft, device: Option<usize>) -> Vec<Lifetime> {
    let mut lifetimes: Vec<Lifetime> = Vec::new();
    let mut places = vec![None; draft.buffers.len()];
    for touch in &draft.touches {
        let Touch { buffer, first, last, start, end, .. } = *touch;
        let home = draft.buffers[buffer.index()].home;
        let is_mirror = draft.mirrors.binary_search(&buffer).is_ok();
        if home == Home::External || home.device() != device || is_mirror {
            continue;
        }
        let (start, end) =
            if draft.is_cramped && device.is_some() { (0.0, 0.0) } else { (start, end) };
        let place = *places[buffer.index()].get_or_insert_with(|| {
            lifetimes.push(Lifetime { buffer, first, last, start, end });
            lifetimes.len() - 1
        });
        let life = &mut lifetimes[place];
        (life.last, life.start, life.end) =
            (life.last.max(last), life.start.min(start), life.end.max(end));
    }
    for index in (1..lifetimes.len()).rev() {
        lifetimes[index - 1].start = lifetimes[index - 1].start.min(lifetimes[index].start);
    }
    lifetimes
}

/// A best-fit allocator that remembers who had each byte last.
#[derive(Default)]
struct Space {
    top: usize,
    /// The size of the free block at each offset. No two touch.
    free: BTreeMap<usize, usize>,
    /// The same blocks as `(size, offset)`.
    by_size: BTreeSet<(usize, usize)>,
    /// The end and the last tenant of the bytes at each offset.
    tenants: BTreeMap<usize, (usize, BufferId)>,
}

impl Space {
    fn add_free(&mut self, offset: usize, bytes: usize) {
        self.free.insert(offset, bytes);
        self.by_size.insert((bytes, offset));
    }

    /// Removes the free block that starts at `offset`, and gives its size: 0 if there is none.
    fn take_from(&mut self, offset: usize) -> usize {
        let bytes = self.free.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(bytes, offset));
        bytes
    }

    /// Removes the free block that ends at `end`, and gives its size: 0 if there is none.
    fn take_until(&mut self, end: usize) -> usize {
        match self.free.range(..end).next_back() {
            Some((&offset, &bytes)) if offset + bytes == end => self.take_from(offset),
            _ => 0,
        }
    }

    fn claim(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            let offset = self.top - self.take_until(self.top);
            self.top = offset + bytes;
            return offset;
        };
        self.take_from(offset);
        if size > bytes {
            self.add_free(offset + bytes, size - bytes);
        }
        offset
    }

    fn release(&mut self, offset: usize, bytes: usize) {
        let (before, after) = (self.take_until(offset), self.take_from(offset + bytes));
        self.add_free(offset - before, before + bytes + after);
    }

    /// Makes `buffer` the tenant of `start..end`, and lists those that it replaces.
    fn move_in(&mut self, buffer: BufferId, start: usize, end: usize) -> Vec<BufferId> {
        let mut replaced = Vec::new();
        while let Some((&from, &(until, tenant))) = self.tenants.range(..end).next_back()
            && until > start
        {
            self.tenants.remove(&from);
            if from < start {
                self.tenants.insert(from, (start, tenant));
            }
            if until > end {
                self.tenants.insert(end, (until, tenant));
            }
            replaced.push(tenant);
        }
        self.tenants.insert(start, (end, buffer));
        replaced
    }
}
