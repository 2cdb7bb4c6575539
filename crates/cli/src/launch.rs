//! `partita launch`.

use std::env;
use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use partita_cluster::launch::{
    Job, Starter, THREAD_VARIABLES, as_one_program, find_launcher, shell_words,
};
use partita_cluster::{pulse, site};

use super::{Failure, print, supervisor};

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
    let is_inside_step = env::var_os("SLURM_STEP_ID").is_some();
    let mut job = Job { timeout: pulse::timeout()?, is_inside_step, ..job(arguments)? };
    let missing =
        "found no mpiexec or srun: install Open MPI or MPICH, load its module, or pass --launcher";
    let launcher = arguments.launcher.clone().or_else(find_launcher);
    let launcher = launcher.ok_or_else(|| Failure::unmet(missing))?;
    let starter = Starter::of(&launcher).map_err(Failure::bad_input)?;
    starter.check(&job).map_err(Failure::bad_input)?;

    let threads = job.cores.unwrap_or(partita_comm::usable_cores() / job.ranks).max(1);
    let unset = THREAD_VARIABLES.into_iter().filter(|name| env::var_os(name).is_none());
    let mut settings: Vec<_> = unset.map(|name| (name, Some(threads.to_string()))).collect();
    settings.extend(starter.variables(&job));
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let ours =
        |name: &String| name.starts_with("PARTITA_") && name != PYTHON || name == "PYTHONPATH";
    job.forwarded =
        THREAD_VARIABLES.map(String::from).into_iter().chain(names.filter(ours)).collect();

    let interpreter = arguments.command[0].ends_with(".py").then(python);
    let rank = interpreter.into_iter().chain(arguments.command.iter().cloned()).collect();
    let words = [starter.options(&job), as_one_program(rank)].concat();
    if arguments.dry_run {
        let program = launcher.display().to_string();
        return print(&shell_words(&[as_words(&settings), vec![program], words].concat()));
    }
    let mut command = Command::new(&launcher);
    command.args(words);
    for (name, value) in settings {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let error = match starter {
        Starter::Prrte | Starter::Intel => supervisor::supervise(command),
        // The launcher takes this process's place, so that signals and the status are its own.
        _ => command.exec(),
    };
    Err(Failure::unmet(format!("cannot run {}: {error}", launcher.display())))
}

/// What a shell needs before a command to set these variables, and to remove those with no value.
fn as_words(settings: &[(&str, Option<String>)]) -> Vec<String> {
    let removed = settings.iter().filter(|(_, value)| value.is_none());
    let mut words: Vec<_> = removed.flat_map(|&(name, _)| ["-u", name].map(String::from)).collect();
    if !words.is_empty() {
        words.insert(0, "env".into());
    }
    words.extend(settings.iter().filter_map(|(name, to)| Some(format!("{name}={}", to.as_ref()?))));
    words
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
    match (ranks, allocation) {
        (None, Some(allocation)) => Ok(Job::on(&allocation)),
        (None, None) => Err(Failure::bad_input("give -n N or --cluster FILE, before the script")),
        (Some(ranks), None) => Ok(Job { ranks, ..Job::default() }),
        (Some(ranks), Some(allocation)) => {
            let cores =
                site::nodes(&allocation).map(|node| node.iter().map(|rank| rank.cores).sum());
            let cores: Vec<usize> = cores.collect();
            let nodes = cores.len().min(ranks);
            let cores = cores.iter().min().map(|least| least / ranks.div_ceil(nodes));
            Ok(Job { ranks, nodes: Some(nodes), cores, ..Job::default() })
        }
    }
}
