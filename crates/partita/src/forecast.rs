//! What a call is predicted to cost.

use std::sync::Arc;

use partita_compile::Compiled;

/// What a call is predicted to cost. A loop counts as one round.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// The seconds that it takes.
    pub makespan: f64,
    /// Seconds that no schedule of its tasks on its cluster can beat.
    pub lower_bound: f64,
    /// The most bytes that each rank allocates.
    pub peak_memory: Vec<usize>,
}

impl Forecast {
    pub(crate) fn of(compiled: &Compiled) -> Forecast {
        let peak_memory = compiled.checked().peak_memory().to_vec();
        Forecast { makespan: compiled.makespan(), lower_bound: compiled.lower_bound(), peak_memory }
    }

    /// Of a call in which each rank has a plan of its own.
    pub(crate) fn side_by_side(plans: &[Arc<Compiled>]) -> Forecast {
        let longest = |of: fn(&Compiled) -> f64| plans.iter().map(|it| of(it)).fold(0.0, f64::max);
        let peaks = plans.iter().flat_map(|compiled| compiled.checked().peak_memory());
        Forecast {
            makespan: longest(Compiled::makespan),
            lower_bound: longest(Compiled::lower_bound),
            peak_memory: peaks.copied().collect(),
        }
    }
}
