//! Recognising the program that started this process, from its environment.

use std::fmt;

/// The two binary interfaces of MPI. Intel MPI, MVAPICH and Cray's MPI share MPICH's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Open MPI's.
    OpenMpi,
    /// MPICH's.
    Mpich,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Family::OpenMpi => "Open MPI",
            Family::Mpich => "MPICH",
        })
    }
}

/// The program that started this process as one rank of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launcher {
    /// `None` for a launcher that serves both, such as Slurm's `srun`.
    pub family: Option<Family>,
    /// This process's, if it says.
    pub rank: Option<usize>,
    /// How many ranks it started, if it says.
    pub size: Option<usize>,
    pub(crate) is_srun: bool,
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family {
            _ if self.is_srun => f.write_str("Slurm's srun"),
            Some(family) => write!(f, "{family}'s mpiexec"),
            None => f.write_str("a PMIx launcher"),
        }
    }
}

/// The launcher of this process, if it has one. Loads no MPI.
pub fn launcher() -> Option<Launcher> {
    Launcher::from_variables(|name| std::env::var(name).ok())
}

impl Launcher {
    pub(crate) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Launcher> {
        let number = |name| variable(name).and_then(|value| value.parse::<usize>().ok());
        // `srun` also starts the daemons of an `mpiexec` inside an allocation, whose own
        // variables therefore come first.
        let step_size = number("SLURM_STEP_NUM_TASKS");
        let (family, rank, size, is_srun) = if let Some(size) = number("OMPI_COMM_WORLD_SIZE") {
            (Some(Family::OpenMpi), number("OMPI_COMM_WORLD_RANK"), Some(size), false)
        } else if let Some(size) = number("PMI_SIZE") {
            let is_srun = step_size.is_some() && variable("MPI_LOCALNRANKS").is_none();
            (Some(Family::Mpich), number("PMI_RANK"), Some(size), is_srun)
        } else if let Some(rank) = number("PMI_ID").or_else(|| number("PALS_RANKID")) {
            (Some(Family::Mpich), Some(rank), None, false)
        } else if let Some(rank) = number("PMIX_RANK") {
            (None, Some(rank), step_size, step_size.is_some())
        } else {
            (None, number("SLURM_PROCID"), Some(step_size.filter(|&size| size > 1)?), true)
        };
        Some(Launcher { family, rank, size, is_srun })
    }

    pub(crate) fn unbinding_flag(&self) -> &'static str {
        match self.family {
            _ if self.is_srun => "--cpu-bind=none",
            Some(Family::Mpich) => "-bind-to none",
            Some(Family::OpenMpi) | None => "--bind-to none",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &str) -> Option<(String, Option<usize>)> {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        let variable = |name: &str| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        Launcher::from_variables(variable).map(|launcher| (launcher.to_string(), launcher.size))
    }

    #[test]
    fn a_batch_script_or_a_one_task_step_has_no_launcher() {
        assert_eq!(detect(""), None);
        assert_eq!(detect("SLURM_NTASKS=8 SLURM_PROCID=0"), None);
        assert_eq!(detect("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0"), None);
    }

    #[test]
    fn mpiexec_counts_for_more_than_the_step_that_started_its_daemons() {
        for (variables, name) in [
            ("SLURM_STEP_NUM_TASKS=2 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=3", "Open MPI's mpiexec"),
            ("SLURM_STEP_NUM_TASKS=2 PMI_SIZE=8 MPI_LOCALNRANKS=4", "MPICH's mpiexec"),
            ("SLURM_STEP_NUM_TASKS=8 PMI_SIZE=8", "Slurm's srun"),
            ("SLURM_STEP_NUM_TASKS=8 PMIX_RANK=3", "Slurm's srun"),
            ("SLURM_STEP_NUM_TASKS=8", "Slurm's srun"),
        ] {
            assert_eq!(detect(variables), Some((name.into(), Some(8))), "{variables}");
        }
    }
}
