//! Checks the task graph and the boundary by themselves.

use partita_base::{DType, Kernel, Region};

use super::{CheckError, MAX_BYTES, exchanges, operands};
use crate::{
    ArrayId, ArrayInfo, Boundary, Donation, KernelId, Location, Plan, Role, TaskGraph, TaskId,
};

/// NumPy's limit, and as many again for the axes that tiling adds.
const MAX_AXES: usize = 128;

pub(super) fn check(plan: &Plan) -> Result<(), CheckError> {
    let graph = &plan.graph;
    check_tables(plan).map_err(CheckError::BadPlan)?;
    for (index, info) in graph.arrays.iter().enumerate() {
        let array = ArrayId::new(index);
        check_array(graph, array, info)
            .map_err(|problem| CheckError::BadArray { array, problem })?;
    }
    check_boundary(plan).map_err(CheckError::BadPlan)?;
    exchanges::check_table(plan).map_err(CheckError::BadPlan)?;
    for (index, kernel) in graph.kernels.iter().enumerate() {
        if matches!(kernel, Kernel::Map(program) if program.types().is_none()) {
            return Err(CheckError::BadKernel(KernelId::new(index)));
        }
    }
    (0..graph.tasks.len()).try_for_each(|index| check_task(graph, TaskId::new(index)))
}

/// Turns a condition that must hold into a result.
pub(crate) fn require(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(problem) }
}

/// Whether sizes and strides can be computed for `shape` without overflow, even if it is empty.
pub(crate) fn is_addressable(shape: &[usize], dtype: DType) -> bool {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len.max(1)));
    shape.len() <= MAX_AXES && bytes.is_some_and(|bytes| bytes <= MAX_BYTES)
}

/// Whether `part` is a non-empty box inside `frame`.
pub(super) fn is_part_of(part: &Region, frame: &Region) -> bool {
    part.len() == frame.len() && !part.is_empty() && frame.contains(part)
}

fn check_tables(plan: &Plan) -> Result<(), &'static str> {
    let Plan { graph, topology, boundary, programs } = plan;
    require(!programs.is_empty(), "it has no ranks")?;
    require(programs.len() == topology.ranks.len(), "it needs one program for each rank")?;
    require(
        boundary.inputs.len() == graph.inputs.len() && boundary.returned() == graph.outputs.len(),
        "its boundary needs one entry for each input and each output",
    )?;
    let mut sizes = [graph.arrays.len(), graph.kernels.len(), graph.tasks.len()]
        .into_iter()
        .chain(programs.iter().map(|p| p.buffers.len().max(p.instructions.len())));
    require(sizes.all(|size| size < u32::MAX as usize), "a table is too long for its ids")?;
    let has_roles = |arrays: &[ArrayId], role: fn(u32) -> Role| {
        arrays.iter().zip(0..=u32::MAX).all(|(array, position)| {
            graph.arrays.get(array.index()).is_some_and(|info| info.role == role(position))
        })
    };
    require(has_roles(&graph.inputs, Role::Input), "an input's array does not have that role")?;
    require(has_roles(&graph.outputs, Role::Output), "an output's array does not have that role")
}

fn check_boundary(Plan { graph, boundary, programs, .. }: &Plan) -> Result<(), &'static str> {
    let Boundary { inputs, outputs, donations, lasting } = boundary;
    let ty = |array: &ArrayId| &graph.arrays[array.index()].ty;
    let mut ends = graph.inputs.iter().chain(&graph.outputs).zip(boundary.locations());
    let suits = ends.all(|(array, location)| location.suits(ty(array), programs.len()));
    require(suits, "its boundary names a rank that it lacks, or a grid that does not suit")?;
    let roles = || graph.arrays.iter().map(|array| &array.role);
    let saved =
        roles().filter(|role| matches!(role, Role::Saved(_))).map(|_| &Location::File(None));
    let is_astray =
        |role: &Role| matches!(*role, Role::Loaded(at) if !inputs[at as usize].is_file());
    let are_listed = saved.eq(&outputs[graph.outputs.len()..]) && !roles().any(is_astray);
    require(are_listed, "its boundary does not list its files")?;
    for (index, &Donation { input, output }) in donations.iter().enumerate() {
        let ends = graph.inputs.get(input).zip(graph.outputs.get(output));
        let suits = ends.is_some_and(|(from, to)| ty(from) == ty(to))
            && inputs[input] == outputs[output]
            && !lasting.outputs.contains(&output)
            && donations[..index].iter().all(|it| it.input != input && it.output != output);
        require(suits, "an input cannot give its memory to the output that it names")?;
    }
    Ok(())
}

