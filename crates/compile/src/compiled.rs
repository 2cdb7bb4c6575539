//! The compiler's result.

use partita_plan::{Checked, Placement, Plan, check};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A checked plan, with what the simulator predicts of it.
///
/// Reading its serde form runs the checker again.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(crate) checked: Checked,
    pub(crate) forecast: Forecast,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Forecast {
    pub placement: Placement,
    pub makespan: f64,
    pub lower_bound: f64,
}

impl Compiled {
    pub fn checked(&self) -> &Checked {
        &self.checked
    }

    pub fn plan(&self) -> &Plan {
        self.checked.plan()
    }

    /// Where and when each task runs in the simulation.
    pub fn placement(&self) -> &Placement {
        &self.forecast.placement
    }

    /// The simulated seconds of one call.
    pub fn makespan(&self) -> f64 {
        self.forecast.makespan
    }

    /// Seconds that no placement of these tasks on this cluster can beat.
    pub fn lower_bound(&self) -> f64 {
        self.forecast.lower_bound
    }
}

impl Serialize for Compiled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.plan(), &self.forecast).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Compiled {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Compiled, D::Error> {
        let (plan, forecast) = <(Plan, Forecast)>::deserialize(deserializer)?;
        let checked = check(plan).map_err(serde::de::Error::custom)?;
        Ok(Compiled { checked, forecast })
    }
}
