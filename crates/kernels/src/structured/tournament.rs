//! The bookkeeping of a choice of pivots in which blocks of rows each name their own first.

use partita_base::{DType, Layout};

use super::stack::{as_rows, for_each_matrix};
use super::{Body, require};

fn vector(layout: &Layout) -> Option<Layout> {
    require(layout.dtype == DType::I64 && layout.shape.len() == 1)?;
    as_rows(layout)
}

/// Where the row at `place` is once rows `step` and `pivot` have been swapped.
fn swapped(place: i64, (step, pivot): (usize, i64)) -> i64 {
    match place {
        _ if place == step as i64 => pivot,
        _ if place == pivot => step as i64,
        _ => place,
    }
}

/// See [`partita_base::Kernel::Winners`].
pub(super) fn winners([pivots, rows]: &[Layout; 2]) -> Option<Body> {
    require(pivots.shape == rows.shape)?;
    for_each_matrix([&vector(pivots)?, &vector(rows)?], |[pivots, rows], _| {
        let swaps = |last| (0..=last).map(|step| (step, pivots.view::<i64>().get(0, step)));
        rows.view().fill_with(|_, place| swaps(place).rev().fold(place as i64, swapped));
        Ok(())
    })
}

/// See [`partita_base::Kernel::Seats`].
pub(super) fn seats(
    [finalists, rows, pivots]: &[Layout; 3],
    first_row: usize,
    block: usize,
) -> Option<Body> {
    require(finalists.shape == pivots.shape)?;
    let (&[count], &[named @ (1..)]) = (&pivots.shape[..], &rows.shape[..]) else { return None };
    let layouts = [vector(finalists)?, vector(rows)?, vector(pivots)?];
    for_each_matrix(layouts.each_ref(), move |operands, _| {
        let [finalists, rows, pivots] = operands.map(|it| it.view::<i64>());
        for place in 0..count {
            let finalist = (finalists.get(0, place) as usize).min(named - 1);
            let start = (finalist / count).wrapping_mul(block) as i64;
            let swaps = (0..place).map(|step| (step, pivots.get(0, step)));
            pivots.set(0, place, swaps.fold(start.wrapping_add(rows.get(0, finalist)), swapped));
        }
        pivots.fill_with(|_, place| pivots.get(0, place).wrapping_add(first_row as i64));
        Ok(())
    })
}
