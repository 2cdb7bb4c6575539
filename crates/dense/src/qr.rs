//! QR factorisation by blocks of Householder reflectors, with LAPACK's signs.

use num_complex::Complex64;

use crate::matrix::chunks;
use crate::{Dense, Element, Matrix, Product, Workspace};

/// The most reflectors that are applied as one block.
const PANEL: usize = 64;

/// Factors `a` into `q` and `r`, working in the double-precision type `W` as NumPy does.
pub(crate) fn qr<T: Element, W: Dense>([a, q, r]: [Matrix<'_, T>; 3], workspace: &mut Workspace) {
    let ([m, n], k) = (a.shape(), q.columns());
    assert!(q.rows() == m && r.shape() == [k, n] && (m.min(n)..=m).contains(&k));
    workspace.with_matrix::<W, ()>([n + k, m], |scratch, workspace| {
        let scratch = scratch.transposed();
        let (packed, basis) = (scratch.column_range(0..n), scratch.column_range(n..n + k));
        convert(a, packed);
        factor(packed, basis, workspace);
        convert(basis, q);
        r.fill_with(|i, j| if i <= j { T::narrow(packed.get(i, j).widen()) } else { T::ZERO });
    });
}

/// Copies a band of rows at a time, column by column, since one of the two lies by columns.
fn convert<A: Element, B: Element>(from: Matrix<'_, A>, to: Matrix<'_, B>) {
    for rows in chunks(from.rows(), PANEL) {
        let (from, to) = (from.row_range(rows.clone()), to.row_range(rows));
        to.transposed().fill_with(|j, i| B::narrow(from.get(i, j).widen()));
    }
}

/// Leaves `r` and the reflectors in `a`, and fills `q`.
fn factor<T: Dense>(a: Matrix<'_, T>, q: Matrix<'_, T>, workspace: &mut Workspace) {
    let [m, n] = a.shape();
    let panels: Vec<_> = chunks(m.min(n), PANEL).collect();
    let mut taus = vec![T::ZERO; m.min(n)];
    for panel in &panels {
        let (reflectors, taus) = (a.block(panel.start..m, panel.clone()), &mut taus[panel.clone()]);
        factor_panel(reflectors, taus, workspace);
        reflect(reflectors, taus, a.block(panel.start..m, panel.end..n), true, workspace);
    }
    q.transposed().fill_with(|j, i| if i == j { T::ONE } else { T::ZERO });
    for panel in panels.into_iter().rev() {
        let rest = q.block(panel.start..m, panel.start..q.columns());
        reflect(a.block(panel.start..m, panel.clone()), &taus[panel], rest, false, workspace);
    }
}

fn factor_panel<T: Dense>(a: Matrix<'_, T>, taus: &mut [T], workspace: &mut Workspace) {
    let [m, n] = a.shape();
    if n == 1 {
        taus[0] = make_reflector(a);
        return;
    }
    let (left, (left_taus, right_taus)) = (a.column_range(0..n / 2), taus.split_at_mut(n / 2));
    factor_panel(left, left_taus, workspace);
    reflect(left, left_taus, a.column_range(n / 2..n), true, workspace);
    factor_panel(a.block(n / 2..m, n / 2..n), right_taus, workspace);
}

/// Finds `tau` and `v` such that the adjoint of `I - tau v v^H` maps the column to a real multiple
/// of its first axis. That multiple replaces the first element, and the tail of `v` the others.
fn make_reflector<T: Dense>(column: Matrix<'_, T>) -> T {
    let (first, tail) = (column.get(0, 0).widen(), 1..column.rows());
    if first.im == 0.0 && tail.clone().all(|i| column.get(i, 0) == T::ZERO) {
        return T::ZERO;
    }
    let element = |i: usize| column.get(i, 0).widen();
    // Independent sums, since each addition waits for the last.
    let mut sums = [0.0; 8];
    for rows in chunks(column.rows(), sums.len()) {
        rows.zip(&mut sums).for_each(|(i, sum)| *sum += element(i).norm_sqr());
    }
    let (mut squares, mut scale) = (sums.iter().sum::<f64>(), 1.0);
    if !(1e-200..1e200).contains(&squares) {
        let elements = (0..column.rows()).map(element);
        scale = elements.clone().fold(0.0, |most, z| z.re.abs().max(z.im.abs()).max(most));
        squares = elements.map(|z| (z / scale).norm_sqr()).sum();
        tail.clone().for_each(|i| column.set(i, 0, T::narrow(element(i) / scale)));
    }
    let (first, image) = (first / scale, -squares.sqrt().copysign(first.re));
    let (factor, tail) = (T::narrow((first - image).inv()), column.row_range(tail).transposed());
    tail.fill_with(|_, i| tail.get(0, i) * factor);
    column.set(0, 0, T::from_real(image * scale));
    T::narrow((Complex64::from(image) - first) / image)
}

/// Multiplies `target` by the product of the packed reflectors, `I - V T V^H`, or by its adjoint.
fn reflect<T: Dense>(
    packed: Matrix<'_, T>,
    taus: &[T],
    target: Matrix<'_, T>,
    adjoint: bool,
    workspace: &mut Workspace,
) {
    if target.is_empty() || taus.iter().all(|&tau| tau == T::ZERO) {
        return;
    }
    let ([m, k], n, matmul) = (packed.shape(), target.columns(), T::routines().matmul);
    workspace.with_matrix::<T, ()>([2 * k, m + k + n], |scratch, workspace| {
        let pair = |columns: std::ops::Range<usize>| {
            (scratch.block(0..k, columns.clone()), scratch.block(k..2 * k, columns))
        };
        let ((v, v_adjoint), (gram, t)) = (pair(0..m), pair(m..m + k));
        let (projected, weighted) = pair(m + k..m + k + n);
        v.fill_with(|j, i| packed.get(i, j));
        let top = v.column_range(0..k);
        top.fill_with(|j, i| if i > j { top.get(j, i) } else { T::from_real(f64::from(i == j)) });
        if T::COMPLEX {
            v_adjoint.fill_with(|j, i| v.get(j, i).conjugate());
        }
        let v_adjoint = if T::COMPLEX { v_adjoint } else { v };
        matmul([v_adjoint, v.transposed(), gram], Product::STORE, workspace);
        t.fill_with(|i, j| match i.cmp(&j) {
            std::cmp::Ordering::Less => {
                -taus[j] * (i..j).fold(T::ZERO, |sum, l| sum + t.get(i, l) * gram.get(l, j))
            }
            std::cmp::Ordering::Equal => taus[j],
            std::cmp::Ordering::Greater => T::ZERO,
        });
        if adjoint {
            t.fill_with(|i, j| t.get(i, j).conjugate());
        }
        let t = if adjoint { t.transposed() } else { t };
        matmul([v_adjoint, target, projected], Product::STORE, workspace);
        matmul([t, projected, weighted], Product::STORE, workspace);
        matmul([v.transposed(), weighted, target], Product::SUBTRACT, workspace);
    });
}
