//! Recognising the program that started this process, from its environment.

use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

use crate::process::Process;

/// Holds a [`Launcher::claim`].
pub const CLAIM_VARIABLE: &str = "PARTITA_RANK_PROCESS";

/// How the names of the programs begin that start a host's ranks, and stay their parents.
const DAEMONS: [&str; 9] = [
    "orte",
    "prte",
    "hydra_",
    "pmi_proxy",
    "mpiexec",
    "mpirun",
    "slurmstepd",
    "flux-shell",
    "palsd",
];

/// The binary interfaces of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Open MPI's.
    OpenMpi,
    /// MPICH's, which Intel MPI, MVAPICH and Cray's MPI share.
    Mpich,
    /// The one that MPI 5 defines, which any of them may offer as `libmpi_abi`.
    Standard,
}

impl Family {
    /// Whether the ranks of a launcher that serves only `launchers` could use it.
    pub fn suits(self, launchers: Option<Family>) -> bool {
        self == Family::Standard || launchers.is_none_or(|only| only == self)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Family::OpenMpi => "Open MPI",
            Family::Mpich => "MPICH",
            Family::Standard => "MPI 5's standard ABI",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    OpenMpi,
    Mpich,
    Intel,
    Flux,
    Srun,
    Pals,
    Unknown,
}

/// The program that started this process as one rank of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launcher {
    /// The one family that it serves. `None` if it serves several, as Slurm's `srun` does.
    pub family: Option<Family>,
    /// This process's, if it says.
    pub rank: Option<usize>,
    /// How many ranks it started, if it says.
    pub size: Option<usize>,
    pub(crate) kind: Kind,
    /// How many of them are on this host, if it says.
    pub(crate) size_here: Option<usize>,
    /// The family that usually speaks its protocol.
    pub(crate) likely: Family,
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            Kind::OpenMpi => "Open MPI's mpiexec",
            Kind::Mpich => "MPICH's mpiexec",
            Kind::Intel => "Intel MPI's mpiexec",
            Kind::Flux => "Flux",
            Kind::Srun => "Slurm's srun",
            Kind::Pals => "PALS's mpiexec",
            Kind::Unknown => "a PMI launcher",
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The launcher of this process, if it is a rank. Loads no MPI.
pub fn launcher() -> Option<Launcher> {
    Launcher::from_variables(variable).filter(Launcher::is_ours)
}

/// Whether this process has a launcher's variables and yet runs alone. MPI would take them for its
/// own, and then wait for ranks that never come, or abort.
pub(crate) fn is_bystander() -> bool {
    Launcher::from_variables(variable).is_some_and(|launcher| !launcher.is_ours())
}

/// The nearest launcher's daemon above this process.
pub(crate) fn daemon() -> Option<Process> {
    Process::this().ancestors().find(|process| {
        let name = process.name();
        DAEMONS.iter().any(|start| name.starts_with(start))
    })
}

/// Whether somebody typed this command at a shell that is a task of `srun`, as after
/// `srun --pty bash`. The other tasks are shells too, and will never run it.
fn is_typed_in_task() -> bool {
    static IS_TYPED: OnceLock<bool> = OnceLock::new();
    *IS_TYPED.get_or_init(|| {
        let task = variable("SLURM_TASK_PID").and_then(|id| id.parse().ok()).map(Process);
        let Some(task) = task.filter(|&task| task != Process::this()) else { return false };
        let between = Process::this().ancestors().take_while(|&process| process != task);
        between.chain([task]).any(Process::is_prompt)
    })
}

/// Whether a batch script runs this with no `srun` between. `sbatch` passes on the variables of the
/// task from which it was called, such as a shell.
fn is_in_batch_script() -> bool {
    static IS_BATCH: OnceLock<bool> = OnceLock::new();
    *IS_BATCH.get_or_init(|| match daemon() {
        Some(daemon) => {
            daemon.title().starts_with("slurmstepd") && daemon.title().contains(".batch")
        }
        // Many sites hide root's processes from users.
        None => Process::this().is_in_control_group("step_batch"),
    })
}

impl Launcher {
    pub(crate) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Launcher> {
        let number = |name| variable(name).and_then(|value| value.parse::<usize>().ok());
        let (pmi_size, pals_rank) = (number("PMI_SIZE"), number("PALS_RANKID"));
        let pmi_rank =
            number("PMI_RANK").or_else(|| number("PMI_ID")).or_else(|| number("PMIX_RANK"));
        // A step that speaks PMIx keeps the PMI variables of the step from which it was started.
        let step = number("SLURM_JOB_ID").zip(number("SLURM_STEP_ID"));
        let pmi_step = variable("PMI_JOBID").and_then(|name| {
            let (job, step) = name.split_once('.')?;
            job.parse().ok().zip(step.parse().ok())
        });
        let step_pmi_size = pmi_size.filter(|_| pmi_step.is_none() || pmi_step == step);
        // The step may only have started the daemons of another launcher, or a shell.
        let step_size = number("SLURM_STEP_NUM_TASKS").filter(|&size| {
            step_pmi_size.is_none_or(|other| other == size)
                && variable("PMIX_NAMESPACE").is_none_or(|name| name.starts_with("slurm"))
        });
        let (kind, rank, size, size_here) = if let Some(size) = number("OMPI_COMM_WORLD_SIZE") {
            let here = number("OMPI_COMM_WORLD_LOCAL_SIZE");
            (Kind::OpenMpi, number("OMPI_COMM_WORLD_RANK"), Some(size), here)
        } else if pmi_rank.is_some() && number("MPI_LOCALNRANKS").or(number("PMI_ID")).is_some() {
            let kind = variable("I_MPI_HYDRA_UUID").map_or(Kind::Mpich, |_| Kind::Intel);
            (kind, pmi_rank, pmi_size, number("MPI_LOCALNRANKS"))
        } else if let Some(rank) = number("FLUX_TASK_RANK") {
            (Kind::Flux, Some(rank), number("FLUX_JOB_SIZE"), None)
        } else if step_size.is_some() {
            let here = variable("SLURM_GTIDS").map(|ranks| ranks.split(',').count());
            (Kind::Srun, number("SLURM_PROCID"), step_size, here)
        } else if pals_rank.is_some() {
            (Kind::Pals, pals_rank, pmi_size, number("PALS_LOCAL_SIZE"))
        } else {
            pmi_rank.or(pmi_size)?;
            (Kind::Unknown, pmi_rank, pmi_size, None)
        };
        let family = match kind {
            Kind::OpenMpi => Some(Family::OpenMpi),
            Kind::Mpich | Kind::Intel => Some(Family::Mpich),
            Kind::Flux | Kind::Srun | Kind::Pals | Kind::Unknown => None,
        };
        let pmi_size = if kind == Kind::Srun { step_pmi_size } else { pmi_size };
        let usual = pmi_size.or(pals_rank).map_or(Family::OpenMpi, |_| Family::Mpich);
        Some(Launcher { family, rank, size, kind, size_here, likely: family.unwrap_or(usual) })
    }

