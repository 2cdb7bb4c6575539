//! Each scalar function in C that both OpenCL and CUDA take, with NumPy's meaning.
//!
//! A formula is statements that set `y` from `a`, `b` and `c`. `T` is the type of `a`, or of its
//! parts, and `W` an unsigned type at least as wide, in which arithmetic wraps where C leaves it
//! undefined.

use std::f64::consts::{LN_2, LOG2_E};

use partita_base::{BinaryFn, DType, Func, Kind, Scalar, UnaryFn};

use super::complex;

pub(crate) fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "uchar",
        DType::I8 => "schar",
        DType::I16 => "short",
        DType::I32 => "int",
        DType::I64 => "long",
        DType::U16 => "ushort",
        DType::U32 => "uint",
        DType::U64 => "ulong",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::C64 => "cfloat",
        DType::C128 => "cdouble",
    }
}

/// The names and numbers in some C.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
}

/// A value as entries of a table: one for each of its parts.
pub(crate) fn bits(value: Scalar) -> Vec<i64> {
    let (dtype, number) = (value.dtype(), value.to_complex());
    let parts = [number.re, number.im].into_iter().take(1 + usize::from(dtype.is_complex()));
    match dtype.real() {
        DType::F32 => parts.map(|part| (part as f32).to_bits().into()).collect(),
        DType::F64 => parts.map(|part| part.to_bits() as i64).collect(),
        _ => vec![value.to_int() as i64],
    }
}

/// The initialiser that undoes [`bits`], from the expression for each entry in turn.
pub(crate) fn from_bits(dtype: DType, entry: &mut dyn FnMut() -> String) -> String {
    match dtype {
        DType::C64 | DType::C128 => {
            let [re, im] = [(); 2].map(|()| from_bits(dtype.real(), entry));
            format!("{{{re}, {im}}}")
        }
        DType::F32 => format!("as_float((uint){})", entry()),
        DType::F64 => format!("as_double((long){})", entry()),
        _ => format!("({}){}", c_type(dtype), entry()),
    }
}

/// A block that sets `target` to `func` of the expressions `args`.
pub(crate) fn assign(target: &str, func: Func, args: &[(String, DType)]) -> String {
    let dtypes: Vec<DType> = args.iter().map(|&(_, dtype)| dtype).collect();
    let (dtype, result) = (dtypes[0], func.result(&dtypes).expect("the program was checked"));
    let formula = match func {
        Func::Unary(func) if dtype.is_complex() => complex::unary(func).into(),
        Func::Unary(func) if dtype.is_float() => float_unary(func),
        Func::Unary(func) => integer_unary(func, dtype),
        Func::Binary(func) if dtype.is_complex() => complex::binary(func).into(),
        Func::Binary(func) if dtype.is_float() => float_binary(func, dtype),
        Func::Binary(func) => integer_binary(func, dtype),
        Func::Select => "y = a ? b : c;".into(),
        Func::Cast(to) => cast(dtype, to),
    };
    let wide = if dtype.size() == 8 { "ulong" } else { "uint" };
    let mut text = String::from("{ ");
    // NVRTC warns of a name that is never used.
    for (name, meaning) in [("T", c_type(dtype.real())), ("W", wide)] {
        if words(&formula).any(|word| word == name) {
            text += &format!("typedef {meaning} {name}; ");
        }
    }
    for (name, (value, dtype)) in ["a", "b", "c"].into_iter().zip(args) {
        let as_bit = if *dtype == DType::Bool { "!!" } else { "" };
        text += &format!("{} {name} = {as_bit}({value}); ", c_type(*dtype));
    }
    text + &format!("{} y; {formula} {target} = y; }}\n", c_type(result))
}

fn cast(from: DType, to: DType) -> String {
    let (x, im) = if from.is_complex() { ("a.re", "a.im") } else { ("a", "0") };
    match to.kind() {
        Kind::Bool if from.is_complex() => "y = a.re != 0 || a.im != 0;".into(),
        Kind::Bool => "y = a != 0;".into(),
        // What does not fit becomes what x86-64 makes of it, as in `Scalar::cast`.
        Kind::Signed | Kind::Unsigned if from.is_inexact() => {
            let (ty, bits) = if to.size() == 8 { ("long", 63) } else { ("int", 31) };
            let (half, least) = (format!("0x1p{bits}f"), format!("({ty})((u{ty})1 << {bits})"));
            let signed = format!("{x} >= -{half} && {x} < {half} ? ({ty}){x} : {least}");
            match to {
                DType::U32 | DType::U64 => format!(
                    "y = {x} >= 2 * {half} ? 0 : {x} >= {half} ? (u{ty}){x} : (u{ty})({signed});"
                ),
                _ => format!("y = {signed};"),
            }
        }
        Kind::Complex => format!("y.re = {x}; y.im = {im};"),
        Kind::Signed | Kind::Unsigned | Kind::Float => format!("y = {x};"),
    }
}

