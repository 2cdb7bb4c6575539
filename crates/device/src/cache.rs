//! Compiled kernels on disk. A cache that cannot be read or written only costs time.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

/// `kernels` under `PARTITA_CACHE_DIR`, or else under the user's cache folder.
pub fn kernel_cache_folder() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let users = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    Some(folder("PARTITA_CACHE_DIR").or_else(|| Some(users()?.join("partita")))?.join("kernels"))
}

/// The place of one binary. Its file holds a checksum and then the binary, since a driver may
/// crash on a damaged one.
pub(crate) struct Entry {
    path: PathBuf,
    key: u128,
}

impl Entry {
    /// `parts` are all that the binary depends on.
    pub(crate) fn new(parts: &[&str]) -> Option<Entry> {
        let key = xxh3_128(parts.join("\0").as_bytes());
        Some(Entry { path: kernel_cache_folder()?.join(format!("{key:032x}.bin")), key })
    }

    pub(crate) fn read(&self) -> Option<Vec<u8>> {
        let bytes = fs::read(&self.path).ok()?;
        let (checksum, binary) = bytes.split_first_chunk()?;
        (*checksum == self.checksum(binary)).then(|| binary.to_vec())
    }

    /// Other processes see the old file or the new one, whole.
    pub(crate) fn write(&self, binary: &[u8]) {
        static WRITTEN: AtomicU64 = AtomicU64::new(0);
        let count = WRITTEN.fetch_add(1, Ordering::Relaxed);
        // Hosts that share the folder may have equal process ids.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = self.path.with_extension(format!("{}-{count}-{time}", std::process::id()));
        let written = (self.path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&draft, [&self.checksum(binary), binary].concat()))
            .and_then(|()| fs::rename(&draft, &self.path));
        if written.is_err() {
            let _ = fs::remove_file(draft);
        }
    }

    fn checksum(&self, binary: &[u8]) -> [u8; 16] {
        xxh3_128_with_seed(binary, self.key as u64).to_le_bytes()
    }
}
