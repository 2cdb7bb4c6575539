//! A stream of chunks between two ranks of one host, through a few slots of shared memory.
//!
//! The sender fills one slot while the receiver reads another in place, so the copy costs the
//! receiver nothing. Small messages say that the next slot is full, or free again.
//!
//! That needs both ranks running at once. On a crowded host they are not, so a receiver that is
//! kept waiting ends the belt, and the remaining chunks go as messages.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use crate::segment::{Address, Mapping, map_at};
use crate::{Communicator, Result, Segment};

const SLOTS: usize = 3;
/// A shorter stream would not repay the cost of mapping the slots.
const FEWEST_CHUNKS: usize = 8;
/// Far longer than a running sender takes to fill a slot.
const STALL: Duration = Duration::from_millis(1);
const MOST_STALLS: usize = 3;

/// Both ends must describe the stream alike, each with the other as `peer`.
#[derive(Clone, Copy)]
pub(crate) struct Belt<'a> {
    pub comm: &'a Communicator,
    pub peer: usize,
    pub tag: u32,
    pub chunk_bytes: usize,
    pub chunks: usize,
}

impl<'a> Belt<'a> {
    /// `None`, at both ends, if the chunks have to travel as messages.
    pub(crate) fn sender(self) -> Result<Option<Sender<'a>>> {
        if !self.is_worthwhile() {
            return Ok(None);
        }
        let slots = Segment::shared(SLOTS * self.chunk_bytes)?;
        let address = slots.address().unwrap_or_default();
        self.tell(address.into_iter().flat_map(u64::to_le_bytes).collect())?;
        Ok(self.hear_flag()?.then_some(Sender { belt: self, slots }))
    }

    /// The other end of [`sender`](Self::sender).
    pub(crate) fn receiver(self) -> Result<Option<Receiver<'a>>> {
        if !self.is_worthwhile() {
            return Ok(None);
        }
        let mut words = [[0; 8]; 4];
        self.hear(words.as_flattened_mut())?;
        let address: Address = words.map(u64::from_le_bytes);
        // No process has the number zero, which stands for a sender that cannot share memory.
        let slots = map_at(address, SLOTS * self.chunk_bytes);
        self.tell(vec![slots.is_some().into()])?;
        Ok(slots.map(|slots| Receiver { belt: self, slots, taken: 0, stalls: 0 }))
    }

    fn is_worthwhile(&self) -> bool {
        self.chunks >= FEWEST_CHUNKS && self.comm.shares_host_with(self.peer)
    }

    fn start_of(&self, chunk: usize) -> usize {
        chunk % SLOTS * self.chunk_bytes
    }

    fn tell(&self, bytes: Vec<u8>) -> Result<()> {
        fence(SeqCst);
        self.comm.send_owned_and_wait(self.peer, self.tag, bytes)
    }

    fn hear_flag(&self) -> Result<bool> {
        let mut flag = [0];
        self.hear(&mut flag).map(|()| flag == [1])
    }

    fn hear(&self, into: &mut [u8]) -> Result<()> {
        self.comm.recv_and_wait(self.peer, self.tag, into).map(|()| fence(SeqCst))
    }
}

pub(crate) struct Sender<'a> {
    belt: Belt<'a>,
    slots: Segment,
}

impl Sender<'_> {
    /// Passes on the chunks of `bytes`, each after `amend` has worked on it in its slot. Returns
    /// the bytes that are left to go as messages.
    pub(crate) fn send(
        mut self,
        bytes: &[u8],
        mut amend: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<&[u8]> {
        for (index, piece) in bytes.chunks(self.belt.chunk_bytes).enumerate() {
            if index >= SLOTS && !self.belt.hear_flag()? {
                return Ok(&bytes[index * self.belt.chunk_bytes..]);
            }
            let slot = &mut self.slots[self.belt.start_of(index)..][..piece.len()];
            slot.copy_from_slice(piece);
            amend(slot)?;
            self.belt.tell(Vec::new())?;
        }
        Ok(&[])
    }
}

pub(crate) struct Receiver<'a> {
    belt: Belt<'a>,
    slots: Mapping,
    taken: usize,
    stalls: usize,
}

impl Receiver<'_> {
    /// Whether the next chunk comes this way, and not as a message.
    pub(crate) fn has_more(&self) -> bool {
        self.taken < self.belt.chunks
    }

    /// Waits for the next chunk, which has `len` bytes, and lends it to `read`.
    pub(crate) fn take(&mut self, len: usize, read: impl FnOnce(&[u8])) -> Result<()> {
        let start = Instant::now();
        self.belt.hear(&mut [])?;
        self.stalls += usize::from(start.elapsed() > STALL);
        // SAFETY: the sender has filled the slot, and leaves it alone until it is told below.
        read(unsafe { self.slots.part(self.belt.start_of(self.taken), len) });
        let next_in_slot = self.taken + SLOTS;
        self.taken += 1;
        if next_in_slot >= self.belt.chunks {
            return Ok(());
        }
        let goes_on = self.stalls < MOST_STALLS;
        if !goes_on {
            self.belt.chunks = next_in_slot;
        }
        self.belt.tell(vec![goes_on.into()])
    }
}
