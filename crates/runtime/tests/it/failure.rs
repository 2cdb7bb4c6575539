//! Runs that fail end cleanly, and the next one is right.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use partita_base::{Kernel, Region, Span};
use partita_plan::{ArrayId, TaskGraph, TaskId};
use partita_runtime::{Call, HostFunction, RunError, Values, as_bytes};

use crate::support::*;

/// Passes each column of the input through host function 0, and then through function 1.
fn two_stages() -> TaskGraph {
    let mut graph = graph(1);
    for (function, from, to) in [(0, INPUT, ArrayId(2)), (1, ArrayId(2), OUTPUT)] {
        for column in 0..SHAPE[1] {
            let region = Region::whole(&SHAPE).with(1, Span::new(column, column + 1));
            push_unary(&mut graph, Kernel::Host { function, inputs: 1 }, from, to, &region);
        }
    }
    graph
}

/// Copies a column, once `inspect` has accepted its position. It must be a column of the input.
fn stage(inspect: impl Fn(usize) -> Result<(), String> + Send + Sync + 'static) -> HostFunction {
    Box::new(move |inputs: Vec<Values>, outputs: &mut [Values]| {
        let seen = inputs[0].as_slice::<i64>().unwrap();
        let is_column = |&column: &usize| input().iter().skip(column).step_by(SHAPE[1]).eq(seen);
        inspect((0..SHAPE[1]).find(is_column).expect("only computed values are passed on"))?;
        outputs[0].bytes_mut().copy_from_slice(inputs[0].bytes());
        Ok(())
    })
}

fn assert_right(job: &mut Job) {
    let host_functions = &[stage(|_| Ok(())), stage(|_| Ok(()))];
    for rank in job.run(Call { host_functions, ..Call::default() }) {
        assert_eq!(output(&rank), input());
    }
}

fn refuse_from(first: usize) -> HostFunction {
    stage(move |column| if column < first { Ok(()) } else { Err(format!("column {column}")) })
}

#[test]
fn nothing_is_computed_from_a_failed_task() {
    for seed in 0..12 {
        let mut job = Job::new(&two_stages(), 3, 2, seed);
        let host_functions = &[refuse_from(5), stage(|_| Ok(()))];
        let ranks = job.run(Call { host_functions, shuffle: Some(seed), ..Call::default() });
        let errors: Vec<_> = ranks.into_iter().map(Result::unwrap_err).collect();
        assert!(errors.iter().any(|error| matches!(error, RunError::Host { .. })));
        for error in errors {
            assert!(matches!(error, RunError::Host { .. } | RunError::PeerFailed(_)), "{error}");
        }
        assert_right(&mut job);
    }
}

#[test]
fn the_first_failure_in_listed_order_is_reported() {
    for seed in 0..12 {
        let mut job = Job::new(&two_stages(), 1, 1 + seed as usize % 3, seed);
        let host_functions = &[refuse_from(2), refuse_from(0)];
        for shuffle in [None, Some(seed)] {
            let error =
                job.run(Call { host_functions, shuffle, ..Call::default() }).remove(0).unwrap_err();
            assert_eq!(error.task(), Some(TaskId(2)));
            assert_eq!(error.to_string(), "column 2 (at model.py:7)");
        }
    }
}

#[test]
fn a_panic_becomes_an_error() {
    for cores in [1, 3] {
        let mut job = Job::new(&two_stages(), 1, cores, 0);
        let host_functions = &[stage(|_| panic!("on purpose")), stage(|_| Ok(()))];
        let error = job.run(Call { host_functions, ..Call::default() }).remove(0).unwrap_err();
        assert_eq!(error.to_string(), "internal error: on purpose");
        assert_right(&mut job);
    }
}

#[test]
fn an_interrupt_skips_the_remaining_tasks() {
    for (ranks, cores) in [(1, 1), (1, 2), (2, 1)] {
        let mut job = Job::new(&two_stages(), ranks, cores, 0);
        let calls = Arc::new(AtomicUsize::new(0));
        let slow = || {
            let calls = calls.clone();
            stage(move |_| {
                calls.fetch_add(1, SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(100));
                Ok(())
            })
        };
        let host_functions = &[slow(), slow()];
        let ranks =
            job.run(Call { host_functions, interrupted: Some(&|| true), ..Call::default() });
        assert!(ranks.iter().any(|rank| matches!(rank, Err(RunError::Interrupted))));
        assert!(calls.load(SeqCst) < 2 * SHAPE[1]);
        assert_right(&mut job);
    }
}

#[test]
fn a_call_that_does_not_suit_the_plan_is_refused() {
    let mut job = Job::new(&two_stages(), 1, 1, 0);
    let longer = [0i64; 49];
    let bytes = as_bytes(&longer);
    let cases: [(&[Option<&[u8]>], &str); 5] = [
        (&[], "takes 1 inputs"),
        (&[None], "has no values"),
        (&[Some(bytes)], "has 392 bytes"),
        (&[Some(&bytes[1..385])], "not aligned"),
        (&[Some(&bytes[8..])], "calls 2 host functions"),
    ];
    for (inputs, reason) in cases {
        let refusal =
            job.executors[0].reserve(&job.executables[0], Call { inputs, ..Call::default() });
        assert!(refusal.err().unwrap().to_string().contains(reason), "{reason}");
    }
}
