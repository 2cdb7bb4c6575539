//! LU of one large matrix on a grid of ranks: panels are dealt to its columns in turn, and each of its rows
//! has one band of the matrix. A rank is then sent only its band of each factored panel.
//!
//! The ranks of a panel choose its pivots by a [tournament](super::tournament). Messages cannot depend on
//! those, so to swap rows each rank offers a block with the pivot rows that it has and zeros for the rest.

use partita_base::{
    ArrayType, AxisMap, BinaryFn, DType, Func, IndexMap, Kernel, MapOutput, MapProgram, Piece,
    ReduceOp, Reg, Region, Scalar, ScalarOp, Span, Triangle,
};
use partita_plan::{ArrayId, Operand, Owner, Role};
use smallvec::smallvec;

use super::builder::{Body, array_view};
use super::factor::SUBTRACT_PRODUCT;
use super::panels::{FEWEST_ROWS, Panels, STRIP};
use super::partials::fold_of;
use super::rounds::{row, tile};
use super::tournament::{transposed, zero_to_one};
use super::{TileError, grid};

/// On fewer ranks, the second round of the tournament costs what the smaller messages save.
const FEWEST_RANKS: usize = 128;
/// Planning takes time as the rows, times the square of the panels.
const MOST_ROWS: usize = 8;
const MOST_PANELS: usize = 64;

pub(super) struct Grid {
    /// Each begins where a panel does, and is at least as high as one is wide.
    pub bands: Vec<Span>,
    columns: usize,
    pub panels: Vec<Span>,
}

impl Grid {
    /// Its panels are a whole number of `narrow` ones.
    pub(super) fn new(order: usize, ranks: usize, narrow: usize) -> Option<Grid> {
        let width = order.div_ceil(MOST_PANELS).next_multiple_of(narrow);
        let whole = order / width;
        let rows = (ranks / 4).isqrt().min(MOST_ROWS).min(whole / 2);
        (ranks >= FEWEST_RANKS && rows >= 2).then_some(())?;
        let border = |at: usize| if at < rows { at * whole / rows * width } else { order };
        let panels = grid::parts(Span::new(0, order), width);
        let bands = (0..rows).map(|at| Span::new(border(at), border(at + 1))).collect();
        Some(Grid { bands, columns: (ranks / rows).min(panels.len()), panels })
    }

    fn owner(&self, band: usize, panel: usize) -> Owner {
        let part = band * self.columns + panel % self.columns;
        Owner { part, parts: self.bands.len() * self.columns }
    }
}

/// The elimination of one panel.
struct Step {
    number: usize,
    panel: Span,
    /// Each band that is left, with its rows from the panel's diagonal down.
    bands: Vec<(usize, Span)>,
    /// For each row of the diagonal block, the row that comes there, and for each pivot, the row of that
    /// block that goes there. Both count from the panel's start.
    arrivals: ArrayId,
    departures: ArrayId,
}

struct Elimination<'p, 't, 'a> {
    panels: &'p mut Panels<'t, 'a>,
    grid: &'p Grid,
    matrix: ArrayId,
    pivots: ArrayId,
}

/// Appends the tasks that factor a copy of `given`, and gives that. Each panel lacks the later ones' swaps.
pub(super) fn eliminate(
    panels: &mut Panels,
    grid: &Grid,
    [given, pivots]: [ArrayId; 2],
) -> Result<ArrayId, TileError> {
    super::check_task_count(panels.builder, grid.bands.len() * grid.panels.len().pow(2))?;
    let tiles = grid.bands.iter().enumerate().flat_map(|(band, &rows)| {
        let tile = move |(at, &columns)| (Region::from_iter([rows, columns]), grid.owner(band, at));
        grid.panels.iter().enumerate().map(tile)
    });
    let matrix = panels.copy_of(given, tiles);
    let mut this = Elimination { panels, grid, matrix, pivots };
    (0..grid.panels.len()).for_each(|number| this.step(number));
    this.panels.builder.end_batch();
    Ok(matrix)
}

/// `ops` follow the load of its one input, and the last is its result.
fn map(input: DType, ops: impl IntoIterator<Item = ScalarOp>) -> Kernel {
    let ops: Vec<_> = [ScalarOp::Load(0)].into_iter().chain(ops).collect();
    let outputs = vec![MapOutput { value: Reg::new(ops.len() - 1), fold: None }];
    Kernel::Map(MapProgram { inputs: vec![input], ops, outputs, ..MapProgram::default() })
}

