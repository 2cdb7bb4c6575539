//! Arithmetic operators. Each gives a `Result`, and takes one on the left, so that a chain such as
//! `(&a * 2.0 + &b)?` needs one `?`.

use std::ops;

use partita_base::{BinaryFn, UnaryFn};

use crate::{Array, Operand, Result, Ufunc};

macro_rules! binary_operators {
    ($($operator:ident $method:ident $func:ident)*) => {$(
        binary_operators!(@array $operator $method $func Array);
        binary_operators!(@array $operator $method $func &Array);
    )*};
    (@array $operator:ident $method:ident $func:ident $array:ty) => {
        impl<Right: Into<Operand>> ops::$operator<Right> for $array {
            type Output = Result<Array>;

            #[track_caller]
            fn $method(self, right: Right) -> Result<Array> {
                self.apply_with(Ufunc::Binary(BinaryFn::$func), right)
            }
        }

        impl ops::$operator<$array> for Result<Array> {
            type Output = Result<Array>;

            #[track_caller]
            fn $method(self, right: $array) -> Result<Array> {
                ops::$operator::$method(self?, right)
            }
        }

        impl ops::$operator<$array> for f64 {
            type Output = Result<Array>;

            #[track_caller]
            fn $method(self, right: $array) -> Result<Array> {
                let tracer = right.tracer().clone();
                tracer.ufunc(Ufunc::Binary(BinaryFn::$func), &[self.into(), right.into()], None)
            }
        }
    };
}

binary_operators! {
    Add add Add  Sub sub Sub  Mul mul Mul  Div div Div  Rem rem Mod
    BitAnd bitand And  BitOr bitor Or  BitXor bitxor Xor
}

macro_rules! unary_operators {
    ($($operator:ident $method:ident $array:ty,)*) => {$(
        impl ops::$operator for $array {
            type Output = Result<Array>;

            #[track_caller]
            fn $method(self) -> Result<Array> {
                self.apply(Ufunc::Unary(UnaryFn::$operator))
            }
        }
    )*};
}

unary_operators!(Neg neg Array, Neg neg &Array, Not not Array, Not not &Array,);
