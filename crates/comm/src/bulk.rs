//! Large transfers of borrowed memory, which return when that memory is free again.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crate::belt::Belt;
use crate::command::Source;
use crate::communicator::{span, without_bytes};
use crate::{Communicator, Error, Result, Segment, Watch};

/// A chunk is still in the cache when it is combined.
const REDUCTION_CHUNK_BYTES: usize = 512 << 10;

#[derive(Default)]
struct Progress {
    pending: AtomicUsize,
    error: OnceLock<Error>,
}

/// Transfers of memory that outlives this value, whose drop waits for them.
struct Flight<'a> {
    comm: &'a Communicator,
    progress: Arc<Progress>,
}

impl<'a> Flight<'a> {
    /// Fails on a thread that could not wait.
    fn new(comm: &'a Communicator) -> Result<Self> {
        comm.progress().map(|()| Flight { comm, progress: Arc::default() })
    }

    fn callback(&self) -> impl FnOnce(Result<()>) + Send + 'static {
        let progress = self.progress.clone();
        progress.pending.fetch_add(1, SeqCst);
        move |result| {
            if let Err(error) = result {
                progress.error.get_or_init(|| error);
            }
            progress.pending.fetch_sub(1, SeqCst);
        }
    }

    fn send(&self, peer: usize, tag: u32, bytes: &'a [u8]) {
        // SAFETY: the borrow outlives this flight, which is never leaked.
        unsafe { self.comm.send(peer, tag, bytes.as_ptr(), bytes.len(), self.callback()) }
    }

    fn wait(&self) -> Result<()> {
        self.comm.wait_until(|| self.progress.pending.load(SeqCst) == 0, &Watch::default())?;
        self.progress.error.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if self.progress.pending.load(SeqCst) > 0 {
            // Peers that wait for us must give up, or they might never take what we have sent.
            self.comm.close();
            let _ = self.wait();
        }
    }
}

/// One rank's part in a reduction.
pub enum Operand<'a> {
    /// Rank 0's, which becomes the result.
    Target(&'a mut [u8]),
    /// Any other rank's, which stays as it is.
    Source(&'a [u8]),
}

/// These cannot be interrupted, since a send cannot be cancelled. So agree first that every rank
/// has arrived.
impl Communicator {
    pub fn send_and_wait(&self, peer: usize, tag: u32, bytes: &[u8]) -> Result<()> {
        let flight = Flight::new(self)?;
        flight.send(peer, tag, bytes);
        flight.wait()
    }

    /// For a few bytes, which need not wait for their receive. It wakes no other thread.
    pub(crate) fn send_owned_and_wait(&self, peer: usize, tag: u32, bytes: Vec<u8>) -> Result<()> {
        let flight = Flight::new(self)?;
        let (source, done) = (Source::Owned(bytes.into()), without_bytes(flight.callback()));
        self.engine().enqueue(self.checked(peer, tag, self.send_command(peer, tag, source, done)));
        flight.wait()
    }

    pub fn recv_and_wait(&self, peer: usize, tag: u32, into: &mut [u8]) -> Result<()> {
        let flight = Flight::new(self)?;
        let into = Some(span(into.as_mut_ptr(), into.len()));
        let done = without_bytes(flight.callback());
        // The copy is best made by this thread, which is about to read the bytes.
        self.engine().enqueue(self.checked(peer, tag, self.recv_command(peer, tag, into, done)));
        flight.wait()
    }

    /// Folds all ranks' bytes into rank 0's, in order of rank, over a binomial tree. Collective.
    ///
    /// Chunks hold whole items and move up the tree independently, so its levels work at once.
    /// Within a host, those of a long operand are combined straight from shared memory.
    /// `combine(left, right)` leaves its result in `left`.
    pub fn reduce(
        &self,
        tag: u32,
        operand: Operand,
        item_bytes: usize,
        combine: &mut dyn FnMut(&mut [u8], &[u8]),
    ) -> Result<()> {
        let rank = self.rank();
        let chunk = REDUCTION_CHUNK_BYTES.next_multiple_of(item_bytes.max(1));
        let reach = if rank == 0 { self.size() } else { 1 << rank.trailing_zeros() };
        let steps = (0..).map(|level| 1 << level).take_while(|&step| step < reach);
        let chunks = match &operand {
            Operand::Target(bytes) => bytes.len(),
            Operand::Source(bytes) => bytes.len(),
        }
        .div_ceil(chunk);
        let belt = |peer| Belt { comm: self, peer, tag, chunk_bytes: chunk, chunks };
        let sender = if rank > 0 { belt(rank - reach).sender()? } else { None };
        let mut children = steps
            .map(|step| rank + step)
            .filter(|&child| child < self.size())
            .map(|child| Ok((child, belt(child).receiver()?)))
            .collect::<Result<Vec<_>>>()?;
        let is_leaf = children.is_empty();
        let mut incoming = Segment::private(chunk)?;
        let mut fold_children = |own: &mut [u8]| {
            children.iter_mut().try_for_each(|(child, receiver)| match receiver {
                Some(receiver) if receiver.has_more() => {
                    receiver.take(own.len(), |theirs| combine(own, theirs))
                }
                _ => {
                    let incoming = &mut incoming[..own.len()];
                    self.recv_and_wait(*child, tag, incoming).map(|()| combine(own, incoming))
                }
            })
        };
        let operand = match (operand, sender) {
            (Operand::Source(bytes), Some(sender)) => {
                Operand::Source(sender.send(bytes, &mut fold_children)?)
            }
            (operand, _) => operand,
        };
        match operand {
            Operand::Target(bytes) if rank == 0 => {
                bytes.chunks_mut(chunk).try_for_each(fold_children)
            }
            Operand::Source(bytes) if rank > 0 && is_leaf => {
                let flight = Flight::new(self)?;
                bytes.chunks(chunk).for_each(|piece| flight.send(rank - reach, tag, piece));
                flight.wait()
            }
            Operand::Source(bytes) if rank > 0 => {
                let (mut filling, mut leaving) =
                    (Segment::private(chunk)?, Segment::private(chunk)?);
                let mut leaving_len = None;
                for piece in bytes.chunks(chunk).map(Some).chain([None]) {
                    let flight = Flight::new(self)?;
                    if let Some(len) = leaving_len {
                        flight.send(rank - reach, tag, &leaving[..len]);
                    }
                    if let Some(piece) = piece {
                        filling[..piece.len()].copy_from_slice(piece);
                        fold_children(&mut filling[..piece.len()])?;
                    }
                    flight.wait()?;
                    drop(flight);
                    leaving_len = piece.map(<[u8]>::len);
                    std::mem::swap(&mut filling, &mut leaving);
                }
                Ok(())
            }
            _ => Err(Error::Invalid("the target of a reduction is rank 0's alone".into())),
        }
    }
}
