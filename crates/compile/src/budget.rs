//! Finds a plan within the memory budget, or says why there is none.
//!
//! The usual plan is tried first. After it come plans with ever smaller tiles that run depth
//! first, and then the same on fewer cores. The checker's figure decides whether one fits.

use partita_ir::SourceId;
use partita_plan::{Action, Boundary, Home, Plan, Role, Topology};
use rustc_hash::FxHashMap;

use crate::tile::{self, Grouped, Room, Spread, Tiling};
use crate::units::bytes;
use crate::{CompileError, Compiled, Options, Scheduler, place};

/// The share of a core's budget that its first tiles, and its scratch, may take.
const FIRST_SHARE: usize = 4;
/// How much smaller each attempt's tiles are than the last one's.
const SHRINK: usize = 4;
/// Larger blocks of a file make no product faster.
const MAX_FILE_SCRATCH: usize = 64 << 20;
const MIN_TILE_BYTES: usize = 256;
/// No array is cut into more tiles than this for the budget's sake, which keeps refusals quick.
const MAX_TILES: usize = 1 << 15;

pub(crate) fn plan(
    grouped: &Grouped,
    topology: &Topology,
    boundary: &Boundary,
    options: &Options,
) -> Result<Compiled, CompileError> {
    let budget = options.memory.unwrap_or(usize::MAX);
    let most_scratch = if options.files.is_empty() { usize::MAX } else { MAX_FILE_SCRATCH };
    let spread = boundary.is_spread().then_some(Spread { ranks: topology.ranks.len(), boundary });
    let attempt = |topology: &Topology, options: &Options, share: usize, is_tight: bool| {
        let scratch_bytes = share.clamp(MIN_TILE_BYTES, most_scratch);
        let room = Room { scratch_bytes, tile_bytes: is_tight.then_some(share) };
        let tile = |tiling: &Tiling| {
            let mut tasks =
                grouped.tile(tiling, room, spread.filter(|spread| spread.ranks == tiling.ranks))?;
            tile::pin_to_root(&mut tasks, &boundary.replicated);
            Ok(tasks)
        };
        place::plan(&tile, topology, boundary, options)
    };
    let most_cores = topology.ranks.iter().map(|rank| rank.cores).max().unwrap_or(1);
    let mut leanest = attempt(topology, options, budget / FIRST_SHARE / most_cores, false)?;
    if peak(&leanest) <= budget {
        return Ok(leanest);
    }
    let arrays = &leanest.plan().graph.arrays;
    let largest = arrays.iter().map(|info| info.ty.bytes()).max().unwrap_or(0);
    let smallest_tile = MIN_TILE_BYTES.max(largest / MAX_TILES);
    let results = arrays.iter().filter(|info| matches!(info.role, Role::Output(_)));
    let has_hope =
        results.map(|info| leanest.plan().external_type(info, 0).bytes()).sum::<usize>() <= budget;

    let mut options = options.clone();
    if options.scheduler == Scheduler::Auto {
        options.scheduler = Scheduler::InOrder;
    }
    let halves = |&cores: &usize| (cores > 1).then_some(cores / 2);
    for cores in std::iter::successors(Some(most_cores), halves).filter(|_| has_hope) {
        let mut topology = topology.clone();
        topology.ranks.iter_mut().for_each(|rank| rank.cores = rank.cores.min(cores));
        let (mut share, mut last_need) = (smallest_tile.max(budget / FIRST_SHARE / cores), None);
        while share >= smallest_tile {
            let next = match attempt(&topology, &options, share, true) {
                Err(CompileError::TooManyTasks(_)) => break,
                other => other?,
            };
            let need = peak(&next);
            if need <= budget {
                return Ok(next);
            }
            if need < peak(&leanest) {
                leanest = next;
            }
            // What does not shrink with the tiles is already too much.
            let floor = |last: usize| need.saturating_sub(last.saturating_sub(need));
            if last_need.replace(need).is_some_and(|last| floor(last) > budget) {
                break;
            }
            share /= SHRINK;
        }
    }
    Err(CompileError::Infeasible(refusal(&leanest, budget)))
}

fn peak(compiled: &Compiled) -> usize {
    compiled.checked().peak_memory().iter().copied().max().unwrap_or(0)
}

fn refusal(leanest: &Compiled, budget: usize) -> String {
    let (plan, need) = (leanest.plan(), peak(leanest));
    let rank = leanest.checked().peak_memory().iter().position(|&peak| peak == need).unwrap_or(0);
    let place = if plan.programs.len() > 1 { format!(" on rank {rank}") } else { String::new() };
    let (share, source, what) = largest_holder(plan, rank);
    format!(
        "no plan fits in the memory budget of {} for each rank: the leanest needs {}{place}, of \
         which {} hold {what} at {}. Raise `memory`, or pass large results to `partita.save`",
        bytes(budget),
        bytes(need),
        bytes(share),
        plan.graph.sources[source.index()]
    )
}

/// The bytes, the line and a description of what takes most of a rank's memory.
fn largest_holder(plan: &Plan, rank: usize) -> (usize, SourceId, String) {
    let (graph, program) = (&plan.graph, &plan.programs[rank]);
    let results = graph.outputs.iter().zip(&plan.boundary.outputs);
    let results = results.filter(|(_, to)| to.includes(rank)).map(|(array, _)| {
        let info = &graph.arrays[array.index()];
        (
            plan.external_type(info, rank).bytes(),
            info.source,
            format!("the result {}, made", info.ty),
        )
    });
    // Tiles that take turns in the same bytes count once.
    let mut ranges: FxHashMap<SourceId, Vec<(usize, usize)>> = FxHashMap::default();
    for buffer in &program.buffers {
        if let Home::Arena { offset } = buffer.home {
            let info = &graph.arrays[buffer.array.index()];
            let end = offset + graph.bytes(buffer.array, &buffer.region);
            ranges.entry(info.source).or_default().push((offset, end));
        }
    }
    let temporaries = ranges.into_iter().map(|(source, mut ranges)| {
        ranges.sort_unstable();
        let (covered, _) = ranges.iter().fold((0, 0), |(covered, reached), &(start, end)| {
            (covered + end.saturating_sub(start.max(reached)), end.max(reached))
        });
        (covered, source, "the values made".to_owned())
    });
    let tasks = program.instructions.iter().filter_map(|instruction| match instruction.action {
        Action::Compute { task, .. } => Some(&graph.tasks[task.index()]),
        _ => None,
    });
    let scratch = tasks.max_by_key(|task| task.scratch_bytes).map(|task| {
        let what = format!("the blocks of {}", task.operations.join(", "));
        (task.scratch_bytes * program.cores, task.source, what)
    });
    let workspace = plan.workspace(rank);
    let workspace = workspace.largest.map(|task| &graph.tasks[task.index()]).map(|task| {
        (workspace.bytes, task.source, format!("the workspace of {}", task.operations.join(", ")))
    });
    let nothing = (0, SourceId(0), "nothing".to_owned());
    results.chain(temporaries).chain(scratch).chain(workspace).max().unwrap_or(nothing)
}
