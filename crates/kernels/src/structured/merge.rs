//! One stretch of the merge of sorted runs, so that cores and ranks can share a sort.

use num_complex::Complex64;
use partita_base::{DType, Layout};
use partita_dense::prefetch;

use super::lanes::{Laned, elements, read_lanes, write_lanes};
use super::number::{Keyed, with_integer};
use super::ordinals::unpacked;
use super::quicksort::{self, MERGED_BYTES};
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
    let dtype = keys.as_ref().unwrap_or(runs).dtype;
    let Some(keys) = keys else {
        let layouts = [runs, &first, &out];
        return match dtype {
            DType::F32 => merge_values::<f32>(layouts, len),
            DType::F64 => merge_values::<f64>(layouts, len),
            DType::C128 => merge_pairs(layouts, len),
            _ => with_integer!(dtype, T => merge_values::<T>(layouts, len), None),
        };
    };
    let layouts = [runs, &first, &keys, &out];
    match dtype {
        DType::F32 => merge_orders::<f32>(layouts, len),
        DType::F64 => merge_orders::<f64>(layouts, len),
        _ => with_integer!(dtype, T => merge_orders::<T>(layouts, len), None),
    }
}

/// How many of the `len` elements each run has.
fn ends_of(runs: &Layout, len: usize) -> Vec<usize> {
    let run = runs.shape[1];
    (0..runs.shape[0]).map(|at| len.saturating_sub(at * run).min(run)).collect()
}

/// The row and the column of each element of a result in turn.
fn places(width: usize) -> impl Iterator<Item = (usize, usize)> {
    let after = move |&(row, column): &(usize, usize)| {
        Some(if column + 1 == width { (row + 1, 0) } else { (row, column + 1) })
    };
    std::iter::successors(Some((0, 0)), after)
}

fn merge_values<T: Laned>(layouts: [&Layout; 3], len: usize) -> Option<Body> {
    let (ends, merge) = (ends_of(layouts[0], len), <T::Lane as quicksort::Key>::sorts().merge);
    let block = MERGED_BYTES / size_of::<T::Lane>();
    for_each_matrix(layouts, move |[runs, first, out], workspace| {
        let (runs, out) = (runs.view::<T>(), out.view::<T>());
        let wanted = (first.view::<i64>().get(0, 0) as usize, out.rows() * out.columns());
        let (mut lens, mut done) = (Vec::with_capacity(ends.len()), 0);
        for_each_segment(&ends, wanted, &|at, i| runs.get(at, i).key(), &mut |from, until| {
            let parts = (0..ends.len()).filter(|&at| from[at] < until[at]);
            let parts = parts.map(|at| runs.block(at..at + 1, from[at]..until[at]));
            let room = parts.clone().map(|it| it.columns().next_multiple_of(block)).sum();
            let (lanes, spare) = workspace.sort.lanes.take(2 * room).split_at_mut(room);
            let (mut start, mut is_blurred) = (0, false);
            lens.clear();
            for part in parts.clone() {
                let padded = &mut lanes[start..][..part.columns().next_multiple_of(block)];
                let (own, padding) = padded.split_at_mut(part.columns());
                is_blurred |= read_lanes(part, own);
                padding.fill(quicksort::Key::GREATEST);
                lens.push(part.columns());
                start += padded.len();
            }
            let mut sorted = merge_padded([lanes, spare], &mut lens, merge);
            if is_blurred {
                T::restore(parts.flat_map(elements), sorted);
            }
            while !sorted.is_empty() {
                let (row, column) = (done / out.columns(), done % out.columns());
                let (now, later) = sorted.split_at_mut(sorted.len().min(out.columns() - column));
                write_lanes(now, out.block(row..row + 1, column..column + now.len()));
                (sorted, done) = (later, done + now.len());
            }
        });
        Ok(())
    })
}

