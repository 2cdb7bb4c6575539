//! Gathers from a spread table and scatters into one, while each rank keeps its piece of it.
//!
//! The indices travel instead, in batches. Every rank looks at all of them, so this saves memory and
//! traffic, but no time where they are as many as the table's elements. Many ranks sort those instead.

use partita_base::{ArrayType, DType, IndexMap, Kernel, MapProgram, Piece, Region, Scalar, Span};
use partita_ir::{Graph, Node, Op, ValueId};
use partita_plan::{ArrayId, Boundary, Location, Operand, Owner, Role};

use super::Tiling;
use super::bands::Spread;
use super::builder::{Body, Builder, Label, array_view};
use super::grid;
use super::ownership::viewed;
use super::rounds::Calls;
use super::stages::resolve;

/// Fetching a smaller piece of each rank takes less than passing a batch around.
const SMALLEST_PIECE: usize = 128 << 10;
/// No rank fetches a larger table, unless the ranks are few or very many.
const LARGEST_FETCHED: usize = 1 << 30;
const FEW_RANKS: usize = 4;

const SMALLEST_BATCH: usize = 1 << 20;
/// There is a task for each batch and rank.
const MOST_TASKS: usize = 1 << 15;
/// Fewer elements do not repay another core.
const SHORTEST_ROUND: usize = 1 << 14;

/// Of the indices, and what they pick or store.
fn travelling_bytes(graph: &Graph, node: &Node) -> usize {
    let picked = (node.op == Op::Gather).then(|| node.result());
    let bytes = node.args[1..].iter().chain(&picked).map(|&it| graph.ty(it).bytes());
    bytes.fold(0, usize::saturating_add)
}

/// Whether the node is a gather whose table should stay where it is.
pub(super) fn gathers_by_pieces(
    graph: &Graph,
    node: &Node,
    boundary: &Boundary,
    tight_budget: Option<usize>,
) -> bool {
    if node.op != Op::Gather || graph.ty(node.result()).elements() == 0 {
        return false;
    }
    let Some(grid) = boundary.locations().find_map(Location::distribution) else { return false };
    let location = |value: ValueId| match graph.producer(viewed(graph, value)).op {
        Op::Input { index, .. } => Some(&boundary.inputs[index as usize]),
        _ => None,
    };
    let is_stored = |&arg: &ValueId| {
        !matches!(graph.producer(viewed(graph, arg)).op, Op::Scalar(_) | Op::Iota(_))
            && !location(arg).is_some_and(Location::is_file)
    };
    let (table, ranks) = (node.args[0], grid.ranks());
    let bytes = graph.ty(table).bytes().min(graph.ty(viewed(graph, table)).bytes());
    // With fewer batches than ranks, most ranks wait at any time.
    let slowdown = (ranks * ranks / MOST_TASKS).max(1);
    let saves_traffic =
        bytes / ranks >= SMALLEST_PIECE && travelling_bytes(graph, node) <= bytes / 2 / slowdown;
    let saves_memory = ranks > FEW_RANKS && slowdown <= 2 && bytes > LARGEST_FETCHED
        || tight_budget.is_some_and(|budget| bytes > budget / 2);
    (saves_traffic || saves_memory)
        && location(table).is_none_or(|it| it.distribution().is_some())
        && node.args.iter().all(is_stored)
}

/// A value that lies in memory.
struct Stored {
    array: ArrayId,
    view: IndexMap,
}

impl Stored {
    fn new(graph: &Graph, builder: &mut Builder, value: ValueId) -> Stored {
        let (value, view) = resolve(graph, value, IndexMap::identity(graph.shape(value)));
        Stored { array: builder.array(value), view }
    }

    fn operand(&self, region: &Region) -> Operand {
        array_view(self.array, self.view.compose(&IndexMap::window(region)))
    }
}

struct Indexing {
    label: Label,
    table: Stored,
    indices: Vec<Stored>,
    /// The result of a gather, or the values of a scatter.
    picked: Stored,
    /// Each rank's box of the table, if it has any.
    pieces: Vec<Option<Region>>,
}

/// Appends the tasks of `node` and gives true, if it is such a gather or a scatter.
pub(super) fn emit<'a>(
    graph: &'a Graph,
    builder: &mut Builder<'a>,
    node: &'a Node,
    (tiling, spread): (&Tiling, Option<&Spread>),
) -> bool {
    let (picked, indices) = match node.op {
        Op::Gather => (node.result(), &node.args[1..]),
        Op::Scatter { .. } if spread.is_some() => (node.args[1], &node.args[2..]),
        _ => return false,
    };
    let (table, bytes) = (Stored::new(graph, builder, node.args[0]), travelling_bytes(graph, node));
    let info = &builder.tasks.arrays[table.array.index()];
    let pieces = spread.and_then(|it| it.pieces(info));
    let repays =
        pieces.is_some() && bytes / 4 <= info.ty.bytes() && graph.ty(picked).elements() > 0;
    if node.op != Op::Gather && !repays {
        return false;
    }
    let pieces = pieces.unwrap_or_else(|| vec![Region::whole(&info.ty.shape)]);
    let this = Indexing {
        label: builder.label(vec![node.op.name()], node.source),
        indices: indices.iter().map(|&it| Stored::new(graph, builder, it)).collect(),
        picked: Stored::new(graph, builder, picked),
        pieces: pieces.iter().map(|it| table.view.preimage(it)).collect(),
        table,
    };
    let ranks = this.pieces.len();
    let usual = (bytes / SMALLEST_BATCH).min(4 * ranks);
    let count = usual.max(builder.room.tile_bytes.map_or(0, |most| bytes / most.max(1)));
    let batches = this.batches(count.min(MOST_TASKS / ranks).max(1));
    match node.op {
        Op::Scatter { fold } => {
            this.scatter(builder, &batches, &|piece| Kernel::ScatterPiece { piece, fold })
        }
        _ => this.gather(builder, &batches, (tiling.cores(), spread)),
    }
    true
}

