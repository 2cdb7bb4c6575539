//! Gives each buffer of a rank its offset in the arena.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use partita_plan::{Buffer, BufferId, Home, InstructionId, TaskGraph};

use super::draft::{Draft, Touch};

const ALIGNMENT: usize = 64;

pub struct Arena {
    pub bytes: usize,
    /// For each buffer, those that used its bytes just before it.
    pub previous_tenants: Vec<Vec<BufferId>>,
}

/// When a buffer is in use, by instruction and by planned seconds.
#[derive(Clone, Copy)]
pub struct Lifetime {
    pub buffer: BufferId,
    pub first: InstructionId,
    pub last: InstructionId,
    pub start: f64,
    pub end: f64,
}

/// Bytes are reused only once their last user is both earlier in the list and planned to have
/// ended, so that the edges for reuse hold no core up.
pub fn lay_out(graph: &TaskGraph, draft: &mut Draft) -> Arena {
    let lifetimes = lifetimes(draft);
    let mut previous_tenants = vec![Vec::new(); draft.buffers.len()];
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
        buffer.home = Home::Arena { offset };
        previous_tenants[life.buffer.index()] = space.move_in(life.buffer, offset, offset + bytes);
        blocks.push((offset, bytes));
        in_use.push(Reverse((life.last, index)));
    }
    Arena { bytes: space.top, previous_tenants }
}

/// The bytes that `buffer` takes in the arena.
pub fn bytes_of(graph: &TaskGraph, buffer: &Buffer) -> usize {
    let element_bytes = graph.arrays[buffer.array.index()].ty.dtype.size();
    (buffer.region.elements() * element_bytes).next_multiple_of(ALIGNMENT)
}

/// Whole nanoseconds, which can be ordered and which hide the rounding of sums of seconds.
pub fn ticks(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

/// The arena's buffers by first instruction, with starts brought forward so that they ascend too.
pub fn lifetimes(draft: &Draft) -> Vec<Lifetime> {
    let mut lifetimes: Vec<Lifetime> = Vec::new();
    let mut places = vec![None; draft.buffers.len()];
    for touch in &draft.touches {
        let Touch { buffer, first, last, start, end, .. } = *touch;
        if draft.buffers[buffer.index()].home == Home::External {
            continue;
        }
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
