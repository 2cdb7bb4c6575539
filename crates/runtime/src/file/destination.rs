//! Where a call saves an array.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use partita_base::Shape;

use super::strided::StridedArray;
use super::{Draft, FileError, StoredArray};

/// A `.npy` file at `path`, or with `staging` a draft beside `path` that never takes its name.
#[derive(Clone, Debug)]
pub struct Destination {
    pub path: PathBuf,
    pub staging: Option<Staging>,
}

impl<P: AsRef<Path>> From<P> for Destination {
    fn from(path: P) -> Destination {
        Destination { path: path.as_ref().into(), staging: None }
    }
}

impl From<&Destination> for Destination {
    fn from(destination: &Destination) -> Destination {
        destination.clone()
    }
}

/// Receives a whole draft in place of its publication, so that the host program can put the array
/// in a format of its own. The draft goes when the last clone does, or is cleared.
#[derive(Clone, Debug)]
pub struct Staging {
    draft: Arc<Mutex<Option<Arc<Draft>>>>,
    pub(super) cell: Shape,
}

impl Staging {
    /// The draft holds the array in boxes of the shape `cell`, each gapless and of full size. So its
    /// axes are those of the grid of cells, and then those of a cell.
    pub fn new(cell: &[usize]) -> Staging {
        Staging { draft: Arc::default(), cell: cell.iter().map(|&len| len.max(1)).collect() }
    }

    fn replace(&self, draft: Option<Arc<Draft>>) {
        *self.draft.lock().unwrap_or_else(PoisonError::into_inner) = draft;
    }

    pub(super) fn receive(&self, draft: Arc<Draft>) {
        self.replace(Some(draft));
    }

    /// What all ranks have written, unless the call has failed or did not come to the save.
    pub fn array(&self) -> Result<Option<StoredArray>, FileError> {
        let draft = self.draft.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(draft.as_deref().map(StridedArray::of_draft).transpose()?.map(StoredArray::from))
    }

    pub fn clear(&self) {
        self.replace(None);
    }
}
