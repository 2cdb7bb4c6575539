//! Chooses a machine for each task.

use partita_ir::Graph;
use partita_plan::{Boundary, Machine, Placement, Plan, Slot, TaskId, Topology, check};

use crate::compiled::Forecast;
use crate::tile::{Tiling, tile};
use crate::{CompileError, Compiled, Options, split};

pub(crate) fn plan(
    graph: &Graph,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    let tiling = Tiling { machines: 1, ranks: 1, tile: options.tile, rewrites: options.rewrites };
    let graph = tile(graph, &tiling);
    let mut placement = Placement::default();
    let mut makespan = 0.0;
    for (index, task) in graph.tasks.iter().enumerate() {
        let start = makespan;
        makespan += topology.ranks[0].speed.seconds(&task.work);
        placement.slots.push(Slot { machine: Machine { rank: 0, core: 0 }, start, end: makespan });
        placement.order.push(TaskId::new(index));
    }
    let programs = split::split(&graph, &placement, topology, boundary);
    let plan = Plan { graph, topology: topology.clone(), boundary: boundary.clone(), programs };
    let forecast = Forecast { placement, makespan, lower_bound: 0.0 };
    Ok(Compiled { checked: check(plan)?, forecast })
}
