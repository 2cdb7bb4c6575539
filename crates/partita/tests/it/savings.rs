//! What rewriting, fusing and tiling save, seen in the plan's arithmetic, memory and tasks.

use partita::{Array, ArrayType, Cluster, DType, Options, Over, Plan, Rewrites, at};

fn plan<const N: usize>(
    shapes: [&[usize]; N],
    rewrites: Rewrites,
    function: impl FnOnce([Array; N]) -> partita::array::Result<Array>,
) -> Plan {
    let options =
        Options::default().with_cluster(Cluster::local(Some(2)).unwrap()).with_rewrites(rewrites);
    let specs = shapes.map(|shape| ArrayType::new(DType::F64, shape));
    partita::compile(|args| Ok([function(args)?]), specs, &options).unwrap()
}

/// The dense arithmetic of a plan, in products of two `N` by `N` matrices.
fn products(plan: &Plan) -> f64 {
    let flops: f64 =
        plan.compiled().plan().graph.tasks.iter().map(|task| task.work.dense_flops).sum();
    flops / (2.0 * (N as f64).powi(3))
}

const N: usize = 1024;
const SQUARE: &[usize] = &[N, N];
const COLUMN: &[usize] = &[N, 1];
const SQUARE_BYTES: usize = 8 * N * N;

#[test]
fn repeated_and_unused_products_go() {
    let plan = plan([SQUARE; 2], Rewrites::Exact, |[a, b]| {
        b.matmul(&a)?;
        a.matmul(&b)? + a.matmul(&b)?
    });
    assert_eq!(products(&plan), 1.0);
}

#[test]
fn solves_with_one_matrix_share_its_factors() {
    let one = plan([SQUARE, COLUMN], Rewrites::Fast, |[a, b]| a.solve(&b));
    let two = plan([SQUARE, COLUMN], Rewrites::Fast, |[a, b]| a.solve(&a.solve(&b)?));
    assert!(products(&two) < 1.02 * products(&one));
}

#[test]
fn a_chain_is_reordered_only_where_rounding_may_change() {
    let chain =
        |rewrites| plan([SQUARE, SQUARE, COLUMN], rewrites, |[a, b, x]| a.matmul(&b)?.matmul(&x));
    assert!(products(&chain(Rewrites::Fast)) < 0.01);
    assert!(products(&chain(Rewrites::Exact)) > 1.0);
}

#[test]
fn a_product_with_an_inverse_is_a_solve() {
    let inverse = |a: &Array| a.solve(&a.tracer().eye(DType::F64, N, N, 0)?);
    let left = plan([SQUARE, COLUMN], Rewrites::Fast, |[a, x]| inverse(&a)?.matmul(&x));
    let right = plan([SQUARE, COLUMN], Rewrites::Fast, |[a, x]| x.t().matmul(&inverse(&a)?));
    assert!(products(&left) < 0.5 && products(&right) < 0.5);
}

#[test]
fn symmetry_and_triangles_are_used() {
    assert!(products(&plan([SQUARE], Rewrites::Fast, |[a]| a.t().matmul(&a))) < 0.6);
    let triangular = plan([SQUARE, COLUMN], Rewrites::Fast, |[a, b]| a.cholesky()?.solve(&b));
    assert!(products(&triangular) < 0.25);
}

#[test]
fn an_all_pairs_sum_stores_no_pair() {
    let pairs = |rewrites| {
        plan([COLUMN], rewrites, |[x]| (&x - x.t())?.tanh()?.sum(&Over::axis(1))).peak_memory()[0]
    };
    assert!(pairs(Rewrites::Fast) < SQUARE_BYTES / 20);
    assert!(pairs(Rewrites::None) >= SQUARE_BYTES / 2);
}

#[test]
fn stencil_steps_share_passes_and_two_arrays() {
    let plan = plan([SQUARE], Rewrites::Fast, |[u]| {
        let u = u.copy()?;
        for _ in 0..40 {
            let sum = (u.get(at![..-2, 1..-1])? + u.get(at![2.., 1..-1])?)?;
            u.set(at![1..-1, 1..-1], (sum + u.get(at![1..-1, 2..])?)?)?;
        }
        Ok(u)
    });
    let moved: f64 =
        plan.compiled().plan().graph.tasks.iter().map(|task| task.work.memory_bytes).sum();
    assert!(moved < 20.0 * SQUARE_BYTES as f64);
    assert!(plan.peak_memory()[0] < 5 * SQUARE_BYTES / 2);
}

#[test]
fn small_writes_copy_nothing() {
    let plan = plan([SQUARE], Rewrites::Fast, |[x]| {
        let y = (&x + 1.0)?;
        for i in 1..100 {
            y.set(at![i], (y.get(at![i - 1])? * 2.0)?)?;
        }
        Ok(y)
    });
    assert!(plan.peak_memory()[0] < 11 * SQUARE_BYTES / 10);
    assert!(plan.schedule().len() < 20);
}

#[test]
fn only_needed_elements_are_computed() {
    let plan = plan([SQUARE; 2], Rewrites::Fast, |[a, b]| a.matmul(&b)?.get(at![..8]));
    assert!(products(&plan) < 0.01);
}
