//! Checks that edges order all conflicting uses of one rank's memory.
//!
//! Within a buffer, uses conflict when their boxes overlap and one writes. Between buffers that
//! share bytes, every use of the one must end before any use of the other begins.

use std::collections::{BTreeMap, BTreeSet};

use partita_base::Region;

use super::precedence::Precedence;
use super::programs::Waits;
use super::{Budget, CheckError, Part, Site};
use crate::{Action, BufferId, BusCopy, Home, InstructionId, Plan, Program, RegionMap};

pub(super) fn check(
    plan: &Plan,
    rank: usize,
    waits: &Waits,
    budget: &Budget,
) -> Result<(), CheckError> {
    let program = &plan.programs[rank];
    let mut memory = Memory {
        plan,
        rank,
        program,
        budget,
        precedence: Precedence::new(program, budget),
        states: program.buffers.iter().map(|_| State::default()).collect(),
        owners: vec![BTreeMap::new(); 1 + program.device_arenas.len()],
    };
    for (index, instruction) in program.instructions.iter().enumerate() {
        let id = InstructionId::new(index);
        memory.precedence.focus(id);
        match &instruction.action {
            Action::Compute { task, buffers } | Action::Launch { task, buffers, .. } => {
                let accesses = &plan.graph.tasks[task.index()].accesses;
                for (access, &buffer) in accesses.iter().zip(buffers) {
                    memory.access(id, id, buffer, &access.region, access.mode.writes())?;
                }
            }
            Action::Copy { from, to, region } => {
                memory.access(id, id, *from, region, false)?;
                memory.access(id, id, *to, region, true)?;
            }
            Action::StartSend(send) => {
                memory.access(id, waits[&id], send.buffer, &send.region, false)?;
            }
            Action::StartReceive(receive) => {
                memory.access(id, waits[&id], receive.buffer, &receive.region, true)?;
            }
            Action::StartUpload(BusCopy { host: from, device: to, region })
            | Action::StartDownload(BusCopy { device: from, host: to, region }) => {
                memory.access(id, waits[&id], *from, region, false)?;
                memory.access(id, waits[&id], *to, region, true)?;
            }
            Action::StartGather(gather) => {
                memory.access(id, waits[&id], gather.buffer, &gather.region, true)?;
            }
            Action::StartExchange(end) => {
                let accesses = &plan.graph.tasks[end.task.index()].accesses;
                for (access, buffer) in accesses.iter().zip(end.buffers) {
                    memory.access(id, waits[&id], buffer, &access.region, access.mode.writes())?;
                }
                if let Some(staging) = end.staging {
                    let region = &program.buffers[staging.index()].region;
                    memory.access(id, waits[&id], staging, region, true)?;
                }
            }
            Action::Wait(_) => {}
        }
    }
    Ok(())
}

/// What has happened to one buffer. A use goes by the instruction that ends it.
#[derive(Default)]
struct State<'a> {
    writes: RegionMap<InstructionId>,
    reads: RegionMap<InstructionId>,
    /// Reads that join `reads` if a write ever comes.
    unindexed_reads: Vec<(&'a Region, InstructionId)>,
    /// The uses that no other use is known to follow.
    unfollowed: BTreeSet<InstructionId>,
    /// Once it has been used, the buffers whose bytes it took.
    displaced: Option<Vec<BufferId>>,
    /// The first buffer that took some of its bytes, and the instruction that did so.
    displaced_by: Option<(BufferId, InstructionId)>,
    /// Ascending instructions that are known to follow all uses of the buffers that it displaced.
    admitted: Vec<InstructionId>,
    /// Ascending instructions that are known to follow all its own uses.
    successors: Vec<InstructionId>,
}

struct Memory<'a> {
    plan: &'a Plan,
    rank: usize,
    program: &'a Program,
    budget: &'a Budget,
    precedence: Precedence<'a>,
    states: Vec<State<'a>>,
    /// For each stretch of an arena by its end, its start and the buffer that had it last. The
    /// host's arena comes first, and then those of its devices.
    owners: Vec<BTreeMap<usize, (usize, BufferId)>>,
}

impl<'a> Memory<'a> {
    fn site(&self, id: InstructionId) -> Site {
        Site::new(self.plan, (self.rank, id))
    }

    fn unsafe_reuse(
        &self,
        (old, first): (BufferId, InstructionId),
        (new, second): (BufferId, InstructionId),
    ) -> CheckError {
        CheckError::UnsafeReuse { first: self.site(first), old, second: self.site(second), new }
    }

