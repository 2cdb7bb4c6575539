//! Taking batches from the master and answering them.

use std::time::{Duration, Instant};

use partita_cluster::Interrupt;
use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};

use super::post::{Delivery, Parcel, Post};
use super::protocol::{Kept, ToMaster, ToWorker};

/// A batch that has run this long hands the rest of its tasks back, for idle workers to share.
const LONGEST_BATCH: Duration = Duration::from_millis(20);

/// What the master wants next. `C` is a callable once it has been decoded.
#[doc(hidden)]
pub enum Order<'a, C> {
    /// To be answered with [`Worker::answer`].
    Batch {
        callable: &'a mut Callable<C>,
        items: Delivery,
    },
    Notice(Delivery),
    /// The master has closed the pool or exited.
    Closed,
}

/// A callable that is decoded when it is first needed, and then kept.
#[doc(hidden)]
pub struct Callable<C> {
    encoded: Option<Delivery>,
    decoded: Option<Result<C>>,
}

impl<C> Callable<C> {
    pub fn get(&mut self, decode: impl FnOnce(Delivery) -> Result<C>) -> Result<&C> {
        let encoded = self.encoded.take().unwrap_or_default();
        self.decoded.get_or_insert_with(|| decode(encoded)).as_ref().map_err(Error::copy)
    }
}

/// The results of the first tasks of a batch, at least one, and how long they took.
#[doc(hidden)]
pub struct Ran<R> {
    pub results: Vec<R>,
    pub took: Duration,
}

/// Runs tasks until they are done, one fails, or the batch has run long.
pub fn run_batch<T, R, E>(
    items: impl IntoIterator<Item = T>,
    mut task: impl FnMut(T) -> Result<R, E>,
) -> Result<Ran<R>, E> {
    let start = Instant::now();
    let mut ran = Ran { results: Vec::new(), took: Duration::ZERO };
    for item in items {
        ran.results.push(task(item)?);
        ran.took = start.elapsed();
        if ran.took > LONGEST_BATCH {
            break;
        }
    }
    Ok(ran)
}

impl<R> Ran<R> {
    pub fn into_reply(self, encode: impl FnOnce(Vec<R>) -> Result<Parcel>) -> Result<Reply> {
        Ok(Reply { count: self.results.len(), took: self.took, results: encode(self.results)? })
    }
}

#[doc(hidden)]
pub struct Reply {
    count: usize,
    took: Duration,
    results: Parcel,
}

/// The side of a pool that every rank but 0 has.
#[doc(hidden)]
pub struct Worker<C> {
    post: Post<ToWorker>,
    callables: Kept<Callable<C>>,
    closed: bool,
}

impl<C> Worker<C> {
    pub(super) fn new(comm: Communicator) -> Self {
        Worker { post: Post::open(comm, 0..1), callables: Kept::default(), closed: false }
    }

    pub fn next_order(&mut self, interrupted: Interrupt) -> Result<Order<'_, C>> {
        while !self.closed {
            let letter = match self.post.receive(interrupted)?.1 {
                Ok(letter) => letter,
                Err(error) => {
                    self.closed = true;
                    let is_normal = matches!(error, partita_comm::Error::Left(_));
                    return if is_normal { Ok(Order::Closed) } else { Err(error.into()) };
                }
            };
            match letter.header {
                ToWorker::Callable(digest) => {
                    let callable = Callable { encoded: Some(letter.parcel), decoded: None };
                    self.callables.add(digest, callable);
                }
                ToWorker::Batch(digest) => {
                    let lost = || Error::new(ErrorKind::Internal, "a task's callable is missing");
                    let callable = self.callables.touch(digest).ok_or_else(lost)?;
                    return Ok(Order::Batch { callable, items: letter.parcel });
                }
                ToWorker::Notice => return Ok(Order::Notice(letter.parcel)),
            }
        }
        Ok(Order::Closed)
    }

    /// Returns when the results' memory is free, since the next task may write to it.
    pub fn answer(&self, reply: Result<Reply>, interrupted: Interrupt) -> Result<()> {
        let (header, parcel): (ToMaster, _) = match reply {
            Ok(Reply { count, took, results }) => (Ok((count, took)), results),
            Err(error) => (Err(error), Parcel::empty()),
        };
        self.post.send(0, &header, parcel)?;
        self.post.flush(interrupted)
    }
}
