//! Rules about maps and sums.

use partita_base::{
    AxisMap, BinaryFn, DType, FloatFlags, Func, IndexMap, ReduceOp, Scalar, Shape, UnaryFn,
};
use partita_ir::{Op, ValueId};
use smallvec::SmallVec;

use super::{Args, Rewriter};

/// The highest whole power that is multiplied out. Its error stays within a few ULP.
const MAX_POWER: f64 = 8.0;

impl Rewriter {
    pub(super) fn binary(&mut self, func: BinaryFn, left: ValueId, right: ValueId) -> ValueId {
        self.emit(Op::Map(Func::Binary(func)), &[left, right])
    }

    /// `value` in the type and shape of `like`.
    pub(super) fn filled_like(&mut self, like: ValueId, value: f64) -> ValueId {
        let ty = self.graph.ty(like).clone();
        self.fill(Scalar::from_f64(ty.dtype, value), &ty.shape)
    }
}

pub(super) fn drop_same_cast(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Map(Func::Cast(dtype)) = op else { return None };
    (r.graph.dtype(args[0]) == *dtype).then_some(args[0])
}

/// Any byte but 0 is true. Maps know that, but the other kernels take bools for small integers.
/// So does NumPy's sort.
pub(super) fn bools_as_bits(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let is_folded = matches!(op, Op::Scan(_) | Op::MatMul | Op::Scatter { fold: Some(_) });
    (is_folded || matches!(op, Op::ArgReduce { .. })).then_some(())?;
    let may_be_odd = |&arg: &ValueId| {
        let op = &r.producer(r.as_view(arg).0).op;
        r.graph.dtype(arg) == DType::Bool
            && !matches!(op, Op::Scalar(_) | Op::Map(Func::Unary(_) | Func::Binary(_)))
    };
    let (odd, mut args) = (args.iter().position(may_be_odd)?, args.to_vec());
    args[odd] = r.binary(BinaryFn::Or, args[odd], args[odd]);
    Some(r.emit(op.clone(), &args))
}

/// Evaluates the functions whose kernels round exactly as the scalar definition does.
pub(super) fn fold_constants(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    use BinaryFn::{Add, Div, Mul, Sub};
    let Op::Map(func) = op else { return None };
    let values =
        args.iter().map(|&arg| r.constant(arg)).collect::<Option<SmallVec<[Scalar; 3]>>>()?;
    let is_exact = !values[0].dtype().is_inexact()
        || matches!(
            func,
            Func::Cast(_) | Func::Unary(UnaryFn::Neg) | Func::Binary(Add | Sub | Mul | Div)
        );
    let (shape, result) = (Shape::from(r.graph.shape(args[0])), func.apply(&values));
    // An error must arise in the run, which reports it.
    let normal = if result.dtype().real() == DType::F32 {
        f32::MIN_POSITIVE.into()
    } else {
        f64::MIN_POSITIVE
    };
    let may_underflow = result.dtype().is_inexact()
        && matches!(func, Func::Cast(_) | Func::Binary(Mul | Div))
        && result.to_complex().norm() < normal
        && values.iter().all(|value| value.is_true());
    let is_quiet = func.errors(&values, result) == FloatFlags::NONE && !may_underflow;
    (is_exact && is_quiet).then(|| r.fill(result, &shape))
}

/// Applies a map once along an axis over which all its operands are repeated.
pub(super) fn map_before_broadcast(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Map(_) = op else { return None };
    let shape = r.graph.shape(args[0]);
    let mut varies: SmallVec<[bool; 4]> = shape.iter().map(|&len| len <= 1).collect();
    for &arg in args {
        let Op::View(map) = &r.producer(arg).op else { return None };
        map.axes.iter().filter_map(|axis| axis.view_axis()).for_each(|axis| varies[axis] = true);
    }
    if !varies.contains(&false) || shape.contains(&0) {
        return None;
    }
    let mut narrow = IndexMap { shape: Shape::new(), axes: SmallVec::new() };
    let mut widen = IndexMap { shape: shape.into(), axes: SmallVec::new() };
    for (axis, &len) in shape.iter().enumerate() {
        if varies[axis] {
            narrow.axes.push(AxisMap::along(narrow.shape.len(), 0, 1));
            narrow.shape.push(len);
            widen.axes.push(AxisMap::along(axis, 0, 1));
        } else {
            narrow.axes.push(AxisMap::fixed(0));
        }
    }
    let narrowed: Args = args.iter().map(|&arg| r.view(arg, narrow.clone())).collect();
    let result = r.emit(op.clone(), &narrowed);
    Some(r.view(result, widen))
}

