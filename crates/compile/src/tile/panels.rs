//! LU and triangular solves of one large matrix over ranks, by panels of columns that are dealt in turn.
//!
//! A row swap stays inside a panel, so only factored panels travel. A solve passes its right-hand
//! sides from panel to panel, and no rank fetches another's.

use partita_base::{IndexMap, Kernel, Region, Span, Triangle};
use partita_ir::{Linalg, Node, Op};
use partita_plan::{ArrayId, Operand, Owner, Role};

use super::builder::{Body, Builder, Label, array_box, array_view};
use super::factor::SUBTRACT_PRODUCT;
use super::rounds::{Calls, tile};
use super::stages::resolve;
use super::tournament::Tournament;
use super::{Analysed, TileError, Tiling, grid};

/// So many columns of a panel are factored at a time, and the rest of it is updated by products.
const STRIP: usize = 16;
/// Planning takes time as the square of this.
const MOST_PANELS: usize = 256;
/// On one rank, fewer cores do not wait long for a panel that one of them factors.
const FEWEST_CORES: usize = 32;
const NARROWEST_PANEL: usize = 64;
/// Fewer rows do not repay another core.
const FEWEST_ROWS: usize = 64;
/// A smaller factor costs less to fetch than to pass the right-hand sides around.
const SMALLEST_SOLVED: usize = 1024;

/// Whether [`lu`] beats a task for each core's panel.
pub(super) fn suits(order: usize, tiling: &Tiling) -> bool {
    let is_large_rank = tiling.ranks == 1 && tiling.machines >= FEWEST_CORES;
    (tiling.is_wide || is_large_rank && tiling.devices.is_none() && tiling.tile.is_none())
        && order > panel_width(order, tiling)
}

fn panel_width(order: usize, tiling: &Tiling) -> usize {
    let most = if tiling.ranks == 1 { MOST_PANELS / 4 } else { MOST_PANELS };
    let width = (order / (16 * tiling.ranks)).clamp(NARROWEST_PANEL, 256);
    width.max(order / most).next_multiple_of(STRIP)
}

struct Panels<'t, 'a> {
    builder: &'t mut Builder<'a>,
    label: Label,
    order: usize,
    spans: Vec<Span>,
    ranks: usize,
    /// For the panel that is being factored.
    tournament: Option<Tournament>,
}

impl<'t, 'a> Panels<'t, 'a> {
    fn new(
        builder: &'t mut Builder<'a>,
        node: &'a Node,
        (order, width): (usize, usize),
        tiling: &Tiling,
    ) -> Self {
        let label = builder.label(vec![node.op.name()], node.source);
        Panels {
            builder,
            label,
            order,
            spans: grid::parts(Span::new(0, order), width),
            ranks: tiling.ranks,
            tournament: None,
        }
    }

    fn push(&mut self, body: Body, panel: usize) {
        self.builder.push(body, &self.label, Owner { part: panel % self.ranks, parts: self.ranks });
    }

    fn once(&mut self, body: &mut Body, calls: Calls) {
        self.builder.append_rounds((body, &self.label), (Span::new(0, 1), 1), &|_| calls.clone());
    }

    /// In a part for each core, of at least `least` indices.
    fn shared(
        &mut self,
        body: &mut Body,
        (span, least): (Span, usize),
        calls: &dyn Fn(Span) -> Calls,
    ) {
        let length = span.len().div_ceil(self.builder.cores).max(least);
        self.builder.append_rounds((body, &self.label), (span, length), calls);
    }

    fn swap(
        &self,
        [matrix, pivots]: [ArrayId; 2],
        steps: Span,
        columns: Span,
    ) -> (Kernel, Vec<Operand>) {
        let rows = tile(matrix, Span::new(steps.start, self.order), columns);
        (
            Kernel::SwapRows { first_row: steps.start },
            vec![array_box(pivots, &Region::from_iter([steps])), rows],
        )
    }

    /// A copy in an array of its own. A rank's rows of the given one would share a buffer with its panels.
    fn dealt(&mut self, given: ArrayId) -> ArrayId {
        let ty = self.builder.ty(given).clone();
        let matrix = self.builder.new_array(ty, Role::Temporary, self.label.source);
        for (j, columns) in self.spans.clone().into_iter().enumerate() {
            let region = Region::from_iter([Span::new(0, self.order), columns]);
            let mut body = Body::default().defining(matrix, region.clone());
            self.builder.append_copy((&mut body, &self.label), [given, matrix], &region);
            self.push(body, j);
        }
        self.builder.end_batch();
        matrix
    }

    /// Applies the factored columns `steps` to later ones.
    fn update(
        &mut self,
        body: &mut Body,
        arrays @ [matrix, _]: [ArrayId; 2],
        steps: Span,
        columns: Span,
    ) {
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: true };
        let (kernel, operands) = self.swap(arrays, steps, columns);
        let swapped = Span::new(steps.start, self.order);
        self.shared(body, (columns, STRIP / 2), &|columns| {
            vec![
                (kernel.clone(), vec![operands[0].clone(), tile(matrix, swapped, columns)]),
                (solve.clone(), vec![tile(matrix, steps, steps), tile(matrix, steps, columns)]),
            ]
        });
        self.shared(body, (Span::new(steps.end, self.order), FEWEST_ROWS), &|rows| {
            let operands = [(rows, steps), (steps, columns), (rows, columns)];
            vec![(
                SUBTRACT_PRODUCT,
                operands.map(|(rows, columns)| tile(matrix, rows, columns)).into(),
            )]
        });
    }

    /// By halves, down to strips.
    fn factor(&mut self, body: &mut Body, arrays @ [matrix, pivots]: [ArrayId; 2], columns: Span) {
        if let Some(tournament) = self.tournament.as_ref().filter(|_| columns.len() <= STRIP) {
            return tournament.factor(self.builder, (body, &self.label), arrays, columns);
        }
        if columns.len() <= STRIP {
            let strip = tile(matrix, Span::new(columns.start, self.order), columns);
            let operands = vec![strip, array_box(pivots, &Region::from_iter([columns]))];
            return self.once(body, vec![(Kernel::Lu { first_row: columns.start }, operands)]);
        }
        let middle = columns.start + (columns.len() / 2).next_multiple_of(STRIP);
        let (left, right) = (Span::new(columns.start, middle), Span::new(middle, columns.end));
        self.factor(body, arrays, left);
        self.update(body, arrays, left, right);
        self.factor(body, arrays, right);
        self.once(body, vec![self.swap(arrays, right, left)]);
    }
}

