//! Calls in which one process runs every rank.

use std::sync::Arc;

use partita::{
    Argument, Arguments, Cluster, ErrorKind, Failure, Function, Options, Roles, compile,
};
use partita_base::{ArrayType, DType};
use partita_ir::{Graph, Op, SourceId};

use crate::{assert_solved, solve, spread, system};

#[test]
fn simulated_ranks_exchange_messages_and_agree() {
    let [a, b, _] = system();
    for ranks in [1, 2, 3, 5] {
        let options = spread(Cluster::shuffled(ranks, 2, ranks as u64).unwrap());
        let plan = compile(solve, [a.spec(), b.spec()], &options).unwrap();
        assert!(plan.last_run().is_none());
        assert_solved(&plan.call(&[&a, &b]).unwrap());
        let run = plan.last_run().unwrap();
        assert_eq!(run.bytes_sent > 0, ranks > 1);
        assert_eq!(run.bytes_sent, plan.compiled().bytes_sent());
        assert!(run.peak_memory.iter().zip(plan.peak_memory()).all(|(&held, peak)| held <= peak));
    }
}

#[test]
fn arguments_may_have_any_layout() {
    let [a, b, _] = system();
    let by_columns = a.t().as_standard_layout().into_owned().reversed_axes();
    let plan = compile(solve, [a.spec(), b.spec()], &Options::default()).unwrap();
    assert_solved(&plan.call(&[&by_columns, &b.view()]).unwrap());
}

#[test]
fn a_singular_matrix_names_its_line_and_the_next_call_is_right() {
    let [a, b, _] = system();
    for cluster in [Cluster::local(Some(2)), Cluster::simulated(3, 1)] {
        let plan = compile(solve, [a.spec(), b.spec()], &spread(cluster.unwrap())).unwrap();
        let error = plan.call(&[&(&a * 0.0), &b]).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Data(Failure::Singular));
        assert!(error.line().unwrap().contains("main.rs"), "{error}");
        assert_eq!(error.rank().is_some(), plan.ranks() > 1);
        assert_solved(&plan.call(&[&a, &b]).unwrap());
    }
}

#[test]
fn a_table_with_no_rows_has_no_index_in_any_tile() {
    let (mut graph, line) = (Graph::default(), SourceId(0));
    let table = graph.input(ArrayType::new(DType::F64, &[0, 7]), line).unwrap();
    let indices = graph.value(Op::Iota(1), &[], line).unwrap();
    graph.outputs = vec![graph.value(Op::Gather, &[table, indices], line).unwrap()];
    let options = spread(Cluster::simulated(2, 1).unwrap());
    let function = Function::new(Arc::new(graph), &options, Roles::default()).unwrap();
    let inputs = [partita::Input::Bytes(partita_runtime::as_bytes::<u64>(&[]))];
    let error =
        function.call(&Arguments { inputs: &inputs, ..Arguments::default() }).err().unwrap();
    assert_eq!(*error.kind(), ErrorKind::Data(Failure::IndexOutOfRange { index: 0, size: 0 }));
}

#[test]
fn misuse_is_refused() {
    let [a, b, _] = system();
    let plan = compile(solve, [a.spec(), b.spec()], &Options::default()).unwrap();
    let wrong: [&[&dyn Argument]; 3] = [&[&a], &[&a, &b.t()], &[&a, &b.spec()]];
    for arguments in wrong {
        assert_eq!(*plan.call(arguments).unwrap_err().kind(), ErrorKind::Argument);
    }
    let results = plan.call(&[&a, &b]).unwrap();
    assert!(results.view::<f32>(0).is_err() && results.view::<f64>(2).is_err());
    assert!(Cluster::local(Some(0)).is_err() && Cluster::simulated(0, 1).is_err());
    let mismatched = compile(solve, [b.spec(), a.spec()], &Options::default());
    assert_eq!(*mismatched.err().unwrap().kind(), ErrorKind::Trace);
}
