//! The hidden names of files that are being saved, and the removal of those whose writer has died.
//!
//! A writer locks its file, and the system drops the lock however the writer ends. Some shared
//! file systems keep locks on one host, so a name also says which host made it.

use std::fs::{self, DirEntry, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// Another host's file counts as abandoned once nothing has written to it for this long.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// Listing a folder at every save would take quadratic time to fill it.
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// Equal in the processes that share a kernel, and so see each other's locks.
pub(super) static HOST: LazyLock<u32> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let known = boot.get(..8).and_then(|digits| u32::from_str_radix(digits, 16).ok());
    known.unwrap_or_else(random)
});

fn random() -> u32 {
    RandomState::new().hash_one(std::process::id()) as u32
}

/// A number for a file of this host, which most likely no other has.
pub(super) fn new_number() -> u64 {
    u64::from(*HOST) << 32 | u64::from(random())
}

pub(super) fn name(target: &Path, number: u64) -> PathBuf {
    target.with_file_name(format!(".partita-{number:016x}.tmp"))
}

/// The folder that may belong to a hidden file.
pub(super) fn folder_of(file: &Path) -> PathBuf {
    file.with_extension("dir")
}

/// Removes a hidden file, and before it its folder.
pub(super) fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder_of(file)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::remove_file(file),
    }
}

fn number_of(entry: &DirEntry) -> Option<u64> {
    let name = entry.file_name();
    let rest = name.to_str()?.strip_prefix(".partita-")?;
    let digits = rest.strip_suffix(".tmp").or(rest.strip_suffix(".dir"))?;
    u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16)
}

/// Marks `file` as in use until it is closed. Where that fails, so does a sweep's test.
pub(super) fn claim(file: &File) {
    while file.lock().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {}
}

/// Makes and claims a hidden file beside `target`.
pub(super) fn create(target: &Path) -> io::Result<(File, u64)> {
    loop {
        let number = new_number();
        let file = match File::create_new(name(target, number)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            other => other?,
        };
        claim(&file);
        // A sweep may have come before the claim.
        if name(target, number).try_exists()? {
            return Ok((file, number));
        }
    }
}

/// As [`sweep`], unless this process has just done so.
pub(super) fn sweep_if_due(folder: &Path) {
    // It is only ever tried, so a lock that a fork left held stops nobody.
    static RECENT: Mutex<Vec<(PathBuf, Instant)>> = Mutex::new(Vec::new());
    const REMEMBERED: usize = 256;
    if let Ok(mut recent) = RECENT.try_lock() {
        recent.retain(|(_, time)| time.elapsed() < SWEEP_PERIOD);
        if recent.iter().any(|(swept, _)| swept == folder) {
            return;
        }
        recent.insert(0, (folder.into(), Instant::now()));
        recent.truncate(REMEMBERED);
    }
    sweep(folder);
}

/// Removes the hidden files in `folder` that nobody will publish, as far as it may.
pub(super) fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        remove_if_abandoned(&entry);
    }
}

fn remove_if_abandoned(entry: &DirEntry) -> Option<()> {
    let is_local = number_of(entry)? >> 32 == u64::from(*HOST);
    let listed = entry.metadata().ok()?;
    let idle = listed.modified().ok()?.elapsed().unwrap_or_default();
    (is_local || idle > ABANDONED_AFTER).then_some(())?;
    if listed.is_dir() {
        // A rank that had not yet heard of a failure may have made it again.
        let is_orphan = !entry.path().with_extension("tmp").try_exists().ok()?;
        return is_orphan.then(|| fs::remove_dir_all(entry.path()))?.ok();
    }
    listed.is_file().then_some(())?;
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().write(true).custom_flags(flags).open(entry.path()).ok()?;
    file.try_lock().ok()?;
    (file.metadata().ok()?.ino() == listed.ino()).then_some(())?;
    remove(&entry.path()).ok()
}
