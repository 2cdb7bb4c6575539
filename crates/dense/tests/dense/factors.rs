//! Solves and factorisations, checked by multiplying them out again.

use fastrand::Rng;
use num_complex::Complex64;
use partita_dense::{
    Dense, Element, Matrix, NoConvergence, NotPositiveDefinite, Routines, Triangular, Workspace,
};

use crate::support::{Stored, Values, for_all_routines, length};

const NAN: Complex64 = Complex64::new(f64::NAN, 0.0);

for_all_routines!(triangular_solves);
fn triangular_solves<T: Element>(routines: &Routines<T>, rng: &mut Rng, workspace: &mut Workspace) {
    for _ in 0..150 {
        let (n, k) = (length(rng, 300), length(rng, 90));
        let form = Triangular { upper: rng.bool(), unit_diagonal: rng.bool() };
        let is_read =
            |i: usize, j: usize| if i == j { !form.unit_diagonal } else { (j > i) == form.upper };
        let a = Values::random::<T>([n, n], rng).map(|i, j, z| match (is_read(i, j), i == j) {
            (true, true) => z + 2.0,
            (true, false) => z / 16.0,
            (false, diagonal) => f64::from(diagonal).into(),
        });
        let b = Values::random::<T>([n, k], rng);
        let mut triangle = Stored::new(&a.map(|i, j, z| if is_read(i, j) { z } else { NAN }), rng);
        let mut x = Stored::new(&b, rng);
        (routines.solve)(triangle.view(), x.view(), form, workspace);
        a.times(&x.finish()).assert_close::<T>(&b);
    }
}

for_all_routines!(lu_factors);
fn lu_factors<T: Element>(routines: &Routines<T>, rng: &mut Rng, workspace: &mut Workspace) {
    for _ in 0..100 {
        let n = length(rng, 150);
        let (m, zero_column) = (n + length(rng, 600) * rng.usize(0..2), rng.usize(0..=3 * n));
        let a = Values::random::<T>([m, n], rng).map(|_, j, z| z * f64::from(j != zero_column));
        let (mut packed, mut swapped) = (Stored::new(&a, rng), Stored::new(&a, rng));
        let mut pivots = vec![usize::MAX; n];
        (routines.lu)(packed.view(), &mut pivots, workspace);
        (routines.swap_rows)(swapped.view(), &pivots);
        let packed = packed.finish();
        let lower = packed.map(|i, j, z| if i > j { z } else { f64::from(i == j).into() });
        let upper = Values::new([n, n], |i, j| packed.at(i, j) * f64::from(i <= j));
        let mut order: Vec<usize> = (0..m).collect();
        pivots.iter().enumerate().for_each(|(i, &pivot)| order.swap(i, pivot));
        let expected = Values::new([m, n], |i, j| a.at(order[i], j));
        assert_eq!(swapped.finish().elements, expected.elements);
        lower.times(&upper).assert_close::<T>(&expected);
        let bound = if T::COMPLEX { 1.4143 } else { 1.000_001 };
        assert!(lower.elements.iter().all(|z| z.norm() <= bound), "a pivot was not the largest");
        assert!(zero_column >= n || upper.at(zero_column, zero_column) == Complex64::ZERO);
    }
}

for_all_routines!(equal_rows_give_a_zero_pivot);
fn equal_rows_give_a_zero_pivot<T: Element>(
    routines: &Routines<T>,
    rng: &mut Rng,
    scratch: &mut Workspace,
) {
    for n in [2, 3, 17, 70] {
        let mut a = Stored::new(&Values::new([n, n], |_, j| (j as f64 + 1.0).into()), rng);
        (routines.lu)(a.view(), &mut vec![0; n], scratch);
        assert_eq!(a.finish().at(n - 1, n - 1), Complex64::ZERO);
    }
}

#[test]
fn subnormal_diagonals_do_not_overflow() {
    let (tiny, workspace) = (f64::MIN_POSITIVE / 64.0, &mut Workspace::default());
    let (mut a, mut b) = ([2.0 * tiny, 0.0, tiny, 1.0], [4.0 * tiny, 0.0, 1.0, 1.0]);
    let (square, sides) = (Matrix::row_major(&mut a, 2, 2), Matrix::row_major(&mut b, 2, 2));
    let form = Triangular { upper: false, unit_diagonal: false };
    (f64::routines().solve)(square, sides, form, workspace);
    (f64::routines().lu)(square, &mut [0; 2], workspace);
    assert_eq!((a, b), ([2.0 * tiny, 0.0, 0.5, 1.0], [2.0, 0.0, 1.0, 1.0]));
}

