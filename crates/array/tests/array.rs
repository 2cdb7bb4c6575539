//! The Rust tracing API, checked in the reference interpreter. The Python tests compare the same
//! code with NumPy itself.

use partita_array::{Array, ErrorKind, Index, Over, Result, Tracer, at, promote_types};
use partita_base::DType;
use partita_ir::{Op, Tensor, interpret};

/// What `program` gives for the matrix `[[0, 1, 2], [3, 4, 5]]`.
fn run(program: impl FnOnce(&Array) -> Result<Array>) -> Result<Vec<f64>> {
    let tracer = Tracer::new();
    let result = program(&tracer.input(DType::F64, &[2, 3])?)?;
    let input = Tensor::from_f64(DType::F64, &[2, 3], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    Ok(interpret(&tracer.finish(&[result])?, &[input])?[0].to_f64())
}

#[test]
fn operators_chain_and_broadcast() {
    let found = run(|x| (x * 2.0 + x.sum(&Over::axis(0))?)?.matmul(&(1.0 - x.get(at![0])?)?));
    assert_eq!(found.unwrap(), [-8.0, -8.0]);
}

#[test]
fn a_reshape_aliases_only_where_numpy_gives_a_view() {
    let write_flat =
        |view: Array, x: &Array| view.reshape(&[-1])?.set(at![1], 9.0).map(|()| x.clone());
    assert_eq!(run(|x| write_flat(x.clone(), x)).unwrap(), [0.0, 9.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(run(|x| write_flat(x.t(), x)).unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn masks_and_traced_integers_index() {
    let found = run(|x| {
        x.set(at![&x.gt(3)?], -1.0)?;
        let row = x.get(at![&x.get(at![.., 0])?.argmax(&Over::all())?])?;
        row.set(at![0], 7.0)?;
        x.get(at![.., Index::ALL.step(-1)])
    });
    assert_eq!(found.unwrap(), [2.0, 1.0, 0.0, -1.0, -1.0, 7.0]);
}

#[test]
fn misuse_has_the_kind_of_numpys_error() {
    let kind = |program: fn(&Array) -> Result<Array>| run(program).unwrap_err().kind;
    assert_eq!(kind(|x| x + x.t()), ErrorKind::Value);
    assert_eq!(kind(|x| x.get(at![2])), ErrorKind::Index);
    assert_eq!(kind(|x| x.sum(&Over::axis(2))), ErrorKind::Axis);
    assert_eq!(kind(|x| x.astype(DType::U8)? + 300), ErrorKind::Overflow);
    assert_eq!(kind(|x| x.cholesky()), ErrorKind::LinAlg);
    assert_eq!(kind(|x| x.get(at![&x.gt(0)?])), ErrorKind::DynamicShape);
    assert_eq!(kind(|x| x + Tracer::new().arange(3)?), ErrorKind::Escaped);
    assert_eq!(kind(|x| x.tracer().finish(&[]).and_then(|_| x.exp())), ErrorKind::Escaped);
}

#[test]
fn promotion_is_symmetric_and_never_narrows() {
    for (a, b) in DType::ALL.into_iter().flat_map(|a| DType::ALL.map(|b| (a, b))) {
        assert_eq!(promote_types(a, b), promote_types(b, a));
        assert_eq!(promote_types(promote_types(a, b), a), promote_types(a, b));
    }
}

#[test]
fn views_of_views_are_one_node_and_nodes_keep_the_callers_line() -> Result<()> {
    let tracer = Tracer::new();
    let x = tracer.input(DType::F32, &[8, 8])?;
    let view = x.t().get(at![1.., ..-1])?.get(at![Index::NewAxis, 2])?.astype(DType::F32)?;
    let (result, line) = (view.exp()?, line!());
    let graph = tracer.finish(&[result, x.t().t()])?;
    let ops: Vec<_> = graph.nodes().iter().map(|node| &node.op).collect();
    assert!(matches!(ops[..], [Op::Input { .. }, Op::View(_), Op::Map(_)]), "{graph}");
    let source = &graph.sources()[graph.nodes()[2].source.index()];
    assert_eq!((&*source.file, source.line), (file!(), line));
    Ok(())
}

#[test]
fn the_states_of_two_loops_differ_though_they_start_alike() -> Result<()> {
    let tracer = Tracer::new();
    let x = tracer.input(DType::F64, &[4])?;
    let outer = |[a]: [Array; 1]| {
        let inner = |[b]: [Array; 1]| {
            assert!(a.gt(0)?.is_same_computation(&a.gt(0)?)?);
            assert!(!a.gt(0)?.is_same_computation(&b.gt(0)?)?);
            Ok([(-b)?])
        };
        tracer.repeat(3, inner, [x.clone()])
    };
    tracer.repeat(3, outer, [x.clone()]).map(drop)
}

#[test]
fn argmax_takes_one_axis_or_all() {
    for axes in [&[][..], &[0, 1]] {
        assert_eq!(run(|x| x.argmax(&Over::axes(axes))).unwrap_err().kind, ErrorKind::Type);
    }
    assert_eq!(run(|x| x.argmax(&Over::axis(1))).unwrap(), [2.0, 2.0]);
    assert_eq!(run(|x| x.argmax(&Over::all())).unwrap(), [5.0]);
}

#[test]
fn a_ufunc_is_found_by_its_name() {
    let found = run(|x| x.get(at![1])?.apply_with("hypot".parse()?, 0.0)?.apply("square".parse()?));
    assert_eq!(found.unwrap(), [9.0, 16.0, 25.0]);
    assert_eq!(run(|x| x.apply("hypot".parse()?)).unwrap_err().kind, ErrorKind::Type);
    assert_eq!(run(|x| x.apply("nothing".parse()?)).unwrap_err().kind, ErrorKind::Value);
}

#[test]
fn the_deviation_is_the_root_of_the_variance() {
    assert_eq!(run(|x| x.std(&Over::axis(0), 0.0)).unwrap(), [1.5; 3]);
    assert_eq!(run(|x| x.std(&Over::axis(1), 1.0)).unwrap(), [1.0; 2]);
}
