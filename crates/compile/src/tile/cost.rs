//! What kernels and tasks cost, in the units of [`Work`].

use partita_base::{ArrayType, BinaryFn, DType, Func, Kernel, Region, ScalarOp, UnaryFn};
use partita_plan::{Operand, Speed, Work};

/// An array up to this size stays in cache between the tasks that use it.
const CACHED_ARRAY_BYTES: usize = 256 * 1024;

const CACHE_LINE: f64 = 64.0;

/// What one element costs in a loop that is not vectorised.
const SCALAR_COST: f64 = 10.0;

/// The time of `work` on a typical core. Tiles depend only on ratios of these.
pub(super) fn seconds(work: &Work) -> f64 {
    Speed::default().seconds(work)
}

/// The cost of one application, relative to an addition.
pub(super) fn func_cost(func: Func, arg: DType) -> f64 {
    use {BinaryFn as B, UnaryFn as U};
    let real = match func {
        Func::Select | Func::Cast(_) => 1.0,
        Func::Unary(func) => match func {
            U::Neg
            | U::Abs
            | U::Sign
            | U::Not
            | U::Conj
            | U::Real
            | U::Imag
            | U::Floor
            | U::Ceil
            | U::Trunc
            | U::Rint
            | U::IsNan
            | U::IsInf
            | U::IsFinite
            | U::Bits
            | U::SignBit => 1.0,
            U::Sqrt | U::BitCount => 6.0,
            U::Exp | U::Exp2 | U::Expm1 => 24.0,
            U::Log | U::Log2 | U::Log10 | U::Log1p | U::Sin | U::Cos | U::Tanh => 32.0,
            U::Tan | U::Asin | U::Acos | U::Atan | U::Sinh | U::Cosh | U::Erf => 45.0,
            U::Cbrt | U::Asinh | U::Acosh | U::Atanh | U::Erfc => 45.0,
            U::Mantissa | U::Exponent => 80.0,
            U::LogGamma => 300.0,
        },
        Func::Binary(func) => match func {
            B::Add
            | B::Sub
            | B::Mul
            | B::Min
            | B::Max
            | B::Fmin
            | B::Fmax
            | B::CopySign
            | B::And
            | B::Or
            | B::Xor
            | B::Shl
            | B::Shr
            | B::Eq
            | B::Ne
            | B::Lt
            | B::Le
            | B::Complex => 1.0,
            B::Div => 4.0,
            B::Hypot | B::FloorDiv | B::Mod | B::Fmod if arg.is_float() => 15.0,
            B::LogAddExp => 60.0,
            B::Pow | B::Atan2 | B::Hypot | B::FloorDiv | B::Mod | B::Fmod => 50.0,
            B::NextAfter | B::Ldexp | B::LogAddExp2 | B::Gcd | B::Lcm => 150.0,
        },
    };
    if arg.is_complex() { SCALAR_COST * real } else { real }
}

