//! A script as what all ranks need and what each needs alone, so that none is sent the others' programs.
//!
//! Whoever cuts a script has proved that its parts fit. A rank that is given one checks again all that
//! keeps its own memory safe.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::check::check_own;
use crate::{
    Action, Boundary, CheckError, CheckedScript, Plan, Program, Script, Task, TaskGraph, TaskId,
    Topology, check_script,
};

/// What all ranks need of a script.
#[derive(Serialize, Deserialize)]
pub struct CommonPart {
    script: Script,
    /// For each stage. The graphs have no tasks.
    stages: Vec<(TaskGraph, Topology, Boundary)>,
}

/// What one rank needs beside that.
#[derive(Serialize, Deserialize)]
pub struct OwnPart(Vec<OwnStage>);

#[derive(Serialize, Deserialize)]
struct OwnStage {
    /// It names tasks by their positions in this part.
    program: Program,
    /// With their numbers in the whole plan, by which ranks order their errors.
    tasks: Vec<(TaskId, Task)>,
}

fn task_of(action: &mut Action) -> Option<&mut TaskId> {
    match action {
        Action::Compute { task, .. } | Action::Launch { task, .. } => Some(task),
        Action::StartSend(message) | Action::StartReceive(message) => message.task.as_mut(),
        Action::StartExchange(end) => Some(&mut end.task),
        Action::Copy { .. }
        | Action::Wait(_)
        | Action::StartUpload(_)
        | Action::StartDownload(_)
        | Action::StartGather(_) => None,
    }
}

impl CheckedScript {
    pub fn common_part(&self) -> CommonPart {
        let stage = |Plan { graph, topology, boundary, .. }: &Plan| {
            let graph = TaskGraph {
                arrays: graph.arrays.clone(),
                kernels: graph.kernels.clone(),
                tasks: Vec::new(),
                exchanges: graph.exchanges.clone(),
                sources: graph.sources.clone(),
                inputs: graph.inputs.clone(),
                outputs: graph.outputs.clone(),
            };
            (graph, topology.clone(), boundary.clone())
        };
        let stages = self.plans().iter().map(|checked| stage(checked.plan())).collect();
        CommonPart { script: self.script().clone(), stages }
    }

    pub fn own_part(&self, rank: usize) -> OwnPart {
        let stage = |plan: &Plan| {
            let mut program = plan.programs[rank].clone();
            let actions = program.instructions.iter_mut().map(|it| &mut it.action);
            let mut named: Vec<&mut TaskId> = actions.filter_map(task_of).collect();
            named.sort_unstable();
            let renumber = |(position, id): (usize, &mut TaskId)| {
                let whole = std::mem::replace(id, TaskId::new(position));
                (whole, plan.graph.tasks[whole.index()].clone())
            };
            let tasks = named.into_iter().enumerate().map(renumber).collect();
            OwnStage { program, tasks }
        };
        OwnPart(self.plans().iter().map(|checked| stage(checked.plan())).collect())
    }
}

impl CommonPart {
    /// A script that only `rank` can run. Any values may come here.
    pub fn join(self, own: OwnPart, rank: usize) -> Result<CheckedScript, CheckError> {
        let stage = |((graph, topology, boundary), own): ((_, Topology, _), OwnStage)| {
            let idle = |rank: &crate::Rank| Program {
                cores: 1,
                device_arenas: vec![0; rank.devices.len()],
                ..Program::default()
            };
            let mut programs: Vec<_> = topology.ranks.iter().map(idle).collect();
            *programs.get_mut(rank).ok_or(CheckError::BadPlan("it lacks this rank"))? = own.program;
            let (numbers, tasks) = own.tasks.into_iter().unzip();
            let plan = Plan { graph: TaskGraph { tasks, ..graph }, topology, boundary, programs };
            check_own(plan, rank, numbers).map(Arc::new)
        };
        let plans = self.stages.into_iter().zip(own.0).map(stage).collect::<Result<_, _>>()?;
        check_script(self.script, plans)
    }
}
