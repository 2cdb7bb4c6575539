//! One stretch of the merge of sorted runs, so that cores and ranks can share a sort.

use partita_base::{DType, Layout};

use super::number::{Keyed, with_integer};
use super::stack::{as_column, as_rows, for_each_matrix};
use super::{Body, require};

/// So many elements are merged at a time, in cache, or so many for each run if that is more.
const SEGMENT: usize = 1 << 13;
const SEGMENT_OF_RUN: usize = 1 << 6;
const POSITION_BITS: u32 = 40;

/// A key, and the run and the position that it came from.
type Item = (u64, u64);

pub(super) fn merge(operands: &[Layout], len: usize) -> Option<Body> {
    let (runs, first, keys, out) = match operands {
        [runs, first, out] => (runs, first, None, out),
        [runs, first, keys, out] => (runs, first, Some(keys), out),
        _ => return None,
    };
    let &[count, run] = &runs.shape[..] else { return None };
    require(first.dtype == DType::I64 && first.shape.is_empty() && out.dtype == runs.dtype)?;
    require(len <= count.checked_mul(run)? && run >> POSITION_BITS == 0 && count < 1 << 24)?;
    require(keys.is_none_or(|keys| keys.shape[..] == [len] && runs.dtype == DType::I64))?;
    let (first, out) = (as_rows(&as_column(first))?, as_rows(out)?);
    let keys = keys.and_then(as_rows);
    let layouts = (runs, &first, keys.as_ref(), &out);
    match keys.as_ref().unwrap_or(runs).dtype {
        DType::F32 => bind::<f32>(layouts, len),
        DType::F64 => bind::<f64>(layouts, len),
        dtype => with_integer!(dtype, T => bind::<T>(layouts, len), None),
    }
}

fn bind<T: Keyed>(
    (runs, first, keys, out): (&Layout, &Layout, Option<&Layout>, &Layout),
    len: usize,
) -> Option<Body> {
    let (run, width) = (runs.shape[1], *out.shape.last()?);
    let ends: Vec<_> = (0..runs.shape[0]).map(|at| len.saturating_sub(at * run).min(run)).collect();
    let count = out.shape.iter().product::<usize>();
    // Gives the row and the column of each element of the result in turn.
    let places = move || (0..).flat_map(move |row| (0..width).map(move |column| (row, column)));
    let Some(keys) = keys else {
        return for_each_matrix([runs, first, out], move |[runs, first, out], _| {
            let (runs, out, mut places) = (runs.view::<T>(), out.view::<T>(), places());
            let wanted = (first.view::<i64>().get(0, 0) as usize, count);
            merged(
                &ends,
                wanted,
                |at, i| runs.get(at, i).key(),
                |items| {
                    for (&item, (row, column)) in items.iter().zip(&mut places) {
                        let (at, i) = origin(item);
                        out.set(row, column, runs.get(at, i));
                    }
                },
            );
            Ok(())
        });
    };
    for_each_matrix([runs, first, keys, out], move |[runs, first, keys, out], _| {
        let (runs, keys, mut places) = (runs.view::<i64>(), keys.view::<T>(), places());
        let position = |at, i| (runs.get(at, i) as usize).saturating_add(at * run).min(len - 1);
        let wanted = (first.view::<i64>().get(0, 0) as usize, count);
        merged(
            &ends,
            wanted,
            |at, i| keys.get(0, position(at, i)).key(),
            |items| {
                for (&item, (row, column)) in items.iter().zip(&mut places) {
                    let (at, i) = origin(item);
                    out.view().set(row, column, position(at, i) as i64);
                }
            },
        );
        Ok(())
    })
}

fn origin((_, place): Item) -> (usize, usize) {
    ((place >> POSITION_BITS) as usize, (place & ((1 << POSITION_BITS) - 1)) as usize)
}

