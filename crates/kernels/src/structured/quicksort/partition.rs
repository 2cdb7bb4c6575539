//! Quicksort whose partitions move a vector at a time, and whose short ranges go through networks.

use std::hint::select_unpredictable;
use std::ops::Range;

use partita_dense::prefetch;

use super::Key;
use super::networks::{load, sort_window, store};
use super::x86::Lanes;

/// The vectors in the largest network, and in a block that a partition reads at once.
const WINDOW: usize = 16;
const BLOCK: usize = 4;
const MOST_LANES: usize = 16;
/// From so many vectors on, a better pivot repays a larger sample.
const WELL_SAMPLED: usize = 256;

pub(super) fn sort<V: Lanes>(keys: &mut [V::Key]) {
    let len = keys.len();
    if len > WINDOW * V::LANES {
        return sort_range::<V>(keys, 0..len, 2 * len.ilog2());
    }
    let mut padded = [const { std::mem::MaybeUninit::uninit() }; WINDOW * MOST_LANES];
    let padded = &mut padded[..window_for::<V>(len)];
    padded.fill(std::mem::MaybeUninit::new(V::Key::GREATEST));
    // SAFETY: every key has just been written.
    let padded = unsafe { padded.assume_init_mut() };
    padded[..len].copy_from_slice(keys);
    sort_few::<V>(padded);
    keys.copy_from_slice(&padded[..len]);
}

fn window_for<V: Lanes>(len: usize) -> usize {
    len.next_power_of_two().max(V::LANES)
}

/// The length is one that [`window_for`] gives.
#[inline(never)]
fn sort_few<V: Lanes>(keys: &mut [V::Key]) {
    V::enter(
        #[inline(always)]
        move || match keys.len() / V::LANES {
            1 => sort_window::<V, 1>(keys),
            2 => sort_window::<V, 2>(keys),
            4 => sort_window::<V, 4>(keys),
            8 => sort_window::<V, 8>(keys),
            _ => sort_window::<V, WINDOW>(keys),
        },
    );
}

/// No key before `range` is above one in it, and none after it is below. After `levels` more
/// partitions the standard sort takes over, so no input takes quadratic time.
fn sort_range<V: Lanes>(keys: &mut [V::Key], mut range: Range<usize>, mut levels: u32) {
    while range.len() > WINDOW * V::LANES {
        let part = &mut keys[range.clone()];
        if levels == 0 {
            return V::Key::sort_plainly(part);
        }
        levels -= 1;
        let pivot = pivot::<V>(part);
        match partition::<V, false>(part, pivot) {
            // The pivot is the least key, so all its equals are done once they come first.
            0 => range.start += partition::<V, true>(part, pivot),
            below => {
                sort_range::<V>(keys, range.start..range.start + below, levels);
                range.start += below;
            }
        }
    }
    if range.len() > 1 {
        // A window may take in keys of other ranges, since sorting leaves each in its own.
        let window = window_for::<V>(range.len());
        let start = range.start.min(keys.len() - window);
        sort_few::<V>(&mut keys[start..start + window]);
    }
}

/// One of the keys, near their median.
fn pivot<V: Lanes>(keys: &[V::Key]) -> V::Key {
    let len = keys.len();
    if len >= WELL_SAMPLED * V::LANES {
        let mut sample = [keys[0]; 8 * MOST_LANES];
        let sample = &mut sample[..8 * V::LANES];
        // An odd step, so that the period of a matrix's rows seldom divides it.
        let step = (len / sample.len() - 1) | 1;
        sample.iter_mut().enumerate().for_each(|(i, it)| *it = keys[i * step + step / 2]);
        sort_few::<V>(sample);
        return sample[sample.len() / 2];
    }
    V::enter(
        #[inline(always)]
        move || {
            let mut medians = [keys[0]; 2 * MOST_LANES];
            let vectors = if V::LANES < 8 { 2 } else { 1 };
            for i in 0..vectors {
                let at = (i + 1) * (len / 8);
                let [a, b] = [V::load(&keys[at..]), V::load(&keys[at + len / 4..])];
                let c = V::load(&keys[at + len / 2..]);
                a.min(b).max(a.max(b).min(c)).store(&mut medians[i * V::LANES..]);
            }
            match vectors {
                1 => sort_window::<V, 1>(&mut medians),
                _ => sort_window::<V, 2>(&mut medians),
            }
            medians[vectors * V::LANES / 2]
        },
    )
}

