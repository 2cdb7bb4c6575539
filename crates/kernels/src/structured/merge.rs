//! One stretch of the merge of sorted runs, so that cores and ranks can share a sort.

use num_complex::Complex64;
use partita_base::{DType, Layout};
use partita_dense::prefetch;

use super::number::{Keyed, Number, with_integer};
use super::ordinals::unpacked;
use super::stack::{as_column, as_rows, for_each_matrix};
use super::{Body, require};

/// So many elements are merged at a time, in cache, or so many for each run if that is more.
const SEGMENT: usize = 1 << 13;
const SEGMENT_OF_RUN: usize = 1 << 6;
/// Keys are asked for so many places before they are read.
const AHEAD: usize = 32;
const POSITION_BITS: u32 = 40;

/// A key, and the run and the position that it came from.
type Item<K> = (K, u64);

trait Key: Copy + Default + Ord + Into<u128> {}
impl Key for u64 {}
impl Key for u128 {}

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
        DType::F32 => bind(layouts, len, f32::key),
        DType::F64 => bind(layouts, len, f64::key),
        DType::C128 if keys.is_none() => bind::<Complex64, _>(layouts, len, unpacked),
        dtype => with_integer!(dtype, T => bind(layouts, len, T::key), None),
    }
}

fn bind<T: Number, K: Key>(
    (runs, first, keys, out): (&Layout, &Layout, Option<&Layout>, &Layout),
    len: usize,
    key: impl Fn(T) -> K + Copy + Send + Sync + 'static,
) -> Option<Body> {
    let (run, width) = (runs.shape[1], *out.shape.last()?);
    let ends: Vec<_> = (0..runs.shape[0]).map(|at| len.saturating_sub(at * run).min(run)).collect();
    let count = out.shape.iter().product::<usize>();
    // Gives the row and the column of each element of the result in turn.
    let after = move |&(row, column): &(usize, usize)| {
        Some(if column + 1 == width { (row + 1, 0) } else { (row, column + 1) })
    };
    let places = move || std::iter::successors(Some((0, 0)), after);
    let Some(keys) = keys else {
        return for_each_matrix([runs, first, out], move |[runs, first, out], _| {
            let (runs, out, mut places) = (runs.view::<T>(), out.view::<T>(), places());
            let wanted = (first.view::<i64>().get(0, 0) as usize, count);
            merged(
                &ends,
                wanted,
                (
                    move |at, i| key(runs.get(at, i)),
                    move |at, i| prefetch(runs.address(at, i + 4 * AHEAD)),
                ),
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
        let position =
            move |at: usize, i| (runs.get(at, i) as usize).saturating_add(at * run).min(len - 1);
        let wanted = (first.view::<i64>().get(0, 0) as usize, count);
        merged(
            &ends,
            wanted,
            (
                move |at, i| key(keys.get(0, position(at, i))),
                move |at, i: usize| {
                    prefetch(keys.address(0, position(at, (i + AHEAD).min(run - 1))))
                },
            ),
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

fn origin<K>((_, place): Item<K>) -> (usize, usize) {
    ((place >> POSITION_BITS) as usize, (place & ((1 << POSITION_BITS) - 1)) as usize)
}

/// Delivers `count` items of the merge, from the `first` on. Of equal keys, an earlier run's come first.
fn merged<K: Key>(
    ends: &[usize],
    (first, count): (usize, usize),
    (key, ask_ahead): (impl Fn(usize, usize) -> K + Copy, impl Fn(usize, usize) + Copy),
    mut deliver: impl FnMut(&[Item<K>]),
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
            items.extend((start..end).map(move |i| {
                ask_ahead(at, i);
                (key(at, i), (at as u64) << POSITION_BITS | i as u64)
            }));
        }
        merge_all(&mut items, &mut spare, &mut borders);
        deliver(&items);
        from = until;
    }
}

/// Where each run stands once the next `count` items have been taken.
fn advanced<K: Key>(
    from: &[usize],
    ends: &[usize],
    count: usize,
    key: &dyn Fn(usize, usize) -> K,
) -> Vec<usize> {
    let taken =
        |until: &[usize]| until.iter().zip(from).map(|(end, start)| end - start).sum::<usize>();
    let reach = |(&start, &end): (&usize, &usize)| end.min(start.saturating_add(count));
    let (mut low, mut high) = (from.to_vec(), from.iter().zip(ends).map(reach).collect::<Vec<_>>());
    // The keys from `low` to `high` are those from `least` to `most`, among which is the last one's.
    let (mut least, mut most, mut cuts) = (0, u128::MAX >> (128 - 8 * size_of::<K>()), low.clone());
    while least < most && taken(&high) > count {
        let middle = least + (most - least) / 2;
        for (at, cut) in cuts.iter_mut().enumerate() {
            let (mut start, mut end) = (low[at], high[at]);
            while start < end {
                let i = start.midpoint(end);
                if key(at, i).into() <= middle { start = i + 1 } else { end = i }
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
fn merge_all<K: Key>(items: &mut Vec<Item<K>>, spare: &mut Vec<Item<K>>, borders: &mut Vec<usize>) {
    spare.resize(items.len(), Item::default());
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
fn merge_two<K: Key>(a: &[Item<K>], b: &[Item<K>], out: &mut [Item<K>]) {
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