    /// Checks and records a use that lasts from the start of `id` to the end of `until`.
    fn access(
        &mut self,
        id: InstructionId,
        until: InstructionId,
        buffer: BufferId,
        region: &'a Region,
        writes: bool,
    ) -> Result<(), CheckError> {
        if let Some(usurper) = self.states[buffer.index()].displaced_by {
            return Err(self.unsafe_reuse((buffer, id), usurper));
        }
        let state = &mut self.states[buffer.index()];
        let mut conflicts;
        if writes {
            for (region, reader) in state.unindexed_reads.drain(..) {
                state.reads.push(region.clone(), reader);
            }
            conflicts = self.budget.cut(&mut state.writes, region)?;
            conflicts.extend(self.budget.cut(&mut state.reads, region)?);
            state.writes.push(region.clone(), until);
        } else {
            conflicts = self.budget.look(&state.writes, region)?;
            state.unindexed_reads.push((region, until));
        }
        for (common, other) in &conflicts {
            if *other != id && !self.precedence.proves(*other)? {
                let part = Part::boxed(self.program.buffers[buffer.index()].array, common);
                let (first, second) = (self.site(*other), self.site(id));
                return Err(CheckError::Race { first, second, part });
            }
            self.states[buffer.index()].unfollowed.remove(other);
        }
        self.states[buffer.index()].unfollowed.insert(until);
        // Otherwise it follows a use of this buffer that was admitted, and so is admitted too.
        if conflicts.is_empty() {
            self.admit(id, buffer)?;
        }
        Ok(())
    }

    /// Checks that `id` follows every use of the buffers whose bytes `buffer` took.
    fn admit(&mut self, id: InstructionId, buffer: BufferId) -> Result<(), CheckError> {
        let displaced = self.states[buffer.index()].displaced.take();
        let displaced = displaced.unwrap_or_else(|| self.take_bytes(id, buffer));
        let edges = self.program.instructions[id.index()].after.len();
        let admitted = &self.states[buffer.index()].admitted;
        if displaced.len() <= edges || !self.follows_one_of(id, admitted)? {
            self.budget.spend(displaced.len())?;
            for &old in &displaced {
                if let Some(user) = self.unordered_use(id, old)? {
                    return Err(self.unsafe_reuse((old, user), (buffer, id)));
                }
                self.states[old.index()].successors.push(id);
            }
        }
        let state = &mut self.states[buffer.index()];
        if !displaced.is_empty() {
            state.admitted.push(id);
        }
        state.displaced = Some(displaced);
        Ok(())
    }

    /// A use of `old` that `id` may not follow, if there is one.
    fn unordered_use(
        &mut self,
        id: InstructionId,
        old: BufferId,
    ) -> Result<Option<InstructionId>, CheckError> {
        let State { unfollowed, successors, .. } = &self.states[old.index()];
        let known = unfollowed.iter().take_while(|&&user| self.precedence.is_known(user)).count();
        self.budget.spend(known)?;
        if known == unfollowed.len() || self.follows_one_of(id, successors)? {
            return Ok(None);
        }
        for &user in unfollowed {
            self.budget.spend(1)?;
            if !self.precedence.proves(user)? {
                return Ok(Some(user));
            }
        }
        Ok(None)
    }

    /// Whether `id` is seen at a glance to follow one of the ascending `candidates`.
    fn follows_one_of(
        &self,
        id: InstructionId,
        candidates: &[InstructionId],
    ) -> Result<bool, CheckError> {
        let after = &self.program.instructions[id.index()].after;
        let found = if candidates.len() <= after.len() {
            candidates.iter().position(|&other| self.precedence.is_known(other))
        } else {
            after.iter().position(|other| candidates.binary_search(other).is_ok())
        };
        self.budget.spend(found.unwrap_or(candidates.len().min(after.len())))?;
        Ok(found.is_some())
    }

    /// Gives `buffer` its bytes at its first use, and lists the buffers that lose them.
    fn take_bytes(&mut self, id: InstructionId, buffer: BufferId) -> Vec<BufferId> {
        let described = &self.program.buffers[buffer.index()];
        let (owners, start) = match described.home {
            Home::Arena { offset } => (&mut self.owners[0], offset),
            Home::Device { device, offset } => (&mut self.owners[1 + device], offset),
            Home::External => return Vec::new(),
        };
        let end = start + self.plan.graph.bytes(described.array, &described.region);
        let beyond_start = owners.range(start + 1..).map(|(&until, &owner)| (until, owner));
        let overlapped: Vec<_> = beyond_start.take_while(|&(_, (from, _))| from < end).collect();
        for &(until, (from, old)) in &overlapped {
            owners.remove(&until);
            let remnants = [(from, start), (end, until)].into_iter().filter(|(a, b)| a < b);
            owners.extend(remnants.map(|(from, until)| (until, (from, old))));
            self.states[old.index()].displaced_by.get_or_insert((buffer, id));
        }
        owners.insert(end, (start, buffer));
        overlapped.into_iter().map(|(_, (_, old))| old).collect()
    }
}
