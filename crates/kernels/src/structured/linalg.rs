//! Products, solves and factorisations: the checks of their operands, and the calls that do them.

use partita_base::{DType, Failure, Layout, Triangle};
use partita_dense::{Dense, Matrix, Product, Triangular};

use super::number::{Number, with_bits, with_inexact};
use super::stack::{Operand, as_column, for_each_matrix, sides};
use super::{Body, Workspace, integer_products, require, small_products};

/// Checks that each operand is a stack of matrices of this type and these sides.
fn expect<const N: usize>(dtype: DType, operands: [(&Layout, [usize; 2]); N]) -> Option<()> {
    require(operands.iter().all(|&(x, shape)| x.dtype == dtype && sides(x) == Some(shape)))
}

/// `[..., len]` as a stack of columns, if it has this type and length.
fn columns(layout: &Layout, dtype: DType, len: usize) -> Option<Layout> {
    let stack = as_column(layout);
    expect(dtype, [(&stack, [len, 1])]).map(|()| stack)
}

pub(super) fn matmul([a, b, c]: &[Layout; 3], how: Product) -> Option<Body> {
    let ([m, k], [_, n]) = (sides(a)?, sides(b)?);
    expect(a.dtype, [(b, [k, n]), (c, [m, n])])?;
    require(m == n || !how.lower_only)?;
    if a.dtype == DType::Bool {
        require(!how.negate)?;
        return integer_products::of_bools([a, b, c], how);
    }
    if let Some(body) = small_products::bind([a, b, c], how) {
        return Some(body);
    }
    with_inexact!(a.dtype, T => {
        let matmul = T::routines().matmul;
        for_each_matrix([a, b, c], move |[a, b, c], workspace| {
            matmul([a.view(), b.view(), c.view()], how, &mut workspace.dense);
            Ok(())
        })
    }, with_bits!(a.dtype, T => {
        integer_products::of_integers([a, b, c], how, if how.negate { T::MAX } else { 1 })
    }, None))
}

pub(super) fn lu([a, pivots]: &[Layout; 2], first_row: usize) -> Option<Body> {
    let [m, n] = sides(a)?;
    require(m >= n && i64::try_from(first_row.checked_add(m)?).is_ok())?;
    let pivots = columns(pivots, DType::I64, n)?;
    with_inexact!(a.dtype, T => {
        let lu = T::routines().lu;
        for_each_matrix([a, &pivots], move |[a, out], Workspace { dense, pivots, .. }| {
            pivots.resize(n, 0);
            lu(a.view(), pivots, dense);
            out.view().fill_with(|i, _| (first_row + pivots[i]) as i64);
            Ok(())
        })
    }, None)
}

pub(super) fn swap_rows([pivots, a]: &[Layout; 2], first_row: usize) -> Option<Body> {
    let ([m, _], &k) = (sides(a)?, pivots.shape.last()?);
    require(k <= m && first_row.checked_add(m).is_some())?;
    let pivots = columns(pivots, DType::I64, k)?;
    with_inexact!(a.dtype, T => {
        let swap_rows = T::routines().swap_rows;
        for_each_matrix([&pivots, a], move |[given, a], Workspace { pivots, .. }| {
            read_pivots(given.view(), first_row..first_row + m, pivots)?;
            swap_rows(a.view(), pivots);
            Ok(())
        })
    }, None)
}

/// Pivots are data, so they are checked like any other index.
fn read_pivots(
    given: Matrix<'_, i64>,
    rows: std::ops::Range<usize>,
    pivots: &mut Vec<usize>,
) -> Result<(), Failure> {
    pivots.clear();
    for index in (0..given.rows()).map(|i| given.get(i, 0)) {
        match usize::try_from(index) {
            Ok(row) if rows.contains(&row) => pivots.push(row - rows.start),
            _ => return Err(Failure::IndexOutOfRange { index, size: rows.end }),
        }
    }
    Ok(())
}

pub(super) fn cholesky([a]: &[Layout; 1]) -> Option<Body> {
    let [m, n] = sides(a)?;
    require(m == n)?;
    with_inexact!(a.dtype, T => {
        let cholesky = T::routines().cholesky;
        for_each_matrix([a], move |[a], workspace| {
            cholesky(a.view(), &mut workspace.dense).map_err(|_| Failure::NotPositiveDefinite)
        })
    }, None)
}

