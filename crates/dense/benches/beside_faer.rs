//! Times our routines and faer's on one core, for `benchmarks/dense.py`.
//!
//! Each line of the input is an operation and three sides. Each of the output is both best times, in
//! seconds. Ours get matrices that lie by rows, and faer's the same by columns, which it prefers.

use std::time::Instant;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use partita_dense::{Dense, Matrix, Product, Triangular, Workspace};

const SAMPLE_SECONDS: f64 = 0.05;

/// One matrix in both layouts.
#[derive(Clone)]
struct Both {
    ours: Vec<f64>,
    faers: Vec<f64>,
    shape: [usize; 2],
}

impl Both {
    /// With a `heavy` diagonal, its lower triangle is that of a positive definite matrix.
    fn random([rows, columns]: [usize; 2], heavy: bool) -> Both {
        let diagonal = if heavy { rows as f64 } else { 0.0 };
        let element =
            |at| fastrand::f64() - 0.5 + diagonal * f64::from(at / columns == at % columns);
        let ours: Vec<f64> = (0..rows * columns).map(element).collect();
        let faers = (0..ours.len()).map(|at| ours[at % rows * columns + at / rows]).collect();
        Both { ours, faers, shape: [rows, columns] }
    }

    fn views(&mut self) -> (Matrix<'_, f64>, MatMut<'_, f64>) {
        let [rows, columns] = self.shape;
        let faers = MatMut::from_column_major_slice_mut(&mut self.faers, rows, columns);
        (Matrix::row_major(&mut self.ours, rows, columns), faers)
    }
}

fn restore(to: Matrix<'_, f64>, from: &[f64]) {
    to.fill_with(|i, j| from[i * to.columns() + j]);
}

fn best_seconds(ours: &mut dyn FnMut(), faers: &mut dyn FnMut()) -> [f64; 2] {
    let sample = |call: &mut dyn FnMut()| {
        let (began, mut best) = (Instant::now(), f64::INFINITY);
        while began.elapsed().as_secs_f64() < SAMPLE_SECONDS {
            let start = Instant::now();
            call();
            best = best.min(start.elapsed().as_secs_f64());
        }
        best
    };
    let [a, b, c, d] = [sample(ours), sample(faers), sample(ours), sample(faers)];
    [a.min(c), b.min(d)]
}

/// The two agree on and below the diagonal.
fn assert_close(ours: Matrix<'_, f64>, faers: MatRef<'_, f64>) {
    for i in 0..ours.rows() {
        for j in 0..ours.columns().min(i + 1) {
            assert!((ours.get(i, j) - faers[(i, j)]).abs() < 1e-8, "they differ at {i}, {j}");
        }
    }
}

fn time(operation: &str, [m, k, n]: [usize; 3], workspace: &mut Workspace) -> [f64; 2] {
    let routines = f64::routines();
    let is_transposed = operation == "transposed-product";
    let is_heavy = matches!(operation, "cholesky" | "solve");
    let mut a = Both::random(if is_transposed { [k, m] } else { [m, k] }, is_heavy);
    let (mut b, mut c) = (Both::random([k, n], false), Both::random([m, n], false));
    let (given_a, given_b) = (a.clone(), b.clone());
    let ((a, faer_a), (b, faer_b), (c, mut faer_c)) = (a.views(), b.views(), c.views());
    let (faer_a, faer_b) = (faer_a.as_ref(), faer_b.as_ref());
    let seconds = match operation {
        "product" | "transposed-product" => {
            let a = if is_transposed { a.transposed() } else { a };
            let faer_a = if is_transposed { faer_a.transpose() } else { faer_a };
            best_seconds(
                &mut || (routines.matmul)([a, b, c], Product::STORE, workspace),
                &mut || matmul(&mut faer_c, Accum::Replace, faer_a, faer_b, 1.0, Par::Seq),
            )
        }
        "solve" => best_seconds(
            &mut || {
                restore(c, &given_b.ours);
                (routines.solve)(
                    a,
                    c,
                    Triangular { upper: false, unit_diagonal: false },
                    workspace,
                );
            },
            &mut || {
                faer_c.copy_from(faer_b);
                solve_lower_triangular_in_place(faer_a, faer_c.as_mut(), Par::Seq);
            },
        ),
        "lu" => {
            let [mut pivots, mut order, mut inverse] = [(); 3].map(|()| vec![0usize; m]);
            let needed = lu::lu_in_place_scratch::<usize, f64>(m, n, Par::Seq, Default::default());
            let mut memory = MemBuffer::new(needed);
            best_seconds(
                &mut || {
                    restore(c, &given_a.ours);
                    (routines.lu)(c, &mut pivots[..n], workspace);
                },
                &mut || {
                    faer_c.copy_from(faer_a);
                    let (c, stack) = (faer_c.as_mut(), MemStack::new(&mut memory));
                    lu::lu_in_place(
                        c,
                        &mut order,
                        &mut inverse,
                        Par::Seq,
                        stack,
                        Default::default(),
                    );
                },
            )
        }
        "cholesky" => {
            let needed = llt::cholesky_in_place_scratch::<f64>(n, Par::Seq, Default::default());
            let mut memory = MemBuffer::new(needed);
            best_seconds(
                &mut || {
                    restore(c, &given_a.ours);
                    (routines.cholesky)(c, workspace).expect("it is positive definite");
                },
                &mut || {
                    faer_c.copy_from(faer_a);
                    let (c, stack) = (faer_c.as_mut(), MemStack::new(&mut memory));
                    llt::cholesky_in_place(
                        c,
                        Default::default(),
                        Par::Seq,
                        stack,
                        Default::default(),
                    )
                    .expect("it is positive definite");
                },
            )
        }
        "qr" => {
            let mut q = Mat::new();
            let seconds = best_seconds(&mut || (routines.qr)([a, c, b], workspace), &mut || {
                q = faer_a.qr().compute_thin_Q();
            });
            faer_c.copy_from(q);
            seconds
        }
        _ => panic!("no such operation: {operation}"),
    };
    assert_close(c, faer_c.as_ref());
    seconds
}

fn main() {
    faer::set_global_parallelism(Par::Seq);
    let mut workspace = Workspace::default();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let mut words = line.split_whitespace();
        let operation = words.next().unwrap_or_default();
        let sides = [(); 3].map(|()| words.next().and_then(|it| it.parse().ok()));
        let [ours, faers] = time(operation, sides.map(|it| it.expect("a side")), &mut workspace);
        println!("{ours} {faers}");
    }
}
