//! The latency and bandwidth between two ranks, from plans that pass an array to and fro.

use ndarray::Array1;
use partita_plan::Link;

use super::gather;
use crate::{Argument, Array, Cluster, Options, Result, spmd};

/// Messages grow until one takes this long or is this large.
const LONG_ENOUGH: f64 = 0.05;
const MOST_BYTES: usize = 32 << 20;

/// Every rank must call this, and gets the same answer.
pub(super) fn fit(cluster: &Cluster, pair: (usize, usize)) -> Result<Link> {
    let latency = one_way(cluster, pair, 8, 16)?;
    let mut bytes = 128 << 10;
    loop {
        let seconds = one_way(cluster, pair, bytes, 1)?;
        if seconds > LONG_ENOUGH + 4.0 * latency || bytes >= MOST_BYTES {
            // The difference leaves out latency, and the burst that a shaped link lets through.
            let longer = one_way(cluster, pair, 3 * bytes, 1)?;
            let bandwidth = 2.0 * bytes as f64 / (longer - seconds).max(longer / 3.0);
            return Ok(Link { latency, bandwidth });
        }
        bytes *= 4;
    }
}

/// The median seconds of one message, in calls that each make some round trips.
fn one_way(cluster: &Cluster, (a, b): (usize, usize), bytes: usize, trips: usize) -> Result<f64> {
    let rank = cluster.rank();
    let input = Array1::<f64>::ones(if rank == a || rank == b { bytes / 8 } else { 1 });
    let rally = |[mut x]: [Array; 1]| {
        let tracer = x.tracer().clone();
        for _ in 0..trips {
            if rank == a {
                x.send(b, 0)?;
                x = tracer.recv(input.spec(), b, 0)?;
            } else if rank == b {
                tracer.recv(input.spec(), a, 0)?.send(a, 0)?;
            }
        }
        Ok([])
    };
    let options = Options { cluster: Some(cluster.clone()), ..Options::default() };
    let plan =
        spmd(rally, [input.spec()], &options).map_err(|error| cluster.abstain(error, None))?;
    let mut times = Vec::new();
    for _ in 0..5 {
        plan.call(&[&input])?;
        let run = plan.last_run().expect("a call has succeeded");
        times.push(run.timings[rank].iter().map(|timing| timing.end).fold(1e-9, f64::max));
    }
    times.sort_by(f64::total_cmp);
    Ok(gather(cluster, Ok(times[times.len() / 2]))?[a] / (2 * trips) as f64)
}
