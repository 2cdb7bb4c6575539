//! Random graphs, with work on devices, equal the reference interpreter.

use std::sync::Arc;

use partita::pricing::Pricing;
use partita::topology::Topology;
use partita::{Cluster, DeviceSelection, Function, Options, Roles, Scheduler};
use partita_ir::{Tensor, interpret};
use partita_plan::{Boundary, Device};
use partita_runtime::{Call, Executable, Executor, as_bytes};

use crate::generator::Generator;
use crate::random_graphs::{agrees, assert_equals_interpreter, rewrites, seeds};

/// Leaves the cores only what no device can run.
fn forced() -> Pricing {
    Pricing::default().with_comptime(|task, machine| {
        Ok(if machine.kind == "cpu" && task.fits_device { f64::INFINITY } else { 1e-3 })
    })
}

/// The checker proves that a plan gives each task its values. This shows that the tasks, as they
/// were lowered for devices, are right too: it runs them on a core, and so needs no driver.
#[test]
fn tasks_that_were_lowered_for_devices_are_right() {
    let mut launches = 0;
    for seed in seeds(4000..4200) {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let mut topology = Topology::uniform(rng.usize(1..=3), rng.usize(1..=2));
        for _ in 0..rng.usize(1..=3) {
            let mut device = Device { memory: 1 << rng.usize(15..30), ..Device::typical("", 0) };
            (device.abilities.factors, device.abilities.transforms) =
                (seed % 2 == 0, seed % 3 == 0);
            rng.choice(&mut topology.ranks).unwrap().devices.push(device);
        }
        let is_forced = rng.bool();
        let options = Options::default()
            .with_cluster(Cluster::described_alone(topology).unwrap())
            .with_scheduler(if is_forced { Scheduler::Auto } else { Scheduler::Random(seed) })
            .with_pricing(if is_forced { forced() } else { Pricing::default() })
            .with_rewrites(rewrites(&mut rng));
        let (graph, inputs) = Generator::generate(seed, if seed % 8 == 0 { 220 } else { 30 });
        let function = Function::new(Arc::new(graph.clone()), &options, Roles::default()).unwrap();
        let planned = function.planned().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let plan = planned.compiled().stages()[0].plan();
        launches += plan.launches().count();

        let (core, boundary): (_, &Boundary) = (Topology::uniform(1, 1), &plan.boundary);
        let on_core =
            partita_compile::compile_tasks(&plan.graph, &core, boundary, &Default::default());
        let executable = Arc::new(Executable::new(on_core.unwrap().checked(), 0).unwrap());
        let words = |input: &Tensor| -> Vec<u64> {
            input.bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
        };
        let words: Vec<_> = inputs.iter().map(words).collect();
        let given: Vec<_> = words.iter().map(|words| Some(as_bytes(words))).collect();
        let call = Call { inputs: &given, ..Call::default() };
        let finished = Executor::default().reserve(&executable, call).unwrap().run().unwrap();
        for (values, expected) in finished.outputs.iter().zip(interpret(&graph, &inputs).unwrap()) {
            let values = values.as_ref().unwrap();
            let found = Tensor { ty: values.ty().clone(), bytes: values.bytes().to_vec() };
            assert!(agrees(&found, &expected), "seed {seed}\n{graph}");
        }
    }
    assert!(launches > 200, "{launches}");
}

#[test]
fn real_device_random_graphs_forced_onto_a_device() {
    let cluster = Cluster::local(Some(1)).unwrap().with_devices(Some(&DeviceSelection::All));
    let options = Options::default().with_cluster(cluster.unwrap()).with_pricing(forced());
    let runs = seeds(5000..5006).map(|seed| assert_equals_interpreter(seed, 14, &options));
    assert!(runs.map(|run| run.devices.tasks).sum::<usize>() > 0);
}

#[test]
fn real_device_random_graphs_shared_at_random_with_a_device_on_one_of_two_ranks() {
    let run = |seed| {
        let cluster = Cluster::shuffled(2, 1, seed).unwrap();
        let cluster = cluster.with_devices_by_rank(&[None, Some(DeviceSelection::All)]).unwrap();
        let (cluster, scheduler) = (Some(cluster), Scheduler::Random(seed));
        let options =
            Options::default().with_cluster(cluster).with_scheduler(scheduler).with_tile(6);
        assert_equals_interpreter(seed, 14, &options).devices.tasks
    };
    assert!(seeds(5000..5004).map(run).sum::<usize>() > 0);
}
