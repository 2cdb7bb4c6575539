//! The compiler's result.

use std::sync::Arc;

use partita_plan::{Breakdown, CheckError, Checked, Placement, Plan, Timing, check};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::place::Trial;

/// A checked plan, with what the simulator predicts of it.
///
/// Reading its serde form runs the checker again.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(crate) checked: Arc<Checked>,
    pub(crate) forecast: Prediction,
}

/// What the simulator made of one plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Prediction {
    pub placement: Placement,
    pub timings: Vec<Vec<Timing>>,
    pub lower_bound: f64,
    pub messages: usize,
    pub bytes_sent: usize,
    pub critical: Breakdown,
    pub chosen: Trial,
    /// Every candidate that was simulated, on the most machines first.
    pub trials: Vec<Trial>,
}

impl Compiled {
    /// Checks a plan that was made elsewhere.
    #[doc(hidden)]
    pub fn new(plan: Plan, forecast: Prediction) -> Result<Compiled, CheckError> {
        let instructions = plan.programs.iter().map(|program| program.instructions.len());
        if forecast.placement.slots.len() != plan.graph.tasks.len()
            || !instructions.eq(forecast.timings.iter().map(Vec::len))
        {
            return Err(CheckError::BadPlan("the schedule is not that of its tasks"));
        }
        Ok(Compiled { checked: check(plan)?.into(), forecast })
    }

    /// The plan, as the runtime takes it.
    #[doc(hidden)]
    pub fn checked(&self) -> &Checked {
        &self.checked
    }

    /// The tasks and the programs.
    #[doc(hidden)]
    pub fn plan(&self) -> &Plan {
        self.checked.plan()
    }

    /// Where and when each task runs in the simulation, and the order that was planned.
    #[doc(hidden)]
    pub fn placement(&self) -> &Placement {
        &self.forecast.placement
    }

    /// For each rank, when each instruction runs in the simulation.
    pub fn timings(&self) -> &[Vec<Timing>] {
        &self.forecast.timings
    }

    /// The simulated seconds of one call.
    pub fn makespan(&self) -> f64 {
        self.forecast.chosen.makespan
    }

    /// Seconds that no placement of these tasks on this cluster can beat.
    pub fn lower_bound(&self) -> f64 {
        self.forecast.lower_bound
    }

    /// The bytes that all ranks together send in one call.
    pub fn bytes_sent(&self) -> usize {
        self.forecast.bytes_sent
    }
}

impl Serialize for Compiled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.plan(), &self.forecast).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Compiled {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Compiled, D::Error> {
        let (plan, forecast) = <(Plan, Prediction)>::deserialize(deserializer)?;
        Compiled::new(plan, forecast).map_err(serde::de::Error::custom)
    }
}