/// Sums single precision in double, so that the error does not depend on the tiles or the length.
pub(super) fn sum_in_double(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Reduce { op: ReduceOp::Sum, .. } = op else { return None };
    let narrow = r.graph.dtype(args[0]);
    let wide = match narrow {
        DType::F32 => DType::F64,
        DType::C64 => DType::C128,
        _ => return None,
    };
    let widened = r.emit(Op::Map(Func::Cast(wide)), args);
    let sum = r.emit(op.clone(), &[widened]);
    Some(r.emit(Op::Map(Func::Cast(narrow)), &[sum]))
}

/// `x ** 3` is `x * x * x`, and `x ** -2` is `(1 / x) * (1 / x)`. Dividing last would give 0 for
/// results too small to be normal, whose reciprocals overflow.
pub(super) fn multiply_out_power(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Map(Func::Binary(BinaryFn::Pow)) = op else { return None };
    let exponent = r.constant(args[1]).filter(|value| !value.dtype().is_complex())?;
    let (power, is_float) = (exponent.to_f64(), exponent.dtype().is_float());
    if power.fract() != 0.0
        || !(1.0..=MAX_POWER).contains(&if is_float { power.abs() } else { power })
    {
        return None;
    }
    let (x, one) = (args[0], r.filled_like(args[0], 1.0));
    let mut result = multiplied_out(x, power, one, |func, a, b| r.binary(func, a, b));
    for (size, exact) in lost_at_the_ends(exponent) {
        let shape = Shape::from(r.graph.shape(x));
        let (size, mut exact) = (r.fill(size, &shape), r.fill(exact, &shape));
        if power % 2.0 != 0.0 {
            exact = r.binary(BinaryFn::CopySign, exact, x);
        }
        let sizes = r.emit(Op::Map(Func::Unary(UnaryFn::Abs)), &[x]);
        let is_lost = r.binary(BinaryFn::Eq, sizes, size);
        result = r.emit(Op::Map(Func::Select), &[is_lost, exact, result]);
    }
    Some(result)
}

fn multiplied_out<T: Copy>(
    x: T,
    power: f64,
    one: T,
    mut binary: impl FnMut(BinaryFn, T, T) -> T,
) -> T {
    let base = if power < 0.0 { binary(BinaryFn::Div, one, x) } else { x };
    let (count, mut result) = (power.abs() as u32, base);
    for bit in (0..count.ilog2()).rev() {
        result = binary(BinaryFn::Mul, result, result);
        if count >> bit & 1 == 1 {
            result = binary(BinaryFn::Mul, result, base);
        }
    }
    result
}

/// The positive floats, with their powers, that multiplying would round to infinity or to zero
/// though their powers are neither. Most exponents have none, and the others one or two.
fn lost_at_the_ends(exponent: Scalar) -> Vec<(Scalar, Scalar)> {
    let dtype = exponent.dtype();
    let (from_bits, one, infinity): (fn(u64) -> f64, u64, u64) = match dtype {
        DType::F32 => (|bits| f32::from_bits(bits as u32).into(), 0x7F << 23, 0xFF << 23),
        DType::F64 => (f64::from_bits, 0x3FF << 52, 0x7FF << 52),
        _ => return Vec::new(),
    };
    let float = |bits| Scalar::from_f64(dtype, from_bits(bits));
    let binary = |func, a, b| Func::Binary(func).apply(&[a, b]);
    let exact = |bits| binary(BinaryFn::Pow, float(bits), exponent);
    let multiplied = |bits| multiplied_out(float(bits), exponent.to_f64(), float(one), binary);
    let is_inside = |value: Scalar| value.is_true() && value.to_f64().is_finite();
    let mut lost = Vec::new();
    for mut outside in [0, infinity] {
        let mut inside = one;
        while inside.abs_diff(outside) > 1 {
            let middle = inside.midpoint(outside);
            *(if is_inside(exact(middle)) { &mut inside } else { &mut outside }) = middle;
        }
        while !is_inside(multiplied(inside)) {
            lost.push((float(inside), exact(inside)));
            inside = if inside < one { inside + 1 } else { inside - 1 };
        }
    }
    lost
}

/// Division by a power of two is a multiplication. Other divisors stay: their reciprocals are
/// rounded, which would change `floor(x / 49)` by a whole unit.
pub(super) fn multiply_by_reciprocal(
    r: &mut Rewriter,
    op: &Op,
    args: &[ValueId],
) -> Option<ValueId> {
    let Op::Map(Func::Binary(BinaryFn::Div)) = op else { return None };
    let divisor = r.constant(args[1]).filter(|value| value.dtype().is_float())?.to_f64();
    let is_power_of_two = divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs());
    is_power_of_two.then(|| {
        let reciprocal = r.filled_like(args[0], divisor.recip());
        r.binary(BinaryFn::Mul, args[0], reciprocal)
    })
}
