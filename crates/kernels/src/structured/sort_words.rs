//! Sorts 64-bit words by distributing them into buckets, with few branches to mispredict.

use std::sync::LazyLock;

/// Up to this many keys go through a sorting network.
const FEW_KEYS: usize = 48;
/// Buckets up to this size are left to one pass of insertions over all of them.
const SMALL_BUCKET: usize = 8;
/// Up to this many keys stay in cache, and get about one bucket each.
const CACHED_KEYS: usize = 1 << 14;
/// More keys are counted by this many bits, and written to about so many places at once.
const COUNTED_BITS: u32 = 16;
const STREAMS: usize = 256;

/// The memory that sorts keep.
#[derive(Default)]
pub(super) struct Sorter {
    spare: Vec<u64>,
    counts: Vec<u32>,
}

impl Sorter {
    #[inline]
    pub(super) fn sort(&mut self, keys: &mut [u64]) {
        if keys.len() <= FEW_KEYS {
            sort_few(keys);
        } else if keys.len() > u32::MAX as usize {
            keys.sort_unstable();
        } else if !keys.is_sorted() {
            self.spare.resize(self.spare.len().max(keys.len()), 0);
            let spare = &mut self.spare[..keys.len()];
            distribute(keys, spare, false, &mut self.counts);
        }
    }
}

pub(super) fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// The least key, and how far above it the greatest lies.
pub(super) fn extent(keys: &[u64]) -> (u64, u64) {
    let widen = |(least, most): (u64, u64), &key: &u64| (least.min(key), most.max(key));
    let (least, most) = keys.iter().fold((u64::MAX, 0), widen);
    (least, most.saturating_sub(least))
}

fn sort_few(keys: &mut [u64]) {
    static NETWORKS: LazyLock<Vec<Vec<[u8; 2]>>> =
        LazyLock::new(|| (0..=FEW_KEYS).map(network).collect());
    for pair in &NETWORKS[keys.len()] {
        let [low, high] = pair.map(usize::from);
        (keys[low], keys[high]) = (keys[low].min(keys[high]), keys[low].max(keys[high]));
    }
}

/// The pairs of positions that Batcher's odd-even merge sort puts in order.
fn network(len: usize) -> Vec<[u8; 2]> {
    let mut pairs = Vec::new();
    for level in 0..bits(len.saturating_sub(1) as u64) {
        let run = 1 << level;
        for gap in (0..=level).rev().map(|power| 1usize << power) {
            let is_compared = |&low: &usize| {
                (low & gap == 0) == (gap == run) && low / (2 * run) == (low + gap) / (2 * run)
            };
            let lows = (0..len - gap).filter(is_compared);
            pairs.extend(lows.map(|low| [low as u8, (low + gap) as u8]));
        }
    }
    pairs
}

/// Sorts `keys`, into `spare` if `into_spare` is set and otherwise where they are.
///
/// Each level settles at least six more bits or leaves far fewer keys, which bounds the recursion.
fn distribute(keys: &mut [u64], spare: &mut [u64], into_spare: bool, counts: &mut Vec<u32>) {
    let (least, span) = if keys.len() <= FEW_KEYS { (0, 0) } else { extent(keys) };
    if span == 0 {
        if keys.len() <= FEW_KEYS {
            sort_few(keys);
        }
        if into_spare {
            spare.copy_from_slice(keys);
        }
        return;
    }
    let shift = bits(span).saturating_sub(bits(keys.len() as u64).min(COUNTED_BITS));
    let bucket = |key: u64| ((key - least) >> shift) as usize;
    let first = counts.len();
    counts.resize(first + (span >> shift) as usize + 1, 0);
    let next = &mut counts[first..];
    keys.iter().for_each(|&key| next[bucket(key)] += 1);
    let has_large_bucket = if keys.len() > CACHED_KEYS {
        let ends = spread_joined(keys, spare, next, bucket);
        counts.truncate(first);
        counts.extend(ends);
        true
    } else {
        spread::<false>(keys, spare, next, bucket) > SMALL_BUCKET && shift > 0
    };

    // From here on, `counts` holds where each bucket ends. Keys before `settled` are done.
    let (mut start, mut settled) = (0, 0);
    for at in first..if has_large_bucket { counts.len() } else { first } {
        let end = counts[at] as usize;
        if end - start > SMALL_BUCKET {
            settle(&mut spare[settled..start], &mut keys[settled..start], !into_spare);
            distribute(&mut spare[start..end], &mut keys[start..end], !into_spare, counts);
            settled = end;
        }
        start = end;
    }
    settle(&mut spare[settled..], &mut keys[settled..], !into_spare);
    counts.truncate(first);
}