/// The absolute value of the integer `x`, as a `W`.
fn magnitude(x: &str, dtype: DType) -> String {
    match dtype.kind() == Kind::Signed {
        true => format!("({x} < 0 ? -(W){x} : (W){x})"),
        false => format!("(W){x}"),
    }
}

fn integer_unary(func: UnaryFn, dtype: DType) -> String {
    use UnaryFn::*;
    let formula = match func {
        Neg => "y = -(W)a;",
        Abs => &format!("y = {};", magnitude("a", dtype)),
        Sign if dtype.kind() == Kind::Signed => "y = (a > 0) - (a < 0);",
        Sign => "y = a != 0;",
        Not if dtype == DType::Bool => "y = !a;",
        Not => "y = ~a;",
        Bits if dtype.size() == 4 => "y = as_float(a);",
        Bits => "y = as_double((long)a);",
        BitCount => &format!("y = popcount({});", magnitude("a", dtype)),
        Conj | Real | Imag | Sqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p
        | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh
        | Floor | Ceil | Trunc | Rint | IsNan | IsInf | IsFinite | SignBit | Erf | Erfc
        | LogGamma | Mantissa | Exponent => unreachable!("the program was checked"),
    };
    formula.into()
}

fn integer_binary(func: BinaryFn, dtype: DType) -> String {
    use BinaryFn::*;
    let [m, n] = ["a", "b"].map(|x| magnitude(x, dtype));
    let gcd = format!(
        "W m = {m}, n = {n}, g = m; for (W h = n; h != 0;) {{ W rest = g % h; g = h; h = rest; }}"
    );
    let is_signed = dtype.kind() == Kind::Signed;
    // Dividing the least integer by -1 traps on some devices, as dividing by 0 does.
    let divisor = "T d = b == 0 || b == -1 ? 1 : b;";
    let rounds_up = "(a % d != 0 && (a < 0) != (b < 0))";
    let powers =
        "for (W base = a; rest != 0; rest >>= 1, base *= base) if (rest & 1) power *= base;";
    let formula = match func {
        Add if dtype == DType::Bool => "y = a | b;",
        Add => "y = (W)a + (W)b;",
        Sub => "y = (W)a - (W)b;",
        Mul => "y = (W)a * (W)b;",
        FloorDiv if is_signed => {
            &format!("{divisor} y = b == 0 ? 0 : b != d ? -(W)a : (W)(a / d - {rounds_up});")
        }
        FloorDiv => "y = b == 0 ? 0 : a / (b == 0 ? 1 : b);",
        Mod if is_signed => &format!("{divisor} y = a % d + ({rounds_up} ? b : 0);"),
        Fmod if is_signed => &format!("{divisor} y = a % d;"),
        Mod | Fmod => "y = a % (b == 0 ? 1 : b);",
        Pow if is_signed => &format!("W power = b >= 0, rest = b < 0 ? 0 : b; {powers} y = power;"),
        Pow => &format!("W power = 1, rest = b; {powers} y = power;"),
        Min | Fmin => "y = a < b ? a : b;",
        Max | Fmax => "y = a > b ? a : b;",
        Gcd => &format!("{gcd} y = g;"),
        Lcm => &format!("{gcd} y = m / (g == 0 ? 1 : g) * n;"),
        And => "y = a & b;",
        Or => "y = a | b;",
        Xor => "y = a ^ b;",
        Shl => "y = (W)b < 8 * sizeof(T) ? (W)a << b : 0;",
        Shr if is_signed => "y = (W)b < 8 * sizeof(T) ? a >> b : -(a < 0);",
        Shr => "y = (W)b < 8 * sizeof(T) ? a >> b : 0;",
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
        Bits => "union { T number; W bits; } both; both.number = a; y = both.bits;",
        Exponent => "y = 0; if (isfinite(a)) frexp(a, &y);",
        Not | BitCount | Conj | Real | Imag => unreachable!("the program was checked"),
    };
    formula.into()
}

fn float_binary(func: BinaryFn, dtype: DType) -> String {
    use BinaryFn::*;
    let suffix = if dtype == DType::F32 { "f" } else { "" };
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
        Ldexp => "y = ldexp(a, isnan(b) ? 0 : (int)fmin(fmax(b, (T)-4096), (T)4096));",
        LogAddExp => {
            &format!("y = a == b ? a + {LN_2}{suffix} : fmax(a, b) + log1p(exp(-fabs(a - b)));")
        }
        LogAddExp2 => &format!(
            "y = a == b ? a + 1 : fmax(a, b) + log1p(exp2(-fabs(a - b))) * {LOG2_E}{suffix};"
        ),
        Eq => "y = a == b;",
        Ne => "y = a != b;",
        Lt => "y = a < b;",
        Le => "y = a <= b;",
        Complex => "y.re = a; y.im = b;",
        Gcd | Lcm | And | Or | Xor | Shl | Shr => unreachable!("the program was checked"),
    };
    formula.into()
}
