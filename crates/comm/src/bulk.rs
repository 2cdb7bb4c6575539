//! Large transfers of borrowed memory, which return when that memory is free again.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crate::command::{Source, without_bytes};
use crate::transport::span;
use crate::{Communicator, Error, Result, Watch};

#[derive(Default)]
struct Progress {
    pending: AtomicUsize,
    error: OnceLock<Error>,
}

/// Transfers of memory that outlives this value, whose drop waits for them.
pub(crate) struct Flight<'a> {
    comm: &'a Communicator,
    progress: Arc<Progress>,
}

impl<'a> Flight<'a> {
    /// Fails on a thread that could not wait.
    pub(crate) fn new(comm: &'a Communicator) -> Result<Self> {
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

    pub(crate) fn send(&self, peer: usize, tag: u32, bytes: &'a [u8]) {
        // SAFETY: the borrow outlives this flight, which is never leaked.
        unsafe { self.comm.send(peer, tag, bytes.as_ptr(), bytes.len(), self.callback()) }
    }

    pub(crate) fn wait(&self) -> Result<()> {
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

/// These cannot be interrupted, since a send cannot be cancelled. So agree first that every rank
/// has arrived.
impl Communicator {
    /// Sends `bytes`, and returns when they have gone.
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

    /// Receives a message of exactly the length of `into`.
    pub fn recv_and_wait(&self, peer: usize, tag: u32, into: &mut [u8]) -> Result<()> {
        let flight = Flight::new(self)?;
        let into = Some(span(into.as_mut_ptr(), into.len()));
        let done = without_bytes(flight.callback());
        // The copy is best made by this thread, which is about to read the bytes.
        self.engine().enqueue(self.checked(peer, tag, self.recv_command(peer, tag, into, done)));
        flight.wait()
    }
}