/// Merges neighbours among runs of these lengths until one is left. Each is filled up to whole
/// blocks with the greatest key.
fn merge_padded<'a, K: quicksort::Key>(
    [mut lanes, mut spare]: [&'a mut [K]; 2],
    lens: &mut Vec<usize>,
    merge: fn(&[K], &[K], &mut [K]),
) -> &'a mut [K] {
    let padded = |len: usize| len.next_multiple_of(MERGED_BYTES / size_of::<K>());
    while lens.len() > 1 {
        let (mut read, mut written) = (0, 0);
        for at in (0..lens.len()).step_by(2) {
            let (a, b) = (lens[at], lens.get(at + 1).copied().unwrap_or(0));
            let both = &lanes[read..][..padded(a) + padded(b)];
            let out = &mut spare[written..][..both.len()];
            match both.split_at(padded(a)) {
                (only, []) => out.copy_from_slice(only),
                (first, second) => merge(first, second, out),
            }
            lens[at / 2] = a + b;
            (read, written) = (read + both.len(), written + padded(a + b));
        }
        lens.truncate(lens.len().div_ceil(2));
        (lanes, spare) = (spare, lanes);
    }
    &mut lanes[..lens.first().copied().unwrap_or(0)]
}

fn merge_pairs(layouts: [&Layout; 3], len: usize) -> Option<Body> {
    let ends = ends_of(layouts[0], len);
    for_each_matrix(layouts, move |[runs, first, out], _| {
        let (runs, out) = (runs.view::<Complex64>(), out.view::<Complex64>());
        let wanted = (first.view::<i64>().get(0, 0) as usize, out.rows() * out.columns());
        let mut places = places(out.columns());
        merged(
            &ends,
            wanted,
            (
                move |at, i| unpacked(runs.get(at, i)),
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
    })
}

fn merge_orders<T: Keyed>([runs, first, keys, out]: [&Layout; 4], len: usize) -> Option<Body> {
    let (run, width, ends) = (runs.shape[1], *out.shape.last()?, ends_of(runs, len));
    let count = out.shape.iter().product::<usize>();
    for_each_matrix([runs, first, keys, out], move |[runs, first, keys, out], _| {
        let (runs, keys, mut places) = (runs.view::<i64>(), keys.view::<T>(), places(width));
        let position =
            move |at: usize, i| (runs.get(at, i) as usize).saturating_add(at * run).min(len - 1);
        let wanted = (first.view::<i64>().get(0, 0) as usize, count);
        merged(
            &ends,
            wanted,
            (
                move |at, i| keys.get(0, position(at, i)).key(),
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

fn segment_for(runs: usize) -> usize {
    SEGMENT.max(SEGMENT_OF_RUN * runs)
}

/// Cuts `count` items of the merge, from the `first` on, into segments. `visit` is told where each run
/// stands before and after each. Of equal keys, an earlier run's come first.
fn for_each_segment<K: Key>(
    ends: &[usize],
    (first, count): (usize, usize),
    key: &dyn Fn(usize, usize) -> K,
    visit: &mut dyn FnMut(&[usize], &[usize]),
) {
    let segment = segment_for(ends.len());
    let mut from = advanced(&vec![0; ends.len()], ends, first, key);
    for done in (0..count).step_by(segment) {
        let until = advanced(&from, ends, segment.min(count - done), key);
        visit(&from, &until);
        from = until;
    }
}

/// Delivers the items of each segment in order.
fn merged<K: Key>(
    ends: &[usize],
    wanted: (usize, usize),
    (key, ask_ahead): (impl Fn(usize, usize) -> K + Copy, impl Fn(usize, usize) + Copy),
    mut deliver: impl FnMut(&[Item<K>]),
) {
    let most = segment_for(ends.len()).min(wanted.1);
    let [mut items, mut spare] = [(); 2].map(|()| Vec::with_capacity(most));
    let mut borders = Vec::with_capacity(ends.len());
    for_each_segment(ends, wanted, &key, &mut |from, until| {
        items.clear();
        borders.clear();
        for (at, (&start, &end)) in from.iter().zip(until).enumerate() {
            borders.extend((start < end).then_some(items.len()));
            items.extend((start..end).map(move |i| {
                ask_ahead(at, i);
                (key(at, i), (at as u64) << POSITION_BITS | i as u64)
            }));
        }
        merge_all(&mut items, &mut spare, &mut borders);
        deliver(&items);
    });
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
    let (mut least, mut most, mut cuts) = (u128::MAX, 0, low.clone());
    for at in (0..low.len()).filter(|&at| low[at] < high[at]) {
        least = least.min(key(at, low[at]).into());
        most = most.max(key(at, high[at] - 1).into());
    }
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
