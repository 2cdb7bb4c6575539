//! Scalar functions and their type rules. Each one means what the NumPy ufunc of that name means.

use serde::{Deserialize, Serialize};

use crate::{DType, Kind, Scalar};

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            /// The name in NumPy or SciPy.
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text),* }
            }
        }
    };
}

named_enum! {
    /// A function of one element.
    ///
    /// `Bits` gives a float's bits as the unsigned integer of its size, or that integer's as the float.
    UnaryFn {
        Neg "negative" Abs "absolute" Sign "sign" Not "invert" BitCount "bitwise_count"
        Conj "conjugate" Real "real" Imag "imag"
        Sqrt "sqrt" Cbrt "cbrt" Exp "exp" Exp2 "exp2" Expm1 "expm1"
        Log "log" Log2 "log2" Log10 "log10" Log1p "log1p"
        Sin "sin" Cos "cos" Tan "tan" Asin "arcsin" Acos "arccos" Atan "arctan"
        Sinh "sinh" Cosh "cosh" Tanh "tanh" Asinh "arcsinh" Acosh "arccosh" Atanh "arctanh"
        Floor "floor" Ceil "ceil" Trunc "trunc" Rint "rint"
        IsNan "isnan" IsInf "isinf" IsFinite "isfinite" SignBit "signbit"
        Erf "erf" Erfc "erfc" LogGamma "gammaln"
        Mantissa "frexp_mantissa" Exponent "frexp_exponent"
        Bits "same_bits"
    }
}

named_enum! {
    /// A function of two elements of one type.
    ///
    /// An integer `Pow` with a negative exponent gives 0: the tracer guards it with a check.
    /// `Ldexp` takes its exponent as a whole float. `Complex` joins a real and an imaginary part.
    BinaryFn {
        Add "add" Sub "subtract" Mul "multiply" Div "divide" FloorDiv "floor_divide"
        Mod "remainder" Fmod "fmod" Pow "power"
        Min "minimum" Max "maximum" Fmin "fmin" Fmax "fmax"
        Atan2 "arctan2" Hypot "hypot" CopySign "copysign" NextAfter "nextafter" Ldexp "ldexp"
        LogAddExp "logaddexp" LogAddExp2 "logaddexp2" Gcd "gcd" Lcm "lcm"
        And "bitwise_and" Or "bitwise_or" Xor "bitwise_xor" Shl "left_shift" Shr "right_shift"
        Eq "equal" Ne "not_equal" Lt "less" Le "less_equal" Complex "complex"
    }
}

named_enum! {
    /// An associative, commutative way to combine elements. On bools, `And` is all and `Or` is any.
    ReduceOp {
        Sum "sum" Prod "prod" Min "min" Max "max" Fmin "nanmin" Fmax "nanmax"
        And "and" Or "or" Xor "xor"
    }
}

/// What a map applies to each element. There is no promotion: casts are explicit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Func {
    Unary(UnaryFn),
    Binary(BinaryFn),
    /// `condition, if_true, if_false`.
    Select,
    Cast(DType),
}

impl UnaryFn {
    /// The result's type, or `None` where the function is not defined.
    pub fn result(self, arg: DType) -> Option<DType> {
        use UnaryFn::*;
        let (allowed, result) = match self {
            Neg | Sign => (arg != DType::Bool, arg),
            Abs => (arg != DType::Bool, arg.real()),
            Not => (!arg.is_inexact(), arg),
            BitCount => (arg.is_integer(), DType::U8),
            Conj => (arg.is_complex(), arg),
            Real | Imag => (arg.is_complex(), arg.real()),
            Sqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Tan | Asin
            | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Rint => {
                (arg.is_inexact(), arg)
            }
            Cbrt | Floor | Ceil | Trunc | Erf | Erfc | LogGamma | Mantissa => (arg.is_float(), arg),
            Exponent => (arg.is_float(), DType::I32),
            IsNan | IsInf | IsFinite => (arg.is_inexact(), DType::Bool),
            SignBit => (arg.is_float(), DType::Bool),
            Bits => {
                let types = [DType::F32, DType::U32, DType::F64, DType::U64];
                (true, types[types.iter().position(|&it| it == arg)? ^ 1])
            }
        };
        allowed.then_some(result)
    }
}

