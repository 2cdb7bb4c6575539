//! The order of a map's loops, and the size of its tiles.
//!
//! Vectors run along the *inner* axis. A tile is some *rows* of it. Any other axes are *outer*.

use partita_base::{DType, Layout, LoopAxis, LoopNest, MapProgram, PerOperand, ReduceOp};
use partita_dense::Simd;

use super::CACHE_LINE;

/// Bytes of packed operands per tile: they should stay in the first-level cache.
const PACKED_BYTES: usize = 24 << 10;
/// The length of a tile that is packed across its rows: enough for the other operands to stream.
const TRANSPOSED_LEN: usize = 1024;
/// The most vectors of `f64`, and rows, that a sum takes in before its rounding is compensated.
const SUM_VECTORS: usize = 512;
const SUM_ROWS: usize = 64;

#[derive(Default)]
pub(super) struct Nest {
    pub outer: Box<[LoopAxis]>,
    pub rows: usize,
    pub len: usize,
    pub tile_rows: usize,
    pub tile_len: usize,
    pub operands: Box<[Operand]>,
    /// The bytes from one row of a tile to the next, for each operand.
    pub tile_steps: Box<[isize]>,
    pub scratch_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub dtype: DType,
    pub role: Role,
    pub row_step: isize,
    pub inner_step: isize,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Store,
    Fold(ReduceOp),
}

/// Where a tile finds an operand. Offsets are into scratch memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// Where it lies.
    Memory,
    /// In a copy whose rows are contiguous.
    Packed(usize),
    /// In one element, which starts each tile at zero and is then added to the output with care.
    Subtotal(usize),
}

impl Operand {
    /// Whether elements that lie `step` apart must be packed before vectors can run along them.
    fn is_strided(&self, step: isize) -> bool {
        step != self.dtype.size() as isize && (step != 0 || self.role == Role::Store)
    }

    fn needs_packing(&self) -> bool {
        self.is_strided(self.inner_step)
    }

    /// Whether a row of a tile is one element, repeated or folded into.
    pub(super) fn is_single(&self) -> bool {
        self.inner_step == 0 && self.role != Role::Store
    }

    fn sums_floats_along_rows(&self) -> bool {
        self.role == Role::Fold(ReduceOp::Sum) && self.dtype.is_inexact() && self.inner_step == 0
    }
}

impl Nest {
    pub(super) fn new(program: &MapProgram, layouts: &[Layout], simd: Simd) -> Nest {
        let outputs = program.outputs.iter().map(|out| out.fold.map_or(Role::Store, Role::Fold));
        let roles = program.inputs.iter().map(|_| Role::Input).chain(outputs);
        let mut operands: Box<[Operand]> = (layouts.iter().zip(roles))
            .map(|(&Layout { dtype, .. }, role)| {
                let inner_step = dtype.size() as isize;
                Operand { dtype, role, row_step: 0, inner_step, place: Place::Memory }
            })
            .collect();

        let mut axes = longest_steps_first(layouts).axes;
        let (mut rows, mut len) = (1, 1);
        if !axes.is_empty() {
            let (inner, row) = choose_axes(&axes, &operands, program.ops.len(), simd);
            len = axes[inner].len;
            rows = row.map_or(1, |row| axes[row].len);
            for (at, operand) in operands.iter_mut().enumerate() {
                operand.inner_step = axes[inner].steps[at];
                operand.row_step = row.map_or(0, |row| axes[row].steps[at]);
            }
            axes.remove(row.map_or(inner, |row| row.max(inner)));
            if let Some(row) = row {
                axes.remove(row.min(inner));
            }
        }

        let (tile_rows, tile_len) = tile_shape(&operands, rows, len, simd);
        let outer = axes.into_iter().collect();
        let mut nest = Nest { outer, rows, len, tile_rows, tile_len, operands, ..Nest::default() };
        nest.place_operands();
        nest
    }

    /// Whether one tile holds the first `len` elements of every row.
    pub(super) fn is_one_tile(&self, len: usize) -> bool {
        self.tile_rows == self.rows && self.tile_len >= len && self.outer.is_empty()
    }

    fn place_operands(&mut self) {
        let many_tiles = !self.is_one_tile(self.len);
        let mut steps = Vec::with_capacity(self.operands.len());
        for operand in &mut self.operands {
            let one_row = operand.row_step == 0 || self.tile_rows == 1;
            let mut step = operand.row_step;
            if operand.needs_packing() {
                // An odd number of lines keeps a column's elements in different cache sets.
                let lines = (self.tile_len * operand.dtype.size()).div_ceil(CACHE_LINE) | 1;
                operand.place = Place::Packed(self.scratch_bytes);
                self.scratch_bytes += lines * CACHE_LINE * if one_row { 1 } else { self.tile_rows };
                step = (lines * CACHE_LINE) as isize;
            } else if operand.sums_floats_along_rows() && one_row && many_tiles {
                operand.place = Place::Subtotal(self.scratch_bytes);
                self.scratch_bytes += CACHE_LINE;
            }
            steps.push(if one_row { 0 } else { step });
        }
        self.tile_steps = steps.into();
    }
}

