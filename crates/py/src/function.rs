//! Planning and calling a traced graph.

pub(crate) mod bundle;
mod host;
mod options;
pub(crate) mod order;
mod pricing;
pub(crate) mod report;
pub(crate) mod spmd;

use std::sync::Arc;

use partita::{Arguments, CompiledScript, Input, Planned, Roles};
use pyo3::prelude::*;
use pyo3::types::PyList;

use self::host::host_function;
pub(crate) use self::options::Options;
use crate::arrays::bytes_of;
use crate::boundary::{detached, exception};
use crate::cluster::{Cluster, broadcast};
use crate::files::{StoredArray, destination};
use crate::resident::{Resident, into_object};
use crate::trace::Graph;

#[pyclass(frozen, module = "partita._native")]
pub struct Function(partita::Function);

#[pymethods]
impl Function {
    /// `files` are the inputs that lie in files, and how many outputs do.
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        graph: &Bound<'_, Graph>,
        options: &Options,
        cluster: &Cluster,
        names: Vec<String>,
        captured: Vec<bool>,
        written: Vec<usize>,
        echoes: Vec<usize>,
        resident: Vec<usize>,
        files: (Vec<usize>, usize),
    ) -> PyResult<Function> {
        let options = options.0.clone().with_cluster(cluster.0.clone());
        let (loaded, saved) = files;
        let roles = Roles { names, captured, written, echoes, resident, loaded, saved };
        let function = partita::Function::new(graph.get().inner.clone(), &options, roles);
        function.map(Function).map_err(|error| exception(graph.py(), &error))
    }

    fn computes(&self, graph: &Graph) -> bool {
        self.0.graph().is_some_and(|own| own.fingerprint() == graph.inner.fingerprint())
    }

    fn compiled(&self, py: Python<'_>) -> PyResult<Compiled> {
        Ok(Compiled::main_of(self.planned(py)?.compiled()))
    }

    fn schedule(&self, py: Python<'_>) -> PyResult<Vec<Scheduled>> {
        Ok(Compiled::main_of(&self.predicted(py)?).schedule())
    }

    /// The makespan and its lower bound.
    fn forecast(&self, py: Python<'_>) -> PyResult<(f64, f64)> {
        let forecast = self.predicted(py)?.forecast();
        Ok((forecast.makespan, forecast.lower_bound))
    }

    fn peak_memory(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        Ok(self.planned(py)?.compiled().checked().peak_memory())
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.predicted(py)?.explain())
    }

    fn report(&self, py: Python<'_>, all_ranks: bool) -> PyResult<report::Report> {
        let coverage = report::coverage(all_ranks);
        detached(py, |interrupted| partita::report::Report::of(&self.0, coverage, interrupted))
            .map(report::Report)
    }

    fn last_run(&self) -> Option<Measured> {
        self.0.last_run().map(|(_, run)| measured(&run))
    }

    /// The floating-point errors of this thread's latest run, on all ranks, as NumPy's bits.
    #[staticmethod]
    fn float_flags() -> u8 {
        partita::Function::latest_float_flags().bits()
    }

    /// `inputs` are gapless arrays of the graph's input types, stored or resident arrays, or `None`.
    ///
    /// A `summons` is broadcast first, to ranks that wait to be told what to call. Signals then wait
    /// until the call has ended, so that the ranks stay in step.
    #[pyo3(signature = (inputs, host_functions, saves, summons = None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Option<Bound<'py, PyAny>>>,
        host_functions: Vec<Py<PyAny>>,
        saves: Vec<Bound<'py, PyAny>>,
        summons: Option<Vec<u8>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let inputs = inputs.iter().map(|input| input.as_ref().map_or(Ok(Input::Absent), as_input));
        let inputs = &inputs.collect::<PyResult<Vec<_>>>()?;
        let saves = &saves.iter().map(destination).collect::<PyResult<Vec<_>>>()?;
        let host_functions: &Vec<_> = &host_functions.into_iter().map(host_function).collect();
        let outputs = detached(py, |interrupted| {
            let interrupted = interrupted.filter(|_| summons.is_none());
            summons.map(|bytes| broadcast(self.0.cluster(), bytes)).transpose()?;
            self.0.call(&Arguments { inputs, saves, host_functions, interrupted })
        })?;
        let arrays = PyList::empty(py);
        for output in outputs {
            arrays.append(output.map(|output| into_object(py, output)).transpose()?)?;
        }
        Ok(arrays)
    }
}

impl Function {
    fn planned(&self, py: Python<'_>) -> PyResult<Arc<Planned>> {
        detached(py, |_| self.0.planned())
    }

    fn predicted(&self, py: Python<'_>) -> PyResult<CompiledScript> {
        detached(py, |_| self.0.predicted(&*self.0.planned()?).cloned())
    }
}

/// `object` is a gapless array, or a stored or a resident one.
fn as_input<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Input<'a>> {
    if let Ok(file) = object.cast_exact::<StoredArray>() {
        Ok(Input::File(&file.get().0))
    } else if let Ok(array) = object.cast_exact::<Resident>() {
        Ok(Input::Resident(&array.get().0))
    } else {
        bytes_of(object.cast()?).map(Input::Bytes)
    }
}

/// A task's operations, line, rank, core, start, end and device.
type Scheduled = (Vec<String>, String, usize, usize, f64, f64, Option<usize>);

#[pyclass(frozen, module = "partita._native")]
pub struct Compiled(Arc<partita::Compiled>);

impl Compiled {
    /// With loops, the plan of the longest body.
    fn main_of(script: &CompiledScript) -> Compiled {
        Compiled(script.stages()[script.main_stage()].clone())
    }

    /// One entry for each task.
    fn schedule(&self) -> Vec<Scheduled> {
        let graph = &self.0.plan().graph;
        let tasks = graph.tasks.iter().zip(&self.0.placement().slots);
        let entries = tasks.map(|(task, &partita::Slot { machine, start, end })| {
            let line = graph.sources[task.source.index()].to_string();
            (task.operations.to_vec(), line, machine.rank, machine.core, start, end, machine.device)
        });
        entries.collect()
    }
}

#[pymethods]
impl Compiled {
    /// The text of each rank's program.
    fn programs(&self) -> Vec<String> {
        self.0.plan().programs.iter().map(ToString::to_string).collect()
    }
}

/// Seconds, bytes sent, each rank's memory, and the devices' tasks, uploads and downloads.
type Measured = (f64, usize, Vec<usize>, usize, usize, usize);

fn measured(run: &partita::Run) -> Measured {
    let partita::DeviceUse { tasks, uploaded, downloaded, .. } = run.devices;
    (run.seconds, run.bytes_sent, run.peak_memory.clone(), tasks, uploaded, downloaded)
}
