//! The public API, from a closure to its results.

mod bundles;
mod calls;
mod collective;
mod resident;

use partita::Array;
use partita::ndarray::Array2;

/// `solve(a, b) + 1` and `aᵀ`.
fn solve([a, b]: [Array; 2]) -> partita::array::Result<[Array; 2]> {
    Ok([(a.solve(&b)? + 1.0)?, a.t()])
}

/// A matrix, a right-hand side, and the first result of [`solve`].
fn system() -> [Array2<f64>; 3] {
    let a =
        Array2::eye(7) * 9.0 + Array2::from_shape_fn((7, 7), |(i, j)| ((3 * i + j) as f64).sin());
    let x = Array2::from_shape_fn((7, 5), |(i, j)| i as f64 - 2.0 * j as f64);
    [a.clone(), a.dot(&x), x + 1.0]
}

fn assert_solved(results: &partita::Results) {
    let [a, _, expected] = system();
    let error = &results.view::<f64>(0).unwrap() - &expected;
    assert!(error.iter().all(|error| error.abs() < 1e-12), "{error}");
    assert_eq!(results.view::<f64>(1).unwrap(), a.t().into_dyn());
}

/// Options that spread even a tiny program over every rank.
fn spread(cluster: partita::Cluster) -> partita::Options {
    let scheduler = partita::Scheduler::RoundRobin;
    partita::Options::default().with_cluster(cluster).with_scheduler(scheduler).with_tile(3)
}
mod damaged;
mod devices;
mod dict_and_pool;
mod files;
mod generator;
mod grids;
mod random_graphs;
mod savings;
mod spmd;
mod stored;
