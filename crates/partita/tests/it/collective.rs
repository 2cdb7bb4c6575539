//! Calls that every rank makes, here from threads.

use partita::comm::Communicator;
use partita::{Argument, Cluster, ErrorKind, Failure, Inputs, Options, Outputs, Plan, compile};

use crate::{assert_solved, solve, spread, system};

/// Runs `script` on each of three ranks.
fn launch(script: impl Fn(usize, Options) + Sync) {
    std::thread::scope(|scope| {
        for communicator in Communicator::shuffled_threads(3, 5).unwrap() {
            let script = &script;
            scope.spawn(move || {
                script(communicator.rank(), spread(Cluster::over(communicator).unwrap()))
            });
        }
    });
}

fn plan(options: &Options) -> Plan {
    let [a, b, _] = system();
    compile(solve, [a.spec(), b.spec()], options).unwrap()
}

#[test]
fn a_failure_reaches_every_rank_and_the_next_call_is_right() {
    launch(|_, options| {
        let ([a, b, _], plan) = (system(), plan(&options));
        let error = plan.call(&[&(&a * 0.0), &b]).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Data(Failure::Singular));
        assert!(error.rank().is_some() && error.line().is_some());
        assert_solved(&plan.call(&[&a, &b]).unwrap());
    });
}

#[test]
fn one_rank_with_a_wrong_argument_fails_the_call_for_all() {
    launch(|rank, options| {
        let ([a, b, _], plan) = (system(), plan(&options));
        let error = plan.call(&[&a, if rank == 1 { &a } else { &b }]).unwrap_err();
        assert!(error.message().contains("input 1 was planned as"), "{error}");
        assert_solved(&plan.call(&[&a, &b]).unwrap());
    });
}

#[test]
fn different_values_are_refused_unless_the_root_decides() {
    launch(|rank, options| {
        let [a, b, _] = system();
        let shard = &b + rank as f64;
        let error = plan(&options).call(&[&a, &shard]).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Disagreement);
        assert!(error.message().contains("different values for input 1"), "{error}");
        assert_solved(&plan(&options.with_inputs(Inputs::Root)).call(&[&a, &shard]).unwrap());
    });
}

#[test]
fn different_options_are_refused() {
    launch(|rank, options| {
        let [a, b, _] = system();
        let error = plan(&options.with_tile(2 + rank)).call(&[&a, &b]).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Disagreement);
    });
}

#[test]
fn an_argument_that_one_rank_lacks_comes_from_the_root() {
    launch(|rank, options| {
        let ([a, b, _], plan) = (system(), plan(&options));
        let spec = b.spec();
        for lacking in [None, Some(2), Some(2), None] {
            let b: &dyn Argument = if lacking == Some(rank) { &spec } else { &b };
            assert_solved(&plan.call(&[&a, b]).unwrap());
            let ranks = plan.compiled().plan().boundary.inputs.clone();
            let is_everywhere = ranks.iter().map(|it| it.only_rank().is_none());
            assert!(is_everywhere.eq([true, lacking.is_none()]));
        }
        let b: &dyn Argument = if rank == 0 { &spec } else { &b };
        assert_eq!(*plan.call(&[&a, b]).unwrap_err().kind(), ErrorKind::Argument);
    });
}

#[test]
fn results_can_go_to_the_root_alone() {
    launch(|rank, options| {
        let [a, b, _] = system();
        let results = plan(&options.with_outputs(Outputs::Root)).call(&[&a, &b]).unwrap();
        match rank {
            0 => assert_solved(&results),
            _ => assert!(results.into_values().iter().all(Option::is_none)),
        }
    });
}

#[test]
fn a_rank_that_has_left_fails_the_call() {
    launch(|rank, options| {
        let [a, b, _] = system();
        if rank != 1 {
            assert_eq!(
                *plan(&options).call(&[&a, &b]).unwrap_err().kind(),
                ErrorKind::Communication
            );
        }
    });
}
