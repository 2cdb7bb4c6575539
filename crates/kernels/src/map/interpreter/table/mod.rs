//! Which loop runs each function on each type. Rare pairs run by their definition.

mod complex;
mod float;
mod integer;
mod truth;

use std::marker::PhantomData;

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, Func, ReduceOp, UnaryFn};
use partita_dense::Simd;

use self::complex::{complex_binary, complex_cast, complex_reduce, complex_unary, judge_complex};
use self::float::{float_binary, float_cast, float_reduce, float_unary, judge_float};
use self::integer::{integer_binary, integer_cast, integer_reduce, integer_unary};
use self::truth::{bool_binary, bool_cast, bool_reduce};
use super::Errors;
use super::element::{Element, Float, Integer};
use super::loops::{self, Loop, exact, guarded, ternary, unary};
use crate::map::maths::{self, Follower, Recipe};

pub(crate) const COPY: Loop = loops::copy;

/// Evaluates the expression for `dtype`'s kind, with `T` as the type of one real part.
macro_rules! by_type {
    ($dtype:expr, $T:ident, $integer:expr, $float:expr, $complex:expr) => {
        by_type!(@match $dtype, $T,
            Bool u8 $integer, I8 i8 $integer, I16 i16 $integer, I32 i32 $integer, I64 i64 $integer,
            U8 u8 $integer, U16 u16 $integer, U32 u32 $integer, U64 u64 $integer,
            F32 f32 $float, F64 f64 $float, C64 f32 $complex, C128 f64 $complex)
    };
    (@match $dtype:expr, $T:ident, $($variant:ident $type:ident $value:expr),*) => {
        match $dtype {
            $(DType::$variant => {
                #[allow(unused, reason = "an expression need not name the type")]
                type $T = $type;
                $value
            })*
        }
    };
}

pub(crate) fn apply(func: Func, dtype: DType, simd: Simd) -> Loop {
    let found = match func {
        Func::Unary(UnaryFn::Bits) if dtype.size() == 4 => Some(unary(simd, |a: i32| a)),
        Func::Unary(UnaryFn::Bits) => Some(unary(simd, |a: i64| a)),
        Func::Unary(_) if dtype == DType::Bool => Some(unary(simd, |a: u8| u8::from(a == 0))),
        Func::Unary(func) => by_type!(
            dtype,
            T,
            integer_unary::<T>(func, simd),
            float_unary::<T>(func, simd),
            complex_unary::<T>(func, simd)
        ),
        Func::Binary(func) if dtype == DType::Bool => bool_binary(func, simd),
        Func::Binary(func) => by_type!(
            dtype,
            T,
            integer_binary::<T>(func, simd),
            float_binary::<T>(func, simd),
            complex_binary::<T>(func, simd)
        ),
        Func::Select => {
            Some(by_type!(dtype, T, select::<T>(simd), select::<T>(simd), select::<Pair<T>>(simd)))
        }
        Func::Cast(target) if target == dtype => Some(COPY),
        Func::Cast(target) if dtype == DType::Bool => Some(bool_cast(target, simd)),
        Func::Cast(target) => by_type!(
            dtype,
            T,
            integer_cast::<T>(target, simd),
            float_cast::<T>(target, simd),
            complex_cast::<T>(target, simd)
        ),
    };
    let by_recipe = || match dtype {
        DType::F32 => maths::with_recipe(func, Looped::<f32>(simd, PhantomData)),
        DType::F64 => maths::with_recipe(func, Looped::<f64>(simd, PhantomData)),
        _ => None,
    };
    found.or_else(by_recipe).unwrap_or(exact)
}

/// How the errors of [`apply`]'s loop are found. No function that is also a reduction is judged.
pub(in crate::map::interpreter) fn errors(func: Func, dtype: DType, simd: Simd) -> Errors {
    use BinaryFn::{Add, Div, FloorDiv, Fmax, Fmin, Fmod, Max, Min, Mod, Mul, Sub};
    let judge = match func {
        Func::Binary(FloorDiv | Mod | Fmod) if dtype.is_integer() => match dtype.size() {
            1 => judge_division::<u8>(simd),
            2 => judge_division::<i16>(simd),
            4 => judge_division::<i32>(simd),
            _ => judge_division::<i64>(simd),
        },
        _ if !dtype.is_inexact() => return Errors::Raised,
        Func::Select | Func::Binary(Add | Sub | Mul) => return Errors::Raised,
        Func::Cast(target) if target.is_inexact() => return Errors::Raised,
        Func::Unary(UnaryFn::Sqrt) | Func::Binary(Div) if dtype.is_float() => {
            return Errors::Raised;
        }
        Func::Binary(Min | Max | Fmin | Fmax) => return Errors::None,
        Func::Unary(_) | Func::Binary(_) | Func::Cast(_) => {
            let found = by_type!(
                dtype,
                T,
                None,
                judge_float::<T>(func, dtype, simd),
                judge_complex::<T>(func, dtype, simd)
            );
            return found.map_or(Errors::None, Errors::Judged);
        }
    };
    Errors::Judged(judge)
}

fn judge_division<T: Integer>(simd: Simd) -> Loop {
    loops::judge(simd, |_: T, divisor, _: T| divisor == T::wrap(0) || divisor == T::wrap(-1))
}

/// Makes a recipe into a loop over `T`.
struct Looped<T>(Simd, PhantomData<T>);

impl<T: Float> Follower for Looped<T> {
    type Output = Loop;

    fn follow<R: Recipe>(self) -> Loop {
        guarded(
            self.0,
            #[inline(always)]
            |a: T, b: T| {
                let attempt = R::apply(a, b);
                (attempt.value, attempt.wrong == Some(true))
            },
        )
    }
}

pub(crate) fn spread(dtype: DType, simd: Simd) -> Loop {
    use loops::spread;
    by_type!(dtype, T, spread::<T>(simd), spread::<T>(simd), spread::<Pair<T>>(simd))
}

pub(crate) fn reduce(op: ReduceOp, dtype: DType, simd: Simd) -> Loop {
    if dtype == DType::Bool {
        return bool_reduce(op, simd);
    }
    let found = by_type!(
        dtype,
        T,
        Some(integer_reduce::<T>(op, simd)),
        float_reduce::<T>(op, simd),
        complex_reduce::<T>(op, simd)
    );
    found.unwrap_or(loops::exact_reduce)
}

fn select<T: Element>(simd: Simd) -> Loop {
    ternary(simd, |condition: u8, yes: T, no: T| if condition != 0 { yes } else { no })
}
