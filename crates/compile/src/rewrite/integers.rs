//! Rules about integer arithmetic.

use partita_base::{BinaryFn, Func};
use partita_ir::{Op, ValueId};

use super::Rewriter;

/// A remainder by a power of two is a mask, and a quotient a shift. Both round down, as NumPy does.
pub(super) fn divide_by_bits(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let Op::Map(Func::Binary(func @ (BinaryFn::Mod | BinaryFn::FloorDiv))) = op else {
        return None;
    };
    let divisor = r.constant(args[1]).filter(|value| value.dtype().is_integer())?.to_f64();
    // A larger divisor might only round to a power of two.
    let divisor = (1.0..2f64.powi(53)).contains(&divisor).then_some(divisor as u64)?;
    if !divisor.is_power_of_two() {
        return None;
    }
    let (func, operand) = if *func == BinaryFn::Mod {
        (BinaryFn::And, divisor - 1)
    } else {
        (BinaryFn::Shr, divisor.ilog2().into())
    };
    let operand = r.filled_like(args[0], operand as f64);
    Some(r.binary(func, args[0], operand))
}