impl BinaryFn {
    /// The result's type when both operands have type `arg`, or `None` where it is not defined.
    pub fn result(self, arg: DType) -> Option<DType> {
        use BinaryFn::*;
        let (allowed, result) = match self {
            Add | Mul | Min | Max | Fmin | Fmax => (true, arg),
            Sub | Pow => (arg != DType::Bool, arg),
            Div => (arg.is_inexact(), arg),
            FloorDiv | Mod | Fmod => (arg.is_integer() || arg.is_float(), arg),
            Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp | LogAddExp2 => {
                (arg.is_float(), arg)
            }
            Gcd | Lcm | Shl | Shr => (arg.is_integer(), arg),
            And | Or | Xor => (!arg.is_inexact(), arg),
            Eq | Ne | Lt | Le => (true, DType::Bool),
            Complex => (arg.is_float(), if arg == DType::F32 { DType::C64 } else { DType::C128 }),
        };
        allowed.then_some(result)
    }
}

impl Func {
    /// The result's type, or `None` where the function is not defined on `args`.
    pub fn result(self, args: &[DType]) -> Option<DType> {
        match (self, args) {
            (Func::Unary(func), &[arg]) => func.result(arg),
            (Func::Binary(func), &[left, right]) if left == right => func.result(left),
            (Func::Select, &[DType::Bool, yes, no]) if yes == no => Some(yes),
            (Func::Cast(dtype), &[_]) => Some(dtype),
            (Func::Unary(_) | Func::Binary(_) | Func::Select | Func::Cast(_), _) => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Func::Unary(func) => func.name(),
            Func::Binary(func) => func.name(),
            Func::Select => "where",
            Func::Cast(_) => "astype",
        }
    }
}

impl ReduceOp {
    /// The function that combines two elements.
    pub fn combine(self) -> BinaryFn {
        match self {
            ReduceOp::Sum => BinaryFn::Add,
            ReduceOp::Prod => BinaryFn::Mul,
            ReduceOp::Min => BinaryFn::Min,
            ReduceOp::Max => BinaryFn::Max,
            ReduceOp::Fmin => BinaryFn::Fmin,
            ReduceOp::Fmax => BinaryFn::Fmax,
            ReduceOp::And => BinaryFn::And,
            ReduceOp::Or => BinaryFn::Or,
            ReduceOp::Xor => BinaryFn::Xor,
        }
    }

    /// Whether elements of `dtype` must be combined one by one, in order. In another order, a
    /// partial product could overflow or vanish where NumPy's does not.
    pub fn is_ordered(self, dtype: DType) -> bool {
        self == ReduceOp::Prod && dtype.is_inexact()
    }

    /// The element that changes no other when combined with it.
    pub fn identity(self, dtype: DType) -> Scalar {
        let bits = 8 * dtype.size() as u32;
        let extreme = |highest: bool| match dtype.kind() {
            Kind::Bool => Scalar::from_bool(highest),
            Kind::Unsigned => Scalar::from_int(dtype, -i128::from(highest)),
            Kind::Signed => Scalar::from_int(dtype, (1 << (bits - 1)) - i128::from(highest)),
            Kind::Float | Kind::Complex => {
                let limit = if highest { f64::INFINITY } else { f64::NEG_INFINITY };
                Scalar::from_complex(dtype, num_complex::Complex64::new(limit, limit))
            }
        };
        match self {
            ReduceOp::Sum | ReduceOp::Or | ReduceOp::Xor => Scalar::from_int(dtype, 0),
            ReduceOp::Prod => Scalar::from_int(dtype, 1),
            ReduceOp::And => Scalar::from_int(dtype, -1),
            ReduceOp::Fmin | ReduceOp::Fmax if dtype.is_inexact() => {
                Scalar::from_f64(dtype, f64::NAN)
            }
            ReduceOp::Min | ReduceOp::Fmin => extreme(true),
            ReduceOp::Max | ReduceOp::Fmax => extreme(false),
        }
    }
}
