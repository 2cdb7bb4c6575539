//! The user's own costs, and their limit on a plan's time.

use std::cell::RefCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use partita_base::{ArrayType, Region};
use partita_ir::Source;
use partita_plan::{Access, ArrayId, CoreTime, Costs, ModelCosts, TaskId, TransferTime};
use rustc_hash::FxHashMap;

use crate::CompileError;
use crate::order::RuleError;

/// What [`CompTime`] is shown of a task.
#[derive(Clone, Debug)]
pub struct TaskInfo<'a> {
    pub operations: &'a [String],
    /// The tiles that it reads and writes.
    pub arrays: Vec<ArrayType>,
    pub flops: f64,
    /// Of those tiles together.
    pub bytes: usize,
    pub line: &'a Source,
}

/// What [`CommTime`] is shown of a tile that would be sent.
pub type ValueInfo = ArrayType;

/// Where a task would run. Any idle core of a rank may take a task, so one stands for them all.
#[derive(Clone, Copy, Debug)]
pub struct MachineInfo<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub host: &'a str,
    pub rank: usize,
}

/// The seconds that a task takes on a machine, or infinity if it cannot run there.
pub type CompTime = Arc<dyn Fn(&TaskInfo, MachineInfo) -> Result<f64, RuleError> + Send + Sync>;

/// The seconds that a value takes from one machine to another, or infinity if it cannot go.
pub type CommTime =
    Arc<dyn Fn(&ValueInfo, MachineInfo, MachineInfo) -> Result<f64, RuleError> + Send + Sync>;

/// The user's times are final: no contention or overhead is added to them.
#[derive(Clone, Default)]
pub struct Pricing {
    pub comptime: Option<CompTime>,
    pub commtime: Option<CommTime>,
    /// A plan that is predicted to take more seconds is refused.
    pub max_makespan: Option<f64>,
}

impl Pricing {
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

/// The costs of one task graph: the user's where given, and otherwise the topology's.
pub(crate) struct Prices<'a> {
    model: ModelCosts<'a>,
    pricing: &'a Pricing,
    names: Vec<String>,
    /// By task and rank, if the user gave them.
    tasks: Vec<f64>,
    transfers: RefCell<FxHashMap<(ValueInfo, usize, usize), f64>>,
    /// The first failure of `commtime`, which is asked where no error can be returned.
    failure: RefCell<Option<CompileError>>,
}

fn checked(
    answer: Result<f64, RuleError>,
    question: impl FnOnce() -> String,
) -> Result<f64, CompileError> {
    match answer.map_err(CompileError::Rule)? {
        seconds if (0.0..=1e50).contains(&seconds) || seconds == f64::INFINITY => Ok(seconds.abs()),
        other => Err(CompileError::Option(format!(
            "{} is {other:?}; it must be from 0 to 1e50 seconds, or infinity for \"cannot\"",
            question()
        ))),
    }
}

impl<'a> Prices<'a> {
    pub fn new(model: ModelCosts<'a>, pricing: &'a Pricing) -> Result<Prices<'a>, CompileError> {
        let ranks = 0..model.topology.ranks.len();
        let names = ranks.clone().map(|rank| format!("rank {rank}")).collect();
        let (tasks, transfers, failure) = Default::default();
        let mut prices = Prices { model, pricing, names, tasks, transfers, failure };
        let Some(comptime) = &pricing.comptime else { return Ok(prices) };
        for task in &model.graph.tasks {
            let tile = |access: &Access| prices.value(access.array, &access.region);
            let arrays: Vec<_> = task.accesses.iter().map(tile).collect();
            let info = TaskInfo {
                operations: &task.operations,
                flops: task.work.dense_flops + task.work.map_ops,
                bytes: arrays.iter().map(ArrayType::bytes).sum(),
                arrays,
                line: &model.graph.sources[task.source.index()],
            };
            for rank in ranks.clone() {
                let question = || format!("comptime of the task at {} on rank {rank}", info.line);
                prices.tasks.push(checked(comptime(&info, prices.machine(rank)), question)?);
            }
        }
        Ok(prices)
    }

    pub fn has_own_transfers(&self) -> bool {
        self.pricing.commtime.is_some()
    }

    /// Fails if any transfer's price since the last call was not a real one.
    pub fn confirm(&self) -> Result<(), CompileError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn value(&self, array: ArrayId, region: &Region) -> ValueInfo {
        ArrayType::new(self.model.graph.arrays[array.index()].ty.dtype, &region.shape())
    }

    fn machine(&self, rank: usize) -> MachineInfo<'_> {
        let host = &self.model.topology.ranks[rank].host;
        MachineInfo { name: &self.names[rank], kind: "cpu", host, rank }
    }
}

impl Costs for Prices<'_> {
    fn task(&self, task: TaskId, rank: usize) -> CoreTime {
        match self.tasks.get(task.index() * self.names.len() + rank) {
            Some(&arithmetic) => CoreTime { arithmetic, ..CoreTime::default() },
            None => self.model.task(task, rank),
        }
    }

    fn copy(&self, array: ArrayId, region: &Region, rank: usize) -> CoreTime {
        if self.has_own_transfers() {
            CoreTime::default()
        } else {
            self.model.copy(array, region, rank)
        }
    }

    fn wake(&self, rank: usize) -> f64 {
        if self.pricing.comptime.is_some() { 0.0 } else { self.model.wake(rank) }
    }

    fn transfer(&self, array: ArrayId, region: &Region, from: usize, to: usize) -> TransferTime {
        let Some(commtime) = &self.pricing.commtime else {
            return self.model.transfer(array, region, from, to);
        };
        let ask = |(value, ..): &(ValueInfo, usize, usize)| {
            let mut failure = self.failure.borrow_mut();
            if failure.is_some() {
                return 0.0;
            }
            let answer = commtime(value, self.machine(from), self.machine(to));
            let question = || format!("commtime of {value} from rank {from} to rank {to}");
            checked(answer, question).map_err(|error| *failure = Some(error)).unwrap_or(0.0)
        };
        let key = (self.value(array, region), from, to);
        let latency = *self.transfers.borrow_mut().entry(key).or_insert_with_key(ask);
        TransferTime { latency, occupancy: 0.0 }
    }
}
