//! Each way to spoil a plan's files, or the pieces of its resident arrays.

use partita_base::{DType, IndexMap, Kernel, MapProgram, Strides, dense_strides};
use partita_ir::SourceId;
use partita_plan::{
    Action, ArrayId, Boundary, BufferId, Cut, Distribution, Donation, Home, Instruction,
    InstructionId, KernelId, Location, Mode, Operand, Plan, Role, Step, check,
};

use super::{Builder, read, region, write};

const LOADED: ArrayId = ArrayId(1);
const SAVED: ArrayId = ArrayId(2);

/// Each of two ranks copies two rows from one file to another, through scratch.
fn file_copy() -> Plan {
    let mut builder = Builder::new(2, 1);
    builder.input(&[4, 3], true);
    builder.boundary = Boundary::new(vec![Location::File(None)], vec![Location::File(None)]);
    assert_eq!(builder.array(&[4, 3], Role::Loaded(0)), LOADED);
    assert_eq!(builder.array(&[4, 3], Role::Saved(0)), SAVED);
    builder.graph.kernels.push(Kernel::Map(MapProgram::copy(DType::F64, None)));
    for rank in 0..2 {
        let rows = [(2 * rank, 2 * rank + 2), (0, 3)];
        builder.task((rank, 0), 0, vec![read(LOADED, &rows), write(SAVED, &rows)]);
        let view = IndexMap::window(&region(&rows));
        let file = |access| Operand::Array { access, view: view.clone(), advance: Strides::new() };
        let copy = |operands| Step { kernel: KernelId(1), operands, source: SourceId(0) };
        let task = &mut builder.graph.tasks[rank];
        task.scratch_bytes = 128;
        task.body[0].steps = vec![
            copy(vec![file(0), scratch(DType::F64, &[2, 3])]),
            copy(vec![scratch(DType::F64, &[2, 3]), file(1)]),
        ];
    }
    builder.plan()
}

fn scratch(dtype: DType, shape: &[usize]) -> Operand {
    Operand::Scratch { dtype, offset: 0, shape: shape.into(), strides: dense_strides(shape) }
}

fn halves() -> Location {
    Location::Spread(Distribution { cuts: vec![Cut::even(0, 2)] })
}

/// Two ranks each have half of a resident input, read one element beyond it, and write their half
/// of a resident output.
fn halo_step() -> Plan {
    const HALF: usize = 8192;
    let mut builder = Builder::new(2, 1);
    let old = builder.input(&[2 * HALF], false);
    builder.boundary.inputs[0] = halves();
    let new = builder.output(&[2 * HALF], halves());
    builder.task((0, 0), 0, vec![read(old, &[(0, HALF + 1)]), write(new, &[(0, HALF)])]);
    let (halo, own) = ((HALF - 1, 2 * HALF), (HALF, 2 * HALF));
    builder.task((1, 0), 0, vec![read(old, &[halo]), write(new, &[own])]);
    builder.plan()
}

