//! LU of one large matrix over ranks, by panels of columns that are dealt in turn.
//!
//! A row swap stays inside a panel, so only factored panels travel. Many ranks eliminate on a
//! [grid](super::grid_lu), and then deal the factors out in the same way.

use partita_base::{Kernel, Region, Span, Triangle};
use partita_ir::Node;
use partita_plan::{ArrayId, Operand, Owner, Role};

use super::builder::{Body, Builder, Label, array_box};
use super::factor::SUBTRACT_PRODUCT;
use super::grid_lu::{self, Grid};
use super::rounds::{Calls, tile};
use super::tournament::Tournament;
use super::{TileError, Tiling, grid};

/// So many columns of a panel are factored at a time, and the rest of it is updated by products.
pub(super) const STRIP: usize = 16;
/// Planning takes time as the square of this.
const MOST_PANELS: usize = 256;
/// On one rank, fewer cores do not wait long for a panel that one of them factors.
const FEWEST_CORES: usize = 32;
const NARROWEST_PANEL: usize = 64;
/// Fewer rows do not repay another core.
pub(super) const FEWEST_ROWS: usize = 64;

/// Whether [`lu`] beats a task for each core's panel.
pub(super) fn suits(order: usize, tiling: &Tiling) -> bool {
    let is_large_rank = tiling.ranks == 1 && tiling.machines >= FEWEST_CORES;
    (tiling.is_wide || is_large_rank && tiling.devices.is_none() && tiling.tile.is_none())
        && order > panel_width(order, tiling)
}

pub(super) fn panel_width(order: usize, tiling: &Tiling) -> usize {
    let most = if tiling.ranks == 1 { MOST_PANELS / 4 } else { MOST_PANELS };
    let width = (order / (16 * tiling.ranks)).clamp(NARROWEST_PANEL, 256);
    width.max(order / most).next_multiple_of(STRIP)
}

pub(super) struct Panels<'t, 'a> {
    pub builder: &'t mut Builder<'a>,
    pub label: Label,
    pub order: usize,
    pub spans: Vec<Span>,
    ranks: usize,
}

