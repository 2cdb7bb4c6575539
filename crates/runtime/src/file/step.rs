//! The steps of a task that copy between a file and memory.

use partita_base::{DType, IndexMap, Strides};

use super::{NewFile, StoredArray};
use crate::RunError;

/// One of a call's files.
#[derive(Clone, Copy)]
pub(crate) enum FileId {
    /// The input at this position.
    Loaded(usize),
    Saved(usize),
}

/// Its only operand is its end in memory.
#[derive(Clone)]
pub(crate) struct FileStep {
    pub file: FileId,
    /// Its end in the file, in the first round.
    pub view: IndexMap,
    pub advance: Strides,
    pub dtype: DType,
    /// Of its end in memory, in elements.
    pub strides: Strides,
    /// For a read, the position of its task among those that read files.
    pub reader: usize,
}

impl FileStep {
    pub(crate) fn view_in(&self, round: isize) -> IndexMap {
        let mut view = self.view.clone();
        for (axis, advance) in view.axes.iter_mut().zip(&self.advance) {
            axis.start = axis.start.wrapping_add_signed(advance * round);
        }
        view
    }
}

/// The files of one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallFiles<'a> {
    /// For each input, its file if it lies in one. The list may stop after the last that does.
    pub loads: &'a [Option<&'a StoredArray>],
    /// One for each saved output. They are created before the run, and flushed after it by the caller.
    pub saves: &'a [&'a NewFile],
}

impl<'a> CallFiles<'a> {
    pub fn load(&self, input: usize) -> Option<&'a StoredArray> {
        self.loads.get(input).copied().flatten()
    }

    /// Fails if a loaded file has changed. That comes before `outcome`, which it may explain.
    pub(crate) fn conclude<T>(&self, outcome: Result<T, RunError>) -> Result<T, RunError> {
        self.loads.iter().flatten().try_for_each(|file| file.check_unchanged())?;
        outcome
    }
}
