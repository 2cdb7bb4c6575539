//! Aligned, owned memory. Large blocks are recycled, as fresh pages can cost more than a kernel.

use std::alloc::Layout;
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::time::Instant;

use super::idle::{WORTH_RETURNING, start_sweeper};
use crate::RunError;

const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Blocks of this size and above are mapped from the system, in multiples of it.
const LARGE: usize = 128 << 10;
/// The size of a mapping that may be kept is a multiple of this fraction of a power of two.
const SIZES: usize = 16;
const SPARE_BLOCKS: usize = 32;
/// This much is kept outright. Beyond it, pages are kept only until the system needs them, or until
/// a block of another size is asked for.
const SPARE_BYTES: usize = 1 << 30;

/// Oldest first. It is only ever tried, so a lock that a fork left held stops nobody.
static SPARE: Mutex<VecDeque<Mapping>> = Mutex::new(VecDeque::new());

/// Returns to the system the memory that is kept for future results.
pub fn release_spare_memory() {
    if let Ok(mut spare) = SPARE.try_lock() {
        spare.clear();
    }
}

/// Frees the spare blocks whose bytes and last use `is_unwanted`. Says whether much may be left.
pub(super) fn release_spare_memory_if(is_unwanted: impl Fn(usize, Instant) -> bool) -> bool {
    let Ok(mut spare) = SPARE.try_lock() else { return true };
    spare.retain(|mapping| !is_unwanted(mapping.len, mapping.used));
    total_bytes(&spare) >= WORTH_RETURNING
}

/// Anonymous pages, of which `len` bytes from `start` are used.
struct Mapping {
    base: *mut libc::c_void,
    mapped: usize,
    start: NonNull<u8>,
    len: usize,
    /// When it was made, or last became spare.
    used: Instant,
}

// SAFETY: a mapping owns its pages, and no thread is special to them.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(len: usize) -> Option<Mapping> {
        // The system gives huge pages only to ranges aligned to one.
        let alignment = if len >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let mapped = len.checked_add(alignment - 1)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), mapped, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        let start = base.map_addr(|address| address.next_multiple_of(alignment));
        #[cfg(target_os = "linux")]
        if len >= HUGE_PAGE {
            // SAFETY: the range lies inside the mapping. The advice may be refused without harm.
            unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
        }
        Some(Mapping {
            base,
            mapped,
            start: NonNull::new(start.cast())?,
            len,
            used: Instant::now(),
        })
    }

    fn spare(len: usize) -> Option<Mapping> {
        let mut spare = SPARE.try_lock().ok()?;
        let Some(newest) = spare.iter().rposition(|mapping| mapping.len == len) else {
            trim(&mut spare, SPARE_BYTES);
            return None;
        };
        spare.remove(newest)
    }

    fn recycle(mut self) {
        let Ok(mut spare) = SPARE.try_lock() else { return };
        let most = most_spare_bytes();
        let is_firm = total_bytes(&spare) + self.len <= SPARE_BYTES.min(most);
        if is_firm || self.len <= most && self.offer_to_system() {
            self.used = Instant::now();
            spare.push_back(self);
            trim(&mut spare, most);
            if total_bytes(&spare) >= WORTH_RETURNING {
                start_sweeper();
            }
        }
    }

    /// Lets the system take the pages when it is short of memory. Writing to a page keeps it again.
    fn offer_to_system(&self) -> bool {
        // SAFETY: the range lies inside the mapping, and nobody needs its contents.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, libc::MADV_FREE) == 0 }
    }
}

fn total_bytes(spare: &VecDeque<Mapping>) -> usize {
    spare.iter().map(|mapping| mapping.len).sum()
}

fn trim(spare: &mut VecDeque<Mapping>, bytes: usize) {
    while spare.len() > SPARE_BLOCKS || total_bytes(spare) > bytes {
        spare.pop_front();
    }
}

/// The most that is kept at all: a quarter of what this process may use.
fn most_spare_bytes() -> usize {
    partita_comm::usable_memory().map_or(SPARE_BYTES, |bytes| bytes / 4)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole range that `mmap` gave, and its owner is gone.
        unsafe { libc::munmap(self.base, self.mapped) };
    }
}

/// Bytes at a multiple of 64 that are initialised, but to no particular values.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
    /// Without one, the bytes come from the heap.
    mapping: Option<Mapping>,
}

// SAFETY: a block owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Block {}
// SAFETY: a shared block gives only shared access.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) fn new(len: usize) -> Result<Block, RunError> {
        let block = if len < LARGE {
            // SAFETY: the layout's size is not zero.
            let start = unsafe { std::alloc::alloc_zeroed(heap_layout(len)) };
            NonNull::new(start).map(|start| Block { start, len, mapping: None })
        } else {
            let mapping = Block::mapped_bytes(len).and_then(|rounded| {
                Mapping::spare(rounded).or_else(|| Mapping::new(rounded)).or_else(|| {
                    release_spare_memory();
                    Mapping::new(rounded)
                })
            });
            mapping.map(|mapping| Block { start: mapping.start, len, mapping: Some(mapping) })
        };
        block.ok_or(RunError::OutOfMemory(len))
    }

    /// The size of the mapping that holds a large block of `len` bytes.
    pub(super) fn mapped_bytes(len: usize) -> Option<usize> {
        // With few sizes, an array whose length changes a little in each round finds a spare block.
        let step = if len <= SPARE_BYTES / 4 { len.next_power_of_two() / SIZES } else { 0 };
        len.checked_next_multiple_of(step.max(LARGE))
    }

    /// Frees the block without keeping its pages for another.
    pub(crate) fn discard(mut self) {
        if self.mapping.take().is_some() {
            std::mem::forget(self);
        }
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }
}

fn heap_layout(len: usize) -> Layout {
    Layout::from_size_align(len.max(1), ALIGNMENT).expect("heap blocks are small")
}

impl std::ops::Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block owns `len` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block owns `len` initialised bytes, and is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.mapping.take() {
            Some(mapping) => mapping.recycle(),
            // SAFETY: the bytes were allocated with this layout.
            None => unsafe { std::alloc::dealloc(self.start.as_ptr(), heap_layout(self.len)) },
        }
    }
}