/// Asserts that the plan passes, and after the change is refused with these words.
#[track_caller]
fn refused(mut plan: Plan, words: &str, change: impl FnOnce(&mut Plan)) {
    check(plan.clone()).unwrap();
    change(&mut plan);
    let error = check(plan).map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

fn step(plan: &mut Plan, index: usize) -> &mut Step {
    &mut plan.graph.tasks[0].body[0].steps[index]
}

fn external(plan: &Plan, rank: usize, array: ArrayId) -> usize {
    let mut buffers = plan.programs[rank].buffers.iter();
    buffers.position(|buffer| buffer.array == array && buffer.home == Home::External).unwrap()
}

#[test]
fn files_that_are_used_against_their_direction() {
    let mode = |plan: &mut Plan, access: usize| {
        plan.graph.tasks[0].accesses[access].mode = Mode::Update;
    };
    refused(file_copy(), "writes a file that is loaded", |plan| mode(plan, 0));
    refused(file_copy(), "reads a file that is being saved", |plan| mode(plan, 1));
    refused(file_copy(), "computes on a file", |plan| step(plan, 1).operands.reverse());
    refused(file_copy(), "loads an unknown input", |plan| {
        plan.graph.arrays[LOADED.index()].role = Role::Loaded(1);
    });
    refused(file_copy(), "is saved out of turn", |plan| {
        plan.graph.arrays[SAVED.index()].role = Role::Saved(1);
    });
}

#[test]
fn saved_elements_without_exactly_one_writer() {
    refused(file_copy(), "already written", |plan| {
        plan.graph.tasks[0].accesses[1].region = region(&[(0, 3), (0, 3)]);
    });
    refused(file_copy(), "not written whole", |plan| {
        plan.graph.tasks[0].accesses[1].region = region(&[(0, 1), (0, 3)]);
        plan.graph.tasks[0].body[0].steps.pop();
    });
}

#[test]
fn steps_on_files_that_are_not_plain_copies() {
    let spoil = |change: fn(&mut Plan)| refused(file_copy(), "computes on a file", change);
    spoil(|plan| step(plan, 0).operands[1] = scratch(DType::F64, &[3, 2]));
    spoil(|plan| step(plan, 0).operands[1] = scratch(DType::F32, &[2, 3]));
    spoil(|plan| step(plan, 1).operands[0] = step(plan, 0).operands[0].clone());
    spoil(|plan| step(plan, 1).operands[0] = Operand::Counter { start: 0, advance: 0 });
    spoil(|plan| plan.graph.kernels[1] = Kernel::Sort { indices: false });
    spoil(|plan| {
        let Operand::Scratch { strides, .. } = &mut step(plan, 0).operands[1] else { panic!() };
        strides[0] = 4;
    });
    spoil(|plan| {
        step(plan, 1).kernel = KernelId(0);
        step(plan, 1).operands.remove(0);
    });
}

#[test]
fn files_that_are_treated_as_memory() {
    for array in [LOADED, SAVED] {
        refused(file_copy(), "treats a file as memory", |plan| {
            let buffer = external(plan, 0, array);
            plan.programs[0].buffers[buffer].home = Home::Arena { offset: 0 };
            plan.programs[0].arena_bytes = 128;
        });
    }
    refused(file_copy(), "treats a file as memory", |plan| {
        let buffer = BufferId::new(external(plan, 0, LOADED));
        let (region, instructions) =
            (region(&[(0, 1), (0, 3)]), &mut plan.programs[0].instructions);
        let message = partita_plan::Message { buffer, region, peer: 1, tag: 0, task: None };
        let start = InstructionId::new(instructions.len());
        instructions.push(Instruction { action: Action::StartSend(message), after: vec![] });
        instructions.push(Instruction { action: Action::Wait(start), after: vec![start] });
    });
}

#[test]
fn pieces_that_are_not_the_ranks_own() {
    let words = "not what this rank holds";
    for array in [ArrayId(0), ArrayId(1)] {
        for wrong in [(0, 16_384), (0, 8192), (8192, 16_383)] {
            refused(halo_step(), words, |plan| {
                let buffer = external(plan, 1, array);
                plan.programs[1].buffers[buffer].region = region(&[wrong]);
            });
        }
    }
    refused(halo_step(), words, |plan| plan.boundary.inputs[0] = Location::Rank(0));
    refused(halo_step(), words, |plan| plan.boundary.outputs[0] = Location::All);
    refused(halo_step(), words, |plan| plan.boundary.inputs[0] = Location::Rank(1));
    refused(halo_step(), "names a rank that it lacks", |plan| {
        plan.boundary.inputs[0] = Location::Rank(2);
    });
    for cuts in [vec![], vec![Cut::even(0, 3)], vec![Cut::even(1, 2)], vec![Cut::new(0, &[0, 1])]] {
        refused(halo_step(), "a grid that does not suit", |plan| {
            plan.boundary.inputs[0] = Location::Spread(Distribution { cuts });
        });
    }
    refused(halo_step(), words, |plan| {
        plan.boundary.inputs[0] =
            Location::Spread(Distribution { cuts: vec![Cut::new(0, &[1, 2])] });
    });
}

#[test]
fn donations_that_tasks_or_places_do_not_follow() {
    let donation = Donation { input: 0, output: 0 };
    refused(halo_step(), "not what this rank holds", |plan| plan.boundary.donations.push(donation));
    refused(halo_step(), "cannot give its memory", |plan| {
        plan.boundary.donations = vec![donation; 2]
    });
    refused(halo_step(), "cannot give its memory", |plan| {
        plan.boundary.donations.push(donation);
        plan.boundary.inputs[0] = Location::All;
    });
}

#[test]
fn pieces_that_lack_their_values() {
    let error = |mut plan: Plan, change: &dyn Fn(&mut Plan)| {
        change(&mut plan);
        check(plan).map(drop).unwrap_err()
    };
    let unfinished = error(halo_step(), &|plan| {
        let Operand::Array { view, .. } = &mut step(plan, 0).operands[0] else { panic!() };
        view.shape[0] -= 1;
        plan.graph.tasks[0].accesses[1].region[0].end -= 1;
    });
    assert!(matches!(unfinished, partita_plan::CheckError::IncompleteOutput { rank: 0, .. }));
    // Each task now reads a halo that is wider than the one that was sent.
    let unsent = error(halo_step(), &|plan| {
        plan.graph.tasks[0].accesses[0].region[0].end += 1;
        let program = &mut plan.programs[0];
        let is_halo = |home: Home, end: usize| home != Home::External && end == 8193;
        let halo = program.buffers.iter_mut().filter(|b| is_halo(b.home, b.region[0].end));
        halo.max_by_key(|buffer| buffer.region.elements()).unwrap().region[0].end += 1;
        program.arena_bytes += 64;
    });
    assert!(matches!(unsent, partita_plan::CheckError::WrongValue { .. }), "{unsent}");
}
