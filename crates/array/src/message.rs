//! Messages that the program places by hand, for functions of which each rank runs its own.

use std::sync::Arc;

use partita_base::ArrayType;
use partita_ir::{Direction, Envelope, Op};

use crate::error::error;
use crate::{Array, Result, Tracer};

/// A message that has been started. One that is never awaited is awaited as the call ends.
pub struct Request {
    handle: Array,
    envelope: Arc<Envelope>,
}

impl Request {
    /// What was received; for a send, a token: a bool that is true once the message has gone.
    #[track_caller]
    pub fn wait(self) -> Result<Array> {
        let tracer = self.handle.tracer();
        tracer.note_caller();
        let result = tracer.emit(Op::Wait(self.envelope.clone()), &[&self.handle])?;
        Ok(if self.envelope.sends() { result.into_result() } else { result })
    }

    /// The request as an array that must not be read, for bindings that only hold arrays.
    #[doc(hidden)]
    pub fn into_handle(self) -> Array {
        self.handle
    }

    /// The inverse of [`Request::into_handle`].
    #[doc(hidden)]
    pub fn from_handle(handle: Array) -> Result<Request> {
        let value = handle.read()?;
        let op = handle.tracer().state().graph.producer(value).op.clone();
        let Op::Start(envelope) = op else {
            return Err(error!(Type, "only a request can be awaited"));
        };
        Ok(Request { handle, envelope })
    }
}

impl Array {
    /// Starts sending the elements as they are now, in C order.
    #[track_caller]
    pub fn isend(&self, dest: usize, tag: u32) -> Result<Request> {
        let ty = ArrayType::new(self.dtype(), self.shape());
        let envelope = Envelope { direction: Direction::Send, peer: dest, tag, ty };
        self.tracer().start(envelope, Some(self))
    }

    /// Starts a send and gives its token. Only what uses the token waits for it.
    #[track_caller]
    pub fn send(&self, dest: usize, tag: u32) -> Result<Array> {
        self.isend(dest, tag)?.wait()
    }
}

impl Tracer {
    /// Starts receiving an array of type `ty`.
    #[track_caller]
    pub fn irecv(&self, ty: ArrayType, source: usize, tag: u32) -> Result<Request> {
        self.start(Envelope { direction: Direction::Receive, peer: source, tag, ty }, None)
    }

    /// Starts a receive and gives its array. Only what uses the array waits for it.
    #[track_caller]
    pub fn recv(&self, ty: ArrayType, source: usize, tag: u32) -> Result<Array> {
        self.irecv(ty, source, tag)?.wait()
    }

    #[track_caller]
    fn start(&self, envelope: Envelope, payload: Option<&Array>) -> Result<Request> {
        self.note_caller();
        let (payload, envelope) = (payload.map(Array::read).transpose()?, Arc::new(envelope));
        let mut state = self.state();
        let previous = state.requests.get(&envelope.channel()).copied();
        let args: Vec<_> = payload.into_iter().chain(previous).collect();
        let request = state.value(Op::Start(envelope.clone()), &args)?;
        state.requests.insert(envelope.channel(), request);
        Ok(Request { handle: Array::fresh(self, &mut state, request), envelope })
    }
}
