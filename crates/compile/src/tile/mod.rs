//! Lowers a graph of immutable values to tasks on boxes of mutable arrays.
//!
//! Operations are fused into groups. A group is cut into tiles, one task each, and a task streams
//! through its tile in blocks that fit the cache.

/// Matches the operations that are never a stage of a block: sources, views, and those that take
/// their operands whole.
macro_rules! never_a_stage {
    () => {
        Op::Input { .. }
            | Op::Constant { .. }
            | Op::Scalar(_)
            | Op::Iota(_)
            | Op::View(_)
            | Op::Linalg(_)
            | Op::Check(_)
            | Op::Host(_)
            | Op::Start(_)
            | Op::Wait(_)
            | Op::Control(_)
    };
}

mod bands;
mod block;
mod builder;
mod cholesky;
mod chunks;
pub(crate) mod cost;
mod demand;
mod depth_first;
mod device;
mod donation;
mod exchange;
mod factor;
mod files;
mod follow;
mod fusion;
mod grid;
mod grid_lu;
mod group;
mod long_rows;
mod loops;
mod merge;
mod message;
mod ownership;
mod panels;
mod partials;
mod pieces;
mod recycle;
mod regroup;
mod rounds;
mod scan;
mod scratch;
mod sizes;
mod sort;
mod sparse;
mod stages;
mod staging;
mod stream;
mod sweeps;
mod tally;
mod tournament;
mod whole;
mod wide;
mod write_back;

use partita_base::Region;
use partita_ir::{Graph, Node, Op};
use partita_plan::{ArrayId, Boundary, Location, Role, Speed, TaskGraph};

use self::bands::Spread;
use self::builder::Builder;
use self::demand::Demand;
use self::group::{Group, Kind};
use self::ownership::overwritten_arg;
use crate::error::{MAX_TASKS, TileError};
use crate::options::{Chunking, Options, Rewrites};
use crate::place::shares::Owning;

pub(crate) use self::device::DeviceTiling;
pub(crate) use self::donation::{Offer, overwritten_value};
pub(crate) use self::sort::most_dealers;
pub(crate) use self::staging::SLOWDOWN as FILE_SLOWDOWN;
pub(crate) use self::tally::is_tally;

/// A shorter task does not repay handing it to another core.
const MIN_TASK_SECONDS: f64 = 50e-6;

/// A run can stop only between kernels, so none should take longer than this.
const MOST_STEP_SECONDS: f64 = 0.1;

/// An attempt to fit a large cluster's plan into a budget is given up at so many tasks.
const MOST_TIGHT_WIDE_TASKS: usize = 50_000;

/// What the tiles are sized for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    pub machines: usize,
    pub ranks: usize,
    /// The longest side of a tile, in place of one chosen by cost.
    pub tile: Option<usize>,
    /// The longest side of a block, in place of one chosen by cost.
    pub block: Option<usize>,
    pub devices: Option<DeviceTiling>,
    /// Whether tasks are cut for whole ranks, each of which shares its own among its cores.
    pub is_wide: bool,
}

/// How much memory tasks may take, and the core that their blocks are sized for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    /// The scratch of one core.
    pub scratch_bytes: usize,
    /// Set if memory is short: the most that a task should touch of any one temporary. Tiles then
    /// have lifetimes of their own, and are listed depth first.
    pub tile_bytes: Option<usize>,
    pub cache_bytes: usize,
    pub speed: Speed,
}

impl Tiling {
    /// Of a typical rank.
    fn cores(&self) -> usize {
        self.machines.div_ceil(self.ranks)
    }

    /// How many tasks to make of `seconds` of work: up to `each` for every machine.
    fn task_count(&self, seconds: f64, each: usize) -> usize {
        let affordable = (seconds / MIN_TASK_SECONDS) as usize;
        match self.machines {
            1 => 1,
            machines if affordable < machines => affordable.max(1),
            machines => machines * (affordable / (4 * machines)).clamp(1, each),
        }
    }
}

fn check_task_count(builder: &Builder, more: usize) -> Result<(), TileError> {
    let is_attempt = builder.is_wide && builder.room.tile_bytes.is_some();
    let most = if is_attempt { MOST_TIGHT_WIDE_TASKS } else { MAX_TASKS };
    if builder.tasks.tasks.len().saturating_add(more) > most { Err(TileError) } else { Ok(()) }
}

/// A graph that is ready to work in place, and what is needed of each value.
struct Analysed {
    graph: Graph,
    demand: Demand,
}

impl Analysed {
    fn new(graph: Graph) -> Analysed {
        Analysed { demand: Demand::of(&graph), graph }
    }

    /// The needed part of the space that a streamed node iterates over. For an update in place,
    /// that is a box of the written value.
    fn space(&self, node: &Node) -> Option<Region> {
        let region = self.demand.region(node.result())?;
        if let Op::Update(map) = &node.op
            && overwritten_arg(&self.graph, node).is_some()
        {
            return map.preimage(region);
        }
        Some(follow::space_of(&self.graph, node, region))
    }
}

