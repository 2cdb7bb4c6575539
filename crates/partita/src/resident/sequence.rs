//! A script whose stages have plans.

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use partita_comm::Watch;
use partita_compile::{Compiled, bytes};
use partita_ir::Graph;
use partita_plan::Boundary;
use xxhash_rust::xxh3::xxh3_128;

use super::script::{Script, Stage};
use crate::collective::{Group, split};
use crate::function::Planned;
use crate::memory::default_budget;
use crate::{Error, ErrorKind, Forecast, Function, Options, Outputs, Result, Roles};

pub(crate) struct Sequence {
    pub(super) boundary: Boundary,
    pub(super) loaded: Vec<usize>,
    pub script: Script,
    /// One for each stage.
    stages: Vec<Function>,
    /// Once all ranks have been given the same plans, their hash.
    pub(super) shared: OnceLock<u128>,
}

impl Sequence {
    pub(super) fn new(
        function: &Function,
        (boundary, loaded): (Boundary, Vec<usize>),
        (mut script, graphs): (Script, Vec<Graph>),
    ) -> Result<Sequence> {
        let cluster = function.cluster();
        if cluster.topology().has_devices() {
            script.mark_lasting(&boundary.lasting);
        }
        let budget = function.options.memory.or_else(|| default_budget(cluster));
        let stage = |(stage, graph): (&Stage, Graph)| {
            let kept = stage.most_kept();
            if let Some(budget) = budget.filter(|&budget| budget <= kept) {
                return Err(Error::new(ErrorKind::Infeasible, script.shortage(stage, budget)));
            }
            let (cluster, memory) = (Some(cluster.clone()), budget.map(|budget| budget - kept));
            let options =
                Options { cluster, memory, outputs: Outputs::All, ..function.options.clone() };
            let roles = Roles { saved: stage.files.saved, ..Roles::default() };
            Function::new(Arc::new(graph), &options, roles)
        };
        let stages = script.stages.iter().zip(graphs).map(stage).collect::<Result<_>>()?;
        Ok(Sequence { boundary, loaded, script, stages, shared: OnceLock::new() })
    }

    pub(super) fn suits(&self, boundary: &Boundary, loaded: &[usize]) -> bool {
        self.boundary == *boundary && self.loaded == loaded
    }

    /// The plan of each stage, made here if need be.
    pub(crate) fn plans(&self) -> Result<Vec<Arc<Planned>>> {
        let plan = |(function, stage): (&Function, &Stage)| match function.current() {
            Some(planned) => Ok(planned),
            None => function
                .planned_for(&self.script.boundary(stage), &stage.files.loaded)
                .map_err(|error| self.with_whole_budget(error, function, stage)),
        };
        self.stages.iter().zip(&self.script.stages).map(plan).collect()
    }

    /// Gives every rank the plans of rank 0.
    pub(super) fn share(&self, group: &Group, watch: &Watch) -> Result<()> {
        let mut ids = Vec::new();
        for (function, stage) in self.stages.iter().zip(&self.script.stages) {
            let planned = group
                .share_plan(function, &self.script.boundary(stage), &stage.files.loaded, watch)
                .map_err(|error| self.with_whole_budget(error, function, stage))?;
            let planned = planned.map_err(|error| self.with_whole_budget(error, function, stage));
            let (id, status) = split(planned.and_then(|planned| planned.id()), |_| ());
            group.agree(status, watch)?;
            ids.extend(id.expect("no rank has failed").to_le_bytes());
        }
        ids.extend(postcard::to_stdvec(&(&self.boundary, &self.loaded))?);
        self.shared.get_or_init(|| xxh3_128(&ids));
        Ok(())
    }

    /// A stage's refusal knows only of the part of the user's budget that was left for it.
    fn with_whole_budget(&self, error: Error, function: &Function, stage: &Stage) -> Error {
        let is_short = *error.kind() == ErrorKind::Infeasible && stage.most_kept() > 0;
        let need = error.message().split_once("the leanest needs ").filter(|_| is_short);
        let Some(((_, need), left)) = need.zip(function.options.memory) else { return error };
        let shortage = self.script.shortage(stage, left + stage.most_kept());
        Error::new(
            ErrorKind::Infeasible,
            format!("{shortage}; beside them the leanest needs {need}"),
        )
    }

    pub(crate) fn compiled(&self) -> Result<Arc<Compiled>> {
        let plans = self.plans()?;
        Ok(plans[self.script.main_stage(&plans)].compiled.clone())
    }
}

impl Script {
    /// Says how much of the budget is gone before `stage` begins.
    fn shortage(&self, stage: &Stage, budget: usize) -> String {
        let line = [stage].into_iter().chain(&self.stages).find_map(|stage| stage.within.as_ref());
        format!(
            "no plan fits in the memory budget of {} for each rank: the state of the loop{} and the \
             values that outlast it take {}",
            bytes(budget),
            line.map(|line| format!(" at {line}")).unwrap_or_default(),
            bytes(stage.most_kept())
        )
    }
}

/// Each of these takes one plan for each stage.
impl Script {
    /// The stage that matters most: the longest one in a loop, if there is a loop.
    pub(crate) fn main_stage(&self, plans: &[Arc<Planned>]) -> usize {
        let weight = |&stage: &usize| {
            (self.stages[stage].within.is_some(), plans[stage].compiled.makespan().to_bits())
        };
        (0..plans.len()).max_by_key(weight).expect("a script has a stage")
    }

    pub(crate) fn forecast(&self, plans: &[Arc<Planned>]) -> Forecast {
        let peak_memory = vec![0; self.ranks];
        let mut total = Forecast { makespan: 0.0, lower_bound: 0.0, peak_memory };
        for (planned, stage) in plans.iter().zip(&self.stages) {
            let own = Forecast::of(&planned.compiled);
            total.makespan += own.makespan;
            total.lower_bound += own.lower_bound;
            for (rank, peak) in total.peak_memory.iter_mut().enumerate() {
                *peak = (*peak).max(own.peak_memory[rank] + stage.kept[rank]);
            }
        }
        total
    }

    pub(crate) fn explain(&self, plans: &[Arc<Planned>]) -> String {
        let mut text = String::new();
        for (number, (planned, stage)) in plans.iter().zip(&self.stages).rev().enumerate() {
            if plans.len() > 1 || stage.within.is_some() {
                let line = stage.within.as_ref();
                let when = line
                    .map_or("once".into(), |line| format!("in each round of the loop at {line}"));
                let gap = if number == 0 { "" } else { "\n\n" };
                let _ = writeln!(text, "{gap}Stage {} of {} runs {when}.", number + 1, plans.len());
            }
            text.push_str(&planned.compiled.explain());
        }
        text
    }
}
