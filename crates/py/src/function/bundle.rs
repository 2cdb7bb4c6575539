//! Saving plans, and calling saved ones.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use numpy::PyUntypedArray;
use partita::Input;
use partita::bundle::{self, InputInfo, Interface, Venue};
use partita::comm::Communicator;
use pyo3::prelude::*;

use super::report::{Report, coverage};
use super::{Compiled, Function, as_input};
use crate::arrays::bytes_of;
use crate::boundary::detached;
use crate::cluster::Cluster;
use crate::resident::into_object;
use crate::trace::descriptor;

type Array<'py> = Bound<'py, PyUntypedArray>;

#[pyclass(frozen, module = "partita._native")]
pub struct Bundle(bundle::Bundle);

#[pymethods]
impl Bundle {
    /// `peers` is the handle of the mpi4py communicator that `cluster` was made from.
    #[new]
    fn new(
        py: Python<'_>,
        folder: PathBuf,
        cluster: Option<&Cluster>,
        alone: bool,
        peers: Option<usize>,
    ) -> PyResult<Bundle> {
        let open = || {
            // SAFETY: the only caller takes the handle from an intracommunicator that it keeps.
            let peers = peers.map(|handle| unsafe { Communicator::plain_from_mpi_handle(handle) });
            let peers = peers.transpose()?;
            let venue = match (cluster, &peers) {
                (Some(cluster), Some(peers)) => Venue::Beside(&cluster.0, peers),
                (Some(cluster), None) => Venue::Cluster(&cluster.0),
                (None, _) if alone => Venue::Alone,
                (None, _) => Venue::Job,
            };
            bundle::Bundle::open(&folder, venue)
        };
        detached(py, |_| open()).map(Bundle)
    }

    /// `stored` are gapless arrays, one for each input without a name.
    #[staticmethod]
    #[expect(clippy::too_many_arguments)]
    fn write(
        py: Python<'_>,
        function: &Function,
        folder: PathBuf,
        inputs: Vec<Option<String>>,
        stored: Vec<Array<'_>>,
        outputs: Vec<String>,
        loads: Vec<(PathBuf, bool)>,
        saves: Vec<(String, PathBuf)>,
        carried: Vec<(usize, usize)>,
        sharing: (BTreeMap<usize, usize>, BTreeMap<usize, usize>),
        signature: String,
    ) -> PyResult<()> {
        let stored = stored.iter().map(bytes_of).collect::<PyResult<Vec<_>>>()?;
        let (starts, ends) = sharing;
        let interface =
            Interface { inputs, outputs, loads, saves, carried, starts, ends, signature };
        detached(py, |_| bundle::save(&function.0, &folder, interface, &stored))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        detached(py, |_| self.0.save(&folder))
    }

    #[getter]
    fn cluster(&self) -> Cluster {
        Cluster(self.0.cluster().clone())
    }

    #[getter]
    fn signature(&self) -> &str {
        &self.0.interface().signature
    }

    /// The name, dtype and shape of each input that a call passes.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> Vec<(&str, Bound<'py, PyAny>, Vec<usize>)> {
        let inputs = self.0.inputs();
        inputs
            .map(|InputInfo { name, ty, .. }| {
                (name, descriptor(py, ty.dtype).into_any(), ty.shape.to_vec())
            })
            .collect()
    }

    fn compiled(&self) -> Compiled {
        Compiled(self.0.compiled().clone())
    }

    fn schedule(&self) -> Vec<super::Scheduled> {
        self.compiled().schedule()
    }

    /// The makespan and its lower bound.
    fn forecast(&self) -> (f64, f64) {
        let forecast = self.0.forecast();
        (forecast.makespan, forecast.lower_bound)
    }

    fn peak_memory(&self) -> Vec<usize> {
        self.0.forecast().peak_memory
    }

    fn explain(&self) -> String {
        self.0.explain()
    }

    fn report(&self, py: Python<'_>, all_ranks: bool) -> PyResult<Report> {
        detached(py, |interrupted| self.0.to_report_unless(coverage(all_ranks), interrupted))
            .map(Report)
    }

    /// The traced paths of the files that a call loads, and of those that it saves.
    #[getter]
    fn paths(&self) -> (Vec<&OsStr>, Vec<&OsStr>) {
        let loads = self.0.loads().map(|file| file.path.as_os_str());
        (loads.collect(), self.0.saves().map(|file| file.path.as_os_str()).collect())
    }

    fn last_run(&self) -> Option<super::Measured> {
        self.0.last_run().as_deref().map(super::measured)
    }

    /// `arrays` are gapless or resident arrays of the inputs' types, or `None`.
    fn run<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Option<Bound<'py, PyAny>>>,
        loads: Vec<PathBuf>,
        saves: Vec<PathBuf>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let given = arrays.iter().map(|array| array.as_ref().map_or(Ok(Input::Absent), as_input));
        let given = given.collect::<PyResult<Vec<_>>>()?;
        let outputs = detached(py, |interrupted| self.0.run(&given, &loads, &saves, interrupted))?;
        outputs.into_iter().map(|it| it.map(|it| into_object(py, it)).transpose()).collect()
    }
}
