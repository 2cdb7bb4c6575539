//! Each scalar function in OpenCL C, with NumPy's meaning.
//!
//! A formula is statements that set `y` from `a`, `b` and `c`. `T` is the type of `a`, and `W` an
//! unsigned type at least as wide, in which arithmetic wraps where C leaves it undefined.

use partita_base::{BinaryFn, DType, Func, Kind, Scalar, UnaryFn};

pub(crate) fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "uchar",
        DType::I8 => "char",
        DType::I16 => "short",
        DType::I32 => "int",
        DType::I64 => "long",
        DType::U16 => "ushort",
        DType::U32 => "uint",
        DType::U64 => "ulong",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::C64 | DType::C128 => unreachable!("no device takes complex numbers"),
    }
}

/// A value as an entry of a table.
pub(crate) fn bits(value: Scalar) -> i64 {
    match value.dtype() {
        DType::F32 => (value.to_f64() as f32).to_bits().into(),
        DType::F64 => value.to_f64().to_bits() as i64,
        _ => value.to_int() as i64,
    }
}

/// The expression that undoes [`bits`].
pub(crate) fn from_bits(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::F32 => format!("as_float((uint){bits})"),
        DType::F64 => format!("as_double({bits})"),
        _ => format!("({}){bits}", c_type(dtype)),
    }
}

/// A block that sets `target` to `func` of the expressions `args`.
pub(crate) fn assign(target: &str, func: Func, args: &[(String, DType)]) -> String {
    let dtypes: Vec<DType> = args.iter().map(|&(_, dtype)| dtype).collect();
    let (dtype, result) = (dtypes[0], func.result(&dtypes).expect("the program was checked"));
    let formula = match func {
        Func::Unary(func) if dtype.is_float() => float_unary(func),
        Func::Unary(func) => integer_unary(func, dtype).into(),
        Func::Binary(func) if dtype.is_float() => float_binary(func, dtype),
        Func::Binary(func) => integer_binary(func, dtype),
        Func::Select => "y = a ? b : c;".into(),
        Func::Cast(to) => cast(dtype, to).into(),
    };
    let wide = if dtype.size() == 8 { "ulong" } else { "uint" };
    let mut text = format!("{{ typedef {} T; typedef {wide} W; ", c_type(dtype));
    for (name, (value, dtype)) in ["a", "b", "c"].into_iter().zip(args) {
        text += &format!("{} {name} = {value}; ", c_type(*dtype));
    }
    text + &format!("{} y; {formula} {target} = y; }}\n", c_type(result))
}

fn cast(from: DType, to: DType) -> &'static str {
    match to.kind() {
        Kind::Bool => "y = a != 0;",
        // What does not fit becomes what x86-64 makes of it, as in `Scalar::cast`.
        Kind::Signed | Kind::Unsigned if from.is_float() => match to {
            DType::U64 => {
                "y = a >= 0x1p64f ? 0 : a >= 0x1p63f ? convert_ulong_sat(a)
                    : (ulong)(isnan(a) ? LONG_MIN : convert_long_sat(a));"
            }
            DType::U32 => {
                "y = a >= 0x1p32f ? 0 : a >= 0x1p31f ? convert_uint_sat(a)
                    : (uint)(isnan(a) ? INT_MIN : convert_int_sat(a));"
            }
            DType::I64 => "y = a < 0x1p63f ? convert_long_sat(a) : LONG_MIN;",
            _ => "y = a < 0x1p31f ? convert_int_sat(a) : INT_MIN;",
        },
        Kind::Signed | Kind::Unsigned | Kind::Float | Kind::Complex => "y = a;",
    }
}

fn integer_unary(func: UnaryFn, dtype: DType) -> &'static str {
    use UnaryFn::*;
    match func {
        Neg => "y = -(W)a;",
        Abs => "y = a < 0 ? -(W)a : (W)a;",
        Sign => "y = (a > 0) - (a < 0);",
        Not if dtype == DType::Bool => "y = !a;",
        Not => "y = ~a;",
        BitCount => "y = popcount(a < 0 ? -(W)a : (W)a);",
        Conj | Real | Imag | Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p
        | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh
        | Floor | Ceil | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit | Erf | Erfc
        | LogGamma | Mantissa | Exponent => unreachable!("the program was checked"),
    }
}

