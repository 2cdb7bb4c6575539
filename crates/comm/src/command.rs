//! What callers ask of a rank's matcher.

use std::sync::Arc;

use crate::routes::Route;
use crate::segment::Mapping;
use crate::transport::{Context, Lane, Span};
use crate::{Error, Result};

/// Gets the message if the receive lent no memory, and an empty vector otherwise.
pub(crate) type Callback = Box<dyn FnOnce(Result<Vec<u8>>) + Send>;

pub(crate) fn without_bytes(done: impl FnOnce(Result<()>) + Send + 'static) -> Callback {
    Box::new(move |result| done(result.map(drop)))
}

pub(crate) enum Source {
    Lent(Span),
    Owned(Arc<Vec<u8>>),
}

pub(crate) struct Receive {
    /// Without a place, a message of any size is welcome.
    pub into: Option<Span>,
    pub done: Callback,
}

pub(crate) struct Exposure {
    pub mapping: Arc<Mapping>,
    /// Whatever else keeps the bytes readable. It is dropped when nobody can ask for them.
    pub _attached: Option<Box<dyn Send>>,
}

pub(crate) enum Command {
    Send {
        peer: usize,
        lane: Lane,
        source: Source,
        chunk: usize,
        done: Callback,
    },
    Receive {
        peer: usize,
        lane: Lane,
        receive: Receive,
    },
    Read {
        peer: usize,
        context: Context,
        offset: usize,
        into: Span,
        done: Callback,
    },
    /// Answers reads of these bytes until every rank has left the communicator.
    Expose(Context, Exposure),
    /// Only runs the callback.
    Finish(Callback, Result<()>),
    Close(Context),
    /// Leaves a communicator that serves only a window, telling only the neighbours on the route.
    Release(Context, Arc<Route>),
    /// Tells every rank that this one is in the collective step of this number.
    Present(Context, u32),
    Abort(i32),
    Stop,
}

impl Command {
    /// Turns a transfer into the delivery of an error to its callback.
    pub(crate) fn refused(self, error: Error) -> Command {
        match self {
            Command::Send { done, .. } | Command::Receive { receive: Receive { done, .. }, .. } => {
                Command::Finish(done, Err(error))
            }
            other => other,
        }
    }
}
