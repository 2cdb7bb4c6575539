//! Point-to-point transfers.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Communicator;
use crate::command::{Callback, Command, Receive, Source, without_bytes};
use crate::transport::{Lane, MAX_TAG, Span, span};
use crate::{Error, Result};

impl Communicator {
    /// Starts sending `len` bytes.
    ///
    /// # Safety
    /// The bytes must stay readable and unchanged until `done` runs.
    pub unsafe fn send(
        &self,
        peer: usize,
        tag: u32,
        bytes: *const u8,
        len: usize,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let source = Source::Lent(span(bytes.cast_mut(), len));
        self.submit(peer, tag, self.send_command(peer, tag, source, without_bytes(done)));
    }

    /// Starts receiving exactly `len` bytes. A message of another size is used up, leaves the
    /// memory as it was, and gives [`Error::SizeMismatch`].
    ///
    /// # Safety
    /// The memory must stay writable, and untouched by anyone else, until `done` runs.
    pub unsafe fn recv(
        &self,
        peer: usize,
        tag: u32,
        into: *mut u8,
        len: usize,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let command = self.recv_command(peer, tag, Some(span(into, len)), without_bytes(done));
        self.submit(peer, tag, command);
    }

    /// Starts sending a vector. Either kind of receive can take it.
    pub fn send_bytes(
        &self,
        peer: usize,
        tag: u32,
        bytes: impl Into<Arc<Vec<u8>>>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let source = Source::Owned(bytes.into());
        self.submit(peer, tag, self.send_command(peer, tag, source, without_bytes(done)));
    }

    /// Starts sending bytes straight from their holder, which is kept until they have gone.
    #[doc(hidden)]
    pub fn send_held(
        &self,
        peer: usize,
        tag: u32,
        holder: Arc<dyn AsRef<[u8]> + Send + Sync>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let bytes = (*holder).as_ref();
        let (start, len) = (bytes.as_ptr(), bytes.len());
        let done = move |result| {
            drop(holder);
            done(result);
        };
        // SAFETY: the callback keeps the holder, which is shared and so cannot change its bytes.
        unsafe { self.send(peer, tag, start, len, done) }
    }

    /// Starts receiving a message of any size.
    pub fn recv_bytes(
        &self,
        peer: usize,
        tag: u32,
        done: impl FnOnce(Result<Vec<u8>>) + Send + 'static,
    ) {
        self.submit(peer, tag, self.recv_command(peer, tag, None, Box::new(done)));
    }

    pub(crate) fn send_command(
        &self,
        peer: usize,
        tag: u32,
        source: Source,
        done: Callback,
    ) -> Command {
        let lane = Lane { context: self.channel.context, tag };
        self.unless_closed(Command::Send { peer, lane, source, chunk: self.chunk_bytes(), done })
    }

    pub(crate) fn recv_command(
        &self,
        peer: usize,
        tag: u32,
        into: Option<Span>,
        done: Callback,
    ) -> Command {
        let lane = Lane { context: self.channel.context, tag };
        self.unless_closed(Command::Receive { peer, lane, receive: Receive { into, done } })
    }

    fn unless_closed(&self, command: Command) -> Command {
        if self.channel.closed.load(SeqCst) { command.refused(Error::Closed) } else { command }
    }

    pub(crate) fn checked(&self, peer: usize, tag: u32, command: Command) -> Command {
        match self.check_rank(peer) {
            Err(error) => command.refused(error),
            Ok(()) if tag > MAX_TAG => command.refused(Error::BadTag(tag)),
            Ok(()) => command,
        }
    }

    fn submit(&self, peer: usize, tag: u32, command: Command) {
        let command = self.checked(peer, tag, command);
        match self.is_attended {
            true => self.engine().submit_attended(command),
            false => self.engine().submit(command),
        }
    }
}
