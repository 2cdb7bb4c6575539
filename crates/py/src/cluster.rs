//! Clusters, and the job that this process belongs to.

use std::path::PathBuf;

use partita::comm::{self, Communicator};
use partita::{DeviceSelection, site};
use pyo3::prelude::*;

use crate::boundary::{detached, portable};

#[pyclass(frozen, module = "partita._native")]
pub struct Cluster(pub partita::Cluster);

fn make(
    py: Python<'_>,
    make: impl FnOnce() -> partita::Result<partita::Cluster> + Send,
) -> PyResult<Cluster> {
    detached(py, |_| make()).map(Cluster)
}

pub(crate) fn broadcast(cluster: &partita::Cluster, bytes: Vec<u8>) -> partita::Result<Vec<u8>> {
    match cluster.group() {
        Some(group) => Ok(group.communicator.broadcast(0, bytes, &comm::Watch::default())?),
        None => Ok(bytes),
    }
}

/// NVIDIA's wheels lie where Python looks for packages.
pub(crate) fn find_cuda_among_packages(py: Python<'_>) -> PyResult<()> {
    let entries = py.import("sys")?.getattr("path")?.try_iter()?;
    partita::look_for_cuda_in(entries.filter_map(|entry| entry.ok()?.extract().ok()).collect());
    Ok(())
}

#[pymethods]
impl Cluster {
    #[staticmethod]
    fn local(py: Python<'_>, cores: Option<usize>) -> PyResult<Cluster> {
        make(py, || partita::Cluster::local(cores))
    }

    #[staticmethod]
    fn simulated(
        py: Python<'_>,
        ranks: usize,
        cores: usize,
        seed: Option<u64>,
    ) -> PyResult<Cluster> {
        make(py, || match seed {
            Some(seed) => partita::Cluster::shuffled(ranks, cores, seed),
            None => partita::Cluster::simulated(ranks, cores),
        })
    }

    #[staticmethod]
    fn mpi(py: Python<'_>) -> PyResult<Cluster> {
        make(py, partita::Cluster::mpi)
    }

    /// The cluster of a file, or else of this Slurm job. One made `alone` involves no other rank.
    #[staticmethod]
    fn described(py: Python<'_>, path: Option<PathBuf>, alone: bool) -> PyResult<Cluster> {
        let place =
            if alone { partita::Cluster::described_alone } else { partita::Cluster::described };
        make(py, || place(path.as_deref().map_or_else(site::from_slurm, site::read)?))
    }

    /// `handle` must come from a live mpi4py communicator.
    #[staticmethod]
    fn from_mpi_handle(py: Python<'_>, handle: usize) -> PyResult<Cluster> {
        // SAFETY: the only caller takes the handle from an intracommunicator that it holds.
        make(py, || partita::Cluster::over(unsafe { Communicator::from_mpi_handle(handle) }?))
    }

    /// `selections` has one for each rank.
    fn with_devices(&self, py: Python<'_>, selections: Vec<Option<String>>) -> PyResult<Cluster> {
        let parse = |text: Option<String>| text?.parse::<DeviceSelection>().ok();
        let selections: Vec<_> = selections.into_iter().map(parse).collect();
        make(py, || self.0.with_devices_by_rank(&selections))
    }

    #[getter]
    fn devices(&self) -> Vec<Vec<String>> {
        let ranks = self.0.topology().ranks.iter();
        ranks.map(|rank| rank.devices.iter().map(|device| device.name.clone()).collect()).collect()
    }

    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn cores(&self) -> Vec<usize> {
        self.0.topology().ranks.iter().map(|rank| rank.cores).collect()
    }

    #[getter]
    fn is_collective(&self) -> bool {
        self.0.is_collective()
    }

