//! What launchers must be told to start the ranks of a cluster.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use partita_comm::Family;
use partita_plan::Topology;

use crate::site;

/// The variables by which BLAS and OpenMP, under NumPy, choose how many threads to start.
pub const THREAD_VARIABLES: [&str; 3] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

/// A kind of program that starts ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    /// Up to version 4.
    OpenMpi,
    /// Open MPI's from version 5, which is another program with the same flags.
    Prrte,
    Mpich,
    Intel,
    /// Cray's.
    Pals,
    Srun,
}

/// The ranks to start.
#[derive(Default)]
pub struct Job {
    pub ranks: usize,
    /// Each host with its number of ranks. Empty if the launcher is to choose.
    pub hosts: Vec<(String, usize)>,
    /// How many ranks each node gets, if that is known and the same for all.
    pub per_node: Option<usize>,
    /// How many nodes of a Slurm job to use, if `hosts` does not say.
    pub nodes: Option<usize>,
    /// The fewest cores that a rank has, if that is known.
    pub cores: Option<usize>,
    /// Variables that ranks on other hosts must have too.
    pub forwarded: Vec<String>,
    /// How long a host may be silent.
    pub timeout: Option<Duration>,
    /// Whether it starts from a step of a Slurm job, such as a shell, which holds the job's CPUs.
    pub is_inside_step: bool,
}

impl Job {
    pub fn on(topology: &Topology) -> Job {
        let nodes = site::nodes(topology).map(|ranks| (ranks[0].host.clone(), ranks.len()));
        let mut hosts: Vec<_> = nodes.collect();
        let per_node = Some(hosts[0].1).filter(|&first| hosts.iter().all(|host| host.1 == first));
        let is_here = |host: &(String, usize)| host.0 == "localhost";
        if hosts.iter().all(is_here) || !hosts.iter().all(|host| site::is_named(&host.0)) {
            hosts.clear();
        }
        let cores = topology.ranks.iter().map(|rank| rank.cores).min();
        Job { ranks: topology.ranks.len(), hosts, per_node, cores, ..Job::default() }
    }

    /// All the GPUs of a Slurm job that asked for some for each task, if its nodes get another number
    /// of ranks. Slurm would otherwise refuse more ranks, and leave cards idle with fewer.
    fn pooled_cards(&self) -> Option<String> {
        let number = |name| env::var(name).ok()?.parse::<usize>().ok();
        let (tasks, nodes) = (number("SLURM_NTASKS")?, number("SLURM_JOB_NUM_NODES")?);
        let used = self.nodes.or(self.per_node.map(|each| self.ranks / each));
        if self.ranks == tasks || used.unwrap_or(self.hosts.len()) != nodes {
            return None;
        }
        // Each entry is a count, which a type and a colon may precede.
        let in_all = |entry: &str| {
            let (kind, each) = entry.split_at(entry.rfind(':').map_or(0, |at| at + 1));
            Some(format!("{kind}{}", each.parse::<usize>().ok()?.checked_mul(tasks)?))
        };
        let entries = env::var("SLURM_GPUS_PER_TASK").ok()?;
        Some(entries.split(',').map(in_all).collect::<Option<Vec<_>>>()?.join(","))
    }

    /// The hosts, each once if they have equally many ranks, and else once for each of its ranks.
    fn host_list(&self) -> String {
        let times = |ranks| if self.per_node.is_some() { 1 } else { ranks };
        let each = self.hosts.iter().flat_map(|(host, ranks)| vec![host.as_str(); times(*ranks)]);
        each.collect::<Vec<_>>().join(",")
    }
}

impl Starter {
    /// Asks `program` what it is.
    pub fn of(program: &Path) -> Result<Starter, String> {
        let answer = Command::new(program).arg("--version").stdin(Stdio::null()).output();
        let answer =
            answer.map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        let text = String::from_utf8_lossy(&[answer.stdout, answer.stderr].concat()).to_lowercase();
        let signs = [
            ("intel(r) mpi", Starter::Intel),
            ("hydra", Starter::Mpich),
            ("openrte", Starter::OpenMpi),
            ("(open mpi) 3.", Starter::OpenMpi),
            ("(open mpi) 4.", Starter::OpenMpi),
            ("open mpi", Starter::Prrte),
            ("open-mpi", Starter::Prrte),
            ("slurm", Starter::Srun),
            ("mpiexec version ", Starter::Pals),
            ("mpirun version ", Starter::Pals),
        ];
        let found = signs.into_iter().find(|(sign, _)| text.contains(sign));
        found.map(|sign| sign.1).ok_or_else(|| {
            let known = "the mpiexec of Open MPI, MPICH, Intel MPI or PALS, nor Slurm's srun";
            format!("{} is not {known}", program.display())
        })
    }