/// Moves the keys to their buckets, and turns each bucket's count into its end. Gives the most
/// keys in one.
fn spread<const UNCACHED: bool>(
    keys: &[u64],
    into: &mut [u64],
    counts: &mut [u32],
    bucket: impl Fn(u64) -> usize,
) -> usize {
    let (mut total, mut fullest) = (0, 0);
    for count in counts.iter_mut() {
        fullest = fullest.max(*count);
        total += std::mem::replace(count, total);
    }
    for &key in keys {
        let place = &mut counts[bucket(key)];
        into[*place as usize] = key;
        if UNCACHED {
            // The processor cannot follow so many streams by itself.
            partita_dense::prefetch(into.as_ptr().wrapping_add(*place as usize + 16));
        }
        *place += 1;
    }
    fullest as usize
}

/// As [`spread`], but first joins neighbouring buckets into ones of about equal size, and gives
/// their ends. The keys of floats need that, since they crowd into a few exponents.
fn spread_joined(
    keys: &[u64],
    into: &mut [u64],
    counts: &mut [u32],
    bucket: impl Fn(u64) -> usize,
) -> Vec<u32> {
    let most = (keys.len() / STREAMS).max(CACHED_KEYS / 16) as u32;
    let (mut joined, mut open) = (Vec::with_capacity(2 * STREAMS + 1), 0);
    for count in counts.iter_mut() {
        if open > 0 && *count > 0 && open + *count > most {
            joined.push(std::mem::take(&mut open));
        }
        open += std::mem::replace(count, joined.len() as u32);
    }
    joined.push(open);
    spread::<true>(keys, into, &mut joined, |key| counts[bucket(key)] as usize);
    joined
}

/// Sorts keys that are all near their places, and copies them to `other` if asked to.
fn settle(keys: &mut [u64], other: &mut [u64], copies: bool) {
    if let [a, b, _, ..] = *keys {
        // The two greatest so far stay in registers, so most steps take no branch.
        let (mut second, mut greatest) = (a.min(b), a.max(b));
        let mut previous = 0;
        for at in 0..keys.len() - 2 {
            let key = keys[at + 2];
            let lowest = second.min(key);
            (second, greatest) = (second.max(key).min(greatest), greatest.max(key));
            let mut place = at;
            if lowest < previous {
                while place > 0 && keys[place - 1] > lowest {
                    keys[place] = keys[place - 1];
                    place -= 1;
                }
            }
            keys[place] = lowest;
            previous = previous.max(lowest);
        }
        let end = keys.len();
        keys[end - 2..].copy_from_slice(&[second, greatest]);
    } else {
        sort_few(keys);
    }
    if copies {
        other.copy_from_slice(keys);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_spread_is_sorted() {
        let (rng, sorter) = (&mut fastrand::Rng::with_seed(1), &mut Sorter::default());
        for len in (0..130).cycle().take(2600).chain([CACHED_KEYS + 1, 100_000].repeat(4)) {
            let (least, most) = (rng.u32(0..63), rng.u32(0..64));
            let shifts = least.min(most)..=least.max(most);
            let mut keys: Vec<_> =
                (0..len).map(|_| rng.u64(..) >> rng.u32(shifts.clone())).collect();
            let mut expected = keys.clone();
            expected.sort_unstable();
            sorter.sort(&mut keys);
            assert!(keys == expected, "{len} keys shifted by {shifts:?}");
        }
    }
}
