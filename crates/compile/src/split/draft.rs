//! One rank's buffers and instructions, still without addresses or edges.

use partita_base::Region;
use partita_plan::{
    Action, ArrayId, Buffer, BufferId, BusCopy, Exchange, ExchangeEnd, Gather, Home, InstructionId,
    Message, RegionMap, Task, Way,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Job;
use super::bus::{self, Crossing, Stay, Thrift, Traffic};
use super::gathers::{Collective, Sharing};
use super::route::{Routes, Transfer};
use super::sequence::{CAUTION, Event, Timetable};
use crate::waits::WaitSet;

/// Instructions of one lane are planned one after another, so an edge between them costs nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Core(usize),
    Copies,
    Network,
    Device(usize),
    Bus,
    /// Instructions that depend on the same waits, on one core or on none.
    Behind(WaitSet, Option<usize>),
}

pub(super) struct Step {
    pub action: Action,
    pub lane: Lane,
}

/// One instruction's use of one box of a buffer.
pub(super) struct Touch {
    pub buffer: BufferId,
    pub region: Region,
    pub writes: bool,
    pub first: InstructionId,
    /// The instruction whose end ends the use: for a transfer, its wait.
    pub last: InstructionId,
    /// Planned seconds.
    pub start: f64,
    pub end: f64,
}

#[derive(Default)]
pub(super) struct Draft {
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    /// In the order of their first instructions.
    pub touches: Vec<Touch>,
    pub cores: usize,
    pub devices: usize,
    /// Whether devices must reuse their bytes at once, whatever that holds up.
    pub is_cramped: bool,
    /// The devices' buffers that outlive a run, ascending.
    pub mirrors: Vec<BufferId>,
}

pub(super) fn draft(
    job: Job<'_>,
    rank: usize,
    Routes { transfers, sharings }: &Routes,
    timetable: &Timetable,
    thrift: Thrift,
) -> Draft {
    let (events, devices) = (&timetable.events[rank], job.topology.ranks[rank].devices.len());
    let with_bus = (devices > 0).then(|| bus::traffic(job, rank, events, transfers, thrift));
    let no_traffic = Traffic::default();
    let (traffic, events) = with_bus.as_ref().map_or((&no_traffic, events), |it| (&it.0, &it.1));
    let mut drafter = Drafter {
        job,
        rank,
        hulls: hulls(job, rank, events, transfers, traffic),
        copied: FxHashMap::default(),
        named: FxHashMap::default(),
        staged: FxHashMap::default(),
        draft: Draft::default(),
    };
    // So a stay and its buffer have the same index.
    drafter.draft.buffers.extend(traffic.stays.iter().map(
        |&Stay { device, array, ref region, .. }| Buffer {
            array,
            region: region.clone(),
            home: Home::Device { device, offset: 0 },
        },
    ));
    drafter.copy_from_donated();
    let mut crossing_touches = vec![0; traffic.crossings.len()];
    let mut cores = FxHashSet::default();
    // The touch of each transfer that has started and not been awaited.
    let mut in_flight: FxHashMap<usize, usize> = FxHashMap::default();
    for &event in events {
        match event {
            Event::Compute { position } if job.slot(position).machine.device.is_some() => {
                drafter.launch(position, &traffic.launches[&position]);
            }
            Event::StartCrossing(index) => {
                crossing_touches[index] = drafter.draft.touches.len();
                drafter.start_crossing(&traffic.crossings[index]);
            }
            Event::WaitCrossing(index) => drafter.wait_for_crossing(crossing_touches[index]),
            Event::Compute { position } => {
                if task_at(job, position).message.is_none() {
                    cores.insert(job.slot(position).machine.core);
                }
                if task_at(job, position).width > 1 && cores.len() < job.topology.ranks[rank].cores
                {
                    cores.extend(0..job.topology.ranks[rank].cores);
                }
                drafter.compute(position);
            }
            Event::StartSend(index) | Event::StartReceive(index) => {
                drafter.start(&transfers[index], timetable, index);
                in_flight.insert(index, drafter.draft.touches.len() - 1);
            }
            Event::Gather { sharing, phase, collective } => {
                let (tag, sharing) = (job.tag(sharing, phase), &sharings[sharing]);
                drafter.gather(sharing, &sharing.phases[phase][collective], tag);
            }
            Event::WaitSend(index) | Event::WaitReceive(index) => {
                drafter.wait(&transfers[index], in_flight[&index]);
            }
        }
    }
    drafter.copy_to_pieces();
    let mirrors = (0..traffic.stays.len()).filter(|&stay| traffic.stays[stay].is_mirror);
    Draft {
        cores: cores.len().max(1),
        devices,
        is_cramped: !thrift.is_roomy(),
        mirrors: mirrors.map(BufferId::new).collect(),
        ..drafter.draft
    }
}

