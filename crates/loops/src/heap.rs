//! What compiled code refers to: the memory of its arrays, and objects of its host.
//!
//! Compiled code counts no references. Now and then, whatever its frame does not hold is freed.

use std::ptr::NonNull;

use partita_base::DType;
use smallvec::SmallVec;

use crate::ArrayWords;

/// The bytes between two collections. So few keep the arrays of a round in cache.
const COLLECTED_AFTER: usize = 96 << 10;
/// What an entry counts as, beside its memory.
const ENTRY_BYTES: usize = 128;
/// Larger arrays are left to NumPy, which takes their pages only as they are touched.
const MOST_BYTES: usize = 256 << 20;
const MOST_SPARE_BYTES: usize = 32 << 20;

/// The number of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub u64);

/// Memory from C's allocator.
struct Memory(NonNull<u8>);

// SAFETY: it is plain memory with one owner.
unsafe impl Send for Memory {}
// SAFETY: nothing is reached through a shared reference to it.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it came from C's allocator, and is freed once.
        unsafe { libc::free(self.0.as_ptr().cast()) }
    }
}

/// An array that compiled code has made.
pub struct Block {
    memory: Memory,
    class: usize,
    pub dtype: DType,
    pub shape: SmallVec<[usize; 3]>,
    pub strides: SmallVec<[isize; 3]>,
}

impl Block {
    /// The first element. The caller must give it to C's `free`.
    pub fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self.memory).0.as_ptr()
    }
}

enum Entry {
    Free,
    Block(Block),
    /// The host's own number for an object.
    Object(usize),
    /// It is another heap's, under the same number.
    Lent,
}

#[derive(Default)]
pub struct Heap {
    entries: Vec<Entry>,
    is_marked: Vec<bool>,
    vacant: Vec<usize>,
    /// Freed memory, by its class of size.
    spare: Vec<Vec<Memory>>,
    spare_bytes: usize,
    new_bytes: usize,
    /// The objects that are no longer needed, for the host to release.
    pub released: Vec<usize>,
}

/// Four classes for each power of two, from 64 bytes up.
fn class_of(bytes: usize) -> usize {
    let last = bytes.max(64) - 1;
    let shift = last.ilog2() as usize - 2;
    4 * shift + (last >> shift) - 19
}

fn bytes_of(class: usize) -> usize {
    (4 + class % 4) << (class / 4 + 4)
}