    /// Whose it is.
    pub fn owner(self) -> &'static str {
        match self {
            Starter::OpenMpi | Starter::Prrte => "Open MPI",
            Starter::Mpich => "MPICH",
            Starter::Intel => "Intel MPI",
            Starter::Pals => "PALS",
            Starter::Srun => "Slurm",
        }
    }

    /// The one family of MPI that it can start, if there is only one.
    pub fn family(self) -> Option<Family> {
        match self {
            Starter::OpenMpi | Starter::Prrte => Some(Family::OpenMpi),
            Starter::Mpich | Starter::Intel => Some(Family::Mpich),
            Starter::Pals | Starter::Srun => None,
        }
    }

    /// Refuses a job that [`Starter::options`] could not describe to it.
    pub fn check(self, job: &Job) -> Result<(), String> {
        if self == Starter::Pals && job.per_node.is_none() && !job.hosts.is_empty() {
            return Err("PALS's mpiexec needs the same number of ranks on each host".into());
        }
        Ok(())
    }

    /// Ranks are left unbound, because Partita itself shares each host's cores among them.
    pub fn options(self, job: &Job) -> Vec<String> {
        let counted: Vec<_> =
            job.hosts.iter().map(|(host, ranks)| format!("{host}:{ranks}")).collect();
        let (counted, listed) = (counted.join(","), job.host_list());
        let spread = job.per_node.filter(|&ranks| ranks < job.ranks);
        let mut words = vec!["-n".to_owned(), job.ranks.to_string()];
        let mut add = |text: &str| words.extend(text.split(' ').map(String::from));
        match self {
            Starter::OpenMpi | Starter::Prrte => {
                // It has a slot for each physical core, and would refuse more ranks than that.
                add("--bind-to none --oversubscribe");
                if !counted.is_empty() {
                    add(&format!("--host {counted}"));
                } else if spread.is_some() {
                    add("--map-by node --rank-by slot");
                }
                job.forwarded.iter().for_each(|name| add(&format!("-x {name}")));
                job.timeout.iter().flat_map(|&it| self.probing(it)).for_each(|flag| add(&flag));
            }
            Starter::Mpich => {
                add("-bind-to none");
                if !counted.is_empty() {
                    add(&format!("-hosts {counted}"));
                } else if let Some(ranks) = spread {
                    add(&format!("-ppn {ranks}"));
                }
            }
            Starter::Intel | Starter::Pals => {
                let dashes = if self == Starter::Pals { "--" } else { "-" };
                if self == Starter::Pals {
                    add("--cpu-bind none");
                }
                if !listed.is_empty() {
                    add(&format!(
                        "{dashes}hosts {listed} {dashes}ppn {}",
                        job.per_node.unwrap_or(1)
                    ));
                } else if let Some(ranks) = spread {
                    add(&format!("{dashes}ppn {ranks}"));
                }
            }
            // With no `--cpus-per-task` a step gets all the job's CPUs. Slurm rounds that number up
            // to whole cores, and then waits for ever for CPUs that the job does not have.
            Starter::Srun => {
                add("--cpu-bind=none --kill-on-bad-exit=1 --export=ALL");
                if job.is_inside_step {
                    add("--overlap");
                }
                job.nodes.iter().for_each(|nodes| add(&format!("--nodes={nodes}")));
                job.per_node.iter().for_each(|ranks| add(&format!("--ntasks-per-node={ranks}")));
                if !listed.is_empty() {
                    if job.per_node.is_none() {
                        add("--distribution=arbitrary");
                    }
                    add(&format!("--nodelist={listed}"));
                }
            }
        }
        words
    }

    /// Once a rank has aborted, Open MPI would wait for a daemon beyond a cut link. So it must
    /// find the cut itself, and first.
    fn probing(self, timeout: Duration) -> Vec<String> {
        // PRRTE 4 renames the settings, and each version ignores the other's names.
        let prefixes: &[&str] = match self {
            Starter::Prrte => &["--prtemca oob_tcp", "--prtemca prte"],
            _ => &["--mca oob_tcp"],
        };
        let part = |of: u64| (timeout.as_secs() / of).clamp(1, i16::MAX as u64);
        let settings = [("time", part(4)), ("intvl", part(8)), ("probes", 2)];
        let flags = |prefix| settings.map(|(name, to)| format!("{prefix}_keepalive_{name} {to}"));
        prefixes.iter().flat_map(flags).collect()
    }

    /// The variables to set, or with no value to remove, since they would overrule the options.
    pub fn variables(self, job: &Job) -> Vec<(&'static str, Option<String>)> {
        let mut changes = Vec::new();
        if self == Starter::Intel {
            changes.push(("I_MPI_PIN", Some("off".into())));
            if job.per_node.is_some() || !job.hosts.is_empty() {
                changes.push(("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", Some("off".into())));
            }
        }
        // An `mpiexec` reaches the other nodes with an `srun` of its own.
        if job.is_inside_step && self != Starter::Srun {
            changes.push(("SLURM_OVERLAP", Some("1".into())));
        }
        if self == Starter::Srun {
            // What the job asked for each of its tasks, which need not be these ranks.
            let of_tasks = ["SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_NTASKS_PER_NODE"];
            let inherited = of_tasks.into_iter().filter(|name| env::var_os(name).is_some());
            changes.extend(inherited.map(|name| (name, None)));
            let cards = job.pooled_cards();
            const RESOURCES: &str = "SLURM_TRES_PER_TASK";
            if let Ok(list) = env::var(RESOURCES) {
                let stays =
                    |it: &&str| !(it.starts_with("cpu") || cards.is_some() && it.contains("gpu"));
                let others: Vec<_> = list.split(',').filter(stays).collect();
                changes.push((RESOURCES, (!others.is_empty()).then(|| others.join(","))));
            }
            if cards.is_some() {
                let bindings = ["SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"];
                let inherited = bindings.into_iter().filter(|name| env::var_os(name).is_some());
                changes.extend(inherited.map(|name| (name, None)));
                changes.push(("SLURM_GPUS", cards));
            }
        }
        changes
    }
}

