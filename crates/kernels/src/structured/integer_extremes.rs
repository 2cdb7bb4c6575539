//! The position of the largest or least integer of a gapless row.

use partita_dense::Simd;

/// The bytes whose extreme is found at once, with vectors. Only the best such run is searched.
const RUN_BYTES: usize = 4096;
const SEARCHED: usize = 32;

/// Takes a row that is not empty, and the value that nothing can beat.
pub(super) type Search<T> = fn(&[T], T) -> usize;

pub(super) fn search<T: Copy + Ord>(max: bool) -> Search<T> {
    if max { compiled::<T, true>() } else { compiled::<T, false>() }
}

fn compiled<T: Copy + Ord, const MAX: bool>() -> Search<T> {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn avx2<T: Copy + Ord, const MAX: bool>(row: &[T], unbeaten: T) -> usize {
        first_extreme::<T, MAX>(row, unbeaten)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
    fn avx512<T: Copy + Ord, const MAX: bool>(row: &[T], unbeaten: T) -> usize {
        first_extreme::<T, MAX>(row, unbeaten)
    }

    match Simd::chosen() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has these instructions.
        Ok(Simd::Avx512) => |row, unbeaten| unsafe { avx512::<T, MAX>(row, unbeaten) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: likewise.
        Ok(Simd::Avx2) => |row, unbeaten| unsafe { avx2::<T, MAX>(row, unbeaten) },
        _ => first_extreme::<T, MAX>,
    }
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
