//! The user's own costs, and their limit on a plan's time.

mod prices;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use partita_base::ArrayType;
pub use partita_ir::Source;

pub(crate) use self::prices::Prices;
pub use crate::error::RuleError;

/// What [`CompTime`] is shown of a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskInfo<'a> {
    /// The names of the operations that it holds.
    pub operations: &'a [String],
    /// The tiles that it reads and writes.
    pub arrays: Vec<ArrayType>,
    /// Its arithmetic.
    pub flops: f64,
    /// Of those tiles together.
    pub bytes: usize,
    /// The line of the user's program.
    pub line: &'a Source,
    /// Whether some device of the cluster has the kernels and the memory for it.
    pub fits_device: bool,
}

/// What [`CommTime`] is shown of a tile that would be sent.
pub type ValueInfo = ArrayType;

/// Where a task would run. Any idle core of a rank may take a task, so one stands for them all.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MachineInfo<'a> {
    /// Such as `"rank 1"` or `"device 0 of rank 1"`.
    pub name: &'a str,
    /// `"cpu"` or `"device"`.
    pub kind: &'a str,
    /// The name of the computer that it is in.
    pub host: &'a str,
    /// The rank that owns it.
    pub rank: usize,
}

/// The seconds that a task takes on a machine, or infinity if it cannot run there.
pub type CompTime = Arc<dyn Fn(&TaskInfo, MachineInfo) -> Result<f64, RuleError> + Send + Sync>;

/// The seconds that a value takes from one machine to another, or infinity if it cannot go. A device
/// exchanges values only with its own rank's cores.
pub type CommTime =
    Arc<dyn Fn(&ValueInfo, MachineInfo, MachineInfo) -> Result<f64, RuleError> + Send + Sync>;

/// The user's own costs. Start from the default, and set fields or chain methods.
///
/// Their times are final: no contention or overhead is added to them.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Pricing {
    /// Replaces the model's time for tasks.
    pub comptime: Option<CompTime>,
    /// Replaces the model's time for transfers.
    pub commtime: Option<CommTime>,
    /// A plan that is predicted to take more seconds is refused.
    pub max_makespan: Option<f64>,
}

impl Pricing {
    /// Sets [`Pricing::comptime`].
    #[must_use]
    pub fn with_comptime(
        self,
        comptime: impl Fn(&TaskInfo, MachineInfo) -> Result<f64, RuleError> + Send + Sync + 'static,
    ) -> Pricing {
        Pricing { comptime: Some(Arc::new(comptime)), ..self }
    }

    /// Sets [`Pricing::commtime`].
    #[must_use]
    pub fn with_commtime(
        self,
        commtime: impl Fn(&ValueInfo, MachineInfo, MachineInfo) -> Result<f64, RuleError>
        + Send
        + Sync
        + 'static,
    ) -> Pricing {
        Pricing { commtime: Some(Arc::new(commtime)), ..self }
    }

    /// Sets [`Pricing::max_makespan`].
    #[must_use]
    pub fn with_max_makespan(self, max_makespan: impl Into<Option<f64>>) -> Pricing {
        Pricing { max_makespan: max_makespan.into(), ..self }
    }

    /// What ranks can compare, since functions have no value that they share.
    fn outline(&self) -> (bool, bool, Option<u64>) {
        (self.comptime.is_some(), self.commtime.is_some(), self.max_makespan.map(f64::to_bits))
    }
}

impl fmt::Debug for Pricing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pricing").field("max_makespan", &self.max_makespan).finish_non_exhaustive()
    }
}

impl Hash for Pricing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.outline().hash(state);
    }
}
