//! A file that takes its name in one step, once it is whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::{FileError, FileProblem, at_path, hidden, require_regular, system};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// What will replace the file at a path. Dropping it unpublished leaves nothing behind.
#[derive(Debug)]
pub struct Draft {
    path: PathBuf,
    /// The path with its links followed.
    target: PathBuf,
    file: File,
    /// That of its hidden name, which an unnamed file takes only for a moment.
    number: u64,
    state: Mutex<State>,
}

/// How another process on the same host finds a draft that has no name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DraftAddress {
    host: u32,
    process: u32,
    descriptor: i32,
    /// The device and the inode of each.
    file: (u64, u64),
    folder: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Unnamed,
    Hidden,
    /// It is published, discarded, or another process's to settle.
    Settled,
}

impl Draft {
    /// Where the system allows, it has no name, so that not even a kill leaves it behind.
    pub fn new(path: &Path) -> Result<Draft, FileError> {
        Draft::create(path, system::unnamed_file)
    }

    /// One that other processes can [join](Draft::join), by its [number](Draft::number).
    pub(super) fn shared(path: &Path) -> Result<Draft, FileError> {
        Draft::create(path, |_| None)
    }

    fn create(path: &Path, unnamed: fn(&Path) -> Option<File>) -> Result<Draft, FileError> {
        at_path(path, || {
            let target = follow_links(path)?;
            let older = older_permissions(&target)?;
            let folder = target.parent().unwrap_or(&target);
            hidden::sweep_if_due(folder);
            let ((file, number), state) = match unnamed(folder) {
                Some(file) => ((file, hidden::new_number()), State::Unnamed),
                None => (hidden::create(&target)?, State::Hidden),
            };
            let draft = Draft { path: path.into(), target, file, number, state: state.into() };
            older.map_or(Ok(()), |permissions| draft.file.set_permissions(permissions))?;
            Ok(draft)
        })
    }

    /// Opens the draft that another process has made, and will settle.
    pub(super) fn join(path: &Path, number: u64) -> Result<Draft, FileError> {
        at_path(path, || {
            let target = follow_links(path)?;
            let file = File::options().write(true).open(hidden::name(&target, number));
            let file = file.map_err(|error| {
                let advice = "all ranks must save to one folder, on a file system that they share";
                io::Error::new(error.kind(), format!("{error}; {advice}"))
            })?;
            Ok(Draft { path: path.into(), target, file, number, state: State::Settled.into() })
        })
    }

    /// `None` if it has a name.
    pub fn address(&self) -> Option<DraftAddress> {
        let state = *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (state == State::Unnamed).then_some(DraftAddress {
            host: *hidden::HOST,
            process: std::process::id(),
            descriptor: self.file.as_raw_fd(),
            file: inode(self.file.metadata())?,
            folder: inode(self.target.parent()?.metadata())?,
        })
    }

    /// Opens the unnamed draft that another process has made for `path`, and will settle. `None` if
    /// that process is on another host or hidden from this one, or means another folder.
    pub fn reach(path: &Path, address: DraftAddress) -> Option<Draft> {
        let target = follow_links(path).ok()?;
        let link = PathBuf::from(format!("/proc/{}/fd/{}", address.process, address.descriptor));
        let is_same = address.host == *hidden::HOST
            && inode(target.parent()?.metadata())? == address.folder
            && inode(link.metadata())? == address.file;
        let file = is_same.then(|| File::options().write(true).open(link))?.ok()?;
        (inode(file.metadata())? == address.file).then_some(())?;
        Some(Draft { path: path.into(), target, file, number: 0, state: State::Settled.into() })
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Opens it again, for reading. Only then does NFS show what other hosts have written.
    pub(super) fn reopen(&self) -> io::Result<File> {
        match File::open(hidden::name(&self.target, self.number)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
            }
            named => named,
        }
    }

    /// Whether it has a name, by which processes on other hosts may have joined it.
    pub(super) fn is_named(&self) -> bool {
        hidden::name(&self.target, self.number).exists()
    }

    /// Gives the file its name, if this process created it.
    pub fn publish(&self) -> Result<(), FileError> {
        at_path(&self.path, || {
            let name = hidden::name(&self.target, self.number);
            match self.settle() {
                State::Settled => return Ok(()),
                State::Hidden => {}
                // Only a rename replaces a file in one step, and that needs a name to start from.
                State::Unnamed => {
                    hidden::claim(&self.file);
                    system::name_file(&self.file, &name)?;
                }
            }
            let renamed = fs::rename(&name, &self.target);
            // The claim is on a hidden file, and must not hold up those who lock the real one.
            let _ = self.file.unlock();
            Ok(renamed.inspect_err(|_| drop(fs::remove_file(&name)))?)
        })
    }

    /// Gives the file up, if this process created it and has not published it.
    pub fn discard(&self) {
        if self.settle() == State::Hidden {
            // The error that led here is the one to report.
            let _ = fs::remove_file(hidden::name(&self.target, self.number));
        }
    }

    fn settle(&self) -> State {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut state, State::Settled)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.discard();
    }
}

fn inode(metadata: io::Result<fs::Metadata>) -> Option<(u64, u64)> {
    metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Those of the file at `target`, if there is one. Fails unless we may write to that file, since
/// renaming would replace even a protected one.
fn older_permissions(target: &Path) -> Result<Option<fs::Permissions>, FileProblem> {
    match target.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        older => require_regular(&older?)?,
    }
    match File::options().write(true).open(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        writable => Ok(Some(writable?.metadata()?.permissions())),
    }
}

/// The name that writing to `path` would reach, which need not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}
