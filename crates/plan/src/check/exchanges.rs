//! Checks that each exchange cuts its box soundly, and that all its members take part with the right boxes.

use partita_base::Region;

use super::gathers::Gathers;
use super::graph::{is_addressable, require};
use super::{CheckError, Site};
use crate::{Action, Bands, Exchange, ExchangeEnd, Home, InstructionId, MAX_TAG, Mode, Plan};

pub(super) fn check_table(plan: &Plan) -> Result<(), &'static str> {
    require(plan.graph.exchanges.len() <= Exchange::MOST, "it has too many exchanges")?;
    for Exchange { team, region, given, taken, staging } in &plan.graph.exchanges {
        let is_team = team.is_among(plan.programs.len()) && team.size() > 1;
        require(is_team, "an exchange has no team of several ranks")?;
        let staging = plan.graph.arrays.get(staging.index());
        let dtype = staging.ok_or("an exchange packs into an unknown array")?.ty.dtype;
        let is_box = region.iter().all(|span| span.start < span.end)
            && is_addressable(&region.shape(), dtype);
        require(is_box, "an exchange has a box that is empty or too large")?;
        let are_inside = [given, taken].iter().all(|bands| {
            let Some(all) = region.get(bands.axis) else { return false };
            bands.spans.len() == team.size()
                && (bands.spans.iter())
                    .all(|it| all.start <= it.start && it.start < it.end && it.end <= all.end)
                && **bands == Bands::new(bands.axis, bands.spans.clone())
        });
        require(are_inside && given.axis != taken.axis, "an exchange has bands that do not cross")?;
        let all = region[given.axis];
        let reached =
            given.spans.iter().try_fold(all.start, |at, it| (it.start == at).then_some(it.end));
        require(reached == Some(all.end), "what is given to an exchange is not its box")?;
    }
    let is_known = |number: u32| (number as usize) < plan.graph.exchanges.len();
    let numbers = plan.graph.tasks.iter().filter_map(|task| task.exchange);
    require(numbers.into_iter().all(is_known), "a task takes part in an unknown exchange")
}

/// The task is known, and its accesses lie in the end's buffers.
pub(super) fn check_end(plan: &Plan, rank: usize, end: &ExchangeEnd) -> Result<(), &'static str> {
    let (graph, program) = (&plan.graph, &plan.programs[rank]);
    let exchange = graph.exchange_of(end.task).ok_or("starts a task that is no exchange")?;
    let place = exchange.team.place_of(rank).ok_or("starts an exchange of other ranks")?;
    let (task, dtype) =
        (&graph.tasks[end.task.index()], graph.arrays[exchange.staging.index()].ty.dtype);
    let wanted = exchange.boxes(place).into_iter().zip([Mode::Read, Mode::Write]);
    let suits = task.accesses.iter().zip(wanted).all(|(access, (region, mode))| {
        let info = &graph.arrays[access.array.index()];
        (&access.region, access.mode, info.ty.dtype) == (&region, mode, dtype)
            && !info.role.is_file()
    });
    let is_plain = task.body.is_empty() && task.message.is_none();
    let are_apart = task.accesses[0].array != task.accesses[1].array;
    require(suits && is_plain && are_apart, "does not exchange the boxes of its task")?;
    let regions: [&Region; 2] = end.buffers.map(|it| &program.buffers[it.index()].region);
    let [packed, unpacked] = exchange.staged(place, regions);
    let room = end.staging.map_or(Ok(0), |id| {
        let buffer = program.buffers.get(id.index()).ok_or("uses an unknown buffer")?;
        let is_own = buffer.array == exchange.staging
            && matches!(buffer.home, Home::Arena { .. })
            && !end.buffers.contains(&id);
        require(is_own, "packs into a buffer of something else").map(|()| buffer.region.elements())
    })?;
    require(packed.saturating_add(unpacked) <= room, "has no room to pack its blocks")
}

/// Adds each exchange to the collectives whose members wait for each other.
pub(super) fn join(plan: &Plan, collectives: &mut Gathers) -> Result<(), CheckError> {
    let (first, exchanges) = (collectives.starts.len(), &plan.graph.exchanges);
    if exchanges.is_empty() {
        return Ok(());
    }
    collectives.starts.resize(first + exchanges.len(), Vec::new());
    let most_tag = MAX_TAG - exchanges.len() as u32;
    for (rank, program) in plan.programs.iter().enumerate() {
        for (index, instruction) in program.instructions.iter().enumerate() {
            let at = (rank, InstructionId::new(index));
            let tag = match &instruction.action {
                Action::StartSend(message) | Action::StartReceive(message) => message.tag,
                Action::StartGather(gather) => gather.tag + crate::Gather::TAGS - 1,
                Action::StartExchange(end) => {
                    let number = plan.graph.tasks[end.task.index()].exchange;
                    let number = first + number.expect("its end was checked") as usize;
                    collectives.starts[number].push(at);
                    collectives.numbers.insert(at, number);
                    continue;
                }
                _ => continue,
            };
            if tag > most_tag {
                let (site, problem) = (Site::new(plan, at), "has the tag of an exchange");
                return Err(CheckError::BadInstruction { site, problem });
            }
        }
    }
    let is_whole = |(exchange, starts): (&Exchange, &Vec<(usize, InstructionId)>)| {
        exchange.team.ranks().eq(starts.iter().map(|at| at.0))
    };
    let are_whole = exchanges.iter().zip(&collectives.starts[first..]).all(is_whole);
    require(are_whole, "each member of an exchange must start it once").map_err(CheckError::BadPlan)
}