pub(super) fn task_at(job: Job<'_>, position: usize) -> &Task {
    &job.graph.tasks[job.placement.order[position].index()]
}

/// For each array in the arena, disjoint boxes such that every access lies inside one, and so does
/// every part of a spread output that arrives.
fn hulls(
    job: Job<'_>,
    rank: usize,
    events: &[Event],
    transfers: &[Transfer],
    traffic: &Traffic,
) -> FxHashMap<ArrayId, RegionMap<()>> {
    let mut hulls: FxHashMap<ArrayId, RegionMap<()>> = FxHashMap::default();
    let mut cover = |array: ArrayId, region: &Region| {
        if job.holds_whole(rank, array) || job.input_piece(rank, array, region).is_some() {
            return;
        }
        cover(hulls.entry(array).or_default(), region);
    };
    for &event in events {
        match event {
            Event::Compute { position } if job.slot(position).machine.device.is_none() => {
                task_at(job, position).accesses.iter().for_each(|a| cover(a.array, &a.region));
            }
            Event::StartReceive(index) if transfers[index].consumer.is_none() => {
                cover(transfers[index].array, &transfers[index].region);
            }
            Event::StartSend(index) if job.is_donated(transfers[index].array) => {
                cover(transfers[index].array, &transfers[index].region);
            }
            // What a device makes or needs passes through its host.
            Event::StartSend(index) | Event::StartReceive(index) if !traffic.stays.is_empty() => {
                cover(transfers[index].array, &transfers[index].region);
            }
            Event::StartCrossing(index) => {
                let Crossing { stay, ref region, .. } = traffic.crossings[index];
                cover(traffic.stays[stay].array, region);
            }
            _ => {}
        }
    }
    hulls
}

/// Grows and joins disjoint `boxes` until one of them holds `region`.
pub(crate) fn cover(boxes: &mut RegionMap<()>, region: &Region) {
    if boxes.overlapping(region).any(|(hull, ())| hull.contains(region)) {
        return;
    }
    let mut hull = region.clone();
    loop {
        let merged = boxes.take_overlapping(&hull);
        if merged.is_empty() {
            break;
        }
        hull = merged.iter().fold(hull, |hull, (other, ())| hull.hull(other));
    }
    boxes.push(hull, ());
}

pub(super) struct Drafter<'a> {
    pub(super) job: Job<'a>,
    pub rank: usize,
    pub hulls: FxHashMap<ArrayId, RegionMap<()>>,
    /// What has been copied into the arena from the piece of each input.
    pub copied: FxHashMap<ArrayId, RegionMap<()>>,
    /// The buffer of each hull or whole array that has been used so far.
    named: FxHashMap<(ArrayId, Region), BufferId>,
    /// The gapless copy of each parcel that has gaps in its buffer.
    staged: FxHashMap<usize, BufferId>,
    pub draft: Draft,
}

