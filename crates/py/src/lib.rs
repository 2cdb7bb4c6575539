//! The native module of the Python package.

#![warn(unreachable_pub)]

mod arrays;
mod boundary;
mod cluster;
mod decoder;
mod dict;
mod files;
mod function;
mod loops;
mod memory;
mod packing;
mod pool;
mod ranks;
mod recording;
mod resident;
mod result_memory;
mod schedule;
mod trace;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    cluster::find_cuda_among_packages(module.py())?;
    module.add_class::<cluster::Cluster>()?;
    module.add_class::<ranks::Ranks>()?;
    module.add_class::<dict::ArrayDict>()?;
    module.add_class::<pool::Pool>()?;
    module.add_class::<pool::Job>()?;
    module.add_class::<files::StoredArray>()?;
    module.add_class::<files::Draft>()?;
    module.add_class::<files::Staging>()?;
    module.add_class::<files::HiddenFolder>()?;
    module.add_function(wrap_pyfunction!(files::exchange_folders, module)?)?;
    module.add_function(wrap_pyfunction!(files::parse_bytes, module)?)?;
    module.add_class::<function::Options>()?;
    module.add_class::<function::Function>()?;
    module.add_class::<function::Compiled>()?;
    module.add_class::<function::bundle::Bundle>()?;
    module.add_class::<function::report::Report>()?;
    module.add_class::<resident::Resident>()?;
    module.add_function(wrap_pyfunction!(cluster::launcher, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::preload_mpi, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::hint_at_mpi, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::rank_claim, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::prepare_to_exit, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::lone_rank_warning, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::abort_job, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::prepare_to_finalize, module)?)?;
    function::order::register(module)?;
    function::spmd::register(module)?;
    schedule::register(module)?;
    recording::register(module)?;
    loops::register(module)?;
    packing::register(module)?;
    trace::register(module)
}
