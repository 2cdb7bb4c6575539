use std::fmt::Debug;

use fastrand::Rng;
use partita_dense::Simd;

use super::{Key, MERGED_BYTES};

/// Random keys, few distinct ones, rising, falling, rising and then falling, or mostly one.
fn keys<K: Key>(len: usize, rng: &mut Rng, key: fn(i32) -> K) -> Vec<K> {
    let (pattern, most) = (rng.u8(0..6), 1 << rng.u32(0..6));
    let number = |i: i32| match pattern {
        0 => key(rng.i32(..)),
        1 => key(rng.i32(-most..most)),
        2 => key(i / most),
        3 => key(-i),
        4 => key(i.min(len as i32 - i)),
        _ if rng.i32(0..=most) == 0 => key(rng.i32(..)),
        _ => K::GREATEST,
    };
    (0..len as i32).map(number).collect()
}

fn sorted<K: Key>(keys: &[K]) -> Vec<K> {
    let mut keys = keys.to_vec();
    keys.sort_by(|a, b| a.partial_cmp(b).unwrap());
    keys
}

fn check<K: Key + Debug>(key: fn(i32) -> K) {
    let rng = &mut Rng::with_seed(1);
    for simd in Simd::ALL.into_iter().filter(|simd| simd.is_available()) {
        let sorts = K::sorts_with(simd);
        for len in (0..700).chain((0..30).map(|i| 2000 + 997 * i)) {
            let mut found = keys(len, rng, key);
            let expected = sorted(&found);
            (sorts.sort)(&mut found);
            assert!(found == expected, "{len} keys with {simd:?}");
        }
        for _ in 0..200 {
            let [a, b] = [(); 2]
                .map(|()| sorted(&keys(rng.usize(1..6) * MERGED_BYTES / size_of::<K>(), rng, key)));
            let mut found = vec![K::default(); a.len() + b.len()];
            (sorts.merge)(&a, &b, &mut found);
            assert_eq!(found, sorted(&[a, b].concat()), "{simd:?}");
        }
    }
}

#[test]
fn every_length_and_pattern_is_sorted_and_merged() {
    check(|it| it);
    check(|it| i64::from(it) * 0x1234_5678);
    check(|it| it as f32);
    check(|it| f64::from(it) / 3.0);
}
