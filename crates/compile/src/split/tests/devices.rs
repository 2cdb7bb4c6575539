//! Programs that use a device: what crosses the bus, how long that takes, and how to spoil them.

use partita_plan::CheckError::*;
use partita_plan::{
    Action, BufferId, Device, Home, Instruction, Link, Location, Machine, ModelCosts, Plan, check,
    simulate,
};

use super::{Builder, read, write};

/// One rank with one device, which runs the tasks at these positions.
fn with_device(mut builder: Builder, memory: usize, launched: &[usize]) -> Plan {
    builder.topology.ranks[0].devices.push(Device { memory, ..Device::typical("", 0) });
    for &task in launched {
        builder.placement.slots[task].machine = Machine::device(0, 0);
    }
    check(builder.plan()).unwrap_or_else(|error| panic!("{error}")).plan().clone()
}

/// The device makes `x`, a core changes its first element, and the device makes the output of it.
fn shared() -> Plan {
    let mut builder = Builder::new(1, 1);
    let (given, x) = (builder.input(&[8], true), builder.temporary(&[8]));
    let out = builder.output(&[8], Location::Rank(0));
    builder.task((0, 0), 0, vec![read(given, &[(0, 8)]), write(x, &[(0, 8)])]);
    builder.task((0, 0), 1, vec![read(x, &[(0, 2)]), write(x, &[(0, 1)])]);
    builder.task((0, 0), 2, vec![read(x, &[(0, 8)]), write(out, &[(0, 8)])]);
    with_device(builder, 1 << 20, &[0, 2])
}

fn crossings(plan: &Plan) -> Vec<String> {
    let program = &plan.programs[0];
    let copies = program.instructions.iter().filter_map(|it| it.action.bus_copy());
    let array = |id: BufferId| program.buffers[id.index()].array;
    copies.map(|(way, copy)| format!("{way:?} {}{}", array(copy.host), copy.region)).collect()
}

fn nth<'a>(plan: &'a mut Plan, verb: &str, nth: usize) -> &'a mut Instruction {
    let instructions = plan.programs[0].instructions.iter_mut();
    instructions.filter(|it| it.action.to_string().starts_with(verb)).nth(nth).unwrap()
}

#[test]
fn only_what_the_other_side_lacks_crosses_the_bus() {
    assert_eq!(crossings(&shared()), ["Up a0[0:8]", "Down a1[0:2]", "Up a1[0:1]", "Down a2[0:8]"]);
}

#[test]
fn a_device_that_is_short_of_memory_evicts_and_fetches_again() {
    let plan = |memory| {
        let mut builder = Builder::new(1, 1);
        let arrays: Vec<_> = (0..4).map(|_| builder.temporary(&[128])).collect();
        for (turn, &array) in arrays.iter().enumerate() {
            builder.task((0, 0), turn, vec![write(array, &[(0, 128)])]);
        }
        for (turn, &array) in arrays.iter().rev().enumerate() {
            builder.task((0, 0), 4 + turn, vec![read(array, &[(0, 128)])]);
        }
        with_device(builder, memory, &[0, 1, 2, 3, 4, 5, 6, 7])
    };
    assert_eq!(crossings(&plan(5000)), [""; 0]);
    let cramped = plan(2600);
    assert_eq!(cramped.programs[0].device_arenas, [2048]);
    assert_eq!(
        crossings(&cramped),
        ["Down a0[0:128]", "Down a1[0:128]", "Up a1[0:128]", "Up a0[0:128]"]
    );
}

