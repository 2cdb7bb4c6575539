//! `partita launch`.

use std::env;
use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use partita_cluster::launch::{Job, Starter, THREAD_VARIABLES, find_launcher, shell_words};
use partita_cluster::{pulse, site};

use super::{Failure, print};

/// The Python package's script sets this to its own interpreter.
const PYTHON: &str = "PARTITA_PYTHON";

/// Start a script or a program on several ranks, with the site's mpiexec or srun.
#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many ranks to start [default: those of the cluster file or the Slurm job]
    #[arg(short = 'n', long, value_name = "N")]
    ranks: Option<NonZero<usize>>,
    /// Start the ranks of this cluster file or hostfile
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The mpiexec or srun to use [default: srun in a Slurm job, otherwise mpiexec]
    #[arg(long, value_name = "PROGRAM")]
    launcher: Option<PathBuf>,
    /// Print the command instead of running it
    #[arg(long)]
    dry_run: bool,
    /// A Python script or a program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    command: Vec<String>,
}

/// The interpreter that runs scripts.
pub(super) fn python() -> String {
    env::var(PYTHON).unwrap_or_else(|_| "python3".into())
}

pub(super) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut job = Job { timeout: pulse::timeout()?, ..job(arguments)? };
    let missing =
        "found no mpiexec or srun: install Open MPI or MPICH, load its module, or pass --launcher";
    let chosen =
        arguments.launcher.clone().or_else(|| env::var_os("PARTITA_LAUNCHER").map(PathBuf::from));
    let launcher = chosen.or_else(find_launcher).ok_or_else(|| Failure::unmet(missing))?;
    let starter = Starter::of(&launcher).map_err(Failure::bad_input)?;

    let here = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = job.cores.unwrap_or(here / job.ranks).max(1).to_string();
    let unset = THREAD_VARIABLES.into_iter().filter(|name| env::var_os(name).is_none());
    let settings: Vec<_> = unset.map(|name| (name, &threads)).collect();
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let ours =
        |name: &String| name.starts_with("PARTITA_") && name != PYTHON || name == "PYTHONPATH";
    job.forwarded =
        THREAD_VARIABLES.map(String::from).into_iter().chain(names.filter(ours)).collect();

    let mut words = starter.options(&job);
    if arguments.command[0].ends_with(".py") {
        words.push(python());
    }
    words.extend_from_slice(&arguments.command);
    if arguments.dry_run {
        let settings = settings.iter().map(|(name, value)| format!("{name}={value}"));
        let all: Vec<_> = settings.chain([launcher.display().to_string()]).chain(words).collect();
        return print(&shell_words(&all));
    }
    // The launcher takes this process's place, so that signals and the status are its own.
    let error = std::process::Command::new(&launcher).args(words).envs(settings).exec();
    Err(Failure::unmet(format!("cannot run {}: {error}", launcher.display())))
}

fn job(arguments: &Arguments) -> Result<Job, Failure> {
    let ranks = arguments.ranks.map(NonZero::get);
    if let Some(path) = &arguments.cluster {
        let job = Job::on(&site::read(path)?);
        return match ranks.filter(|&ranks| ranks != job.ranks) {
            None => Ok(job),
            Some(ranks) => Err(Failure::bad_input(format!(
                "-n is {ranks}, but {} describes {} ranks",
                path.display(),
                job.ranks
            ))),
        };
    }
    let allocation = env::var_os("SLURM_JOB_NODELIST").map(|_| site::from_slurm()).transpose()?;
    let (ranks, cores) = match (ranks, allocation) {
        (None, Some(allocation)) => return Ok(Job::on(&allocation)),
        (None, None) => {
            return Err(Failure::bad_input("give -n N or --cluster FILE, before the script"));
        }
        (Some(ranks), None) => (ranks, None),
        (Some(ranks), Some(allocation)) => {
            let cores =
                site::nodes(&allocation).map(|node| node.iter().map(|rank| rank.cores).sum());
            let cores: Vec<usize> = cores.collect();
            (ranks, cores.iter().min().map(|least| (least / ranks.div_ceil(cores.len())).max(1)))
        }
    };
    Ok(Job {
        ranks,
        hosts: Vec::new(),
        per_node: None,
        cores,
        forwarded: Vec::new(),
        timeout: None,
    })
}
