//! The names of element types and of scalar functions.

use partita_base as own;
use serde::{Deserialize, Serialize};

/// An enum with these names, which converts to and from the like-named one of `partita_base`.
macro_rules! words {
    ($name:ident: $($variant:ident $word:literal)*) => {
        #[derive(Clone, Copy, Serialize, Deserialize)]
        pub(super) enum $name { $(#[serde(rename = $word)] $variant),* }

        impl From<own::$name> for $name {
            fn from(value: own::$name) -> $name {
                match value { $(own::$name::$variant => $name::$variant),* }
            }
        }

        impl From<$name> for own::$name {
            fn from(value: $name) -> own::$name {
                match value { $($name::$variant => own::$name::$variant),* }
            }
        }
    };
}

words! { DType:
    Bool "bool" I8 "int8" I16 "int16" I32 "int32" I64 "int64"
    U8 "uint8" U16 "uint16" U32 "uint32" U64 "uint64"
    F32 "float32" F64 "float64" C64 "complex64" C128 "complex128"
}

words! { Triangle: Lower "lower" Upper "upper" }

words! { UnaryFn:
    Neg "negative" Abs "absolute" Sign "sign" Not "invert" BitCount "bitwise_count"
    Conj "conjugate" Real "real" Imag "imag"
    Sqrt "sqrt" Cbrt "cbrt" Exp "exp" Exp2 "exp2" Expm1 "expm1"
    Log "log" Log2 "log2" Log10 "log10" Log1p "log1p"
    Sin "sin" Cos "cos" Tan "tan" Asin "arcsin" Acos "arccos" Atan "arctan"
    Sinh "sinh" Cosh "cosh" Tanh "tanh" Asinh "arcsinh" Acosh "arccosh" Atanh "arctanh"
    Floor "floor" Ceil "ceil" Trunc "trunc" Rint "rint"
    IsNan "isnan" IsInf "isinf" IsFinite "isfinite" SignBit "signbit"
    Erf "erf" Erfc "erfc" LogGamma "gammaln"
    Mantissa "frexp_mantissa" Exponent "frexp_exponent" Bits "same_bits"
}

words! { BinaryFn:
    Add "add" Sub "subtract" Mul "multiply" Div "divide" FloorDiv "floor_divide"
    Mod "remainder" Fmod "fmod" Pow "power"
    Min "minimum" Max "maximum" Fmin "fmin" Fmax "fmax"
    Atan2 "arctan2" Hypot "hypot" CopySign "copysign" NextAfter "nextafter" Ldexp "ldexp"
    LogAddExp "logaddexp" LogAddExp2 "logaddexp2" Gcd "gcd" Lcm "lcm"
    And "bitwise_and" Or "bitwise_or" Xor "bitwise_xor" Shl "left_shift" Shr "right_shift"
    Eq "equal" Ne "not_equal" Lt "less" Le "less_equal" Complex "complex"
}

words! { ReduceOp:
    Sum "sum" Prod "prod" Min "min" Max "max" Fmin "nanmin" Fmax "nanmax"
    And "and" Or "or" Xor "xor"
}
