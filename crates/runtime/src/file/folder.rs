//! A hidden folder in which a library prepares what is to be saved.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{FileError, at_path, hidden, system};

/// Dropping it removes all that it holds. After a kill, a later save beside it does that.
#[derive(Debug)]
pub struct HiddenFolder {
    /// A hidden file, whose lock says that the folder is in use.
    marker: PathBuf,
    _claim: File,
}

impl HiddenFolder {
    /// Makes one in the folder that `target` is in.
    pub fn beside(target: &Path) -> Result<HiddenFolder, FileError> {
        at_path(target, || {
            hidden::sweep_if_due(target.parent().unwrap_or(target));
            let (claim, number) = hidden::create(target)?;
            let folder = HiddenFolder { marker: hidden::name(target, number), _claim: claim };
            fs::create_dir(folder.path())?;
            Ok(folder)
        })
    }

    pub fn path(&self) -> PathBuf {
        hidden::folder_of(&self.marker)
    }

    pub fn remove(&self) {
        // What cannot be removed now is left to a sweep.
        let _ = hidden::remove(&self.marker);
    }
}

impl Drop for HiddenFolder {
    fn drop(&mut self) {
        self.remove();
    }
}

/// Gives each of two folders the other's name, in one step. Not every file system can.
pub fn exchange_folders(one: &Path, other: &Path) -> io::Result<()> {
    system::exchange(one, other)
}