for_all_routines!(cholesky_factors);
fn cholesky_factors<T: Element>(routines: &Routines<T>, rng: &mut Rng, workspace: &mut Workspace) {
    for _ in 0..40 {
        let n = length(rng, 200);
        let random = Values::random::<T>([n, n], rng);
        let root = random.map(|i, j, z| if i == j { (z.re + 2.0).into() } else { z / 8.0 }).lower();
        let a = root.times(&root.adjoint()).map(|i, j, z| if j > i { NAN } else { z });
        let mut factor = Stored::new(&a, rng);
        assert_eq!((routines.cholesky)(factor.view(), workspace), Ok(()));
        factor.finish().assert_close::<T>(&root);
        if n > 0 {
            let row = rng.usize(0..n);
            let spoiled = |value| a.map(|i, j, z| if (i, j) == (row, row) { value } else { z });
            let mut indefinite = Stored::new(&spoiled(Complex64::ZERO), rng);
            assert_eq!((routines.cholesky)(indefinite.view(), workspace), Err(NotPositiveDefinite));
            let mut with_nan = Stored::new(&spoiled(NAN), rng);
            assert_eq!((routines.cholesky)(with_nan.view(), workspace), Ok(()));
            for (position, z) in with_nan.finish().elements.iter().enumerate() {
                assert_eq!(z.is_nan(), (row..=position / n).contains(&(position % n)));
            }
        }
    }
}

/// A random matrix, which may be of low rank, zero, or full of repeated values.
fn awkward<T: Element>([m, n]: [usize; 2], rng: &mut Rng) -> Values {
    let rank = rng.usize(0..4);
    match rng.u8(0..6) {
        0 => Values::random::<T>([m, rank], rng).times(&Values::random::<T>([rank, n], rng)),
        1 => Values::new([m, n], |i, j| f64::from(i % (rank + 1) == j % (rank + 1)).into()),
        2 => Values::new([m, n], |i, j| f64::from(i.abs_diff(j) == rank).into()),
        _ => Values::random::<T>([m, n], rng),
    }
}

fn assert_orthonormal<T: Element>(columns: &Values) {
    columns.adjoint().times(columns).assert_close::<T>(&Values::identity(columns.shape[1]));
}

for_all_routines!(qr_factors);
fn qr_factors<T: Element>(routines: &Routines<T>, rng: &mut Rng, workspace: &mut Workspace) {
    for _ in 0..40 {
        let (m, n) = (length(rng, 180), length(rng, 180));
        let (a, k) = (awkward::<T>([m, n], rng), if rng.bool() { m } else { m.min(n) });
        let (mut q, mut r) = (Stored::blank([m, k], rng), Stored::blank([k, n], rng));
        (routines.qr)([Stored::new(&a, rng).view(), q.view(), r.view()], workspace);
        let (q, r) = (q.finish(), r.finish());
        assert_orthonormal::<T>(&q);
        q.times(&r.adjoint().lower().adjoint()).assert_close::<T>(&a);
    }
}

#[test]
fn qr_has_lapacks_signs_at_any_scale() {
    for scale in [1.0, 1e-300, 1e300] {
        let (mut a, mut q, mut r) = ([3.0, 1.0, 4.0, 2.0].map(|x| x * scale), [0.0; 4], [0.0; 4]);
        let operands = [&mut a, &mut q, &mut r].map(|x| Matrix::row_major(x, 2, 2));
        (f64::routines().qr)(operands, &mut Workspace::default());
        let expected = [-0.6, -0.8, -0.8, 0.6, -5.0, -2.2, 0.0, 0.4];
        let found = q.into_iter().chain(r.map(|x| x / scale));
        assert!(found.zip(expected).all(|(x, y)| (x - y).abs() < 1e-14), "{q:?} {r:?}");
    }
}

fn column(values: &[f64]) -> Values {
    Values::new([values.len(), 1], |i, _| values[i].into())
}

for_all_routines!(eigenpairs);
fn eigenpairs<T: Element>(routines: &Routines<T>, rng: &mut Rng, _: &mut Workspace) {
    for _ in 0..40 {
        let n = length(rng, 200);
        let half = awkward::<T>([n, n], rng);
        let a = half.map(|i, j, z| z + half.at(j, i).conj());
        let mut lower = Stored::new(&a.map(|i, j, z| if j > i { NAN } else { z }), rng);
        let (mut values, mut alone, mut v) =
            (vec![0.0; n], vec![0.0; n], Stored::blank([n, n], rng));
        (routines.eigh)(lower.view(), &mut values, Some(v.view()), rng.usize(1..4)).unwrap();
        (routines.eigh)(lower.view(), &mut alone, None, 1).unwrap();
        let v = v.finish();
        assert!(values.is_sorted());
        assert_orthonormal::<T>(&v);
        v.map(|_, j, z| z * values[j]).times(&v.adjoint()).assert_close::<T>(&a);
        column(&alone).assert_close::<T>(&column(&values));
    }
}

