//! Bytes that each rank publishes once, and that any rank then reads without the owner's help.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::command::{Command, Exposure, without_bytes};
use crate::mpi::Rma;
use crate::segment::{Mapping, address_of, map_at};
use crate::transport::span;
use crate::{Communicator, Error, Result, Segment, Watch};

/// Part of a window, read in place. It stays valid when the window is dropped on every rank.
#[derive(Clone)]
pub struct SharedBytes {
    mapping: Arc<Mapping>,
    range: Range<usize>,
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping.bytes()[self.range.clone()]
    }
}

/// One [`Segment`] from each rank. Its bytes never change, so readers need no lock.
///
/// Ranks on one host map each other's segments. Other reads are answered by the owner's progress
/// thread, even while the owner computes. Only a group without such threads uses an `MPI_Win`:
/// some libraries cannot make one across hosts, and over TCP it needs the owner's help too.
///
/// A window may be dropped at any time, since its owner goes on answering until every rank has
/// dropped it or exited.
pub struct Window {
    comm: Communicator,
    lens: Vec<usize>,
    mappings: Vec<Option<Arc<Mapping>>>,
    uses_messages: bool,
    /// Where each segment is in the group's `MPI_Win`, or zero.
    attached: Option<(Arc<Rma>, Vec<usize>)>,
}

impl Window {
    /// Collective.
    pub fn publish(comm: &Communicator, segment: Segment, watch: &Watch) -> Result<Window> {
        let (mine, file) = segment.freeze();
        let address = file.as_ref().and_then(address_of);
        let words = [mine.bytes().len() as u64].into_iter().chain(address.into_iter().flatten());
        let offers = comm.all_gather(words.flat_map(u64::to_le_bytes).collect(), watch)?;
        let mut lens = Vec::new();
        let mut mappings = Vec::new();
        for (rank, offer) in offers.iter().enumerate() {
            let words: Vec<_> =
                offer.as_chunks().0.iter().map(|&w| u64::from_le_bytes(w)).collect();
            let (len, address) = match words[..] {
                [len] => (len as usize, None),
                [len, a, b, c, d] => (len as usize, Some([a, b, c, d])),
                _ => return Err(Error::Invalid(format!("rank {rank} is not publishing a window"))),
            };
            lens.push(len);
            mappings.push(if rank == comm.rank() || len == 0 {
                Some(mine.clone())
            } else {
                let address = address.filter(|_| comm.shares_host_with(rank));
                address.and_then(|address| map_at(address, len)).map(Arc::new)
            });
        }
        let unmapped = mappings.iter().map(|mapping| u8::from(mapping.is_none()));
        let reports = unmapped.chain([comm.has_progress_thread().into()]).collect();
        let reports = comm.all_gather(reports, watch)?;
        drop(file);

        let comm = comm.duplicate();
        let is_asked = |rank| reports.iter().any(|report| report.get(rank) == Some(&1));
        let uses_messages = (0..comm.size()).any(is_asked);
        let mut attached = None;
        if uses_messages {
            let no_threads = reports.iter().all(|report| report.last() == Some(&0));
            let rma = if no_threads { Rma::of(&comm, watch)? } else { None };
            let mut address = 0;
            if is_asked(comm.rank()) {
                // SAFETY: without a progress thread, only threads that may call MPI get through a
                // collective step or drive the matcher, which drops this.
                let attachment = rma.as_ref().and_then(|rma| unsafe { rma.attach(&mine) });
                address = attachment.as_ref().map_or(0, |_| mine.bytes().as_ptr().addr());
                let _attached = attachment.map(|attachment| Box::new(attachment) as _);
                let exposure = Exposure { mapping: mine, _attached };
                comm.engine().enqueue(Command::Expose(comm.context(), exposure));
            }
            let addresses = comm.all_gather(address.to_le_bytes().into(), watch)?;
            let parse = |bytes: Vec<u8>| bytes.try_into().map_or(0, usize::from_le_bytes);
            attached = rma.map(|rma| (rma, addresses.into_iter().map(parse).collect()));
        }
        Ok(Window { comm, lens, mappings, uses_messages, attached })
    }

