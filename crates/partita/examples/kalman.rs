//! One update of a Kalman filter, planned, run and checked. It also runs under `mpiexec`.
//!
//! Usage: `cargo run --release --example kalman [SIZE]`

use partita::ndarray::{Array2, Ix2};
use partita::{Argument, Array, Options};

fn kalman([mu, sigma, h, r, data]: [Array; 5]) -> partita::array::Result<[Array; 2]> {
    let gain = sigma.matmul(&h.t())?;
    let innovation = (&r + h.matmul(&gain)?)?;
    let surprise = (&data - h.matmul(&mu)?)?;
    let new_mu = (&mu + gain.matmul(&innovation.solve(&surprise)?)?)?;
    let new_sigma = (&sigma - gain.matmul(&innovation.solve(&h)?)?.matmul(&sigma)?)?;
    Ok([new_mu, new_sigma])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let n = std::env::args().nth(1).map_or(Ok(500), |size| size.parse::<usize>())?;
    let noise = |columns, phase: f64| {
        Array2::from_shape_fn((n, columns), |(i, j)| {
            (phase + (i * i + 7 * j * j + i * j) as f64).sin()
        })
    };
    let near_identity = |phase| Array2::eye(n) + noise(n, phase) * (0.3 / (n as f64).sqrt());
    let root = near_identity(1.0);
    let (sigma, h, r) = (root.dot(&root.t()), near_identity(2.0), Array2::<f64>::eye(n));
    let (mu, data) = (noise(1, 3.0), noise(1, 4.0));

    let arguments: [&dyn Argument; 5] = [&mu, &sigma, &h, &r, &data];
    let plan = partita::compile(kalman, arguments.map(Argument::spec), &Options::default())?;
    let results = plan.call(&arguments)?;
    let new_mu = results.view::<f64>(0)?.into_dimensionality::<Ix2>()?;
    let new_sigma = results.view::<f64>(1)?.into_dimensionality::<Ix2>()?;

    // With r = I, the step in the mean is also the new covariance times hᵀ times the surprise.
    let step = new_sigma.dot(&h.t().dot(&(&data - &h.dot(&mu))));
    let error = (&new_mu - &mu - step).pow2().sum().sqrt();
    if error.is_nan() || error > 1e-9 {
        return Err(format!("the two forms of the update differ by {error:e}").into());
    }
    if let (0, Some(run)) = (partita::world()?.rank(), plan.last_run()) {
        println!("{}", plan.explain());
        println!("predicted {:.4} s, measured {:.4} s", plan.makespan(), run.seconds);
        println!("the two forms of the update agree to {error:.1e}");
    }
    Ok(())
}
