//! Cuts work into parts, and runs each on a thread.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// Starting a thread pays if it moves so many bytes.
const BYTES_PER_THREAD: usize = 2 << 20;
/// More would only wait for memory.
const MOST_THREADS: usize = 32;

/// Spans that cover `0..len`, for work that moves `bytes`. Each starts at a multiple of 64.
pub(crate) fn spans(len: usize, bytes: usize, cores: usize) -> Vec<Range<usize>> {
    let threads = cores.min(bytes / BYTES_PER_THREAD).clamp(1, MOST_THREADS);
    let share = len.div_ceil(threads).next_multiple_of(64).max(1);
    (0..len).step_by(share).map(|start| start..len.min(start + share)).collect()
}

/// Takes up to `len` items from the front of a slice.
pub(crate) fn take_front<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len.min(rest.len())).unwrap_or_default()
}

/// Gives what `action` makes of each job, with a thread for each if the system has them.
pub fn side_by_side<J: Send, R: Send>(jobs: Vec<J>, action: impl Fn(J) -> R + Sync) -> Vec<R> {
    let threads = jobs.len();
    if threads <= 1 {
        return jobs.into_iter().map(action).collect();
    }
    let (waiting, done) = (Mutex::new(jobs.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        while let Some((at, job)) = next() {
            let result = action(job);
            done.lock().unwrap_or_else(PoisonError::into_inner).push((at, result));
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
    let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}
