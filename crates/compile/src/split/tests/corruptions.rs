//! Each way to spoil a valid plan, and the error that the checker gives for it.

use partita_base::{DType, Kernel, MapProgram, ReduceOp};
use partita_ir::SourceId;
use partita_plan::CheckError::*;
use partita_plan::{
    Action, ArrayId, BufferId, Home, Instruction, InstructionId, KernelId, Location, Message, Mode,
    Operand, Plan, Role, TaskId, check,
};

use super::{Builder, read, region, write};

/// Two ranks write half of `x` each and read all of it. Then rank 0 reuses its memory for `y`.
fn exchange() -> Plan {
    let mut builder = Builder::new(2, 2);
    let given = builder.input(&[8], true);
    let (x, y) = (builder.temporary(&[8]), builder.temporary(&[8]));
    let out = builder.output(&[8], Location::Rank(0));
    builder.task((0, 0), 0, vec![write(x, &[(0, 4)]), read(given, &[(0, 8)])]);
    builder.task((1, 0), 0, vec![write(x, &[(4, 8)])]);
    builder.task((0, 0), 1, vec![read(x, &[(0, 8)]), write(out, &[(0, 4)])]);
    builder.task((1, 0), 1, vec![read(x, &[(0, 8)]), write(out, &[(4, 8)])]);
    builder.task((0, 0), 2, vec![write(y, &[(0, 8)])]);
    builder.plan()
}

/// Asserts that the plan passes, and after the change is refused with an error of this pattern.
macro_rules! refused {
    ($error:pat, |$plan:ident| $change:expr) => {{
        let mut plan = check(exchange()).unwrap().plan().clone();
        let $plan = &mut plan;
        $change;
        let error = check(plan).map(drop).unwrap_err();
        assert!(matches!(error, $error), "{error}");
        error.to_string()
    }};
}

/// The position of the first instruction of `rank` whose text has `words`.
fn find(plan: &Plan, rank: usize, words: &str) -> InstructionId {
    let program = &plan.programs[rank];
    let found = program.instructions.iter().position(|i| i.action.to_string().contains(words));
    InstructionId::new(found.unwrap_or_else(|| panic!("no `{words}` in {program}")))
}

fn instruction<'a>(plan: &'a mut Plan, rank: usize, words: &str) -> &'a mut Instruction {
    let id = find(plan, rank, words);
    &mut plan.programs[rank].instructions[id.index()]
}

fn message<'a>(plan: &'a mut Plan, rank: usize, words: &str) -> &'a mut Message {
    match &mut instruction(plan, rank, words).action {
        Action::StartSend(message) | Action::StartReceive(message) => message,
        other => panic!("{other} is no message"),
    }
}

fn wait_for(plan: &Plan, rank: usize, words: &str) -> InstructionId {
    find(plan, rank, &format!("wait {}", find(plan, rank, words)))
}

/// Rebuilds a program from the instructions in `order`, without the edges that no longer look back.
fn rearrange(plan: &mut Plan, rank: usize, order: &[usize]) {
    let instructions = &mut plan.programs[rank].instructions;
    let renamed = |old: InstructionId| order.iter().position(|&kept| kept == old.index());
    let rebuild = |(new, &old): (usize, &usize)| {
        let Instruction { mut action, after } = instructions[old].clone();
        if let Action::Wait(start) = &mut action {
            *start = InstructionId::new(renamed(*start).unwrap());
        }
        let after = after.into_iter().filter_map(renamed).filter(|&other| other < new);
        Instruction { action, after: after.map(InstructionId::new).collect() }
    };
    *instructions = order.iter().enumerate().map(rebuild).collect();
}

fn remove(plan: &mut Plan, rank: usize, ids: &[InstructionId]) {
    let all = 0..plan.programs[rank].instructions.len();
    let kept: Vec<_> = all.filter(|&i| !ids.contains(&InstructionId::new(i))).collect();
    rearrange(plan, rank, &kept);
}

fn remove_transfer(plan: &mut Plan, rank: usize, words: &str) {
    remove(plan, rank, &[find(plan, rank, words), wait_for(plan, rank, words)]);
}

