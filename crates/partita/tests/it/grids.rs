//! Random graphs between random grids of ranks equal the reference interpreter.

use std::sync::Arc;

use partita::{
    Arguments, Cluster, Function, Input, Options, Output, Outputs, Planned, Resident, Roles,
    Scheduler,
};
use partita_base::ArrayType;
use partita_ir::{Graph, SourceId, Tensor, interpret};
use partita_plan::{Cut, Distribution, Location};

use crate::generator::Generator;
use crate::random_graphs::{agrees, seeds};

/// A grid of up to three axes with uneven blocks, or `All` if the one that was drawn does not suit.
fn location(rng: &mut fastrand::Rng, ty: &ArrayType, ranks: usize) -> Location {
    let (mut axes, mut left, mut cuts) =
        ((0..ty.shape.len()).collect::<Vec<_>>(), ranks, Vec::new());
    rng.shuffle(&mut axes);
    while let Some(axis) = axes.pop().filter(|_| left > 1) {
        let blocks =
            if left.is_multiple_of(2) && !axes.is_empty() && rng.u8(..8) > 0 { 2 } else { left };
        cuts.push(Cut::new(axis, &(0..blocks).map(|_| rng.u32(1..4)).collect::<Vec<_>>()));
        left /= blocks;
    }
    let grid = Distribution { cuts };
    if grid.suits(&ty.shape, ranks) { Location::Spread(grid) } else { Location::All }
}

/// Calls `graph` with a script that leaves each result in a random grid.
fn call(
    graph: Graph,
    inputs: &[Input],
    options: &Options,
    rng: &mut fastrand::Rng,
) -> Vec<Resident> {
    let function = Function::new(Arc::new(graph.clone()), options, Roles::default()).unwrap();
    let arguments = Arguments { inputs, ..Arguments::default() };
    function.call(&arguments).unwrap();
    let request = function.planned().unwrap().request.clone();
    let ranks = function.cluster().size();
    let outputs = graph.outputs.iter().map(|&output| Some(location(rng, graph.ty(output), ranks)));
    let forced = partita_compile::Request { outputs: outputs.collect(), ..request.clone() };
    let compiled = function.planned_for(&forced).unwrap().compiled().clone();
    function.adopt(Planned::new(request, compiled, None).unwrap());
    let resident =
        |output| if let Some(Output::Resident(array)) = output { array } else { panic!() };
    function.call(&arguments).unwrap().into_iter().map(resident).collect()
}

#[test]
fn any_grid_in_and_any_grid_out() {
    let mut axes_seen = [0; 4];
    for seed in seeds(0..120) {
        let rng = &mut fastrand::Rng::with_seed(!seed);
        let options = Options::default()
            .with_cluster(
                Cluster::shuffled([2, 3, 4, 6, 8, 8, 8][rng.usize(..7)], 1, seed).unwrap(),
            )
            .with_scheduler(
                [Scheduler::Auto, Scheduler::InOrder, Scheduler::Random(seed)][rng.usize(..3)],
            )
            .with_tile(rng.bool().then(|| rng.usize(4..12)))
            .with_outputs(Outputs::Resident);
        let (graph, tensors) = Generator::generate(seed, 16);
        let put = |tensor: &Tensor| {
            let mut identity = Graph::default();
            identity.outputs = vec![identity.input(tensor.ty.clone(), SourceId(0)).unwrap()];
            let values = partita::Values::from_bytes(&tensor.ty, &tensor.bytes).unwrap();
            call(identity, &[Input::Bytes(values.bytes())], &options, rng).remove(0)
        };
        let handles: Vec<_> = tensors.iter().map(put).collect();
        let inputs: Vec<_> = handles.iter().map(Input::Resident).collect();
        let results = call(graph.clone(), &inputs, &options, rng);
        for (array, expected) in results.iter().zip(interpret(&graph, &tensors).unwrap()) {
            let whole: Vec<_> = array.ty().shape.iter().map(|&len| 0..len).collect();
            let bytes = array.read(&whole, None).unwrap().bytes().to_vec();
            assert!(
                agrees(&Tensor { ty: array.ty().clone(), bytes }, &expected),
                "seed {seed}\n{graph}"
            );
        }
        for array in handles.iter().chain(&results) {
            let piece = array.pieces().remove(0);
            axes_seen[piece
                .iter()
                .zip(&array.ty().shape)
                .filter(|(own, all)| own.len() != **all)
                .count()] += 1;
        }
    }
    assert!(axes_seen.iter().all(|&count| count > 0), "{axes_seen:?}");
}
