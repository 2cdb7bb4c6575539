//! Memory that other processes on the host can map.
//!
//! It is an anonymous file, reached through `/proc`. Unlike a named one it cannot outlive a job
//! that crashes, and is not limited by the size of `/dev/shm`.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Error, Result};

/// Pages that stay mapped while anyone holds them.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// Set if the bytes are not mapped here, but belong to this.
    holder: Option<Arc<dyn AsRef<[u8]> + Send + Sync>>,
}

// SAFETY: the pages are written only through a `Segment`, which holds them alone.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: usize, file: Option<&File>, protection: libc::c_int) -> io::Result<Mapping> {
        let (flags, descriptor) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
        };
        // SAFETY: the kernel chooses a free address.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), len.max(1), protection, flags, descriptor, 0)
        };
        match NonNull::new(start.cast()) {
            Some(mapped) if start != libc::MAP_FAILED => {
                Ok(Mapping { start: mapped, len, holder: None })
            }
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn over(holder: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Mapping {
        Mapping { start: NonNull::dangling(), len: 0, holder: Some(holder) }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        if let Some(holder) = &self.holder {
            return (**holder).as_ref();
        }
        // SAFETY: the pages are mapped and initialised, and nobody writes them while shared.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// For pages whose other parts are being written.
    ///
    /// # Safety
    /// Nobody may write this part while it is borrowed.
    pub(crate) unsafe fn part(&self, offset: usize, len: usize) -> &[u8] {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the range is mapped and initialised; the rest is the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().add(offset), len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.holder.is_some() {
            return;
        }
        // SAFETY: this is the range that was mapped, and nothing borrows it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len.max(1)) };
    }
}

/// Zeroed, page-aligned memory, to be filled and then made part of a [`Window`](crate::Window).
pub struct Segment {
    mapping: Mapping,
    file: Option<File>,
}

impl Segment {
    /// Ranks on this host will read it in place, if the system allows that.
    pub fn shared(len: usize) -> Result<Segment> {
        let file = (len > 0).then(|| anonymous_file(c"partita-window")).flatten();
        Segment::new(len, file.filter(|file| file.set_len(len as u64).is_ok()))
    }

    /// All other ranks will read it through messages.
    pub fn private(len: usize) -> Result<Segment> {
        Segment::new(len, None)
    }

    fn new(len: usize, file: Option<File>) -> Result<Segment> {
        let mapping = Mapping::new(len, file.as_ref(), libc::PROT_READ | libc::PROT_WRITE)
            .map_err(|error| Error::System(format!("cannot allocate {len} bytes: {error}")))?;
        Ok(Segment { mapping, file })
    }

    /// For many bytes this is quicker than a copy, which would fault in and zero each page first.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let range = offset..offset + bytes.len();
        match &self.file {
            Some(file) if bytes.len() >= 4096 && range.end <= self.len() => file
                .write_all_at(bytes, offset as u64)
                .map_err(|error| Error::System(format!("cannot fill shared memory: {error}")))?,
            _ => self[range].copy_from_slice(bytes),
        }
        Ok(())
    }

    pub(crate) fn address(&self) -> Option<Address> {
        self.file.as_ref().and_then(address_of)
    }

    /// Ends all writing. Others can map the memory for as long as the file stays open.
    pub(crate) fn freeze(self) -> (Arc<Mapping>, Option<File>) {
        (Arc::new(self.mapping), self.file)
    }
}

impl Deref for Segment {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.mapping.bytes()
    }
}

impl DerefMut for Segment {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the pages are writable, and nobody else reads the part that is written.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.start.as_ptr(), self.mapping.len) }
    }
}

/// A file in memory. The name shows in `/proc`, and nowhere else.
#[cfg(target_os = "linux")]
pub(crate) fn anonymous_file(name: &std::ffi::CStr) -> Option<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    unsafe {
        let descriptor = libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| std::os::fd::FromRawFd::from_raw_fd(descriptor))
    }
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file(_: &std::ffi::CStr) -> Option<File> {
    None
}

/// Where a segment's file can be found: process, descriptor, device and inode.
pub(crate) type Address = [u64; 4];

pub(crate) fn address_of(file: &File) -> Option<Address> {
    let facts = file.metadata().ok()?;
    Some([std::process::id().into(), file.as_raw_fd() as u64, facts.dev(), facts.ino()])
}

/// Maps a segment of another rank under the same kernel, read-only.
pub(crate) fn map_at([process, descriptor, device, inode]: Address, len: usize) -> Option<Mapping> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    // In another container the same process number is someone else's.
    let facts = std::fs::metadata(&path).ok()?;
    if (facts.dev(), facts.ino(), facts.len()) != (device, inode, len as u64) {
        return None;
    }
    Mapping::new(len, Some(&File::open(path).ok()?), libc::PROT_READ).ok()
}
