//! What a caller can choose.

use std::collections::BTreeMap;
use std::str::FromStr;

use partita::Chunking;
use partita::pricing::Pricing;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::pricing;

/// Every option but the cluster, which a jitted function may choose anew for each call.
#[pyclass(frozen, module = "partita._native")]
pub struct Options(pub partita::Options);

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
        let options = partita::Options::default()
            .with_scheduler(parse(scheduler)?)
            .with_tile(tile)
            .with_memory(memory)
            .with_rewrites(parse(rewrites)?)
            .with_inputs(parse(inputs)?)
            .with_outputs(parse(outputs)?);
        Ok(Options(options))
    }

    fn with_places(&self, starts: BTreeMap<usize, usize>, ends: BTreeMap<usize, usize>) -> Options {
        Options(self.0.clone().with_starts(starts).with_ends(ends))
    }

    #[getter]
    fn memory(&self) -> Option<usize> {
        self.0.memory
    }

    #[getter]
    fn has_peers(&self) -> bool {
        self.0.peers.is_some()
    }

    /// `chunks` has the shape of each chunked file and of its chunks. Plans leave `reserved` bytes.
    fn with_chunks(
        &self,
        chunks: Vec<(Vec<usize>, Vec<usize>)>,
        reserved: usize,
        most_cores: Option<usize>,
    ) -> Options {
        let chunks = chunks.into_iter().filter(|(shape, chunk)| shape.len() == chunk.len());
        let mut options = self.0.clone();
        options.chunks = chunks
            .map(|(shape, chunk)| Chunking { shape: shape.into(), chunk: chunk.into() })
            .collect();
        (options.reserved, options.most_cores) = (reserved, most_cores);
        Options(options)
    }

    fn with_pricing(
        &self,
        comptime: Option<Py<PyAny>>,
        commtime: Option<Py<PyAny>>,
        max_makespan: Option<f64>,
    ) -> Options {
        let mut prices = Pricing::default().with_max_makespan(max_makespan);
        prices.comptime = comptime.map(pricing::comptime);
        prices.commtime = commtime.map(pricing::commtime);
        Options(self.0.clone().with_pricing(prices))
    }
}
