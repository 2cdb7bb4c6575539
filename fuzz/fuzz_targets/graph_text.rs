//! DOT, STG, and `einsum`'s subscripts.

#![no_main]

use partita::{Array, DType, Tracer};
use partita_fuzz::{schedules, seed};

const SEEDS: [&str; 8] = [
    "einsum ij,jk->ik",
    "einsum ...ii, A...->A...",
    "einsum i,ijK,,K",
    "digraph {\n a [Weight=2];\n b [Weight=3.5];\n a -> b [Weight=4e-1];\n}\n",
    "digraph { node [Weight=1] edge [size=2] a -> subgraph s { node [Weight=5] b, c } -> d }",
    "/* x */ strict digraph \"g\" { graph [a=\"7,7\"]; rankdir=LR // one\n # two\n\
     \"a\" + \"\\\"\" [label=<<b>a</b>>, size=\"2\"] b [Weight=0]; \"a\\\"\":e:n -> b }",
    "2\r\n0 0 0\r\n1 7 1 0\r\n2 6 1 0\r\n3 0 2 1 2\r\n# a comment\r\n",
    "\u{feff}1\n0 0 0\n1 7 1\n0 5\n2 0 1\n1 8\n",
];

/// Gives each operand an axis for each letter, and one for an ellipsis.
fn einsum(subscripts: &str) {
    let (tracer, inputs) = (Tracer::new(), subscripts.split("->").next().unwrap());
    let operand = |labels: &str| {
        let axes = labels.matches(char::is_alphabetic).count() + labels.matches("...").count();
        tracer.input(DType::F64, &vec![2; axes.min(12)]).unwrap()
    };
    let operands: Vec<_> = inputs.split(',').take(8).map(operand).collect();
    if let Ok(result) = Array::einsum(subscripts, &operands) {
        assert!(result.shape().iter().all(|&len| len == 2));
    }
}

libfuzzer_sys::fuzz_target!(init: seed("graph_text", SEEDS), |bytes: &[u8]| {
    match bytes.strip_prefix(b"einsum") {
        Some(subscripts) => einsum(&String::from_utf8_lossy(subscripts)),
        None => schedules::read_and_use(bytes),
    }
});
