//! AVX2 and AVX-512.

mod emit;
mod encode;
mod lane;
mod loops;
pub(crate) mod opcodes;
#[cfg(test)]
mod tests;

use partita_dense::Simd;

pub(crate) use self::encode::{Encoder, Place};
pub(crate) use self::loops::assemble;
use super::registers::{FIRST_MASK, Register};

/// The registers that hold operands' addresses. Further operands have theirs in the frame.
pub(crate) const BASES: [Register; 11] = [3, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// The registers that the instruction set has. The first mask register cannot pick lanes.
pub(crate) fn available(simd: Simd) -> u64 {
    if simd == Simd::Avx512 { ((1 << 40) - 1) & !(1 << FIRST_MASK) } else { 0xFFFF }
}

/// Nothing to do: the processor keeps its instruction cache up to date.
pub(crate) fn publish(_code: &[u8]) {}
