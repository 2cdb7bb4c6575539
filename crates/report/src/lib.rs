//! Pictures of a plan beside its latest run: a page, a Perfetto trace and a DOT graph.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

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
#[doc(hidden)]
pub use measured::Measured;
use partita_compile::{Compiled, CompiledScript, Forecast};
use partita_error::{Error, ErrorKind, Result};
use partita_ir::Source;
use partita_session::StageRun;
use rustc_hash::FxHashMap;

/// The most characters that are shown of a line of the user's program.
const LONGEST_QUOTE: usize = 200;

/// A plan and, if it has run, what was measured. `Plan::to_report` gives one.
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

/// A part of a call that has no loop or branch in it.
#[derive(Clone, Default)]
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
    /// Of one script for all ranks, or of one for each rank, with its first rank.
    #[doc(hidden)]
    pub fn of_scripts(scripts: &[(usize, CompiledScript)]) -> Report {
        let (mut stages, mut forecast) = (Vec::<Stage>::new(), scripts[0].1.forecast());
        for other in scripts[1..].iter().map(|(_, script)| script.forecast()) {
            forecast.makespan = forecast.makespan.max(other.makespan);
            forecast.lower_bound = forecast.lower_bound.max(other.lower_bound);
            forecast.peak_memory.extend(other.peak_memory);
        }
        for (first, script) in scripts {
            stages.resize(stages.len().max(script.stages().len()), Stage::default());
            for (index, (stage, compiled)) in stages.iter_mut().zip(script.stages()).enumerate() {
                stage.within = stage.within.take().or(script.loop_around(index).cloned());
                stage.plans.push((*first, compiled.clone()));
            }
        }
        let (title, quotes) = ("Plan".into(), FxHashMap::default());
        Report { title, forecast, stages, measured_seconds: None, quotes, leads: true }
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

    #[doc(hidden)]
    pub fn save_once(&self, path: impl AsRef<Path>) -> Result<()> {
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