/// As few loops as the layouts allow. Steps count bytes.
fn longest_steps_first(layouts: &[Layout]) -> LoopNest {
    let steps =
        |axis: usize| layouts.iter().map(move |x| x.strides[axis] * x.dtype.size() as isize);
    let distance = |axis: &LoopAxis| {
        axis.steps.iter().map(|step| step.unsigned_abs()).fold(0, usize::saturating_add)
    };
    LoopNest::new(&layouts[0].shape, steps).merged_freely().ordered_by(distance)
}

/// The inner axis and the row axis that cost least.
fn choose_axes(
    axes: &[LoopAxis],
    operands: &[Operand],
    operations: usize,
    simd: Simd,
) -> (usize, Option<usize>) {
    let last = axes.len() - 1;
    if last == 0 {
        return (0, None);
    }
    // Later axes have shorter steps, so they win ties.
    let pairs = (0..=last).rev().flat_map(|inner| (0..=last).rev().map(move |row| (inner, row)));
    let costs = pairs.filter(|(inner, row)| inner != row).map(|(inner, row)| {
        (cycles_per_element(&axes[inner], &axes[row], operands, operations, simd), inner, row)
    });
    let best = costs.min_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or((last, None), |(_, inner, row)| (inner, Some(row)))
}

/// A rough cost, good only for comparing loop orders.
fn cycles_per_element(
    inner: &LoopAxis,
    row: &LoopAxis,
    operands: &[Operand],
    operations: usize,
    simd: Simd,
) -> f64 {
    let widest = operands.iter().map(|operand| operand.dtype.size()).max().unwrap_or(1);
    let vectors = inner.len.div_ceil(simd.bytes() / widest) as f64;
    let (len, rows, operations) = (inner.len as f64, row.len as f64, operations as f64);
    let mut per_row = (vectors / 2.0 + 2.0) * operations + 6.0 + 30.0 / rows;
    for ((operand, &step), &row_step) in operands.iter().zip(&inner.steps).zip(&row.steps) {
        let size = operand.dtype.size();
        let passes = if matches!(operand.role, Role::Fold(_)) { 2.0 } else { 1.0 };
        // What a tile leaves unused of a cache line must be fetched again for a later tile.
        let nearest = [step, row_step].map(isize::unsigned_abs).into_iter().filter(|&s| s != 0);
        let waste = nearest.min().map_or(0.0, |gap| (gap.min(CACHE_LINE) - size) as f64 / 16.0);
        let cost = match step {
            _ if operand.is_strided(step) => passes * len * (1.0 + waste),
            0 => 0.0,
            // A short run, far from the next one, defeats the prefetcher.
            _ => (row_step.unsigned_abs() as f64 / (len * size as f64)).min(8.0) / 2.0,
        };
        per_row += if row_step == 0 { cost / rows } else { cost };
        if step == 0 && matches!(operand.role, Role::Fold(_)) {
            per_row += 12.0;
        }
    }
    per_row / len
}

/// The rows and the length of a tile.
fn tile_shape(operands: &[Operand], rows: usize, len: usize, simd: Simd) -> (usize, usize) {
    let packed: PerOperand<&Operand> = operands.iter().filter(|o| o.needs_packing()).collect();
    let (mut tile_rows, mut tile_len) = (rows, len);
    if !packed.is_empty() {
        let bytes: usize = packed.iter().map(|operand| operand.dtype.size()).sum();
        let elements = (PACKED_BYTES / bytes).max(64);
        let across =
            packed.iter().filter(|o| o.row_step != 0 && o.row_step.abs() < o.inner_step.abs());
        if let Some(size) = across.map(|operand| operand.dtype.size()).min() {
            // Each column of the tile takes a whole cache line.
            tile_len = len.min(TRANSPOSED_LEN);
            tile_rows =
                rows.min(CACHE_LINE / size * (elements * size / CACHE_LINE / tile_len).max(1));
        } else {
            tile_len = len.min(elements / 64 * 64);
            if packed.iter().any(|operand| operand.row_step != 0) {
                tile_rows = rows.min(elements / tile_len);
            }
        }
    }
    let sum_len = SUM_VECTORS * simd.bytes() / size_of::<f64>();
    for operand in operands.iter().filter(|operand| operand.sums_floats_along_rows()) {
        if tile_len > sum_len {
            (tile_rows, tile_len) = (1, sum_len);
        } else if operand.row_step == 0 {
            tile_rows = tile_rows.min(SUM_ROWS);
        }
    }
    (tile_rows, tile_len)
}
