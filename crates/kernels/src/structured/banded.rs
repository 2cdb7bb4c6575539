//! Solves with a banded matrix, by elimination with partial pivoting.
//!
//! Each row keeps as many elements as there are bands, from its first that has not been eliminated.
//! The right-hand sides are eliminated along with the rows, so no lower factor is stored.

use std::array::from_fn;

use partita_base::{Failure, Layout};
use partita_dense::{Element, Matrix};

use super::number::{Number, with_inexact};
use super::stack::{for_each_matrix, sides};
use super::{Body, require};

/// See [`partita_base::Kernel::BandedSolve`].
pub(super) fn solve([bands, b]: &[Layout; 2], below: usize) -> Option<Body> {
    let ([width, side], [rows, _]) = (sides(bands)?, sides(b)?);
    require(bands.dtype == b.dtype && rows == side && below < width)?;
    let words = width.checked_mul(side)?.checked_mul(b.dtype.size())?.div_ceil(8);
    with_inexact!(b.dtype, T => bind::<T>([bands, b], below, words), None)
}

fn bind<T: Element + Number>(layouts: [&Layout; 2], below: usize, words: usize) -> Option<Body> {
    for_each_matrix(layouts, move |[bands, b], workspace| {
        if workspace.packed.len() < words {
            workspace.packed = Vec::new();
            workspace.packed = vec![0; words];
        }
        // SAFETY: any bits make a `Number`, and none is aligned more strictly than a word.
        let (_, rows, _) = unsafe { workspace.packed.align_to_mut::<T>() };
        let (bands, b) = (bands.view::<T>(), b.view::<T>());
        match (bands.rows(), below, b.columns()) {
            (3, 1, 1) => eliminate_in_registers::<T, 3, 2>(bands, b, rows),
            (5, 2, 1) => eliminate_in_registers::<T, 5, 3>(bands, b, rows),
            _ => eliminate(bands, b, rows, below),
        }
    })
}

/// Element `at` of a row that has not been touched.
#[inline(always)]
fn element<T: Element>(bands: Matrix<'_, T>, below: usize, row: usize, at: usize) -> T {
    let ([width, side], column) = (bands.shape(), row.saturating_sub(below) + at);
    let band = (row + width).checked_sub(column + below + 1).filter(|_| row.max(column) < side);
    band.map_or(T::ZERO, |band| bands.get(band, column))
}

/// For one right-hand side, where each step waits for the last. `ROWS` take part in a step.
fn eliminate_in_registers<T: Element, const WIDTH: usize, const ROWS: usize>(
    bands: Matrix<'_, T>,
    b: Matrix<'_, T>,
    rows: &mut [T],
) -> Result<(), Failure> {
    let side = b.rows();
    let rows = &mut rows.as_chunks_mut::<WIDTH>().0[..side];
    let load = |row: usize| -> ([T; WIDTH], T) {
        if (ROWS..side.saturating_sub(WIDTH)).contains(&row) {
            return (from_fn(|at| bands.get(WIDTH - 1 - at, row + 1 - ROWS + at)), b.get(row, 0));
        }
        let target = if row < side { b.get(row, 0) } else { T::ZERO };
        (from_fn(|at| element(bands, ROWS - 1, row, at)), target)
    };
    let mut active: [_; ROWS] = from_fn(load);
    for (step, kept) in rows.iter_mut().enumerate() {
        for other in 1..ROWS {
            if active[other].0[0].magnitude().real() > active[0].0[0].magnitude().real() {
                active.swap(0, other);
            }
        }
        let (pivot, target) = active[0];
        if pivot[0] == T::ZERO {
            return Err(Failure::Singular);
        }
        *kept = pivot;
        b.set(step, 0, target);
        for other in 1..ROWS {
            let (row, own) = active[other];
            let factor = row[0].over(pivot[0]);
            let next = |at| if at < WIDTH { row[at] - factor * pivot[at] } else { T::ZERO };
            active[other - 1] = (from_fn(|at| next(at + 1)), own - factor * target);
        }
        active[ROWS - 1] = load(step + ROWS);
    }
    let mut found = [T::ZERO; WIDTH];
    for (step, row) in rows.iter().enumerate().rev() {
        let rest = (1..WIDTH).rev().fold(b.get(step, 0), |rest, at| rest - row[at] * found[at - 1]);
        found = from_fn(|at| if at == 0 { rest.over(row[0]) } else { found[at - 1] });
        b.set(step, 0, found[0]);
    }
    Ok(())
}

fn eliminate<T: Element>(
    bands: Matrix<'_, T>,
    b: Matrix<'_, T>,
    rows: &mut [T],
    below: usize,
) -> Result<(), Failure> {
    let ([width, side], columns) = (bands.shape(), b.columns());
    let load = |rows: &mut [T], row: usize| {
        let elements = rows[row * width..][..width].iter_mut().enumerate();
        elements.for_each(|(at, it)| *it = element(bands, below, row, at));
    };
    let subtract = |row: usize, factor: T, other: usize| {
        update(b, [row, other], |own, other| own - factor * other);
    };
    (0..below.min(side)).for_each(|row| load(rows, row));
    for step in 0..side {
        if step + below < side {
            load(rows, step + below);
        }
        let others = || (step + 1..=step + below).take_while(|&row| row < side);
        let size = |row: usize| rows[row * width].magnitude().real();
        let best = others().fold(step, |best, row| if size(row) > size(best) { row } else { best });
        if best != step {
            (0..width).for_each(|at| rows.swap(step * width + at, best * width + at));
            for column in 0..columns {
                let upper = b.get(step, column);
                b.set(step, column, b.get(best, column));
                b.set(best, column, upper);
            }
        }
        let (pivot, rest) = rows[step * width..].split_at_mut(width);
        if pivot[0] == T::ZERO {
            return Err(Failure::Singular);
        }
        for row in others() {
            let elements = &mut rest[(row - step - 1) * width..][..width];
            let factor = elements[0].over(pivot[0]);
            (1..width).for_each(|at| elements[at - 1] = elements[at] - factor * pivot[at]);
            elements[width - 1] = T::ZERO;
            subtract(row, factor, step);
        }
    }
    for row in (0..side).rev() {
        let elements = &rows[row * width..][..width];
        // The nearest row comes last, since it has only just been found.
        for at in (1..width).rev().filter(|at| row + at < side) {
            subtract(row, elements[at], row + at);
        }
        let diagonal = elements[0];
        update(b, [row, row], |own, _| own.over(diagonal));
    }
    Ok(())
}

/// Replaces each element of the first row by a function of it and that of the second.
#[inline(always)]
fn update<T: Element>(b: Matrix<'_, T>, rows: [usize; 2], new: impl Fn(T, T) -> T) {
    let columns = b.columns();
    assert!(rows[0].max(rows[1]) < b.rows());
    let [own, other] = rows.map(|row| b.address(row, 0));
    // SAFETY: both rows are the matrix's, and have so many columns.
    let change = |at: isize| unsafe { *own.offset(at) = new(*own.offset(at), *other.offset(at)) };
    match b.column_stride() {
        _ if columns == 1 => change(0),
        1 => (0..columns as isize).for_each(change),
        stride => (0..columns as isize).for_each(|column| change(column * stride)),
    }
}
