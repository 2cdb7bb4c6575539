//! The loops for bools. Any byte but 0 is true, as in NumPy: Pillow's images have 255.

use num_complex::Complex as Pair;
use partita_base::{BinaryFn, DType, ReduceOp};
use partita_dense::Simd;

use crate::map::interpreter::loops::{Loop, binary, reduce, unary};

fn bit(a: u8) -> u8 {
    a.min(1)
}

fn both(a: u8, b: u8) -> u8 {
    bit(a.min(b))
}

fn either(a: u8, b: u8) -> u8 {
    bit(a | b)
}

fn differ(a: u8, b: u8) -> u8 {
    bit(a) ^ bit(b)
}

pub(super) fn bool_binary(func: BinaryFn, simd: Simd) -> Option<Loop> {
    use BinaryFn::*;
    Some(match func {
        And | Mul | Min | Fmin => binary(simd, both),
        Or | Add | Max | Fmax => binary(simd, either),
        Xor | Ne => binary(simd, differ),
        Eq => binary(simd, |a, b| differ(a, b) ^ 1),
        Lt => binary(simd, |a, b| u8::from(bit(a) < bit(b))),
        Le => binary(simd, |a, b| u8::from(bit(a) <= bit(b))),
        Sub | Div | FloorDiv | Mod | Fmod | Pow | Atan2 | Hypot | CopySign | NextAfter | Ldexp
        | LogAddExp | LogAddExp2 | Gcd | Lcm | Shl | Shr | Complex => return None,
    })
}

pub(super) fn bool_reduce(op: ReduceOp, simd: Simd) -> Loop {
    match op {
        ReduceOp::And | ReduceOp::Prod | ReduceOp::Min | ReduceOp::Fmin => reduce(simd, u8::min),
        ReduceOp::Or | ReduceOp::Sum | ReduceOp::Max | ReduceOp::Fmax => reduce(simd, u8::max),
        ReduceOp::Xor => reduce(simd, differ),
    }
}

pub(super) fn bool_cast(target: DType, simd: Simd) -> Loop {
    match target {
        DType::Bool | DType::I8 | DType::U8 => unary(simd, bit),
        DType::I16 | DType::U16 => unary(simd, |a| i16::from(bit(a))),
        DType::I32 | DType::U32 => unary(simd, |a| i32::from(bit(a))),
        DType::I64 | DType::U64 => unary(simd, |a| i64::from(bit(a))),
        DType::F32 => unary(simd, |a| f32::from(bit(a))),
        DType::F64 => unary(simd, |a| f64::from(bit(a))),
        DType::C64 => unary(simd, |a| Pair::new(f32::from(bit(a)), 0.0)),
        DType::C128 => unary(simd, |a| Pair::new(f64::from(bit(a)), 0.0)),
    }
}
