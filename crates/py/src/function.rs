//! Planning and calling a traced graph.

pub mod bundle;
pub mod report;
pub mod spmd;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use partita::{Arguments, CallFiles, HostFunction, NewFile, Roles, Values};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::arrays::{bytes_of, into_array};
use crate::boundary::{detached, exception, portable};
use crate::cluster::Cluster;
use crate::files::StoredArray;
use crate::resident::{Resident, into_object};
use crate::trace::{Graph, descriptor};

/// Every option but the cluster, which a jitted function may choose anew for each call.
#[pyclass(frozen, module = "partita._native")]
pub struct Options(partita::Options);

#[pymethods]
impl Options {
    #[new]
    fn new(
        scheduler: &str,
        tile: Option<usize>,
        memory: Option<usize>,
        rewrites: &str,
        inputs: &str,
        outputs: &str,
    ) -> PyResult<Options> {
        fn parse<T: FromStr<Err: ToString>>(name: &str) -> PyResult<T> {
            name.parse().map_err(|error: T::Err| PyValueError::new_err(error.to_string()))
        }
        Ok(Options(partita::Options {
            scheduler: parse(scheduler)?,
            tile,
            memory,
            rewrites: parse(rewrites)?,
            inputs: parse(inputs)?,
            outputs: parse(outputs)?,
            ..partita::Options::default()
        }))
    }

    fn with_places(&self, starts: BTreeMap<usize, usize>, ends: BTreeMap<usize, usize>) -> Options {
        Options(partita::Options { starts, ends, ..self.0.clone() })
    }

    fn with_pricing(
        &self,
        comptime: Option<Py<PyAny>>,
        commtime: Option<Py<PyAny>>,
        max_makespan: Option<f64>,
    ) -> Options {
        let comptime = comptime.map(crate::schedule::comptime);
        let commtime = commtime.map(crate::schedule::commtime);
        let pricing = partita::pricing::Pricing { comptime, commtime, max_makespan };
        Options(partita::Options { pricing, ..self.0.clone() })
    }
}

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
        let options = partita::Options { cluster: Some(cluster.0.clone()), ..options.0.clone() };
        let (loaded, saved) = files;
        let roles = Roles { names, captured, written, echoes, resident, loaded, saved };
        let function = partita::Function::new(graph.get().inner.clone(), &options, roles);
        function.map(Function).map_err(|error| exception(graph.py(), &error))
    }

    fn computes(&self, graph: &Graph) -> bool {
        self.0.graph().fingerprint() == graph.inner.fingerprint()
    }

    fn compiled(&self, py: Python<'_>) -> PyResult<Compiled> {
        detached(py, |_| self.0.compiled()).map(Compiled)
    }

    /// The makespan, its lower bound and each rank's memory.
    fn forecast(&self, py: Python<'_>) -> PyResult<(f64, f64, Vec<usize>)> {
        let forecast = detached(py, |_| self.0.forecast())?;
        Ok((forecast.makespan, forecast.lower_bound, forecast.peak_memory))
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, |_| self.0.explain())
    }

    fn report(&self, py: Python<'_>, all_ranks: bool) -> PyResult<report::Report> {
        let coverage = report::coverage(all_ranks);
        detached(py, |interrupted| self.0.report(coverage, interrupted)).map(report::Report)
    }

    fn last_run(&self) -> Option<Measured> {
        self.0.last_run().as_deref().map(measured)
    }

    /// `inputs` are gapless arrays of the graph's input types, stored or resident arrays, or `None`.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Option<Bound<'py, PyAny>>>,
        host_functions: Vec<Py<PyAny>>,
        saves: Vec<PathBuf>,
    ) -> PyResult<Bound<'py, PyList>> {
        let stored = inputs.iter().map(|input| input.as_ref()?.cast_exact::<StoredArray>().ok());
        let loads: &Vec<_> = &stored.map(|file| Some(&file?.get().0)).collect();
        let saves: &Vec<_> = &saves.into_iter().map(NewFile::new).collect();
        let residents = inputs.iter().enumerate().filter_map(|(position, input)| {
            Some((position, &input.as_ref()?.cast_exact::<Resident>().ok()?.get().0))
        });
        let residents = &residents.collect::<Vec<_>>();
        let inputs = inputs.iter().zip(loads).map(|(input, file)| {
            input
                .as_ref()
                .filter(|input| file.is_none() && !input.is_exact_instance_of::<Resident>())
                .map(|array| bytes_of(array.cast()?))
                .transpose()
        });
        let inputs = &inputs.collect::<PyResult<Vec<_>>>()?;
        let host_functions: &Vec<_> = &host_functions.into_iter().map(host_function).collect();
        let outputs = detached(py, |interrupted| {
            let files = CallFiles { loads, saves };
            let arguments =
                Arguments { inputs, files, host_functions, interrupted, progress: None };
            self.0.call(&arguments, residents)
        })?;
        let arrays = PyList::empty(py);
        for output in outputs {
            arrays.append(output.map(|output| into_object(py, output)).transpose()?)?;
        }
        Ok(arrays)
    }
}

