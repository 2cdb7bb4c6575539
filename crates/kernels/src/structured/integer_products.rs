//! Matrix products of bools and integers, as dot products of gapless lines.

use partita_base::Layout;
use partita_dense::{Matrix, Product, Simd};

use super::Body;
use super::number::Number;
use super::stack::for_each_matrix;

/// The longest run of the inner axis, and the most lines of each factor, that are in cache at once.
const DEPTH: usize = 512;
const LINES: usize = 32;
/// The most bools of one line that are packed at once.
const BOOL_DEPTH: usize = 8192;
const BOOL_LINES: usize = 1024;

fn chunks(len: usize, step: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Lines are packed to bits, so one word tests 64 terms, and the first true one ends the search.
pub(super) fn of_bools(layouts: [&Layout; 3], how: Product) -> Option<Body> {
    for_each_matrix(layouts, move |[a, b, c], workspace| {
        let (a, b, c) = (a.view::<u8>(), b.view::<u8>().transposed(), c.view::<u8>());
        if !how.accumulate {
            c.fill_with(|_, _| 0);
        }
        for inner in chunks(a.columns(), BOOL_DEPTH) {
            let words = inner.len().div_ceil(64);
            for columns in chunks(c.columns(), BOOL_LINES) {
                workspace.packed.resize((1 + columns.len()) * words, 0);
                let (row, lines) = workspace.packed.split_at_mut(words);
                for (line, j) in lines.chunks_exact_mut(words).zip(columns.clone()) {
                    pack_bits(b.block(j..j + 1, inner.clone()), line);
                }
                for i in 0..c.rows() {
                    pack_bits(a.block(i..i + 1, inner.clone()), row);
                    for (line, j) in lines.chunks_exact(words).zip(columns.clone()) {
                        let found = row.iter().zip(line).any(|(x, y)| x & y != 0);
                        c.set(i, j, c.get(i, j) | u8::from(found));
                    }
                }
            }
        }
        Ok(())
    })
}

fn pack_bits(line: Matrix<'_, u8>, words: &mut [u64]) {
    for (word, bools) in words.iter_mut().zip(chunks(line.columns(), 64)) {
        *word = bools.fold(0, |word, at| word << 1 | u64::from(line.get(0, at) != 0));
    }
}

/// `T` is an unsigned integer, and `sign` is 1 or its negative.
pub(super) fn of_integers<T: Number>(layouts: [&Layout; 3], how: Product, sign: T) -> Option<Body> {
    let dots = dots_for::<T>(Simd::chosen().unwrap_or(Simd::Scalar));
    for_each_matrix(layouts, move |[a, b, c], workspace| {
        let (a, b, c) = (a.view::<T>(), b.view::<T>().transposed(), c.view::<T>());
        if !how.accumulate {
            c.fill_with(|_, _| T::default());
        }
        let room = LINES * DEPTH;
        workspace.packed.resize(workspace.packed.len().max(2 * room), 0);
        // SAFETY: any bits make a `Number`.
        let (_, packed, _) = unsafe { workspace.packed.align_to_mut::<T>() };
        let (for_a, for_b) = packed.split_at_mut(room);
        for inner in chunks(a.columns(), DEPTH) {
            for columns in chunks(c.columns(), LINES) {
                let b = gapless(b.block(columns.clone(), inner.clone()), for_b);
                for rows in chunks(c.rows(), LINES) {
                    let a = gapless(a.block(rows.clone(), inner.clone()), for_a);
                    // SAFETY: the CPU has the instructions that were chosen for it.
                    unsafe { dots([a, b, c.block(rows, columns.clone())], sign) };
                }
            }
        }
        Ok(())
    })
}

/// `lines` itself if its rows are gapless, and otherwise a copy in `room`.
fn gapless<'a, T: Number>(lines: Matrix<'a, T>, room: &'a mut [T]) -> Matrix<'a, T> {
    if lines.has_gapless_rows() {
        return lines;
    }
    let copy = Matrix::row_major(room, lines.rows(), lines.columns());
    copy.transposed().fill_with(|j, i| lines.get(i, j));
    copy
}

fn dots_for<T: Number>(simd: Simd) -> unsafe fn([Matrix<'_, T>; 3], T) {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn with_avx2<T: Number>(operands: [Matrix<'_, T>; 3], sign: T) {
        add_dots(operands, sign)
    }
    match simd {
        #[cfg(target_arch = "x86_64")]
        Simd::Avx2 | Simd::Avx512 => with_avx2::<T>,
        _ => add_dots::<T>,
    }
}

/// Adds to `c` the products of the gapless rows of `a` with those of `b`.
#[inline(always)]
fn add_dots<T: Number>([a, b, c]: [Matrix<'_, T>; 3], sign: T) {
    assert!(a.has_gapless_rows() && b.has_gapless_rows() && a.columns() == b.columns());
    assert!(c.shape() == [a.rows(), b.rows()]);
    for i in 0..a.rows() {
        for j in 0..b.rows() {
            // SAFETY: both rows are gapless and this long, and `c` overlaps neither.
            let [x, y] = [a.address(i, 0), b.address(j, 0)]
                .map(|first| unsafe { std::slice::from_raw_parts(first, a.columns()) });
            let sum = x.iter().zip(y).fold(T::default(), |sum, (&x, &y)| sum.plus(x.times(y)));
            c.set(i, j, c.get(i, j).plus(sum.times(sign)));
        }
    }
}
