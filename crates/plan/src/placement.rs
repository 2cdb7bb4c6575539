//! Where and when tasks are planned to run.

use serde::{Deserialize, Serialize};

use crate::{Machine, TaskId};

/// Where and when one task is planned to run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// The core or the device that runs it.
    pub machine: Machine,
    /// In seconds since the run began.
    pub start: f64,
    /// Likewise.
    pub end: f64,
}

/// A schedule of a task graph.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// One for each task.
    pub slots: Vec<Slot>,
    /// Every task once, each after all that it depends on, and otherwise by planned start.
    pub order: Vec<TaskId>,
}
