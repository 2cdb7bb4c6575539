//! A `.npy` file that tasks write under a hidden name, and that takes its own name when whole.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use partita_base::{ArrayType, DType, IndexMap, Strides, dense_strides};

use super::{FileError, FileProblem, at_path, header, require_regular, runs};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// Where one call saves one array. One process creates and publishes it, and others may join in
/// between. Dropping it unpublished leaves nothing behind.
#[derive(Debug)]
pub struct NewFile {
    path: PathBuf,
    open: OnceLock<Open>,
    /// The hidden name and the final one, while this process has a file to publish or remove.
    names: Mutex<Option<(PathBuf, PathBuf)>>,
}

#[derive(Debug)]
struct Open {
    file: File,
    offset: u64,
    strides: Strides,
}

impl NewFile {
    /// Touches nothing yet.
    pub fn new(path: impl Into<PathBuf>) -> NewFile {
        let path = path.into();
        let path = std::path::absolute(&path).unwrap_or(path);
        NewFile { path, open: OnceLock::new(), names: Mutex::new(None) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the hidden file, and gives the number by which other processes find it.
    pub fn create(&self, ty: &ArrayType) -> Result<u64, FileError> {
        at_path(&self.path, || {
            let target = follow_links(&self.path)?;
            match target.metadata() {
                Ok(older) => require_regular(&older)?,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
            let older = match File::options().write(true).open(&target) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                writable => Some(writable?.metadata()?.permissions()),
            };
            let number = RandomState::new().hash_one((std::process::id(), &target));
            let hidden = hidden_name(&target, number);
            let mut file = File::create_new(&hidden)?;
            self.set_names(Some((hidden, target)));
            older.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
            let header = header::write(ty);
            file.write_all(&header)?;
            file.set_len((header.len() + ty.bytes()) as u64)?;
            self.hold(file, ty).map(|()| number)
        })
    }

    /// Opens the hidden file that another process has made.
    pub fn join(&self, ty: &ArrayType, number: u64) -> Result<(), FileError> {
        at_path(&self.path, || {
            let hidden = hidden_name(&follow_links(&self.path)?, number);
            let file = File::options().write(true).open(hidden).map_err(|error| {
                let advice = "all ranks must save to one folder, on a file system that they share";
                io::Error::new(error.kind(), format!("{error}; {advice}"))
            })?;
            self.hold(file, ty)
        })
    }

    fn hold(&self, file: File, ty: &ArrayType) -> Result<(), FileProblem> {
        let (offset, element_bytes) = (header::write(ty).len() as u64, ty.dtype.size());
        let strides = dense_strides(&ty.shape).iter().map(|s| s * element_bytes as isize).collect();
        let held = self.open.set(Open { file, offset, strides });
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
                    open.file.write_all_at(memory(from, runs.bytes), to as u64)?;
                }
            }
            Ok(())
        })
    }

    /// Waits until this process's writes are stored. Some file systems report a full disk only now.
    pub fn flush(&self) -> Result<(), FileError> {
        at_path(&self.path, || Ok(self.opened()?.file.sync_data()?))
    }

    /// Gives the file its name, in one step, if this process created it.
    pub fn publish(&self) -> Result<(), FileError> {
        let Some((hidden, target)) = self.set_names(None) else { return Ok(()) };
        let renamed = fs::rename(&hidden, target).inspect_err(|_| drop(fs::remove_file(&hidden)));
        at_path(&self.path, || Ok(renamed?))
    }

    /// Removes the hidden file, if this process created it and has not published it.
    pub fn discard(&self) {
        if let Some((hidden, _)) = self.set_names(None) {
            // The error that led here is the one to report.
            let _ = fs::remove_file(hidden);
        }
    }

    fn set_names(&self, names: Option<(PathBuf, PathBuf)>) -> Option<(PathBuf, PathBuf)> {
        std::mem::replace(&mut self.names.lock().unwrap_or_else(PoisonError::into_inner), names)
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        self.discard();
    }
}

/// The name that writing to `path` would reach, which need not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(next) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

fn hidden_name(target: &Path, number: u64) -> PathBuf {
    target.with_file_name(format!(".partita-{number:016x}.tmp"))
}
