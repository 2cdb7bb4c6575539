//! An array whose elements lie as they are in an open file.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use partita_base::{ArrayType, DType, IndexMap, Strides, dense_strides};

use super::{Draft, FileError, FileProblem, at_path, header, require_regular, runs, system};

/// Runs that start at most this far apart are read together, gaps and all: copying a gap then
/// costs less than another system call.
pub(super) const NEAR_BYTES: usize = 4096;
/// The most bytes of such runs that one call moves.
pub(super) const BATCH_BYTES: usize = 64 << 10;
/// The most bytes that are fetched at once. Linux cuts advice down to a device's read-ahead, which
/// is this much by default.
pub(super) const STRETCH_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub(super) struct StridedArray {
    path: PathBuf,
    first: Arc<Opened>,
    /// What `path` named later on, if that differed.
    renewed: Arc<OnceLock<Arc<Opened>>>,
    /// For a `.npy` file, whether this is the transpose of its array.
    is_transposed: Option<bool>,
    ty: ArrayType,
    /// Of the first element, in bytes.
    offset: u64,
    /// In bytes.
    strides: Strides,
    swapped: bool,
}

#[derive(Debug)]
struct Opened {
    file: File,
    /// The length and the time of the last change, when it was opened.
    stamp: (u64, SystemTime),
}

impl StridedArray {
    /// Opens a `.npy` file, and reads only its header.
    pub(super) fn open(path: &Path) -> Result<StridedArray, FileError> {
        StridedArray::of_npy(path, || open_regular(path))
    }

    pub(super) fn of_draft(draft: &Draft) -> Result<StridedArray, FileError> {
        StridedArray::of_npy(draft.path(), || {
            let file = draft.reopen()?;
            Ok(Arc::new(Opened { stamp: stamp(&file)?, file }))
        })
    }

    fn of_npy(
        path: &Path,
        open: impl FnOnce() -> Result<Arc<Opened>, FileProblem>,
    ) -> Result<StridedArray, FileError> {
        at_path(path, || {
            let first = open()?;
            let header::Header { ty, fortran_order, swapped, bytes } = header::read(&first.file)?;
            let mut strides = match fortran_order {
                true => dense_strides(&ty.shape.iter().rev().copied().collect::<Vec<_>>()),
                false => dense_strides(&ty.shape),
            };
            if fortran_order {
                strides.reverse();
            }
            strides.iter_mut().for_each(|stride| *stride *= ty.dtype.size() as isize);
            let path = std::path::absolute(path)?;
            let (renewed, is_transposed, offset) = (Arc::default(), Some(false), bytes);
            StridedArray { path, first, renewed, is_transposed, ty, offset, strides, swapped }
                .inside_file()
        })
    }

    /// Opens the elements that lie in any file from `offset` on, with `strides`, both in bytes.
    /// The file must be the one numbered `inode`.
    pub(super) fn open_strided(
        path: &Path,
        inode: u64,
        ty: ArrayType,
        (offset, strides): (u64, Strides),
        swapped: bool,
    ) -> Result<StridedArray, FileError> {
        at_path(path, || {
            let first = open_regular(path)?;
            if first.file.metadata()?.ino() != inode {
                return Err(FileProblem::Changed);
            }
            let (path, renewed, is_transposed) = (std::path::absolute(path)?, Arc::default(), None);
            StridedArray { path, first, renewed, is_transposed, ty, offset, strides, swapped }
                .inside_file()
        })
    }

    /// Turns to the `.npy` file that its path names now, which must have the same header.
    pub(super) fn renew(&self) -> Result<(), FileError> {
        let Some(is_transposed) = self.is_transposed else { return Ok(()) };
        let now = StridedArray::open(&self.path)?;
        let now = if is_transposed { now.transposed() } else { now };
        at_path(&self.path, || {
            let version =
                |opened: &Opened| opened.file.metadata().map(|it| (it.ino(), opened.stamp));
            if version(&now.first)? == version(self.opened())? {
                return Ok(());
            }
            let is_alike = (&now.ty, now.offset, &now.strides, now.swapped)
                == (&self.ty, self.offset, &self.strides, self.swapped);
            let is_renewed = is_alike && self.renewed.set(now.first).is_ok();
            is_renewed.then_some(()).ok_or(FileProblem::Changed)
        })
    }

    fn opened(&self) -> &Opened {
        self.renewed.get().unwrap_or(&self.first)
    }