#[test]
fn uploads_kernels_and_downloads_overlap_but_each_takes_turns() {
    let mut builder = Builder::new(1, 1);
    let (given, out) = (builder.input(&[40], true), builder.output(&[40], Location::Rank(0)));
    for tile in 0..4 {
        let spans = [(10 * tile, 10 * tile + 10)];
        builder.task((0, 0), tile, vec![read(given, &spans), write(out, &spans)]);
        builder.graph.tasks[tile].work.fixed_seconds = 1.0;
    }
    let mut plan = with_device(builder, 1 << 20, &[0, 1, 2, 3]);
    let mut makespan = |up: f64, down: f64| {
        let device = &mut plan.topology.ranks[0].devices[0];
        device.speed.task_seconds = 0.0;
        [device.upload, device.download] =
            [up, down].map(|seconds| Link { latency: 0.0, bandwidth: 80.0 / seconds });
        let Plan { graph, topology, programs, .. } = &plan;
        simulate(graph, topology, &Default::default(), programs, &ModelCosts { graph, topology })
            .unwrap()
            .makespan
    };
    assert_eq!(makespan(1.0, 1.0), 1.0 + 4.0 + 1.0);
    assert_eq!(makespan(2.0, 0.5), 8.0 + 1.0 + 0.5);
    assert_eq!(makespan(0.5, 2.0), 0.5 + 1.0 + 8.0);
}

#[test]
fn spoiled_device_programs_are_refused() {
    macro_rules! refused {
        ($error:pat, |$plan:ident| $change:expr) => {{
            let mut plan = shared();
            let $plan = &mut plan;
            $change;
            let error = check(plan).map(drop).unwrap_err();
            assert!(matches!(error, $error), "{error}");
        }};
    }
    fn device(plan: &mut Plan) -> &mut Device {
        &mut plan.topology.ranks[0].devices[0]
    }
    refused!(Race { .. }, |plan| nth(plan, "launch", 0).after.clear());
    refused!(Race { .. }, |plan| nth(plan, "download", 0).after.clear());
    refused!(Race { .. }, |plan| nth(plan, "compute", 0).after.clear());
    refused!(NeverAwaited(_), |plan| plan.programs[0].instructions.pop());
    refused!(WrongValue { .. }, |plan| {
        let Action::StartDownload(copy) = &mut nth(plan, "download", 0).action else { panic!() };
        copy.region[0].end = 1;
    });
    refused!(IncompleteOutput { .. }, |plan| {
        let Action::StartDownload(copy) = &mut nth(plan, "download", 1).action else { panic!() };
        copy.region[0].end = 7;
    });
    refused!(BadInstruction { problem: "cannot reach a device's buffer", .. }, |plan| {
        let launch = &mut nth(plan, "launch", 0).action;
        let Action::Launch { task, buffers, .. } = launch.clone() else { panic!() };
        *launch = Action::Compute { task, buffers };
    });
    refused!(BadInstruction { problem: "uses a buffer that is not on its device", .. }, |plan| {
        let compute = &mut nth(plan, "compute", 0).action;
        let Action::Compute { task, buffers } = compute.clone() else { panic!() };
        *compute = Action::Launch { task, device: 0, buffers };
    });
    refused!(BadInstruction { .. }, |plan| {
        let Action::StartUpload(copy) = &mut nth(plan, "upload", 1).action else { panic!() };
        std::mem::swap(&mut copy.host, &mut copy.device);
    });
    refused!(BadInstruction { .. }, |plan| device(plan).abilities.double = false);
    refused!(DeviceFull { .. }, |plan| device(plan).memory = 600);
    refused!(DeviceFull { .. }, |plan| plan.graph.tasks[0].scratch_bytes = 1 << 20);
    refused!(BadPlan(_), |plan| plan.topology.ranks[0].devices.clear());
    refused!(BadBuffer { .. }, |plan| plan.programs[0].device_arenas[0] = 512);
    for (device, offset) in [(1, 0), (0, 64)] {
        refused!(BadBuffer { .. }, |plan| {
            plan.programs[0].buffers[0].home = Home::Device { device, offset };
        });
    }
    refused!(UnsafeReuse { .. }, |plan| {
        plan.programs[0].buffers[1].home = plan.programs[0].buffers[0].home;
    });
}
