//! The functions of single numbers for which compiled code has no instructions.

use partita_base::{BinaryFn, DType, Func, Scalar, UnaryFn};

macro_rules! address {
    (|$($arg:ident),+| $body:expr) => {{
        extern "C" fn function($($arg: f64),+) -> f64 {
            $body
        }
        Some(function as *const ())
    }};
}

/// The C library's function on doubles, which Python and NumPy's scalars use too.
pub(crate) fn of_doubles(func: Func) -> Option<*const ()> {
    use {BinaryFn as B, UnaryFn as U};
    match func {
        Func::Unary(U::Exp) => address!(|x| x.exp()),
        Func::Unary(U::Log) => address!(|x| x.ln()),
        Func::Unary(U::Log10) => address!(|x| x.log10()),
        Func::Unary(U::Log2) => address!(|x| x.log2()),
        Func::Unary(U::Sin) => address!(|x| x.sin()),
        Func::Unary(U::Cos) => address!(|x| x.cos()),
        Func::Unary(U::Tan) => address!(|x| x.tan()),
        Func::Unary(U::Asin) => address!(|x| x.asin()),
        Func::Unary(U::Acos) => address!(|x| x.acos()),
        Func::Unary(U::Atan) => address!(|x| x.atan()),
        Func::Unary(U::Tanh) => address!(|x| x.tanh()),
        Func::Binary(B::Pow) => address!(|x, y| x.powf(y)),
        Func::Binary(B::Atan2) => address!(|x, y| x.atan2(y)),
        Func::Binary(B::Hypot) => address!(|x, y| x.hypot(y)),
        Func::Binary(B::Mod) => address!(|x, y| remainder(x, y)),
        Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_) => None,
    }
}

/// Positions in a periodic box are seldom far outside it, and then need no division.
fn remainder(x: f64, y: f64) -> f64 {
    match x {
        _ if x > 0.0 && x < y => x,
        _ if x < 0.0 && -x < y => x + y,
        _ => Func::Binary(BinaryFn::Mod)
            .apply(&[x, y].map(|it| Scalar::from_f64(DType::F64, it)))
            .to_f64(),
    }
}

/// A number for a function of one or two elements of a type, which [`evaluate`] takes.
pub(crate) fn code_of(func: Func, dtype: DType) -> Option<i64> {
    let function = match func {
        Func::Unary(func) => 2 * func as i64,
        Func::Binary(func) => 2 * func as i64 + 1,
        Func::Select | Func::Cast(_) => return None,
    };
    Some(function << 8 | dtype as i64)
}

/// Replaces the first argument with the function's value, by its plain definition.
pub(crate) extern "C" fn evaluate(code: usize, args: &mut [[u8; 16]; 2]) {
    let given = args.map(|bytes| Scalar::from_bytes(DType::ALL[code & 0xFF], &bytes));
    let value = match code >> 8 & 1 {
        0 => Func::Unary(UnaryFn::ALL[code >> 9]).apply(&given[..1]),
        _ => Func::Binary(BinaryFn::ALL[code >> 9]).apply(&given),
    };
    args[0][..value.dtype().size()].copy_from_slice(value.as_bytes());
}