    fn inside_file(self) -> Result<StridedArray, FileProblem> {
        let (mut start, mut end) = (i128::from(self.offset), i128::from(self.offset));
        for (&len, &stride) in self.ty.shape.iter().zip(&self.strides) {
            let reach = len.saturating_sub(1) as i128 * stride as i128;
            (start, end) = (start.saturating_add(reach.min(0)), end.saturating_add(reach.max(0)));
        }
        let (end, len) = (end.saturating_add(self.ty.dtype.size() as i128), self.first.stamp.0);
        if start < 0 || self.strides.len() != self.ty.shape.len() {
            return Err(FileProblem::Format(format!("the strides do not suit {}", self.ty)));
        }
        if end > i128::from(len) && !self.ty.shape.contains(&0) {
            let reason = format!("the file is truncated: {} needs {end} bytes, not {len}", self.ty);
            return Err(FileProblem::Format(reason));
        }
        Ok(self)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn ty(&self) -> &ArrayType {
        &self.ty
    }

    /// Whether the first axis varies fastest in the file, and that differs from C order.
    pub(super) fn is_fortran_order(&self) -> bool {
        let mut long = self.strides.iter().zip(&self.ty.shape).filter(|(_, len)| **len > 1);
        long.next().zip(long.next_back()).is_some_and(|(first, last)| first.0 < last.0)
    }

    /// The same elements with the axes reversed.
    pub(super) fn transposed(mut self) -> StridedArray {
        self.ty.shape.reverse();
        self.strides.reverse();
        self.is_transposed = self.is_transposed.map(|was| !was);
        self
    }

    /// What is equal in processes that opened the same array.
    pub(super) fn identity(&self) -> impl std::hash::Hash {
        (&self.path, self.offset, &self.strides, self.swapped, self.first.stamp.0)
    }

    /// Fails if the file has been written to since it was opened.
    pub(super) fn check_unchanged(&self) -> Result<(), FileError> {
        at_path(&self.path, || match stamp(&self.opened().file)? == self.opened().stamp {
            true => Ok(()),
            false => Err(FileProblem::Changed),
        })
    }

    /// Fills `target` with a non-empty view of the array, gapless and in C order. Calls `on_miss`
    /// before it waits for bytes that the system may not have cached.
    pub(super) fn read(
        &self,
        view: &IndexMap,
        target: &mut [u8],
        on_miss: Option<&dyn Fn()>,
    ) -> Result<(), FileError> {
        let (dtype, dense) = (self.ty.dtype, dense_strides(&view.shape));
        let runs = runs::of_view(view, (self.offset, &self.strides), &dense, dtype.size());
        let (row, bytes, spacing) = (runs.row, runs.bytes, runs.row.in_file as usize);
        let is_close = row.len > 1 && spacing.max(bytes) <= NEAR_BYTES;
        let together = if is_close { (BATCH_BYTES / spacing.max(1)).min(row.len) } else { 1 };
        let mut batch = vec![0; if is_close { (together - 1) * spacing + bytes } else { 0 }];
        for start in runs.rows() {
            for first in (0..row.len).step_by(together) {
                let (from, to) = row.step(start, first);
                if !is_close {
                    self.read_at(from, &mut target[to as usize..][..bytes], on_miss)?;
                    continue;
                }
                let count = together.min(row.len - first);
                self.read_at(from, &mut batch[..(count - 1) * spacing + bytes], on_miss)?;
                for (from, to) in (0..count).map(|index| row.step((0, to), index)) {
                    target[to as usize..][..bytes]
                        .copy_from_slice(&batch[from as usize..][..bytes]);
                }
            }
        }
        match dtype.real().size() {
            _ if dtype == DType::Bool => target.iter_mut().for_each(|b| *b = u8::from(*b != 0)),
            2 if self.swapped => swap_bytes::<2>(target),
            4 if self.swapped => swap_bytes::<4>(target),
            8 if self.swapped => swap_bytes::<8>(target),
            _ => {}
        }
        Ok(())
    }

    /// The ranges of the file that reading `view` touches, in order, each with the number of the
    /// view's bytes that it stands for.
    pub(super) fn stretches(
        &self,
        view: &IndexMap,
    ) -> impl Iterator<Item = (Range<u64>, usize)> + use<> {
        let (size, dense) = (self.ty.dtype.size(), dense_strides(&view.shape));
        let runs = runs::of_view(view, (self.offset, &self.strides), &dense, size);
        runs.stretches(NEAR_BYTES, STRETCH_BYTES)
    }

    /// Brings these bytes into the system's cache. Advice does not wait, so it keeps many scattered
    /// reads in flight. But Linux fills a long run at half the cost when it sees that being read.
    pub(super) fn fetch(&self, bytes: Range<u64>, is_in_long_run: bool) {
        let (start, len) = (bytes.start, (bytes.end - bytes.start) as usize);
        if !(is_in_long_run && system::pass_over(&self.opened().file, start, len)) {
            system::advise_need(&self.opened().file, start, len);
        }
    }

    fn read_at(
        &self,
        offset: i64,
        target: &mut [u8],
        on_miss: Option<&dyn Fn()>,
    ) -> Result<(), FileError> {
        let mut cached = 0;
        if let Some(on_miss) = on_miss {
            cached = system::read_cached(&self.opened().file, offset as u64, target);
            if cached < target.len() {
                on_miss();
            }
        }
        let (offset, rest) = (offset as u64 + cached as u64, &mut target[cached..]);
        at_path(&self.path, || match self.opened().file.read_exact_at(rest, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(FileProblem::Changed),
            result => Ok(result?),
        })
    }
}

fn open_regular(path: &Path) -> Result<Arc<Opened>, FileProblem> {
    require_regular(&path.metadata()?)?;
    let file = File::open(path)?;
    Ok(Arc::new(Opened { stamp: stamp(&file)?, file }))
}

fn stamp(file: &File) -> std::io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

fn swap_bytes<const WIDTH: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<WIDTH>().0.iter_mut().for_each(|number| number.reverse());
}
