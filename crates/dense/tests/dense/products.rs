//! Products, transforms and searches.

use fastrand::Rng;
use num_complex::Complex64;
use partita_dense::{Element, Fft, Matrix, Product, Routines, Workspace};

use crate::support::{Stored, Values, for_all_routines, length};

fn check_product<T: Element>(
    routines: &Routines<T>,
    [m, k, n]: [usize; 3],
    rng: &mut Rng,
    workspace: &mut Workspace,
) {
    let how =
        Product { negate: rng.bool(), accumulate: rng.bool(), lower_only: m == n && rng.bool() };
    let [a, b, before] = [[m, k], [k, n], [m, n]].map(|shape| Values::random::<T>(shape, rng));
    let mut c = if how.accumulate { Stored::new(&before, rng) } else { Stored::blank([m, n], rng) };
    let (mut left, mut right) = (Stored::new(&a, rng), Stored::new(&b, rng));
    (routines.matmul)([left.view(), right.view(), c.view()], how, workspace);
    let expected = a.times(&b).map(|i, j, z| {
        before.at(i, j) * f64::from(how.accumulate) + if how.negate { -z } else { z }
    });
    if how.lower_only {
        c.finish().lower().assert_close::<T>(&expected.lower());
    } else {
        c.finish().assert_close::<T>(&expected);
    }
}

for_all_routines!(small_products);
fn small_products<T: Element>(routines: &Routines<T>, rng: &mut Rng, workspace: &mut Workspace) {
    for _ in 0..1000 {
        let [m, k, n] = [(); 3].map(|()| length(rng, 140));
        let n = if rng.u8(0..4) == 0 { m } else { n };
        check_product(routines, [m, k, n], rng, workspace);
    }
}

for_all_routines!(products_of_several_blocks);
fn products_of_several_blocks<T: Element>(
    routines: &Routines<T>,
    rng: &mut Rng,
    workspace: &mut Workspace,
) {
    let long = [
        [1100, 70, 19],
        [14, 600, 700],
        [700, 600, 14],
        [29, 4200, 1],
        [1, 29, 4200],
        [1, 4200, 1],
    ];
    for shape in long.repeat(3).into_iter().chain([[290, 250, 290]; 2]) {
        check_product(routines, shape, rng, workspace);
    }
}

for_all_routines!(broadcast_factors_and_nan);
fn broadcast_factors_and_nan<T: Element>(
    routines: &Routines<T>,
    rng: &mut Rng,
    scratch: &mut Workspace,
) {
    for [m, k, n] in [[7, 5, 1], [1, 5, 7], [20, 33, 41]] {
        for strides in [[0, 0], [0, 1], [1, 0]] {
            let mut line: Vec<T> = (0..64).map(|i| T::from_real(f64::from(i % 3))).collect();
            let first = line.as_mut_ptr();
            // SAFETY: no view reaches past the line, and none is written.
            let [a, b] =
                [[m, k], [k, n]].map(|shape| unsafe { Matrix::from_raw(first, shape, strides) });
            let [left, right] = [a, b].map(|x| Values::new(x.shape(), |i, j| x.get(i, j).widen()));
            let mut c = Stored::blank([m, n], rng);
            (routines.matmul)([a, b, c.view()], Product::STORE, scratch);
            c.finish().assert_close::<T>(&left.times(&right));
        }
        let infinite = |i, j| if (i, j) == (m - 1, k - 1) { f64::INFINITY } else { 1.0 }.into();
        let mut a = Stored::new(&Values::new([m, k], infinite), rng);
        let mut b = Stored::new(&Values::new([k, n], |_, _| Complex64::ZERO), rng);
        let mut c = Stored::blank([m, n], rng);
        (routines.matmul)([a.view(), b.view(), c.view()], Product::STORE, scratch);
        for (position, z) in c.finish().elements.iter().enumerate() {
            assert_eq!(z.is_nan(), position / n == m - 1);
        }
    }
}

for_all_routines!(first_extremes);
fn first_extremes<T: Element>(routines: &Routines<T>, rng: &mut Rng, _: &mut Workspace) {
    for _ in 0..2000 {
        let (len, max, spread) = (1 + length(rng, 300), rng.bool(), rng.i32(1..200));
        let mut row: Vec<f64> = (0..len).map(|_| rng.i32(-spread..spread).into()).collect();
        for _ in 0..rng.usize(0..3) {
            row[rng.usize(0..len)] =
                [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][rng.usize(0..4)];
        }
        let best = row.iter().copied().reduce(if max { f64::max } else { f64::min });
        let first_nan = row.iter().position(|x| x.is_nan());
        let expected = first_nan.or(row.iter().position(|&x| Some(x) == best));
        let (mut row, mut found) = (row.into_iter().map(T::from_real).collect::<Vec<_>>(), [-1]);
        let column = Matrix::row_major(&mut found, 1, 1);
        (routines.arg_extreme)(Matrix::row_major(&mut row, 1, len), column, max);
        assert_eq!(Some(found[0] as usize), expected);
    }
}

#[test]
fn transforms_equal_the_defining_sum() {
    let (rng, workspace) = (&mut Rng::with_seed(7), &mut Workspace::default());
    for _ in 0..40 {
        let (shape, inverse) = ([length(rng, 100), length(rng, 130)], rng.bool());
        let turn = std::f64::consts::TAU * if inverse { 1.0 } else { -1.0 };
        let n = shape[1];
        let waves =
            Values::new([n, n], |i, j| Complex64::cis(turn * (i * j % n) as f64 / n as f64));
        let x = Values::random::<Complex64>(shape, rng);
        let (mut from, mut to) = (Stored::new(&x, rng), Stored::blank(shape, rng));
        Fft::<f64>::new(n, inverse).run([from.view(), to.view()], workspace);
        to.finish().assert_close::<f64>(&x.times(&waves));
        let (mut from, mut to) = (Stored::new(&x, rng), Stored::blank(shape, rng));
        Fft::<f32>::new(n, inverse).run([from.view(), to.view()], workspace);
        to.finish().assert_close::<f32>(&x.times(&waves));
    }
}

for_all_routines!(products_of_a_matrix_with_itself);
fn products_of_a_matrix_with_itself<T: Element>(
    routines: &Routines<T>,
    rng: &mut Rng,
    workspace: &mut Workspace,
) {
    for _ in 0..20 {
        let (k, n) = (rng.usize(100..400), length(rng, 150));
        let how = Product { lower_only: rng.bool(), ..Product::STORE };
        let z = Values::random::<T>([k, n], rng);
        let expected = z.adjoint().map(|_, _, x| x.conj()).times(&z);
        let (mut stored, mut c) = (Stored::new(&z, rng), Stored::blank([n, n], rng));
        let z = stored.view();
        (routines.matmul)([z.transposed(), z, c.view()], how, workspace);
        let needed = |x: Values| if how.lower_only { x.lower() } else { x };
        needed(c.finish()).assert_close::<T>(&needed(expected));
    }
}