fn drop_edge(plan: &mut Plan, rank: usize, words: &str, edge: InstructionId) {
    let after = &mut instruction(plan, rank, words).after;
    after.remove(after.iter().position(|&other| other == edge).unwrap());
}

/// The one operand of the first task, which fills `x[0:4]`.
fn operand(plan: &mut Plan) -> &mut Operand {
    &mut plan.graph.tasks[0].body[0].steps[0].operands[0]
}

#[test]
fn messages_that_do_not_pair_up() {
    refused!(UnmatchedReceive { .. }, |plan| remove_transfer(plan, 0, "send"));
    let text = refused!(UnmatchedSend { .. }, |plan| remove_transfer(plan, 1, "receive"));
    assert_eq!(
        text,
        "i1 of rank 0 (model.py:7) sends with tag 0 to rank 1, which has no receive for it"
    );
    refused!(MismatchedMessage { .. }, |plan| {
        message(plan, 1, "send b0").tag = 1;
        message(plan, 1, "send b1").tag = 0;
    });
    refused!(MismatchedMessage { .. }, |plan| message(plan, 0, "send").region = region(&[(0, 3)]));
    refused!(UnorderedMessages { .. }, |plan| message(plan, 0, "rank 1 tag 1").tag = 0);
    refused!(NeverAwaited(_), |plan| remove(plan, 0, &[wait_for(plan, 0, "send")]));
    refused!(AwaitedTwice { .. }, |plan| {
        let again = instruction(plan, 0, "wait").clone();
        plan.programs[0].instructions.push(again);
    });
}

#[test]
fn dropped_edges() {
    refused!(Race { .. }, |plan| instruction(plan, 0, "send").after.clear());
    refused!(Race { .. }, |plan| drop_edge(plan, 0, "t2", find(plan, 0, "t0")));
    refused!(Race { .. }, |plan| drop_edge(plan, 0, "t2", wait_for(plan, 0, "receive")));
    refused!(UnsafeReuse { .. }, |plan| drop_edge(plan, 0, "t4", find(plan, 0, "t2")));
    refused!(UnsafeReuse { .. }, |plan| drop_edge(plan, 0, "t4", wait_for(plan, 0, "send")));
}

#[test]
fn every_path_counts_where_many_new_users_follow_many_old_ones() {
    let mut builder = Builder::new(1, 2);
    for (time, is_one_buffer) in [(0, true), (10, true), (20, false), (30, true)] {
        let x = builder.temporary(&[64]);
        for tile in 0..8 {
            // Overlapping reads share a buffer, and need no order among themselves.
            let span = (8 * tile, 64.min(8 * tile + 8 + usize::from(is_one_buffer)));
            builder.task((0, tile % 2), time + tile / 2, vec![read(x, &[span])]);
        }
    }
    let plan = check(builder.plan()).unwrap().plan().clone();
    assert_eq!(plan.programs[0].arena_bytes, 512);
    for (index, instruction) in plan.programs[0].instructions.iter().enumerate() {
        assert_eq!(instruction.after.is_empty(), index < 8);
        for edge in 0..instruction.after.len() {
            let mut plan = plan.clone();
            let instructions = &mut plan.programs[0].instructions;
            let dropped = instructions[index].after.remove(edge);
            let mut reached = instructions[index].after.clone();
            for earlier in (0..index).rev() {
                if reached.contains(&InstructionId::new(earlier)) {
                    reached.extend(&instructions[earlier].after);
                }
            }
            match check(plan) {
                Ok(_) => assert!(reached.contains(&dropped), "i{index} needs {dropped}"),
                Err(error) => assert!(matches!(error, UnsafeReuse { .. }), "{error}"),
            }
        }
    }
}

#[test]
fn following_a_start_is_not_following_its_wait() {
    refused!(Race { .. }, |plan| {
        let start = find(plan, 0, "receive");
        drop_edge(plan, 0, "t2", wait_for(plan, 0, "receive"));
        instruction(plan, 0, "t2").after.push(start);
    });
}

#[test]
fn buffers_that_share_bytes_while_both_are_in_use() {
    refused!(UnsafeReuse { .. }, |plan| {
        plan.programs[1].buffers.iter_mut().for_each(|b| b.home = Home::Arena { offset: 0 });
    });
}