    /// Whether the variables are about this process, and not only inherited by it.
    fn is_ours(&self) -> bool {
        // On many clusters this is how any program is run, and MPI can start only once in it.
        let is_lone_task = matches!(self.kind, Kind::Srun | Kind::Flux) && self.size == Some(1);
        let is_taken = || {
            let claim = variable(CLAIM_VARIABLE).unwrap_or_default();
            claim.split_once(' ').is_some_and(|(process, job)| {
                process.parse() != Ok(std::process::id()) && job == self.job()
            })
        };
        let is_no_task = || is_typed_in_task() || is_in_batch_script();
        !(is_lone_task || is_taken() || self.kind == Kind::Srun && is_no_task())
    }

    /// A value of [`CLAIM_VARIABLE`] which says that, of the processes that see it, only the one
    /// with this id is the rank. It means nothing to the ranks of another launch.
    pub fn claim(&self, process: u32) -> String {
        format!("{process} {}", self.job())
    }

    /// A text that is the same on all ranks, and differs from that of any job that runs meanwhile.
    /// It is empty if the launcher gives none.
    pub fn job(&self) -> String {
        let names: &[&str] = match self.kind {
            Kind::Mpich => {
                return daemon()
                    .and_then(|proxy| proxy.option("--control-port"))
                    .unwrap_or_default();
            }
            Kind::OpenMpi => &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
            Kind::Intel => &["I_MPI_HYDRA_UUID"],
            Kind::Flux => &["FLUX_JOB_ID"],
            Kind::Srun => &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT"],
            Kind::Pals => &["PALS_APID"],
            Kind::Unknown => &["PMIX_NAMESPACE"],
        };
        names.iter().filter_map(|name| variable(name)).collect::<Vec<_>>().join("/")
    }

    /// Whether the launcher started this very process, so that the rank ends with it.
    pub fn is_parent(&self) -> bool {
        daemon().is_some_and(|daemon| Process::this().parent() == Some(daemon))
    }

    /// When it started this rank.
    pub fn started(&self) -> Option<SystemTime> {
        let (this, daemon) = (Process::this(), daemon());
        let below = daemon.and_then(|top| this.ancestors().take_while(|&it| it != top).last());
        below.unwrap_or(this).started()
    }

