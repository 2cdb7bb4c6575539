//! The common ufuncs as methods. [`Array::apply`] and [`Array::apply_with`] reach all of them.

use partita_base::{BinaryFn, UnaryFn};

use crate::{Array, Operand, Result, Ufunc};

macro_rules! unary {
    ($($name:ident $func:ident)*) => {$(
        #[doc = concat!("NumPy's `", stringify!($name), "`.")]
        #[track_caller]
        pub fn $name(&self) -> Result<Array> {
            self.apply(Ufunc::Unary(UnaryFn::$func))
        }
    )*};
}

macro_rules! binary {
    ($($name:ident => $ufunc:expr,)*) => {$(
        #[doc = concat!("Elementwise `", stringify!($name), "`, with promotion and broadcasting.")]
        #[track_caller]
        pub fn $name(&self, other: impl Into<Operand>) -> Result<Array> {
            self.apply_with($ufunc, other)
        }
    )*};
}

impl Array {
    /// Applies a ufunc of one operand.
    #[track_caller]
    pub fn apply(&self, ufunc: Ufunc) -> Result<Array> {
        self.tracer().ufunc(ufunc, &[self.into()], None)
    }

    /// Applies a ufunc of two operands.
    #[track_caller]
    pub fn apply_with(&self, ufunc: Ufunc, other: impl Into<Operand>) -> Result<Array> {
        self.tracer().ufunc(ufunc, &[self.into(), other.into()], None)
    }

    unary! {
        abs Abs sign Sign conj Conj real Real imag Imag
        sqrt Sqrt exp Exp expm1 Expm1 log Log log1p Log1p
        sin Sin cos Cos tan Tan sinh Sinh cosh Cosh tanh Tanh
        floor Floor ceil Ceil trunc Trunc rint Rint
        isnan IsNan isinf IsInf isfinite IsFinite
    }

    binary! {
        pow => Ufunc::Binary(BinaryFn::Pow),
        floor_divide => Ufunc::Binary(BinaryFn::FloorDiv),
        minimum => Ufunc::Binary(BinaryFn::Min),
        maximum => Ufunc::Binary(BinaryFn::Max),
        copysign => Ufunc::Binary(BinaryFn::CopySign),
        eq => Ufunc::Binary(BinaryFn::Eq),
        ne => Ufunc::Binary(BinaryFn::Ne),
        lt => Ufunc::Binary(BinaryFn::Lt),
        le => Ufunc::Binary(BinaryFn::Le),
        gt => Ufunc::Greater,
        ge => Ufunc::GreaterEqual,
    }
}