fn cast(to: DType) -> ScalarOp {
    ScalarOp::Apply(Func::Cast(to), smallvec![Reg(0)])
}

/// Combines the integer in register `left` with a number.
fn with_number(left: u32, function: BinaryFn, number: usize) -> [ScalarOp; 2] {
    let constant = ScalarOp::Constant(Scalar::from_int(DType::I64, number as i128));
    [constant, ScalarOp::Apply(Func::Binary(function), smallvec![Reg(left), Reg(left + 1)])]
}

fn piece(start: usize, len: usize) -> Box<Piece> {
    Box::new(Piece { starts: smallvec![start], lens: smallvec![len] })
}

impl Elimination<'_, '_, '_> {
    fn array(&mut self, dtype: DType, shape: &[usize]) -> ArrayId {
        let source = self.panels.label.source;
        self.panels.builder.new_array(ArrayType::new(dtype, shape), Role::Temporary, source)
    }

    /// An array that `body` makes whole.
    fn made_by(&mut self, body: &mut Body, dtype: DType, shape: &[usize]) -> ArrayId {
        let array = self.array(dtype, shape);
        body.defines.push((array, Region::whole(shape)));
        array
    }

    fn dtype(&self) -> DType {
        self.panels.builder.ty(self.matrix).dtype
    }

    fn push(&mut self, body: Body, band: usize, panel: usize) {
        self.panels.builder.push(body, &self.panels.label, self.grid.owner(band, panel));
    }

    fn step(&mut self, number: usize) {
        let (grid, arrays) = (self.grid, [self.matrix, self.pivots]);
        let (panel, later) = (grid.panels[number], grid.panels.iter().enumerate().skip(number + 1));
        let left = Span::new(panel.start, self.panels.order);
        let bands = grid.bands.iter().map(|band| band.intersect(left)).enumerate();
        let bands: Vec<_> = bands.filter(|(_, rows)| !rows.is_empty()).collect();
        if let [(band, _)] = bands[..] {
            let mut body = Body::default().defining(self.pivots, Region::from_iter([panel]));
            self.panels.factor(&mut body, arrays, panel);
            self.push(body, band, number);
            for (at, &columns) in later {
                let mut body = Body::default();
                self.panels.update(&mut body, arrays, panel, columns);
                self.push(body, band, at);
            }
            return;
        }
        let [arrivals, departures] = [(); 2].map(|()| self.array(DType::I64, &[panel.len()]));
        let step = Step { number, panel, bands, arrivals, departures };
        self.factor(&step);
        later.for_each(|(at, _)| self.update(&step, at));
    }

    /// Each band names the rows that would be its own pivots. Gives their values and their positions.
    fn nominate(&mut self, step: &Step) -> [ArrayId; 2] {
        let (matrix, dtype, panel) = (self.matrix, self.dtype(), step.panel);
        let (width, top) = (panel.len(), Span::new(0, panel.len()));
        let named = self.array(dtype, &[step.bands.len() * width, width]);
        let positions = self.array(DType::I64, &[step.bands.len() * width]);
        for (place, &(band, rows)) in step.bands.iter().enumerate() {
            let own = Span::new(place * width, (place + 1) * width);
            let mut body = Body::default()
                .defining(named, Region::from_iter([own, top]))
                .defining(positions, Region::from_iter([own]));
            let work = self.made_by(&mut body, dtype, &[rows.len(), width]);
            let [swaps, winners] = [(); 2].map(|()| self.made_by(&mut body, DType::I64, &[width]));
            let copy = Kernel::Map(MapProgram::copy(dtype, None));
            self.panels.shared(&mut body, (rows, FEWEST_ROWS), &|span| {
                let to = Span::new(span.start - rows.start, span.end - rows.start);
                vec![(copy.clone(), vec![tile(matrix, span, panel), tile(work, to, top)])]
            });
            self.panels.factor(&mut body, [work, swaps], top);
            let shift = map(DType::I64, with_number(0, BinaryFn::Add, rows.start - panel.start));
            let calls = vec![
                (Kernel::Winners, vec![row(swaps, &[], top), row(winners, &[], top)]),
                (shift, vec![row(winners, &[], top), row(positions, &[], own)]),
            ];
            self.panels.once(&mut body, calls);
            self.panels.shared(&mut body, (top, STRIP), &|span| {
                let to = Span::new(own.start + span.start, own.start + span.end);
                let from = tile(matrix, rows, panel);
                vec![(Kernel::Gather, vec![from, row(winners, &[], span), tile(named, to, top)])]
            });
            self.push(body, band, step.number);
        }
        [named, positions]
    }

    /// Finds where rows go, by making the swaps on their numbers. Only floats can be swapped.
    fn follow_swaps(&mut self, body: &mut Body, step: &Step) {
        let (order, panel, top) = (self.panels.order, step.panel, Span::new(0, step.panel.len()));
        let (all, pivots) = (Span::new(0, order), row(self.pivots, &[], panel));
        let [whole, floats] = [DType::I64, DType::F64].map(|it| self.made_by(body, it, &[order]));
        let leaving = self.made_by(body, DType::F64, &[top.end]);
        let axes = smallvec![AxisMap::along(0, panel.start, 1)];
        let left = array_view(floats, IndexMap { shape: smallvec![order - panel.start, 1], axes });
        let first = Operand::Counter { start: -(panel.start as i64), advance: 0 };
        // A pivot inside the block may name any row, and is passed over later.
        let within =
            [cast(DType::I64)].into_iter().chain(with_number(1, BinaryFn::Min, top.end - 1));
        let [whole, floats_at] = [row(whole, &[], all), row(floats, &[], panel)];
        let (floats, leaving) = (row(floats, &[], all), row(leaving, &[], top));
        let calls = vec![
            (Kernel::Iota, vec![first, whole.clone()]),
            (map(DType::I64, [cast(DType::F64)]), vec![whole, floats.clone()]),
            (Kernel::SwapRows { first_row: panel.start }, vec![pivots.clone(), left]),
            (map(DType::F64, [cast(DType::I64)]), vec![floats_at, row(step.arrivals, &[], top)]),
            (Kernel::Gather, vec![floats, pivots, leaving.clone()]),
            (map(DType::F64, within), vec![leaving, row(step.departures, &[], top)]),
        ];
        body.defines
            .extend([step.arrivals, step.departures].map(|it| (it, Region::whole(&[top.end]))));
        self.panels.once(body, calls);
    }

    fn factor(&mut self, step: &Step) {
        let (matrix, dtype, panel) = (self.matrix, self.dtype(), step.panel);
        let [offered, positions] = self.nominate(step);
        let (top, all) = (Span::new(0, panel.len()), Span::new(0, step.bands.len() * panel.len()));
        let mut body = Body::default().defining(self.pivots, Region::from_iter([panel]));
        let [swaps, finalists] = [(); 2].map(|()| self.made_by(&mut body, DType::I64, &[top.end]));
        let named = self.made_by(&mut body, dtype, &[all.end, top.end]);
        let copy = Kernel::Map(MapProgram::copy(dtype, None));
        self.panels.shared(&mut body, (all, FEWEST_ROWS), &|span| {
            vec![(copy.clone(), [offered, named].map(|it| tile(it, span, top)).into())]
        });
        self.panels.factor(&mut body, [named, swaps], top);
        let (finalists, pivots) = (row(finalists, &[], top), row(self.pivots, &[], panel));
        let seats = Kernel::Seats { first_row: panel.start, block: 0 };
        let calls = vec![
            (Kernel::Winners, vec![row(swaps, &[], top), finalists.clone()]),
            (seats, vec![finalists, row(positions, &[], all), pivots]),
        ];
        self.panels.once(&mut body, calls);
        self.follow_swaps(&mut body, step);
        let moved = self.take_departing(&mut body, step, panel);
        self.panels.shared(&mut body, (top, STRIP), &|span| {
            let to = Span::new(panel.start + span.start, panel.start + span.end);
            vec![(copy.clone(), vec![tile(named, span, top), tile(matrix, to, panel)])]
        });
        let axes = smallvec![AxisMap::along(0, 0, 1); 2];
        let diagonal = array_view(named, IndexMap { shape: smallvec![top.end], axes });
        self.panels.once(&mut body, vec![(zero_to_one(dtype), vec![diagonal.clone(), diagonal])]);
        self.push(body, step.bands[0].0, step.number);
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: false };
        self.finish_bands(step, (step.number, moved), &|rows| {
            (solve.clone(), vec![transposed(named, top, top), transposed(matrix, rows, panel)])
        });
    }

    /// Copies the rows that leave the diagonal block, one for each pivot.
    fn take_departing(&mut self, body: &mut Body, step: &Step, columns: Span) -> ArrayId {
        let (block, top) = (tile(self.matrix, step.panel, columns), Span::new(0, step.panel.len()));
        let moved = self.made_by(body, self.dtype(), &[top.end, columns.len()]);
        self.panels.shared(body, (top, STRIP), &|span| {
            let to = tile(moved, span, Span::new(0, columns.len()));
            vec![(Kernel::Gather, vec![block.clone(), row(step.departures, &[], span), to])]
        });
        moved
    }

    /// Below the diagonal block of one panel's columns, each band takes in the `moved` rows, and makes `call`.
    fn finish_bands(
        &mut self,
        step: &Step,
        (at, moved): (usize, ArrayId),
        call: &dyn Fn(Span) -> (Kernel, Vec<Operand>),
    ) {
        let (matrix, order, columns) = (self.matrix, self.panels.order, self.grid.panels[at]);
        let (pivots, top) = (row(self.pivots, &[], step.panel), Span::new(0, step.panel.len()));
        for &(band, rows) in &step.bands {
            let (rows, mut body) =
                (rows.intersect(Span::new(step.panel.end, order)), Body::default());
            if rows.is_empty() {
                continue;
            }
            let scatter = Kernel::ScatterPiece { piece: piece(rows.start, order), fold: None };
            self.panels.shared(&mut body, (columns, STRIP), &|span| {
                let from = Span::new(span.start - columns.start, span.end - columns.start);
                let operands =
                    vec![tile(moved, top, from), pivots.clone(), tile(matrix, rows, span)];
                vec![(scatter.clone(), operands)]
            });
            self.panels.shared(&mut body, (rows, FEWEST_ROWS), &|rows| vec![call(rows)]);
            self.push(body, band, at);
        }
    }

    fn update(&mut self, step: &Step, at: usize) {
        let (matrix, dtype, panel) = (self.matrix, self.dtype(), step.panel);
        let (columns, left) = (self.grid.panels[at], self.panels.order - panel.start);
        let (top, across) = (Span::new(0, panel.len()), Span::new(0, columns.len()));
        let offers: Vec<_> =
            step.bands.iter().map(|_| self.array(dtype, &[top.end, across.end])).collect();
        let clear = Kernel::Map(MapProgram::fill(Scalar::from_int(dtype, 0)));
        let offer = |this: &mut Self, place: usize| {
            let (offer, rows) = (offers[place], step.bands[place].1);
            let mut body = Body::default().defining(offer, Region::from_iter([top, across]));
            let gather = Kernel::GatherPiece(piece(rows.start - panel.start, left));
            this.panels.shared(&mut body, (top, STRIP), &|span| {
                let (from, to) = (tile(matrix, rows, columns), tile(offer, span, across));
                let operands = vec![from, row(step.arrivals, &[], span), to.clone()];
                vec![(clear.clone(), vec![to]), (gather.clone(), operands)]
            });
            body
        };
        for place in 1..offers.len() {
            let body = offer(self, place);
            self.push(body, step.bands[place].0, at);
        }
        let mut body = offer(self, 0);
        let moved = self.take_departing(&mut body, step, columns);
        // A rank that was sent boxes of the matrix would keep them, in one buffer with the panel that it is dealt.
        let upper = self.made_by(&mut body, dtype, &[top.end, across.end]);
        let sum = fold_of(ReduceOp::Sum, dtype, offers.len());
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: true };
        let copy = Kernel::Map(MapProgram::copy(dtype, None));
        self.panels.shared(&mut body, (across, STRIP), &|span| {
            let terms = offers.iter().chain([&upper]).map(|&array| tile(array, top, span));
            let to = Span::new(columns.start + span.start, columns.start + span.end);
            vec![
                (sum.clone(), terms.collect()),
                (solve.clone(), vec![tile(matrix, panel, panel), tile(upper, top, span)]),
                (copy.clone(), vec![tile(upper, top, span), tile(matrix, panel, to)]),
            ]
        });
        self.push(body, step.bands[0].0, at);
        self.finish_bands(step, (at, moved), &|rows| {
            let factors = [tile(matrix, rows, panel), tile(upper, top, across)];
            (SUBTRACT_PRODUCT, factors.into_iter().chain([tile(matrix, rows, columns)]).collect())
        });
    }
}
