//! Writes a plan as a bundle or as a report.

use std::path::Path;

use partita_bundle::Interface;
use partita_error::Result;
use partita_report::{Coverage, Report};
use rustc_hash::FxHashMap;

use crate::plan::Plan;

impl Plan {
    /// Writes a bundle whose inputs are `input0`, `input1`, …, with loaded files last, whose
    /// outputs are `output0`, `output1`, …, and whose saved files are `saved0`, `saved1`, ….
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let function = self.function();
        let numbered = |stem: &'static str| (0..).map(move |index: usize| format!("{stem}{index}"));
        let interface = Interface {
            inputs: numbered("input").take(function.input_types().len()).map(Some).collect(),
            outputs: numbered("output").take(function.returned_types().len()).collect(),
            loads: self.paths.loads.clone(),
            saves: numbered("saved").zip(self.paths.saves.iter().cloned()).collect(),
            ..Interface::default()
        };
        partita_bundle::save(function, folder.as_ref(), interface, &[])
    }

    /// Writes the plan beside the latest call, as [`Report::save`] does. After a call on an MPI
    /// cluster every rank must do this, and rank 0 writes.
    pub fn report(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_report(Coverage::AllRanks)?.save_once(path)
    }

    /// The plan beside the latest call, with the text of the source lines that can be read here.
    pub fn to_report(&self, coverage: Coverage) -> Result<Report> {
        let mut report = Report::of(self.function(), coverage, None)?;
        let mut files = FxHashMap::default();
        report.quote(|file, line| {
            let text =
                files.entry(file.to_owned()).or_insert_with(|| std::fs::read_to_string(file));
            Some(text.as_ref().ok()?.lines().nth((line as usize).checked_sub(1)?)?.to_owned())
        });
        Ok(report)
    }
}