#[test]
fn ranks_that_both_finish_sending_before_they_receive() {
    let text = refused!(Deadlock(_), |plan| for rank in 0..2 {
        let receive = find(plan, rank, "receive").index();
        let sent = wait_for(plan, rank, "send").index();
        let mut order: Vec<_> = (0..plan.programs[rank].instructions.len()).collect();
        order.retain(|&i| i != sent);
        order.insert(receive, sent);
        rearrange(plan, rank, &order);
        let sent = wait_for(plan, rank, "send");
        instruction(plan, rank, "receive").after.push(sent);
    });
    assert!(text.contains("rank 0 (model.py:7)") && text.contains("rank 1 (model.py:7)"), "{text}");
}

#[test]
fn values_that_never_arrive() {
    refused!(WrongValue { .. }, |plan| {
        remove_transfer(plan, 0, "send");
        remove_transfer(plan, 1, "receive");
    });
    // The transfer now carries what the box held before its last writer.
    refused!(WrongValue { .. }, |plan| {
        plan.graph.tasks[2].accesses[0].mode = Mode::Update;
        let sent = wait_for(plan, 0, "send");
        instruction(plan, 0, "t2").after.push(sent);
        let (sent, t2) = (sent.index(), find(plan, 0, "t2").index());
        let mut order: Vec<_> = (0..plan.programs[0].instructions.len()).collect();
        order.retain(|&i| i != sent);
        order.insert(t2, sent);
        rearrange(plan, 0, &order);
    });
    refused!(IncompleteOutput { rank: 0, .. }, |plan| {
        remove_transfer(plan, 1, "tag 1");
        remove_transfer(plan, 0, "tag 1");
    });
    refused!(IncompleteOutput { rank: 1, .. }, |plan| plan.boundary.outputs[0] = Location::All);
}

#[test]
fn tasks_that_do_not_run_once_where_they_may() {
    refused!(TaskNeverRuns { task: TaskId(4), .. }, |plan| remove(plan, 0, &[find(plan, 0, "t4")]));
    refused!(TaskRunsTwice { .. }, |plan| {
        let again = instruction(plan, 0, "t4").clone();
        plan.programs[0].instructions.push(again);
    });
    refused!(ForbiddenRank(_), |plan| plan.graph.tasks[1].ranks = Some(vec![0]));
}

#[test]
fn malformed_task_graphs() {
    refused!(BadPlan(_), |plan| plan.programs.pop());
    refused!(BadPlan(_), |plan| plan.boundary.inputs.clear());
    refused!(BadPlan(_), |plan| plan.graph.outputs[0] = ArrayId(1));
    refused!(BadArray { .. }, |plan| plan.graph.arrays[1].role = Role::Input(0));
    refused!(BadArray { .. }, |plan| plan.graph.arrays[1].ty.shape[0] = 1 << 61);
    refused!(BadArray { .. }, |plan| plan.graph.arrays[2].role = Role::Constant([0; 8].into()));
    refused!(BadKernel(_), |plan| {
        plan.graph.kernels[0] = Kernel::Map(MapProgram::copy(DType::F64, Some(ReduceOp::Xor)));
    });
    refused!(BadTask { .. }, |plan| plan.graph.tasks[0].source = SourceId(9));
    refused!(BadTask { .. }, |plan| plan.graph.tasks[0].accesses[1].region = region(&[(0, 9)]));
    refused!(BadTask { .. }, |plan| plan.graph.tasks[0].body[0].steps[0].kernel = KernelId(9));
    refused!(BadTask { .. }, |plan| plan.graph.tasks[0].body[0].steps[0].operands.clear());
    refused!(WritesReadOnly { .. }, |plan| plan.graph.tasks[0].accesses[1].mode = Mode::Update);
}

