//! The steps around a run that give all ranks one version of each loaded file, and make its saved
//! files appear whole or not at all. A draft that is dropped unpublished leaves nothing behind.

use partita_base::ArrayType;
use partita_compile::Request;
use partita_error::{Error, ErrorKind, Result};
use partita_plan::Location;
use partita_runtime::{Draft, NewFile};

use super::Call;
use super::lockstep::Lockstep;
use crate::argument::Input;

/// Publishes the files at the `written` positions in turn, and leaves no hidden one.
pub fn settle_saves(files: &[NewFile], written: &[usize]) -> Result<()> {
    let published = written.iter().try_for_each(|&at| files[at].publish());
    files.iter().for_each(NewFile::discard);
    Ok(published?)
}

impl Call<'_> {
    fn saves(&self) -> impl Iterator<Item = (&ArrayType, &NewFile)> {
        self.function.saved_types().iter().zip(self.setting.saves)
    }

    /// Makes drafts that only this process writes.
    pub(super) fn create_saves(&self) -> Result<()> {
        self.saves().try_for_each(|(ty, file)| Ok(file.create(ty)?))
    }

    pub(super) fn publish(&self, written: &[usize]) -> Result<()> {
        settle_saves(self.setting.saves, written)
    }

    /// Once all ranks have arrived at a call, makes ready the files that it loads and saves.
    pub(super) fn open_files(&self, lockstep: Lockstep, request: &Request) -> Result<()> {
        let Lockstep { group, watch, .. } = lockstep;
        let is_alone = group.communicator.size() == 1;
        if !is_alone && request.inputs.iter().flatten().any(Location::is_file) {
            // A rank that came early may have opened a file which a later one has since replaced.
            let renew =
                |input: &Input| if let Input::File(file) = input { file.renew() } else { Ok(()) };
            group.agree(self.inputs.iter().try_for_each(renew).map_err(Error::from), watch)?;
        }
        if self.setting.saves.is_empty() {
            Ok(())
        } else if is_alone {
            self.create_saves()
        } else if self.share_unnamed(lockstep)? {
            Ok(())
        } else {
            self.share_hidden(lockstep)
        }
    }

    /// Shares drafts that not even a kill leaves behind, and says whether every rank has them.
    fn share_unnamed(&self, Lockstep { group, watch, .. }: Lockstep) -> Result<bool> {
        let (is_root, saves) = (group.communicator.rank() == 0, self.setting.saves);
        let mut drafts = Vec::new();
        let mut offer = || {
            for file in saves.iter().filter(|_| is_root) {
                drafts.push(Draft::new(file.path())?);
            }
            Ok(drafts.iter().map(Draft::address).collect::<Option<Vec<_>>>())
        };
        let Some(addresses) = group.agree(offer(), watch)?.swap_remove(0) else { return Ok(false) };
        let others = saves.iter().zip(addresses).filter(|_| !is_root);
        drafts.extend(others.map_while(|(file, address)| Draft::reach(file.path(), address)));
        if group.agree(Ok(drafts.len() == saves.len()), watch)?.contains(&false) {
            return Ok(false);
        }
        let take = if is_root { NewFile::begin } else { NewFile::adopt };
        let taken =
            self.saves().zip(drafts).try_for_each(|((ty, file), draft)| Ok(take(file, draft, ty)?));
        group.agree(taken, watch).map(|_| true)
    }

    /// Rank 0 makes drafts with hidden names, and then the others open them.
    fn share_hidden(&self, Lockstep { group, watch, .. }: Lockstep) -> Result<()> {
        let is_root = group.communicator.rank() == 0;
        let made = self.saves().filter(|_| is_root).map(|(ty, file)| Ok(file.create_shared(ty)?));
        let numbers = group.agree(made.collect::<Result<Vec<u64>>>(), watch)?.swap_remove(0);
        let mut files = self.saves().zip(numbers).filter(|_| !is_root);
        group
            .agree(files.try_for_each(|((ty, file), number)| Ok(file.join(ty, number)?)), watch)
            .map(drop)
    }

    /// No rank leaves the call before the `written` files have appeared, or the hidden ones have gone.
    pub(super) fn publish_together<T>(
        &self,
        lockstep: Lockstep,
        written: Option<Vec<usize>>,
        outcome: Result<T>,
    ) -> Result<T> {
        let settled = self.publish(&written.unwrap_or_default());
        let is_cut_off = |error: &Error| {
            matches!(error.kind(), ErrorKind::Communication | ErrorKind::Interrupted)
        };
        if self.setting.saves.is_empty() || outcome.as_ref().is_err_and(is_cut_off) {
            return outcome;
        }
        let agreed = lockstep.group.agree(settled, lockstep.watch);
        outcome.and_then(|value| agreed.map(|_| value))
    }
}