pub(super) fn triangular_solve(
    [a, b]: &[Layout; 2],
    triangle: Triangle,
    unit_diagonal: bool,
) -> Option<Body> {
    let [n, _] = sides(b)?;
    expect(b.dtype, [(a, [n, n])])?;
    let form = Triangular { upper: triangle == Triangle::Upper, unit_diagonal };
    with_inexact!(a.dtype, T => {
        let solve = T::routines().solve;
        for_each_matrix([a, b], move |[a, b], workspace| {
            solve(a.view(), b.view(), form, &mut workspace.dense);
            Ok(())
        })
    }, None)
}

pub(super) fn qr([a, q, r]: &[Layout; 3]) -> Option<Body> {
    let ([m, n], [_, k]) = (sides(a)?, sides(q)?);
    require(k == m || k == m.min(n))?;
    expect(a.dtype, [(q, [m, k]), (r, [k, n])])?;
    with_inexact!(a.dtype, T => for_each_matrix([a, q, r], |operands, workspace| {
        (T::routines().qr)(operands.map(Operand::view), &mut workspace.dense);
        Ok(())
    }), None)
}

pub(super) fn eigh(operands: &[Layout]) -> Option<Body> {
    let ([a, values], vectors) = operands.split_first_chunk()?;
    let [m, n] = sides(a)?;
    require(m == n)?;
    let values = columns(values, a.dtype.real(), n)?;
    with_inexact!(a.dtype, T => match vectors {
        [] => for_each_matrix([a, &values], |[a, w], scratch| run_eigh::<T>(a, w, None, scratch)),
        [v] => {
            expect(a.dtype, [(v, [n, n])])?;
            for_each_matrix([a, &values, v], |[a, w, v], scratch| {
                run_eigh::<T>(a, w, Some(v.view()), scratch)
            })
        }
        _ => None,
    }, None)
}

fn run_eigh<T: Dense + Number>(
    a: Operand<'_>,
    values: Operand<'_>,
    vectors: Option<Matrix<'_, T>>,
    workspace: &mut Workspace,
) -> Result<(), Failure> {
    let threads = workspace.threads;
    with_spectrum(values, workspace, "Eigenvalues", |spectrum| {
        (T::routines().eigh)(a.view(), spectrum, vectors, threads).is_ok()
    })
}

pub(super) fn svd(operands: &[Layout]) -> Option<Body> {
    let ([a, values], vectors) = operands.split_first_chunk()?;
    let [m, n] = sides(a)?;
    let values = columns(values, a.dtype.real(), m.min(n))?;
    with_inexact!(a.dtype, T => match vectors {
        [] => for_each_matrix([a, &values], |[a, s], scratch| run_svd::<T>(a, s, None, scratch)),
        [u, vh] => {
            let ([_, left], [right, _]) = (sides(u)?, sides(vh)?);
            require([m, m.min(n)].contains(&left) && [n, m.min(n)].contains(&right))?;
            expect(a.dtype, [(u, [m, left]), (vh, [right, n])])?;
            for_each_matrix([a, &values, u, vh], |[a, s, u, vh], scratch| {
                run_svd::<T>(a, s, Some([u.view(), vh.view()]), scratch)
            })
        }
        _ => None,
    }, None)
}

fn run_svd<T: Dense + Number>(
    a: Operand<'_>,
    values: Operand<'_>,
    vectors: Option<[Matrix<'_, T>; 2]>,
    workspace: &mut Workspace,
) -> Result<(), Failure> {
    let threads = workspace.threads;
    with_spectrum(values, workspace, "SVD", |spectrum| {
        (T::routines().svd)(a.view(), spectrum, vectors, threads).is_ok()
    })
}

/// Stores the real values that `converges` finds in the column `out`.
fn with_spectrum(
    out: Operand<'_>,
    Workspace { spectrum, .. }: &mut Workspace,
    name: &str,
    converges: impl FnOnce(&mut [f64]) -> bool,
) -> Result<(), Failure> {
    spectrum.resize(out.rows(), 0.0);
    if !converges(spectrum) {
        return Err(Failure::NoConvergence(name.into()));
    }
    match out.element_size() {
        4 => out.view().fill_with(|i, _| spectrum[i] as f32),
        _ => out.view().fill_with(|i, _| spectrum[i]),
    }
    Ok(())
}