/// Delivers `count` items of the merge, from the `first` on. Of equal keys, an earlier run's come first.
fn merged(
    ends: &[usize],
    (first, count): (usize, usize),
    key: impl Fn(usize, usize) -> u64,
    mut deliver: impl FnMut(&[Item]),
) {
    let segment = SEGMENT.max(SEGMENT_OF_RUN * ends.len());
    let mut from = advanced(&vec![0; ends.len()], ends, first, &key);
    let [mut items, mut spare] = [(); 2].map(|()| Vec::with_capacity(segment.min(count)));
    let mut borders = Vec::with_capacity(ends.len());
    for done in (0..count).step_by(segment) {
        let until = advanced(&from, ends, segment.min(count - done), &key);
        items.clear();
        borders.clear();
        for (at, (&start, &end)) in from.iter().zip(&until).enumerate() {
            borders.extend((start < end).then_some(items.len()));
            items.extend(
                (start..end).map(|i| (key(at, i), (at as u64) << POSITION_BITS | i as u64)),
            );
        }
        merge_all(&mut items, &mut spare, &mut borders);
        deliver(&items);
        from = until;
    }
}

/// Where each run stands once the next `count` items have been taken.
fn advanced(
    from: &[usize],
    ends: &[usize],
    count: usize,
    key: &dyn Fn(usize, usize) -> u64,
) -> Vec<usize> {
    let taken =
        |until: &[usize]| until.iter().zip(from).map(|(end, start)| end - start).sum::<usize>();
    let reach = |(&start, &end): (&usize, &usize)| end.min(start.saturating_add(count));
    let (mut low, mut high) = (from.to_vec(), from.iter().zip(ends).map(reach).collect::<Vec<_>>());
    // The keys from `low` to `high` are those from `least` to `most`, among which is the last one's.
    let (mut least, mut most, mut cuts) = (0, u64::MAX, low.clone());
    while least < most && taken(&high) > count {
        let middle = least + (most - least) / 2;
        for (at, cut) in cuts.iter_mut().enumerate() {
            let (mut start, mut end) = (low[at], high[at]);
            while start < end {
                let i = start.midpoint(end);
                if key(at, i) <= middle { start = i + 1 } else { end = i }
            }
            *cut = start;
        }
        if taken(&cuts) >= count {
            most = middle;
            high.copy_from_slice(&cuts);
        } else {
            least = middle + 1;
            low.copy_from_slice(&cuts);
        }
    }
    let mut left = count - taken(&low);
    for (start, end) in low.iter_mut().zip(high) {
        let more = left.min(end - *start);
        (*start, left) = (*start + more, left - more);
    }
    low
}

/// Merges neighbours among the runs that begin at `borders`, until one is left.
fn merge_all(items: &mut Vec<Item>, spare: &mut Vec<Item>, borders: &mut Vec<usize>) {
    spare.resize(items.len(), (0, 0));
    while borders.len() > 1 {
        let border = |at: usize| borders.get(at).copied().unwrap_or(items.len());
        for at in (0..borders.len()).step_by(2) {
            let [start, middle, end] = [at, at + 1, at + 2].map(border);
            merge_two(&items[start..middle], &items[middle..end], &mut spare[start..end]);
        }
        *borders = borders.iter().copied().step_by(2).collect();
        std::mem::swap(items, spare);
    }
}

/// From both ends at once while that is safe, since each step must wait for the last one's load.
fn merge_two(a: &[Item], b: &[Item], out: &mut [Item]) {
    use std::hint::select_unpredictable;
    let (mut i, mut j, mut a_end, mut b_end) = (0, 0, a.len(), b.len());
    while i + 1 < a_end && j + 1 < b_end {
        let takes_b = b[j].0 < a[i].0;
        out[i + j] = *select_unpredictable(takes_b, &b[j], &a[i]);
        (i, j) = (i + usize::from(!takes_b), j + usize::from(takes_b));
        let takes_a = b[b_end - 1].0 < a[a_end - 1].0;
        out[a_end + b_end - 1] = *select_unpredictable(takes_a, &a[a_end - 1], &b[b_end - 1]);
        (a_end, b_end) = (a_end - usize::from(takes_a), b_end - usize::from(!takes_a));
    }
    while i < a_end || j < b_end {
        let takes_b = i == a_end || j < b_end && b[j].0 < a[i].0;
        out[i + j] = if takes_b { b[j] } else { a[i] };
        (i, j) = (i + usize::from(!takes_b), j + usize::from(takes_b));
    }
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
        _ => None,
    }
}
