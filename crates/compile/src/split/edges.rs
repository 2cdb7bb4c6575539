//! Finds what each instruction of a rank must wait for.

use partita_base::Region;
use partita_plan::{Action, BufferId, InstructionId, RegionMap};
use rustc_hash::FxHashMap;

use super::draft::{Draft, Lane, Touch};

/// Up to this many edges are repeated for every instruction that needs them. Of a longer list,
/// the first instruction on each lane takes all, and the rest of the lane follows that one.
const REPEAT_LIMIT: usize = 4;

/// The `after` list of each instruction.
pub(super) fn edges(draft: &Draft, previous_tenants: &[Vec<BufferId>]) -> Vec<Vec<InstructionId>> {
    let mut edges = vec![Vec::new(); draft.steps.len()];
    let mut histories: Vec<History> = draft.buffers.iter().map(|_| History::default()).collect();
    let mut reuse = Reuse::default();
    for touch in &draft.touches {
        let after = &mut edges[touch.first.index()];
        let conflicts = histories[touch.buffer.index()].record(touch);
        // An instruction that follows another user of its buffer follows the old tenants too.
        if conflicts.is_empty() {
            let lane = draft.steps[touch.first.index()].lane;
            let tenants = &previous_tenants[touch.buffer.index()];
            reuse.move_in(touch, lane, tenants, &histories, after);
        }
        after.extend(conflicts);
    }

    let mut last_start = FxHashMap::default();
    for (index, (step, after)) in draft.steps.iter().zip(&mut edges).enumerate() {
        let id = InstructionId::new(index);
        match &step.action {
            Action::Compute { .. }
            | Action::Copy { .. }
            | Action::Launch { .. }
            | Action::StartGather(_)
            | Action::StartExchange(_)
            | Action::StartUpload(_)
            | Action::StartDownload(_) => {}
            Action::StartSend(message) | Action::StartReceive(message) => {
                let sends = matches!(step.action, Action::StartSend(_));
                after.extend(last_start.insert((sends, message.peer, message.tag), id));
            }
            Action::Wait(start) => after.push(*start),
        }
        after.retain(|&other| other != id);
        after.sort_unstable();
        after.dedup();
    }
    edges
}

/// Who has used which boxes of one buffer.
#[derive(Default)]
struct History {
    writers: RegionMap<InstructionId>,
    /// The readers of each box since it was written.
    readers: RegionMap<InstructionId>,
    /// Most buffers are never written again, so readers are indexed only when a write comes.
    new_readers: Vec<(Region, InstructionId)>,
    users: Vec<InstructionId>,
    /// The users that a later user waits for.
    followed: Vec<InstructionId>,
}

impl History {
    /// Adds `touch`, and lists the earlier users that it conflicts with.
    fn record(&mut self, touch: &Touch) -> Vec<InstructionId> {
        let region = &touch.region;
        let mut conflicts = Vec::new();
        if touch.writes {
            for (region, reader) in self.new_readers.drain(..) {
                self.readers.push(region, reader);
            }
            let earlier = self.writers.cut(region).into_iter().chain(self.readers.cut(region));
            conflicts.extend(earlier.map(|(_, user)| user));
            self.writers.push(region.clone(), touch.last);
        } else {
            conflicts.extend(self.writers.overlapping(region).map(|(_, writer)| *writer));
            self.new_readers.push((region.clone(), touch.last));
        }
        self.users.push(touch.last);
        self.followed.extend(conflicts.iter().filter(|&&user| user != touch.last));
        conflicts
    }

    /// The users after whose ends the buffer is free.
    fn last_users(&self) -> Vec<InstructionId> {
        let mut followed = self.followed.clone();
        followed.sort_unstable();
        let mut users = self.users.clone();
        users.retain(|user| followed.binary_search(user).is_err());
        users.dedup();
        users
    }
}

/// Orders the users of buffers that share bytes, without joining every old one to every new one.
#[derive(Default)]
struct Reuse {
    last_users: FxHashMap<BufferId, Vec<InstructionId>>,
    /// An instruction that follows all users of this buffer.
    after_users: FxHashMap<(BufferId, Lane), InstructionId>,
    /// An instruction that follows all users of this buffer's previous tenants.
    after_tenants: FxHashMap<(BufferId, Lane), InstructionId>,
}

impl Reuse {
    fn move_in(
        &mut self,
        touch: &Touch,
        lane: Lane,
        tenants: &[BufferId],
        histories: &[History],
        after: &mut Vec<InstructionId>,
    ) {
        if let Some(&gate) = self.after_tenants.get(&(touch.buffer, lane)) {
            after.push(gate);
            return;
        }
        let edges_before = after.len();
        for &tenant in tenants {
            if let Some(&gate) = self.after_users.get(&(tenant, lane)) {
                after.push(gate);
                continue;
            }
            let users = self.last_users.entry(tenant);
            let users = users.or_insert_with(|| histories[tenant.index()].last_users());
            after.extend_from_slice(users);
            if users.len() > REPEAT_LIMIT {
                self.after_users.insert((tenant, lane), touch.first);
            }
        }
        if after.len() - edges_before > REPEAT_LIMIT {
            self.after_tenants.insert((touch.buffer, lane), touch.first);
        }
    }
}
