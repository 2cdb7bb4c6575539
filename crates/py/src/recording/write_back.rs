//! Copies what a plan has computed into the array that the program wrote to, on several cores.

use std::ptr;

use pyo3::prelude::*;

use super::ndarray::{Array, Layout};

/// Starting a thread pays from so many bytes on.
const BYTES_PER_THREAD: usize = 2 << 20;
/// More would only wait for memory.
const MOST_THREADS: usize = 16;

/// `target[...] = source`. They share no memory, and no two of the target's elements do.
pub(super) fn copy(target: Array, source: Array, cores: usize) -> PyResult<()> {
    let is_gapless = |it: &Layout| {
        it.in_memory_order().is_some()
            && it.strides.iter().filter(|by| **by != 0).is_sorted_by(|a, b| a > b)
    };
    let layouts = target.layout().zip(source.layout().filter(is_gapless));
    let layout = layouts.filter(|(to, from)| (to.dtype, &to.shape) == (from.dtype, &from.shape));
    let threads = |it: &Layout| cores.min(it.bytes() / BYTES_PER_THREAD).min(MOST_THREADS);
    let Some((layout, _)) = layout.filter(|(it, _)| threads(it) > 1 && target.is_writable()) else {
        return target.copy_from(source);
    };
    let (run, outer) = runs(&layout);
    if run < 64 {
        return target.copy_from(source);
    }
    let (to, from, bytes) = (target.address(), source.address(), layout.bytes());
    let (share, Layout { shape, strides, .. }) = (bytes.div_ceil(threads(&layout)), &layout);
    let copy_share = |start: usize| {
        let (mut at, end) = (start, bytes.min(start + share));
        while at < end {
            let (mut rest, mut address) = (at / run, to + at % run);
            for axis in (0..outer).rev() {
                address =
                    address.wrapping_add_signed((rest % shape[axis]) as isize * strides[axis]);
                rest /= shape[axis];
            }
            let len = (run - at % run).min(end - at);
            // SAFETY: these bytes lie in one run of each array, and no other thread has them.
            unsafe {
                let source = ptr::with_exposed_provenance::<u8>(from + at);
                ptr::copy_nonoverlapping(source, ptr::with_exposed_provenance_mut(address), len);
            }
            at += len;
        }
    };
    std::thread::scope(|scope| {
        for start in (share..bytes).step_by(share) {
            if std::thread::Builder::new().spawn_scoped(scope, move || copy_share(start)).is_err() {
                copy_share(start);
            }
        }
        copy_share(0);
    });
    Ok(())
}

/// The bytes of each gapless run of elements, and how many first axes count the runs.
fn runs(layout: &Layout) -> (usize, usize) {
    let mut run = layout.dtype.size();
    for (axis, (&len, &stride)) in layout.shape.iter().zip(&layout.strides).enumerate().rev() {
        if len > 1 && stride != run as isize {
            return (run, axis + 1);
        }
        run *= len;
    }
    (run, 0)
}
