//! A thread for each simulated rank.

use std::thread::{Builder, Scope, ScopedJoinHandle};

use partita_comm::Communicator;
use partita_error::{Error, ErrorKind, Result};

/// Host functions expect the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

pub(crate) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    body: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, body).map_err(|error| {
        Error::new(ErrorKind::Communication, format!("cannot start a thread: {error}"))
    })
}

pub(crate) fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Calls `body` for the first of `ranks` here, and for the others on threads. If one of those
/// cannot start, `root` ends the waits of the rest.
pub(crate) fn side_by_side<R: Send, T: Send>(
    ranks: impl IntoIterator<Item = R>,
    root: &Communicator,
    body: impl Fn(R) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let (mut ranks, body) = (ranks.into_iter(), &body);
    let first = ranks.next().expect("a cluster has a rank");
    std::thread::scope(|scope| {
        let start = |rank| spawn(scope, move || body(rank)).inspect_err(|_| root.abort(1));
        let threads: Vec<_> = ranks.map(start).collect();
        let first = body(first);
        std::iter::once(first).chain(threads.into_iter().map(|thread| join(thread?))).collect()
    })
}
