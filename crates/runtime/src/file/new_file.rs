//! A `.npy` file that tasks write as a draft, and that takes its own name when whole.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use partita_base::{ArrayType, DType, IndexMap, Region, Shape, Span, Strides, dense_strides};

use super::strided::BATCH_BYTES;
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
    /// Of the array, or of one cell if it is staged. In bytes.
    strides: Strides,
    /// From one cell to the next, along each axis. In bytes.
    cell_strides: Strides,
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
            let stored = self.stored_type(ty)?;
            let header = header::write(&stored);
            draft.file().write_all(&header)?;
            draft.file().set_len((header.len() + stored.bytes()) as u64)?;
            self.hold(draft, ty)
        })
    }

    fn hold(&self, draft: Draft, ty: &ArrayType) -> Result<(), FileProblem> {
        let stored = self.stored_type(ty)?;
        let (offset, size) = (header::write(&stored).len() as u64, ty.dtype.size() as isize);
        let all: Strides = dense_strides(&stored.shape).iter().map(|step| step * size).collect();
        let (cell_strides, strides) = all.split_at(all.len() - ty.shape.len());
        let (cell_strides, strides) = (cell_strides.into(), strides.into());
        let held = self.open.set(Open { draft: Arc::new(draft), offset, strides, cell_strides });
        held.map_err(|_| FileProblem::Format("each call needs a `NewFile` of its own".into()))
    }

    fn stored_type(&self, ty: &ArrayType) -> Result<ArrayType, FileProblem> {
        let Some(Staging { cell, .. }) = &self.staging else { return Ok(ty.clone()) };
        if cell.len() != ty.shape.len() {
            return Err(FileProblem::Format(format!("{ty} has no cells of the shape {cell:?}")));
        }
        let counts = ty.shape.iter().zip(cell).map(|(len, &side)| len.div_ceil(side));
        Ok(ArrayType::new(ty.dtype, &counts.chain(cell.iter().copied()).collect::<Shape>()))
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
            let write = |view: &IndexMap, offset: u64, first: isize| {
                let runs = runs::of_view(view, (offset, &open.strides), strides, dtype.size());
                let (row, mut batch) = (runs.row, Vec::new());
                let is_gapless = row.in_file == runs.bytes as i64;
                let together = if is_gapless { (BATCH_BYTES / runs.bytes).max(1) } else { 1 };
                for start in runs.rows() {
                    for index in (0..row.len).step_by(together) {
                        let run = |index| memory(first + row.step(start, index).1, runs.bytes);
                        let bytes = if together == 1 {
                            run(index)
                        } else {
                            batch.clear();
                            let indices = index..row.len.min(index + together);
                            indices.for_each(|index| batch.extend_from_slice(run(index)));
                            &batch
                        };
                        open.draft.file().write_all_at(bytes, row.step(start, index).0 as u64)?;
                    }
                }
                Ok(())
            };
            let Some(Staging { cell, .. }) = &self.staging else {
                return write(view, open.offset, 0);
            };
            for region in cells_under(view, cell) {
                let Some(part) = view.preimage(&region) else { continue };
                let (mut inner, mut offset) = (view.compose(&IndexMap::window(&part)), open.offset);
                for (axis, span) in region.iter().enumerate() {
                    inner.axes[axis].start -= span.start;
                    offset += (span.start / cell[axis]) as u64 * open.cell_strides[axis] as u64;
                }
                let corner =
                    part.iter().zip(strides).map(|(span, step)| span.start as isize * step);
                write(&inner, offset, corner.sum::<isize>() * dtype.size() as isize)?;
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

/// The boxes of a grid that the footprint of a non-empty `view` meets.
fn cells_under<'a>(view: &IndexMap, cell: &'a [usize]) -> impl Iterator<Item = Region> + use<'a> {
    let footprint = view.footprint().expect("the view is not empty");
    let among =
        |(span, &side): (&Span, &usize)| Span::new(span.start / side, span.end.div_ceil(side));
    let grid: Region = footprint.iter().zip(cell).map(among).collect();
    (0..grid.elements()).map(move |mut number| {
        let mut region = grid.clone();
        for (span, &side) in region.iter_mut().zip(cell).rev() {
            let index = span.start + number % span.len();
            number /= span.len();
            *span = Span::new(index * side, (index + 1) * side);
        }
        region
    })
}