for_all_routines!(singular_triples);
fn singular_triples<T: Element>(routines: &Routines<T>, rng: &mut Rng, _: &mut Workspace) {
    for _ in 0..60 {
        let (m, n, full) = (length(rng, 200), length(rng, 200), rng.bool());
        let (a, k) = (awkward::<T>([m, n], rng), m.min(n));
        let mut u = Stored::blank([m, if full { m } else { k }], rng);
        let mut vh = Stored::blank([if full { n } else { k }, n], rng);
        let (mut stored, mut s, mut alone) = (Stored::new(&a, rng), vec![0.0; k], vec![0.0; k]);
        (routines.svd)(stored.view(), &mut s, Some([u.view(), vh.view()]), rng.usize(1..4))
            .unwrap();
        (routines.svd)(stored.view(), &mut alone, None, 1).unwrap();
        let (u, vh) = (u.finish(), vh.finish());
        assert!(s.is_sorted_by(|a, b| a >= b) && s.iter().all(|&value| value >= 0.0));
        assert_orthonormal::<T>(&u);
        assert_orthonormal::<T>(&vh.adjoint());
        Values::new([m, k], |i, j| u.at(i, j) * s[j]).times(&vh).assert_close::<T>(&a);
        column(&alone).assert_close::<T>(&column(&s));
    }
}

#[test]
fn spectra_of_huge_and_non_finite_matrices() {
    let Routines { eigh, svd, .. } = *f64::routines();
    let (mut elements, mut values) = ([1e300; 9], [0.0; 3]);
    let a = Matrix::row_major(&mut elements, 3, 3);
    assert_eq!(eigh(a, &mut values, None, 1), Ok(()));
    assert!((values[2] / 3e300 - 1.0).abs() < 1e-14);
    assert_eq!(svd(a, &mut values, None, 1), Ok(()));
    assert!((values[0] / 3e300 - 1.0).abs() < 1e-14);
    a.set(1, 0, f64::NAN);
    assert_eq!(eigh(a, &mut values, None, 1), Err(NoConvergence));
    assert_eq!(svd(a, &mut values, None, 1), Err(NoConvergence));
    a.set(1, 0, f64::INFINITY);
    assert_eq!(svd(a, &mut values, None, 1), Ok(()));
    assert!(values.iter().all(|value| value.is_nan()));
}

#[test]
fn the_textbook_singular_matrix_has_a_zero_pivot_as_in_numpy() {
    for routines in Routines::<f64>::available() {
        let mut a = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];
        (routines.lu)(Matrix::row_major(&mut a, 3, 3), &mut [0; 3], &mut Workspace::default());
        assert_eq!(a[8], 0.0, "{}", routines.instruction_set);
    }
}

#[test]
fn singular_values_of_equal_rows_converge() {
    for n in 129..150 {
        let row: Vec<f64> = (0..n).map(|j| 1.0 / (43 + j) as f64).collect();
        let (mut elements, mut s) = (row.repeat(n), vec![0.0; n]);
        let a = Matrix::row_major(&mut elements, n, n);
        assert_eq!((f64::routines().svd)(a, &mut s, None, 1), Ok(()));
        let norm = (n as f64 * row.iter().map(|x| x * x).sum::<f64>()).sqrt();
        assert!((s[0] / norm - 1.0).abs() < 1e-13 && s[1] / norm < 1e-13);
    }
}

#[test]
fn singular_values_of_projections_are_zero_or_one() {
    let (rng, Routines { qr, svd, .. }) = (&mut Rng::with_seed(7), *f64::routines());
    for n in (64..200).step_by(8) {
        let [mut q, mut r] = [[n, n / 2], [n / 2; 2]].map(|shape| Stored::blank(shape, rng));
        let mut random = Stored::new(&Values::random::<f64>([n, n / 2], rng), rng);
        qr([random.view(), q.view(), r.view()], &mut Workspace::default());
        let q = q.finish();
        let mut a = Stored::new(&q.times(&q.adjoint()), rng);
        let [mut u, mut vh] = [(); 2].map(|()| Stored::blank([n, n], rng));
        for vectors in [None, Some([u.view(), vh.view()])] {
            let mut s = vec![0.0; n];
            svd(a.view(), &mut s, vectors, 1).unwrap();
            column(&s)
                .assert_close::<f64>(&Values::new([n, 1], |i, _| f64::from(i < n / 2).into()));
        }
    }
}
