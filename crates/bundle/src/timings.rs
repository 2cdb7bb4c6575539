//! A bundle's report, and the file in which a run leaves its times for a later one.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use partita_cluster::Interrupt;
use partita_error::{Error, ErrorKind, Result};
use partita_report::{Coverage, Report};
use partita_session::Planned;

use crate::Bundle;

/// The name of that file, among a run's results.
pub const TIMINGS: &str = "run.timings";

/// More than that file holds for one instruction, or for a stage and one of its ranks.
const MOST_ENTRY_BYTES: u64 = 64;
const SPARE_BYTES: u64 = 1 << 20;

impl Bundle {
    /// Writes the plan beside the latest call, as `Plan::report` does.
    pub fn report(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_report(Coverage::AllRanks)?.save_once(path)
    }

    /// The plan beside the latest call.
    pub fn to_report(&self, coverage: Coverage) -> Result<Report> {
        self.to_report_unless(coverage, None)
    }

    #[doc(hidden)]
    pub fn to_report_unless(&self, coverage: Coverage, interrupted: Interrupt) -> Result<Report> {
        match self.last_run() {
            Some(_) => Report::of(&self.function, coverage, interrupted),
            None => Ok(self.report_of(&self.planned)),
        }
    }

    fn report_of(&self, planned: &Planned) -> Report {
        Report::of_scripts(&[(self.own_rank().unwrap_or(0), planned.compiled().clone())])
    }

    /// What [`Bundle::report_of_run`] reads of the latest call. All ranks that share the plan must
    /// ask for it.
    #[doc(hidden)]
    pub fn timings(&self) -> Result<Vec<u8>> {
        let coverage = if self.seat.is_some() { Coverage::ThisProcess } else { Coverage::AllRanks };
        let measured = self.to_report(coverage)?.measured();
        let id = match self.function.last_run() {
            Some((ran, _)) if !Arc::ptr_eq(&ran, &self.planned) => ran.id()?,
            Some(_) | None => self.id,
        };
        Ok(postcard::to_stdvec(&(id, measured))?)
    }

    /// The plan beside the times that `partita run` left in its output folder.
    pub fn report_of_run(&self, folder: impl AsRef<Path>) -> Result<Report> {
        let folder = folder.as_ref();
        let path = if folder.is_file() { folder.into() } else { folder.join(TIMINGS) };
        let refuse =
            |fault: &str| Error::new(ErrorKind::Format, format!("{} {fault}", path.display()));
        if !path.is_file() {
            return Err(refuse("is missing: `partita run` writes it"));
        }
        let (most, mut bytes) = (self.most_timings_bytes(), Vec::new());
        File::open(&path)
            .and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::at_path(&path, &error))?;
        if bytes.len() as u64 > most {
            return Err(refuse(&format!(
                "is larger than this plan's limit of {most} bytes: it is damaged, or holds the \
                 times of another plan"
            )));
        }
        let Ok((id, Some(measured))) = postcard::from_bytes::<(u128, _)>(&bytes) else {
            return Err(refuse("is damaged, or holds no times of a run"));
        };
        let mut report = self.script_with(id)?.map(|planned| self.report_of(&planned));
        report.take_if(|report| report.add(measured)).ok_or_else(|| match self.is_planned_again {
            true => refuse("holds the times of another plan: report with the Partita that ran it"),
            false => refuse("holds the times of another plan"),
        })
    }

    /// The bundle's script, or the one to which a run falls back if reordered products overflow.
    fn script_with(&self, id: u128) -> Result<Option<Arc<Planned>>> {
        if id == self.id {
            return Ok(Some(self.planned.clone()));
        }
        let fallback = self.planned.compiled().reorders().then(|| self.function.unreordered());
        let Some(function) = fallback.flatten().transpose()? else { return Ok(None) };
        let planned = function.planned()?;
        Ok((planned.id()? == id).then_some(planned))
    }

    /// The limit grows with the plan, so no real run meets it.
    fn most_timings_bytes(&self) -> u64 {
        let programs = self.stages().flat_map(|stage| &stage.plan().programs);
        let entries: usize = programs.map(|program| 1 + program.instructions.len()).sum();
        SPARE_BYTES + MOST_ENTRY_BYTES * entries as u64
    }
}