/// `callable` takes one array for each input, and gives a sequence of gapless arrays.
fn host_function(callable: Py<PyAny>) -> HostFunction {
    Box::new(move |inputs, outputs| {
        Python::attach(|py| {
            call_host(callable.bind(py), inputs, outputs).map_err(|error| portable(py, error))
        })
    })
}

fn call_host(
    callable: &Bound<'_, PyAny>,
    inputs: Vec<Values>,
    outputs: &mut [Values],
) -> PyResult<()> {
    let py = callable.py();
    let inputs = inputs.into_iter().map(|values| into_array(py, values));
    let inputs = PyTuple::new(py, inputs.collect::<PyResult<Vec<_>>>()?)?;
    let results: Vec<Bound<PyUntypedArray>> = callable.call1(inputs)?.extract()?;
    if results.len() != outputs.len() {
        let message = format!("the op gave {} results, not {}", results.len(), outputs.len());
        return Err(PyValueError::new_err(message));
    }
    for (result, output) in results.iter().zip(outputs) {
        let (ty, dtype, shape) = (output.ty(), result.dtype(), result.shape());
        if shape != &ty.shape[..] || !dtype.is_equiv_to(&descriptor(py, ty.dtype)) {
            return Err(PyValueError::new_err(format!("the op gave {dtype}{shape:?}, not {ty}")));
        }
        output.bytes_mut().copy_from_slice(bytes_of(result)?);
    }
    Ok(())
}

/// A task's operations, line, rank, core, start, end and device.
type Scheduled = (Vec<String>, String, usize, usize, f64, f64, Option<usize>);

#[pyclass(frozen, module = "partita._native")]
pub struct Compiled(Arc<partita::Compiled>);

#[pymethods]
impl Compiled {
    #[getter]
    fn makespan(&self) -> f64 {
        self.0.makespan()
    }

    #[getter]
    fn lower_bound(&self) -> f64 {
        self.0.lower_bound()
    }

    #[getter]
    fn peak_memory(&self) -> Vec<usize> {
        self.0.checked().peak_memory().to_vec()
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

    /// The text of each rank's program.
    fn programs(&self) -> Vec<String> {
        self.0.plan().programs.iter().map(ToString::to_string).collect()
    }

    fn explain(&self) -> String {
        self.0.explain()
    }
}

/// Seconds, bytes sent, each rank's memory, and the devices' tasks, uploads and downloads.
type Measured = (f64, usize, Vec<usize>, usize, usize, usize);

fn measured(run: &partita::Run) -> Measured {
    let partita::DeviceUse { tasks, uploaded, downloaded } = run.devices;
    (run.seconds, run.bytes_sent, run.peak_memory.clone(), tasks, uploaded, downloaded)
}
