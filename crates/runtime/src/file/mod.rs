//! Arrays in files, read and written a box at a time. Nothing is mapped, so no page of a file
//! counts towards the process's memory.

mod destination;
mod draft;
mod folder;
mod header;
mod hidden;
mod new_file;
mod read_ahead;
mod runs;
mod step;
mod stored;
mod strided;
#[allow(unsafe_code)]
mod system;
#[cfg(test)]
mod tests;
mod whole;

use std::io;
use std::path::{Path, PathBuf};

pub use destination::{Destination, Staging};
pub use draft::{Draft, DraftAddress};
pub use folder::{HiddenFolder, exchange_folders};
pub use new_file::NewFile;
pub(crate) use read_ahead::{Reader, Reads};
pub use step::CallFiles;
pub(crate) use step::{FileId, FileStep};
pub use stored::{Decoder, StoredArray};

/// Why a file could not be loaded or saved.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: FileProblem,
}

#[derive(Debug, thiserror::Error)]
pub enum FileProblem {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file does not hold an array that a graph can use.
    #[error("{0}")]
    Format(String),
    #[error("the file changed while it was being read")]
    Changed,
    /// What a [`Decoder`] raised.
    #[error("{0}")]
    Host(crate::HostError),
}

/// Runs `action`, and names `path` in its error.
fn at_path<T>(
    path: &Path,
    action: impl FnOnce() -> Result<T, FileProblem>,
) -> Result<T, FileError> {
    action().map_err(|problem| FileError { path: path.into(), problem })
}

/// Opening a pipe would block, and renaming over a device would replace it.
fn require_regular(metadata: &std::fs::Metadata) -> Result<(), FileProblem> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR).into()),
        _ => Err(FileProblem::Format("this is not a regular file".into())),
    }
}