impl<'t, 'a> Panels<'t, 'a> {
    pub(super) fn new(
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
        }
    }

    pub(super) fn owner(&self, panel: usize) -> Owner {
        Owner { part: panel % self.ranks, parts: self.ranks }
    }

    fn push(&mut self, body: Body, panel: usize) {
        self.builder.push(body, &self.label, self.owner(panel));
    }

    /// The rows of `matrix` from the `first` on.
    fn rows_from(&self, matrix: ArrayId, first: usize) -> Span {
        Span::new(first, self.builder.ty(matrix).shape[0])
    }

    pub(super) fn once(&mut self, body: &mut Body, calls: Calls) {
        self.builder.append_rounds((body, &self.label), (Span::new(0, 1), 1), &|_| calls.clone());
    }

    /// In a part for each core, of at least `least` indices.
    pub(super) fn shared(
        &mut self,
        body: &mut Body,
        (span, least): (Span, usize),
        calls: &dyn Fn(Span) -> Calls,
    ) {
        let length = span.len().div_ceil(self.builder.cores).max(least);
        self.builder.append_rounds((body, &self.label), (span, length), calls);
    }

    pub(super) fn swap(
        &self,
        [matrix, pivots]: [ArrayId; 2],
        steps: Span,
        columns: Span,
    ) -> (Kernel, Vec<Operand>) {
        let rows = tile(matrix, self.rows_from(matrix, steps.start), columns);
        (
            Kernel::SwapRows { first_row: steps.start },
            vec![array_box(pivots, &Region::from_iter([steps])), rows],
        )
    }

    /// A copy in an array of its own. A rank's rows of the given one would share a buffer with its `tiles`.
    pub(super) fn copy_of(
        &mut self,
        given: ArrayId,
        tiles: impl IntoIterator<Item = (Region, Owner)>,
    ) -> ArrayId {
        let ty = self.builder.ty(given).clone();
        let matrix = self.builder.new_array(ty, Role::Temporary, self.label.source);
        for (region, owner) in tiles {
            let mut body = Body::default().defining(matrix, region.clone());
            self.builder.append_copy((&mut body, &self.label), [given, matrix], &region);
            self.builder.push(body, &self.label, owner);
        }
        self.builder.end_batch();
        matrix
    }

    /// Each panel is copied in these `bands` of rows.
    fn dealt(&mut self, given: ArrayId, bands: &[Span]) -> ArrayId {
        let mut tiles = Vec::new();
        for (at, &columns) in self.spans.iter().enumerate() {
            tiles
                .extend(bands.iter().map(|&it| (Region::from_iter([it, columns]), self.owner(at))));
        }
        self.copy_of(given, tiles)
    }

    /// Applies the factored columns `steps` to later ones.
    pub(super) fn update(
        &mut self,
        body: &mut Body,
        arrays @ [matrix, _]: [ArrayId; 2],
        steps: Span,
        columns: Span,
    ) {
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: true };
        let (kernel, operands) = self.swap(arrays, steps, columns);
        let swapped = self.rows_from(matrix, steps.start);
        self.shared(body, (columns, STRIP / 2), &|columns| {
            vec![
                (kernel.clone(), vec![operands[0].clone(), tile(matrix, swapped, columns)]),
                (solve.clone(), vec![tile(matrix, steps, steps), tile(matrix, steps, columns)]),
            ]
        });
        self.shared(body, (self.rows_from(matrix, steps.end), FEWEST_ROWS), &|rows| {
            let operands = [(rows, steps), (steps, columns), (rows, columns)];
            vec![(
                SUBTRACT_PRODUCT,
                operands.map(|(rows, columns)| tile(matrix, rows, columns)).into(),
            )]
        });
    }

    /// Factors `columns`, from their diagonal down.
    pub(super) fn factor(&mut self, body: &mut Body, arrays: [ArrayId; 2], columns: Span) {
        let (dtype, below) =
            (self.builder.ty(arrays[0]).dtype, self.rows_from(arrays[0], columns.end));
        let tournament =
            Tournament::new(self.builder, (body, &self.label), dtype, [below.len(), STRIP]);
        self.factor_halves((body, tournament.as_ref()), arrays, columns);
    }

    fn factor_halves(
        &mut self,
        (body, tournament): (&mut Body, Option<&Tournament>),
        arrays @ [matrix, pivots]: [ArrayId; 2],
        columns: Span,
    ) {
        if let Some(tournament) = tournament.filter(|_| columns.len() <= STRIP) {
            return tournament.factor(self.builder, (body, &self.label), arrays, columns);
        }
        if columns.len() <= STRIP {
            let strip = tile(matrix, self.rows_from(matrix, columns.start), columns);
            let operands = vec![strip, array_box(pivots, &Region::from_iter([columns]))];
            return self.once(body, vec![(Kernel::Lu { first_row: columns.start }, operands)]);
        }
        let middle = columns.start + (columns.len() / 2).next_multiple_of(STRIP);
        let (left, right) = (Span::new(columns.start, middle), Span::new(middle, columns.end));
        self.factor_halves((body, tournament), arrays, left);
        self.update(body, arrays, left, right);
        self.factor_halves((body, tournament), arrays, right);
        self.once(body, vec![self.swap(arrays, right, left)]);
    }

    /// Leaves each panel without the later ones' swaps.
    fn eliminate(&mut self, arrays @ [_, pivots]: [ArrayId; 2]) -> Result<(), TileError> {
        let spans = self.spans.clone();
        super::check_task_count(self.builder, spans.len().pow(2) / 2)?;
        for (k, &panel) in spans.iter().enumerate() {
            let mut body = Body::default().defining(pivots, Region::from_iter([panel]));
            self.factor(&mut body, arrays, panel);
            self.push(body, k);
            for (j, &columns) in spans.iter().enumerate().skip(k + 1) {
                let mut body = Body::default();
                self.update(&mut body, arrays, panel, columns);
                self.push(body, j);
            }
        }
        Ok(())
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
    let grid = Grid::new(order, tiling.ranks, width).filter(|_| builder.may_round);
    let mut this = Panels::new(builder, node, (order, width), tiling);
    let usual = std::mem::replace(&mut this.builder.cores, tiling.cores());
    let factored = grid.as_ref().map(|it| grid_lu::eliminate(&mut this, it, [given, pivots]));
    let matrix = factored.transpose()?.unwrap_or(given);
    let bands = grid.as_ref().map_or(vec![Span::new(0, order)], |grid| grid.bands.clone());
    let matrix = if tiling.ranks > 1 { this.dealt(matrix, &bands) } else { matrix };
    this.builder.assign(node.result(), matrix);
    if grid.is_none() {
        this.eliminate([matrix, pivots])?;
    }
    let swapped = grid.map_or(width, |grid| grid.panels[0].len());
    for (j, columns) in this.spans.clone().into_iter().enumerate() {
        let later = Span::new(columns.end.next_multiple_of(swapped), order);
        if later.is_empty() {
            break;
        }
        let (mut body, (kernel, operands)) =
            (Body::default(), this.swap([matrix, pivots], later, columns));
        this.shared(&mut body, (columns, STRIP / 2), &|columns| {
            vec![(kernel.clone(), vec![operands[0].clone(), tile(matrix, later, columns)])]
        });
        this.push(body, j);
    }
    this.builder.cores = usual;
    Ok(())
}