    /// A window over bytes that stay with their `holder`, and that others read through messages.
    ///
    /// It sends nothing. `comm` must serve nothing else, `lens` must be those of all ranks' bytes,
    /// and no rank may read before it knows that the owner has made this call.
    pub fn offer(
        comm: Communicator,
        holder: Arc<dyn AsRef<[u8]> + Send + Sync>,
        lens: Vec<usize>,
    ) -> Window {
        let mapping = Arc::new(Mapping::over(holder));
        let mappings = (0..lens.len()).map(|rank| (rank == comm.rank()).then(|| mapping.clone()));
        let mappings = mappings.collect();
        let exposure = Exposure { mapping, _attached: None };
        comm.engine().enqueue(Command::Expose(comm.context(), exposure));
        Window { comm, lens, mappings, uses_messages: true, attached: None }
    }

    /// The length of each rank's segment.
    pub fn lens(&self) -> &[usize] {
        &self.lens
    }

    /// Whether some rank cannot map some other's segment.
    pub fn uses_messages(&self) -> bool {
        self.uses_messages
    }

    /// Whether some reads are answered only while their owner is communicating.
    pub fn waits_for_owners(&self) -> bool {
        self.uses_messages && !self.comm.has_progress_thread()
    }

    /// The bytes in place, or `None` if they have to be [read](Self::read).
    pub fn view(&self, rank: usize, range: Range<usize>) -> Result<Option<SharedBytes>> {
        self.check(rank, &range)?;
        Ok(self.mappings[rank].clone().map(|mapping| SharedBytes { mapping, range }))
    }

    /// Starts copying bytes of a rank's segment. `done` runs as for any transfer.
    ///
    /// # Safety
    /// `range.len()` bytes at `into` must stay writable, and untouched by anyone else, until
    /// `done` runs.
    pub(crate) unsafe fn read_into(
        &self,
        rank: usize,
        range: Range<usize>,
        into: *mut u8,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let (into, done) = (span(into, range.len()), without_bytes(done));
        self.comm.engine().submit(match self.view(rank, range.clone()) {
            Err(error) => Command::Finish(done, Err(error)),
            Ok(Some(bytes)) => {
                // SAFETY: the caller's promise.
                unsafe { into.start.copy_from_nonoverlapping(bytes.as_ptr(), into.len) };
                Command::Finish(done, Ok(()))
            }
            Ok(None) => match self.attachment(rank) {
                Some((rma, address)) => {
                    // SAFETY: `progress` checks the thread. The range is inside a segment that stays
                    // attached while we have the window, and `into` is the caller's promise.
                    let get = |()| unsafe { rma.get(rank, address + range.start, into) };
                    Command::Finish(done, self.comm.progress().and_then(get))
                }
                None => {
                    // The owner must not hear that this rank has left before it hears of the read.
                    let (context, comm) = (self.comm.context(), self.comm.clone());
                    let done = Box::new(move |result| {
                        drop(comm);
                        done(result);
                    });
                    Command::Read { peer: rank, context, offset: range.start, into, done }
                }
            },
        });
    }

    /// Starts copying bytes of a rank's segment into a new vector.
    pub fn read(
        &self,
        rank: usize,
        range: Range<usize>,
        done: impl FnOnce(Result<Vec<u8>>) + Send + 'static,
    ) {
        let len = if self.check(rank, &range).is_ok() { range.len() } else { 0 };
        let mut bytes = vec![0; len];
        let into = bytes.as_mut_ptr();
        // SAFETY: the callback owns the bytes, and nothing is written if the range is refused.
        unsafe { self.read_into(rank, range, into, move |result| done(result.map(|()| bytes))) }
    }

    fn attachment(&self, rank: usize) -> Option<(&Rma, usize)> {
        let (rma, addresses) = self.attached.as_ref()?;
        Some((rma, *addresses.get(rank).filter(|&&address| address != 0)?))
    }

    fn check(&self, rank: usize, range: &Range<usize>) -> Result<()> {
        self.comm.check_rank(rank)?;
        let len = self.lens[rank];
        if range.start <= range.end && range.end <= len {
            return Ok(());
        }
        Err(Error::Invalid(format!("bytes {range:?} are outside rank {rank}'s {len} bytes")))
    }
}
