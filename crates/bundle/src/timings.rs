//! A bundle's report, and the file in which a run leaves its times for a later one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use partita_cluster::Interrupt;
use partita_error::{Error, ErrorKind, Result};
use partita_report::{Coverage, Measured, Report};

use super::Bundle;

/// The name of that file, among a run's results.
pub(crate) const TIMINGS: &str = "run.timings";

/// More than that file holds for one instruction, or for a stage and one of its ranks.
const MOST_ENTRY_BYTES: u64 = 64;
const SPARE_BYTES: u64 = 1 << 20;

impl Bundle {
    /// Writes the plan beside the latest call, as [`Plan::report`](crate::Plan::report) does.
    pub fn report(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_report(Coverage::AllRanks)?.save_once(path)
    }

    /// The plan beside the latest call.
    pub fn to_report(&self, coverage: Coverage) -> Result<Report> {
        self.to_report_unless(coverage, None)
    }

    #[doc(hidden)]
    pub fn to_report_unless(&self, coverage: Coverage, interrupted: Interrupt) -> Result<Report> {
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
        let mut report = Report::of_script(&self.script, &self.plans);
        match id == self.id && report.add(measured) {
            true => Ok(report),
            false => Err(refuse("holds the times of another plan")),
        }
    }

    /// The limit grows with the plan, so no real run meets it.
    fn most_timings_bytes(&self) -> u64 {
        let programs = self.stages().flat_map(|stage| &stage.plan().programs);
        let entries: usize = programs.map(|program| 1 + program.instructions.len()).sum();
        SPARE_BYTES + MOST_ENTRY_BYTES * entries as u64
    }
}