impl Heap {
    // Inlined, so that the entry is built in its place.
    #[inline(always)]
    fn insert(&mut self, entry: Entry, bytes: usize) -> Owner {
        self.new_bytes += bytes + ENTRY_BYTES;
        let at = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::Free);
            self.entries.len() - 1
        });
        self.entries[at] = entry;
        Owner(at as u64)
    }

    /// Keeps an object of the host's, which takes about so many bytes.
    pub fn hold(&mut self, object: usize, bytes: usize) -> Owner {
        self.insert(Entry::Object(object), bytes)
    }

    #[inline]
    pub fn known_object(&self, owner: Owner) -> Option<usize> {
        if let Entry::Object(object) = self.entries[owner.0 as usize] { Some(object) } else { None }
    }

    /// The host's object for an entry. `adopt` makes one of an array that has none yet.
    #[inline]
    pub fn object<E>(
        &mut self,
        owner: Owner,
        adopt: impl FnOnce(Block) -> Result<usize, E>,
    ) -> Result<usize, E> {
        if let Some(object) = self.known_object(owner) {
            return Ok(object);
        }
        let entry = &mut self.entries[owner.0 as usize];
        let object = match std::mem::replace(entry, Entry::Free) {
            Entry::Object(object) => object,
            Entry::Block(block) => adopt(block)?,
            Entry::Free | Entry::Lent => panic!("the frame holds an entry that was freed"),
        };
        *entry = Entry::Object(object);
        Ok(object)
    }

    /// A new array with unset elements. `strides` leave no gaps.
    #[inline(always)]
    pub(crate) fn allocate<'a>(
        &mut self,
        dtype: DType,
        shape: &'a [usize],
        strides: &'a [isize],
    ) -> Option<ArrayWords<'a>> {
        let bytes = shape.iter().try_fold(dtype.size(), |all, &len| all.checked_mul(len.max(1)));
        let class = class_of(bytes.filter(|&bytes| bytes <= MOST_BYTES)?);
        let memory = match self.spare.get_mut(class).and_then(Vec::pop) {
            Some(memory) => {
                self.spare_bytes -= bytes_of(class);
                memory
            }
            None => new_memory(bytes_of(class))?,
        };
        let data = memory.0.as_ptr();
        let (own_shape, own_strides) = (SmallVec::from_slice(shape), SmallVec::from_slice(strides));
        let block = Block { memory, class, dtype, shape: own_shape, strides: own_strides };
        let owner = self.insert(Entry::Block(block), bytes_of(class));
        Some(ArrayWords { owner, origin: 0, data, shape, strides })
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.new_bytes >= COLLECTED_AFTER
    }

    /// Frees every entry but those that `roots` visits.
    pub(crate) fn collect(&mut self, roots: impl FnOnce(&mut dyn FnMut(Owner))) {
        self.is_marked.clear();
        self.is_marked.resize(self.entries.len(), false);
        roots(&mut |owner| self.is_marked[owner.0 as usize] = true);
        for (at, entry) in self.entries.iter_mut().enumerate() {
            if self.is_marked[at] || matches!(entry, Entry::Lent) {
                continue;
            }
            match std::mem::replace(entry, Entry::Free) {
                Entry::Free | Entry::Lent => continue,
                Entry::Object(object) => self.released.push(object),
                Entry::Block(Block { memory, class, .. })
                    if self.spare_bytes < MOST_SPARE_BYTES =>
                {
                    if self.spare.len() <= class {
                        self.spare.resize_with(class + 1, Vec::new);
                    }
                    self.spare[class].push(memory);
                    self.spare_bytes += bytes_of(class);
                }
                Entry::Block(_) => {}
            }
            self.vacant.push(at);
        }
        self.new_bytes = 0;
    }

    /// A heap for another thread, which may refer to this one's entries.
    pub(crate) fn for_worker(&self) -> Heap {
        Heap::lent(self.entries.len())
    }

    /// A heap whose first entries are another's.
    pub(crate) fn lent(entries: usize) -> Heap {
        Heap { entries: (0..entries).map(|_| Entry::Lent).collect(), ..Heap::default() }
    }

    /// Moves an entry here from a worker's heap.
    pub(crate) fn take_from(&mut self, worker: &mut Heap, owner: Owner) -> Owner {
        match std::mem::replace(&mut worker.entries[owner.0 as usize], Entry::Lent) {
            Entry::Block(block) => {
                let bytes = bytes_of(block.class);
                self.insert(Entry::Block(block), bytes)
            }
            Entry::Free | Entry::Object(_) | Entry::Lent => owner,
        }
    }

    /// Frees everything. The objects are then all in `released`.
    pub fn clear(&mut self) {
        self.collect(|_| {});
    }
}

#[cold]
fn new_memory(bytes: usize) -> Option<Memory> {
    let mut address = std::ptr::null_mut();
    let alignment = if bytes >= 512 { 64 } else { 16 };
    // SAFETY: the alignment is a power of two, and a multiple of a pointer's size.
    let status = unsafe { libc::posix_memalign(&raw mut address, alignment, bytes) };
    NonNull::new(address.cast()).filter(|_| status == 0).map(Memory)
}

#[cfg(test)]
mod tests {
    use super::{bytes_of, class_of};

    #[test]
    fn a_class_is_the_smallest_that_holds_the_size() {
        for bytes in (1..5000).chain([1 << 20, (1 << 20) + 1, 256 << 20]) {
            let class = class_of(bytes);
            assert!(bytes_of(class) >= bytes && (class == 0 || bytes_of(class - 1) < bytes));
        }
    }
}
