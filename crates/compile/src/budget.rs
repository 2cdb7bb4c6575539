//! Finds a plan within the memory budget, or says why there is none.
//!
//! The usual plan is tried first. After it come plans with ever smaller tiles that run depth
//! first, and then the same on fewer cores. That search is repeated with large values made again
//! instead of kept, and last on one rank. The checker's figure decides whether a plan fits.

use partita_ir::{Graph, Op, SourceId};
use partita_plan::{Action, ArrayInfo, Boundary, Home, Location, Plan, Role, Topology};
use rustc_hash::FxHashMap;

use crate::compiled::Compiled;
use crate::error::{CompileError, Need, Refusal, Shortage};
use crate::options::{Options, Rewrites, Scheduler};
use crate::place::{self, shares::Owning};
use crate::rewrite::lean;
use crate::tile::{Grouped, Offer, Room, Tiling};

/// The share of a core's budget that its first tiles, and its scratch, may take.
const FIRST_SHARE: usize = 4;
/// How much smaller each attempt's tiles are than the last one's.
const SHRINK: usize = 4;
/// A plan that needs this many budgets will hardly fit with smaller tiles alone.
const FAR_OFF: usize = 2;
/// Larger blocks of a file make no product faster.
const MAX_FILE_SCRATCH: usize = 64 << 20;
const MIN_TILE_BYTES: usize = 256;
/// For a cluster that is only described. Few cores have less cache to themselves.
const USUAL_CACHE_BYTES: usize = 512 << 10;
/// No array is cut into more tiles than this for the budget's sake, which keeps refusals quick.
const MAX_TILES: usize = 1 << 15;

/// Beyond so many tasks, or pairs of ranks, a large cluster's plan gets only the first attempts,
/// since each may take seconds.
const MOST_SEARCHED_TASKS: usize = 100;

/// Plans a graph that has been rewritten.
pub(crate) fn plan(
    graph: &Graph,
    topology: &Topology,
    ends @ (boundary, _): (&Boundary, &Offer),
    options: &Options,
) -> Result<Compiled, CompileError> {
    let budget = options.memory.unwrap_or(usize::MAX);
    let cores = topology.ranks.iter().map(|rank| rank.cores).max().unwrap_or(1);
    let cores = options.most_cores.map_or(cores, |most| most.clamp(1, cores));
    let usual = Grouped::new(graph, ends, options, None);
    let results =
        graph.nodes().iter().filter(|it| !matches!(it.op, Op::View(_))).flat_map(|it| it.results());
    let largest = results.map(|it| graph.ty(it).bytes()).max().unwrap_or(0);
    let mut search = Search {
        is_wide: place::is_wide(topology, boundary, options, largest),
        grouped: &usual,
        topology,
        options: options.clone(),
        budget,
        cores,
        is_alone: false,
    };
    let mut leanest = search.attempt(cores, budget / FIRST_SHARE / cores, false)?;
    if peak(&leanest) <= budget {
        return Ok(leanest);
    }
    let arrays = leanest.plan().graph.arrays.iter();
    let results = arrays.filter(|info| matches!(info.role, Role::Output(_)));
    if results.map(|info| new_bytes(leanest.plan(), info, 0)).sum::<usize>() > budget {
        return Err(refusal(&leanest, budget));
    }
    if options.scheduler == Scheduler::Auto {
        search.options.scheduler = Scheduler::InOrder;
    }
    let may_remake = options.rewrites != Rewrites::None;
    let lean = may_remake
        .then(|| Grouped::new(&lean::streamed(graph, budget), ends, options, Some(budget)));
    let (tasks, ranks) = (leanest.plan().graph.tasks.len(), topology.ranks.len());
    let is_slow = search.is_wide && tasks.max(ranks * ranks) > MOST_SEARCHED_TASKS;
    let mut fits = search.shrink(&mut leanest, Depth::First)?;
    // So far off, a whole array is likely held, and plans with tiny tiles take memory themselves.
    if let Some(grouped) =
        lean.as_ref().filter(|_| peak(&leanest) / FAR_OFF > budget || is_slow && !fits)
    {
        fits = Search { grouped, options: search.options.clone(), ..search }
            .shrink(&mut leanest, Depth::First)?;
    }
    if is_slow && !fits {
        return Err(refusal(&leanest, budget));
    }
    fits = fits || search.shrink(&mut leanest, Depth::All)?;
    if let Some(grouped) = lean.as_ref().filter(|_| !fits) {
        search.grouped = grouped;
        fits = search.shrink(&mut leanest, Depth::All)?;
    }
    // Where one operation cuts rows and the next columns, ranks would hold each other's tiles.
    let may_idle = options.scheduler == Scheduler::Auto && !boundary.is_spread();
    if !fits && may_idle && topology.ranks.len() > 1 {
        search.is_alone = true;
        fits = search.shrink(&mut leanest, Depth::All)?;
    }
    if fits { Ok(leanest) } else { Err(refusal(&leanest, budget)) }
}

