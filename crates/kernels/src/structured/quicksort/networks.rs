//! Sorting networks and merges over a few registers.

use std::hint::select_unpredictable;

use super::Key;
use super::x86::Lanes;

/// How many registers of each run a step of a merge takes.
const MERGED: usize = 4;

/// Repeats `$body` for each literal, so that every shuffle's pattern is a constant.
macro_rules! for_each {
    ($name:ident in [$($value:literal),*] if $condition:expr => $body:block) => {$({
        let $name: usize = $value;
        if $condition $body
    })*};
}

#[inline(always)]
fn order<V: Lanes>(v: &mut [V], low: usize, high: usize) {
    (v[low], v[high]) = (v[low].min(v[high]), v[low].max(v[high]));
}

/// Orders the registers that are `gap` apart.
#[inline(always)]
fn order_registers<V: Lanes, const R: usize>(v: &mut [V; R], gap: usize) {
    for low in 0..R {
        if low & gap == 0 {
            order(v, low, low + gap);
        }
    }
}

/// Orders the lanes that are `gap` apart.
#[inline(always)]
fn order_lanes<V: Lanes, const R: usize>(v: &mut [V; R], gap: usize) {
    for it in v {
        let other = it.swapped(gap);
        *it = it.min(other).blended(it.max(other), gap);
    }
}

/// Sorts each lane across the registers, by Batcher's odd-even merges.
#[inline(always)]
fn sort_each_lane<V: Lanes, const R: usize>(v: &mut [V; R]) {
    for_each!(run in [1, 2, 4, 8] if run < R => {
        for_each!(gap in [8, 4, 2, 1] if gap <= run => {
            for low in 0..R - gap {
                if (low & gap == 0) == (gap == run) && low / (2 * run) == (low + gap) / (2 * run) {
                    order(v, low, low + gap);
                }
            }
        });
    });
}

/// Sorts `R` vectors of keys, for a power of two up to 16.
///
/// Neighbours in the order lie in one lane of neighbouring registers until the end, since then most
/// steps of the bitonic merges need no shuffle.
#[inline(always)]
pub(super) fn sort_window<V: Lanes, const R: usize>(keys: &mut [V::Key]) {
    let mut v = load::<V, R>(keys);
    sort_each_lane(&mut v);
    for_each!(half in [1, 2, 4, 8] if half < V::LANES => {
        for first in 0..R.div_ceil(2) {
            let (ours, mirrored) = (v[first], v[R - 1 - first].swapped(2 * half - 1));
            let (least, most) = (ours.min(mirrored), ours.max(mirrored));
            v[R - 1 - first] = most.blended(least, half).swapped(2 * half - 1);
            v[first] = least.blended(most, half);
        }
        for_each!(gap in [4, 2, 1] if gap < half => { order_lanes(&mut v, gap) });
        for_each!(gap in [8, 4, 2, 1] if gap < R => { order_registers(&mut v, gap) });
    });
    for_each!(step in [1, 2, 4, 8] if step < R => {
        let before = v;
        for i in 0..R / 2 {
            [v[2 * i], v[2 * i + 1]] = before[i].interleaved(before[i + R / 2]);
        }
    });
    store(v, keys);
}

#[inline(always)]
pub(super) fn load<V: Lanes, const R: usize>(keys: &[V::Key]) -> [V; R] {
    let keys = &keys[..R * V::LANES];
    let mut v = [V::splat(V::Key::GREATEST); R];
    for (i, it) in v.iter_mut().enumerate() {
        *it = V::load(&keys[i * V::LANES..]);
    }
    v
}

#[inline(always)]
pub(super) fn store<V: Lanes, const R: usize>(v: [V; R], keys: &mut [V::Key]) {
    let keys = &mut keys[..R * V::LANES];
    for (i, it) in v.iter().enumerate() {
        it.store(&mut keys[i * V::LANES..]);
    }
}

/// Sorts keys that rise and then fall, or are a rotation of such.
#[inline(always)]
fn sort_bitonic<V: Lanes>(v: &mut [V; MERGED]) {
    for_each!(gap in [2, 1] if gap < MERGED => { order_registers(v, gap) });
    for_each!(gap in [8, 4, 2, 1] if gap < V::LANES => { order_lanes(v, gap) });
}

/// Keeps the greatest keys so far in registers, and merges them with whichever block comes next.
#[inline(always)]
pub(super) fn merge<V: Lanes>(mut a: &[V::Key], mut b: &[V::Key], out: &mut [V::Key]) {
    let block = MERGED * V::LANES;
    assert!(a.len().is_multiple_of(block) && b.len().is_multiple_of(block));
    assert!(out.len() == a.len() + b.len());
    let mut kept = load::<V, MERGED>(a);
    a = &a[block..];
    let (out, last) = out.split_at_mut(out.len() - block);
    for out in out.chunks_exact_mut(block) {
        let takes_b = a.is_empty() || !b.is_empty() && b[0] < a[0];
        let next = load::<V, MERGED>(select_unpredictable(takes_b, b, a));
        (a, b) = (&a[block * usize::from(!takes_b)..], &b[block * usize::from(takes_b)..]);
        let mut least = kept;
        for i in 0..MERGED {
            let mirrored = next[MERGED - 1 - i].swapped(V::LANES - 1);
            (least[i], kept[i]) = (kept[i].min(mirrored), kept[i].max(mirrored));
        }
        sort_bitonic(&mut kept);
        sort_bitonic(&mut least);
        store(least, out);
    }
    store(kept, last);
}
