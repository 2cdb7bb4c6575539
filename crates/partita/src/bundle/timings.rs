//! A bundle's report, and the file in which a run leaves its times for a later one.

use std::path::Path;

use super::Bundle;
use crate::report::{Coverage, Measured, Report};
use crate::{Error, ErrorKind, Interrupt, Result};

/// The name of that file, among a run's results.
pub const TIMINGS: &str = "run.timings";

impl Bundle {
    /// The plan beside the latest call. See [`Coverage`] for when other ranks take part.
    pub fn report(&self, coverage: Coverage, interrupted: Interrupt) -> Result<Report> {
        let mut report = Report::of_script(&self.script, &self.plans);
        if let Some(measured) = self.measured(coverage, interrupted)? {
            report.add(measured);
            report.leads = coverage.group(&self.cluster).is_none() || self.cluster.rank() == 0;
        }
        Ok(report)
    }

    fn measured(&self, coverage: Coverage, interrupted: Interrupt) -> Result<Option<Measured>> {
        let Some(run) = self.last_run() else { return Ok(None) };
        let mut measured = Measured::of(&run, None);
        if let Some(group) = coverage.group(&self.cluster) {
            measured.gather(group, None, interrupted)?;
        }
        Ok(Some(measured))
    }

    /// What [`Bundle::report_of_run`] reads of the latest call. Every rank must ask for it.
    pub(crate) fn timings(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&(self.id, self.measured(Coverage::AllRanks, None)?))?)
    }

    /// The plan beside the times that `partita run` left in its output folder.
    pub fn report_of_run(&self, folder: &Path) -> Result<Report> {
        let path = if folder.is_file() { folder.into() } else { folder.join(TIMINGS) };
        let refuse = |fault| Error::new(ErrorKind::Format, format!("{} {fault}", path.display()));
        if !path.is_file() {
            return Err(refuse("is missing: `partita run` writes it"));
        }
        let bytes = std::fs::read(&path).map_err(|error| Error::at_path(&path, &error))?;
        let Ok((id, Some(measured))) = postcard::from_bytes::<(u128, _)>(&bytes) else {
            return Err(refuse("is damaged, or holds no times of a run"));
        };
        let mut report = Report::of_script(&self.script, &self.plans);
        match id == self.id && report.add(measured) {
            true => Ok(report),
            false => Err(refuse("holds the times of another plan")),
        }
    }
}