    /// How many of this host's ranks are not running now, as far as can be seen.
    pub fn missing_here(&self) -> usize {
        let (Some(expected), Some(daemon)) = (self.size_here, daemon()) else { return 0 };
        // The first daemon also reaches the other hosts.
        let is_rank = |child: &Process| !["ssh", "rsh", "srun"].contains(&child.name().as_str());
        expected.saturating_sub(daemon.children().filter(is_rank).count())
    }

    /// The program of an `mpiexec` or its daemon, beside which its own library is installed.
    pub(crate) fn program(&self) -> Option<PathBuf> {
        self.family.and_then(|_| daemon()?.program())
    }

    /// The fewest ranks that its variables allow.
    pub(crate) fn least_size(&self) -> usize {
        let bounds = [self.size, self.size_here, self.rank.map(|rank| rank + 1)];
        bounds.into_iter().flatten().max().unwrap_or(1)
    }

    pub(crate) fn unbinding_flag(&self) -> &'static str {
        match self.kind {
            Kind::OpenMpi | Kind::Unknown => "--bind-to none",
            Kind::Mpich => "-bind-to none",
            Kind::Intel => "I_MPI_PIN=off",
            Kind::Flux => "-o cpu-affinity=off",
            Kind::Srun => "--cpu-bind=none",
            Kind::Pals => "--cpu-bind none",
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// An environment of `NAME=VALUE` words.
    pub(crate) fn environment(variables: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        }
    }

    fn detect(variables: &str) -> Option<Launcher> {
        Launcher::from_variables(environment(variables))
    }

    #[test]
    fn a_batch_script_or_a_lone_task_is_no_rank() {
        assert_eq!(detect(""), None);
        assert_eq!(detect("SLURM_NTASKS=8 SLURM_PROCID=0"), None);
        for lone in ["SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1"] {
            assert!(!detect(lone).unwrap().is_ours(), "{lone}");
        }
    }

    #[test]
    fn each_launcher_counts_for_more_than_the_step_that_started_its_daemons() {
        use Family::*;
        const HYDRA: &str = "PMI_SIZE=8 PMI_RANK=3 MPI_LOCALNRANKS=4";
        for (variables, name, family, likely) in [
            ("OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=3", "Open MPI's", Some(OpenMpi), OpenMpi),
            (HYDRA, "MPICH's", Some(Mpich), Mpich),
            (&format!("{HYDRA} I_MPI_HYDRA_UUID=b04"), "Intel MPI's", Some(Mpich), Mpich),
            ("FLUX_TASK_RANK=3 FLUX_JOB_SIZE=8 PMI_SIZE=8 PMI_RANK=3", "Flux", None, Mpich),
            ("FLUX_TASK_RANK=3 FLUX_JOB_SIZE=8 PMIX_RANK=3", "Flux", None, OpenMpi),
            ("PMI_SIZE=8 PMI_RANK=3", "a PMI launcher", None, Mpich),
        ] {
            for step in ["", " SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1"] {
                let found = detect(&format!("{variables}{step}")).unwrap();
                assert!(found.to_string().starts_with(name), "{variables}{step}: {found}");
                assert_eq!((found.rank, found.size), (Some(3), Some(8)), "{variables}");
                assert_eq!((found.family, found.likely), (family, likely), "{variables}");
            }
        }
    }

    #[test]
    fn srun_gives_the_size_whatever_its_protocol_and_assumes_no_family() {
        for protocol in
            ["", "PMI_SIZE=8", "PMIX_RANK=3 PMIX_NAMESPACE=slurm.pmix.1.0", "PALS_RANKID=3"]
        {
            let found =
                detect(&format!("SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=3 {protocol}")).unwrap();
            assert_eq!((found.kind, found.size, found.family), (Kind::Srun, Some(8), None));
        }
    }

    #[test]
    fn only_the_step_s_own_pmi_variables_count() {
        const STEP: &str = "SLURM_JOB_ID=6 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2 PMI_RANK=0";
        for (pmi, likely) in [
            ("PMI_JOBID=6.1 PMI_SIZE=2", Family::Mpich),
            ("PMI_JOBID=6.0 PMI_SIZE=1", Family::OpenMpi),
            ("PMI_JOBID=5.1 PMI_SIZE=2", Family::OpenMpi),
        ] {
            let found = detect(&format!("{STEP} {pmi}")).unwrap();
            assert_eq!((found.kind, found.size, found.likely), (Kind::Srun, Some(2), likely));
        }
    }

    #[test]
    fn pals_says_only_how_many_ranks_there_are_at_least() {
        let least = |variables| detect(variables).map(|found| (found.kind, found.least_size()));
        assert_eq!(least("PALS_RANKID=0 PALS_LOCAL_SIZE=4 PMIX_RANK=0"), Some((Kind::Pals, 4)));
        assert_eq!(least("PALS_RANKID=5 PALS_LOCAL_SIZE=1"), Some((Kind::Pals, 6)));
    }
}
