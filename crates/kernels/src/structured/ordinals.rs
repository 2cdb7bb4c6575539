//! Forms of a row's elements in which no two that differ are equal, for a sort over ranks.

use num_complex::Complex64;
use partita_base::{DType, Layout};

use super::number::{Keyed, with_integer};
use super::stack::{as_column, as_rows, for_each_matrix};
use super::{Body, require};

/// The key of a pair, and then its position.
pub(super) fn unpacked(pair: Complex64) -> u128 {
    !(u128::from(pair.re.to_bits()) << 64 | u128::from(pair.im.to_bits()))
}

/// See [`partita_base::Kernel::Pair`].
pub(super) fn pair([values, order, first, out]: &[Layout; 4]) -> Option<Body> {
    let &[len @ (1..)] = &values.shape[..] else { return None };
    require(order.shape == values.shape && out.shape == values.shape && first.shape.is_empty())?;
    require([order.dtype, first.dtype, out.dtype] == [DType::I64, DType::I64, DType::C128])?;
    let layouts = [values, order, &as_column(first), out].map(as_rows);
    let [Some(values), Some(order), Some(first), Some(out)] = &layouts else { return None };
    let layouts = [values, order, first, out];
    match values.dtype {
        DType::F32 => pairs::<f32>(layouts, len),
        DType::F64 => pairs::<f64>(layouts, len),
        dtype => with_integer!(dtype, T => pairs::<T>(layouts, len), None),
    }
}

fn pairs<T: Keyed>(layouts: [&Layout; 4], len: usize) -> Option<Body> {
    for_each_matrix(layouts, move |[values, order, first, out], _| {
        let first = first.view::<i64>().get(0, 0) as u64;
        out.view().fill_with(|_, i| {
            let at = (order.view::<i64>().get(0, i) as usize).min(len - 1);
            let words = [values.view::<T>().get(0, at).key(), first.wrapping_add(at as u64)];
            let [re, im] = words.map(|word| f64::from_bits(!word));
            Complex64::new(re, im)
        });
        Ok(())
    })
}

/// See [`partita_base::Kernel::Ordinal`].
pub(super) fn ordinal([from, to]: &[Layout; 2]) -> Option<Body> {
    require(from.shape == to.shape)?;
    let layouts = [&as_rows(from)?, &as_rows(to)?];
    macro_rules! convert {
        ($word:ty, $float:ty, $is_forward:expr) => {{
            const SIGN: $word = 1 << (<$word>::BITS - 1);
            // Negative NaNs would come first, so they are wrapped around to the end.
            const NANS: $word = (1 << (<$float>::MANTISSA_DIGITS - 1)) - 1;
            for_each_matrix(layouts, |[from, to], _| {
                to.view::<$word>().fill_with(|row, column| {
                    let word = from.view::<$word>().get(row, column);
                    if $is_forward {
                        (if word & SIGN == 0 { word | SIGN } else { !word }).wrapping_sub(NANS)
                    } else {
                        let word = word.wrapping_add(NANS);
                        if word & SIGN == 0 { !word } else { word ^ SIGN }
                    }
                });
                Ok(())
            })
        }};
    }
    match (from.dtype, to.dtype) {
        (DType::F64, DType::U64) => convert!(u64, f64, true),
        (DType::U64, DType::F64) => convert!(u64, f64, false),
        (DType::F32, DType::U32) => convert!(u32, f32, true),
        (DType::U32, DType::F32) => convert!(u32, f32, false),
        (DType::C128, DType::I64) => for_each_matrix(layouts, |[from, to], _| {
            to.view().fill_with(|row, column| unpacked(from.view().get(row, column)) as i64);
            Ok(())
        }),
        _ => None,
    }
}