    #[getter]
    fn uses_mpi(&self) -> bool {
        self.0.uses_mpi()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, |interrupted| self.0.barrier_unless(interrupted))
    }

    /// Gives every rank the `bytes` of rank 0. No signal ends the wait.
    fn broadcast(&self, py: Python<'_>, bytes: Vec<u8>) -> PyResult<Vec<u8>> {
        detached(py, |_| broadcast(&self.0, bytes))
    }

    /// Gives every rank the `bytes` of each, or else raises on all the `failure` of one.
    fn agree(
        &self,
        py: Python<'_>,
        bytes: Vec<u8>,
        failure: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Vec<Vec<u8>>> {
        let failure =
            failure.map(|it| partita::Error::from_host(portable(py, PyErr::from_value(it))));
        let own = failure.map_or(Ok(bytes), Err);
        detached(py, |interrupted| match self.0.group() {
            Some(group) => group
                .turn()
                .and_then(|_turn| group.agree(own, &partita_cluster::watch(interrupted))),
            None => own.map(|bytes| vec![bytes]),
        })
    }

    /// The bytes that each rank may use, if that is known.
    #[getter]
    fn memory(&self) -> Option<usize> {
        partita_cluster::memory::default_budget(&self.0)
    }

    /// The bytes a second between rank 0 and the last.
    #[getter]
    fn bandwidth(&self) -> f64 {
        self.0.topology().link(0, self.0.size() - 1).bandwidth
    }

    fn meet(&self, py: Python<'_>, place: &str) -> PyResult<()> {
        detached(py, |interrupted| partita::meet(&self.0, place, interrupted))
    }

    fn offer(&self, py: Python<'_>, work: u128) -> PyResult<bool> {
        detached(py, |interrupted| partita::offer(&self.0, work, interrupted))
    }

    fn abstain(&self, py: Python<'_>, reason: Bound<'_, PyAny>) -> PyResult<()> {
        let reason = partita::Error::from_host(portable(py, PyErr::from_value(reason)));
        detached(py, |interrupted| Ok(self.0.abstain(reason, interrupted))).map(drop)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The rank and size that the launcher announced, if there is one. It starts no MPI.
#[pyfunction]
pub(crate) fn launcher() -> Option<(Option<usize>, Option<usize>)> {
    comm::launcher().map(|launcher| (launcher.rank, launcher.size))
}

#[pyfunction]
pub(crate) fn abort_job(code: i32) {
    // Intel's launcher ignores any end of a rank that has not started MPI.
    partita_cluster::departures::note();
    comm::abort_job(code)
}

#[pyfunction]
pub(crate) fn prepare_to_finalize(py: Python<'_>) {
    py.detach(comm::prepare_to_finalize);
}

/// Tells the search for MPI of Python's `prefixes`, and of the family that mpi4py was built for.
#[pyfunction]
pub(crate) fn hint_at_mpi(prefixes: Vec<PathBuf>, family: Option<&str>) {
    use comm::Family::{Mpich, OpenMpi, Standard};
    let family = [OpenMpi, Mpich, Standard].into_iter().find(|it| Some(&*it.to_string()) == family);
    comm::with_mpi_hints(|hints| (hints.prefixes, hints.family) = (prefixes, family));
}

/// Loads the launcher's MPI, so that mpi4py finds the same one, and gives its family and its path.
/// A failure is reported by the first use of MPI, which a program may never make.
#[pyfunction]
pub(crate) fn preload_mpi() -> Option<(String, String)> {
    comm::launcher()?;
    let library = comm::preload_mpi().and_then(|()| comm::load_mpi()).ok()?;
    Some((library.family.to_string(), library.path))
}

/// The variable, and its value, which say that only this `process` is the rank.
#[pyfunction]
pub(crate) fn rank_claim(process: u32) -> Option<(&'static str, String)> {
    comm::launcher().map(|launcher| (comm::CLAIM_VARIABLE, launcher.claim(process)))
}

#[pyfunction]
pub(crate) fn prepare_to_exit(py: Python<'_>) {
    partita_cluster::departures::note();
    py.detach(comm::prepare_to_exit);
}

/// A warning, if this process is a whole job and its launcher has bound it to few of the cores.
#[pyfunction]
pub(crate) fn lone_rank_warning() -> Option<String> {
    comm::lone_rank_warning()
}
