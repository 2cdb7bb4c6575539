//! The seam between the matching rules and whatever carries the bytes.

use std::ptr::NonNull;

/// The largest tag that every MPI library allows.
pub const MAX_TAG: u32 = 32_767;

/// Messages travel in chunks of this size, since MPI's counts overflow at 2 GiB.
pub(crate) const DEFAULT_CHUNK_BYTES: usize = 1 << 30;

/// Memory that someone keeps alive until its transfer has finished.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: *mut u8,
    pub len: usize,
}

// SAFETY: a span is only an address; whoever made it lent the memory to the engine.
unsafe impl Send for Span {}

impl Span {
    pub(crate) fn part(self, offset: usize, len: usize) -> Span {
        assert!(offset + len <= self.len);
        Span { start: self.start.wrapping_add(offset), len }
    }
}

/// An empty buffer may have any address, even null.
pub(crate) fn span(start: *mut u8, len: usize) -> Span {
    Span { start: if len == 0 { NonNull::dangling().as_ptr() } else { start }, len }
}

/// Names a communicator among the duplicates that share a transport.
pub(crate) type Context = u64;

/// Ties the parts of a transfer to it.
pub(crate) type Ticket = u64;

/// The lane of collective steps, which no user's tag can reach.
pub(crate) const COLLECTIVE_TAG: u32 = u32::MAX;

/// The lane of a collective step that has lost a rank, in which all talk straight to each other.
pub(crate) const DIRECT_TAG: u32 = u32::MAX - 2;

/// The lane of answers to reads of a window.
pub(crate) const READ_TAG: u32 = u32::MAX - 1;

/// What a message must share with a receive to match it, besides the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lane {
    pub context: Context,
    pub tag: u32,
}

impl Lane {
    /// A read is answered and its answer taken, even if either rank has left since it began.
    pub(crate) fn ends_on_leaving(self) -> bool {
        self.tag != READ_TAG
    }
}

/// A small packet, which the transport may buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// A whole message.
    Inline(Lane, Vec<u8>),
    /// The next `parts` parts from this sender, at least one, make a message.
    Announce {
        lane: Lane,
        parts: usize,
    },
    /// Asks for bytes of a window.
    Read {
        context: Context,
        offset: usize,
        len: usize,
    },
    /// The sender will start nothing more on this communicator.
    Leave(Context),
    /// The sender, and all that it speaks for, will read no more from this window.
    Release(Context),
    /// The sender is in the collective step of this number, which is taking long.
    Present(Context, u32),
    /// The sender will start nothing more at all.
    Goodbye,
    Abort(i32),
}

/// A piece of a message that has arrived and waits to be given a place.
pub(crate) struct Part {
    pub len: usize,
    /// Means something only to the transport that reported it.
    pub handle: usize,
}

pub(crate) enum Event {
    Note(usize, Note),
    Part(usize, Part),
    /// One part has been sent or received, and its memory is free.
    Done(Ticket),
}

/// Notes and parts from one rank to another arrive in the order in which they were sent.
///
/// Nothing here returns an error: once a link has failed, nobody can tell when lent memory is
/// safe again, so the transport reports the cause and ends the job.
pub(crate) trait Transport: Send {
    fn send_note(&mut self, peer: usize, note: Note);

    /// Returns whether the last note still needs polls to get away. If so, [`Event::Done`] will
    /// say when it has.
    fn follow_note(&mut self, ticket: Ticket) -> bool;

    /// # Safety
    /// `bytes` must stay readable and unchanged until the matching [`Event::Done`].
    unsafe fn send_part(&mut self, peer: usize, bytes: Span, ticket: Ticket);

    /// # Safety
    /// `part.len` bytes at `into` must stay ours alone until the matching [`Event::Done`].
    unsafe fn receive_part(&mut self, part: Part, into: *mut u8, ticket: Ticket);

    /// A receive has begun to wait. It matters only to a transport that must ask for each message.
    fn expect(&mut self, _peer: usize, _lane: Lane) {}

    fn poll(&mut self, events: &mut Vec<Event>);

    /// Whether work is in hand that only further polls will finish.
    fn is_busy(&self) -> bool;

    fn traits(&self) -> Traits;
}

#[derive(Clone, Copy)]
pub(crate) struct Traits {
    /// The transport rings the engine's bell when it has events, so waiting needs no polls.
    pub rings: bool,
    /// A small send of lent memory may be copied into a note, and so finish early.
    pub buffers: bool,
}
