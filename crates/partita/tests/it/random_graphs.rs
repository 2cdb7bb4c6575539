//! Random graphs, tiled and placed at random, equal the reference interpreter.
//!
//! `PARTITA_SEEDS=START..END` runs other seeds than the usual ones.

use std::ops::Range;
use std::sync::Arc;

use partita::{Arguments, Cluster, Function, Input, Options, Rewrites, Roles, Run, Scheduler};
use partita_ir::{Tensor, interpret};

use crate::generator::Generator;

pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("PARTITA_SEEDS") else { return usual };
    let (start, end) = text.split_once("..").expect("PARTITA_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// A value that cancels to nothing is still only as exact as the terms that made it.
pub fn agrees(found: &Tensor, expected: &Tensor) -> bool {
    let near = |(a, b): (f64, f64)| (a - b).abs() <= 1e-9;
    found.is_close_to(expected, 1e-9)
        || found.ty == expected.ty
            && found.dtype().is_float()
            && found.to_f64().into_iter().zip(expected.to_f64()).all(near)
}

pub fn assert_equals_interpreter(seed: u64, longest: usize, options: &Options) -> Arc<Run> {
    let (graph, inputs) = Generator::generate(seed, longest);
    let expected = interpret(&graph, &inputs).unwrap();
    let context = || format!("seed {seed}, {options:?}\n{graph}");
    let function = Function::new(Arc::new(graph.clone()), options, Roles::default()).unwrap();
    let words: Vec<Vec<u64>> = (inputs.iter())
        .map(|input| {
            input.bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
        })
        .collect();
    let inputs: Vec<_> =
        words.iter().map(|words| Input::Bytes(partita_runtime::as_bytes(words))).collect();
    let run = || function.call(&Arguments { inputs: &inputs, ..Arguments::default() });
    let results = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run))
        .unwrap_or_else(|_| panic!("{}", context()))
        .unwrap_or_else(|error| panic!("{error}\n{}", context()));
    assert_eq!(results.len(), expected.len());
    for (index, (values, expected)) in results.into_iter().zip(&expected).enumerate() {
        let values = values.unwrap().into_values().unwrap();
        let found = Tensor { ty: values.ty().clone(), bytes: values.bytes().to_vec() };
        assert!(agrees(&found, expected), "output {index} differs: {}", context());
    }
    function.last_run().unwrap().1
}

pub fn rewrites(rng: &mut fastrand::Rng) -> Rewrites {
    [Rewrites::Fast, Rewrites::Fast, Rewrites::Exact, Rewrites::None][rng.usize(0..4)]
}

#[test]
fn small_tiles_placed_at_random_and_run_in_random_order() {
    for seed in seeds(0..400) {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let options = Options::default()
            .with_cluster(Cluster::shuffled(rng.usize(1..=5), rng.usize(1..=2), seed).unwrap())
            .with_scheduler(Scheduler::Random(seed))
            .with_tile(rng.usize(3..9))
            .with_block(rng.usize(1..9))
            .with_rewrites(rewrites(&mut rng));
        assert_equals_interpreter(seed, 14, &options);
    }
}

#[test]
fn many_small_blocks_in_one_task() {
    let cluster = Cluster::local(Some(1)).unwrap();
    for seed in seeds(1000..1400) {
        let block = Some(1 + seed as usize % 5);
        let options =
            Options::default().with_cluster(cluster.clone()).with_tile(64).with_block(block);
        assert_equals_interpreter(seed, 24, &options);
    }
}

#[test]
fn tiny_graphs_merged_into_few_tasks() {
    let cluster = Cluster::local(Some(2)).unwrap();
    for seed in seeds(2000..3000) {
        assert_equals_interpreter(seed, 8, &Options::default().with_cluster(cluster.clone()));
    }
}

#[test]
fn larger_graphs_with_sizes_chosen_by_cost() {
    for seed in seeds(3000..3024) {
        let cluster = Cluster::shuffled(1 + seed as usize % 3, 2, seed).unwrap();
        let options = Options::default().with_cluster(cluster).with_scheduler(Scheduler::Heft);
        assert_equals_interpreter(seed, 220, &options);
    }
}
