//! What a caller can choose.

use std::collections::BTreeMap;
use std::str::FromStr;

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