/// Appends the tasks of an LU factorisation on a large cluster.
pub(super) fn lu<'a>(
    builder: &mut Builder<'a>,
    node: &'a Node,
    order: usize,
    tiling: &Tiling,
) -> Result<(), TileError> {
    let (given, width) = (builder.array(node.result()), panel_width(order, tiling));
    let pivots = builder.array(node.results().nth(1).expect("it has pivots"));
    let mut this = Panels::new(builder, node, (order, width), tiling);
    let spans = this.spans.clone();
    super::check_task_count(this.builder, spans.len().pow(2) / 2)?;
    let matrix = if tiling.ranks > 1 { this.dealt(given) } else { given };
    this.builder.assign(node.result(), matrix);
    let (arrays, usual) =
        ([matrix, pivots], std::mem::replace(&mut this.builder.cores, tiling.cores()));
    for (k, &panel) in spans.iter().enumerate() {
        let mut body = Body::default().defining(pivots, Region::from_iter([panel]));
        let (dtype, strip) = (this.builder.ty(matrix).dtype, [order - panel.end, STRIP]);
        this.tournament = Tournament::new(this.builder, (&mut body, &this.label), dtype, strip);
        this.factor(&mut body, arrays, panel);
        this.push(body, k);
        for (j, &columns) in spans.iter().enumerate().skip(k + 1) {
            let mut body = Body::default();
            this.update(&mut body, arrays, panel, columns);
            this.push(body, j);
        }
    }
    for (j, &columns) in spans.iter().enumerate().filter(|(_, columns)| columns.end < order) {
        let (mut body, later) = (Body::default(), Span::new(columns.end, order));
        let (kernel, operands) = this.swap(arrays, later, columns);
        this.shared(&mut body, (columns, STRIP / 2), &|columns| {
            vec![(kernel.clone(), vec![operands[0].clone(), tile(matrix, later, columns)])]
        });
        this.push(body, j);
    }
    this.builder.cores = usual;
    Ok(())
}

/// Appends the tasks of `node` and gives true, if it is a solve with few right-hand sides and a factor
/// that lies on several ranks.
pub(super) fn solve<'a>(
    program: &'a Analysed,
    builder: &mut Builder<'a>,
    node: &'a Node,
    tiling: &Tiling,
) -> bool {
    let sweeps = match node.op {
        Op::Linalg(Linalg::LuSolve) => vec![(Triangle::Lower, true), (Triangle::Upper, false)],
        Op::Linalg(Linalg::TriangularSolve { triangle, unit_diagonal }) => {
            vec![(triangle, unit_diagonal)]
        }
        _ => return false,
    };
    let graph = &program.graph;
    let &[order, sides @ (1..)] = graph.shape(node.result()) else { return false };
    if !tiling.is_wide || order < SMALLEST_SOLVED || sides * tiling.ranks.min(8) > order {
        return false;
    }
    let (factor, view) = resolve(graph, node.args[0], IndexMap::identity(&[order, order]));
    let (factor, x, sides) =
        (builder.array(factor), builder.array(node.result()), Span::new(0, sides));
    let part = |rows: Span, columns: Span| {
        array_view(factor, view.compose(&IndexMap::window(&Region::from_iter([rows, columns]))))
    };
    let mut this = Panels::new(builder, node, (order, panel_width(order, tiling)), tiling);
    if let [_, pivots, _] = node.args[..] {
        let (mut body, pivots) = (Body::default(), this.builder.array(pivots));
        this.once(&mut body, vec![this.swap([x, pivots], Span::new(0, order), sides)]);
        this.push(body, 0);
    }
    for (triangle, unit_diagonal) in sweeps {
        let mut panels: Vec<_> = this.spans.iter().copied().enumerate().collect();
        if triangle == Triangle::Upper {
            panels.reverse();
        }
        for (k, panel) in panels {
            let (mut body, solve) =
                (Body::default(), Kernel::TriangularSolve { triangle, unit_diagonal });
            this.shared(&mut body, (sides, STRIP), &|sides| {
                vec![(solve.clone(), vec![part(panel, panel), tile(x, panel, sides)])]
            });
            let rest = match triangle {
                Triangle::Lower => Span::new(panel.end, order),
                Triangle::Upper => Span::new(0, panel.start),
            };
            this.shared(&mut body, (rest, FEWEST_ROWS), &|rows| {
                vec![(
                    SUBTRACT_PRODUCT,
                    vec![part(rows, panel), tile(x, panel, sides), tile(x, rows, sides)],
                )]
            });
            this.push(body, k);
        }
    }
    true
}
