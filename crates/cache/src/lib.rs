//! Keeps on disk what was slow to make. A cache that cannot be read or written only costs time.
//!
//! Any number of processes, on any hosts, may share a folder: an entry appears whole, by a rename.

#![forbid(unsafe_code)]

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use xxhash_rust::xxh3::xxh3_128_with_seed;

/// The bytes that a folder may take, unless its user says otherwise.
pub const USUAL_BYTES: u64 = 1 << 30;

/// Each write lists the folder.
const MOST_ENTRIES: usize = 4096;

/// A process that has been stopped may keep its turn for ever.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);

/// A folder of entries, from which those that were used longest ago leave.
#[derive(Clone, Debug)]
pub struct Cache {
    pub folder: PathBuf,
    pub most_bytes: u64,
}

impl Cache {
    /// The folder `name` under `PARTITA_CACHE_DIR`, or else under the user's cache folder.
    pub fn named(name: &str) -> Option<Cache> {
        let folder =
            |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let users = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let root = folder("PARTITA_CACHE_DIR").or_else(|| Some(users()?.join("partita")))?;
        Some(Cache { folder: root.join(name), most_bytes: USUAL_BYTES })
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.bin"))
    }

    /// What was written under `key`, which is a hash of all that it depends on, unless it is damaged.
    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        let path = self.path(key);
        // Opening a pipe would block.
        fs::metadata(&path)
            .ok()
            .filter(|found| found.is_file() && found.len() <= self.most_bytes)?;
        let mut bytes = fs::read(&path).ok()?;
        let (found, contents) = bytes.split_first_chunk()?;
        (*found == checksum(key, contents)).then_some(())?;
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        bytes.drain(..size_of::<u128>());
        Some(bytes)
    }

    /// Other processes see the old entry or the new one, whole.
    pub fn write(&self, key: u128, contents: &[u8]) {
        static WRITTEN: AtomicU64 = AtomicU64::new(0);
        let bytes = [&checksum(key, contents), contents].concat();
        if bytes.len() as u64 > self.most_bytes {
            return;
        }
        let count = WRITTEN.fetch_add(1, Ordering::Relaxed);
        // Hosts that share the folder may have equal process ids.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = self.path(key).with_extension(format!("{}-{count}-{time}", std::process::id()));
        let written = self
            .create_folder()
            .and_then(|()| fs::write(&draft, bytes))
            .and_then(|()| fs::rename(&draft, self.path(key)));
        if written.is_err() {
            let _ = fs::remove_file(draft);
        }
        self.trim();
    }

    /// Makes other processes that ask wait until the file is dropped, or their patience ends.
    pub fn turn(&self) -> Option<File> {
        self.create_folder().ok()?;
        // With `read`, a pipe of this name does not block.
        let mut options = File::options();
        let file =
            options.read(true).append(true).create(true).open(self.folder.join("lock")).ok()?;
        let began = Instant::now();
        while let Err(TryLockError::WouldBlock) = file.try_lock()
            && began.elapsed() < PATIENCE
        {
            std::thread::sleep(POLL);
        }
        Some(file)
    }

    /// Entries tell of the user's programs, and are trusted to compute them.
    fn create_folder(&self) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    /// Drafts that a killed process has left go in the same way.
    fn trim(&self) {
        let listed = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let ours = listed.filter(|entry| is_ours(&entry.path())).filter_map(|entry| {
            let found = entry.metadata().ok()?;
            Some((found.modified().ok()?, found.len(), entry.path()))
        });
        let mut entries: Vec<_> = ours.collect();
        entries.sort_unstable();
        let mut total: u64 = 0;
        for (newer, (_, bytes, path)) in entries.into_iter().rev().enumerate() {
            total = total.saturating_add(bytes);
            if total > self.most_bytes || newer >= MOST_ENTRIES {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn is_ours(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    stem.len() == 32 && stem.iter().all(u8::is_ascii_hexdigit)
}

/// A driver may crash on a damaged binary. The seed tells an entry that was given another's name.
fn checksum(key: u128, contents: &[u8]) -> [u8; 16] {
    xxh3_128_with_seed(contents, key as u64).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_used_longest_ago_leave_and_other_files_stay() {
        let folder = std::env::temp_dir().join(format!("partita-cache-{}", std::process::id()));
        let cache = Cache { folder: folder.clone(), most_bytes: 3 * (16 + 100) };
        for key in 1..=3 {
            cache.write(key, &[key as u8; 100]);
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(key as u64);
            File::open(cache.path(key)).unwrap().set_modified(long_ago).unwrap();
        }
        fs::write(folder.join("notes.txt"), [0; 1000]).unwrap();
        assert_eq!(cache.read(1), Some(vec![1; 100]));
        cache.write(4, &[4; 100]);
        cache.write(5, &[5; 1000]);
        let found = [1, 2, 3, 4, 5].map(|key| cache.read(key).is_some());
        assert_eq!(found, [true, false, true, true, false]);
        assert!(folder.join("notes.txt").exists());

        fs::rename(cache.path(3), cache.path(4)).unwrap();
        fs::write(cache.path(1), b"cut").unwrap();
        assert_eq!((cache.read(1), cache.read(4)), (None, None));
        fs::remove_dir_all(folder).unwrap();
    }
}
