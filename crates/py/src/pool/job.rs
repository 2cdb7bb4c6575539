//! One map, as the master sees it.

use partita::pool::{self, Finished, Master, Role};
use pyo3::exceptions::{PyRuntimeError, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList};

use super::Pool;
use super::parcel::{pack, unpack};
use crate::boundary::{detached, exception, travelling};

/// Yields the index of a task and a list of results from there on, as batches come back.
#[pyclass(module = "partita._native")]
pub struct Job {
    pool: Py<Pool>,
    job: pool::Job<Py<PyAny>>,
    items: Py<PyIterator>,
}

fn with_master<T>(
    pool: &Bound<'_, Pool>,
    action: impl FnOnce(&mut Master) -> PyResult<T>,
) -> PyResult<T> {
    let busy = |_| PyRuntimeError::new_err("another thread is using the pool");
    match &mut pool.try_borrow_mut().map_err(busy)?.role {
        Some(Role::Master(master)) => action(master),
        _ => Err(PyRuntimeError::new_err("the pool is closed")),
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        pool: Bound<'_, Pool>,
        task: Bound<'_, PyAny>,
        star: bool,
        items: Py<PyIterator>,
        count: Option<usize>,
    ) -> PyResult<Job> {
        let callable = pack((task, star).into_pyobject(pool.py())?.as_any())?;
        let job = with_master(&pool, |master| Ok(master.begin(callable, count)))?;
        Ok(Job { pool: pool.unbind(), job, items })
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<(usize, Bound<'py, PyAny>)>> {
        self.next_results(py).map_err(|error| {
            if !error.is_instance_of::<PyStopIteration>(py) {
                return error;
            }
            // It would pass for the end of the results.
            let wrapped = PyRuntimeError::new_err("a task raised StopIteration");
            wrapped.set_cause(py, Some(error));
            wrapped
        })
    }

    fn end(&self, py: Python<'_>) {
        // A pool that is closed has forgotten the job already.
        let _ = with_master(self.pool.bind(py), |master| {
            master.end(&self.job);
            Ok(())
        });
    }
}

impl Job {
    fn next_results<'py>(
        &mut self,
        py: Python<'py>,
    ) -> PyResult<Option<(usize, Bound<'py, PyAny>)>> {
        let (pool, job) = (self.pool.bind(py), &mut self.job);
        let items = self.items.bind(py).clone();
        let mut items = items.map(|item| item.map(Bound::unbind).map_err(|e| travelling(py, e)));
        let raise = |error| exception(py, &error);
        loop {
            if let Some(vacancy) = with_master(pool, |master| Ok(master.vacancy(job)))? {
                if let Some(batch) = vacancy.fill(job, &mut items).map_err(raise)? {
                    let parcel = pack(PyList::new(py, &batch.items)?.as_any())?;
                    with_master(pool, |master| master.send(job, batch, parcel).map_err(raise))?;
                    continue;
                } else if !job.is_waiting() {
                    return Ok(None);
                }
            }
            let receive = |master: &mut Master| detached(py, |stop| master.receive(job, stop));
            if let Some(Finished { start, results }) = with_master(pool, receive)? {
                return Ok(Some((start, unpack(py, results)?)));
            }
        }
    }
}
