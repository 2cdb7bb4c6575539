//! Entries for hand-placed messages.

use partita_array::{Array, Request};
use partita_base::ArrayType;

functions! { tracer;
    isend(x: Array, dest: usize, tag: usize) => x.isend(dest, narrow(tag)).map(Request::into_handle);
    irecv(ty: ArrayType, source: usize, tag: usize) => tracer.irecv(ty, source, narrow(tag)).map(Request::into_handle);
    wait(handle: Array) => Request::from_handle(handle).and_then(Request::wait);
}

/// A tag that does not fit stays out of range, for the checker to refuse.
fn narrow(tag: usize) -> u32 {
    tag.try_into().unwrap_or(u32::MAX)
}
