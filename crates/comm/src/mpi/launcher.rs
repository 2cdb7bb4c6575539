//! Recognising the program that started this process, from its environment.

use std::fmt;

/// The two binary interfaces of MPI. Intel MPI, MVAPICH and Cray's MPI share MPICH's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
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
    pub rank: Option<usize>,
    /// How many ranks it started, if it says.
    pub size: Option<usize>,
    is_srun: bool,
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
    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Launcher> {
        let number = |name| variable(name).and_then(|value| value.parse::<usize>().ok());
        // `srun` also starts the daemons of an `mpiexec` inside an allocation, whose own
        // variables therefore come first.
        let step_size = number("SLURM_STEP_NUM_TASKS");
        let (family, rank, size, is_srun) = if let Some(size) = number("OMPI_COMM_WORLD_SIZE") {
            (Some(Family::OpenMpi), number("OMPI_COMM_WORLD_RANK"), Some(size), false)
        } else if let Some(size) = number("PMI_SIZE") {
            let is_srun = step_size.is_some() && variable("MPI_LOCALNRANKS").is_none();
            (Some(Family::Mpich), number("PMI_RANK"), Some(size), is_srun)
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
