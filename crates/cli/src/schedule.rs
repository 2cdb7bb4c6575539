//! `partita schedule`.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use partita_sched::{Algorithm, Options, Problem, Solution, SolveError, solve_watched};
use partita_sched_io::{
    Machines, gantt, json, linear_program, read_problem, read_schedule, summary,
};

use super::{Failure, print, write_file};

/// Schedule a task graph on machines.
///
/// The exit status is 2 for bad input, and 1 if no schedule meets the limits.
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Arguments {
    /// The task graph: Partita's JSON, Graphviz DOT, STG or WfFormat
    file: PathBuf,
    /// Use this many machines of speed 1, for a file that lists none
    #[arg(long, value_name = "N")]
    machines: Option<usize>,
    /// Use the machines in this cluster file, hostfile or .json list, for a file that lists none
    #[arg(long, value_name = "FILE", conflicts_with = "machines")]
    cluster: Option<PathBuf>,
    /// The time that each transfer between those N machines adds [default: 0]
    #[arg(long, value_name = "TIME", requires = "machines")]
    latency: Option<f64>,
    /// The size that they transfer in a unit of time [default: 1, or 1.25e9 for WfFormat]
    #[arg(long, value_name = "RATE", requires = "machines")]
    bandwidth: Option<f64>,
    /// auto improves on the three heuristics; exact goes on until it has a proof
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = algorithms())]
    algorithm: Algorithm,
    /// Keep improving the schedule for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// Keep improving it for this many moves, which gives the same result on every run
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Seed the search
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Search on this many threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Fail unless the schedule ends by this time
    #[arg(long, value_name = "TIME")]
    max_makespan: Option<f64>,
    /// Make no search, but check this schedule that --json printed, and use it
    #[arg(long, value_name = "FILE", conflicts_with_all = SEARCH_OPTIONS)]
    load: Option<PathBuf>,
    /// Print the whole schedule as JSON
    #[arg(long)]
    json: bool,
    /// Draw the schedule
    #[arg(long, value_name = "OUT.svg")]
    gantt: Option<PathBuf>,
    /// Write the problem as a mixed-integer linear program
    #[arg(long, value_name = "OUT.lp")]
    lp: Option<PathBuf>,
}

const SEARCH_OPTIONS: [&str; 6] =
    ["algorithm", "time_limit", "steps", "seed", "threads", "max_makespan"];

fn algorithms() -> impl TypedValueParser<Value = Algorithm> {
    let names = Algorithm::ALL.iter().map(|algorithm| algorithm.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds that is not negative")
}

pub(super) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments {
        latency,
        bandwidth,
        algorithm,
        time_limit,
        steps,
        seed,
        threads,
        max_makespan,
        ..
    } = *arguments;
    let machines = match (arguments.machines, &arguments.cluster) {
        (Some(count), _) => Machines::Alike { count, latency, bandwidth },
        (None, Some(path)) => partita_cluster::site::machines_in(path)?,
        (None, None) => Machines::Listed,
    };
    let problem = read_problem(&arguments.file, &machines).map_err(Failure::bad_input)?;
    if let Some(path) = &arguments.lp {
        write_file(path, &linear_program(&problem).map_err(Failure::bad_input)?)?;
    }
    let options = Options::default()
        .with_algorithm(algorithm)
        .with_time_limit(time_limit)
        .with_steps(steps)
        .with_seed(seed)
        .with_threads(threads)
        .with_max_makespan(max_makespan);
    let solution = match &arguments.load {
        Some(path) => read_schedule(path, &problem).map_err(Failure::bad_input)?,
        None => solve_with_bar(&problem, &options).map_err(|error| match error {
            SolveError::Option(_) => Failure::bad_input(error),
            _ => Failure::unmet(error),
        })?,
    };
    print(&if arguments.json { json(&problem, &solution) } else { summary(&problem, &solution) })?;
    arguments.gantt.as_ref().map_or(Ok(()), |path| write_file(path, &gantt(&problem, &solution)))
}

/// The bar draws itself only on a terminal.
fn solve_with_bar(problem: &Problem, options: &Options) -> Result<Solution, SolveError> {
    let (length, template) = match options.time_limit {
        Some(limit) => (limit.as_millis() as u64, "{bar:30} {elapsed}  {msg}"),
        None => (0, "{spinner} {elapsed}  {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("both templates are valid");
    let (bar, began) = (ProgressBar::new(length).with_style(style), Instant::now());
    let solution = solve_watched(problem, options, &mut |progress| {
        if progress.makespan.is_finite() {
            let (makespan, bound) = (progress.makespan as f32, progress.lower_bound as f32);
            bar.set_message(format!("makespan {makespan}, lower bound {bound}"));
        }
        bar.set_position(began.elapsed().as_millis() as u64);
        true
    });
    bar.finish_and_clear();
    solution
}
