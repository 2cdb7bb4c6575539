//! What launchers must be told to start the ranks of a cluster.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use partita_plan::Topology;

use crate::site;

/// The variables by which BLAS and OpenMP, under NumPy, choose how many threads to start.
pub const THREAD_VARIABLES: [&str; 3] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

/// A kind of program that starts ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    OpenMpi,
    Mpich,
    Srun,
}

/// The ranks to start.
pub struct Job {
    pub ranks: usize,
    /// Each host with its number of ranks. Empty if the launcher is to choose.
    pub hosts: Vec<(String, usize)>,
    /// How many ranks each node gets, if that is known and the same for all.
    pub per_node: Option<usize>,
    /// The fewest cores that a rank has, if that is known.
    pub cores: Option<usize>,
    /// Variables that ranks on other hosts must have too.
    pub forwarded: Vec<String>,
    /// How long a host may be silent.
    pub timeout: Option<Duration>,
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
        Job {
            ranks: topology.ranks.len(),
            hosts,
            per_node,
            cores,
            forwarded: Vec::new(),
            timeout: None,
        }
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
            ("hydra", Starter::Mpich),
            ("intel(r) mpi", Starter::Mpich),
            ("open mpi", Starter::OpenMpi),
            ("open-mpi", Starter::OpenMpi),
            ("openrte", Starter::OpenMpi),
            ("slurm", Starter::Srun),
        ];
        signs.into_iter().find(|(sign, _)| text.contains(sign)).map(|sign| sign.1).ok_or_else(
            || {
                format!(
                    "{} is not Open MPI's or MPICH's mpiexec, nor Slurm's srun",
                    program.display()
                )
            },
        )
    }

    /// Ranks are left unbound, because Partita itself shares each host's cores among them.
    pub fn options(self, job: &Job) -> Vec<String> {
        let hosts: Vec<_> =
            job.hosts.iter().map(|(host, ranks)| format!("{host}:{ranks}")).collect();
        let mut words = vec!["-n".to_owned(), job.ranks.to_string()];
        let mut add = |text: String| words.extend(text.split(' ').map(String::from));
        match self {
            Starter::OpenMpi => {
                // It has a slot for each physical core, and would refuse more ranks than that.
                add("--bind-to none --oversubscribe".into());
                match job.per_node {
                    _ if !hosts.is_empty() => add(format!("--host {}", hosts.join(","))),
                    Some(ranks) if ranks < job.ranks => add("--map-by node --rank-by slot".into()),
                    _ => {}
                }
                job.forwarded.iter().for_each(|name| add(format!("-x {name}")));
                // Once a rank has aborted, it would wait for a daemon beyond a cut link. So it
                // must find the cut itself, and first.
                if let Some(timeout) = job.timeout {
                    let part = |of: u64| (timeout.as_secs() / of).clamp(1, i16::MAX as u64);
                    for (name, value) in [("time", part(4)), ("intvl", part(8)), ("probes", 2)] {
                        add(format!("--mca oob_tcp_keepalive_{name} {value}"));
                    }
                }
            }
            Starter::Mpich => {
                add("-bind-to none".into());
                match job.per_node {
                    _ if !hosts.is_empty() => add(format!("-hosts {}", hosts.join(","))),
                    Some(ranks) if ranks < job.ranks => add(format!("-ppn {ranks}")),
                    _ => {}
                }
            }
            Starter::Srun => {
                add("--cpu-bind=none --kill-on-bad-exit=1 --export=ALL".into());
                job.cores.iter().for_each(|cores| add(format!("--cpus-per-task={cores}")));
                job.per_node.iter().for_each(|ranks| add(format!("--ntasks-per-node={ranks}")));
                let each = job.hosts.iter().flat_map(|(host, ranks)| vec![host.as_str(); *ranks]);
                let mut list: Vec<_> = each.collect();
                if job.per_node.is_some() {
                    list.dedup();
                } else if !list.is_empty() {
                    add("--distribution=arbitrary".into());
                }
                if !list.is_empty() {
                    add(format!("--nodelist={}", list.join(",")));
                }
            }
        }
        words
    }
}

/// The site's launcher: `srun` inside a Slurm job, and otherwise `mpiexec`.
pub fn find_launcher() -> Option<PathBuf> {
    let srun = std::env::var_os("SLURM_JOB_ID").map(|_| "srun");
    let folders = std::env::var_os("PATH")?;
    let find =
        |name| std::env::split_paths(&folders).map(|it| it.join(name)).find(|it| it.is_file());
    srun.into_iter().chain(["mpiexec", "mpirun"]).find_map(find)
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