/// How many sizes of tiles, and numbers of cores, to try.
#[derive(PartialEq)]
enum Depth {
    First,
    All,
}

struct Search<'a> {
    grouped: &'a Grouped,
    topology: &'a Topology,
    options: Options,
    budget: usize,
    /// The most that any rank has.
    cores: usize,
    /// Whether rank 0 runs all that it may.
    is_alone: bool,
    is_wide: bool,
}

impl Search<'_> {
    /// The plan for `cores` of each rank, whose scratch, and if `is_tight` whose tiles, take `share`.
    fn attempt(
        &self,
        cores: usize,
        share: usize,
        is_tight: bool,
    ) -> Result<Compiled, CompileError> {
        let (boundary, options, mut topology) =
            (&self.grouped.boundary, &self.options, self.topology.clone());
        topology.ranks.iter_mut().for_each(|rank| rank.cores = rank.cores.min(cores));
        let most_scratch =
            if boundary.locations().any(Location::is_file) { MAX_FILE_SCRATCH } else { usize::MAX };
        let scratch_bytes = share.clamp(MIN_TILE_BYTES, most_scratch);
        let room = Room {
            scratch_bytes,
            tile_bytes: is_tight.then_some(share),
            cache_bytes: options.cache_bytes.unwrap_or(USUAL_CACHE_BYTES),
            speed: topology.ranks[topology.ranks.len() / 2].speed,
        };
        let tile = |tiling: &Tiling, owning: &Owning| {
            let mut graph = self.grouped.tile(tiling, room, owning)?;
            for task in graph.tasks.iter_mut().filter(|_| self.is_alone) {
                task.ranks.get_or_insert_with(|| vec![0]);
            }
            Ok(graph)
        };
        place::plan(&tile, &topology, boundary, options, self.is_wide)
    }

    /// Tries smaller tiles and fewer cores, keeps the `leanest` plan, and says whether that fits.
    fn shrink(&self, leanest: &mut Compiled, depth: Depth) -> Result<bool, CompileError> {
        let (budget, arrays) = (self.budget, &leanest.plan().graph.arrays);
        let largest = arrays.iter().map(|info| info.ty.bytes()).max().unwrap_or(0);
        let smallest_tile = MIN_TILE_BYTES.max(largest / MAX_TILES);
        let halves = |&cores: &usize| (cores > 1).then_some(cores / 2);
        for cores in std::iter::successors(Some(self.cores), halves) {
            let (mut share, mut last_need) =
                (smallest_tile.max(budget / FIRST_SHARE / cores), None);
            while share >= smallest_tile {
                let next = match self.attempt(cores, share, true) {
                    Err(
                        CompileError::TooManyTasks(_)
                        | CompileError::Infeasible(Refusal::TooLarge { .. }),
                    ) => match self.is_wide && depth == Depth::First {
                        true => return Ok(false),
                        false => break,
                    },
                    // The user's prices or rules may keep work off rank 0.
                    Err(CompileError::Infeasible(_)) if self.is_alone => break,
                    other => other?,
                };
                let need = peak(&next);
                if need < peak(leanest) {
                    *leanest = next;
                }
                if need <= budget || depth == Depth::First {
                    return Ok(need <= budget);
                }
                // What does not shrink with the tiles is already too much.
                let floor = |last: usize| need.saturating_sub(last.saturating_sub(need));
                if last_need.replace(need).is_some_and(|last| floor(last) > budget) {
                    break;
                }
                share /= SHRINK;
            }
        }
        Ok(false)
    }
}

fn peak(compiled: &Compiled) -> usize {
    compiled.checked().peak_memory().iter().copied().max().unwrap_or(0)
}

/// The bytes that `rank` allocates for an output.
fn new_bytes(plan: &Plan, output: &ArrayInfo, rank: usize) -> usize {
    let location = plan.boundary.location(&output.role);
    let location = location.filter(|_| plan.boundary.donor(&output.role).is_none());
    location.map_or(0, |location| location.bytes(&output.ty, rank))
}

fn refusal(leanest: &Compiled, budget: usize) -> CompileError {
    let (plan, bytes) = (leanest.plan(), peak(leanest));
    let rank = leanest.checked().peak_memory().iter().position(|&peak| peak == bytes).unwrap_or(0);
    let (held, source, holder) = largest_holder(plan, rank);
    let (rank, line) =
        ((plan.programs.len() > 1).then_some(rank), plan.graph.sources[source.index()].clone());
    let leanest = Some(Need { bytes, rank, held, holder, line });
    Refusal::Memory(Box::new(Shortage { budget, kept: 0, in_loop: None, leanest })).into()
}

/// The bytes, the line and a description of what takes most of a rank's memory.
fn largest_holder(plan: &Plan, rank: usize) -> (usize, SourceId, String) {
    let (graph, program) = (&plan.graph, &plan.programs[rank]);
    let results = graph.outputs.iter().map(|array| {
        let info = &graph.arrays[array.index()];
        (new_bytes(plan, info, rank), info.source, format!("the result {}, made", info.ty))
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
