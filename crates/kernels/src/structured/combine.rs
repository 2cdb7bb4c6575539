//! From a reduction and an element type to compiled code.

use partita_base::{DType, ReduceOp};

use super::Body;
use super::number::{Number, with_bits, with_inexact, with_integer};

/// A kernel that is compiled for each way of combining an old element with a new one.
pub(super) trait Combining {
    fn bind<T: Number>(self, combine: impl Combine<T>) -> Option<Body>;
}

pub(super) trait Combine<T>: Fn(T, T) -> T + Copy + Send + Sync + 'static {}

impl<T, F: Fn(T, T) -> T + Copy + Send + Sync + 'static> Combine<T> for F {}

/// Binds `kernel` to `op` on `dtype`, unless that is not defined.
pub(super) fn bind_fold(kernel: impl Combining, op: ReduceOp, dtype: DType) -> Option<Body> {
    macro_rules! bind {
        ($function:expr; $last:ident) => {
            $last!(dtype, T => kernel.bind::<T>($function), None)
        };
        ($function:expr; $first:ident, $last:ident) => {
            $first!(dtype, T => kernel.bind::<T>($function), bind!($function; $last))
        };
    }
    match op {
        ReduceOp::Sum if dtype == DType::Bool => bind_fold(kernel, ReduceOp::Or, dtype),
        ReduceOp::Sum => bind!(T::plus; with_bits, with_inexact),
        ReduceOp::Prod => bind!(T::times; with_bits, with_inexact),
        ReduceOp::Fmin if dtype.is_inexact() => bind!(extreme::<T, false, false>; with_inexact),
        ReduceOp::Fmax if dtype.is_inexact() => bind!(extreme::<T, true, false>; with_inexact),
        ReduceOp::Min | ReduceOp::Fmin => {
            bind!(extreme::<T, false, true>; with_integer, with_inexact)
        }
        ReduceOp::Max | ReduceOp::Fmax => {
            bind!(extreme::<T, true, true>; with_integer, with_inexact)
        }
        ReduceOp::And => bind!(|a, b| a & b; with_bits),
        ReduceOp::Or => bind!(|a, b| a | b; with_bits),
        ReduceOp::Xor => bind!(|a, b| a ^ b; with_bits),
    }
}

/// Binds `kernel` to the way of combining that keeps the new element.
pub(super) fn bind_store(kernel: impl Combining, dtype: DType) -> Option<Body> {
    with_bits!(
        dtype,
        T => kernel.bind::<T>(|_, new| new),
        with_inexact!(dtype, T => kernel.bind::<T>(|_, new| new), None)
    )
}

/// Whether `new` is strictly greater than `old` if `max` is set, or else strictly less.
#[inline]
pub(super) fn beats<T: Number>(new: T, old: T, max: bool) -> bool {
    if max { old.precedes(new) } else { new.precedes(old) }
}

fn extreme<T: Number, const MAX: bool, const NAN_WINS: bool>(old: T, new: T) -> T {
    let replace = match (old.has_nan(), new.has_nan()) {
        (false, false) => beats(new, old, MAX),
        (true, true) => false,
        (_, new_is_nan) => new_is_nan == NAN_WINS,
    };
    if replace { new } else { old }
}