/// The site's launcher: `srun` inside a Slurm job, and otherwise `mpiexec`. One that was installed
/// into Python's environment is found even if that is not on the `PATH`.
pub fn find_launcher() -> Option<PathBuf> {
    if let Some(chosen) = env::var_os("PARTITA_LAUNCHER").filter(|name| !name.is_empty()) {
        return Some(locate(chosen.as_ref()).unwrap_or(chosen.into()));
    }
    let srun = env::var_os("SLURM_JOB_ID").map(|_| "srun");
    srun.into_iter().chain(["mpiexec", "mpirun"]).find_map(|name| locate(name.as_ref()))
}

fn locate(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return Some(name.to_owned());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let prefixes = partita_comm::with_mpi_hints(|hints| hints.prefixes.clone());
    let folders = env::split_paths(&path).chain(prefixes.iter().map(|it| it.join("bin")));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// The command as a launcher must be given it. To all of them a lone `:` begins another program.
pub fn as_one_program(command: Vec<String>) -> Vec<String> {
    if !command.iter().any(|word| word == ":") {
        return command;
    }
    vec!["/bin/sh".into(), "-c".into(), format!("exec {}", shell_words(&command))]
}

/// A command as a shell would need it typed.
pub fn shell_words(words: &[String]) -> String {
    let quoted = words.iter().map(|word| {
        let is_plain = word.chars().all(|c| c.is_alphanumeric() || "-_=:,./@+".contains(c));
        if is_plain && !word.is_empty() {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// A host's name, or a made-up one that its user must replace.
fn host_name(host: &str, node: usize) -> String {
    if site::is_named(host) { host.into() } else { format!("node{node}") }
}

/// In Open MPI's form, with a slot for each rank.
pub fn hostfile(topology: &Topology) -> String {
    let nodes = site::nodes(topology).enumerate();
    nodes
        .map(|(node, ranks)| format!("{} slots={}\n", host_name(&ranks[0].host, node), ranks.len()))
        .collect()
}

/// In Open MPI's form: each rank's host and cores.
pub fn rankfile(topology: &Topology) -> String {
    let mut lines = Vec::new();
    for (node, ranks) in site::nodes(topology).enumerate() {
        let mut next = 0;
        for rank in ranks {
            let (host, last) = (host_name(&rank.host, node), next + rank.cores - 1);
            lines.push(format!("rank {}={host} slot={next}-{last}\n", lines.len()));
            next = last + 1;
        }
    }
    lines.concat()
}
