//! The engine of `partita.Pool`.

mod job;
mod parcel;
mod window;

use numpy::PyUntypedArray;
use partita::pool::{Delivery, Order, Role, run_batch};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::boundary::{detached, exception, travelling};
use crate::ranks::Ranks;
pub(crate) use job::Job;
use parcel::{pack, unpack};

/// A callable, and whether each item is its arguments.
type Task = (Py<PyAny>, bool);
type Array<'py> = Bound<'py, PyUntypedArray>;

#[pyclass(module = "partita._native")]
pub struct Pool {
    pool: partita::Pool,
    /// Gone once the pool is closed.
    role: Option<Role<Task>>,
}

#[pymethods]
impl Pool {
    #[new]
    fn new(ranks: &Ranks) -> Pool {
        let pool = partita::Pool::over(&ranks.0);
        Pool { role: Some(pool.role()), pool }
    }

    /// The rank, the number of workers, this rank's cores, and a name that all ranks share.
    fn facts(&self) -> (usize, usize, usize, u64) {
        (self.pool.rank(), self.pool.size(), self.pool.cores(), self.pool.identity())
    }

    fn close(&mut self) {
        self.role = None;
    }

    fn announce(&self, notice: &Bound<'_, PyAny>) -> PyResult<()> {
        let Some(Role::Master(master)) = &self.role else { return Ok(()) };
        master.announce(&pack(notice)?).map_err(|error| exception(notice.py(), &error))
    }

    /// Runs tasks until the master announces something, which it returns, or closes the pool.
    fn serve<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(Role::Worker(worker)) = &mut self.role else { return Ok(None) };
        loop {
            let outcome = match detached(py, |interrupted| worker.next_order(interrupted))? {
                Order::Closed => return Ok(None),
                Order::Notice(notice) => return unpack(py, notice).map(Some),
                Order::Batch { callable, items } => {
                    let decode = |task| unpack(py, task)?.extract::<Task>();
                    match callable.get(|task| decode(task).map_err(|e| travelling(py, e))) {
                        Ok(task) => run(py, task, items)?,
                        Err(error) => Err(error),
                    }
                }
            };
            detached(py, |interrupted| worker.answer(outcome, interrupted))?;
        }
    }

    /// Makes the other ranks' window operation fail with `reason`, without waiting for them.
    fn abstain(&self, py: Python<'_>, reason: Bound<'_, PyAny>) {
        drop(self.pool.agree(Err(travelling(py, PyErr::from_value(reason))), None));
    }

    fn spread(&self, what: String, array: Array<'_>, takes: bool) -> PyResult<()> {
        window::spread(&self.pool, what, &array, takes)
    }

    fn get(&self, what: String, rank: usize, array: Array<'_>, into: Array<'_>) -> PyResult<()> {
        window::get(&self.pool, what, rank, &array, &into)
    }

    fn accumulate(&self, what: String, array: Array<'_>, op: Bound<'_, PyAny>) -> PyResult<()> {
        window::accumulate(&self.pool, what, &array, &op)
    }
}

/// The outer error is one that ends the worker, such as `SystemExit`.
fn run<'py>(
    py: Python<'py>,
    (task, star): &Task,
    items: Delivery,
) -> PyResult<partita::Result<partita::pool::Reply>> {
    let task = task.bind(py);
    let call = |item: Bound<'py, PyAny>| match star {
        true => task.call1(py.get_type::<PyTuple>().call1((item,))?.cast_into::<PyTuple>()?),
        false => task.call1((item,)),
    };
    let ran = unpack(py, items).and_then(|items| run_batch(items.cast_into::<PyList>()?, call));
    let encode = |results| PyList::new(py, results).and_then(|results| pack(results.as_any()));
    match ran {
        Ok(ran) => Ok(ran.into_reply(|results| encode(results).map_err(|e| travelling(py, e)))),
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(Err(travelling(py, error))),
        Err(error) => Err(error),
    }
}
