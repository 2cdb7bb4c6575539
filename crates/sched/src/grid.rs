//! Finds whether all of a problem's times are whole multiples of one tick.

use crate::Problem;

/// The most ticks up to the horizon. The solver adds thousands of such numbers in 32 bits.
pub(crate) const MOST_TICKS: f64 = 1e6;

/// A time this close to a whole multiple, relative to itself, differs only by rounding.
const ROUNDING: f64 = 1e-13;

/// The longest tick that divides every time up to `horizon`, unless it is too short or the problem
/// too large to look through.
pub(crate) fn tick(problem: &Problem, horizon: f64) -> Option<f64> {
    if problem.edge_count() * problem.sites * problem.sites > 1 << 22 {
        return None;
    }
    let edges = (0..problem.task_count()).flat_map(|task| problem.inputs(task));
    let transfers = edges.flat_map(|edge| {
        let network = problem.network(edge);
        network.pairs().map(|(from, to)| network.seconds(edge.size, from, to))
    });
    let times = problem.costs.iter().chain(&problem.releases).copied().chain(transfers);
    let mut times = times.filter(|&time| 0.0 < time && time <= horizon);
    let Some(first) = times.next() else { return Some(horizon) };
    let most = MOST_TICKS * first / horizon;
    let refine =
        |parts: f64, time: f64| Some(parts * denominator(time / first * parts, most / parts)?);
    times.try_fold(1.0, refine).filter(|&parts| parts <= most).map(|parts| first / parts)
}

/// The least whole number, up to `most`, whose product with `ratio` is whole.
fn denominator(ratio: f64, most: f64) -> Option<f64> {
    // The denominators of the continued fraction's convergents.
    let (mut previous, mut current, mut rest) = (0.0, 1.0, ratio);
    while current <= most {
        let product = ratio * current;
        if (product - product.round()).abs() <= ROUNDING * product {
            return Some(current);
        }
        rest = 1.0 / rest.fract();
        (previous, current) = (current, rest.floor() * current + previous);
    }
    None
}

/// The least whole number of ticks that is not below `time`, but for rounding.
pub(crate) fn ticks_up(time: f64, tick: f64) -> f64 {
    (time / tick * (1.0 - 1e-11)).ceil()
}