impl Drafter<'_> {
    /// The buffer in which tasks find `region`.
    pub(super) fn buffer(&mut self, array: ArrayId, region: &Region) -> BufferId {
        let (region, home) = if self.job.holds_whole(self.rank, array) {
            (Region::whole(&self.job.graph.arrays[array.index()].ty.shape), Home::External)
        } else if let Some(piece) = self.job.input_piece(self.rank, array, region) {
            (piece, Home::External)
        } else {
            let hull = self.hulls[&array].overlapping(region).next();
            let (hull, ()) = hull.expect("a rank moves only boxes that its tasks access");
            let piece = self.job.piece(self.rank, array).filter(|piece| piece.contains(hull));
            piece.map_or((hull.clone(), Home::Arena { offset: 0 }), |piece| (piece, Home::External))
        };
        self.name(array, region, home)
    }

    /// The one buffer for this box of an array.
    pub(super) fn name(&mut self, array: ArrayId, region: Region, home: Home) -> BufferId {
        let buffers = &mut self.draft.buffers;
        *self.named.entry((array, region)).or_insert_with_key(|(_, region)| {
            buffers.push(Buffer { array, region: region.clone(), home });
            BufferId::new(buffers.len() - 1)
        })
    }

    /// Records a use of memory by the next instruction.
    fn touch(&mut self, buffer: BufferId, region: &Region, writes: bool, (start, end): (f64, f64)) {
        let first = InstructionId::new(self.draft.steps.len());
        let region = region.clone();
        self.draft.touches.push(Touch { buffer, region, writes, first, last: first, start, end });
    }

    fn compute(&mut self, position: usize) {
        let slot = self.job.slot(position);
        for access in &task_at(self.job, position).accesses {
            self.copy_from_piece(access.array, &access.region, slot.start);
        }
        let (mut buffers, first_touch) = (Vec::new(), self.draft.touches.len());
        for access in &task_at(self.job, position).accesses {
            let buffer = self.buffer(access.array, &access.region);
            self.touch(buffer, &access.region, access.mode.writes(), (slot.start, slot.end));
            buffers.push(buffer);
        }
        let task = self.job.placement.order[position];
        if let Some(exchange) = self.job.graph.exchange_of(task) {
            let end = ExchangeEnd { task, buffers: [buffers[0], buffers[1]], staging: None };
            return self.exchange(exchange, end, first_touch);
        }
        if let Some(envelope) = &task_at(self.job, position).message {
            let (buffer, region) = (buffers[0], self.draft.touches[first_touch].region.clone());
            let (peer, tag) = (envelope.peer, envelope.tag);
            let start = if envelope.sends() { Action::StartSend } else { Action::StartReceive };
            let start = start(Message { buffer, region, peer, tag, task: Some(task) });
            let [first, last] = [0, 1].map(|n| InstructionId::new(self.draft.steps.len() + n));
            self.draft.touches[first_touch..].iter_mut().for_each(|touch| touch.last = last);
            let steps = [start, Action::Wait(first)];
            return self
                .draft
                .steps
                .extend(steps.map(|action| Step { action, lane: Lane::Network }));
        }
        let action = Action::Compute { task, buffers };
        self.draft.steps.push(Step { action, lane: Lane::Core(slot.machine.core) });
    }

    /// The touches from the `first` on are those of its task.
    fn exchange(&mut self, exchange: &Exchange, mut end: ExchangeEnd, first: usize) {
        let place = exchange.team.place_of(self.rank).expect("a member's task is on its rank");
        let regions = end.buffers.map(|it| &self.draft.buffers[it.index()].region);
        let staged = Region::whole(&[exchange.staged(place, regions).iter().sum()]);
        let start = self.draft.touches[first].start;
        if !staged.is_empty() {
            let staging = self.name(exchange.staging, staged.clone(), Home::Arena { offset: 0 });
            self.touch(staging, &staged, true, (start, start));
            end.staging = Some(staging);
        }
        let [own, wait] = [0, 1].map(|n| InstructionId::new(self.draft.steps.len() + n));
        let over = start + exchange.seconds(self.job.graph, self.job.topology);
        self.draft.touches[first..].iter_mut().for_each(|it| (it.last, it.end) = (wait, over));
        let actions = [Action::StartExchange(end.into()), Action::Wait(own)];
        self.draft.steps.extend(actions.map(|action| Step { action, lane: Lane::Network }));
    }

    fn launch(&mut self, position: usize, stays: &[usize]) {
        let slot = self.job.slot(position);
        let device = slot.machine.device.expect("only a device's task is launched");
        let buffers: Vec<BufferId> = stays.iter().map(|&stay| BufferId::new(stay)).collect();
        for (access, &buffer) in task_at(self.job, position).accesses.iter().zip(&buffers) {
            self.touch(buffer, &access.region, access.mode.writes(), (slot.start, slot.end));
        }
        let action = Action::Launch { task: self.job.placement.order[position], device, buffers };
        self.draft.steps.push(Step { action, lane: Lane::Device(device) });
    }

    fn start_crossing(&mut self, &Crossing { way, stay, ref region, start, end }: &Crossing) {
        let device = BufferId::new(stay);
        let host = self.buffer(self.draft.buffers[stay].array, region);
        let times = (start.time.max(0.0), end.time.max(start.time).max(0.0));
        self.touch(host, region, way == Way::Down, times);
        self.touch(device, region, way == Way::Up, times);
        let start = if way == Way::Up { Action::StartUpload } else { Action::StartDownload };
        let action = start(BusCopy { host, device, region: region.clone() });
        self.draft.steps.push(Step { action, lane: Lane::Bus });
    }

    fn wait_for_crossing(&mut self, first_touch: usize) {
        let wait = InstructionId::new(self.draft.steps.len());
        let touches = &mut self.draft.touches[first_touch..][..2];
        touches.iter_mut().for_each(|touch| touch.last = wait);
        self.draft.steps.push(Step { action: Action::Wait(touches[0].first), lane: Lane::Bus });
    }

    pub(super) fn copy(&mut self, from: BufferId, to: BufferId, region: &Region, time: f64) {
        self.touch(from, region, false, (time, time));
        self.touch(to, region, true, (time, time));
        let action = Action::Copy { from, to, region: region.clone() };
        self.draft.steps.push(Step { action, lane: Lane::Copies });
    }

    fn start(&mut self, transfer: &Transfer, timetable: &Timetable, index: usize) {
        let Transfer { array, ref region, from, to, parcel, .. } = *transfer;
        let times = timetable.times[index];
        let receives = to == self.rank;
        let home = self.buffer(array, region);
        let buffer = if region.is_contiguous_in(&self.draft.buffers[home.index()].region) {
            home
        } else if let Some(&staging) = self.staged.get(&parcel) {
            staging
        } else {
            let staging = BufferId::new(self.draft.buffers.len());
            let unplaced = Home::Arena { offset: 0 };
            self.draft.buffers.push(Buffer { array, region: region.clone(), home: unplaced });
            self.staged.insert(parcel, staging);
            if !receives {
                self.copy(home, staging, region, times.ready);
            }
            staging
        };
        let message = |peer| Message {
            buffer,
            region: region.clone(),
            peer,
            tag: timetable.tags[index],
            task: None,
        };
        let (action, start) = if receives {
            (Action::StartReceive(message(from)), times.posted)
        } else {
            (Action::StartSend(message(to)), times.ready)
        };
        self.touch(buffer, region, receives, (start, times.done));
        self.draft.steps.push(Step { action, lane: Lane::Network });
    }

    fn gather(&mut self, sharing: &Sharing, collective: &Collective, tag: u32) {
        let (Collective { region, team, givers }, job) = (collective, self.job);
        let end = match sharing.position {
            next if next < job.placement.order.len() => job.slot(next).start,
            _ => self.draft.touches.iter().fold(0.0, |end, touch| touch.end.max(end)),
        };
        let start = (end - CAUTION * sharing.seconds).max(0.0);
        self.copy_from_piece(sharing.array, &sharing.region, start);
        let buffer = self.buffer(sharing.array, &sharing.region);
        self.touch(buffer, region, true, (start, end));
        let touch = self.draft.touches.last_mut().expect("it was just pushed");
        touch.last = InstructionId::new(touch.first.index() + 1);
        let gather =
            Gather { buffer, region: region.clone(), team: team.clone(), givers: *givers, tag };
        let actions = [Action::StartGather(gather.into()), Action::Wait(touch.first)];
        self.draft.steps.extend(actions.map(|action| Step { action, lane: Lane::Network }));
    }

    fn wait(&mut self, transfer: &Transfer, touch: usize) {
        let touch = &mut self.draft.touches[touch];
        touch.last = InstructionId::new(self.draft.steps.len());
        let Touch { buffer, first, writes: receives, end, .. } = *touch;
        self.draft.steps.push(Step { action: Action::Wait(first), lane: Lane::Network });
        if receives && self.staged.contains_key(&transfer.parcel) {
            let home = self.buffer(transfer.array, &transfer.region);
            self.copy(buffer, home, &transfer.region, end);
        }
    }
}
