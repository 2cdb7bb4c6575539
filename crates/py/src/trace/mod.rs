//! The binding of the tracer: `partita._tracing` records every operation through `record`.

mod convert;
mod functions;
mod layouts;
mod recorder;

use std::sync::Arc;

use partita_ir::Op;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub(crate) use convert::{descriptor, element_type};
use convert::{tensor_from_numpy, tensor_to_numpy};

/// A traced program.
#[pyclass(frozen, module = "partita._native")]
pub struct Graph {
    pub inner: Arc<partita_ir::Graph>,
}

#[pymethods]
impl Graph {
    fn __str__(&self) -> String {
        self.inner.to_string()
    }

    /// For another rank of the same job.
    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&*self.inner).map_err(|it| PyValueError::new_err(it.to_string()))
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Graph> {
        let graph = postcard::from_bytes(bytes).map_err(|it| PyValueError::new_err(it.to_string()));
        Ok(Graph { inner: Arc::new(graph?) })
    }

    fn __len__(&self) -> usize {
        self.inner.nodes().len()
    }

    /// The size of the largest array that NumPy would make or read for it.
    fn largest_bytes(&self) -> usize {
        let computed = self
            .inner
            .nodes()
            .iter()
            .filter(|node| !matches!(node.op, Op::View(_) | Op::Input { .. }));
        let values = computed.flat_map(|node| node.results());
        values.map(|value| self.inner.ty(value).bytes()).max().unwrap_or(0)
    }

    /// The name, file and line of each operation that may cause NumPy's floating-point error with
    /// this bit. Those that can divide by zero come first, since they cause most of the others too.
    fn suspects(&self, error: u8) -> Vec<(String, String, u32)> {
        let (graph, mut found) = (&self.inner, Vec::new());
        for node in graph.nodes() {
            let is_float = node.args.first().is_some_and(|&arg| graph.dtype(arg).is_inexact());
            let name = node.op.name();
            let divides = ["divide", "remainder", "fmod", "log", "power", "arctanh", "gammaln"];
            let divides = divides.iter().any(|part| name.contains(part));
            let computes = matches!(node.op, Op::Map(_) | Op::Reduce { .. } | Op::MatMul);
            if computes && (divides || error != 1 && is_float) {
                let source = &graph.sources()[node.source.index()];
                let is_likely = divides || name == "sqrt" || name == "exp";
                found.push((!is_likely, (name.to_owned(), source.file.to_string(), source.line)));
            }
        }
        found.sort_by(|(a, first), (b, second)| (a, first.2, first).cmp(&(b, second.2, second)));
        found.dedup();
        found.into_iter().map(|(_, suspect)| suspect).collect()
    }

    /// The outputs according to the reference interpreter, which is slow.
    fn interpret<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs = inputs.iter().map(tensor_from_numpy).collect::<PyResult<Vec<_>>>()?;
        let outputs = partita_ir::interpret(&self.inner, &inputs);
        let outputs = outputs.map_err(|error| recorder::exception(py, error.into()))?;
        outputs.iter().map(|tensor| tensor_to_numpy(py, tensor)).collect()
    }
}

/// The native half of a traced array.
#[pyclass(frozen, subclass, module = "partita._native")]
struct Value(partita_array::Array);

#[pymethods]
impl Value {
    #[new]
    fn new(other: &Value) -> Value {
        Value(other.0.clone())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.strides())
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, numpy::PyArrayDescr> {
        descriptor(py, self.0.dtype())
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.ndim()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn _form(&self) -> &'static str {
        match self.0.form() {
            partita_array::Form::Array => "array",
            partita_array::Form::Scalar => "scalar",
            partita_array::Form::Weak => "weak",
        }
    }

    #[getter]
    fn _writable(&self) -> bool {
        self.0.is_writable()
    }
}

/// Adds the tracer's classes and functions to the native module.
pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Graph>()?;
    module.add_class::<Value>()?;
    module.add_class::<recorder::Recorder>()?;
    functions::register(module)?;
    module.add_function(wrap_pyfunction!(layouts::layouts, module)?)?;
    module.add("UFUNCS", partita_array::Ufunc::all().map(|(name, _)| name).collect::<Vec<_>>())?;
    module.add("MAX_NODES", partita_array::MAX_NODES)
}
