//! A `.npy` file that tasks write as a draft, and that takes its own name when whole.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use partita_base::{ArrayType, DType, IndexMap, Strides, dense_strides};

use super::{Destination, Draft, FileError, FileProblem, Staging, at_path, header, runs};

/// Where one call saves one array. One process creates and publishes it, and others may join in
/// between. Dropping it unpublished leaves nothing behind.
#[derive(Debug)]
pub struct NewFile {
    path: PathBuf,
    staging: Option<Staging>,
    open: OnceLock<Open>,
}

#[derive(Debug)]
struct Open {
    draft: Arc<Draft>,
    offset: u64,
    strides: Strides,
}

impl NewFile {
    /// Touches nothing yet.
    pub fn new(destination: impl Into<Destination>) -> NewFile {
        let Destination { path, staging } = destination.into();
        let path = std::path::absolute(&path).unwrap_or(path);
        NewFile { path, staging, open: OnceLock::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the draft, for this process alone.
    pub fn create(&self, ty: &ArrayType) -> Result<(), FileError> {
        self.begin(Draft::new(&self.path)?, ty)
    }

    /// Makes the draft, and gives the number by which other processes find it.
    pub fn create_shared(&self, ty: &ArrayType) -> Result<u64, FileError> {
        let draft = Draft::shared(&self.path)?;
        let number = draft.number();
        self.begin(draft, ty).map(|()| number)
    }

    /// Opens the draft that another process has made.
    pub fn join(&self, ty: &ArrayType, number: u64) -> Result<(), FileError> {
        self.adopt(Draft::join(&self.path, number)?, ty)
    }

    /// Takes a draft that another process has made.
    pub fn adopt(&self, draft: Draft, ty: &ArrayType) -> Result<(), FileError> {
        at_path(&self.path, || self.hold(draft, ty))
    }

    /// Takes a draft that this process has made, and writes its header.
    pub fn begin(&self, draft: Draft, ty: &ArrayType) -> Result<(), FileError> {
        at_path(&self.path, || {
            let header = header::write(ty);
            draft.file().write_all(&header)?;
            draft.file().set_len((header.len() + ty.bytes()) as u64)?;
            self.hold(draft, ty)
        })
    }

    fn hold(&self, draft: Draft, ty: &ArrayType) -> Result<(), FileProblem> {
        let (offset, element_bytes) = (header::write(ty).len() as u64, ty.dtype.size());
        let strides = dense_strides(&ty.shape).iter().map(|s| s * element_bytes as isize).collect();
        let held = self.open.set(Open { draft: Arc::new(draft), offset, strides });
        held.map_err(|_| FileProblem::Format("each call needs a `NewFile` of its own".into()))
    }

    fn opened(&self) -> Result<&Open, FileProblem> {
        self.open.get().ok_or_else(|| FileProblem::Format("the file has not been created".into()))
    }

    /// Writes a non-empty view of the array from memory with `strides`, in elements. `memory`
    /// gives the bytes at an offset from the view's first element.
    pub(crate) fn write<'a>(
        &self,
        view: &IndexMap,
        (dtype, strides): (DType, &[isize]),
        memory: impl Fn(isize, usize) -> &'a [u8],
    ) -> Result<(), FileError> {
        at_path(&self.path, || {
            let open = self.opened()?;
            let runs = runs::of_view(view, (open.offset, &open.strides), strides, dtype.size());
            for start in runs.rows() {
                for (to, from) in (0..runs.row.len).map(|index| runs.row.step(start, index)) {
                    open.draft.file().write_all_at(memory(from, runs.bytes), to as u64)?;
                }
            }
            Ok(())
        })
    }

    /// Waits until this process's writes are stored. Some file systems report a full disk only now.
    pub fn flush(&self) -> Result<(), FileError> {
        at_path(&self.path, || {
            let draft = &self.opened()?.draft;
            // What is staged need only reach the other hosts.
            let may_stay_cached = self.staging.is_some() && !draft.is_named();
            Ok(if may_stay_cached { Ok(()) } else { draft.file().sync_data() }?)
        })
    }

    /// Gives the file its name, in one step, if this process created it. Or else stages it.
    pub fn publish(&self) -> Result<(), FileError> {
        let Some(Open { draft, .. }) = self.open.get() else { return Ok(()) };
        let Some(staging) = &self.staging else { return draft.publish() };
        staging.receive(draft.clone());
        Ok(())
    }

    /// Gives the draft up, if this process created it and has not published or staged it.
    pub fn discard(&self) {
        if let Some(open) = self.open.get().filter(|open| Arc::strong_count(&open.draft) == 1) {
            open.draft.discard();
        }
    }
}
