//! Pictures of a plan beside its latest run: a page, a Perfetto trace and a DOT graph.

mod critical;
mod dot;
mod measured;
mod memory;
mod page;
mod perfetto;
mod timeline;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub use measured::Coverage;
pub(crate) use measured::Measured;
use partita_compile::Compiled;
use partita_ir::Source;
use rustc_hash::FxHashMap;

use crate::function::Planned;
use crate::resident::Script;
use crate::{Error, ErrorKind, Forecast, Function, Interrupt, Plan, Result, StageRun};

/// The most characters that are shown of a line of the user's program.
const LONGEST_QUOTE: usize = 200;

/// A plan and, if it has run, what was measured. [`Plan::to_report`] gives one.
#[derive(Clone)]
pub struct Report {
    title: String,
    forecast: Forecast,
    /// In the order in which they first run.
    stages: Vec<Stage>,
    /// Of the whole call.
    measured_seconds: Option<f64>,
    quotes: FxHashMap<Source, String>,
    pub(crate) leads: bool,
}

/// A part of a call that has no loop in it.
#[derive(Clone)]
struct Stage {
    /// The line of the innermost loop around it.
    within: Option<Source>,
    /// One plan for all ranks, or one for each rank of an `spmd` call, with its first rank.
    plans: Vec<(usize, Arc<Compiled>)>,
    run: Option<StageRun>,
}

impl Stage {
    fn title(&self, index: usize) -> String {
        match &self.within {
            Some(line) => format!("Stage {}, in the loop at {line}", index + 1),
            None => format!("Stage {}", index + 1),
        }
    }
}

impl Report {
    fn new(forecast: Forecast, stages: Vec<Stage>) -> Report {
        let (title, quotes) = ("Plan".into(), FxHashMap::default());
        Report { title, forecast, stages, measured_seconds: None, quotes, leads: true }
    }

    pub(crate) fn of_script(script: &Script, plans: &[Arc<Planned>]) -> Report {
        let stages = script.stages.iter().zip(plans).rev().map(|(stage, planned)| Stage {
            within: stage.within.clone(),
            plans: vec![(0, planned.compiled.clone())],
            run: None,
        });
        Report::new(script.forecast(plans), stages.collect())
    }

    /// Replaces the title of the page.
    pub fn set_title(&mut self, title: impl Into<String>) {
        self.title = title.into();
    }

    /// Shows the text of each line for which `text` has one, given its file and number.
    #[doc(hidden)]
    pub fn quote(&mut self, mut text: impl FnMut(&str, u32) -> Option<String>) {
        let plans = self.stages.iter().flat_map(|stage| &stage.plans);
        let sources = plans.flat_map(|(_, compiled)| &compiled.plan().graph.sources);
        let lines: BTreeSet<_> = sources.map(|source| (&source.file, source.line)).collect();
        let quoted = lines.into_iter().filter_map(|(file, line)| {
            let text = text(file, line)?.trim().chars().take(LONGEST_QUOTE).collect();
            Some((Source { file: file.clone(), line }, text))
        });
        self.quotes = quoted.collect();
    }

    /// False if all ranks made this report together and this is not rank 0, so that one saves it.
    #[doc(hidden)]
    pub fn leads(&self) -> bool {
        self.leads
    }

    pub(crate) fn save_once(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.leads { self.save(path) } else { Ok(()) }
    }

    /// Writes the form that the name ends in: `.html`, `.json` for Perfetto, or `.dot`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let text = match ending.as_str() {
            "html" | "htm" => self.html(),
            "json" => self.perfetto(),
            "dot" | "gv" => self.dot(),
            _ => {
                let kinds = ".html for a page, .json for a Perfetto trace, or .dot for a graph";
                let message = format!("{}: a report's name ends in {kinds}", path.display());
                return Err(Error::new(ErrorKind::Option, message));
            }
        };
        std::fs::write(path, text).map_err(|error| Error::at_path(path, &error))
    }
}

impl Function {
    /// The plan beside the latest call. See [`Coverage`] for when other ranks take part.
    pub fn report(&self, coverage: Coverage, interrupted: Interrupt) -> Result<Report> {
        if let Some(function) = self.latest_stand_in() {
            return function.report(coverage, interrupted);
        }
        let run = self.last_run();
        let has_stages = run.as_ref().is_none_or(|run| !run.stages.is_empty());
        let mut report = match (self.sequence()?, self.current().filter(|_| !has_stages)) {
            (Some(sequence), None) => Report::of_script(&sequence.script, &sequence.plans()?),
            (_, called) => {
                let compiled =
                    called.map_or_else(|| self.compiled(), |it| Ok(it.compiled.clone()))?;
                let forecast = Forecast::of(&compiled);
                let plans = vec![(self.own_rank().unwrap_or(0), compiled)];
                Report::new(forecast, vec![Stage { within: None, plans, run: None }])
            }
        };
        let Some(run) = run else { return Ok(report) };
        let mut measured = Measured::of(&run, self.own_rank());
        let is_agreed = !matches!(self.options.peers, Some(crate::Peers::External(_)));
        if is_agreed && let Some(group) = coverage.group(self.cluster()) {
            let own = self.own_rank().map(|_| report.stages[0].plans[0].1.clone());
            let plans = measured.gather(group, own, interrupted)?;
            if !plans.is_empty() {
                report.forecast = Forecast::side_by_side(&plans);
                report.stages[0].plans = plans.into_iter().enumerate().collect();
            }
            report.leads = group.communicator.rank() == 0;
        }
        // After a later call that planned anew and then failed, the times are another plan's.
        report.add(measured);
        Ok(report)
    }
}

impl Plan {
    /// Writes the plan beside the latest call, as [`Report::save`] does. After a call on an MPI
    /// cluster every rank must do this, and rank 0 writes.
    pub fn report(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_report(Coverage::AllRanks)?.save_once(path)
    }

    /// The plan beside the latest call, with the text of the source lines that can be read here.
    pub fn to_report(&self, coverage: Coverage) -> Result<Report> {
        let mut report = self.function().report(coverage, None)?;
        let mut files = FxHashMap::default();
        report.quote(|file, line| {
            let text =
                files.entry(file.to_owned()).or_insert_with(|| std::fs::read_to_string(file));
            Some(text.as_ref().ok()?.lines().nth((line as usize).checked_sub(1)?)?.to_owned())
        });
        Ok(report)
    }
}
