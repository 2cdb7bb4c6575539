//! `partita report`.

use std::path::PathBuf;

use partita_bundle::{Bundle, Venue};
use partita_report::Coverage;

use super::{Failure, print};

/// Draw a saved plan, beside the times of a run if there was one.
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The bundle that `plan.save` wrote
    folder: PathBuf,
    /// The output folder of a `partita run`, whose times are shown too
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,
    /// What to write: a page (.html), a Perfetto trace (.json) or a graph (.dot); may be repeated
    #[arg(long, short, value_name = "FILE", default_value = "report.html")]
    output: Vec<PathBuf>,
}

pub(super) fn run(Arguments { folder, run, output }: &Arguments) -> Result<(), Failure> {
    let bundle = Bundle::open(folder, Venue::Alone)?;
    let mut report = match run {
        Some(results) => bundle.report_of_run(results)?,
        None => bundle.to_report(Coverage::ThisProcess)?,
    };
    report.set_title(folder.file_name().unwrap_or(folder.as_os_str()).to_string_lossy());
    output.iter().try_for_each(|path| {
        report.save(path)?;
        print(&format!("wrote {}", path.display()))
    })
}
