//! Stable sorts along the last axis.
//!
//! Equal real values differ only if they are zeros or NaN, so they are sorted unstably and those are
//! put back in order. Their positions are sorted as parts of their keys.

use num_complex::{Complex32, Complex64};
use partita_base::{DType, Layout};
use partita_dense::{Element, Matrix};

use super::Body;
use super::lanes::{LaneBuffer, Laned, elements, read_lanes, write_lanes};
use super::number::{Keyed, Number, with_integer, with_type};
use super::quicksort::Key;
use super::rows::row_pair;
use super::stack::for_each_matrix;

/// Scratch for sorts and merges.
#[derive(Default)]
pub(crate) struct SortKeys {
    pub(super) lanes: LaneBuffer,
    /// Which parts are NaN, the keys of both parts, and a position.
    complex: Vec<[u64; 4]>,
}

pub(crate) fn sort(operands: &[Layout; 2], indices: bool) -> Option<Body> {
    let dtype = operands[0].dtype;
    let layouts = row_pair(operands, if indices { DType::I64 } else { dtype })?;
    let layouts = layouts.each_ref();
    let len = *layouts[0].shape.last()?;
    if !indices && dtype.size() <= 2 && (1 << (8 * dtype.size())..1 << 31).contains(&len) {
        return with_type!(dtype, T in [Bool | U8: u8, U16: u16, I8: i8, I16: i16] => {
            sort_by_counting(layouts, T::MIN)
        }, None);
    }
    match dtype {
        DType::F32 => sort_real::<f32>(layouts, indices),
        DType::F64 => sort_real::<f64>(layouts, indices),
        DType::C64 => sort_complex::<Complex32>(layouts, indices),
        DType::C128 => sort_complex::<Complex64>(layouts, indices),
        _ => with_integer!(dtype, T => sort_real::<T>(layouts, indices), None),
    }
}

fn each_row<T: Copy>(x: Matrix<'_, T>) -> impl Iterator<Item = Matrix<'_, T>> {
    (0..x.rows()).map(move |row| x.row_range(row..row + 1))
}

/// For a type with no more values than a row has elements, of which `least` is the first.
fn sort_by_counting<T: Laned<Lane = i32>>(layouts: [&Layout; 2], least: T) -> Option<Body> {
    for_each_matrix(layouts, move |[x, out], workspace| {
        let counts = workspace.sort.lanes.take::<i32>(1 << (8 * size_of::<T>()));
        for (x, out) in each_row(x.view::<T>()).zip(each_row(out.view::<T>())) {
            counts.fill(0);
            elements(x).for_each(|value| counts[(value.lane() - least.lane()) as usize] += 1);
            let mut start = 0;
            for (&count, lane) in counts.iter().zip(least.lane()..) {
                out.block(0..1, start..start + count as usize).fill_with(|_, _| T::from_lane(lane));
                start += count as usize;
            }
        }
        Ok(())
    })
}

fn sort_real<T: Laned>(layouts: [&Layout; 2], indices: bool) -> Option<Body> {
    if indices {
        let sort = i64::sorts().sort;
        return for_each_matrix(layouts, move |[x, out], workspace| {
            for (x, out) in each_row(x.view::<T>()).zip(each_row(out.view())) {
                let words = workspace.sort.lanes.take(x.columns());
                words.iter_mut().zip(elements(x)).for_each(|(word, it)| *word = it.key() as i64);
                rank(words, sort, &|at| x.get(0, at).key(), out);
            }
            Ok(())
        });
    }
    let sort = T::Lane::sorts().sort;
    for_each_matrix(layouts, move |[x, out], workspace| {
        for (x, out) in each_row(x.view::<T>()).zip(each_row(out.view::<T>())) {
            let sort_into = |lanes: &mut [T::Lane]| {
                let is_blurred = read_lanes(x, lanes);
                sort(lanes);
                if is_blurred {
                    T::restore(elements(x), lanes);
                }
            };
            if size_of::<T>() == size_of::<T::Lane>() && out.has_gapless_rows() && !out.is_empty() {
                let first = out.address(0, 0);
                // SAFETY: the row is a gapless output that overlaps nothing, and both types have one
                // size and take any bits. The first slice ends before the second begins.
                unsafe {
                    sort_into(std::slice::from_raw_parts_mut(first.cast(), out.columns()));
                    for it in std::slice::from_raw_parts_mut(first, out.columns()) {
                        *it = T::from_lane(std::mem::transmute_copy(it));
                    }
                }
            } else {
                let lanes = workspace.sort.lanes.take(x.columns());
                sort_into(lanes);
                write_lanes(lanes, out);
            }
        }
        Ok(())
    })
}

fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Writes the positions of the keys in stable order. `words` has their bits, and `key_at` gives one again.
///
/// Each key's leading bits and its position are sorted as one word. The bits that this drops
/// matter only within runs of equal leading bits, which are rare.
fn rank(
    words: &mut [i64],
    sort: fn(&mut [i64]),
    key_at: &dyn Fn(usize) -> u64,
    out: Matrix<'_, i64>,
) {
    let widen =
        |(least, most): (u64, u64), &key: &i64| (least.min(key as u64), most.max(key as u64));
    let (least, most) = words.iter().fold((u64::MAX, 0), widen);
    let position_bits = bits(words.len() as u64);
    let dropped = (bits(most.saturating_sub(least)) + position_bits).saturating_sub(u64::BITS);
    for (word, position) in words.iter_mut().zip(0..) {
        *word = ((*word as u64 - least) >> dropped << position_bits | position) as i64 ^ i64::MIN;
    }
    sort(words);
    let position = |word: i64| word & ((1 << position_bits) - 1);
    if dropped > 0 {
        let runs = words.chunk_by_mut(|a, b| (a ^ b) >> position_bits == 0);
        for run in runs.filter(|run| run.len() > 1) {
            run.sort_unstable_by_key(|&word| (key_at(position(word) as usize), word));
        }
    }
    out.fill_with(|_, i| position(words[i]));
}

fn sort_complex<T: Number + Element>(layouts: [&Layout; 2], indices: bool) -> Option<Body> {
    for_each_matrix(layouts, move |[x, out], workspace| {
        let keys = &mut workspace.sort.complex;
        for (row, x) in each_row(x.view::<T>()).enumerate() {
            keys.clear();
            keys.extend(elements(x).map(T::widen).zip(0..).map(|(Complex64 { re, im }, i)| {
                [2 * u64::from(re.is_nan()) + u64::from(im.is_nan()), re.key(), im.key(), i]
            }));
            keys.sort_unstable();
            for (i, &[.., position]) in keys.iter().enumerate() {
                match indices {
                    true => out.view().set(row, i, position as i64),
                    false => out.view().set(row, i, x.get(0, position as usize)),
                }
            }
        }
        Ok(())
    })
}
