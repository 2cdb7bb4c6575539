//! An array that stays in its file, whichever way it is laid out there.

use std::fmt::Debug;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use partita_base::{ArrayType, DType, IndexMap, Strides};

use super::strided::StridedArray;
use super::{FileError, FileProblem, at_path};

/// Reads an array that only a library of the host program understands, such as a compressed one.
/// Cores call it at the same time.
pub trait Decoder: Debug + Send + Sync {
    /// Fills `target` with a non-empty view of the array: gapless, in C order and in native bytes.
    fn read(&self, view: &IndexMap, target: &mut [u8]) -> Result<(), FileProblem>;

    /// Fails if the array has been written to since it was opened.
    fn check_unchanged(&self) -> Result<(), FileProblem>;
}

/// An array that stays in its file. It keeps reading the file that it opened, even if another
/// takes that one's name, unless it is [renewed](StoredArray::renew).
#[derive(Clone, Debug)]
pub struct StoredArray {
    storage: Storage,
    /// Tells apart what the path and the layout do not.
    version: String,
}

#[derive(Clone, Debug)]
enum Storage {
    Strided(StridedArray),
    Encoded { path: PathBuf, ty: ArrayType, decoder: Arc<dyn Decoder> },
}

impl From<StridedArray> for StoredArray {
    fn from(array: StridedArray) -> StoredArray {
        StoredArray { storage: Storage::Strided(array), version: String::new() }
    }
}

impl StoredArray {
    /// Opens a `.npy` file, and reads only its header.
    pub fn open(path: impl AsRef<Path>) -> Result<StoredArray, FileError> {
        StridedArray::open(path.as_ref()).map(StoredArray::from)
    }

    /// Opens the elements that lie in any file from `offset` on, with `strides`, both in bytes.
    /// The file must be the one numbered `inode`.
    pub fn open_strided(
        path: &Path,
        inode: u64,
        ty: ArrayType,
        place: (u64, Strides),
        swapped: bool,
    ) -> Result<StoredArray, FileError> {
        StridedArray::open_strided(path, inode, ty, place, swapped).map(StoredArray::from)
    }

    /// The array that `decoder` reads.
    pub fn encoded(path: PathBuf, ty: ArrayType, decoder: Arc<dyn Decoder>) -> StoredArray {
        StoredArray { storage: Storage::Encoded { path, ty, decoder }, version: String::new() }
    }

    /// Makes `version` part of its [identity](StoredArray::identity).
    #[must_use]
    pub fn with_version(self, version: String) -> StoredArray {
        StoredArray { version, ..self }
    }

    fn strided(&self) -> Option<&StridedArray> {
        match &self.storage {
            Storage::Strided(array) => Some(array),
            Storage::Encoded { .. } => None,
        }
    }

    /// Turns to the `.npy` file that its path names now, which must have the same header.
    pub fn renew(&self) -> Result<(), FileError> {
        self.strided().map_or(Ok(()), StridedArray::renew)
    }

    pub fn path(&self) -> &Path {
        match &self.storage {
            Storage::Strided(array) => array.path(),
            Storage::Encoded { path, .. } => path,
        }
    }

    pub fn ty(&self) -> &ArrayType {
        match &self.storage {
            Storage::Strided(array) => array.ty(),
            Storage::Encoded { ty, .. } => ty,
        }
    }

    pub fn is_encoded(&self) -> bool {
        self.strided().is_none()
    }

    /// Whether the first axis varies fastest in the file, and that differs from C order.
    pub fn is_fortran_order(&self) -> bool {
        self.strided().is_some_and(StridedArray::is_fortran_order)
    }

    /// The same elements with the axes reversed.
    ///
    /// # Panics
    /// If it is encoded.
    pub fn transposed(self) -> StoredArray {
        let Storage::Strided(array) = self.storage else { panic!("a decoder has one order") };
        StoredArray { storage: Storage::Strided(array.transposed()), ..self }
    }

    /// What is equal in processes that opened the same array.
    pub fn identity(&self) -> impl std::hash::Hash {
        (self.path(), &self.version, self.strided().map(StridedArray::identity))
    }

    /// Fails if the file has been written to since it was opened.
    pub(crate) fn check_unchanged(&self) -> Result<(), FileError> {
        match &self.storage {
            Storage::Strided(array) => array.check_unchanged(),
            Storage::Encoded { path, decoder, .. } => at_path(path, || decoder.check_unchanged()),
        }
    }

    /// Fills `target` with a non-empty view of the array, gapless and in C order. Calls `on_miss`
    /// before it waits for [stretches](StoredArray::stretches) that the system may not have cached.
    pub(crate) fn read(
        &self,
        view: &IndexMap,
        target: &mut [u8],
        on_miss: Option<&dyn Fn()>,
    ) -> Result<(), FileError> {
        match &self.storage {
            Storage::Strided(array) => array.read(view, target, on_miss),
            Storage::Encoded { path, decoder, .. } => {
                at_path(path, || decoder.read(view, target))?;
                if self.ty().dtype == DType::Bool {
                    target.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
                }
                Ok(())
            }
        }
    }

    /// The ranges of the file that reading `view` is known to touch, in order, each with the
    /// number of the view's bytes that it stands for.
    pub(super) fn stretches(
        &self,
        view: &IndexMap,
    ) -> impl Iterator<Item = (Range<u64>, usize)> + use<> {
        self.strided().map(|array| array.stretches(view)).into_iter().flatten()
    }

    /// Brings one of those ranges into the system's cache.
    pub(super) fn fetch(&self, bytes: Range<u64>, is_in_long_run: bool) {
        if let Some(array) = self.strided() {
            array.fetch(bytes, is_in_long_run);
        }
    }
}