/// The keys that have been placed lie before `low` and from `high` on.
struct Ends<K> {
    low: *mut K,
    high: *mut K,
}

impl<K> Ends<K> {
    /// Places the first `count` keys of a vector.
    ///
    /// # Safety
    /// A vector's room at each end is free. The two are the same, or do not overlap.
    #[inline(always)]
    unsafe fn place<V: Lanes<Key = K>, const EQUALS: bool>(
        &mut self,
        v: V,
        pivot: V,
        count: usize,
    ) {
        let all = (1 << V::LANES) - 1;
        let goes_low = if EQUALS { pivot.below(v) ^ all } else { v.below(pivot) };
        // The lanes that do not count land after the low keys, where there is still room.
        let goes_low = goes_low | (all >> count << count);
        let high = V::LANES - goes_low.count_ones() as usize;
        // SAFETY: the caller vouches for the room, of which the keys take no more.
        unsafe {
            v.store_parted(goes_low, self.low, self.high);
            (self.low, self.high) = (self.low.add(count - high), self.high.sub(high));
        }
    }
}

/// Puts first the keys below the pivot, and with `EQUALS` those equal to it. Gives their number.
///
/// A block from each end is set aside, which makes room. Each further block is read from the end
/// that has less room, before the last one is written, so that loads need not wait for its counts.
#[inline(never)]
fn partition<V: Lanes, const EQUALS: bool>(keys: &mut [V::Key], pivot: V::Key) -> usize {
    V::enter(
        #[inline(always)]
        move || {
            let (len, block, pivot) = (keys.len(), BLOCK * V::LANES, V::splat(pivot));
            assert!(len >= 3 * block);
            // The keys that make no whole block are set aside with the first.
            let odd = len % block;
            let mut aside = [keys[0]; 2 * BLOCK * MOST_LANES];
            store(load::<V, { 2 * BLOCK }>(keys), &mut aside);
            let mut held = load::<V, BLOCK>(&keys[len - block..]);
            let Range { start, end } = keys.as_mut_ptr_range();
            let mut ends = Ends { low: start, high: end };
            // SAFETY: `from..to` holds the whole blocks that have not been read. The room outside it
            // is for the keys that are held or aside, so at least two blocks, and after each read at
            // least a block lies at each end. Finally it is one gap, and after the partial vector a
            // whole number of vectors.
            unsafe {
                let (mut from, mut to) = (start.add(block + odd), end.sub(block));
                while from < to {
                    let reads_low = from.offset_from(ends.low) <= ends.high.offset_from(to);
                    let next = select_unpredictable(reads_low, from, to.sub(block));
                    let ahead = select_unpredictable(reads_low, 8, -8) * block as isize;
                    from = select_unpredictable(reads_low, from.add(block), from);
                    to = select_unpredictable(reads_low, to, next);
                    for line in (0..BLOCK * size_of::<V>()).step_by(64) {
                        prefetch(next.wrapping_offset(ahead).wrapping_byte_add(line));
                    }
                    let next = load::<V, BLOCK>(std::slice::from_raw_parts(next, block));
                    for v in held {
                        ends.place::<V, EQUALS>(v, pivot, V::LANES);
                    }
                    held = next;
                }
                let whole = (block + odd) / V::LANES * V::LANES;
                ends.place::<V, EQUALS>(V::load(&aside[whole..]), pivot, odd % V::LANES);
                for v in held {
                    ends.place::<V, EQUALS>(v, pivot, V::LANES);
                }
                for keys in aside[..whole].chunks_exact(V::LANES) {
                    ends.place::<V, EQUALS>(V::load(keys), pivot, V::LANES);
                }
                ends.low.offset_from_unsigned(start)
            }
        },
    )
}