#[test]
fn operands_that_leave_their_memory() {
    let view = |plan: &mut Plan, access: u32, start: usize, step: isize, advance: &[isize]| {
        let Operand::Array { mut view, .. } = operand(plan).clone() else { unreachable!() };
        (view.axes[0].start, view.axes[0].step) = (start, step);
        *operand(plan) = Operand::Array { access, view, advance: advance.into() };
        plan.graph.tasks[0].body[0].count = 2;
    };
    refused!(BadOperand { .. }, |plan| view(plan, 0, 1, 1, &[]));
    refused!(BadOperand { .. }, |plan| view(plan, 0, 2, -1, &[]));
    refused!(BadOperand { .. }, |plan| view(plan, 0, 0, 1, &[1]));
    refused!(BadOperand { .. }, |plan| view(plan, 0, 0, 1, &[isize::MIN]));
    refused!(BadOperand { .. }, |plan| view(plan, 0, 0, 0, &[]));
    refused!(BadOperand { .. }, |plan| view(plan, 1, 0, 1, &[]));
    refused!(BadOperand { .. }, |plan| view(plan, 2, 0, 1, &[]));

    let scratch = |plan: &mut Plan, offset: usize, strides: [isize; 2]| {
        let (shape, strides) = ([2, 3][..].into(), strides[..].into());
        *operand(plan) = Operand::Scratch { dtype: DType::F64, offset, shape, strides };
        plan.graph.tasks[0].scratch_bytes = 56;
    };
    refused!(BadOperand { .. }, |plan| scratch(plan, 16, [3, 1]));
    refused!(BadOperand { .. }, |plan| scratch(plan, 16, [-3, 1]));
    refused!(BadOperand { .. }, |plan| scratch(plan, 4, [3, 1]));
    refused!(BadOperand { .. }, |plan| scratch(plan, 0, [2, 1]));
    refused!(BadOperand { .. }, |plan| *operand(plan) = Operand::Counter { start: 0, advance: 0 });

    let mut plan = exchange();
    scratch(&mut plan, 32, [-3, 1]);
    assert_eq!(check(plan).unwrap().peak_memory()[0], 64 + 64 + 64);
}

#[test]
fn malformed_programs() {
    refused!(BadCores { .. }, |plan| plan.programs[0].cores = 3);
    refused!(TooLarge { .. }, |plan| plan.programs[0].arena_bytes = usize::MAX);
    refused!(BadBuffer { .. }, |plan| plan.programs[0].arena_bytes -= 1);
    refused!(BadBuffer { .. }, |plan| plan.programs[1].buffers[1].home =
        Home::Arena { offset: 72 });
    refused!(BadBuffer { .. }, |plan| plan.programs[0].buffers[0].home = Home::External);
    refused!(BadBuffer { .. }, |plan| {
        let again = plan.programs[0].buffers[1].clone();
        plan.programs[0].buffers.push(again);
    });
    refused!(BadInstruction { .. }, |plan| instruction(plan, 0, "t0").after.push(InstructionId(1)));
    refused!(BadInstruction { .. }, |plan| instruction(plan, 0, "wait").after.clear());
    refused!(BadInstruction { .. }, |plan| message(plan, 0, "send").peer = 0);
    refused!(BadInstruction { .. }, |plan| message(plan, 0, "send").tag = 32_768);
    refused!(BadInstruction { .. }, |plan| message(plan, 0, "receive").buffer = BufferId(1));
    refused!(BadInstruction { .. }, |plan| {
        plan.graph.tasks[4].accesses.push(read(ArrayId(2), &[(0, 1)]));
        let second = BufferId::new(plan.programs[0].buffers.len());
        let Action::Compute { buffers, .. } = &mut instruction(plan, 0, "t4").action else {
            unreachable!()
        };
        let first = buffers[0];
        buffers.push(second);
        let program = &mut plan.programs[0];
        program.buffers.push(program.buffers[first.index()].clone());
    });
}

#[test]
fn a_proof_of_quadratic_length_is_given_up() {
    const TASKS: usize = 6000;
    let mut builder = Builder::new(1, 1);
    let x = builder.temporary(&[1]);
    builder.task((0, 0), 0, vec![write(x, &[(0, 1)])]);
    (1..TASKS).for_each(|turn| builder.task((0, 0), turn, vec![read(x, &[(0, 1)])]));
    let mut plan = builder.plan();
    for (index, instruction) in plan.programs[0].instructions.iter_mut().enumerate().skip(1) {
        instruction.after = vec![InstructionId::new(index - 1)];
    }
    assert_eq!(check(plan).map(drop), Err(TooIntricate));
}
