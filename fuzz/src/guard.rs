//! Memory between pages that cannot be touched, so that a stray access crashes at once.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

const PAGE: usize = 4096;
/// On each side. It is wide, since a wrong stride skips far.
const GUARD: usize = 16 << 20;
/// Fills what alignment leaves between an allocation and its guards.
const CANARY: u8 = 0xa5;

static AT_END: AtomicBool = AtomicBool::new(true);

/// Chooses which end of new allocations touches a guard. At the other, only writes are noticed.
pub fn watch_end(at_end: bool) {
    AT_END.store(at_end, Ordering::Relaxed);
}

/// Guards what is aligned to a cache line: arenas, arrays, and kernels' scratch.
pub struct Allocator;

fn is_guarded(layout: Layout) -> bool {
    (64..=PAGE).contains(&layout.align())
}

// SAFETY: each guarded allocation has a mapping of its own, and the others are the system's.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        if is_guarded(layout) { map(layout) } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the layout shows which of the two gave `start`.
        unsafe {
            if is_guarded(layout) { unmap(start, layout) } else { System.dealloc(start, layout) }
        }
    }
}

/// Guarded bytes with any alignment.
pub struct Guarded {
    pub start: *mut u8,
    layout: Layout,
}

impl Guarded {
    pub fn new(len: usize, alignment: usize) -> Guarded {
        let layout = Layout::from_size_align(len, alignment).unwrap();
        Guarded { start: map(layout), layout }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are mapped, initialised and ours.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.layout.size()) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: `map` gave this start for this layout.
        unsafe { unmap(self.start, self.layout) }
    }
}

fn map(layout: Layout) -> *mut u8 {
    let open = layout.size().next_multiple_of(PAGE);
    let slack = (open - layout.size()) / layout.align() * layout.align();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping touches no other memory, and only its open pages are written.
    unsafe {
        let base =
            libc::mmap(std::ptr::null_mut(), open + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
        let first = base.wrapping_byte_add(GUARD);
        if base == libc::MAP_FAILED
            || libc::mprotect(first, open, libc::PROT_READ | libc::PROT_WRITE) != 0
        {
            return std::ptr::null_mut();
        }
        first.cast::<u8>().write_bytes(CANARY, open);
        first.cast::<u8>().add(if AT_END.load(Ordering::Relaxed) { slack } else { 0 })
    }
}

/// # Safety
/// [`map`] gave `start` for `layout`.
unsafe fn unmap(start: *mut u8, layout: Layout) {
    static INTACT: [u8; PAGE] = [CANARY; PAGE];
    let (open, before) = (layout.size().next_multiple_of(PAGE), start.addr() % PAGE);
    // SAFETY: the open pages begin on the page of `start`, and the guards lie around them.
    unsafe {
        let pages = std::slice::from_raw_parts(start.sub(before), open);
        let margins = [&pages[..before], &pages[before + layout.size()..]];
        if !margins.iter().all(|margin| INTACT.starts_with(margin)) {
            std::process::abort();
        }
        libc::munmap(start.sub(before + GUARD).cast(), open + 2 * GUARD);
    }
}
