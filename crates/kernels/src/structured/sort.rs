//! Stable sorts along the last axis. Real types are sorted as 64-bit keys.

use num_complex::{Complex32, Complex64};
use partita_base::{DType, Layout};
use partita_dense::{Element, Matrix};

use super::Body;
use super::number::{Keyed, Number, with_integer};
use super::rows::row_pair;
use super::sort_words::{Sorter, bits, extent};
use super::stack::for_each_matrix;

/// Scratch for sorts. Every type is sorted as one of these, which keeps the compiled code small.
#[derive(Default)]
pub(crate) struct SortKeys {
    keys: Vec<u64>,
    sorter: Sorter,
    /// Which parts are NaN, the keys of both parts, and a position.
    complex: Vec<[u64; 4]>,
}

pub(crate) fn sort(operands: &[Layout; 2], indices: bool) -> Option<Body> {
    let dtype = operands[0].dtype;
    let layouts = row_pair(operands, if indices { DType::I64 } else { dtype })?;
    let layouts = layouts.each_ref();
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

fn elements<T: Copy>(row: Matrix<'_, T>) -> impl Iterator<Item = T> {
    (0..row.columns()).map(move |i| row.get(0, i))
}

fn sort_real<T: Keyed>(layouts: [&Layout; 2], indices: bool) -> Option<Body> {
    let is_float = layouts[0].dtype.is_float();
    for_each_matrix(layouts, move |[x, out], workspace| {
        let scratch = &mut workspace.sort;
        for (row, x) in each_row(x.view::<T>()).enumerate() {
            scratch.keys.clear();
            scratch.keys.extend(elements(x).map(T::key));
            if indices {
                scratch.rank(&|at| x.get(0, at).key(), out.view().row_range(row..row + 1));
                continue;
            }
            scratch.sorter.sort(&mut scratch.keys);
            let (keys, out) = (&scratch.keys[..], out.view::<T>().row_range(row..row + 1));
            out.fill_with(|_, i| T::from_key(keys[i]));
            if is_float {
                restore_ties(x, out, keys);
            }
        }
        Ok(())
    })
}

/// Zeros and NaNs differ in bits that their keys lack, so they are copied in their first order.
fn restore_ties<T: Keyed>(x: Matrix<'_, T>, out: Matrix<'_, T>, keys: &[u64]) {
    let zero = T::default().key();
    if keys.last() != Some(&u64::MAX) && keys.binary_search(&zero).is_err() {
        return;
    }
    let mut next_zero = keys.partition_point(|&key| key < zero);
    let mut next_nan = keys.partition_point(|&key| key < u64::MAX);
    for value in elements(x).filter(|&value| value.has_nan() || value == T::default()) {
        let next = if value.has_nan() { &mut next_nan } else { &mut next_zero };
        out.set(0, *next, value);
        *next += 1;
    }
}

impl SortKeys {
    /// Writes the positions of the keys in stable order. `key_at` gives a key again.
    ///
    /// Each key's leading bits and its position are sorted as one word. The bits that this drops
    /// matter only within runs of equal leading bits, which are rare.
    fn rank(&mut self, key_at: &dyn Fn(usize) -> u64, out: Matrix<'_, i64>) {
        let (least, span) = extent(&self.keys);
        let position_bits = bits(self.keys.len() as u64);
        let dropped = (bits(span) + position_bits).saturating_sub(u64::BITS);
        for (key, position) in self.keys.iter_mut().zip(0..) {
            *key = (*key - least) >> dropped << position_bits | position;
        }
        self.sorter.sort(&mut self.keys);
        let position = |word: u64| word & ((1 << position_bits) - 1);
        if dropped > 0 {
            let runs = self.keys.chunk_by_mut(|a, b| (a ^ b) >> position_bits == 0);
            for run in runs.filter(|run| run.len() > 1) {
                run.sort_unstable_by_key(|&word| (key_at(position(word) as usize), word));
            }
        }
        let keys = &self.keys[..];
        out.fill_with(|_, i| position(keys[i]) as i64);
    }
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
