//! Functions of a rank's own.

use partita::Peers;
use partita::comm::Communicator;
use pyo3::prelude::*;

use super::Options;
use crate::boundary::detached;
use crate::cluster::Cluster;

fn with_peers(options: &Options, peers: Peers) -> Options {
    Options(options.0.clone().with_peers(peers))
}

/// The options, for a function whose peers are the cluster's ranks.
#[pyfunction]
fn with_checked_peers(options: &Options) -> Options {
    with_peers(options, Peers::Checked)
}

/// The options, for unchecked peers: a simulated cluster's other ranks if its `end` is given, else
/// those of an mpi4py communicator's `handle`, else the whole job's.
#[pyfunction]
fn with_external_peers(
    py: Python<'_>,
    options: &Options,
    end: Option<&Cluster>,
    handle: Option<usize>,
) -> PyResult<Options> {
    let outside = detached(py, |_| match (end.and_then(|end| end.0.communicator()), handle) {
        (Some(communicator), _) => Ok(communicator.clone()),
        // SAFETY: the only caller takes the handle from an intracommunicator that it keeps.
        (None, Some(handle)) => Ok(unsafe { Communicator::plain_from_mpi_handle(handle) }?),
        (None, None) => Ok(Communicator::plain_world()?),
    })?;
    Ok(with_peers(options, Peers::External(outside)))
}

/// Each rank's own end of a simulated cluster.
#[pyfunction]
fn ends(py: Python<'_>, cluster: &Cluster) -> PyResult<Vec<Cluster>> {
    Ok(detached(py, |_| cluster.0.ends())?.into_iter().map(Cluster).collect())
}

#[pyfunction]
fn leave(end: &Cluster) {
    end.0.leave();
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(with_checked_peers, module)?)?;
    module.add_function(wrap_pyfunction!(with_external_peers, module)?)?;
    module.add_function(wrap_pyfunction!(ends, module)?)?;
    module.add_function(wrap_pyfunction!(leave, module)?)
}
