//! Random numbers, drawn one after another.

use partita_base::{ArrayType, DType, Scalar, pcg64};

use super::Tensor;

pub(super) fn pcg64(words: &Tensor, ty: ArrayType) -> Tensor {
    let word = |at| words.get(at).to_int() as u128;
    let (mut state, increment) = (word(0) << 64 | word(1), word(2) << 64 | word(3));
    let mut kept = (word(4) != 0).then(|| word(5) as u32);
    let mut next_word = || {
        state = state.wrapping_mul(pcg64::MULTIPLIER).wrapping_add(increment);
        pcg64::word(state)
    };
    let dtype = ty.dtype;
    Tensor::from_fn(ty, |_| {
        if dtype == DType::F64 {
            return Scalar::from_f64(dtype, pcg64::double(next_word()));
        }
        let half = kept.take().unwrap_or_else(|| {
            let both = next_word();
            kept = Some((both >> 32) as u32);
            both as u32
        });
        Scalar::from_f64(dtype, pcg64::single(half).into())
    })
}
