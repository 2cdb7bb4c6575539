//! Lets a loaded library answer to a second name.
//!
//! mpi4py's wheels ask for `libmpi.so.12`, but Debian calls MPICH `libmpich.so.12`. The loader
//! takes any loaded object that bears the wanted name, and then finds the functions in the global
//! scope. So we load an object that has that name, depends on the real library, and holds nothing.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::abi::open_file;
use crate::segment::anonymous_file;

/// Does nothing if `name` is taken. A failure is ignored: only mpi4py needs the name, and it then
/// reports the missing library as it would without us.
pub(super) fn provide(name: &str, library: &Path) {
    if open_file(Path::new(name), libc::RTLD_NOLOAD).is_err() {
        load(name, library);
    }
}

fn load(name: &str, library: &Path) -> Option<()> {
    let mut header = [0; 64];
    File::open(library).ok()?.read_exact(&mut header).ok()?;
    let mut file = anonymous_file(c"partita-mpi-alias")?;
    file.write_all(&empty_object(header, name, library)).ok()?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    open_file(Path::new(&path), libc::RTLD_LOCAL).ok()?.into_raw();
    // The loader knows the object by its path too, so no other file may get this descriptor.
    std::mem::forget(file);
    Some(())
}

/// An ELF64 shared object for the machine that `header` describes.
fn empty_object(header: [u8; 64], name: &str, library: &Path) -> Vec<u8> {
    const DT_NEEDED: u64 = 1;
    const DT_HASH: u64 = 4;
    const DT_STRTAB: u64 = 5;
    const DT_SYMTAB: u64 = 6;
    const DT_STRSZ: u64 = 10;
    const DT_SYMENT: u64 = 11;
    const DT_SONAME: u64 = 14;
    const SEGMENTS: u64 = 64;
    const DYNAMIC: u64 = SEGMENTS + 3 * 56;
    const SYMBOLS: u64 = DYNAMIC + 8 * 16;
    const HASH: u64 = SYMBOLS + 24;
    const STRINGS: u64 = HASH + 16;

    let strings = [b"", name.as_bytes(), library.as_os_str().as_bytes(), b""].join(&0);
    let mut object = header.to_vec();
    // No entry point and no sections, and three segments straight after the header.
    object[24..48].copy_from_slice(&[0, SEGMENTS, 0].map(u64::to_ne_bytes).concat());
    object[56..64].copy_from_slice(&[3, 0, 0, 0].map(u16::to_ne_bytes).concat());
    for (kind, start, len, align) in [
        (libc::PT_LOAD, 0, STRINGS + strings.len() as u64, 1 << 16),
        (libc::PT_DYNAMIC, DYNAMIC, SYMBOLS - DYNAMIC, 8),
        (libc::PT_GNU_STACK, 0, 0, 16),
    ] {
        object.extend([kind, libc::PF_R | libc::PF_W].map(u32::to_ne_bytes).concat());
        object.extend([start, start, start, len, len, align].map(u64::to_ne_bytes).concat());
    }
    let dynamic = [
        [DT_SONAME, 1],
        [DT_NEEDED, name.len() as u64 + 2],
        [DT_HASH, HASH],
        [DT_STRTAB, STRINGS],
        [DT_STRSZ, strings.len() as u64],
        [DT_SYMTAB, SYMBOLS],
        [DT_SYMENT, HASH - SYMBOLS],
        [0, 0],
    ];
    object.extend(dynamic.into_iter().flatten().flat_map(u64::to_ne_bytes));
    // The null symbol, and a hash table with one empty bucket.
    object.resize(HASH as usize, 0);
    object.extend([1, 1, 0, 0].map(u32::to_ne_bytes).concat());
    object.extend(strings);
    object
}
