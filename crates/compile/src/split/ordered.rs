//! Finishes a program that has hand-placed messages or ordering rules.
//!
//! Its instructions have no place in a global sequence. It is free of new cycles because no edge
//! that is added here makes an instruction depend on another wait.

use std::collections::BTreeMap;

use partita_plan::{Action, BufferId, InstructionId, TaskGraph};

use super::arena::{Arena, Lifetime, bytes_of, home, lifetimes, ticks};
use super::draft::{Draft, Lane};
use super::edges::edges;
use super::reorder::reorder;
use crate::order::{Rule, RuleError};
use crate::waits::{WaitSet, WaitSets};

/// How many free blocks a buffer tries before it takes new bytes.
const TRIES: usize = 64;

type Edges = Vec<Vec<InstructionId>>;

/// Orders the draft and gives its buffers addresses. Gives the arena and the edges.
pub(super) fn finish(
    graph: &TaskGraph,
    rank: usize,
    draft: &mut Draft,
    rules: &[Rule],
) -> Result<(Arena, Edges), RuleError> {
    let no_tenants = vec![Vec::new(); draft.buffers.len()];
    reorder(graph, rank, draft, &edges(draft, &no_tenants), rules)?;

    let (mut sets, mut waits) = (WaitSets::default(), Vec::<WaitSet>::new());
    for (after, step) in edges(draft, &no_tenants).iter().zip(&mut draft.steps) {
        let set = sets.union(after.iter().map(|earlier| waits[earlier.index()]));
        // A transfer over a bus ends whatever other ranks do.
        let awaits_peer = matches!(step.action, Action::Wait(_)) && step.lane != Lane::Bus;
        let set = if awaits_peer { sets.with_new_wait(set) } else { set };
        let core = if let Lane::Core(core) = step.lane { Some(core) } else { None };
        step.lane = Lane::Behind(set, core);
        waits.push(set);
    }
    let arena = Arena::of(draft, |draft, device, tenants| {
        lay_out(graph, draft, (device, tenants), &mut sets, &waits)
    });
    let mut edges = edges(draft, &arena.previous_tenants);

    // A start needs no core, so only an edge keeps it behind the compute that is listed before it.
    if draft.cores == 1 && !rules.is_empty() {
        let mut last_compute = None;
        for (index, (step, after)) in draft.steps.iter().zip(&mut edges).enumerate() {
            let id = InstructionId::new(index);
            match step.action {
                Action::Compute { .. } | Action::Copy { .. } => last_compute = Some(id),
                Action::StartSend(_)
                | Action::StartReceive(_)
                | Action::StartGather(_)
                | Action::StartExchange(_)
                | Action::StartUpload(_)
                | Action::StartDownload(_) => {
                    let adds_no_wait =
                        |id: &InstructionId| sets.covers(waits[index], waits[id.index()]);
                    let new = last_compute.filter(|id| adds_no_wait(id) && !after.contains(id));
                    after.extend(new);
                }
                Action::Launch { .. } | Action::Wait(_) => {}
            }
        }
    }
    Ok((arena, edges))
}

/// Bytes whose tenant has left.
#[derive(Clone, Copy)]
struct Vacancy {
    offset: usize,
    tenant: Lifetime,
}

fn lay_out(
    graph: &TaskGraph,
    draft: &mut Draft,
    (device, previous_tenants): (Option<usize>, &mut [Vec<BufferId>]),
    sets: &mut WaitSets,
    waits: &[WaitSet],
) -> usize {
    // For each buffer, what its earliest users wait for, and what all its users together do.
    let mut entries = vec![Vec::<WaitSet>::new(); draft.buffers.len()];
    let mut exits = vec![WaitSet::default(); draft.buffers.len()];
    for touch in &draft.touches {
        let (buffer, own) = (touch.buffer.index(), waits[touch.first.index()]);
        if entries[buffer].last().is_none_or(|&known| !sets.covers(own, known)) {
            entries[buffer].push(own);
        }
        exits[buffer] = sets.union([exits[buffer], waits[touch.last.index()]]);
    }

    let mut top = 0;
    let mut in_use: BTreeMap<(InstructionId, BufferId), (usize, Vacancy)> = BTreeMap::new();
    // By size, and then the latest first, since those are the likeliest to suit.
    let mut vacant: BTreeMap<(usize, usize), Vacancy> = BTreeMap::new();
    let mut turn = usize::MAX;
    for life in lifetimes(draft, device) {
        while let Some(entry) = in_use.first_entry().filter(|entry| entry.key().0 < life.first) {
            let (bytes, vacancy) = entry.remove();
            turn -= 1;
            vacant.insert((bytes, turn), vacancy);
        }
        let suits = |Vacancy { tenant, .. }: &Vacancy| {
            let exit = exits[tenant.buffer.index()];
            ((draft.cores == 1 && device.is_none()) || ticks(tenant.end) <= ticks(life.start))
                && entries[life.buffer.index()].iter().all(|&entry| sets.covers(entry, exit))
        };
        let bytes = bytes_of(graph, &draft.buffers[life.buffer.index()]);
        let found = vacant.range((bytes, 0)..).take(TRIES).find(|(_, vacancy)| suits(vacancy));
        let offset = if let Some((&(size, turn), &vacancy)) = found {
            vacant.remove(&(size, turn));
            if size > bytes {
                vacant.insert(
                    (size - bytes, turn),
                    Vacancy { offset: vacancy.offset + bytes, ..vacancy },
                );
            }
            previous_tenants[life.buffer.index()].push(vacancy.tenant.buffer);
            vacancy.offset
        } else {
            top += bytes;
            top - bytes
        };
        draft.buffers[life.buffer.index()].home = home(device, offset);
        in_use.insert((life.last, life.buffer), (bytes, Vacancy { offset, tenant: life }));
    }
    top
}
