//! What a call has measured.

use partita_base::FloatFlags;
use partita_runtime::{DeviceUse, Timing};
use serde::{Deserialize, Serialize};

/// What was measured in one successful call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// From the start of the plan's first instruction until every rank had finished.
    pub seconds: f64,
    /// By all ranks together.
    pub bytes_sent: usize,
    /// Of all ranks together.
    pub devices: DeviceUse,
    /// The floating-point errors that the cores of any rank raised. Devices report none.
    pub float_flags: FloatFlags,
    /// For each rank, the bytes of arena, scratch and results that it held.
    pub peak_memory: Vec<usize>,
    /// For each rank, one for each instruction. Those of other processes are empty.
    pub timings: Vec<Vec<Timing>>,
    /// For a call with loops or branches, each of its stages in order. `timings` is then the main one's.
    pub stages: Vec<StageRun>,
}

/// What was measured of one stage of a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageRun {
    /// How often it ran.
    pub rounds: usize,
    /// Of all its rounds together.
    pub seconds: f64,
    /// Of its last round, as in [`Run::timings`].
    pub timings: Vec<Vec<Timing>>,
}