/// A rewritten graph, fused into groups. It can be tiled in several ways.
pub(crate) struct Grouped {
    program: Analysed,
    groups: Vec<Group>,
    handovers: Vec<recycle::Handovers>,
    merges_tasks: bool,
    may_round: bool,
    chunks: Vec<Chunking>,
    /// With the donations that it takes.
    pub boundary: Boundary,
}

impl Grouped {
    /// With a `tight_budget`, values that are large for it are made again rather than kept.
    pub(crate) fn new(
        graph: &Graph,
        (boundary, offer): (&Boundary, &Offer),
        options: &Options,
        tight_budget: Option<usize>,
    ) -> Grouped {
        let Options { rewrites, tile, .. } = *options;
        let has_files = boundary.locations().any(Location::is_file);
        let streamed = has_files.then(|| files::insert_copies(graph, boundary));
        let (program, boundary) =
            donation::accept(streamed.as_ref().unwrap_or(graph), boundary, offer);
        let fuses = rewrites != Rewrites::None;
        let groups =
            group::group(&program, fusion::Limits::new(fuses, tile), &boundary, tight_budget);
        let handovers = recycle::handovers(&program, &groups);
        Grouped {
            program,
            groups,
            handovers,
            merges_tasks: fuses && tile.is_none(),
            may_round: rewrites == Rewrites::Fast,
            chunks: options.chunks.clone(),
            boundary,
        }
    }

    pub(crate) fn tile(
        &self,
        tiling: &Tiling,
        room: Room,
        owning: &Owning,
    ) -> Result<TaskGraph, TileError> {
        let (graph, boundary, ranks) = (&self.program.graph, &self.boundary, owning.all_ranks);
        let spread = Spread::of(graph, boundary).filter(|_| ranks == tiling.ranks);
        let spread = spread.as_ref();
        let mut builder = Builder::new(graph, room);
        builder.cores = if tiling.is_wide { tiling.cores() } else { 1 };
        builder.is_wide = tiling.is_wide;
        builder.may_round = self.may_round;
        builder.chunks.clone_from(&self.chunks);
        files::declare(graph, &mut builder, boundary);
        donation::declare(graph, &mut builder, boundary);
        let (returned, saved) = graph.outputs.split_at(boundary.returned());
        let mut waits = Vec::new();
        // The values whose arrays a stencil has written back into.
        let mut replaced = rustc_hash::FxHashSet::default();
        for (group, handovers) in self.groups.iter().zip(&self.handovers) {
            let node = graph.node(group.roots[0].node);
            // A rank's boxes of one array share a buffer where they overlap, as rows and columns would.
            let is_fixed =
                |new| room.tile_bytes.is_some() || tiling.is_wide || saved.contains(&new);
            let offers = handovers.apply(graph, &mut builder, group, is_fixed, &replaced);
            match group.kind {
                Kind::Stream | Kind::InPlace => {
                    let program = &self.program;
                    let taken =
                        stream::emit(program, &mut builder, group, tiling, spread, &offers)?;
                    replaced.extend(taken);
                }
                Kind::Whole => whole::emit(&self.program, &mut builder, node, tiling, spread)?,
            }
            builder.end_batch();
            waits.resize(builder.tasks.tasks.len(), group.waits);
        }
        builder.finish(returned);
        if tiling.is_wide {
            regroup::insert_moves(&mut builder, boundary, owning);
            // Such a plan has no hand-placed messages.
            waits.resize(builder.tasks.tasks.len(), Default::default());
        }
        let mut tasks = builder.tasks;
        if room.tile_bytes.is_some() {
            depth_first::reorder(&mut tasks);
        } else if self.merges_tasks {
            // Merging takes hulls of boxes, but each box of a saved file has just one writer.
            let may_merge =
                |array: ArrayId| !matches!(tasks.arrays[array.index()].role, Role::Saved(_));
            let bands = if tiling.is_wide { tiling.ranks } else { spread.map_or(1, |_| ranks) };
            // One step that no device has would keep all the others off devices too.
            let suits = |task| tiling.devices.is_some_and(|it| it.abilities.suit(&tasks, task));
            let classes: Vec<_> = waits.into_iter().zip(tasks.tasks.iter().map(suits)).collect();
            tasks.tasks = merge::merge_tiny(tasks.tasks, &classes, &may_merge, bands);
        }
        pin(&mut tasks, boundary);
        Ok(tasks)
    }
}

/// Keeps a task with the one rank that can open its file, or that has the array which it changes.
fn pin(graph: &mut TaskGraph, boundary: &Boundary) {
    let home = |array: ArrayId, is_meant: &dyn Fn(&Role) -> bool| {
        let role = &graph.arrays[array.index()].role;
        boundary.location(role).filter(|_| is_meant(role))?.only_rank()
    };
    for task in &mut graph.tasks {
        let arrays = || task.accesses.iter().map(|access| access.array);
        let reader = arrays().find_map(|array| home(array, &Role::is_file));
        let keeper = || arrays().find_map(|array| home(array, &|it| boundary.donor(it).is_some()));
        if let Some(rank) = reader.or_else(|| keeper().filter(|_| task.ranks.is_none())) {
            task.ranks = Some(vec![rank]);
        }
    }
}
