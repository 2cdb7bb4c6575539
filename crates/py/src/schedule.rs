//! Task graphs without arrays, and the command.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use partita::schedule::{self, Machines, Options, Problem, SolveError};
use partita::{Error, ErrorKind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::boundary::detached;

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Solution>()?;
    module.add_function(wrap_pyfunction!(solve, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}

#[pyfunction]
fn run_command(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| partita::cli::run(args))
}

/// The keywords of `partita.schedule`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    path: Option<PathBuf>,
    text: String,
    machines: Option<usize>,
    latency: Option<f64>,
    bandwidth: Option<f64>,
    cluster: Option<PathBuf>,
    load: Option<PathBuf>,
    algorithm: String,
    time_limit: Option<f64>,
    steps: Option<u64>,
    seed: u64,
    threads: Option<NonZero<usize>>,
    max_makespan: Option<f64>,
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Option, reason)
}

impl Request {
    fn problem(&self) -> Result<Problem, Error> {
        let Request { latency, bandwidth, .. } = *self;
        let machines = match (self.machines, &self.cluster) {
            (Some(_), Some(_)) => return Err(invalid("give machines or a cluster, not both")),
            (Some(count), None) => Machines::Alike { count, latency, bandwidth },
            _ if latency.or(bandwidth).is_some() => {
                return Err(invalid("latency and bandwidth need a number of machines"));
            }
            (None, Some(path)) => schedule::machines_in(path)?,
            (None, None) => Machines::Listed,
        };
        match &self.path {
            Some(path) => schedule::read_problem(path, &machines),
            None => schedule::parse_problem(&self.text, &machines),
        }
        .map_err(invalid)
    }

    fn options(&self) -> Result<Options, Error> {
        let Request { steps, seed, threads, max_makespan, .. } = *self;
        let time_limit = self.time_limit.map(Duration::try_from_secs_f64).transpose();
        let time_limit =
            time_limit.map_err(|_| invalid("time_limit must be a number of seconds"))?;
        let algorithm = self.algorithm.parse().map_err(invalid)?;
        Ok(Options::default()
            .with_algorithm(algorithm)
            .with_time_limit(time_limit)
            .with_steps(steps)
            .with_seed(seed)
            .with_threads(threads)
            .with_max_makespan(max_makespan))
    }
}

#[pyfunction]
fn solve(py: Python<'_>, request: Request) -> PyResult<Solution> {
    detached(py, |interrupted| {
        let (options, problem) = (request.options()?, request.problem()?);
        if let Some(path) = &request.load {
            let solution = schedule::read_schedule(path, &problem).map_err(invalid)?;
            return Ok(Solution { problem, solution });
        }
        let mut carry_on = |_| !interrupted.is_some_and(|interrupted| interrupted());
        match schedule::solve_watched(&problem, &options, &mut carry_on) {
            Ok(solution) => Ok(Solution { problem, solution }),
            Err(error @ SolveError::Option(_)) => Err(invalid(error)),
            Err(error) => Err(Error::new(ErrorKind::Infeasible, error)),
        }
    })
}

#[pyclass(frozen, module = "partita._native")]
struct Solution {
    problem: Problem,
    solution: schedule::Solution,
}

#[pymethods]
impl Solution {
    fn json(&self) -> String {
        schedule::json(&self.problem, &self.solution)
    }

    fn summary(&self) -> String {
        schedule::summary(&self.problem, &self.solution)
    }

    fn gantt(&self) -> String {
        schedule::gantt(&self.problem, &self.solution)
    }

    fn linear_program(&self) -> PyResult<String> {
        schedule::linear_program(&self.problem)
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }
}