impl Indexing {
    fn at(&self) -> Region {
        Region::whole(&self.indices[0].view.shape)
    }

    /// Spans of the indices' first axis.
    fn batches(&self, count: usize) -> Vec<Span> {
        let all = self.at().first().copied().unwrap_or(Span::new(0, 1));
        grid::parts(all, all.len().div_ceil(count))
    }

    fn owner(&self, rank: usize) -> Owner {
        Owner { part: rank, parts: self.pieces.len() }
    }

    fn position(&self, piece: &Region) -> Box<Piece> {
        let starts = piece[..self.indices.len()].iter().map(|span| span.start).collect();
        Box::new(Piece { starts, lens: self.table.view.shape[..self.indices.len()].into() })
    }

    /// The boxes of the indices and of what they pick, for a span of those and a box of the table.
    fn boxes(&self, span: Span, piece: &Region) -> [Region; 2] {
        let mut at = self.at();
        at.first_mut().into_iter().for_each(|first| *first = span);
        let picked = at.iter().chain(&piece[self.indices.len()..]).copied().collect();
        [at, picked]
    }

    /// In the order that a gather takes them.
    fn operands(&self, span: Span, piece: &Region) -> Vec<Operand> {
        let [at, picked] = self.boxes(span, piece);
        let indices = self.indices.iter().map(|it| it.operand(&at));
        [self.table.operand(piece)]
            .into_iter()
            .chain(indices)
            .chain([self.picked.operand(&picked)])
            .collect()
    }

    /// Each rank takes the batches in order, so repeated indices mean what they do in NumPy.
    fn scatter(
        &self,
        builder: &mut Builder,
        batches: &[Span],
        kernel: &dyn Fn(Box<Piece>) -> Kernel,
    ) {
        for &batch in batches {
            for (rank, piece) in self.pieces.iter().enumerate() {
                let Some(piece) = piece else { continue };
                let mut operands = self.operands(batch, piece);
                operands.swap(0, self.indices.len() + 1);
                let step = builder.step(kernel(self.position(piece)), operands, self.label.source);
                builder.push(Body::once(vec![step]), &self.label, self.owner(rank));
            }
        }
    }

    /// Gives each spread array of indices a copy to stand in its place, and returns those arrays.
    fn copy_spread_indices(
        &mut self,
        builder: &mut Builder,
        spread: Option<&Spread>,
    ) -> Vec<(usize, Stored)> {
        let (shape, mut originals) = (self.at().shape(), Vec::new());
        for (place, index) in self.indices.iter_mut().enumerate() {
            let info = &builder.tasks.arrays[index.array.index()];
            if spread.is_some_and(|it| it.pieces(info).is_some()) {
                let ty = ArrayType::new(DType::I64, &shape);
                let array = builder.new_array(ty, Role::Temporary, self.label.source);
                let copy = Stored { array, view: IndexMap::identity(&shape) };
                originals.push((place, std::mem::replace(index, copy)));
            }
        }
        originals
    }

    /// Each batch of the result passes all ranks in turn, and ends with the one that it belongs to.
    ///
    /// Its indices go with it, since each rank writes them again. Otherwise ranks would fetch all of
    /// them ahead of their turns.
    fn gather(
        mut self,
        builder: &mut Builder,
        batches: &[Span],
        (cores, spread): (usize, Option<&Spread>),
    ) {
        let (ranks, whole) = (self.pieces.len(), Region::whole(&self.table.view.shape));
        let zero = Scalar::from_int(builder.ty(self.picked.array).dtype, 0);
        let fill = Kernel::Map(MapProgram::fill(zero));
        let originals = self.copy_spread_indices(builder, spread);
        let copies = |span, is_first: bool| {
            let [at, _] = self.boxes(span, &whole);
            let copy = |(place, original): &(usize, Stored)| {
                let to = &self.indices[*place];
                let from = if is_first { original } else { to };
                let kernel = Kernel::Map(MapProgram::copy(DType::I64, None));
                (kernel, vec![from.operand(&at), to.operand(&at)])
            };
            originals.iter().map(copy).collect::<Calls>()
        };
        for turn in 0..ranks {
            for (number, &batch) in batches.iter().enumerate() {
                let rank = (number * ranks / batches.len() + 1 + turn) % ranks;
                let picked = |span| self.boxes(span, &whole)[1].clone();
                let parts = (picked(batch).elements() / SHORTEST_ROUND).clamp(1, cores);
                let (task, rounds) =
                    ((&self.label, self.owner(rank)), (batch, batch.len().div_ceil(parts)));
                if turn == 0 {
                    let defines = |span| {
                        let [at, picked] = self.boxes(span, &whole);
                        let copies =
                            originals.iter().map(|it| (self.indices[it.0].array, at.clone()));
                        copies.chain([(self.picked.array, picked)]).collect()
                    };
                    builder.push_rounds(task, rounds, &defines, &|span| {
                        let fill = (fill.clone(), vec![self.picked.operand(&picked(span))]);
                        [copies(span, true), vec![fill]].concat()
                    });
                }
                let Some(piece) = &self.pieces[rank] else { continue };
                let kernel = Kernel::GatherPiece(self.position(piece));
                builder.push_rounds(task, rounds, &|_| Vec::new(), &|span| {
                    [copies(span, false), vec![(kernel.clone(), self.operands(span, piece))]]
                        .concat()
                });
            }
        }
    }
}
