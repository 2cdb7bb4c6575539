//! The steps around a run that give all ranks one version of each loaded file, and make its saved
//! files appear whole or not at all.

use partita_base::ArrayType;
use partita_comm::Watch;
use partita_runtime::{CallFiles, Draft, NewFile};

use crate::collective::Group;
use crate::{Error, ErrorKind, Function, Result};

impl Function {
    /// The type of each array that it saves.
    pub(crate) fn saved_types(&self) -> Vec<ArrayType> {
        let graph = self.graph();
        graph.outputs[self.returned()..].iter().map(|&value| graph.ty(value).clone()).collect()
    }
}

/// Each of the saved `types`, with its file.
fn typed<'a>(
    types: &'a [ArrayType],
    saves: &'a [NewFile],
) -> Result<impl Iterator<Item = (&'a ArrayType, &'a NewFile)>> {
    let (wanted, given) = (types.len(), saves.len());
    if wanted != given {
        let message = format!("the function saves {wanted} files, but got {given} paths");
        return Err(Error::new(ErrorKind::Argument, message));
    }
    Ok(types.iter().zip(saves))
}

/// Makes drafts that only this process writes.
pub(crate) fn create(types: &[ArrayType], saves: &[NewFile]) -> Result<()> {
    typed(types, saves)?.try_for_each(|(ty, file)| Ok(file.create(ty)?))
}

/// Makes hidden files that other processes can open, and gives their numbers.
fn create_shared(types: &[ArrayType], saves: &[NewFile]) -> Result<Vec<u64>> {
    typed(types, saves)?.map(|(ty, file)| Ok(file.create_shared(ty)?)).collect()
}

/// Publishes the files if the run has succeeded, and leaves no hidden one.
pub(crate) fn settle(saves: &[NewFile], has_succeeded: bool) -> Result<()> {
    let published = saves.iter().filter(|_| has_succeeded).try_for_each(NewFile::publish);
    saves.iter().for_each(NewFile::discard);
    Ok(published?)
}

impl Group {
    /// Once all ranks have arrived at a call, makes ready the files that it saves, and those that it
    /// loads if it `has_loads`.
    pub(crate) fn open_files(
        &self,
        (files, has_loads): (CallFiles, bool),
        saved: &[ArrayType],
        watch: &Watch,
    ) -> Result<()> {
        if has_loads && self.communicator.size() > 1 {
            // A rank that came early may have opened a file which a later one has since replaced.
            let renewed = files.loads.iter().flatten().try_for_each(|file| file.renew());
            self.agree(renewed.map_err(Error::from), watch)?;
        }
        self.create_saves(saved, files.saves, watch)
    }

    /// Rank 0 makes the drafts, and then the others open them. They get hidden names only if some
    /// rank cannot do without.
    fn create_saves(&self, types: &[ArrayType], saves: &[NewFile], watch: &Watch) -> Result<()> {
        if types.is_empty() {
            return Ok(());
        }
        if self.communicator.size() == 1 {
            return self.agree(create(types, saves), watch).map(drop);
        }
        if self.create_unnamed(types, saves, watch)? {
            return Ok(());
        }
        let is_root = self.communicator.rank() == 0;
        let made = if is_root { create_shared(types, saves) } else { Ok(Vec::new()) };
        let numbers = self.agree(made, watch)?.swap_remove(0);
        let join = || {
            let mut files = typed(types, saves)?.zip(numbers).filter(|_| !is_root);
            files.try_for_each(|((ty, file), number)| Ok(file.join(ty, number)?))
        };
        self.agree(join(), watch).map(drop)
    }

    /// Shares drafts that not even a kill leaves behind, and says whether every rank has them.
    fn create_unnamed(
        &self,
        types: &[ArrayType],
        saves: &[NewFile],
        watch: &Watch,
    ) -> Result<bool> {
        let is_root = self.communicator.rank() == 0;
        let mut drafts = Vec::new();
        let offered = typed(types, saves).and_then(|files| {
            for (_, file) in files.filter(|_| is_root) {
                drafts.push(Draft::new(file.path())?);
            }
            Ok(drafts.iter().map(Draft::address).collect::<Option<Vec<_>>>())
        });
        let Some(addresses) = self.agree(offered, watch)?.swap_remove(0) else { return Ok(false) };
        let others = saves.iter().zip(addresses).filter(|_| !is_root);
        drafts.extend(others.map_while(|(file, address)| Draft::reach(file.path(), address)));
        if self.agree(Ok(drafts.len() == saves.len()), watch)?.contains(&false) {
            return Ok(false);
        }
        let take = if is_root { NewFile::begin } else { NewFile::adopt };
        let mut files = types.iter().zip(saves).zip(drafts);
        let taken = files.try_for_each(|((ty, file), draft)| Ok(take(file, draft, ty)?));
        self.agree(taken, watch).map(|_| true)
    }

    /// No rank leaves the call before the files have appeared, or the hidden ones have gone.
    pub(crate) fn settle_saves<T>(
        &self,
        types: &[ArrayType],
        saves: &[NewFile],
        outcome: Result<T>,
        watch: &Watch,
    ) -> Result<T> {
        let settled = settle(saves, outcome.is_ok());
        let is_cut_off = |error: &Error| {
            matches!(error.kind(), ErrorKind::Communication | ErrorKind::Interrupted)
        };
        if types.is_empty() || outcome.as_ref().is_err_and(is_cut_off) {
            return outcome;
        }
        let agreed = self.agree(settled, watch);
        outcome.and_then(|value| agreed.map(|_| value))
    }
}
