//! Factors a tall strip of columns on all the cores of a rank.
//!
//! Each core factors a copy of its block of rows, and names the rows that became its pivots. The strip's
//! pivots are those of the named rows together. They may differ from LAPACK's, and are as stable in practice.

use partita_base::{
    ArrayType, AxisMap, BinaryFn, DType, Func, IndexMap, Kernel, MapOutput, MapProgram, Reg,
    Region, Scalar, ScalarOp, Span, Triangle, dense_strides,
};
use partita_plan::{ArrayId, Operand, Role};
use smallvec::smallvec;

use super::builder::{Body, Builder, Label, array_view};
use super::rounds::{row, tile};

/// A shorter block gains less than the second round costs.
const FEWEST_ROWS: usize = 256;
/// With fewer blocks, doing the work twice takes what they gain.
const FEWEST_BLOCKS: usize = 4;

/// The temporary arrays for the strips of one panel.
pub(super) struct Tournament {
    /// The named rows, and for each its position in its block.
    named: ArrayId,
    rows: ArrayId,
    /// The swaps of each block, and at last of the named rows.
    swaps: ArrayId,
    finalists: ArrayId,
    blocks: usize,
}

pub(super) fn transposed(array: ArrayId, rows: Span, columns: Span) -> Operand {
    let axes = smallvec![AxisMap::along(1, rows.start, 1), AxisMap::along(0, columns.start, 1)];
    array_view(array, IndexMap { shape: smallvec![columns.len(), rows.len()], axes })
}

/// A zero pivot is passed over, so nothing is divided by it.
pub(super) fn zero_to_one(dtype: DType) -> Kernel {
    let [zero, one] = [0, 1].map(|it| ScalarOp::Constant(Scalar::from_int(dtype, it)));
    let is_zero = ScalarOp::Apply(Func::Binary(BinaryFn::Eq), smallvec![Reg(0), Reg(1)]);
    let chosen = ScalarOp::Apply(Func::Select, smallvec![Reg(3), Reg(2), Reg(0)]);
    Kernel::Map(MapProgram {
        inputs: vec![dtype],
        ops: vec![ScalarOp::Load(0), zero, one, is_zero, chosen],
        outputs: vec![MapOutput { value: Reg(4), fold: None }],
        ..MapProgram::default()
    })
}

impl Tournament {
    /// For strips of up to `width` columns and at least `height` rows, if it pays.
    pub(super) fn new(
        builder: &mut Builder,
        (body, label): (&mut Body, &Label),
        dtype: DType,
        [height, width]: [usize; 2],
    ) -> Option<Tournament> {
        let blocks = builder.cores.min(height / FEWEST_ROWS);
        if blocks < FEWEST_BLOCKS || !builder.may_round {
            return None;
        }
        let mut temporary = |dtype, shape: &[usize]| {
            let array =
                builder.new_array(ArrayType::new(dtype, shape), Role::Temporary, label.source);
            body.defines.push((array, Region::whole(shape)));
            array
        };
        let named = temporary(dtype, &[blocks * width, width]);
        let [rows, swaps] = [(); 2].map(|()| temporary(DType::I64, &[blocks * width]));
        Some(Tournament { named, rows, swaps, finalists: temporary(DType::I64, &[width]), blocks })
    }

    /// Does what [`Kernel::Lu`] would with `columns`, from their diagonal down.
    pub(super) fn factor(
        &self,
        builder: &mut Builder,
        (body, label): (&mut Body, &Label),
        [matrix, pivots]: [ArrayId; 2],
        columns: Span,
    ) {
        let Tournament { named, rows, swaps, finalists, blocks } = *self;
        let (ArrayType { dtype, shape }, width) = (builder.ty(matrix).clone(), columns.len());
        let (all, top) = (Span::new(columns.start, shape[0]), Span::new(0, width));
        // The last block too must have a row for each column.
        let suits = |length: &usize| !(1..width).contains(&(all.len() % length));
        let block = (all.len().div_ceil(blocks)..).find(suits).expect("one block suits");
        let (copy, lu) = (Kernel::Map(MapProgram::copy(dtype, None)), Kernel::Lu { first_row: 0 });
        body.scratch_bytes = body.scratch_bytes.max(block * width * dtype.size());
        builder.append_rounds((body, label), (all, block), &|span| {
            let first = (span.start - all.start) / block * width;
            let (own, given) = (Span::new(first, first + width), tile(matrix, span, columns));
            let (shape, strides) =
                (smallvec![span.len(), width], dense_strides(&[span.len(), width]));
            let scratch = Operand::Scratch { dtype, offset: 0, shape, strides };
            vec![
                (copy.clone(), vec![given.clone(), scratch.clone()]),
                (lu.clone(), vec![scratch, row(swaps, &[], own)]),
                (Kernel::Winners, vec![row(swaps, &[], own), row(rows, &[], own)]),
                (Kernel::Gather, vec![given, row(rows, &[], own), tile(named, own, top)]),
            ]
        });
        let (entered, first_row) = (Span::new(0, all.len().div_ceil(block) * width), all.start);
        let (swaps, finalists, pivots) =
            (row(swaps, &[], top), row(finalists, &[], top), row(pivots, &[], columns));
        let axes = smallvec![AxisMap::along(0, 0, 1); 2];
        let diagonal = array_view(named, IndexMap { shape: smallvec![width], axes });
        let calls = vec![
            (lu, vec![tile(named, entered, top), swaps.clone()]),
            (Kernel::Winners, vec![swaps, finalists.clone()]),
            (
                Kernel::Seats { first_row, block },
                vec![finalists, row(rows, &[], entered), pivots.clone()],
            ),
            (Kernel::SwapRows { first_row }, vec![pivots, tile(matrix, all, columns)]),
            (copy, vec![tile(named, top, top), tile(matrix, columns, columns)]),
            (zero_to_one(dtype), vec![diagonal.clone(), diagonal]),
        ];
        builder.append_rounds((body, label), (Span::new(0, 1), 1), &|_| calls.clone());
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: false };
        builder.append_rounds((body, label), (Span::new(columns.end, all.end), block), &|span| {
            vec![(
                solve.clone(),
                vec![transposed(named, top, top), transposed(matrix, span, columns)],
            )]
        });
    }
}