fn check_array(graph: &TaskGraph, array: ArrayId, info: &ArrayInfo) -> Result<(), &'static str> {
    require(info.source.index() < graph.sources.len(), "has an unknown source line")?;
    require(is_addressable(&info.ty.shape, info.ty.dtype), "is too large to address")?;
    let is_listed = |list: &[ArrayId], position: u32| list.get(position as usize) == Some(&array);
    match &info.role {
        Role::Input(input) => require(is_listed(&graph.inputs, *input), "is not a listed input"),
        Role::Output(output) => {
            require(is_listed(&graph.outputs, *output), "is not a listed output")
        }
        Role::Constant(bytes) => {
            require(bytes.len() == info.ty.bytes(), "has the wrong number of bytes for its type")?;
            let is_valid = info.ty.dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
            require(is_valid, "holds a bool that is neither 0 nor 1")
        }
        // A call's file has the input's type, and its elements are read into scratch for this one's.
        Role::Loaded(input) => {
            let input = graph.inputs.get(*input as usize).ok_or("loads an unknown input")?;
            require(graph.arrays[input.index()].ty == info.ty, "differs in type from its input")
        }
        Role::Temporary | Role::Saved(_) => Ok(()),
    }
}

fn check_task(graph: &TaskGraph, id: TaskId) -> Result<(), CheckError> {
    let task = &graph.tasks[id.index()];
    let line = graph.sources.get(task.source.index());
    let bad = |problem| CheckError::BadTask { task: id, line: line.cloned(), problem };
    let line = line.ok_or_else(|| bad("has an unknown source line"))?;
    require(task.scratch_bytes <= MAX_BYTES, "needs too much scratch to address").map_err(bad)?;
    for access in &task.accesses {
        let info = graph.arrays.get(access.array.index());
        let info = info.ok_or_else(|| bad("accesses an unknown array"))?;
        let is_inside = is_part_of(&access.region, &Region::whole(&info.ty.shape));
        require(is_inside, "accesses a box that is empty or outside its array").map_err(bad)?;
        if access.mode.writes() && matches!(info.role, Role::Input(_) | Role::Constant(_)) {
            let (line, array) = (line.clone(), access.array);
            return Err(CheckError::WritesReadOnly { task: id, line, array });
        }
    }

    let steps = task.body.iter().flat_map(|run| run.steps.iter().map(|step| (run.count, step)));
    for (index, (rounds, step)) in steps.enumerate() {
        let line = graph.sources.get(step.source.index());
        let line = line.ok_or_else(|| bad("has a step with an unknown source line"))?;
        let kernel = graph.kernels.get(step.kernel.index());
        let kernel = kernel.ok_or_else(|| bad("calls an unknown kernel"))?;
        let usages = operands::usages(kernel, step.operands.len());
        let usages = usages.ok_or_else(|| bad("gives a kernel the wrong number of operands"))?;
        for (position, (operand, usage)) in step.operands.iter().zip(usages).enumerate() {
            operands::check(graph, task, operand, usage, rounds).map_err(|problem| {
                let line = line.clone();
                CheckError::BadOperand { task: id, step: index, operand: position, line, problem }
            })?;
        }
    }
    Ok(())
}