fn integer_binary(func: BinaryFn, dtype: DType) -> String {
    use BinaryFn::*;
    const GCD: &str = "W m = a < 0 ? -(W)a : (W)a, n = b < 0 ? -(W)b : (W)b, g = m;
        for (W h = n; h != 0;) { W rest = g % h; g = h; h = rest; }";
    let is_signed = dtype.kind() == Kind::Signed;
    // Dividing the least integer by -1 traps on some devices, as dividing by 0 does.
    let divisor =
        if is_signed { "T d = b == 0 || b == -1 ? 1 : b;" } else { "T d = b == 0 ? 1 : b;" };
    let rounds_up = "(a % d != 0 && (a < 0) != (b < 0))";
    let formula = match func {
        Add if dtype == DType::Bool => "y = a | b;",
        Add => "y = (W)a + (W)b;",
        Sub => "y = (W)a - (W)b;",
        Mul => "y = (W)a * (W)b;",
        FloorDiv => &format!("{divisor} y = b == 0 ? 0 : b != d ? -(W)a : (W)(a / d - {rounds_up});"),
        Mod => &format!("{divisor} y = a % d + ({rounds_up} ? b : 0);"),
        Fmod => &format!("{divisor} y = a % d;"),
        Pow => {
            "W power = b >= 0, base = a;
            for (W rest = b < 0 ? 0 : b; rest != 0; rest >>= 1, base *= base) if (rest & 1) power *= base;
            y = power;"
        }
        Min | Fmin => "y = a < b ? a : b;",
        Max | Fmax => "y = a > b ? a : b;",
        Gcd => &format!("{GCD} y = g;"),
        Lcm => &format!("{GCD} y = m / (g == 0 ? 1 : g) * n;"),
        And => "y = a & b;",
        Or => "y = a | b;",
        Xor => "y = a ^ b;",
        Shl => "y = (W)b < 8 * sizeof(T) ? (W)a << b : 0;",
        Shr => "y = (W)b < 8 * sizeof(T) ? a >> b : -(a < 0);",
        Eq => "y = a == b;",
        Ne => "y = a != b;",
        Lt => "y = a < b;",
        Le => "y = a <= b;",
        Div | Atan2 | Hypot | CopySign | NextAfter | Ldexp | LogAddExp | LogAddExp2 | Complex => {
            unreachable!("the program was checked")
        }
    };
    formula.into()
}

fn float_unary(func: UnaryFn) -> String {
    use UnaryFn::*;
    let formula = match func {
        Neg => "y = -a;",
        Abs => "y = fabs(a);",
        Sign => "y = isnan(a) ? a : (T)((a > 0) - (a < 0));",
        Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Tan | Sinh
        | Cosh | Tanh | Floor | Ceil | Trunc | Rint | Erf | Erfc => {
            &format!("y = {}(a);", func.name())
        }
        Asin | Acos | Atan | Asinh | Acosh | Atanh => {
            &format!("y = {}(a);", func.name().replace("arc", "a"))
        }
        IsNan | IsInf | IsFinite | SignBit => &format!("y = {}(a) != 0;", func.name()),
        LogGamma => "y = isinf(a) ? a : lgamma(a);",
        Mantissa => "int exponent; y = isfinite(a) && a != 0 ? frexp(a, &exponent) : a;",
        Exponent => "y = 0; if (isfinite(a)) frexp(a, &y);",
        Not | BitCount | Conj | Real | Imag => unreachable!("the program was checked"),
    };
    formula.into()
}

fn float_binary(func: BinaryFn, dtype: DType) -> String {
    use BinaryFn::*;
    let suffix = if dtype == DType::F32 { "_F" } else { "" };
    let formula = match func {
        Add => "y = a + b;",
        Sub => "y = a - b;",
        Mul => "y = a * b;",
        Div => "y = a / b;",
        FloorDiv => {
            "T rest = fmod(a, b), quotient = (a - rest) / b;
            if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
            y = floor(quotient);
            if (quotient - y > 0.5f) y += 1;
            if (quotient == 0) y = copysign((T)0, a / b);
            if (b == 0) y = a / b;"
        }
        Mod => {
            "y = fmod(a, b); if (y == 0) y = copysign((T)0, b); else if ((y < 0) != (b < 0)) y += b;"
        }
        Fmod => "y = fmod(a, b);",
        Pow => "y = pow(a, b);",
        Min => "y = a < b || isnan(a) ? a : b;",
        Max => "y = a > b || isnan(a) ? a : b;",
        Fmin => "y = a < b || isnan(b) ? a : b;",
        Fmax => "y = a > b || isnan(b) ? a : b;",
        Atan2 => "y = atan2(a, b);",
        Hypot => "y = hypot(a, b);",
        CopySign => "y = copysign(a, b);",
        NextAfter => "y = a == b ? b : nextafter(a, b);",
        Ldexp => "y = ldexp(a, isnan(b) ? 0 : (int)clamp(b, (T)-4096, (T)4096));",
        LogAddExp => {
            &format!("y = a == b ? a + M_LN2{suffix} : fmax(a, b) + log1p(exp(-fabs(a - b)));")
        }
        LogAddExp2 => &format!(
            "y = a == b ? a + 1 : fmax(a, b) + log1p(exp2(-fabs(a - b))) * M_LOG2E{suffix};"
        ),
        Eq => "y = a == b;",
        Ne => "y = a != b;",
        Lt => "y = a < b;",
        Le => "y = a <= b;",
        Gcd | Lcm | And | Or | Xor | Shl | Shr | Complex => unreachable!("the program was checked"),
    };
    formula.into()
}
