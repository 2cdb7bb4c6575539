//! Resident arrays and loops.

use partita::ndarray::{Array2, ArrayD, s};
use partita::{
    Argument, Array, Cluster, ErrorKind, Failure, Inputs, Options, Outputs, Over, Scheduler, at,
    compile, put,
};

fn on(cluster: &Cluster) -> Options {
    Options::default().with_cluster(cluster.clone()).with_outputs(Outputs::Resident)
}

fn grid() -> Array2<f64> {
    Array2::from_shape_fn((1000, 300), |(i, j)| ((i * 31 + j * 17) % 64) as f64)
}

fn smooth([u]: [Array; 1]) -> partita::array::Result<[Array; 1]> {
    u.set(at![1..-1], (0.5 * &(u.get(at![..-2])? + u.get(at![2..])?)?)?)?;
    Ok([u])
}

fn smoothed(steps: usize) -> ArrayD<f64> {
    let mut u = grid();
    for _ in 0..steps {
        let inner = 0.5 * (&u.slice(s![..-2, ..]) + &u.slice(s![2.., ..]));
        u.slice_mut(s![1..999, ..]).assign(&inner);
    }
    u.into_dyn()
}

#[test]
fn a_loop_on_two_ranks_sends_only_halos_and_one_rank_reads_its_result() {
    let each_rank = |cluster: Cluster| {
        let u = put(&grid(), &on(&cluster)).unwrap();
        let ten_steps = |[u]: [Array; 1]| u.tracer().clone().repeat(10, smooth, [u]);
        let plan = compile(ten_steps, [u.spec()], &on(&cluster)).unwrap();
        let result = plan.call(&[&u]).unwrap().resident(0).unwrap();
        assert_eq!(
            plan.last_run().unwrap().bytes_sent,
            10 * 2 * 300 * 8 + 8,
            "halos and the count"
        );
        if cluster.rank() == 1 {
            assert_eq!(result.to_array::<f64>().unwrap(), smoothed(10));
            let part = result.slice::<f64>(&[490..510, 7..9]).unwrap();
            assert_eq!(part, smoothed(10).slice(s![490..510, 7..9]).into_dyn());
            assert!(result.slice::<f64>(&[0..1001, 0..1]).is_err());
            assert!(result.to_array::<f32>().is_err());
        }
        drop(result);
        cluster.barrier().unwrap();
    };
    Cluster::simulated(2, 1).unwrap().run(each_rank).unwrap();
}

#[test]
fn a_ranks_messages_in_a_call_grow_as_the_logarithm_of_the_ranks() {
    const CALLS: u64 = 5;
    let values = Array2::from_shape_fn((8192, 512), |(i, j)| (i + j) as f64);
    for ranks in [4_usize, 16, 64] {
        let each_rank = |cluster: Cluster| {
            let options = on(&cluster).with_inputs(Inputs::Replicated);
            let mut u = put(&values, &options).unwrap();
            let plan = compile(|[u]: [Array; 1]| Ok([(0.5 * &u)?]), [u.spec()], &options).unwrap();
            let mut sent_after = |calls| {
                for _ in 0..calls {
                    u = plan.call(&[&u]).unwrap().resident(0).unwrap();
                    assert!(u.is_spread());
                }
                cluster.barrier().unwrap();
                cluster.communicator().unwrap().messages_sent()
            };
            let before = sent_after(2);
            sent_after(CALLS) - before
        };
        let sent = Cluster::simulated(ranks, 1).unwrap().run(each_rank).unwrap();
        // A call opens, closes, and frees the array before. The barrier is one more such step.
        let most = (3 * CALLS + 1) * u64::from(ranks.ilog2());
        assert!(sent.iter().all(|sent| (1..=most).contains(sent)), "{sent:?}");
    }
}

#[test]
fn random_placements_keep_each_piece_right() {
    for seed in 0..12 {
        let cluster = Cluster::shuffled(2 + seed as usize % 4, 2, seed).unwrap();
        let tile = Some(150 + 37 * seed as usize);
        let options = on(&cluster).with_scheduler(Scheduler::Random(seed)).with_tile(tile);
        let u = put(&grid(), &options).unwrap();
        let three_steps = |[u]: [Array; 1]| smooth(smooth(smooth([u.copy()?])?)?);
        let plan = compile(three_steps, [u.spec()], &options).unwrap();
        let result = plan.call(&[&u]).unwrap().resident(0).unwrap();
        assert_eq!(result.to_array::<f64>().unwrap(), smoothed(3), "seed {seed}");
    }
}

#[test]
fn a_while_loop_asks_its_condition_first() {
    let halve = |[x]: [Array; 1]| {
        let is_large = |[x]: &[Array; 1]| x.max(&Over::all())?.gt(1.0);
        x.tracer().clone().while_loop(is_large, |[x]| Ok([(0.5 * &x)?]), [x])
    };
    let options = on(&Cluster::simulated(3, 1).unwrap()).with_outputs(Outputs::All);
    let plan = compile(halve, [grid().spec()], &options).unwrap();
    let expected = grid() / 64.0;
    for start in [grid(), expected.clone()] {
        assert_eq!(
            plan.call(&[&start]).unwrap().view::<f64>(0).unwrap(),
            expected.view().into_dyn()
        );
    }
}

#[test]
fn a_value_of_a_round_cannot_outlive_its_loop() {
    let leak = |[x]: [Array; 1]| {
        let mut leaked = None;
        let body = |[x]: [Array; 1]| Ok([leaked.insert((&x + 1.0)?).clone()]);
        x.tracer().clone().repeat(3, body, [x])?;
        Ok([leaked.unwrap()])
    };
    let error = compile(leak, [grid().spec()], &Options::default()).err().unwrap();
    assert!(error.to_string().contains("return it in the state"), "{error}");
}

#[test]
fn an_error_in_a_round_reaches_ranks_that_have_gone_on_to_the_next() {
    let look_up = |[x]: [Array; 1]| Ok([x.tracer().arange(4)?.get(at![&x])?]);
    for row in [0, 999] {
        let mut indices = Array2::<i64>::zeros((1000, 300));
        indices[(row, 0)] = 9;
        let call = |cluster: Cluster| {
            let x = put(&indices, &on(&cluster)).unwrap();
            let rounds = |[x]: [Array; 1]| x.tracer().clone().repeat(3, look_up, [x]);
            compile(rounds, [x.spec()], &on(&cluster)).unwrap().call(&[&x]).unwrap_err()
        };
        let cluster = Cluster::simulated(2, 1).unwrap();
        for error in cluster.run(call).unwrap().into_iter().chain([call(cluster)]) {
            let failure = Failure::IndexOutOfRange { index: 9, size: 4 };
            assert_eq!(*error.kind(), ErrorKind::Data(failure), "{error}");
            assert_eq!(error.rank(), Some(row / 500));
        }
    }
}
