//! The position of the largest or least integer of a gapless row.

use super::vectorised::vectorised;

/// The bytes whose extreme is found at once, with vectors. Only the best such run is searched.
const RUN_BYTES: usize = 4096;
const SEARCHED: usize = 32;

/// The row is not empty, and nothing can beat `unbeaten`.
pub(super) fn search<T: Copy + Ord>(row: &[T], max: bool, unbeaten: T) -> usize {
    vectorised(
        #[inline(always)]
        move || match max {
            true => first_extreme::<T, true>(row, unbeaten),
            false => first_extreme::<T, false>(row, unbeaten),
        },
    )
}

#[inline(always)]
fn first_extreme<T: Copy + Ord, const MAX: bool>(row: &[T], unbeaten: T) -> usize {
    let run_len = RUN_BYTES / size_of::<T>();
    let (mut best, mut start) = (row[0], 0);
    for (i, run) in row.chunks(run_len).enumerate() {
        let mut extreme = best;
        for &value in run {
            extreme = if MAX { extreme.max(value) } else { extreme.min(value) };
        }
        if extreme != best {
            (best, start) = (extreme, i * run_len);
        }
        if best == unbeaten {
            break;
        }
    }
    for part in row[start..].as_chunks::<SEARCHED>().0 {
        let mut is_here = false;
        for &value in part {
            is_here |= value == best;
        }
        if is_here {
            break;
        }
        start += SEARCHED;
    }
    start + row[start..].iter().position(|&value| value == best).unwrap_or(0)
}