/// The work of one call, with its operands in cache. `dtype` is that of the first operand.
pub fn step_work(kernel: &Kernel, operands: &[Operand], dtype: DType) -> Work {
    let shape = |index: usize| operands.get(index).map_or(&[][..], Operand::shape);
    let count = |index: usize| shape(index).iter().map(|&len| len as f64).product::<f64>();
    let from_end = |index: usize, back: usize| {
        shape(index).iter().rev().nth(back).map_or(1.0, |&len| len as f64)
    };
    let flop = match dtype {
        DType::F64 => 1.0,
        DType::F32 => 0.5,
        DType::C64 => 2.0,
        DType::C128 => 4.0,
        _ => 15.0,
    };
    let (dense_flops, map_ops) = match kernel {
        Kernel::Map(program) => {
            let types = program.types().unwrap_or_default();
            let cost = |op: &ScalarOp| match op {
                ScalarOp::Load(_) => 0.5,
                ScalarOp::Constant(_) => 0.0,
                ScalarOp::Apply(func, args) => func_cost(*func, types[args[0].index()]),
            };
            let each = program.ops.iter().map(cost).sum::<f64>() + program.outputs.len() as f64;
            // Each row ends with a partial vector and starts the next one's addresses.
            let row = shape(0).iter().rev().find(|&&len| len > 8).map_or(1.0, |&len| len as f64);
            (0.0, each * count(0) * (1.0 + 16.0 / row).min(2.0))
        }
        Kernel::MatMul { lower_only, .. } => {
            let share = if *lower_only { 0.55 } else { 1.0 };
            let is_vector = from_end(2, 0).min(from_end(2, 1)) == 1.0;
            // A product with a vector packs nothing, but waits for a load in each multiplication.
            let fetching = if is_vector { 1.5 } else { 3.0 } * (count(0) + count(1));
            (2.0 * share * count(2) * from_end(0, 0), fetching + count(2))
        }
        Kernel::Sparse(_) => {
            let out = operands.len() - 1;
            let width = shape(out).get(1).map_or(1.0, |&len| len as f64);
            // Diagonals that lie far apart need little of the box that holds them.
            let entries = if let [diagonals, _] = shape(0) {
                (diagonals * shape(out)[0]) as f64
            } else {
                count(0)
            };
            (0.0, entries * (4.0 + 2.0 * width) + 4.0 * count(out))
        }
        Kernel::Iota => (0.0, count(1)),
        Kernel::ArgReduce { .. } => (0.0, 4.0 * count(0)),
        Kernel::Scan(_) => (0.0, SCALAR_COST * count(0)),
        Kernel::Sort { .. } => (0.0, 2.0 * SCALAR_COST * count(0) * (from_end(0, 0) + 1.0).log2()),
        Kernel::Merge { .. } => {
            (0.0, 2.0 * SCALAR_COST * count(operands.len() - 1) * (2.0 * from_end(0, 1)).log2())
        }
        Kernel::Ordinal => (0.0, 4.0 * count(0)),
        Kernel::Pair => (0.0, 3.0 * SCALAR_COST * count(0)),
        Kernel::Fft { .. } => (0.0, 4.0 * count(0) * (from_end(0, 0) + 1.0).log2()),
        Kernel::RealFft { .. } => {
            (0.0, 1.5 * (count(0) + count(1)) * (from_end(0, 0) + 1.0).log2())
        }
        Kernel::Gather => (0.0, 2.0 * SCALAR_COST * count(operands.len() - 1)),
        Kernel::Scatter { .. } => (0.0, 2.0 * SCALAR_COST * count(0)),
        Kernel::GatherPiece(_) | Kernel::ScatterPiece { .. } => {
            let moved = picked(kernel, operands).map_or(0.0, |(_, picks)| picks.elements);
            (0.0, SCALAR_COST * (count(1) * (operands.len() - 2) as f64 + 6.0 * moved))
        }
        Kernel::Lu { .. } => {
            let (m, n) = (from_end(0, 1), from_end(0, 0));
            (1.25 * count(0) * n * (1.0 - n / (3.0 * m.max(1.0))), 30.0 * count(0))
        }
        Kernel::Winners | Kernel::Seats { .. } => (0.0, SCALAR_COST * count(0) * count(0)),
        Kernel::Pcg64 { .. } => (0.0, 8.0 * count(2)),
        Kernel::BandedSolve { below } => {
            let elimination = count(0) * (SCALAR_COST * *below as f64 + 60.0);
            (0.0, elimination + 3.0 * count(1) * (from_end(0, 1) + *below as f64))
        }
        Kernel::SwapRows { .. } => (0.0, 4.0 * count(0) * from_end(1, 0)),
        Kernel::Cholesky => (1.2 * count(0) * from_end(0, 0) / 3.0, 10.0 * count(0)),
        Kernel::TriangularSolve { .. } => {
            (1.15 * count(1) * from_end(0, 0), 2.0 * count(0) + 10.0 * count(1))
        }
        Kernel::Qr => (5.0 * count(0) * from_end(0, 0).min(from_end(0, 1)), 100.0 * count(0)),
        Kernel::Eigh | Kernel::Svd => {
            (20.0 * count(0) * from_end(0, 0).min(from_end(0, 1)), 1000.0 * count(0))
        }
        Kernel::Check(_) | Kernel::Host { .. } => (0.0, 0.0),
    };
    Work { dense_flops: flop * dense_flops, map_ops, steps: 1.0, ..Work::default() }
}

/// The operand of which a kernel touches only the rows that indices pick.
pub(super) fn picked(kernel: &Kernel, operands: &[Operand]) -> Option<(usize, Picks)> {
    let last = operands.len().checked_sub(1)?;
    if let Kernel::Sparse(outline) = kernel {
        let out = operands[last].shape();
        return Some(match *operands[0].shape() {
            [diagonals, _] => (0, Picks { rows: 0.0, elements: (diagonals * out[0]) as f64 }),
            ref entries => {
                let (rows, width) = (entries[0] as f64, out.get(1).map_or(1.0, |&len| len as f64));
                (outline.arrays(), Picks { rows, elements: rows * width })
            }
        });
    }
    let (table, rows) = match kernel {
        Kernel::Gather | Kernel::GatherPiece(_) | Kernel::Merge { .. } => (0, last),
        Kernel::Scatter { .. } | Kernel::ScatterPiece { .. } => (last, 0),
        _ => return None,
    };
    let count = |index: usize| Operand::shape(&operands[index]).iter().product::<usize>() as f64;
    let sides =
        operands[table].shape().iter().zip(kernel.piece().into_iter().flat_map(|it| &it.lens));
    let share: f64 = sides.map(|(&own, &all)| own as f64 / all as f64).product();
    Some((table, Picks { rows: share * count(1), elements: share * count(rows) }))
}

#[derive(Clone, Copy)]
pub(super) struct Picks {
    rows: f64,
    elements: f64,
}

impl Picks {
    pub(super) fn bytes(self, dtype: DType) -> f64 {
        self.elements * dtype.size() as f64 + self.rows * CACHE_LINE
    }
}

/// The bytes that touching `region` of an array moves, counting the waste on short runs.
pub(super) fn touched_bytes(ty: &ArrayType, region: &Region) -> f64 {
    let bytes = (region.elements() * ty.dtype.size()) as f64;
    let Some(cut) = (1..region.len()).rev().find(|&axis| region[axis].len() < ty.shape[axis])
    else {
        return bytes;
    };
    let run = region[cut..].iter().map(|span| span.len()).product::<usize>() * ty.dtype.size();
    bytes * (1.0 + (512.0 / run as f64).min(7.0))
}

/// The part of [`touched_bytes`] that goes to main memory.
pub(super) fn memory_bytes(ty: &ArrayType, region: &Region) -> f64 {
    if ty.bytes() <= CACHED_ARRAY_BYTES { 0.0 } else { touched_bytes(ty, region) }
}
