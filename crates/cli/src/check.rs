//! `partita check`.

use std::path::PathBuf;

use partita_bundle::{Bundle, FileInfo, InputInfo, Venue};
use partita_plan::Distribution;

use super::{Failure, print};

/// Verify a saved plan, and say what it takes, gives and costs.
#[derive(clap::Args)]
pub(super) struct Check {
    /// The bundle that `plan.save` wrote
    folder: PathBuf,
}

pub(super) fn check(Check { folder }: &Check) -> Result<(), Failure> {
    let bundle = Bundle::open(folder, Venue::Alone)?;
    bundle.check_kernels().map_err(Failure::bad_input)?;
    let mut lines = vec![format!("{} is intact, and its plan is sound.", folder.display())];
    if bundle.is_planned_again() {
        lines.push("Another build of Partita saved it, so this one has planned it again.".into());
    }
    lines.push(match bundle.own_rank() {
        Some(rank) => format!("{:<12}{rank} alone, as its spmd function", "Rank"),
        None => format!("{:<12}{}", "Ranks", bundle.cluster().size()),
    });
    lines.extend(bundle.inputs().map(|InputInfo { name, ty, rank, grid, .. }| {
        format!("{:<12}{name}: {ty}{}", "Input", place(rank, grid))
    }));
    let file = |label, FileInfo { name, ty, path, .. }| {
        format!("{label:<12}{name}: {ty}, traced as {path:?}")
    };
    lines.extend(bundle.loads().map(|it| file("Loads", it)));
    lines.extend(bundle.saves().map(|it| file("Saves", it)));
    lines.extend(bundle.outputs().zip(bundle.output_locations()).map(|((name, ty), location)| {
        format!(
            "{:<12}{name}.npy: {ty}{}",
            "Output",
            place(location.only_rank(), location.distribution())
        )
    }));
    print(&format!("{}\n{}", lines.join("\n"), bundle.explain()))
}

fn place(rank: Option<usize>, grid: Option<&Distribution>) -> String {
    match (rank, grid) {
        (Some(rank), _) => format!(", on rank {rank}"),
        (None, Some(grid)) => format!(", in {grid}"),
        (None, None) => String::new(),
    }
}
